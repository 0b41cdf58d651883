"""`repair`: takes a thread back to its newest state that wholly authenticates."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.admin.application import Application, required_keys, settings_of
from sealpoint.admin.changes import Changer, LeaveThread, change_thread
from sealpoint.admin.commands.repair.outcome import RepairedThread, outcome_of
from sealpoint.admin.commands.repair.plan import removal_of_faults
from sealpoint.admin.commands.repair.removed_rows import RemovedFile, entry_of
from sealpoint.admin.opening import Location, open_for_upkeep
from sealpoint.admin.reports import Progress, Report
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import Opened, RowReader, claims_seal
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.admin.thread.watch import Watch
from sealpoint.admin.thread.witness import Alarm, WitnessSnapshot
from sealpoint.backends.database import Row, Unreached, key_of, size_of
from sealpoint.errors import ConfigError, LimitError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal.gate import false_erasure
from sealpoint.seal.witness_items import namespace_of


@dataclass
class RepairReport(Report):
    """`rows` counts the rows removed, and `findings` says why a thread was left as it was."""

    repaired: list[RepairedThread] = field(default_factory=list)
    sound_threads: int = 0
    skipped_threads: int = 0


def repair(
    store: Location,
    keys: KeyProvider | None = None,
    *,
    removed: str | os.PathLike[str] | None = None,
    witness: BaseStore | None = None,
    accept_unsealed: bool = False,
    force: bool = False,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    dry_run: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> RepairReport:
    """Remove the rows that fail and the checkpoints that need them, after saving all to `removed`.

    With a `witness`, make it accept what is left. With `force`, also remove rows that may be valid:
    those under a key that is not known, and unsealed ones in threads that were not named.
    """
    if removed is None and not dry_run:
        raise ConfigError("repair needs a file to save the rows it removes", "Add --removed FILE.")
    keys, witness, limits = settings_of(store, keys, witness, limits)
    accept_unsealed = accept_unsealed or Application.of(store).reads_unsealed
    report, selection = RepairReport(), Selection.of(thread, tenant, where)
    with open_for_upkeep(store, dry_run=dry_run) as database:
        reader = RowReader(database, required_keys(keys), limits)
        file = None if dry_run or removed is None else RemovedFile(removed)
        snapshot = WitnessSnapshot(witness, reader, selection.threads)
        with database.transaction():
            chosen = selection.chosen(reader, snapshot, accept_unsealed=accept_unsealed)
        repairer = _Repairer(reader, snapshot, file, selection, accept_unsealed, force)
        for done, thread_id in enumerate(chosen, start=1):
            repairer.outcome = None
            part = change_thread(database, thread_id, repairer.repair, dry_run=dry_run)
            report.absorb(part)
            if part.skipped_threads:
                report.skipped_threads += 1
            elif repairer.outcome:
                report.repaired.append(repairer.outcome)
                report.rows += repairer.outcome.rows
            elif not part.erased:
                report.sound_threads += 1
            if progress:
                progress(done, len(chosen))
        if selection.is_everything:  # What is damaged in the witness may be of no known thread.
            claimed = set(map(namespace_of, chosen)) if snapshot.damaged else set()
            for namespace in snapshot.damaged.keys() - claimed:
                repairer.accept(snapshot.damaged[namespace], VerifiedThread())
    if not report.repaired:
        reader.check_keys(report)
    return report


class _Faults(Report):
    def add_error(self, error: SealpointError, row: Any) -> None:
        if isinstance(error, LimitError):  # The row may be valid, under the application's limits.
            raise error
        super().add_error(error, row)


@dataclass
class _Repairer:
    reader: RowReader
    witness: WitnessSnapshot
    file: RemovedFile | None
    """None in a dry run."""
    selection: Selection
    accept_unsealed: bool
    force: bool
    outcome: RepairedThread | None = None
    """That of the last thread."""

    def repair(self, thread_id: str, report: Report, changer: Changer) -> None:
        reader, watch, sizes = self.reader, Watch(self.reader.database, thread_id), {}

        def note(row: Row, opened: Opened | None) -> None:
            sizes[key_of(row)] = size_of(row)
            if opened is None:
                watch.note_faulty(row)

        faults, accept = Report() if self.force else _Faults(), self.accept_unsealed
        verified = verify_thread(reader, thread_id, faults, accept_unsealed=accept, seen=note)
        if faults.erased and not verified.tenant:
            if self.witness.tenant(thread_id) is None:
                report.absorb(faults)
                if faults.counts:
                    raise LeaveThread
                return
            faults.add_thread_error(false_erasure(), thread_id)
        if not self.force and self._may_be_valid(thread_id, faults):
            report.absorb(faults)
            raise LeaveThread
        removal = removal_of_faults(reader, thread_id, verified, accept_unsealed=accept)
        left = removal.what_stays()
        alarms = self.witness.alarms(thread_id, left)
        if removal.rows and not reader.database.can_change_rows:
            report.absorb(faults)
            raise Unreached(
                "A saver's API cannot remove rows. `sealpoint copy --sound-only` the thread to a "
                "new file, and copy it back with --overwrite"
            )
        # An attempt that met the application halfway has the fuller account.
        if not changer.rows:
            self.outcome = None
        if not (removal.rows or alarms):
            return
        if self.outcome is None:
            self.outcome = outcome_of(thread_id, verified, removal, faults.findings, bool(alarms))
        if self.file:
            going = set(map(key_of, removal.rows))
            rows = (row for row in reader.database.rows(thread_id) if key_of(row) in going)
            self.file.save(map(entry_of, rows))
            # Before the rows go, so that a kill leaves the store ahead of the witness.
            self.accept(alarms, left)
        watch.tolerates = removal.tolerates
        changer.apply(removal.changes(sizes), watch)

    def accept(self, alarms: list[Alarm], left: VerifiedThread) -> None:
        if self.file and alarms:
            self.file.save(
                {"table": "witness", "data": self.witness.value_of(a.item)} for a in alarms
            )
            self.witness.accept(alarms, left)

    def _may_be_valid(self, thread_id: str, faults: Report) -> bool:
        """Return whether rows may fail only for an outdated key file, or for want of `seal`."""
        if faults.counts["unopened"]:
            return True
        if not faults.counts["unsealed"]:
            return False
        if thread_id not in self.selection.threads:
            return True
        if faults.keys:
            return False
        database = self.reader.database
        rows = (row for one in database.threads() for row in database.checkpoints(one))
        return not any(claims_seal(database, row) for row in rows)
