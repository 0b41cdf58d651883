"""`protect`: wires the allowlist and the seal into a copy of a graph."""

import copy
import logging
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from sealpoint._langgraph import SAVER_HOOK
from sealpoint.codec import settings as parse
from sealpoint.codec.kinds.base import Upgrade
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.serializer import NOTHING, settings_of
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError, ProtectionWarning
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.allowed import import_classes
from sealpoint.policy.derive import AnyGraph, Derivation, derive
from sealpoint.policy.names import TypeName, TypeSpec, each_spec
from sealpoint.savers.backends import delegates_of
from sealpoint.savers.caches import ProtectedCache
from sealpoint.savers.coder import Coder
from sealpoint.savers.protected import ProtectedSaver
from sealpoint.savers.sealed import SealedSaver
from sealpoint.savers.sealing import Sealing, SealOptions, parse_searchable
from sealpoint.savers.wrapper import SaverWrapper
from sealpoint.seal.keyring import Keyring

logger = logging.getLogger("sealpoint")

G = TypeVar("G", bound=AnyGraph)


def allowlist(graph: AnyGraph | StateGraph[Any, Any, Any, Any]) -> frozenset[TypeName]:
    """The types that a graph declares, beyond the safe set, and LangChain's messages."""
    return frozenset(derive(graph).reasons)


def protect(
    graph: G,
    *,
    allow: Iterable[TypeSpec] = (),
    renames: Mapping[Any, TypeSpec] = NOTHING,
    upgrades: Mapping[Any, Upgrade] = NOTHING,
    codecs: Iterable[Codec[Any]] = (),
    mode: Literal["enforce", "report"] = "enforce",
    on_blocked: Literal["raise", "data"] = "raise",
    limits: Limits = DEFAULT_LIMITS,
    keys: Keyring | None = None,
    accept_unsealed: bool = False,
    searchable: Iterable[str] = (),
    compress: bool = False,
) -> G:
    """A copy of a compiled graph that rebuilds only the types that it declares.

    With `keys`, every record is also encrypted and authenticated. docs/api.md has each argument.
    """
    if not isinstance(graph, Pregel) or not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise ConfigError(
            "protect takes a compiled graph with a checkpointer",
            "Pass builder.compile(checkpointer=saver). Of nested graphs, protect the outermost.",
        )
    if mode not in ("enforce", "report"):
        raise ConfigError('mode must be "enforce" or "report"')
    searchable = parse_searchable(searchable)
    if keys is None and (accept_unsealed or searchable or compress):
        raise ConfigError(
            "accept_unsealed, searchable and compress apply to sealed records",
            "Pass keys=sealpoint.Keyring.from_env() too.",
        )
    derivation = derive(graph)
    declared = derivation.declared
    settings = Settings(
        builds_everything=mode == "report",
        may_import=False,
        on_blocked=on_blocked,
        renames=parse.parse_renames(renames, declared.classes),
        upgrades=parse.parse_upgrades(upgrades, declared.classes),
        codecs=parse.parse_codecs(codecs),
        limits=limits,
    )
    named = [*each_spec(allow, "allow"), *settings.renames.values()]
    for cls in [cls for spec in named for cls in import_classes(spec, "allow", declared.classes)]:
        declared.add_class(cls, "allow=")
    settings = replace(settings, allowed=frozenset(declared.classes))
    options = None if keys is None else SealOptions(keys, accept_unsealed, searchable, compress)
    wiring = _Wiring(settings, options or _seal_options(graph.checkpointer), derivation)
    protected = wiring.graph(graph)
    wiring.warn_of_uncovered()
    if mode == "report":
        logger.warning(
            'mode="report" rebuilds, and so imports and calls, whatever the store names. It only '
            'logs what mode="enforce" would block.'
        )
    return protected


class _Wiring:
    """Gives each saver and cache of a graph, and of its subgraphs, the one policy."""

    def __init__(
        self, settings: Settings, options: SealOptions | None, derivation: Derivation
    ) -> None:
        self._options = options
        self._subgraphs = derivation.subgraphs
        self._covered: set[int] = set()
        # A subgraph runs on its parent's saver, so what it was told to allow has to carry over.
        for _, subgraph in self._subgraphs:
            if isinstance(subgraph.checkpointer, SaverWrapper):
                settings = settings.including(subgraph.checkpointer.coder.settings)
        self._settings = settings

    def graph(self, graph: G) -> G:
        self._covered.add(id(graph))
        protected = copy.copy(graph)  # `graph.copy()` would drop the output mappers.
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            protected.checkpointer = saver = self._saver(graph.checkpointer)
            _guard(protected, is_sealed=isinstance(saver, SealedSaver))
        if graph.cache is not None:
            protected.cache = self._cache(graph.cache)
        protected.nodes = {name: self._node(node) for name, node in graph.nodes.items()}
        return protected

    def _node(self, node: Any) -> Any:
        bound = self._runnable(node.bound)
        if bound is node.bound:
            return node
        inner = bound
        while isinstance(inner, RunnableBindingBase):
            inner = inner.bound
        return node.copy({"bound": bound, "subgraphs": [inner] if node.subgraphs else []})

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

    def warn_of_uncovered(self) -> None:
        for node, subgraph in self._subgraphs:
            stores = {"checkpointer": subgraph.checkpointer, "cache": subgraph.cache}
            for what, store in stores.items():
                if id(subgraph) not in self._covered and self._is_exposed(store):
                    warnings.warn(
                        f"Node '{node}' calls a graph with a {what} of its own, which protect "
                        "cannot replace from outside the node's code. Protect that graph too, or "
                        "add it to its parent as a node.",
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


def _seal_options(store: object) -> SealOptions | None:
    sealing = store.sealing if isinstance(store, SealedSaver | ProtectedCache) else None
    return sealing.options if sealing else None


def _guard(graph: AnyGraph, *, is_sealed: bool) -> None:
    """Make this one graph, and its copies, refuse a saver that a parent or a host swaps in."""

    def guarded_copy(update: dict[str, Any] | None = None) -> AnyGraph:
        bare = copy.copy(graph)
        del vars(bare)["copy"], vars(bare)[SAVER_HOOK]
        twin = bare.copy(update)
        _guard(twin, is_sealed=is_sealed)
        return twin

    vars(graph).update({SAVER_HOOK: partial(_require_protected, is_sealed), "copy": guarded_copy})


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
