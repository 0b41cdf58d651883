"""Changes a store thread by thread, beside the application.

A command reads a thread without any lock. It then makes its changes in short transactions on a
second connection, and each of those first checks that what it rests on is still as it was read.
If not, the command reads the thread again.
"""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from sealpoint.admin.reports import Progress, RewriteReport
from sealpoint.admin.thread.watch import Watch
from sealpoint.backends.database import Busy, CheckpointRow, Database, Row, ValueRow
from sealpoint.errors import ConfigError, SealpointError

_RETRY_SECONDS = 60
# A transaction of this size takes some tens of milliseconds.
_BATCH_BYTES, _ROW_OVERHEAD = 4 * 1024 * 1024, 2000


class Change(NamedTuple):
    """A row is replaced, or else added if there is no `old`, or deleted if there is no `new`."""

    old: Row | None
    new: Row | None
    deleted_bytes: int = 0
    """The size of a row that is deleted, which is given without its data."""
    is_interim: bool = False
    """A later change replaces the row again, so this one is not counted."""


class LeaveThread(Exception):
    """Ends the work on a thread. Its report says why."""


class Changer:
    """Makes the changes to one thread. Any of its methods may raise `Busy`."""

    def __init__(self, database: Database, *, dry_run: bool) -> None:
        self._database, self.dry_run = database, dry_run
        self.rows = 0
        """How many rows it has changed, or in a dry run would have."""

    def apply(
        self,
        changes: Iterable[Change],
        watch: Watch | None = None,
        on_commit: Callable[[Change], None] | None = None,
    ) -> None:
        """Make changes in batches. Their order has to leave the thread loadable after each."""
        for batch in _batches(changes):
            if not self.dry_run:
                self._commit(batch, watch)
            for change in batch:
                self.rows += not change.is_interim
                if on_commit:
                    on_commit(change)

    def apply_at_once(self, changes: Iterable[Change], watch: Watch | None = None) -> None:
        """Make changes in one transaction, in a database that locks only the rows it changes."""
        if self.dry_run:
            return self.apply(changes)
        writer, rows, replaced = self._database.writer, 0, []
        with writer.transaction(write=True):
            for change in changes:
                _make(writer, change.old, change.new)
                rows += not change.is_interim
                if isinstance(change.new, CheckpointRow):
                    replaced.append(change.new.at)
            if watch:
                watch.check(writer, replaced)
        self.rows += rows
        return None

    def delete_thread(self, watch: Watch) -> None:
        """Delete the watched thread, unless the application has used it since it was read."""
        if self.dry_run:
            return
        database, writer = self._database, self._database.writer
        with writer.transaction(write=True):
            watch.check(writer)
            writer.delete_thread(watch.thread_id)
        # Without transactions there is no snapshot to restore from. The deletion then counts as
        # one that the application has made itself, which a run survives.
        if database.has_transactions:
            originals = (Change(None, row) for row in database.rows(watch.thread_id))
            self._undo_if_outdated(watch, [], originals)

    def _commit(self, batch: list[Change], watch: Watch | None) -> None:
        writer = self._database.writer
        undo: Iterable[Change] = self._undoing(batch)
        with writer.transaction(write=True):
            if watch:
                watch.check(writer)
                watch.check_rows(writer, (old for old, new, *_ in batch if old and not new))
                if not writer.has_transactions:
                    undo = list(undo)  # There is no snapshot to read the rows from afterwards.
            for change in batch:
                _make(writer, change.old, change.new)
        if watch:
            self._undo_if_outdated(watch, batch, undo)

    def _undoing(self, batch: list[Change]) -> Iterator[Change]:
        for old, new, *_ in reversed(batch):
            if new:
                yield Change(new, old)
            elif old and (original := self._database.find(old)):
                yield Change(None, original)

    def _undo_if_outdated(self, watch: Watch, made: list[Change], undo: Iterable[Change]) -> None:
        """Look again after a commit, in a database where a worker can store during one.

        A worker stores and then checks that its rows exist. This deletes and then checks for new
        checkpoints. So whichever is second notices the other.
        """
        writer = self._database.writer
        if writer.has_write_lock:
            return
        replaced = [change.new.at for change in made if isinstance(change.new, CheckpointRow)]
        with writer.transaction():
            if not watch.is_outdated(writer, replaced):
                return
        with writer.transaction(write=True):
            for change in undo:
                _make(writer, change.old, change.new)
        raise watch.outdated()


Work: TypeAlias = Callable[[str, RewriteReport, Changer], None]
"""Reads a thread, adds what it finds to the report, and changes it. It may be run again."""


def change_threads(
    database: Database,
    thread_ids: list[str],
    work: Work,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> RewriteReport:
    """Do the work on each thread, and return the sum of their reports."""
    total = RewriteReport()
    for done, thread_id in enumerate(thread_ids, start=1):
        part = change_thread(database, thread_id, work, dry_run=dry_run)
        total.absorb(part)
        total.rows += part.rows
        total.threads += part.rows > 0 and not part.skipped_threads
        total.skipped_threads += part.skipped_threads
        total.already_unsealed += part.already_unsealed
        total.threads_without_tenant += part.threads_without_tenant
        if progress:
            progress(done, len(thread_ids))
    return total


def change_thread(
    database: Database, thread_id: str, work: Work, *, dry_run: bool
) -> RewriteReport:
    """Do the work on one thread, again while it meets the application's, and return its report."""
    changer, deadline = Changer(database, dry_run=dry_run), time.monotonic() + _RETRY_SECONDS
    while True:
        report = RewriteReport()
        try:
            with database.transaction():
                work(thread_id, report, changer)
        except Busy:
            if time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0.01, 0.1))
            continue
        except ConfigError:
            raise
        except LeaveThread:
            report.skipped_threads = 1
        except SealpointError as error:
            report.add_thread_error(error, thread_id)
            report.skipped_threads = 1
        report.rows = 0 if dry_run and report.skipped_threads else changer.rows
        return report


def _batches(changes: Iterable[Change]) -> Iterator[list[Change]]:
    batch, size = list[Change](), 0
    for change in changes:
        # A value goes together with the last checkpoint that names it, or nothing would find it.
        if size >= _BATCH_BYTES and (change.new or not isinstance(change.old, ValueRow)):
            yield batch
            batch, size = [], 0
        batch.append(change)
        size += _ROW_OVERHEAD + change.deleted_bytes + (len(change.new.data) if change.new else 0)
    if batch:
        yield batch


def _make(database: Database, old: Row | None, new: Row | None) -> None:
    if old and new:
        database.replace(old, new)
    elif new:
        database.put(new)
    elif old:
        database.delete(old)
