"""Finds the steps that a checkpoint is waiting to run, as far as that shows without the graph."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import START

from sealpoint.admin.thread.parts import PartsReader, reopened
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verified import CheckpointStatus
from sealpoint.codec.inert import Node

# LangGraph names a channel that starts a node after that node.
EDGE = re.compile(r"(branch|start|(?P<join>join)):((?P<sources>.*):)?(?P<node>[^:]*)", re.DOTALL)
_PATH = re.compile(r"~__pregel_pull, (?P<node>.*)|~__pregel_push, (?P<send>\d{10})\b.*", re.DOTALL)
UNNAMED = "(unnamed task)"


class WaitingStep(NamedTuple):
    node: str
    is_send: bool = False
    join: str | None = None
    """The channel of the join that it waits at."""
    is_deferred: bool = False
    """It waits for the rest of the run to finish."""
    lacks_branch: bool = False
    """Its join has yet to hear from a node."""

    @property
    def is_ready(self) -> bool:
        return not self.is_deferred and not self.lacks_branch


class Upcoming(NamedTuple):
    nodes: list[str]
    """Those that an edge leads to."""
    sends: list[str]
    """The node of each `Send`."""

    @property
    def names(self) -> list[str]:
        return self.nodes + self.sends

    def name_at(self, task_path: str) -> str:
        """Return the node whose writes have this path."""
        path = _PATH.fullmatch(task_path)
        if path and path["send"]:
            return self.sends[n] if (n := int(path["send"])) < len(self.sends) else UNNAMED
        return path["node"] if path else UNNAMED


def upcoming(reader: RowReader, verified: CheckpointStatus) -> Upcoming:
    """Return the steps that a verified checkpoint starts."""
    parts = PartsReader(reader).of(verified, reopened(reader, verified), starts_nodes)
    sends = parts.values.pop(TASKS, parts.pending_sends)
    listed = reader.inert(sends) if sends else []
    sent = [next(_texts(send), UNNAMED) for send in listed] if type(listed) is list else []
    values = {name: name != START and reader.inert(value) for name, value in parts.values.items()}
    steps = waiting_steps(parts.fields, values, sent)
    nodes = (step.node for step in steps if not step.is_send and not step.lacks_branch)
    return Upcoming(list(dict.fromkeys(nodes)), sent)


def waiting_steps(
    checkpoint: Mapping[str, Any], values: Mapping[str, Any], sent: Iterable[str]
) -> list[WaitingStep]:
    """Return the steps that a checkpoint has yet to run, which is none if its run has ended.

    Its channels' `values` may be built or inert. `sent` has the node of each `Send`.
    """
    steps = [
        step
        for channel, value in values.items()
        if (step := _step_of(channel, value))
        and not (step.is_ready and _was_passed(checkpoint, channel))
    ]
    steps += [WaitingStep(node, is_send=True) for node in sent]
    return steps if any(step.is_ready for step in steps) else []


def sources_of(join: str) -> list[str]:
    """Return the nodes that a join's channel is named after."""
    return join.partition(":")[2].rpartition(":")[0].split("+")


def starts_nodes(channel: object) -> bool:
    return channel in (START, TASKS) or bool(type(channel) is str and EDGE.fullmatch(channel))


def _step_of(channel: str, value: Any) -> WaitingStep | None:
    if channel == START:
        return WaitingStep(START)
    if (edge := EDGE.fullmatch(channel)) is None:
        return None
    # A deferred node's channel also says whether the rest of the run has finished.
    step = WaitingStep(edge["node"], is_deferred=any(leaf is False for leaf in _leaves(value)))
    if not edge["join"]:
        return step
    # It has the nodes that have arrived. A name may itself hold the sign that separates them.
    if not (arrived := {part for name in _texts(value) for part in name.split("+")}):
        return None
    return step._replace(join=channel, lacks_branch=not arrived.issuperset(sources_of(channel)))


def _was_passed(checkpoint: Mapping[str, Any], channel: str) -> bool:
    """Return whether any node has run since a channel was written, so that its turn is over.

    Savers that keep a row for each value go on returning that of a channel which is gone.
    """
    if (written := checkpoint["channel_versions"].get(channel)) is None:
        return False
    return any(
        starts_nodes(name) and _order(version) >= _order(written)
        for node, seen in checkpoint.get("versions_seen", {}).items()
        if node != INTERRUPT
        for name, version in seen.items()
    )


def _order(version: object) -> tuple[str, float]:
    """Return what orders a version. Savers add a random part to their counter, after a dot."""
    if isinstance(version, str):
        return version.partition(".")[0], 0
    return "", version if isinstance(version, int | float) else 0


def _texts(value: Any) -> Iterator[str]:
    return (leaf for leaf in _leaves(value) if type(leaf) is str)


def _leaves(root: Any) -> Iterator[Any]:
    """Yield the scalars in a value, in order. Stored values nest deeper than Python's stack."""
    stack = [root]
    while stack:
        value = stack.pop()
        if type(value) is Node:
            stack.append(value.payload)
        elif isinstance(value, dict | list | tuple | set):
            stack += reversed(list(value.values() if isinstance(value, dict) else value))
        else:
            yield value
