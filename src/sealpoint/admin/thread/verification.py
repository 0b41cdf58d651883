"""Takes a whole thread through the gate. It opens every row, and keeps only the headers."""

import gc
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from sealpoint.admin.reports import Report
from sealpoint.admin.thread.reading import Opened, RowReader, versions_and_values
from sealpoint.admin.thread.verified import CheckpointStatus, VerifiedThread, VerifiedWrites
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow, key_of
from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError, SealpointError, TamperError, UnknownKeyError
from sealpoint.keys.provider import tenant_finder
from sealpoint.seal import gate, segments
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, is_stateful
from sealpoint.seal.writes import Write, check_columns, complete_writes, split_row_id

# Stands for a value's row, which is verified once and not for each checkpoint that has it.
_A_ROW = Encoded(SEALED, b"")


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

    With `accept_unsealed`, a row without a seal is valid, and what it needs is worked out too.
    `rows` are the thread's, if the caller has them from `Database.rows_by_thread`.
    `seen` is called with each row and, if it opens, what it holds.
    """
    verifier = _Verifier(reader, report, accept_unsealed)
    with _collector_paused():
        for row in reader.database.rows(thread_id) if rows is None else rows:
            opened = verifier.see(row)
            if seen:
                seen(row, opened)
        verifier.finish(thread_id)
    return verifier.thread


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the cycle collector, which would walk a long thread's headers again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def delta_channels(reader: RowReader, metadata: Encoded) -> Collection[str]:
    """Return the `DeltaChannel`s that a checkpoint's metadata has counters for."""
    if DELTA_COUNTERS.encode() not in metadata.data:
        return ()
    counters = reader.mapping(metadata).get(DELTA_COUNTERS)
    return [name for name in counters if type(name) is str] if type(counters) is dict else ()


class _Authenticated(NamedTuple):
    """A `gate.Authenticated`."""

    at: Address
    header: CheckpointHeader | None
    unverified_parent: str | None
    value_rows: Collection[str]
    writes: Sequence[Write]
    tenants: Collection[str]


def _unfailed(writes: VerifiedWrites) -> list[Write]:
    return [write for write in writes.stored if write.row_id not in writes.failed]


def _without_segment_bytes(header: CheckpointHeader) -> CheckpointHeader:
    """Check each segment against its name, and keep only the name."""
    if not header.segments:
        return header
    names = {n: segments.checked_segment(n, segment)[:0] for n, segment in header.segments.items()}
    return replace(header, segments=names)


