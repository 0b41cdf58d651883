"""Reading one thread's checkpoints, and the state at one of them, without building anything."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.application import Application
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Report, Unopened
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.namespaces import newest_by_namespace, still_in_use
from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint, versions_and_values
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import CheckpointStatus, VerifiedThread, VerifiedWrites
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Row, key_of
from sealpoint.codec.inert import Node
from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, write_order
from sealpoint.text import printable

T = TypeVar("T")
_NOT_NODES = ("__input__", "__interrupt__")


@dataclass
class Unreadable:
    """Stands for a value that could not be inspected."""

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

    start: dict[str, Any]
    """Its last "snapshot" if it has one, or an `Unreadable` as its "start" if that is gone."""
    writes: list[Any]


@dataclass
class State:
    """The values and the pending writes at one checkpoint."""

    at: Address
    is_authenticated: bool
    values: Any
    metadata: Any
    writes: list[tuple[str, str, Any]]
    """Each has a task's id, a channel and a value."""


@dataclass
class History:
    steps: list[Step]
    left_out: int
    chosen: State
    subgraphs: list[State]
    """Those that a resume may load, unless an older checkpoint was chosen."""
    report: Report = field(default_factory=Report)
    """What `verify` finds in the thread, if it is sealed or should be."""


def read_history(
    location: Location,
    thread_id: str,
    checkpoint_id: str | None = None,
    keys: KeyProvider | None = None,
    limits: Limits = DEFAULT_LIMITS,
    last: int | None = None,
) -> History:
    """Return a thread's steps, and its state at `checkpoint_id` or else at its newest.

    With `last`, only so many steps are listed, which end at the given checkpoint. Rows without a
    seal are read too, since an operator has to see what was planted.
    """
    application = Application.of(location)
    must_be_sealed = application.seal is not None and not application.reads_unsealed
    with open_database(location) as database:
        reader = RowReader(database, application.keys(keys), limits)
        witnessed = WitnessSnapshot(application.witness(None), reader, [thread_id])
        with database.transaction():
            Selection([thread_id]).chosen(reader, witnessed)
            if witnessed.knows(thread_id) and not any(database.checkpoints(thread_id)):
                witnessed.check(thread_id, VerifiedThread())
            history = _ThreadReader(reader, thread_id).read(checkpoint_id, last)
            if reader.sealed_rows and reader.keys is None:
                raise Unopened("The thread is sealed", "Pass --keys, or set SEALPOINT_KEYS.")
            if reader.sealed_rows or must_be_sealed:
                report, accepts = history.report, application.reads_unsealed
                verified = verify_thread(reader, thread_id, report, accept_unsealed=accepts)
                for alarm in witnessed.alarms(thread_id, verified):
                    report.add_thread_error(alarm.error, thread_id, alarm.graph_namespace)
                reader.check_keys(report)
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
        self._verified = verify_thread(reader, thread_id, Report(), accept_unsealed=True)

    def read(self, checkpoint_id: str | None, last: int | None) -> History:
        order = sorted(self._verified.checkpoints, key=lambda at: str(at.checkpoint_id))
        candidates = [at for at in order if checkpoint_id in (None, at.checkpoint_id)]
        if not candidates:
            what = f"checkpoint {printable(checkpoint_id)}" if checkpoint_id else "checkpoint"
            raise ConfigError(f"The store has no {what} in thread '{printable(self._thread_id)}'")
        chosen = ([at for at in candidates if not at.namespace] or candidates)[-1]
        end = order.index(chosen) + 1 if checkpoint_id and last else len(order)
        listed = order[max(0, end - last) if last else 0 : end]
        in_use = [] if checkpoint_id else still_in_use(newest_by_namespace(order))
        return History(
            [Step(at, _attempt(self._summary, at)) for at in listed],
            len(order) - len(listed),
            self._state_at(chosen),
            [self._state_at(at) for at in in_use if at != chosen],
        )

    def _state_at(self, at: Address) -> State:
        writes = self._verified.writes.get(at, VerifiedWrites())
        pending = [w for w in writes.complete if w.row_id not in writes.failed]
        pending += [w for w in writes.stored if w.row_id in writes.failed]
        values = self._values_of({key_of(write.content) for write in pending})
        status = self._verified.checkpoints[at]
        ancestors = (each for name in status.replays for each in self._ancestors(at, name))
        return State(
            at,
            self._verified.loads(at) and all(map(self._is_sealed, [status, *ancestors])),
            _attempt(self._state, at),
            _attempt(lambda: self._reader.mapping(self._open(at)[0].metadata)),
            [(w.task_id, w.channel, values[key_of(w.content)]) for w in pending],
        )

    def _is_sealed(self, status: CheckpointStatus) -> bool:
        """Return whether a checkpoint has a seal, and so has each of its values and writes."""
        writes = self._verified.writes.get(status.row.at, VerifiedWrites()).stored
        return (
            status.header is not None
            and not status.has_unsealed_value
            and all(row.tag == SEALED for row in status.values)
            and all(write.header for write in writes)
        )

    def _open(self, at: Address) -> tuple[Opened, dict[Any, Any]]:
        if (row := self._reader.database.checkpoint(at)) is None:
            raise not_a_checkpoint()
        opened = self._reader.open(row, accept_unsealed=True)
        return opened, self._reader.mapping(opened.body)

    def _summary(self, at: Address) -> Summary:
        opened, checkpoint = self._open(at)
        metadata = self._reader.mapping(opened.metadata)
        parent, nodes = self._verified.checkpoints[at].parent, []
        if parent in self._verified.checkpoints and metadata.get("source") == "loop":
            found = _attempt(self._nodes, parent, checkpoint)
            nodes = [] if isinstance(found, Unreadable) else found
        return Summary(checkpoint.get("ts"), metadata.get("step"), metadata.get("source"), nodes)

    def _nodes(self, parent: Address, checkpoint: dict[Any, Any]) -> list[str]:
        """Return the nodes that have seen new versions since the parent, or that it sent to."""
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
        """Return every value that a checkpoint has itself, in its body or elsewhere."""
        versions, state = versions_and_values(checkpoint)
        header = opened.record.header if opened.record else None
        for name in header.compact if header else ():
            if only in (None, name):
                state[name] = self._parsed(self._finder.assembled, at, header, name)
        for row in self._verified.checkpoints[at].values:
            if row.channel in versions and only in (None, row.channel):
                state[row.channel] = self._parsed(self._value_in_row, at, *row[2:4])
        return state

    def _state(self, at: Address) -> dict[Any, Any]:
        opened, checkpoint = self._open(at)
        state = self._channels(at, opened, checkpoint)
        for channel in self._verified.checkpoints[at].replays:
            state[channel] = self._delta(at, channel)
        if checkpoint.get("pending_sends"):
            state["(pending sends)"] = checkpoint["pending_sends"]
        return state

    def _delta(self, at: Address, channel: str) -> Delta:
        line = list(self._ancestors(at, channel))[::-1]
        first: dict[str, Any] = {}
        if line and channel not in line[0].replays:
            start = line[0].row.at
            found = _attempt(lambda: self._channels(start, *self._open(start), channel))
            if isinstance(found, Unreadable) or channel in found:
                first["snapshot"] = found if isinstance(found, Unreadable) else found[channel]
        else:
            first["start"] = Unreadable("The checkpoints before these writes are gone")
        made = (self._verified.writes.get(each.row.at) for each in line)
        keys = [
            key_of(write.content)
            for writes in filter(None, made)
            for write in sorted(writes.complete, key=_applied)
            if write.channel == channel
        ]
        values = self._values_of(set(keys))
        return Delta(first, [values[key] for key in keys])

    def _ancestors(self, at: Address, channel: str) -> Iterator[CheckpointStatus]:
        unseen = dict(self._verified.checkpoints)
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


def _applied(write: Write) -> tuple[str, str, int]:
    if write.header:
        return write_order(write)
    row = write.content
    return str(row.task_path), write.task_id, row.slot if type(row.slot) is int else 0
