"""`threads`: listing what a store holds, thread by thread, without building any of it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from langgraph.checkpoint.serde.types import INTERRUPT

from sealpoint.admin.application import Application, settings_of
from sealpoint.admin.commands.prune.survey import time_in_id
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress, Report
from sealpoint.admin.selection import EVERYTHING, Selection, rows_of
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.tenants import tenant_of_thread
from sealpoint.admin.thread.upcoming import upcoming
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Busy, Row, size_of
from sealpoint.errors import CorruptDataError, LimitError, TamperError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal.rows import Address


@dataclass(slots=True)
class ThreadSummary:
    """With keys, only `size` counts a row that does not authenticate. None means not known."""

    thread_id: str
    last_activity: datetime | None = None
    checkpoints: int = 0
    size: int = 0
    """The bytes of its rows, before any compression by the database."""
    tenant: str | None = None
    paused: bool | None = None
    """It has steps to run: it was interrupted, or its run failed or is still going on."""
    next: list[str] = field(default_factory=list)
    erased: bool = False


@dataclass
class ThreadsReport(Report):
    threads: list[ThreadSummary] = field(default_factory=list)
    """The most recently active come first."""
    without_keys: int = 0
    """The number of threads that are sealed, if no keys were given."""


def threads(
    store: Location,
    keys: KeyProvider | None = None,
    *,
    paused: bool = False,
    accept_unsealed: bool = False,
    selection: Selection = EVERYTHING,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> ThreadsReport:
    """Summarize each thread or, with `paused`, each that has steps to run."""
    keys, witness, limits = settings_of(store, keys, None, limits)
    application = Application.of(store)
    accept_unsealed |= keys is None or application.reads_unsealed or application.has_no_keys
    report = ThreadsReport()
    with open_database(store) as database:
        reader = RowReader(database, keys, limits)
        lister = _Lister(reader, WitnessSnapshot(witness, reader, selection.threads), report)
        with database.transaction():
            chosen = selection.chosen(reader, accept_unsealed=accept_unsealed, in_doubt=True)
            each = rows_of(database, chosen, progress, are_all=selection.is_everything)
            for thread_id, rows in each:
                summary = lister.summarize(thread_id, rows, accept_unsealed, must_tell=paused)
                if summary.paused or not paused:
                    report.threads.append(summary)
        reader.check_keys(report)
    report.threads.sort(key=_recency, reverse=True)
    return report


def is_paused(reader: RowReader, thread_id: str) -> bool:
    """Say whether a thread's rows show steps to run. It is for ordering a report, and no more."""
    verified = verify_thread(reader, thread_id, Report(), accept_unsealed=True)
    return bool(_waiting(reader, verified)[0])


@dataclass
class _Lister:
    reader: RowReader
    witnessed: WitnessSnapshot
    report: ThreadsReport

    def summarize(
        self, thread_id: str, rows: Iterable[Row], accept_unsealed: bool, *, must_tell: bool
    ) -> ThreadSummary:
        """With `must_tell`, a sealed thread that may or may not be paused is a finding."""
        reader, summary, found = self.reader, ThreadSummary(str(thread_id)), Report()
        sealed_before = reader.sealed_rows
        verified = verify_thread(
            reader, thread_id, found, accept_unsealed=accept_unsealed, rows=_sized(rows, summary)
        )
        lacks_keys = reader.keys is None and reader.sealed_rows > sealed_before
        believed = [
            at for at, each in verified.checkpoints.items() if each.has_opened or lacks_keys
        ]
        summary.checkpoints = len(believed)
        summary.last_activity = max(filter(None, map(time_in_id, believed)), default=None)
        summary.erased = bool(found.erased) and found.clean
        summary.tenant = verified.tenant or tenant_of_thread(
            reader, thread_id, accept_unsealed=accept_unsealed
        )
        if alarms := self.witnessed.alarms(thread_id, verified):
            found.add_thread_error(alarms[0].error, thread_id)
        elif lacks_keys:
            summary.paused = _is_interrupted(verified, _newest(verified)) or None
        else:
            summary.paused, summary.next = _waiting(reader, verified)
        self.report.without_keys += lacks_keys
        if not lacks_keys or (must_tell and summary.paused is None):
            self.report.absorb(found)
        return summary


def _sized(rows: Iterable[Row], summary: ThreadSummary) -> Iterator[Row]:
    for row in rows:
        summary.size += size_of(row)
        yield row


def _waiting(reader: RowReader, verified: VerifiedThread) -> tuple[bool | None, list[str]]:
    """Return whether a thread has steps to run, or None if it does not load, and their nodes."""
    if (at := _newest(verified)) is not None and verified.loads(at):
        with suppress(Busy, CorruptDataError, LimitError, TamperError):
            names = list(dict.fromkeys(upcoming(reader, verified.checkpoints[at]).names))
            return bool(names) or _is_interrupted(verified, at), names
    return None, []


def _newest(verified: VerifiedThread) -> Address | None:
    """Return the outer graph's newest checkpoint or, before it has stored one, a subgraph's."""
    return max(
        verified.checkpoints,
        key=lambda at: (at.namespace == "", str(at.checkpoint_id)),
        default=None,
    )


def _is_interrupted(verified: VerifiedThread, at: Address | None) -> bool:
    writes = verified.writes.get(at) if at else None
    return bool(writes and any(write.channel == INTERRUPT for write in writes.stored))


def _recency(summary: ThreadSummary) -> float:
    return summary.last_activity.timestamp() if summary.last_activity else float("inf")