class _Verifier:
    def __init__(self, reader: RowReader, report: Report, accept_unsealed: bool) -> None:
        self.thread = VerifiedThread()
        self._reader, self._report, self._accept_unsealed = reader, report, accept_unsealed
        self._backend = reader.database.backend
        self._delta_channels: dict[str, set[str]] = defaultdict(set)
        self._tenant_of = tenant_finder(reader.keys) if reader.keys else None
        self._value_tenants: dict[tuple[Any, ...], str] = {}
        self._alone = gate.Expected(self._backend.writes_in_order)
        self._erased: Row | None = None
        self._value_faults: list[tuple[SealpointError, ValueRow]] = []

    def see(self, row: Row) -> Opened | None:
        """Open a row, and note it. Return what it holds, or None if it does not open."""
        self._report.rows += 1
        opened = record = None
        try:
            opened = self._reader.open(row, accept_unsealed=self._accept_unsealed)
            record = opened.record
        except SealpointError as error:
            self._fail(error, row)
        tenant = record.key.tenant if record else None
        try:
            if isinstance(row, WriteRow):
                self._see_write(WriteRow(*row[:8], None), opened, tenant)
            elif isinstance(row, ValueRow):
                self._see_value(ValueRow(*row[:5], None), opened, tenant)
            else:
                self._see_checkpoint(CheckpointRow(*row[:5], None, None), opened, tenant)
        except SealpointError as error:
            self._fail(error, row)
            return opened
        if record:
            self._report.keys[record.key.id] += 1
        if tenant and tenant not in self.thread.tenants:
            self.thread.tenants.append(tenant)
        return opened

    def _fail(self, error: SealpointError, row: Row) -> None:
        if isinstance(error, ConfigError):
            raise error
        if isinstance(row, ValueRow):  # Reported once it is known which checkpoint needs it.
            error.__traceback__ = error.__context__ = None  # Their frames hold the row's data.
            self._value_faults.append((error, ValueRow(*row[:5], None)))
        else:
            self._report.add_error(error, row)
        if isinstance(error, UnknownKeyError) and error.erased:
            self.thread.erased_keys.add(error.key_id)
            self._erased = row

    def _see_write(self, row: WriteRow, opened: Opened | None, tenant: str | None) -> None:
        header = opened.record.header if opened and opened.record else None
        at, row_id = row.at, str(row.task_id)
        writes = self.thread.writes.get(at) or self.thread.writes.setdefault(at, VerifiedWrites())
        writes.stored.append(Write(row_id, str(row.channel), header, row))
        if tenant:
            writes.tenants.setdefault(row_id, set()).add(tenant)
        if opened is None:
            writes.failed.add(row_id)
        elif header and self._reader.database.has_write_columns:
            # Older savers store no path, and newer ones give those rows an empty one.
            path = header.path if row.task_path == "" else row.task_path
            try:
                check_columns(header, row.slot, path)
            except TamperError:
                writes.failed.add(row_id)
                raise

    def _see_value(self, row: ValueRow, opened: Opened | None, tenant: str | None) -> None:
        self.thread.values[key := key_of(row)] = row
        self.thread.failed_values.add(key)
        if tenant:
            self._value_tenants[key] = tenant
        if opened and opened.record and opened.body.tag == segments.TAG:
            segments.checked_row(row.channel, opened.body.data)
        if opened:
            self.thread.failed_values.discard(key)

    def _see_checkpoint(
        self, row: CheckpointRow, opened: Opened | None, tenant: str | None
    ) -> None:
        verified = self.thread.checkpoints[row.at] = CheckpointStatus(row)
        if opened is None or (stored := opened.stored) is None:
            return
        if names := delta_channels(self._reader, opened.metadata):
            self._delta_channels[row.namespace].update(names)
        if opened.record:
            verified.header = _without_segment_bytes(opened.record.header)
            needs = gate.needs_of(verified.header, row.checkpoint_id)
            verified.parent_writes = needs.parent_writes
            if needs.segment_owners:
                verified.segment_owners = set(map(stored.at.at, needs.segment_owners))
        verified.has_opened = True
        if tenant:
            verified.tenants = {tenant}
        elif self._tenant_of:
            metadata = self._reader.mapping(opened.metadata)
            verified.tenants = gate.named_tenant(self._tenant_of, row.thread_id, metadata, None)
        if self._backend.layout.has_value_rows:
            verified.values = self._value_rows(verified, opened, stored)
        failed = self.thread.failed_values
        verified.is_valid = not failed or failed.isdisjoint(map(key_of, verified.values))

    def _value_rows(
        self, verified: CheckpointStatus, opened: Opened, stored: UnverifiedCheckpoint
    ) -> list[ValueRow]:
        """Return the value rows that the saver would find for a checkpoint, and that it needs."""
        checkpoint = stored.cleartext or self._reader.inert(opened.body)
        rows = self.thread.value_rows_named(verified.row, checkpoint)
        if opened.record is None:
            return list(rows.values())
        as_loaded = replace(stored, values={**stored.values, **dict.fromkeys(rows, _A_ROW)})
        opener, header = self._reader.opener, opened.record.header
        try:
            needed = opener.needed_rows(header, as_loaded)
        except TamperError:
            if not self._accept_unsealed:
                raise
            verified.has_unsealed_value = True
            needed = replace(opener, accept_unsealed=True).needed_rows(header, as_loaded)
        return [rows[name] for name in needed if name in rows]

    def finish(self, thread_id: str) -> None:
        """Verify what takes more than one row, now that all have been seen."""
        if self._value_faults:
            self._report_values()
        for at, writes in self.thread.writes.items():
            checkpoint = self.thread.checkpoints.get(at)
            try:
                writes.complete = self._complete(writes.stored, writes, checkpoint)
            except TamperError:
                self._find_failed_tasks(writes, checkpoint)
        if self._delta_channels:
            for row in self._reader.database.checkpoints(thread_id):
                self._find_replays(row)
        # They are in the order of their ids, so a parent has its verdict before its child.
        for verified in self.thread.checkpoints.values():
            try:
                if verified.has_opened:
                    self._put_to_gate(verified)
            except SealpointError as error:
                verified.is_valid = False
                self._fail(error, verified.row)
        self._spread_faults()
        if self._erased and self.thread.tenant:
            self._report.add_error(gate.false_erasure(), self._erased)

    def _report_values(self) -> None:
        checkpoints = self.thread.checkpoints.items()
        newest = {
            key_of(v): at.checkpoint_id for at, verified in checkpoints for v in verified.values
        }
        for error, row in self._value_faults:
            self._report.add_error(error.locate(checkpoint_id=newest.get(key_of(row))), row)

    def _complete(
        self, some: list[Write], writes: VerifiedWrites, checkpoint: CheckpointStatus | None
    ) -> list[Write]:
        """Apply the gate's rules to some of a checkpoint's writes. Return those that count."""
        if writes.tenants:
            of_writes = (writes.tenants.get(write.row_id, ()) for write in some)
            gate.sole_tenant(chain(checkpoint.tenants if checkpoint else (), *of_writes))
        return complete_writes(some, in_order=self._backend.writes_in_order).writes

    def _find_failed_tasks(
        self, writes: VerifiedWrites, checkpoint: CheckpointStatus | None
    ) -> None:
        """Report the tasks whose writes break the gate's rules, and keep the others."""
        by_row_id: dict[str, list[Write]] = defaultdict(list)
        for write in writes.stored:
            by_row_id[write.row_id].append(write)
        for row_id, task in by_row_id.items():
            try:
                self._complete(task, writes, checkpoint)
            except TamperError as error:
                writes.failed.add(row_id)
                self._fail(error, task[0].content)
        in_order = self._backend.writes_in_order
        writes.complete = complete_writes(_unfailed(writes), in_order=in_order).writes

    def _find_replays(self, row: CheckpointRow) -> None:
        """Note the `DeltaChannel`s that a checkpoint rebuilds, once all of them are known."""
        verified = self.thread.checkpoints.get(row.at)
        if not (verified and verified.parent and (verified.header or verified.is_valid)):
            return
        if not (wanted := self._delta_channels[row.namespace] - verified.valued):
            return
        try:
            opened = self._reader.open(row, accept_unsealed=self._accept_unsealed)
            versions, inline = versions_and_values(self._reader.inert(opened.body))
            verified.replays = sorted((wanted & versions.keys()) - inline.keys())
            if verified.header and verified.parent not in self.thread.checkpoints:
                metadata = self._reader.mapping(opened.metadata)
                was_pruned = not row.parent and DELTA_COUNTERS not in metadata
                gate.check_without_parent(wanted & versions.keys(), was_pruned=was_pruned)
        except SealpointError as error:
            verified.is_valid = False
            self._fail(error, row)

    def _put_to_gate(self, verified: CheckpointStatus) -> None:
        checkpoints = self.thread.checkpoints
        for at in verified.segment_owners:
            if at in checkpoints and not checkpoints[at].has_opened:
                return  # That owner has been reported already, and its fault will spread.
        expected = self._alone
        if verified.tenants and is_stateful(verified.row.namespace):
            expected = expected._replace(child_tenant=self._outer_tenant)
        self._verify(verified, expected, ())
        if (verified.replays or verified.parent_writes) and verified.parent in checkpoints:
            self._verify_parent(verified, checkpoints[verified.parent])

    @cached_property
    def _outer_tenant(self) -> str | None:
        """The tenant of the outer graph's newest checkpoint."""
        checkpoints = self.thread.checkpoints
        outer = (at for at in checkpoints if not at.namespace)
        newest = max(outer, key=lambda at: str(at.checkpoint_id), default=None)
        return gate.sole_tenant(checkpoints[newest].tenants if newest else ())

    def _verify(
        self, verified: CheckpointStatus, expected: gate.Expected, writes: Sequence[Write]
    ) -> list[Write]:
        row, at, tenants = verified.row, verified.row.at, self._all_tenants(verified)

        def lookup(checkpoint_id: str) -> _Authenticated | None:
            other = self.thread.checkpoints.get(other_at := at.at(checkpoint_id))
            if other is None:
                return None
            return _Authenticated(other_at, other.header, None, (), (), other.tenants)

        rows = {value.channel for value in verified.values}
        link = row.parent
        if not (link or self._reader.database.keeps_parent_links) and verified.header:
            link = verified.header.parent
        checkpoint = _Authenticated(at, verified.header, link, rows, writes, tenants)
        return gate.verify(checkpoint, lookup, expected).writes

    def _all_tenants(self, verified: CheckpointStatus) -> Set[str]:
        """Return the tenants of a checkpoint's record, of its value rows and of its writes."""
        if not self._tenant_of:
            return verified.tenants
        of_values = filter(None, map(self._value_tenants.get, map(key_of, verified.values)))
        writes = self.thread.writes.get(verified.row.at) or VerifiedWrites()
        of_writes = (each for row_id, each in writes.tenants.items() if row_id not in writes.failed)
        return set(verified.tenants).union(of_values, *of_writes)

    def _verify_parent(self, child: CheckpointStatus, parent: CheckpointStatus) -> None:
        """Verify a parent for its child. What fails by itself has been reported already."""
        writes = self.thread.writes.get(parent.row.at) or VerifiedWrites()
        if child.replays and writes.failed:
            child.is_valid = False
        if not parent.is_valid:
            return
        required = [pair for pair in child.parent_writes if pair[0] not in writes.failed]
        expected = gate.Expected(
            self._backend.writes_in_order,
            child_tenant=gate.sole_tenant(self._all_tenants(child)),
            required_writes=required,
        )
        complete = self._verify(parent, expected, _unfailed(writes))
        writes.required.update(row_id for row_id, _ in required)
        # The attempt that a child requires stands, in place of the task's later ones.
        tasks = {split_row_id(row_id)[0] for row_id, _ in required}
        kept = [w for w in writes.complete if w.task_id not in tasks or w.row_id in writes.required]
        known = set(map(id, kept))
        writes.complete = kept + [w for w in complete if w.task_id in tasks and id(w) not in known]

    def _spread_faults(self) -> None:
        """Mark as invalid each checkpoint that needs one which is."""
        checkpoints = self.thread.checkpoints
        for verified in checkpoints.values():
            verified.has_valid_rows = verified.is_valid
        if not (invalid := [at for at, verified in checkpoints.items() if not verified.is_valid]):
            return
        needed_by: dict[Address, list[CheckpointStatus]] = defaultdict(list)
        for verified in checkpoints.values():
            for at in verified.needs:
                needed_by[at].append(verified)
        while invalid:
            for verified in needed_by.pop(invalid.pop(), ()):
                verified.is_valid = False
                invalid.append(verified.row.at)
