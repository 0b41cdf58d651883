"""Finding the steps that a loaded checkpoint waits for, and that today's graph cannot run.

LangGraph starts a node through a channel that is named after it, or by a `Send`. It passes over
both in silence when the node is gone, and so ends the thread.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import END, START
from langgraph.types import Send, StateSnapshot

from sealpoint.admin.commands.check.report import Problem
from sealpoint.policy.derive import AnyGraph
from sealpoint.text import printable

_EDGE = re.compile(r"(branch|start|(?P<join>join)):((?P<sources>.*):)?(?P<node>[^:]*)", re.DOTALL)


class Step(NamedTuple):
    node: str
    is_send: bool = False
    join: str | None = None
    """The channel of the join that it waits at."""
    is_ready: bool = True
    """False while it is deferred, or its join lacks a branch."""


def is_edge(channel: str) -> bool:
    return bool(_EDGE.fullmatch(channel))


def waiting_steps(row: CheckpointTuple) -> list[Step]:
    """Return the steps that a checkpoint has yet to run, which is none if its run has ended."""
    checkpoint = row.checkpoint
    values: dict[str, Any] = checkpoint["channel_values"]
    steps = [step for name in values if (step := _step_of(name, values[name]))]
    steps = [step for step in steps if not (step.is_ready and _was_passed(checkpoint, step))]
    sends: Any = values.get(TASKS) or checkpoint.get("pending_sends") or ()
    steps += [Step(send.node, is_send=True) for send in sends if isinstance(send, Send)]
    if not any(step.is_ready for step in steps):
        return []
    # A task that has finished beside a paused one has already chosen what comes next.
    for _, channel, value in row.pending_writes or ():
        if isinstance(value, Send):
            steps.append(Step(value.node, is_send=True))
        elif edge := _EDGE.fullmatch(channel):
            steps.append(Step(edge["node"], join=edge["join"] and channel, is_ready=False))
    return steps


def is_interrupted(row: CheckpointTuple) -> bool:
    return any(channel == INTERRUPT for _, channel, _ in row.pending_writes or ())


def lost_steps(steps: list[Step], graph: AnyGraph, path: tuple[str, ...]) -> Iterator[Problem]:
    """Yield a problem for each step that the graph, at this path of subgraphs, would drop."""
    inside = f" in the subgraph '{printable('|'.join(path))}'" if path else ""
    for step in steps:
        node = printable(step.node)
        if step.node in (START, END):
            continue
        if step.node not in graph.nodes:
            yield Problem(
                "missing-node",
                f"{'A Send' if step.is_send else 'A step'} waits for the node '{node}'{inside}, "
                "which the graph no longer has, so a resume would drop it in silence",
                f"Keep a node named '{node}' until these threads have finished.",
            )
        elif step.join and _is_lost_join(step, graph):
            sources = ", ".join(f"'{printable(name)}'" for name in _sources(step.join))
            yield Problem(
                "missing-node",
                f"The node '{node}'{inside} waits at a join of {sources}, which the graph no "
                "longer has, so a resume would never reach it",
                "Keep that edge, with its nodes in that order, until these threads have finished.",
            )


def has_lost_entrypoint(row: CheckpointTuple, graph: AnyGraph, state: StateSnapshot) -> bool:
    """Say whether an `@entrypoint` was renamed while it waited. Task ids come from its name."""
    waiting = {task for task, channel, _ in row.pending_writes or () if channel == INTERRUPT}
    is_entrypoint = START in graph.channels and START not in graph.nodes
    return is_entrypoint and bool(waiting) and waiting.isdisjoint(task.id for task in state.tasks)


def lost_entrypoint(name: str | None) -> Problem:
    """Return the problem of a renamed `@entrypoint`. Not every saver tells its old name."""
    named = "an entrypoint" if name is None else f"the entrypoint '{printable(name)}'"
    return Problem(
        "missing-node",
        f"A step waits in {named}, which has another name now, so a resume would run its finished "
        "tasks again",
        "Keep the function's name until these threads have finished.",
    )


def _step_of(channel: str, value: Any) -> Step | None:
    if channel == START:
        return Step(START)
    if (edge := _EDGE.fullmatch(channel)) is None:
        return None
    is_released = True
    match value:
        case [inner, bool(is_released)]:  # A deferred node's, which says if the rest has finished.
            value = inner
    if not edge["join"]:
        return Step(edge["node"], is_ready=is_released)
    if not value:
        return None
    is_complete = all(source in value for source in _sources(channel))
    return Step(edge["node"], join=channel, is_ready=is_released and is_complete)


def _was_passed(checkpoint: Checkpoint, step: Step) -> bool:
    """Say whether any node has run since a step became ready, so that its turn is over.

    Savers that keep a row for each value go on returning that of a channel which is gone.
    """
    versions = checkpoint["channel_versions"]
    channel = step.join or (START if step.node == START else f"branch:to:{step.node}")
    if channel not in versions:  # The layout of an old LangGraph.
        return False
    tables = (seen for node, seen in checkpoint["versions_seen"].items() if node != INTERRUPT)
    since = _count(versions[channel])
    return any(_count(version) >= since for seen in tables for version in seen.values())


def _count(version: str | float) -> Any:
    """Return what orders a version. Savers add a random part to their counter, after a dot."""
    return version.partition(".")[0] if isinstance(version, str) else version


def _is_lost_join(step: Step, graph: AnyGraph) -> bool:
    """Say whether a node can no longer be reached. Plain edges may have replaced its join."""
    assert step.join is not None
    if step.join in graph.channels:
        return False
    has_other_join = any(name.startswith("join:") for name in graph.nodes[step.node].triggers)
    return step.is_ready or has_other_join or not graph.nodes.keys() >= set(_sources(step.join))


def _sources(join: str) -> list[str]:
    return join.partition(":")[2].rpartition(":")[0].split("+")
