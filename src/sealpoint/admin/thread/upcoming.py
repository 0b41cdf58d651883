"""Finds the steps that a checkpoint is waiting to run, as far as that shows without the graph."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import START

from sealpoint.admin.thread.parts import Parts, PartsReader, reopened
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import VerifiedCheckpoint
from sealpoint.codec.inert import Node

# LangGraph names a channel that starts a node after that node.
_EDGE = re.compile(r"(branch|start|(?P<join>join)):((?P<sources>.*):)?(?P<node>[^:]*)", re.DOTALL)
_PATH = re.compile(r"~__pregel_pull, (?P<node>.*)|~__pregel_push, (?P<send>\d{10})\b.*", re.DOTALL)
UNNAMED = "(unnamed task)"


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


def upcoming(reader: RowReader, verified: VerifiedCheckpoint) -> Upcoming:
    """Return the steps that a verified checkpoint starts."""
    parts = PartsReader(reader).of(verified, reopened(reader, verified), _starts_nodes)
    sends = parts.values.pop(TASKS, parts.pending_sends)
    nodes = [node for channel in parts.values if (node := _started_by(reader, parts, channel))]
    listed = reader.inert(sends) if sends else []
    return Upcoming(
        list(dict.fromkeys(nodes)),
        [next(_texts(send), UNNAMED) for send in listed] if type(listed) is list else [],
    )


def _starts_nodes(channel: str) -> bool:
    return channel in (START, TASKS) or bool(_EDGE.fullmatch(channel))


def _started_by(reader: RowReader, parts: Parts, channel: str) -> str | None:
    version = parts.fields["channel_versions"].get(channel)
    tables = parts.fields.get("versions_seen", {})
    if any(seen.get(channel) == version for node, seen in tables.items() if node != INTERRUPT):
        return None
    if (edge := _EDGE.fullmatch(channel)) is None:
        return START
    if edge["join"]:  # It has the names of the nodes that have arrived.
        arrived = set(_texts(reader.inert(parts.values[channel])))
        return edge["node"] if arrived >= set(str(edge["sources"]).split("+")) else None
    return edge["node"]


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) is Node:
        yield from _texts(value.payload)
    elif type(value) in (list, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _texts(item)
