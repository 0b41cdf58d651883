"""Takes rows out of a thread, in an order that leaves what stays valid after every change."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from sealpoint.admin.changes import Change
from sealpoint.admin.thread.parts import changed_meanwhile, reopened
from sealpoint.admin.thread.reading import RowReader, versions_and_values
from sealpoint.admin.thread.subgraphs import ROOT
from sealpoint.admin.thread.upcoming import starts_nodes
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verified import CheckpointStatus, VerifiedThread
from sealpoint.backends.database import CheckpointRow, Row, WriteRow, key_of
from sealpoint.errors import SealpointError
from sealpoint.seal import segments
from sealpoint.seal.rows import Address, is_stateful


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
    is_repair: bool = False

    @cached_property
    def rows(self) -> list[Row]:
        """All that go. A checkpoint needs only older ones, so the newest go first."""
        thread, leaving, rows = self.thread, oldest_first(self.leaving)[::-1], list[Row]()
        # A value that no checkpoint names is left: its checkpoint may be on its way.
        last_user = {
            key_of(value): each
            for each in (*(thread.checkpoints[at] for at in leaving), *self._staying)
            for value in each.values
        }
        for at in leaving:
            each = thread.checkpoints[at]
            own: list[Row] = [each.row, *(v for v in each.values if last_user[key_of(v)] is each)]
            writes = [
                w for w in last_writes_first(thread, at) if (at, w.task_id) not in self.spared
            ]
            # After a kill, `repair` finds a faulty checkpoint again, but not a gone one's writes.
            # A valid one that had lost its writes would look as if its step had yet to run.
            rows += (*writes, *own) if self.is_repair else (*own, *writes)
        return list({key_of(row): row for row in (*rows, *self.also)}.values())

    @cached_property
    def _staying(self) -> list[CheckpointStatus]:
        checkpoints = self.thread.checkpoints
        return [checkpoints[at] for at in oldest_first(checkpoints.keys() - self.leaving)]

    def what_stays(self) -> VerifiedThread:
        """Return the thread as it will be."""
        checkpoints = {each.row.at: each for each in self._staying}
        for at in self._unlinked:
            checkpoints[at] = replace(
                checkpoints[at], row=checkpoints[at].row._replace(parent=None)
            )
        writes = {at: each for at, each in self.thread.writes.items() if at not in self.leaving}
        return replace(self.thread, checkpoints=checkpoints, writes=writes)

    def tolerates(self, new: CheckpointRow) -> bool:
        """Return whether a checkpoint that was stored since the thread was read needs no row that
        goes. A worker names only what the parent names, so that has to stay just as it is.
        """
        parent = self.thread.checkpoints.get(new.at.at(new.parent)) if new.parent else None
        if parent is None:  # It has none, or one that is new too and has been tolerated.
            return True
        return self.leaving.isdisjoint({parent.row.at, *parent.segment_owners})

    def changes(self, sizes: Mapping[tuple[Any, ...], int]) -> Iterator[Change]:
        """Yield the changes in their order. `sizes` has each row's, by its key."""
        moved: dict[str, dict[bytes, str]] = defaultdict(dict)
        unlinked: dict[Address, CheckpointRow | None] = dict.fromkeys(self._unlinked)
        for each in self._staying:
            if owners := each.segment_owners & self.leaving:
                old = self._row(each.row.at)
                new = self._with_own_segments(old, owners, moved[old.namespace])
                if old.at in unlinked:
                    unlinked[old.at] = new
                yield Change(old, new)
        yield from (Change(row, None, sizes.get(key_of(row), 0)) for row in self.rows)
        # Last, since a link that is cleared while the parent exists is a sign of tampering.
        for at, rewritten in unlinked.items():
            old = rewritten or self._row(at)
            yield Change(old, old._replace(parent=None))

    @cached_property
    def _unlinked(self) -> list[Address]:
        """The checkpoints whose link to a parent that goes is cleared.

        The outer graph's keep it if they can. LangGraph replays a subgraph with
        `checkpointer=True` from the moment that it names, even one that has yet to be called.
        """
        needs_links = any(is_stateful(each.row.namespace) for each in self._staying)
        return [
            each.row.at
            for each in self._staying
            if each.row.parent and each.parent in self.leaving
            if each.row.namespace != ROOT or (not needs_links and self._may_follow_link(each))
        ]

    def _may_follow_link(self, verified: CheckpointStatus) -> bool:
        """Return whether LangGraph may look among the ancestors for a channel that has no value.

        That is refused as a loss where it meets a link to a parent that is gone.
        """
        if not verified.is_valid:  # Its keys are not at hand.
            return True
        body = reopened(self.reader, verified).body
        try:
            versions, inline = versions_and_values(self.reader.inert(body))
        except SealpointError:  # Such as a pickle.
            return True
        return not all(map(starts_nodes, versions.keys() - inline.keys() - verified.valued))

    def _with_own_segments(
        self, row: CheckpointRow, owners: Set[Address], moved: dict[bytes, str]
    ) -> CheckpointRow:
        """Return a checkpoint that no longer needs these owners of its segments."""
        opened = self.reader.open(row, accept_unsealed=False)
        record = opened.record
        assert record
        header = segments.rehomed(
            record.header,
            row.checkpoint_id,
            {owner.checkpoint_id for owner in owners},
            partial(ValueFinder(self.reader).segment, row.at),
            moved,
        )
        new = self.reader.sealed(row, opened, header, record.key, record.was_compressed)
        assert isinstance(new, CheckpointRow)
        return new

    def _row(self, at: Address) -> CheckpointRow:
        if (row := self.reader.database.checkpoint(at)) is None:
            raise changed_meanwhile()
        return row


def last_writes_first(thread: VerifiedThread, at: Address) -> list[WriteRow]:
    """Return the writes at a checkpoint in the order to delete them in.

    A task that lacks only its last rows counts as not run, where any other gap is an alarm.
    """
    writes = thread.writes.get(at)
    return [write.content for write in reversed(writes.stored)] if writes else []


def oldest_first(addresses: Iterable[Address]) -> list[Address]:
    return sorted(addresses, key=lambda at: str(at.checkpoint_id))


def lines_of(addresses: Iterable[Address]) -> dict[str, list[Address]]:
    """Return each namespace's checkpoints, oldest first."""
    lines: dict[str, list[Address]] = {}
    for at in oldest_first(addresses):
        lines.setdefault(at.namespace, []).append(at)
    return lines
