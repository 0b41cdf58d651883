"""Putting the wrappers into a copy of a graph and of its subgraphs."""

import copy
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from sealpoint._langgraph import SAVER_HOOK
from sealpoint.codec.serializer import settings_of
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError, ProtectionWarning
from sealpoint.policy.derive import AnyGraph, Derivation, unbound
from sealpoint.savers.backends import delegates_of
from sealpoint.savers.caches import ProtectedCache
from sealpoint.savers.coder import Coder
from sealpoint.savers.protected import ProtectedSaver
from sealpoint.savers.sealed import SealedSaver
from sealpoint.savers.sealing import Sealing, SealOptions
from sealpoint.savers.wrapper import SaverWrapper

G = TypeVar("G", bound=AnyGraph)


class Wiring:
    """Gives each saver and cache of a graph, and of its subgraphs, the one policy."""

    def __init__(
        self, settings: Settings, options: SealOptions | None, derivation: Derivation
    ) -> None:
        root = next(iter(derivation.graphs.values()))
        self._options = options or _seal_options(root.checkpointer)
        self._called = [(node, graph) for node, graph in derivation.called if graph is not root]
        # A subgraph runs on its parent's saver, so what it was told to allow has to carry over.
        for given in settings_given(derivation):
            settings = settings.including(given)
        self._settings = settings

    def graph(self, graph: G) -> G:
        protected = copy.copy(graph)  # `graph.copy()` would drop the output mappers.
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            protected.checkpointer = saver = self._saver(graph.checkpointer)
            self._guard(protected, is_sealed=isinstance(saver, SealedSaver))
        if graph.cache is not None:
            protected.cache = self._cache(graph.cache)
        protected.nodes = {name: self._node(node) for name, node in graph.nodes.items()}
        return protected

    def _node(self, node: Any) -> Any:
        bound = self._runnable(node.bound)
        if bound is node.bound:
            return node
        return node.copy({"bound": bound, "subgraphs": [unbound(bound)] if node.subgraphs else []})

    def _runnable(self, runnable: Any) -> Any:
        if isinstance(runnable, Pregel):
            return self.graph(runnable)
        if isinstance(runnable, RunnableBindingBase):
            bound = self._runnable(runnable.bound)
            if bound is not runnable.bound:
                return runnable.model_copy(update={"bound": bound})
        return runnable

    def _saver(self, saver: BaseCheckpointSaver[Any]) -> SaverWrapper:
        options = self._options or _seal_options(saver)
        original, coder = self._taken_over(saver)
        if options is None:
            return ProtectedSaver(original, coder)
        return SealedSaver.using(original, Sealing(options, coder, is_protected=True))

    def _cache(self, cache: BaseCache[Any]) -> ProtectedCache:
        options = self._options or _seal_options(cache)
        original, coder = self._taken_over(cache)
        sealing = Sealing(options, coder, is_protected=True) if options else None
        return ProtectedCache(original, coder, sealing)

    def _taken_over(self, store: Any) -> tuple[Any, Coder]:
        """The application's own saver or cache, and its serializer's settings joined with ours."""
        if isinstance(store, SaverWrapper | ProtectedCache):
            store, coders = store.original, [store.coder]
        else:
            coders = [Coder.taken_from(each) for each in (*delegates_of(store), store)]
        settings = self._settings
        for coder in coders:
            if coder.settings.pickle_fallback or coder.settings.hook:
                what = "a custom __unpack_ext_hook__" if coder.settings.hook else "pickle_fallback"
                raise ConfigError(
                    f"The serializer of {type(store).__name__} has {what}, which bypasses any "
                    "allowlist",
                    "Remove it, and store such classes through codecs=[sealpoint.Codec(...)].",
                )
            settings = settings.including(coder.settings)
        return store, coders[0].with_settings(settings.with_names_imported())

    def _guard(self, graph: AnyGraph, *, is_sealed: bool) -> None:
        """Make this one graph, and its copies, refuse a saver that a parent or a host swaps in."""

        def guarded_copy(update: dict[str, Any] | None = None) -> AnyGraph:
            bare = copy.copy(graph)
            del vars(bare)["copy"], vars(bare)[SAVER_HOOK]
            twin = bare.copy(update)
            if twin.cache is not None and twin.cache is not graph.cache:
                twin.cache = self._cache(twin.cache)
            self._guard(twin, is_sealed=is_sealed)
            return twin

        check = partial(_require_protected, is_sealed)
        vars(graph).update({SAVER_HOOK: check, "copy": guarded_copy})

    def warn_of_uncovered(self) -> None:
        pending = list(self._called)
        for node, graph in pending:
            children = (unbound(child.bound) for child in graph.nodes.values())
            pending += [(node, child) for child in children if isinstance(child, Pregel)]
        for node, what in {
            (node, what): None
            for node, graph in pending
            for what in ("checkpointer", "cache")
            if self._is_exposed(getattr(graph, what))
        }:
            warnings.warn(
                f"Node '{node}' calls a graph with a {what} of its own, which protect cannot "
                "replace from outside the node's code. Protect that graph too, or add it to its "
                "parent as a node.",
                ProtectionWarning,
                stacklevel=3,
            )

    def _is_exposed(self, store: Any) -> bool:
        if not isinstance(store, BaseCheckpointSaver | BaseCache):
            return False
        if self._options:
            return _seal_options(store) is None
        if isinstance(store, ProtectedSaver | ProtectedCache):
            return False
        settings = settings_of(store.serde)
        is_ours = hasattr(store.serde, "settings")
        return not (is_ours and settings and settings == settings.strict())


def settings_given(derivation: Derivation) -> Iterator[Settings]:
    """The settings of each graph that is protected or sealed already, the root included."""
    for graph in derivation.graphs.values():
        if isinstance(graph.checkpointer, SaverWrapper):
            yield graph.checkpointer.coder.settings


def _seal_options(store: object) -> SealOptions | None:
    sealing = store.sealing if isinstance(store, SealedSaver | ProtectedCache) else None
    return sealing.options if sealing else None


def _require_protected(is_sealed: bool, saver: Any) -> Any:
    if isinstance(saver, SealedSaver):
        if saver.sealing.is_protected:
            return saver
    elif isinstance(saver, ProtectedSaver) and not is_sealed:
        return saver
    raise ConfigError(
        f"A protected graph is running on its parent's or host's {type(saver).__name__}, which "
        f"is not {'sealed' if isinstance(saver, ProtectedSaver) else 'protected'}",
        f"Protect the outermost graph{', with the keys' if is_sealed else ''}.",
    )
