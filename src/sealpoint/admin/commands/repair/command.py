"""`repair`: taking a thread back to its newest state that wholly authenticates."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.admin.application import Application, required_keys, settings_of
from sealpoint.admin.changes import Change, LeaveThread, change_thread
from sealpoint.admin.commands.repair.plan import removal_of_faults, undone
from sealpoint.admin.commands.repair.removed_rows import RemovedFile, entry_of
from sealpoint.admin.opening import Location, open_for_upkeep
from sealpoint.admin.reports import Finding, Progress, Report
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import RowReader, claimed_record
from sealpoint.admin.thread.removal import Removal, lines_of
from sealpoint.admin.thread.upcoming import Upcoming, upcoming
from sealpoint.admin.thread.verification import VerifiedThread, verify_thread
from sealpoint.admin.thread.witness import Alarm, WitnessSnapshot
from sealpoint.backends.database import Unreached, key_of
from sealpoint.errors import ConfigError, LimitError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal.rows import Address
from sealpoint.seal.witness_items import namespace_of
from sealpoint.seal.writes import Write


@dataclass
class RepairedThread:
    thread_id: str
    faults: list[Finding]
    rows: int
    """The number that were removed."""
    checkpoints: int
    checkpoint_id: str | None
    """The newest that is left. None if the thread is now empty."""
    went_back: bool
    """Its newest state is not the one that the store had."""
    next: list[str]
    """The steps that `invoke(None, config)` goes on with."""
    run_again: list[str]
    """The steps that had finished, and whose results are gone. `__start__` is an input."""
    witness_reset: bool
    """The witness had seen more than is left, and now accepts that."""
    unapplied: list[str]
    """Finished steps whose results no checkpoint holds yet. LangGraph drops them on new input."""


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

    With a `witness`, make it accept what is left. With `force`, also remove rows that may be sound:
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
        sighted = WitnessSnapshot(witness, reader, selection.threads)
        damaged = [one for one in selection.threads if namespace_of(one) in sighted.damaged]
        with database.transaction():
            chosen = selection.chosen(
                reader, [*sighted.threads, *damaged], accept_unsealed=accept_unsealed
            )
        if selection.is_everything:
            chosen += sorted(set(sighted.threads).difference(chosen))
        repairer = _Repairer(reader, sighted, file, selection, accept_unsealed, force)
        for done, thread_id in enumerate(chosen, start=1):
            part = change_thread(database, thread_id, repairer.changes, dry_run=dry_run)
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
            claimed = set(map(namespace_of, chosen)) if sighted.damaged else set()
            for namespace in sighted.damaged.keys() - claimed:
                repairer.accept(sighted.damaged[namespace], VerifiedThread())
    if not report.repaired:
        reader.check_keys(report)
    return report


class _Faults(Report):
    def add_error(self, error: SealpointError, row: Any) -> None:
        if isinstance(error, LimitError):  # The row may be sound, under the application's limits.
            raise error
        super().add_error(error, row)


@dataclass
class _Repairer:
    reader: RowReader
    sighted: WitnessSnapshot
    file: RemovedFile | None
    """None in a dry run."""
    selection: Selection
    accept_unsealed: bool
    force: bool
    outcome: RepairedThread | None = None
    """That of the last thread."""

    def changes(self, thread_id: str, report: Report) -> Iterator[Change]:
        reader, accept, self.outcome = self.reader, self.accept_unsealed, None
        faults = Report() if self.force else _Faults()
        verified = verify_thread(reader, thread_id, faults, accept_unsealed=accept)
        is_erased = faults.erased and not verified.tenant
        if is_erased or (not self.force and self._may_be_sound(thread_id, faults)):
            report.absorb(faults)
            if faults.counts:
                raise LeaveThread
            return
        removal = removal_of_faults(reader, thread_id, verified, accept_unsealed=accept)
        left = removal.what_stays()
        alarms = self.sighted.alarms(thread_id, left)
        if not (removal.rows or alarms):
            return
        if removal.rows and not reader.database.can_change_rows:
            report.absorb(faults)
            raise Unreached(
                "A saver's API cannot remove rows. `sealpoint copy --sound-only` the thread to a "
                "new file, and copy it back with --overwrite"
            )
        self.outcome = _outcome(thread_id, verified, removal, faults.findings, bool(alarms))
        if self.file:
            going = set(map(key_of, removal.rows))
            rows = (row for row in reader.database.rows(thread_id) if key_of(row) in going)
            self.file.save(map(entry_of, rows))
            # Before the rows go, so that a kill leaves the store ahead of the witness.
            self.accept(alarms, left)
        yield from removal.changes()

    def accept(self, alarms: list[Alarm], left: VerifiedThread) -> None:
        if self.file and alarms:
            self.file.save(
                {"table": "witness", "data": self.sighted.value_of(a.item)} for a in alarms
            )
            self.sighted.accept(alarms, left)

    def _may_be_sound(self, thread_id: str, faults: Report) -> bool:
        """A key file may be out of date, and a store may be waiting for `seal`."""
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
        return not any(claimed_record(database, row) for row in rows)


def _outcome(
    thread_id: str, before: VerifiedThread, removal: Removal, faults: list[Finding], is_reset: bool
) -> RepairedThread:
    reader, after = removal.reader, removal.thread
    lines = lines_of(after.checkpoints.keys() - removal.leaving)
    newest = lines[""][-1] if "" in lines else None
    steps = undone(after, removal.leaving)
    going, run_again = set(map(key_of, removal.rows)), list[str]()
    for line in lines_of(steps.union(line[-1] for line in lines.values())).values():
        for at in line:
            stored = before.writes[at].stored if at in before.writes else []
            kept = _finished([w for w in stored if key_of(w.content) not in going])
            if lost := [path for task, path in _finished(stored).items() if task not in kept]:
                run_again += map(_upcoming(reader, after, at).name_at, lost)
    waiting, finished = Counter[str](), list[str]()
    if newest:
        coming, writes = _upcoming(reader, after, newest), after.writes.get(newest)
        waiting.update(coming.names)
        finished += map(coming.name_at, _finished(writes.made if writes else []).values())
        waiting -= Counter(finished)
    return RepairedThread(
        thread_id,
        faults,
        rows=len(removal.rows),
        checkpoints=len(removal.leaving),
        checkpoint_id=newest.checkpoint_id if newest else None,
        went_back=bool(steps or run_again),
        next=list(waiting.elements()),
        run_again=run_again,
        witness_reset=is_reset,
        unapplied=finished,
    )


def _finished(writes: list[Write]) -> dict[str, str]:
    """The path of each task that has stored a result."""
    return {
        write.task_id: write.header.path if write.header else str(write.content.task_path)
        for write in writes
        if type(write.content.slot) is int and write.content.slot >= 0
    }


def _upcoming(reader: RowReader, thread: VerifiedThread, at: Address) -> Upcoming:
    try:
        if thread.checkpoints[at].is_intact:
            return upcoming(reader, thread.checkpoints[at])
    except ConfigError:
        raise
    except SealpointError:
        pass  # A segment that it needs may be what was lost.
    return Upcoming([], [])
