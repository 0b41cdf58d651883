"""What `prune` has to know of a thread: what needs what, how old it is, and whether it waits."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from langgraph.checkpoint.serde.types import INTERRUPT, TASKS

from sealpoint.admin.changes import LeaveThread
from sealpoint.admin.reports import Report, Unopened
from sealpoint.admin.thread.parts import PartsReader, changed_meanwhile
from sealpoint.admin.thread.reading import RowReader, claimed_record
from sealpoint.admin.thread.removal import lines_of
from sealpoint.admin.thread.upcoming import upcoming
from sealpoint.admin.thread.verification import (
    VerifiedCheckpoint,
    VerifiedThread,
    verify_thread,
    versions_and_values,
)
from sealpoint.backends.database import CheckpointRow, Row, key_of
from sealpoint.errors import SealpointError
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.record import may_use_segments
from sealpoint.seal.rows import Address, ValueLayout

_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)
# LangGraph.js marks a thread that has a DeltaChannel so, and keeps no counters.
_UNCOUNTED_DELTAS = "delta_writes_versioned"


class Origin(NamedTuple):
    """From the metadata that is readable with or without keys."""

    source: Any = None
    callers: tuple[Address, ...] = ()
    """For a subgraph's checkpoint, those of the graphs around it."""


class Survey:
    """Raises `LeaveThread` if a row is at fault, which the report then names."""

    def __init__(self, reader: RowReader, thread_id: str, report: Report) -> None:
        self.reader, self._database = reader, reader.database
        self._thread_id = thread_id
        self.sizes: dict[tuple[Any, ...], int] = {}
        """Of each row, by its key."""
        self.origins: dict[Address, Origin] = {}
        self._marks: set[str] = set()
        self._uses_segments = False
        found, sealed_before = Report(), reader.sealed_rows
        self.thread: VerifiedThread = verify_thread(
            reader, thread_id, found, accept_unsealed=True, rows=self._noted_rows()
        )
        self.is_erased = bool(found.erased) and found.clean
        self.is_shut = reader.keys is None and reader.sealed_rows > sealed_before
        """It is sealed, and there are no keys."""
        if self.is_shut:
            del found.counts["unopened"]
        if found.counts:
            report.absorb(found)
            raise LeaveThread
        self.lines = lines_of(self.thread.checkpoints)

    def _noted_rows(self) -> Iterator[Row]:
        for row in self._database.rows(self._thread_id):
            self.sizes[key_of(row)] = size_of(row)
            if isinstance(row, CheckpointRow):
                with suppress(SealpointError, TypeError):  # The judgement reports such a row.
                    self._note_checkpoint(row)
            yield row

    def _note_checkpoint(self, row: CheckpointRow) -> None:
        if (record := claimed_record(self._database, row)) is None:
            metadata = self.reader.mapping(self.reader.open(row, accept_unsealed=True).metadata)
        else:
            metadata = self._database.cleartext_metadata(row)
            self._uses_segments |= may_use_segments(record)
        if type(metadata) is dict:
            self._marks |= metadata.keys() & {DELTA_COUNTERS, _UNCOUNTED_DELTAS}
            parents = metadata.get("parents")
            callers = tuple(
                Address(self._thread_id, namespace, checkpoint_id)
                for namespace, checkpoint_id in (parents.items() if type(parents) is dict else ())
                if namespace != row.namespace and type(checkpoint_id) is str
            )
            self.origins[row.at] = Origin(metadata.get("source"), callers)

    def origin(self, at: Address) -> Origin:
        return self.origins.get(at, Origin())

    def work_out_needs(self) -> None:
        """Complete the judgement's account of what each checkpoint needs, or raise."""
        if self._marks == {_UNCOUNTED_DELTAS}:
            raise Unopened("It has a DeltaChannel, and does not say which checkpoints that needs")
        if not self.is_shut:
            return
        backend = self._database.backend
        if self._marks:
            raise _needs_keys("which checkpoints its DeltaChannel is rebuilt from")
        if self._uses_segments and backend.layout is not ValueLayout.ROWS:
            raise _needs_keys("which checkpoints hold the segments of its compact values")
        for row in (
            self._database.checkpoints(self._thread_id) if backend.layout.has_value_rows else ()
        ):
            outline = self._database.stored(row).cleartext
            if outline and (verified := self.thread.checkpoints.get(row.at)):
                versions = versions_and_values(outline)[0]
                keys = ((*row[:2], name, str(version)) for name, version in versions.items())
                verified.values = [self.thread.values[k] for k in keys if k in self.thread.values]

    def needs_parent(self, verified: VerifiedCheckpoint) -> bool:
        """A saver with values apart finds an old checkpoint's `Send`s in its parent's writes."""
        if verified.replays:
            return True
        if verified.header or not (
            verified.is_sound and self._database.backend.layout.has_value_rows
        ):
            return False
        writes = self.thread.writes.get(verified.parent) if verified.parent else None
        has_sends = writes and any(write.channel == TASKS for write in writes.stored)
        return bool(has_sends) and self._fields(verified).get("v") in (1, 2, 3)

    def is_waiting(self, at: Address) -> bool:
        """Whether a checkpoint has steps to run: it is paused, or its run failed or goes on."""
        if self.is_interrupted(at):
            return True
        if not (verified := self.thread.checkpoints[at]).is_sound:
            raise _needs_keys("whether it is paused")
        # Before version 3, only the graph knows whether an edge leads on from the last node.
        return self._fields(verified).get("v") in (1, 2) or bool(
            upcoming(self.reader, verified).names
        )

    def is_interrupted(self, at: Address) -> bool:
        writes = self.thread.writes.get(at)
        return bool(writes and any(write.channel == INTERRUPT for write in writes.stored))

    def last_active(self) -> datetime | None:
        """None if the thread does not say."""
        early = self.thread.writes.keys() - self.thread.checkpoints.keys()
        times = [self._saved_at(line[-1]) for line in self.lines.values()]
        known = [time for time in (*times, *map(time_in_id, early)) if time]
        return None if None in times else max(known, default=None)

    def _saved_at(self, at: Address) -> datetime | None:
        if (verified := self.thread.checkpoints[at]).is_sound:
            with suppress(TypeError, ValueError):
                time = datetime.fromisoformat(self._fields(verified).get("ts", ""))
                return time if time.tzinfo else time.replace(tzinfo=UTC)
        return time_in_id(at)

    def _fields(self, verified: VerifiedCheckpoint) -> dict[str, Any]:
        if (row := self._database.checkpoint(verified.row.at)) is None:
            raise changed_meanwhile()
        return (
            PartsReader(self.reader)
            .of(
                verified,
                self.reader.open(row, accept_unsealed=verified.header is None),
                lambda _: False,
            )
            .fields
        )


def time_in_id(at: Address) -> datetime | None:
    """LangGraph's checkpoint ids are UUIDs of version 6, which begin with the time."""
    with suppress(ValueError, OverflowError):
        if (made := UUID(str(at.checkpoint_id))).version == 6:
            ticks = (made.int >> 80) << 12 | (made.int >> 64) & 0xFFF
            return _UUID_EPOCH + timedelta(microseconds=ticks // 10)
    return None


def size_of(row: Row) -> int:
    return sum(map(_size_of_cell, row))


def _size_of_cell(cell: Any) -> int:
    if type(cell) in (list, dict):
        return sum(map(_size_of_cell, [*cell, *cell.values()] if type(cell) is dict else cell))
    return len(cell) if type(cell) in (str, bytes) else 0


def _needs_keys(question: str) -> Unopened:
    return Unopened(f"It is sealed, and only its keys (--keys) can tell {question}")
