"""Taking rows out of a thread, in an order that leaves what stays sound after every change."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from sealpoint.admin.changes import Change
from sealpoint.admin.thread.parts import changed_meanwhile
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verification import VerifiedCheckpoint, VerifiedThread
from sealpoint.backends.database import CheckpointRow, Row, WriteRow, key_of
from sealpoint.seal import segments
from sealpoint.seal.rows import Address


@dataclass
class Removal:
    reader: RowReader
    thread: VerifiedThread
    leaving: set[Address]
    """The checkpoints that go, each with its writes, and the values that no other needs."""
    also: list[Row] = field(default_factory=list)
    """Other rows that go, after those."""
    spared: Container[tuple[Address, str]] = ()
    """The tasks whose writes stay though their checkpoint goes."""

    @cached_property
    def rows(self) -> list[Row]:
        """All that go. A checkpoint needs only older ones, so the newest go first."""
        thread, rows = self.thread, list[Row]()
        for at in oldest_first(self.leaving)[::-1]:
            rows += (w for w in last_writes_first(thread, at) if (at, w.task_id) not in self.spared)
            rows.append(thread.checkpoints[at].row)
        # A value that no checkpoint names is left: its checkpoint may be on its way.
        needed = {key_of(value) for each in self._staying for value in each.values}
        for at in self.leaving:
            rows += (v for v in thread.checkpoints[at].values if key_of(v) not in needed)
        return list({key_of(row): row for row in (*rows, *self.also)}.values())

    @cached_property
    def _staying(self) -> list[VerifiedCheckpoint]:
        checkpoints = self.thread.checkpoints
        return [checkpoints[at] for at in oldest_first(checkpoints.keys() - self.leaving)]

    def what_stays(self) -> VerifiedThread:
        checkpoints = {
            each.row.at: replace(each, row=each.row._replace(parent=None))
            if each.parent in self.leaving
            else each
            for each in self._staying
        }
        writes = {at: each for at, each in self.thread.writes.items() if at not in self.leaving}
        return replace(self.thread, checkpoints=checkpoints, writes=writes)

    def changes(self) -> Iterator[Change]:
        moved: dict[str, dict[bytes, str]] = {}
        for each in self._staying:
            if hosts := each.hosts & self.leaving:
                yield self._rehomed(each.row.at, hosts, moved.setdefault(each.row.namespace, {}))
        yield from (Change(row, None) for row in self.rows)
        # Last, since a link that is cleared while the parent exists is a sign of tampering.
        for each in self._staying:
            if each.row.parent and each.parent in self.leaving:
                row = self._row(each.row.at)
                yield Change(row, row._replace(parent=None))

    def _rehomed(self, at: Address, hosts: set[Address], moved: dict[bytes, str]) -> Change:
        opened = self.reader.open(row := self._row(at), accept_unsealed=False)
        record = opened.record
        assert record
        header = segments.rehomed(
            record.header,
            at.checkpoint_id,
            {host.checkpoint_id for host in hosts},
            partial(ValueFinder(self.reader).segment, at),
            moved,
        )
        new = self.reader.sealed(row, opened, header, record.key, record.was_compressed)
        return Change(row, new)

    def _row(self, at: Address) -> CheckpointRow:
        if (row := self.reader.database.checkpoint(at)) is None:
            raise changed_meanwhile()
        return row


def last_writes_first(thread: VerifiedThread, at: Address) -> list[WriteRow]:
    """A call that lacks only its last rows is not made, where any other gap is an alarm."""
    writes = thread.writes.get(at)
    return [write.content for write in reversed(writes.stored)] if writes else []


def oldest_first(addresses: Iterable[Address]) -> list[Address]:
    return sorted(addresses, key=lambda at: str(at.checkpoint_id))


def lines_of(addresses: Iterable[Address]) -> dict[str, list[Address]]:
    """Each namespace's checkpoints, oldest first."""
    lines: dict[str, list[Address]] = {}
    for at in oldest_first(addresses):
        lines.setdefault(at.namespace, []).append(at)
    return lines
