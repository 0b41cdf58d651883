"""The judgement of one thread, by the rules of a load. It opens every row and keeps headers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from sealpoint.admin.reports import Report
from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow, key_of
from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError, SealpointError, TamperError, is_erased
from sealpoint.seal import links, segments
from sealpoint.seal import writes as calls
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write

# Stands for a value's row, which is judged once by itself and not for each checkpoint that has it.
_A_ROW = Encoded(SEALED, b"")


@dataclass(slots=True)
class VerifiedCheckpoint:
    row: CheckpointRow
    """Like every row that a judgement keeps, it lacks its data."""
    header: CheckpointHeader | None = None
    """Its segments are left empty. None if it has no seal, or does not open."""
    is_sound: bool = False
    """It authenticates, and so does all that it needs. See also `VerifiedThread.loads`."""
    is_intact: bool = False
    """It would be sound, but for faults in the other checkpoints that it needs."""
    values: list[ValueRow] = field(default_factory=list)
    """The rows that it needs, of values and of segments."""
    hosts: set[Address] = field(default_factory=set)
    """The other checkpoints that hold its segments."""
    replays: list[str] = field(default_factory=list)
    """The `DeltaChannel`s for which it needs its parent, with that one's writes."""

    @property
    def parent(self) -> Address | None:
        parent = self.header.parent if self.header else self.row.parent
        return self.row.at.at(parent) if parent and type(parent) is str else None

    @property
    def needs(self) -> set[Address]:
        """The checkpoints without which it cannot be loaded. They may need others in turn."""
        return self.hosts | {self.parent} if self.replays and self.parent else self.hosts


@dataclass(slots=True)
class VerifiedWrites:
    """The writes at one address, where there need not be a checkpoint."""

    stored: list[Write] = field(default_factory=list)
    """Each has its row as the content. One that does not open has no header."""
    made: list[Write] = field(default_factory=list)
    """Those that count, in their order; after them, any that count only for a `DeltaChannel`."""
    failed: set[str] = field(default_factory=set)
    """The row ids that have a row which fails, or whose rows do not belong together."""
    counted: set[str] = field(default_factory=set)
    """The row ids that a child counts on."""


@dataclass
class VerifiedThread:
    checkpoints: dict[Address, VerifiedCheckpoint] = field(default_factory=dict)
    writes: dict[Address, VerifiedWrites] = field(default_factory=dict)
    values: dict[tuple[Any, ...], ValueRow] = field(default_factory=dict)
    """By `key_of`."""
    failed_values: set[tuple[Any, ...]] = field(default_factory=set)
    tenant: str | None = None
    """That of the first tenant's key that sealed one of its rows."""

    def loads(self, at: Address) -> bool:
        """Whether a checkpoint is sound, and its own writes are too."""
        writes = self.writes.get(at)
        return self.checkpoints[at].is_sound and not (writes and writes.failed)


def verify_thread(
    reader: RowReader,
    thread_id: str,
    report: Report,
    *,
    accept_unsealed: bool = False,
    rows: Iterable[Row] | None = None,
    seen: Callable[[Row, Opened | None], None] | None = None,
) -> VerifiedThread:
    """Add each fault to the report once, at the row that has it. It needs a transaction.

    With `accept_unsealed`, a row without a seal is sound, and what it needs is worked out too.
    `rows` are the thread's, if the caller has them from `Database.rows_by_thread`.
    `seen` is called with each row and, if it opens, what it holds.
    """
    judge = _Verifier(reader, report, accept_unsealed)
    for row in reader.database.rows(thread_id) if rows is None else rows:
        opened = judge.see(row)
        if seen:
            seen(row, opened)
    judge.finish(thread_id)
    return judge.thread


def delta_channels(reader: RowReader, metadata: Encoded) -> Collection[str]:
    """The `DeltaChannel`s that a checkpoint's metadata has counters for."""
    if DELTA_COUNTERS.encode() not in metadata.data:
        return ()
    counters = reader.mapping(metadata).get(DELTA_COUNTERS)
    return [name for name in counters if type(name) is str] if type(counters) is dict else ()


