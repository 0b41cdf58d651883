"""Surveys a thread for `prune`: what needs what, how old it is, and whether it waits."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from langgraph.checkpoint.serde.types import INTERRUPT, TASKS

from sealpoint.admin.changes import LeaveThread
from sealpoint.admin.reports import Report, Unopened
from sealpoint.admin.thread.parts import PartsReader, reopened
from sealpoint.admin.thread.reading import Opened, RowReader, claimed_record
from sealpoint.admin.thread.removal import lines_of
from sealpoint.admin.thread.subgraphs import callers_of
from sealpoint.admin.thread.unsealed import report_unsealed_rows
from sealpoint.admin.thread.upcoming import upcoming
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import CheckpointStatus
from sealpoint.backends.database import CheckpointRow, Row, key_of, size_of
from sealpoint.errors import SealpointError
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.record import may_use_segments
from sealpoint.seal.rows import Address, ValueLayout

_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)
# LangGraph.js marks a thread that has a DeltaChannel so, and keeps no counters.
_UNCOUNTED_DELTAS = "delta_writes_versioned"


class Origin(NamedTuple):
    """How a checkpoint came about, by its metadata."""

    source: Any = None
    step: Any = None
    caller: Address | None = None
    """For a subgraph's checkpoint, that of the graph whose step called it."""


class Survey:
    """Verifies a thread, and raises `LeaveThread` if a row is at fault, which the report names."""

    def __init__(
        self,
        reader: RowReader,
        thread_id: str,
        report: Report,
        *,
        accept_unsealed: bool | None,
        is_witnessed: bool,
    ) -> None:
        self.reader, self._database = reader, reader.database
        self._thread_id = thread_id
        self.sizes: dict[tuple[Any, ...], int] = {}
        """Of each row, by its key."""
        self._origins: dict[Address, Origin] = {}
        self._delta_keys: set[str] = set()
        self._uses_segments = False
        found, sealed_before = Report(), reader.sealed_rows
        self.thread = verify_thread(reader, thread_id, found, accept_unsealed=True, seen=self._note)
        self._lacks_keys = reader.keys is None and reader.sealed_rows > sealed_before
        if self._lacks_keys:
            del found.counts["unopened"]
        if reader.keys:
            report_unsealed_rows(
                self.thread, found, accept_unsealed=accept_unsealed, is_witnessed=is_witnessed
            )
        if found.counts:
            report.absorb(found)
            raise LeaveThread
        self.is_erased = bool(found.erased)
        self.lines = lines_of(self.thread.checkpoints)

    def _note(self, row: Row, opened: Opened | None) -> None:
        self.sizes[key_of(row)] = size_of(row)
        if not isinstance(row, CheckpointRow):
            return
        metadata = None
        with suppress(SealpointError, TypeError):  # The verification reports such a row.
            metadata = self._metadata(row, opened)
        if type(metadata) is dict:
            self._delta_keys |= metadata.keys() & {DELTA_COUNTERS, _UNCOUNTED_DELTAS}
            callers = callers_of(row.at, metadata) if row.namespace else []
            self._origins[row.at] = Origin(
                metadata.get("source"), metadata.get("step"), callers[-1] if callers else None
            )

    def _metadata(self, row: CheckpointRow, opened: Opened | None) -> Any:
        if opened and opened.record and opened.stored:
            return opened.stored.metadata
        if opened:
            return self.reader.mapping(opened.metadata)
        if self.reader.keys is None and (record := claimed_record(self._database, row)):
            self._uses_segments |= may_use_segments(record)
            return self._database.cleartext_metadata(row)
        return None

    def origin(self, at: Address) -> Origin:
        return self._origins.get(at, Origin())

    def work_out_needs(self) -> None:
        """Complete the account of what each checkpoint needs, or raise if it cannot be."""
        if self._delta_keys == {_UNCOUNTED_DELTAS}:
            raise Unopened("It has a DeltaChannel, and does not say which checkpoints that needs")
        if not self._lacks_keys:
            return
        backend = self._database.backend
        if self._delta_keys:
            raise _needs_keys("which checkpoints its DeltaChannel is rebuilt from")
        if self._uses_segments and backend.layout is not ValueLayout.ROWS:
            raise _needs_keys("which checkpoints hold the segments of its compact values")
        if backend.layout.has_value_rows:
            for row in self._database.checkpoints(self._thread_id):
                self._take_value_rows_from_cleartext(row)

    def _take_value_rows_from_cleartext(self, row: CheckpointRow) -> None:
        cleartext = self._database.stored(row).cleartext
        if cleartext and (verified := self.thread.checkpoints.get(row.at)):
            verified.values = list(self.thread.value_rows_named(row, cleartext).values())

    def needs_parent(self, verified: CheckpointStatus) -> bool:
        """Return whether a checkpoint is rebuilt from its parent's writes.

        A `DeltaChannel` is. So are an old checkpoint's `Send`s, where values have their own rows.
        """
        if verified.replays:
            return True
        if verified.header or not (
            verified.is_valid and self._database.backend.layout.has_value_rows
        ):
            return False
        writes = self.thread.writes.get(verified.parent) if verified.parent else None
        has_sends = writes and any(write.channel == TASKS for write in writes.stored)
        return bool(has_sends) and self._fields(verified).get("v") in (1, 2, 3)

    def is_waiting(self, at: Address) -> bool:
        """Return whether a checkpoint has steps to run: it is paused, failed, or at work."""
        if self._is_interrupted(at):
            return True
        if not (verified := self.thread.checkpoints[at]).is_valid:
            raise _needs_keys("whether it is paused")
        # Before version 3, only the graph knows whether an edge leads on from the last node.
        return self._fields(verified).get("v") in (1, 2) or bool(
            upcoming(self.reader, verified).names
        )

    def _is_interrupted(self, at: Address) -> bool:
        writes = self.thread.writes.get(at)
        return bool(writes and any(write.channel == INTERRUPT for write in writes.stored))

    def last_active(self) -> datetime | None:
        """Return when the thread was last written, or None if it does not say."""
        early = self.thread.writes.keys() - self.thread.checkpoints.keys()
        times = [self._saved_at(line[-1]) for line in self.lines.values()]
        known = [time for time in (*times, *map(time_in_id, early)) if time]
        return None if None in times else max(known, default=None)

    def _saved_at(self, at: Address) -> datetime | None:
        if (verified := self.thread.checkpoints[at]).is_valid:
            with suppress(TypeError, ValueError):
                time = datetime.fromisoformat(self._fields(verified).get("ts", ""))
                return time if time.tzinfo else time.replace(tzinfo=UTC)
        return time_in_id(at)

    def _fields(self, verified: CheckpointStatus) -> dict[str, Any]:
        opened = reopened(self.reader, verified)
        return PartsReader(self.reader).of(verified, opened, lambda _: False).fields


def time_in_id(at: Address) -> datetime | None:
    """Return when a checkpoint was made. LangGraph's ids are UUIDs of version 6, which say so."""
    with suppress(ValueError, OverflowError):
        if (made := UUID(str(at.checkpoint_id))).version == 6:
            ticks = (made.int >> 80) << 12 | (made.int >> 64) & 0xFFF
            return _UUID_EPOCH + timedelta(microseconds=ticks // 10)
    return None


def _needs_keys(question: str) -> Unopened:
    return Unopened(f"It is sealed, and only its keys (--keys) can tell {question}")
