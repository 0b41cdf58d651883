"""Passing each call to a wrapper that has the classes of the graph that is running."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint._langgraph import RUNTIME_KEY, served_graphs
from sealpoint.blocking import before_slow_call
from sealpoint.codec.events import logger
from sealpoint.codec.settings import Settings
from sealpoint.policy.names import name_of
from sealpoint.protection.recent import Recent
from sealpoint.protection.server.copies import superseded_in
from sealpoint.protection.server.sources import Sources
from sealpoint.protection.server.versions import with_unique_versions
from sealpoint.protection.uncovered import is_exposed
from sealpoint.protection.wiring import Wiring, preferring
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.configs import named_in, with_keys
from sealpoint.wrappers.saver import AnySaver, Extra, Histories, Operations, SaverWrapper

if TYPE_CHECKING:
    from sealpoint.wrappers.sealed.operations import SealedOperations

_MOST_THREADS = 10_000


@dataclass(frozen=True)
class _Routes:
    settings: Settings
    usual: SaverWrapper
    superseded: dict[str, frozenset[type]]
    by_graph: dict[str, SaverWrapper]
    """Only for a graph whose file the server has run again, for another graph in it."""


class Routing:
    """The operations of the saver that `protect_saver` gives."""

    def __init__(self, saver: AnySaver, sources: Sources, early: Wiring) -> None:
        self._saver, self.sources, self._early = saver, sources, early
        self.first = early.saver(saver)
        self.inner, self.writing = self.first._operations.inner, self.first._operations.writing
        self._routes = self._early_routes = _Routes(early.settings, self.first, {}, {})
        self._is_deriving = False
        self._loaded: list[int] = []
        self._lock = threading.RLock()
        self._graph_ids: Recent[str, str] = Recent(_MOST_THREADS)
        self._has_warned = False

    def routes(self) -> _Routes:
        """Return the wrappers, made anew if a graph or any module has been loaded since."""
        if self._loaded == _loaded():
            return self._routes
        before_slow_call()
        with self._lock:
            if self._is_deriving:  # A listed graph has this very saver as its checkpointer.
                return self._early_routes
            if self._loaded != (loaded := _loaded()):
                self._is_deriving = True
                try:
                    self._routes, self._loaded = self._new_routes(), loaded
                finally:
                    self._is_deriving = False
        return self._routes

    def _new_routes(self) -> _Routes:
        derivation = self.sources.derivation()
        settings = self.sources.settings(derivation)
        for graph in derivation.graphs.values():
            self._early.warn_of_plain_store(graph.store)
        caches = (graph.cache for graph in derivation.graphs.values())
        if not self._has_warned and any(is_exposed(cache, self._early) for cache in caches):
            self._has_warned = True
            logger.warning(
                "A graph has a node cache, which protect_saver does not reach. Protect that graph "
                "too, with protect(graph, hosted=True) and the same keys."
            )
        served = dict(served_graphs())
        superseded = {name: superseded_in(graph, settings) for name, graph in served.items()}
        if (settings, superseded) == (self._routes.settings, self._routes.superseded):
            return self._routes
        by_graph = {
            name: self._wrapper(_using(settings, classes))
            for name, classes in superseded.items()
            if classes
        }
        return _Routes(settings, self._wrapper(settings), superseded, by_graph)

    def _wrapper(self, settings: Settings) -> SaverWrapper:
        return Wiring(settings, self._early.options).saver(self._saver)

    def _chosen(self, config: RunnableConfig | None) -> Steps[Operations]:
        routes: _Routes = yield WithKeys(self.routes)
        graph_id = (yield from self._graph_id(config, routes)) if routes.by_graph else None
        operations = routes.by_graph.get(str(graph_id), routes.usual)._operations
        yield from operations.prepare(config)
        if config and not served_graphs():  # The server hides its store behind one of its own.
            runtime = config.get("configurable", {}).get(RUNTIME_KEY)
            self._early.warn_of_plain_store(getattr(runtime, "store", None))
        return operations

    def _graph_id(self, config: RunnableConfig | None, routes: _Routes) -> Steps[str | None]:
        """Return the graph that a run's config names, or else that which last wrote the thread."""
        if config is None or (thread_id := named_in(config)[0]) is None:
            return None
        graph_id = config["configurable"].get("graph_id") or self._graph_ids.get(str(thread_id))
        if graph_id is None:
            newest = {**config["configurable"], "checkpoint_ns": "", "checkpoint_id": None}
            yield from (usual := routes.usual._operations).prepare(config)
            row = yield from usual.get_tuple({**config, "configurable": newest}, {})
            graph_id = row.metadata.get("graph_id") if row else None
        if not (isinstance(graph_id, str) and graph_id in routes.superseded):
            return None
        self._graph_ids.put(str(thread_id), graph_id)
        return graph_id

    def _each(self, call: Callable[[Operations], Steps[Any]], extra: Extra | None) -> Steps[Any]:
        """Make a deletion through each wrapper, since each has a cache. None spares `prepare`."""
        routes: _Routes = yield WithKeys(self.routes)
        results = []
        for wrapper in (routes.usual, *routes.by_graph.values()):
            if extra is not None:
                yield from wrapper._operations.prepare(with_keys(None, extra) if extra else None)
            results.append((yield from call(wrapper._operations)))
        return results[0]

    def prepare(self, config: RunnableConfig | None) -> Steps[None]:
        """Do nothing: each operation prepares the wrapper that it chooses."""
        yield from ()

    def get_tuple(self, config: RunnableConfig, extra: Extra) -> Steps[CheckpointTuple | None]:
        return (yield from (yield from self._chosen(config)).get_tuple(config, extra))

    def search(self, config: RunnableConfig | None, query: Extra, extra: Extra) -> Steps[None]:
        yield from (yield from self._chosen(config)).search(config, query, extra)

    def history(
        self, config: RunnableConfig, channels: Sequence[str], extra: Extra
    ) -> Steps[Histories]:
        return (yield from (yield from self._chosen(config)).history(config, channels, extra))

    def transcript(self, config: RunnableConfig, ref: Any, extra: Extra) -> Steps[Any]:
        return (yield from (yield from self._chosen(config)).transcript(config, ref, extra))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Any,
        metadata: Any,
        new_versions: Any,
        extra: Extra,
    ) -> Steps[RunnableConfig]:
        operations = yield from self._chosen(config)
        values = operations.writing.as_declared(checkpoint["channel_values"])
        checkpoint = {**checkpoint, "channel_values": values}
        if self.first.protection.seal and operations.inner.backend.layout.has_value_rows:
            parents = cast("SealedOperations", operations).versions_at(config)
            checkpoint, new_versions = with_unique_versions(checkpoint, new_versions, parents)
        stored = yield from operations.put(config, checkpoint, metadata, new_versions, extra)
        operations.writing.warn_of_unlisted()
        return stored

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, path: str, extra: Extra
    ) -> Steps[None]:
        operations = yield from self._chosen(config)
        writes = operations.writing.writes_as_declared(writes)
        yield from operations.put_writes(config, writes, task_id, path, extra)
        operations.writing.warn_of_unlisted()

    def delete_thread(self, thread_id: str, extra: Extra) -> Steps[Any]:
        return self._each(lambda operations: operations.delete_thread(thread_id, extra), None)

    def delete_for_runs(self, run_ids: Sequence[str], extra: Extra) -> Steps[Any]:
        run_ids = list(run_ids)
        return self._each(lambda operations: operations.delete_for_runs(run_ids, extra), extra)

    def prune(self, thread_ids: Sequence[str], strategy: str, extra: Extra) -> Steps[Any]:
        strategy = "delete" if strategy == "delete_all" else strategy  # The server's word for it.
        return self._each(lambda operations: operations.prune(thread_ids, strategy, extra), extra)

    def copy_thread(self, source: str, target: str, extra: Extra) -> Steps[Any]:
        operations = yield from self._chosen({"configurable": {**extra, "thread_id": source}})
        return (yield from operations.copy_thread(source, target, extra))


def _loaded() -> list[int]:
    return [len(sys.modules), *map(id, list(served_graphs().values()))]


def _using(settings: Settings, classes: frozenset[type]) -> Settings:
    """Return the settings with these classes in place of the later copies that have their names."""
    own = {name_of(cls): cls for cls in classes}
    upgrades = {own.get(name_of(cls), cls): up for cls, up in settings.upgrades.items()}
    return replace(
        preferring(replace(settings, allowed=settings.allowed | classes), classes),
        renames={old: own.get(name_of(cls), cls) for old, cls in settings.renames.items()},
        upgrades={**upgrades, **{c: up for c, up in settings.upgrades.items() if c in classes}},
    )