def versions_and_values(checkpoint: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    if type(checkpoint) is dict:
        versions, held = checkpoint.get("channel_versions"), checkpoint.get("channel_values", {})
        if type(versions) is dict and type(held) is dict:
            return versions, held
    raise not_a_checkpoint()


class _Verifier:
    def __init__(self, reader: RowReader, report: Report, accept_unsealed: bool) -> None:
        self.thread = VerifiedThread()
        self._reader, self._report, self._accept_unsealed = reader, report, accept_unsealed
        self._backend = reader.database.backend
        self._delta_channels: dict[str, set[str]] = defaultdict(set)
        self._erased: Row | None = None
        self._value_faults: list[tuple[SealpointError, ValueRow]] = []

    def see(self, row: Row) -> Opened | None:
        self._report.rows += 1
        opened = None
        try:
            opened = self._reader.open(row, accept_unsealed=self._accept_unsealed)
        except SealpointError as error:
            self._fail(error, row)
        try:
            if isinstance(row, WriteRow):
                self._see_write(WriteRow(*row[:8], None), opened)
            elif isinstance(row, ValueRow):
                self._see_value(ValueRow(*row[:5], None), opened)
            else:
                self._see_checkpoint(CheckpointRow(*row[:5], None, None), opened)
        except SealpointError as error:
            self._fail(error, row)
        else:
            if opened and opened.record:
                self._report.keys[opened.record.key.id] += 1
                self.thread.tenant = self.thread.tenant or opened.record.key.tenant
        return opened

    def _fail(self, error: SealpointError, row: Row) -> None:
        if isinstance(error, ConfigError):
            raise error
        if isinstance(row, ValueRow):  # Reported once it is known which checkpoint needs it.
            error.__traceback__ = error.__context__ = None  # Their frames hold the row's data.
            self._value_faults.append((error, ValueRow(*row[:5], None)))
        else:
            self._report.add_error(error, row)
        if is_erased(error):
            self._erased = row

    def _see_write(self, row: WriteRow, opened: Opened | None) -> None:
        header = opened.record.header if opened and opened.record else None
        at, row_id = row.at, str(row.task_id)
        writes = self.thread.writes.get(at) or self.thread.writes.setdefault(at, VerifiedWrites())
        writes.stored.append(Write(row_id, str(row.channel), header, row))
        if opened is None:
            writes.failed.add(row_id)
        elif header and self._reader.database.has_write_cells:
            try:
                calls.check_cells(header, row.slot, row.task_path)
            except TamperError:
                writes.failed.add(row_id)
                raise

    def _see_value(self, row: ValueRow, opened: Opened | None) -> None:
        self.thread.values[key := key_of(row)] = row
        self.thread.failed_values.add(key)
        if opened and opened.record and opened.body.tag == segments.TAG:
            segments.checked_row(row.channel, opened.body.data)
        if opened:
            self.thread.failed_values.discard(key)

    def _see_checkpoint(self, row: CheckpointRow, opened: Opened | None) -> None:
        verified = self.thread.checkpoints[row.at] = VerifiedCheckpoint(row)
        if opened is None or (stored := opened.stored) is None:
            return
        if names := delta_channels(self._reader, opened.metadata):
            self._delta_channels[row.namespace].update(names)
        if opened.record:
            verified.header = header = opened.record.header
            if header.segments:
                held = {n: segments.checked_segment(n, s)[:0] for n, s in header.segments.items()}
                verified.header = header.model_copy(update={"segments": held})
            if header.compact:
                verified.hosts = set(map(row.at.at, segments.hosts(header))) - {row.at}
        if self._backend.layout.has_value_rows:
            versions = versions_and_values(stored.cleartext or self._reader.inert(opened.body))[0]
            keys = {name: (*row[:2], name, str(version)) for name, version in versions.items()}
            rows = {n: found for n, key in keys.items() if (found := self.thread.values.get(key))}
            if verified.header:
                cells = {**stored.values, **dict.fromkeys(rows, _A_ROW)}
                filled = UnverifiedCheckpoint(stored.at, None, None, None, values=cells)
                rows = {n: rows[n] for n in self._reader.opener.check_rows(verified.header, filled)}
            verified.values = list(rows.values())
        failed = self.thread.failed_values
        verified.is_sound = not failed or failed.isdisjoint(map(key_of, verified.values))

    def finish(self, thread_id: str) -> None:
        if self._value_faults:
            self._report_values()
        for writes in self.thread.writes.values():
            self._settle(writes)
        if self._delta_channels:
            for row in self._reader.database.checkpoints(thread_id):
                self._find_replays(row)
        for verified in self.thread.checkpoints.values():
            try:
                self._check_links(verified)
            except SealpointError as error:
                verified.is_sound = False
                self._fail(error, verified.row)
        self._spread_faults()
        if self._erased and self.thread.tenant:
            # The store picks a record's key id, so it could pass damage off as an erasure.
            problem = "A record names an erased key, in a thread whose tenant was not erased"
            self._report.add("tampered", problem, self._erased)

    def _report_values(self) -> None:
        checkpoints = self.thread.checkpoints.items()
        newest = {
            key_of(v): at.checkpoint_id for at, verified in checkpoints for v in verified.values
        }
        for error, row in self._value_faults:
            self._report.add_error(error.locate(checkpoint_id=newest.get(key_of(row))), row)

    def _settle(self, writes: VerifiedWrites) -> None:
        in_order = self._backend.writes_in_order
        try:
            writes.made = calls.settle(writes.stored, in_order=in_order).made
        except TamperError:
            by_row_id: dict[str, list[Write]] = defaultdict(list)
            for write in writes.stored:
                by_row_id[write.row_id].append(write)
            for row_id, task in by_row_id.items():
                try:
                    calls.settle(task, in_order=in_order)
                except TamperError as error:
                    writes.failed.add(row_id)
                    self._fail(error, task[0].content)
            sound = [write for write in writes.stored if write.row_id not in writes.failed]
            writes.made = calls.settle(sound, in_order=in_order).made

    def _find_replays(self, row: CheckpointRow) -> None:
        """Only now is it known which channels of the namespace are `DeltaChannel`s."""
        verified = self.thread.checkpoints.get(row.at)
        if not (verified and verified.parent and (verified.header or verified.is_sound)):
            return
        valued = (
            verified.header.channels if verified.header else {v.channel for v in verified.values}
        )
        if not (wanted := self._delta_channels[row.namespace] - valued):
            return
        try:
            opened = self._reader.open(row)
            versions, held = versions_and_values(self._reader.inert(opened.body))
            verified.replays = sorted((wanted & versions.keys()) - held.keys())
            if verified.header and verified.parent not in self.thread.checkpoints:
                metadata = self._reader.mapping(opened.metadata)
                links.check_orphan(wanted, versions, metadata, row.parent or None)
        except SealpointError as error:
            verified.is_sound = False
            self._fail(error, row)

    def _check_links(self, verified: VerifiedCheckpoint) -> None:
        checkpoints, header = self.thread.checkpoints, verified.header
        parent = (
            verified.parent if verified.replays or (header and header.required_writes) else None
        )
        writes = self.thread.writes.get(parent) if parent else None
        if verified.replays and writes and writes.failed:
            verified.is_sound = False
        if header is None:
            return
        if links.cleared_parent(header, verified.row.parent) and verified.parent in checkpoints:
            raise links.changed_parent()
        for channel, layout in header.compact.items():
            for name, host_id in layout.segments:
                host = checkpoints.get(verified.row.at.at(host_id))
                # A host that does not open has been reported already.
                is_missing = host is None or (host.header and name not in host.header.segments)
                if host_id is not None and is_missing:
                    raise segments.missing_segment().locate(channel=channel)
        if header.required_writes and parent in checkpoints:
            self._count_on(writes or VerifiedWrites(), header.required_writes)

    def _count_on(self, writes: VerifiedWrites, counts_on: list[tuple[str, int]]) -> None:
        """The tasks that fail have been reported already."""
        sound = [write for write in writes.stored if write.row_id not in writes.failed]
        needed = [pair for pair in counts_on if pair[0] not in writes.failed]
        made = calls.settle(sound, needed, in_order=self._backend.writes_in_order).made
        writes.counted.update(row_id for row_id, _ in needed)
        # The attempt that a child counts on stands, in place of the task's later ones.
        tasks = {calls.split_row_id(row_id)[0] for row_id, _ in needed}
        kept = [w for w in writes.made if w.task_id not in tasks or w.row_id in writes.counted]
        known = set(map(id, kept))
        writes.made = kept + [w for w in made if w.task_id in tasks and id(w) not in known]

    def _spread_faults(self) -> None:
        checkpoints = self.thread.checkpoints
        for verified in checkpoints.values():
            verified.is_intact = verified.is_sound
        if not (unsound := [at for at, verified in checkpoints.items() if not verified.is_sound]):
            return
        needed_by: dict[Address, list[VerifiedCheckpoint]] = defaultdict(list)
        for verified in checkpoints.values():
            for at in verified.needs:
                needed_by[at].append(verified)
        while unsound:
            for verified in needed_by.pop(unsound.pop(), ()):
                verified.is_sound = False
                unsound.append(verified.row.at)
