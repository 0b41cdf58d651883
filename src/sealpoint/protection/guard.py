"""Putting the wrappers into a copy of a graph, and keeping them there in its copies and runs."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from sealpoint._langgraph import (
    CACHE_KEY,
    PARENT_TASK_KEY,
    RUN_HOOK,
    SAVER_HOOK,
    SAVER_KEY,
    behind_adapter,
)
from sealpoint.errors import ConfigError
from sealpoint.policy.derive import AnyGraph, unbound
from sealpoint.protection.hosting import Hosting
from sealpoint.protection.wiring import Wiring, seal_options
from sealpoint.wrappers.policy import HOSTING
from sealpoint.wrappers.protected import ProtectedSaver
from sealpoint.wrappers.sealed.saver import SealedSaver

G = TypeVar("G", bound=AnyGraph)

_HOOKS = ("copy", RUN_HOOK, SAVER_HOOK, HOSTING)


def wired(graph: G, wiring: Wiring, *, is_hosted: bool = False) -> G:
    """A copy in which each saver and cache, those of subgraphs included, has the one policy."""
    protected = _bare(graph)
    needs_seal = None
    if isinstance(graph.checkpointer, BaseCheckpointSaver):
        protected.checkpointer = wiring.saver(graph.checkpointer)
        needs_seal = seal_options(protected.checkpointer) is not None
    elif is_hosted:
        needs_seal = wiring.options is not None
    elif hosting := vars(graph).get(HOSTING):  # As a subgraph, it has its parent's saver.
        needs_seal = hosting.options is not None
    if graph.cache is not None:
        protected.cache = wiring.cache(graph.cache)
    protected.nodes = {name: _node(node, wiring) for name, node in graph.nodes.items()}
    _Guard(wiring, needs_seal, Hosting(wiring, protected) if is_hosted else None).watch(protected)
    return protected


def _node(node: Any, wiring: Wiring) -> Any:
    bound = _runnable(node.bound, wiring)
    if bound is node.bound:
        return node
    return node.copy({"bound": bound, "subgraphs": [unbound(bound)] if node.subgraphs else []})


def _runnable(runnable: Any, wiring: Wiring) -> Any:
    if isinstance(runnable, Pregel):
        return wired(runnable, wiring)
    if isinstance(runnable, RunnableBindingBase):
        bound = _runnable(runnable.bound, wiring)
        if bound is not runnable.bound:
            return runnable.model_copy(update={"bound": bound})
    return runnable


def _bare(graph: G) -> G:
    bare = copy.copy(graph)  # `graph.copy()` would drop the output mappers.
    for name in _HOOKS:
        vars(bare).pop(name, None)
    return bare


@dataclass(frozen=True)
class _Guard:
    """Covers a cache that is swapped into a graph or lent to a run.

    A saver that is swapped in or lent is covered if the graph is hosted. Otherwise it is refused
    if it is less protected than the graph's own.
    """

    wiring: Wiring
    needs_seal: bool | None
    """None for a subgraph that takes its parent's saver, whatever that is."""
    hosting: Hosting | None
    may_go_unsaved: bool = False
    """The host has said that it brings no saver, as for a stateless run."""

    def watch(self, graph: AnyGraph) -> None:
        hooks: dict[str, Any] = {
            "copy": partial(self._copy, graph),
            RUN_HOOK: partial(self._begin_run, graph),
        }
        if self.hosting:
            hooks |= {SAVER_HOOK: self.hosting.saver, HOSTING: self.hosting}
        elif self.needs_seal is not None:
            hooks[SAVER_HOOK] = self._require_protected
        vars(graph).update(hooks)

    def _copy(self, graph: AnyGraph, update: dict[str, Any] | None = None) -> AnyGraph:
        twin, guard = _bare(graph).copy(update), self
        # A host may answer an error here by running without its saver. Each use raises it again.
        for name in ("checkpointer", "cache", "store"):
            with suppress(Exception):
                setattr(twin, name, self._covered(getattr(twin, name)))
        if update and "checkpointer" in update:
            guard = replace(self, may_go_unsaved=not update["checkpointer"])
        guard.watch(twin)
        return twin

    def _covered(self, part: Any) -> Any:
        if isinstance(part, BaseCache):
            return self.wiring.cache(part)
        if self.hosting and isinstance(part, BaseCheckpointSaver):
            return self.hosting.saver(part)
        if self.hosting and isinstance(part, BaseStore):
            return self.hosting.store(part)
        return part

    def _begin_run(self, graph: AnyGraph, config: Any, **options: Any) -> tuple[Any, ...]:
        configurable = config.get("configurable", {})
        # In the run's own config, so that the graphs which its nodes call get it too.
        if configurable.get(CACHE_KEY) is not None:
            configurable[CACHE_KEY] = self.wiring.cache(configurable[CACHE_KEY])
        if self.hosting and graph.checkpointer is not False:
            self._check_hosted_run(graph, configurable)
        chosen = []
        for part in getattr(type(graph), RUN_HOOK)(graph, config, **options):
            if isinstance(part, BaseCache):
                part = self.wiring.cache(part).for_run(config)
            elif isinstance(part, BaseStore):
                self.wiring.note_store(part := self._covered(part))
            chosen.append(part)
        return tuple(chosen)

    def _check_hosted_run(self, graph: AnyGraph, configurable: dict[str, Any]) -> None:
        if (lent := configurable.get(SAVER_KEY)) is not None:
            if PARENT_TASK_KEY in configurable:  # A parent stores what this graph takes and gives.
                self._require_protected(lent)
            configurable[SAVER_KEY] = self._covered(lent)
        is_unsaved = graph.checkpointer is None and SAVER_KEY not in configurable
        if is_unsaved and "thread_id" in configurable and not self.may_go_unsaved:
            raise ConfigError(
                "The run names a thread, but no host has given this hosted graph a saver",
                "Look in the host's log for why. Without a host, run "
                'graph.copy({"checkpointer": saver}).',
            )

    def _require_protected(self, saver: Any) -> Any:
        inner = behind_adapter(saver)
        if isinstance(inner, SealedSaver):
            if inner.is_protected:
                return saver
        elif isinstance(inner, ProtectedSaver) and (not self.needs_seal or seal_options(inner)):
            return saver
        keys = ", with the keys" if self.needs_seal else ""
        raise ConfigError(
            f"A protected graph is running on its parent's or host's {type(inner).__name__}, which "
            f"is not {'sealed' if isinstance(inner, ProtectedSaver) else 'protected'}",
            f"Protect the outermost graph{keys}. Under a host, write protect(graph, hosted=True), "
            f"or give the host a saver from protect_saver(saver, graphs){keys}.",
        )
