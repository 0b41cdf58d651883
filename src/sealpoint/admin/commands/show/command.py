"""One thread's checkpoints, and the state at one of them, as inert trees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Report, Unopened
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verification import (
    VerifiedCheckpoint,
    VerifiedWrites,
    verify_thread,
    versions_and_values,
)
from sealpoint.backends.database import Row, key_of
from sealpoint.codec.inert import Node
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import writes as calls
from sealpoint.seal.rows import Address
from sealpoint.text import printable

T = TypeVar("T")
_NOT_NODES = ("__input__", "__interrupt__")


@dataclass
class Unreadable:
    """Takes the place of a value that could not be inspected."""

    problem: str


@dataclass
class Summary:
    time: Any
    step: Any
    source: Any
    nodes: list[str]
    """Those that ran to make the checkpoint."""


@dataclass
class Step:
    at: Address
    summary: Summary | Unreadable


@dataclass
class Delta:
    """A `DeltaChannel`'s value: what its reducer, which is the application's, would be given."""

    parts: list[tuple[str, Any]]
    """Its last snapshot if it has one, and then the writes since, each with a label."""


@dataclass
class History:
    steps: list[Step] = field(default_factory=list)
    left_out: int = 0
    chosen: Address | None = None
    state: Any = None
    writes: list[tuple[str, str, Any]] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    """What `verify` finds in the thread, if it is sealed."""


def read_history(
    location: Location,
    thread_id: str,
    checkpoint_id: str | None = None,
    keys: KeyProvider | None = None,
    limits: Limits = DEFAULT_LIMITS,
    last: int | None = None,
) -> History:
    """The state is that of the given checkpoint, or else of the newest in the root namespace.

    With `last`, only so many steps are listed, which end at the given checkpoint.
    """
    with open_database(location) as database, database.transaction():
        reader = RowReader(database, keys, limits)
        Selection([thread_id]).chosen(reader)
        history = _ThreadReader(reader, thread_id).read(checkpoint_id, last)
        if reader.sealed_rows:
            if keys is None:
                raise Unopened("The thread is sealed", "Pass --keys, or set SEALPOINT_KEYS.")
            verify_thread(reader, thread_id, history.report)
            reader.check_keys(history.report)
    return history


def _attempt(read: Callable[..., T], *arguments: Any) -> T | Unreadable:
    try:
        return read(*arguments)
    except ConfigError:
        raise
    except SealpointError as error:
        return Unreadable(error.problem)


class _ThreadReader:
    def __init__(self, reader: RowReader, thread_id: str) -> None:
        self._reader, self._thread_id, self._finder = reader, thread_id, ValueFinder(reader)
        self._judged = verify_thread(reader, thread_id, Report(), accept_unsealed=True)

    def read(self, checkpoint_id: str | None, last: int | None) -> History:
        order = sorted(self._judged.checkpoints, key=lambda at: str(at.checkpoint_id))
        candidates = [at for at in order if checkpoint_id in (None, at.checkpoint_id)]
        if not candidates:
            what = f"checkpoint {printable(checkpoint_id)}" if checkpoint_id else "checkpoint"
            raise ConfigError(f"The store has no {what} in thread '{printable(self._thread_id)}'")
        chosen = ([at for at in candidates if not at.namespace] or candidates)[-1]
        end = order.index(chosen) + 1 if checkpoint_id and last else len(order)
        listed = order[max(0, end - last) if last else 0 : end]
        writes = self._judged.writes.get(chosen, VerifiedWrites())
        pending = [w for w in writes.complete if w.row_id not in writes.failed]
        pending += [w for w in writes.stored if w.row_id in writes.failed]
        values = self._values_of({key_of(write.content) for write in pending})
        return History(
            [Step(at, _attempt(self._summary, at)) for at in listed],
            len(order) - len(listed),
            chosen,
            _attempt(self._state, chosen),
            [(w.task_id, w.channel, values[key_of(w.content)]) for w in pending],
        )

    def _open(self, at: Address) -> tuple[Opened, dict[Any, Any]]:
        if (row := self._reader.database.checkpoint(at)) is None:
            raise not_a_checkpoint()
        opened = self._reader.open(row, accept_unsealed=True)
        return opened, self._reader.mapping(opened.body)

    def _summary(self, at: Address) -> Summary:
        opened, checkpoint = self._open(at)
        metadata = self._reader.mapping(opened.metadata)
        parent, nodes = self._judged.checkpoints[at].parent, []
        if parent in self._judged.checkpoints and metadata.get("source") == "loop":
            found = _attempt(self._nodes, parent, checkpoint)
            nodes = [] if isinstance(found, Unreadable) else found
        return Summary(checkpoint.get("ts"), metadata.get("step"), metadata.get("source"), nodes)

    def _nodes(self, parent: Address, checkpoint: dict[Any, Any]) -> list[str]:
        """Those that have seen new versions since the parent, and those that it had sends for."""
        opened, earlier = self._open(parent)
        now, before = checkpoint.get("versions_seen"), earlier.get("versions_seen")
        names = []
        if type(now) is dict and type(before) is dict:
            names = [name for name, seen in now.items() if seen and seen != before.get(name)]
        sends = self._channels(parent, opened, earlier, TASKS).get(TASKS)
        for send in sends if type(sends) is list else ():
            match send:
                case Node(record=[_, _, [str(name), *_] | {"node": str(name)}, *_]):
                    names.append(name)
        return [name for name in dict.fromkeys(names) if name not in _NOT_NODES]

    def _channels(
        self, at: Address, opened: Opened, checkpoint: dict[Any, Any], only: str | None = None
    ) -> dict[Any, Any]:
        """Every value that a checkpoint has itself, in its body or elsewhere."""
        versions, state = versions_and_values(checkpoint)
        header = opened.record.header if opened.record else None
        for name in header.compact if header else ():
            if only in (None, name):
                state[name] = self._parsed(self._finder.assembled, at, header, name)
        for row in self._judged.checkpoints[at].values:
            if row.channel in versions and only in (None, row.channel):
                state[row.channel] = self._parsed(self._value_in_row, at, *row[2:4])
        return state

    def _state(self, at: Address) -> dict[Any, Any]:
        opened, checkpoint = self._open(at)
        state = self._channels(at, opened, checkpoint)
        for channel in self._judged.checkpoints[at].replays:
            state[channel] = self._delta(at, channel)
        if checkpoint.get("pending_sends"):
            state["(pending sends)"] = checkpoint["pending_sends"]
        return state

    def _delta(self, at: Address, channel: str) -> Delta:
        line = list(self._ancestors(at, channel))[::-1]
        parts = []
        if line and channel not in line[0].replays:
            start = line[0].row.at
            found = _attempt(lambda: self._channels(start, *self._open(start), channel))
            if isinstance(found, Unreadable) or channel in found:
                parts.append(
                    ("snapshot", found if isinstance(found, Unreadable) else found[channel])
                )
        else:
            parts.append(("start", Unreadable("The checkpoints before these writes are gone")))
        made = (self._judged.writes.get(each.row.at) for each in line)
        keys = [
            key_of(write.content)
            for writes in filter(None, made)
            for write in sorted(writes.complete, key=_applied)
            if write.channel == channel
        ]
        values = self._values_of(set(keys))
        return Delta(parts + [(f"write {n}", values[key]) for n, key in enumerate(keys, start=1)])

    def _ancestors(self, at: Address, channel: str) -> Iterator[VerifiedCheckpoint]:
        unseen = dict(self._judged.checkpoints)
        verified = unseen.pop(at)
        while channel in verified.replays and verified.parent in unseen:
            yield (verified := unseen.pop(verified.parent))

    def _values_of(self, keys: set[tuple[Any, ...]]) -> dict[tuple[Any, ...], Any]:
        values: dict[tuple[Any, ...], Any] = dict.fromkeys(keys, Unreadable("The row is gone"))
        for row in self._reader.database.writes(self._thread_id) if keys else ():
            if key_of(row) in keys:
                values[key_of(row)] = self._parsed(self._body, row)
        return values

    def _value_in_row(self, at: Address, channel: str, version: str) -> Any:
        return self._finder.in_row(at, channel, version, accept_unsealed=True)

    def _body(self, row: Row) -> Any:
        return self._reader.open(row, accept_unsealed=True).body

    def _parsed(self, find: Callable[..., Any], *arguments: Any) -> Any:
        found = _attempt(find, *arguments) or Unreadable("The row is gone")
        return found if isinstance(found, Unreadable) else _attempt(self._reader.inert, found)


def _applied(write: calls.Write) -> tuple[str, str, int]:
    if write.header:
        return calls.write_order(write)
    row = write.content
    return str(row.task_path), write.task_id, row.slot if type(row.slot) is int else 0
