"""Putting the wrappers into a copy of a graph, and keeping them there in its copies and runs."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from sealpoint._langgraph import CACHE_KEY, PARENT_TASK_KEY, RUN_HOOK, SAVER_HOOK, SAVER_KEY
from sealpoint.errors import ConfigError
from sealpoint.policy.derive import AnyGraph, unbound
from sealpoint.protection.strictness import Requirement, Requirements, enforced_by
from sealpoint.protection.wiring import Wiring
from sealpoint.wrappers.policy import HOSTED_PROTECTION, protections_of

if TYPE_CHECKING:
    from sealpoint.protection.hosting import Hosting

G = TypeVar("G", bound=AnyGraph)

# Under this name a copy keeps what that very graph was given, whatever its parent was.
_GIVEN = "_sealpoint_given"
_HOOKS = ("copy", RUN_HOOK, SAVER_HOOK, HOSTED_PROTECTION, _GIVEN)


def guarded(graph: G, wiring: Wiring, *, is_hosted: bool) -> G:
    """Return a copy in which each saver and cache, those of subgraphs too, has the one policy."""
    of_subgraphs: list[Requirement] = []
    protected = _rewired(graph, wiring, of_subgraphs)
    own = enforced_by(protected.checkpointer) or [wiring.protection]
    requirements, hosting = Requirements(own, of_subgraphs), None
    if is_hosted:
        from sealpoint.protection.hosting import Hosting

        hosting = Hosting(wiring, protected, requirements)
    _Guard(wiring, own, requirements, hosting).watch(protected)
    return protected


def _rewired(graph: G, wiring: Wiring, of_subgraphs: list[Requirement]) -> G:
    """Return a copy with wrappers, and add what its subgraphs were given to `of_subgraphs`."""
    protected = without_hooks(graph)
    if isinstance(graph.checkpointer, BaseCheckpointSaver):
        protected.checkpointer = wiring.saver(graph.checkpointer)
    if graph.cache is not None:
        protected.cache = wiring.cache(graph.cache)
    protected.nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        bound = _runnable(node.bound, wiring, of_subgraphs)
        if bound is not node.bound:
            subgraphs = [unbound(bound)] if node.subgraphs else []
            protected.nodes[name] = node.copy({"bound": bound, "subgraphs": subgraphs})
    return protected


def _runnable(runnable: Any, wiring: Wiring, of_subgraphs: list[Requirement]) -> Any:
    if isinstance(runnable, Pregel):
        return _subgraph(runnable, wiring, of_subgraphs)
    if isinstance(runnable, RunnableBindingBase):
        bound = _runnable(runnable.bound, wiring, of_subgraphs)
        if bound is not runnable.bound:
            return runnable.model_copy(update={"bound": bound})
    return runnable


def _subgraph(graph: G, wiring: Wiring, of_subgraphs: list[Requirement]) -> G:
    """Return a guarded copy. It runs on its parent's saver, which has to meet its settings."""
    given = vars(graph)[_GIVEN] if _GIVEN in vars(graph) else protections_of(graph)
    is_saved = graph.checkpointer is not False
    if is_saved and given:
        of_subgraphs.append(given)
    protected = _rewired(graph, wiring, of_subgraphs if is_saved else [])
    own = given or enforced_by(protected.checkpointer)
    _Guard(wiring, given, Requirements(own, []) if own else None, None).watch(protected)
    return protected


def without_hooks(graph: G) -> G:
    """Return a copy of a graph that no longer guards its saver, its copies or its runs."""
    bare = copy.copy(graph)  # `graph.copy()` would drop the output mappers.
    for name in _HOOKS:
        vars(bare).pop(name, None)
    return bare


@dataclass(frozen=True)
class _Guard:
    """Wraps a cache that is swapped into a graph or lent to a run.

    A saver that is swapped in or lent is wrapped if the graph is hosted. Otherwise it is refused
    if it is less strict than the graph's own.
    """

    wiring: Wiring
    given: Requirement
    requirements: Requirements | None
    """None for a subgraph that takes its parent's saver, whatever that is."""
    hosting: "Hosting | None"
    may_go_unsaved: bool = False
    """The host has said that it brings no saver, as for a stateless run."""

    def watch(self, graph: AnyGraph) -> None:
        hooks: dict[str, Any] = {
            "copy": partial(self._copy, graph),
            RUN_HOOK: partial(self._begin_run, graph),
            _GIVEN: self.given,
        }
        if self.hosting:
            hooks |= {SAVER_HOOK: self.hosting.saver, HOSTED_PROTECTION: self.wiring.protection}
        elif self.requirements:
            hooks[SAVER_HOOK] = partial(_checked_saver, self.requirements, graph)
        vars(graph).update(hooks)

    def _copy(self, graph: AnyGraph, update: dict[str, Any] | None = None) -> AnyGraph:
        twin, guard = without_hooks(graph).copy(update), self
        # A host may answer an error here by running without its saver. Each use raises it again.
        for name in ("checkpointer", "cache", "store"):
            with suppress(Exception):
                setattr(twin, name, self._wrapped(getattr(twin, name)))
        if update and "checkpointer" in update:
            guard = replace(self, may_go_unsaved=not update["checkpointer"])
        guard.watch(twin)
        return twin

    def _wrapped(self, part: Any) -> Any:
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
        if graph.checkpointer is not False:
            self._take_lent_saver(configurable)
            self._check_is_saved(graph, configurable)
        chosen = []
        for part in getattr(type(graph), RUN_HOOK)(graph, config, **options):
            if isinstance(part, BaseCache):
                part = self.wiring.cache(part).for_run(config)
            elif isinstance(part, BaseStore):
                self.wiring.warn_of_plain_store(part := self._wrapped(part))
            elif isinstance(part, BaseCheckpointSaver) and self.requirements:
                self.requirements.check_tenant(part, config)
            chosen.append(part)
        return tuple(chosen)

    def _take_lent_saver(self, configurable: dict[str, Any]) -> None:
        lent = configurable.get(SAVER_KEY)
        if self.requirements is None or not isinstance(lent, BaseCheckpointSaver):
            return
        has_parent = PARENT_TASK_KEY in configurable
        if has_parent:  # It stores what this graph takes and gives, so no wrapper here would do.
            self.requirements.checked(lent)
        if self.hosting:
            configurable[SAVER_KEY] = self.hosting.saver(lent)
        elif not has_parent:
            configurable[SAVER_KEY] = self.requirements.for_outermost(lent)

    def _check_is_saved(self, graph: AnyGraph, configurable: dict[str, Any]) -> None:
        is_unsaved = graph.checkpointer is None and SAVER_KEY not in configurable
        if self.hosting and is_unsaved and "thread_id" in configurable and not self.may_go_unsaved:
            raise ConfigError(
                "The run names a thread, but no host has given this hosted graph a saver",
                "Look in the host's log for why. Without a host, run "
                'graph.copy({"checkpointer": saver}).',
            )


def _checked_saver(requirements: Requirements, graph: AnyGraph, saver: Any) -> Any:
    if saver is graph.checkpointer:
        return requirements.for_outermost(saver)
    return requirements.checked(saver)
