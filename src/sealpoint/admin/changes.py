"""Making changes to a store thread by thread, each in a transaction, beside the application."""

import random
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from sealpoint.admin.reports import Progress, RewriteReport
from sealpoint.backends.database import Busy, Database, Row
from sealpoint.errors import ConfigError, SealpointError

_RETRY_SECONDS = 60


class Change(NamedTuple):
    """A row is replaced, or else added if there is no `old`, or deleted if there is no `new`."""

    old: Row | None
    new: Row | None


class LeaveThread(Exception):
    """Rolls the thread back. Its report says why."""


Conversion: TypeAlias = Callable[[str, RewriteReport], Iterable[Change]]
"""Gives a thread's changes, and adds what it finds to the report. It may be run again.

Where there are no transactions, the thread has to be sound after each change.
"""


def change_threads(
    database: Database,
    thread_ids: list[str],
    convert: Conversion,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> RewriteReport:
    total = RewriteReport()
    for done, thread_id in enumerate(thread_ids, start=1):
        part = change_thread(database, thread_id, convert, dry_run=dry_run)
        total.absorb(part)
        total.rows += part.rows
        total.threads += part.rows > 0
        total.skipped_threads += part.skipped_threads
        total.already_unsealed += part.already_unsealed
        total.threads_without_tenant += part.threads_without_tenant
        if progress:
            progress(done, len(thread_ids))
    return total


def change_thread(
    database: Database, thread_id: str, convert: Conversion, *, dry_run: bool
) -> RewriteReport:
    """It tries again while the store is busy, and reports a thread that it has to leave."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        report, rows = RewriteReport(), 0
        try:
            with database.transaction(write=not dry_run):
                for change in convert(thread_id, report):
                    rows += 1
                    if not dry_run:
                        _make(database, *change)
        except Busy:
            if time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0.01, 0.1))
            continue
        except ConfigError:
            raise
        except (SealpointError, LeaveThread) as error:
            if isinstance(error, SealpointError):
                report.add_thread_error(error, thread_id)
            rows, report.skipped_threads = 0, 1
        report.rows = rows
        return report


def _make(database: Database, old: Row | None, new: Row | None) -> None:
    if old and new:
        database.replace(old, new)
    elif new:
        database.put(new)
    elif old:
        database.delete(old)
