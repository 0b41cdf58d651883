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

from sealpoint._langgraph import CACHE_KEY, RUN_HOOK, SAVER_HOOK
from sealpoint.codec.serializer import JsonPlusSerializer, settings_of
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError, ProtectionWarning
from sealpoint.policy.derive import AnyGraph, Derivation, unbound
from sealpoint.wrappers.cache import ProtectedCache
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import joined_with_own
from sealpoint.wrappers.protected import ProtectedSaver
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.sealed.saver import SealedSaver
from sealpoint.wrappers.takeover import Wrapper, holdings_of

G = TypeVar("G", bound=AnyGraph)

_MOST_CACHES = 100


class Wiring:
    """Gives each saver and cache of a graph, and of its subgraphs, the one policy."""

    def __init__(
        self, settings: Settings, options: SealOptions | None, derivation: Derivation
    ) -> None:
        root = next(iter(derivation.graphs.values()))
        self._options = options or _own_options(root.checkpointer)
        self._cache_options = options or _seal_options(root.checkpointer)
        self._caches: dict[int, ProtectedCache] = {}
        self._called = [(node, graph) for node, graph in derivation.called if graph is not root]
        # A subgraph runs on its parent's saver, so what it was told to allow has to carry over.
        for given in settings_given(derivation):
            settings = settings.including(given)
        self._settings = settings

    def graph(self, graph: G) -> G:
        protected = copy.copy(graph)  # `graph.copy()` would drop the output mappers.
        saver = None
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            protected.checkpointer = saver = self.saver(graph.checkpointer)
        if graph.cache is not None:
            protected.cache = self.cache(graph.cache)
        self._guard(protected, saver)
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

    def saver(self, saver: BaseCheckpointSaver[Any]) -> SaverWrapper:
        options = self._options or _own_options(saver)
        original, serializer = self._taken_over(saver, is_sealed=options is not None)
        if options is None:
            return ProtectedSaver(original, serializer)
        return SealedSaver.using(original, serializer, options)

    def cache(self, cache: BaseCache[Any]) -> ProtectedCache:
        if any(cache is made for made in self._caches.values()):
            assert isinstance(cache, ProtectedCache)
            return cache
        if id(cache) not in self._caches:
            options = self._cache_options or _seal_options(cache)
            made = ProtectedCache(*self._taken_over(cache, is_sealed=False), options)
            if len(self._caches) >= _MOST_CACHES or made.original is not cache:
                return made
            self._caches[id(cache)] = made
        return self._caches[id(cache)]

    def _taken_over(self, store: Any, *, is_sealed: bool) -> tuple[Any, JsonPlusSerializer]:
        """The application's own saver or cache, and a serializer with its settings and ours."""
        settings = joined_with_own(self._settings, store, is_sealed=is_sealed)
        original = store.original if isinstance(store, Wrapper) else store
        return original, JsonPlusSerializer.from_settings(settings)

    def _guard(self, graph: AnyGraph, saver: SaverWrapper | None) -> None:
        """Make this one graph, and its copies, cover a cache that is swapped in or lent to a run.

        If it has a saver of its own, they also refuse one that is less protected.
        """

        def guarded_copy(update: dict[str, Any] | None = None) -> AnyGraph:
            bare = copy.copy(graph)
            for name in ("copy", RUN_HOOK, SAVER_HOOK):
                vars(bare).pop(name, None)
            twin = bare.copy(update)
            if twin.cache is not None and twin.cache is not graph.cache:
                twin.cache = self.cache(twin.cache)
            self._guard(twin, saver)
            return twin

        hooks: dict[str, Any] = {"copy": guarded_copy, RUN_HOOK: partial(self._begin_run, graph)}
        if saver is not None:
            hooks[SAVER_HOOK] = partial(_require_protected, _seal_options(saver) is not None)
        vars(graph).update(hooks)

    def _begin_run(self, graph: AnyGraph, config: Any, **options: Any) -> tuple[Any, ...]:
        configurable = config.get("configurable", {})
        # In the run's own config, so that the graphs which its nodes call get it too.
        if configurable.get(CACHE_KEY) is not None:
            configurable[CACHE_KEY] = self.cache(configurable[CACHE_KEY])
        chosen = getattr(type(graph), RUN_HOOK)(graph, config, **options)
        return tuple(p.for_run(config) if isinstance(p, ProtectedCache) else p for p in chosen)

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
            yield graph.checkpointer.settings


def _own_options(store: object) -> SealOptions | None:
    return store.options if isinstance(store, SealedSaver | ProtectedCache) else None


def _seal_options(store: object) -> SealOptions | None:
    """Also those of the seals inside an application's wrapper, if all that it holds is sealed."""
    held = holdings_of(store.original if isinstance(store, ProtectedSaver) else store)
    found = [_own_options(wrapper) for wrapper in held.wrappers]
    return found[0] if found and all(found) and not held.leaves else None


def _require_protected(is_sealed: bool, saver: Any) -> Any:
    if isinstance(saver, SealedSaver):
        if saver.is_protected:
            return saver
    elif isinstance(saver, ProtectedSaver) and (not is_sealed or _seal_options(saver)):
        return saver
    raise ConfigError(
        f"A protected graph is running on its parent's or host's {type(saver).__name__}, which "
        f"is not {'sealed' if isinstance(saver, ProtectedSaver) else 'protected'}",
        f"Protect the outermost graph{', with the keys' if is_sealed else ''}.",
    )
