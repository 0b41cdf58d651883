"""Finding the steps that a loaded checkpoint waits for, and that today's graph cannot run.

LangGraph starts a node through a channel that is named after it, or by a `Send`. It passes over
both in silence when the node is gone, and so ends the thread.
"""

from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import END, START
from langgraph.types import Send, StateSnapshot

from sealpoint.admin.commands.check.report import Problem
from sealpoint.admin.thread.upcoming import EDGE, WaitingStep, sources_of, waiting_steps
from sealpoint.policy.derive import AnyGraph
from sealpoint.text import printable


def steps_of(row: CheckpointTuple) -> list[WaitingStep]:
    """Return the steps that a checkpoint waits for, and those that its finished tasks chose."""
    values: dict[str, Any] = row.checkpoint["channel_values"]
    sends: Any = values.get(TASKS) or row.checkpoint.get("pending_sends") or ()
    sent = (send.node for send in sends if isinstance(send, Send))
    steps = waiting_steps(row.checkpoint, values, sent)
    for _, channel, value in (row.pending_writes or ()) if steps else ():
        if isinstance(value, Send):
            steps.append(WaitingStep(value.node, is_send=True))
        elif edge := EDGE.fullmatch(channel):
            join = channel if edge["join"] else None
            steps.append(WaitingStep(edge["node"], join=join, lacks_branch=bool(join)))
    return steps


def is_interrupted(row: CheckpointTuple) -> bool:
    return any(channel == INTERRUPT for _, channel, _ in row.pending_writes or ())


def lost_steps(
    steps: list[WaitingStep], graph: AnyGraph, path: tuple[str, ...]
) -> Iterator[Problem]:
    """Yield a problem for each step that the graph, at this path of subgraphs, would drop."""
    inside = _inside(path)
    for step in steps:
        node = printable(step.node)
        if step.node in (START, END):
            continue
        if step.node not in graph.nodes:
            yield Problem(
                "missing-node",
                f"{'A Send' if step.is_send else 'A step'} waits for the node '{node}'{inside}, "
                "which the graph no longer has, so a resume would drop it in silence",
                f"Keep a node named '{node}', with its edges, until these threads have finished.",
            )
        elif step.join and _is_lost_join(step, graph):
            sources = ", ".join(f"'{printable(name)}'" for name in sources_of(step.join))
            yield Problem(
                "missing-node",
                f"The node '{node}'{inside} waits at a join of {sources}, which the graph no "
                "longer has, so a resume would never reach it",
                "Keep that edge, with its nodes in that order, until these threads have finished.",
            )


def unseen_channels(row: CheckpointTuple, graph: AnyGraph) -> list[str]:
    """Return the channels that would keep a thread from passing any of a graph's breakpoints.

    `interrupt_before` stops a run while a channel has changed since the last resume. A resume marks
    only today's channels as seen, so one that is gone stops it every time.
    """
    if not graph.interrupt_before_nodes:
        return []
    seen: dict[str, Any] = row.checkpoint["versions_seen"].get(INTERRUPT, {})
    return [
        name
        for name, version in sorted(row.checkpoint["channel_versions"].items())
        if name not in graph.channels and (name not in seen or version > seen[name])
    ]


def breakpoint_of(state: StateSnapshot, graph: AnyGraph) -> str | None:
    """Return a node that is next, and that the graph stops before."""
    stops = graph.interrupt_before_nodes
    return next((task.name for task in state.tasks if stops == "*" or task.name in stops), None)


def stuck_at(node: str, channel: str, path: tuple[str, ...]) -> Problem:
    """Return the problem of a thread that one of `unseen_channels` keeps at a breakpoint."""
    edge = EDGE.fullmatch(channel)
    if edge is None:
        gone = f"the state's field '{printable(channel)}'"
    else:
        gone = f"the {'join before' if edge['join'] else 'node'} '{printable(edge['node'])}'"
    return Problem(
        "missing-node" if edge else "changed-class",
        f"A step waits at the breakpoint before '{printable(node)}'{_inside(path)}, and the graph "
        f"no longer has {gone}, so LangGraph would stop there again at every resume",
        f"Keep {gone}, even unused, until these threads have finished.",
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


def _inside(path: tuple[str, ...]) -> str:
    return f" in the subgraph '{printable('|'.join(path))}'" if path else ""


def _is_lost_join(step: WaitingStep, graph: AnyGraph) -> bool:
    """Say whether a node can no longer be reached. Plain edges may have replaced its join."""
    assert step.join is not None
    if step.join in graph.channels:
        return False
    has_other_join = any(name.startswith("join:") for name in graph.nodes[step.node].triggers)
    return step.is_ready or has_other_join or not graph.nodes.keys() >= set(sources_of(step.join))
