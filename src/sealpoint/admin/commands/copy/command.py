"""`copy`: moves threads from one store to another, as bytes."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from langgraph.store.base import BaseStore

from sealpoint.admin.changes import Changer, LeaveThread, change_thread
from sealpoint.admin.commands.copy.reading import Contents, SourceThread
from sealpoint.admin.commands.copy.storing import (
    count_of,
    is_unfinished_copy,
    pieces_of,
    store_thread,
)
from sealpoint.admin.commands.copy.writing import Sealing
from sealpoint.admin.commands.repair.plan import removal_of_faults
from sealpoint.admin.commands.rewrite.inspection import Inspector
from sealpoint.admin.opening import Location, open_database, open_for_upkeep
from sealpoint.admin.reports import Progress, Report, ThreadExists
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.unsealed import report_unsealed_rows
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Database, NoTables
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits


@dataclass
class CopyReport(Report):
    """`rows` counts checkpoints and writes, and `findings` says why a thread was not copied."""

    threads: int = 0
    already_there: int = 0
    skipped_threads: int = 0
    newly_sealed: int = 0
    """The rows that had no seal, and now count as authentic."""
    left_out: int = 0
    """The rows that fail, or need one that does, in threads that were copied without them."""
    only_in_target: list[str] = field(default_factory=list)
    """With `overwrite`, the threads that the target has and the source does not, or no longer."""


@dataclass
class Copier:
    keys: KeyProvider | None = None
    """They open the source, and their writing key seals the target."""
    overwrite: bool = False
    unseal: bool = False
    force: bool = False
    sound_only: bool = False
    searchable: Collection[str] = ()
    compress: bool = False
    witness: BaseStore | None = None
    selection: Selection = EVERYTHING
    dry_run: bool = False
    limits: Limits = DEFAULT_LIMITS
    progress: Progress | None = None
    accept_unsealed: bool | None = None
    """None believes unsealed rows only in a thread that has never been sealed."""

    @property
    def accepts_unsealed(self) -> bool | None:
        return True if self.force else self.accept_unsealed

    @property
    def seals(self) -> bool:
        return self.keys is not None and not self.unseal

    def copy(self, source: Location, target: Location) -> CopyReport:
        if (self.searchable or self.compress) and not self.seals:
            raise ConfigError("--searchable and --compress are for sealing, and so need --keys")
        if self.keys is None and (self.witness is not None or self.sound_only):
            raise ConfigError("--witness and --sound-only need keys to check rows", "Add --keys.")
        report = CopyReport()
        with open_database(source) as database:
            reader = RowReader(database, self.keys, self.limits)
            witness = WitnessSnapshot(self.witness, reader, self.selection.threads)
            with database.transaction():
                chosen = self.selection.chosen(reader, accept_unsealed=bool(self.accepts_unsealed))
            with self._opened_target(target) as opened:
                if opened:
                    self._check_distinct(database, opened)
                job = _Job(self, reader, opened, witness, report)
                for done, thread_id in enumerate(chosen, start=1):
                    job.copy(thread_id)
                    if self.progress:
                        self.progress(done, len(chosen))
                if self.overwrite:
                    self._report_leftovers(job, report)
        if not report.rows:
            if reader.sealed_rows and self.keys is None:
                raise ConfigError("The source is sealed", "Pass --keys, or set SEALPOINT_KEYS.")
            reader.check_keys(report)
        return report

    def _report_leftovers(self, job: "_Job", report: CopyReport) -> None:
        try:
            report.only_in_target = job.only_in_target()
        except ConfigError as error:
            report.notes.append(
                f"The target may have threads that the source lacks. {error.problem}"
            )

    def _check_distinct(self, source: Database, target: Database) -> None:
        """Refuse to copy a store onto itself, which would delete threads before they are read."""
        if source.identity == target.identity:
            raise ConfigError(
                "The source and the target are the same store",
                "`sealpoint seal`, `rotate` and `unseal` rewrite a store in place.",
            )
        is_named_otherwise = source.can_change_rows != target.can_change_rows
        if self.overwrite and is_named_otherwise and source.backend is target.backend:
            raise ConfigError(
                "It cannot be told whether the source and the target are the same store",
                "With --overwrite, name both by their files or URLs.",
            )

    @contextmanager
    def _opened_target(self, target: Location) -> Iterator[Database | None]:
        """Open the target. In a dry run it is None if it has yet to be made."""
        with ExitStack() as stack:
            try:
                opening = open_for_upkeep(target, dry_run=self.dry_run, create=True)
                opened = stack.enter_context(opening)
            except NoTables:
                if not self.dry_run:
                    raise
                opened = None
            yield opened


@dataclass
class _Job:
    options: Copier
    reader: RowReader
    target: Database | None
    witness: WitnessSnapshot
    total: CopyReport
    found: set[str] = field(default_factory=set)
    """The threads that the source has turned out to have."""
    _part: CopyReport = field(default_factory=CopyReport)
    _has_begun: bool = False
    """The target has no transactions, and its rows of the current thread are this job's."""

    def __post_init__(self) -> None:
        self._inspector = Inspector(self.reader, force=self.options.force)

    def copy(self, thread_id: str) -> None:
        self._has_begun, target = False, self.target or self.reader.database
        self.found.add(thread_id)
        try:
            found = change_thread(target, thread_id, self._attempt, dry_run=self.options.dry_run)
        except ConfigError:
            with suppress(ConfigError):
                self._take_back(target, thread_id)
            raise
        self.total.absorb(found)
        if found.skipped_threads:
            self.total.skipped_threads += 1
            self._take_back(target, thread_id)
            return
        for name in ("rows", "threads", "already_there", "newly_sealed", "left_out"):
            setattr(self.total, name, getattr(self.total, name) + getattr(self._part, name))

    def only_in_target(self) -> list[str]:
        """Return the target's threads that meet the selection, and that the source lacks."""
        options, target, source = self.options, self.target, self.reader.database
        if target is None:
            return []
        reader = RowReader(target, options.keys, options.limits)
        with target.transaction(), source.transaction():
            return [
                one
                for one in options.selection.threads or target.threads()
                if one not in self.found
                and any(target.checkpoints(one))
                and not any(source.checkpoints(one))
                and options.selection.includes(reader, one, accept_unsealed=False)
            ]

    def _take_back(self, target: Database, thread_id: str) -> None:
        if self._has_begun:
            with target.transaction(write=True):
                target.delete_thread(thread_id)

    def _attempt(self, thread_id: str, report: Report, _: Changer) -> None:
        self._part = CopyReport()
        with self.reader.database.transaction() if self.target else nullcontext():
            if (verified := self._verified(thread_id, report)) is None:
                return
            if not verified.checkpoints:
                self.found.discard(thread_id)
                return
            options = self.options
            may_decrypt = options.keys is not None or options.unseal
            self._transfer(
                SourceThread(
                    self.reader, thread_id, verified, options.seals, self._inspector, may_decrypt
                )
            )

    def _verified(self, thread_id: str, report: Report) -> VerifiedThread | None:
        """Return what is to be copied of a thread, or None if its tenant was erased."""
        options, reader, found = self.options, self.reader, Report()
        accept = not options.sound_only
        verified = verify_thread(reader, thread_id, found, accept_unsealed=accept)
        if accept and reader.keys:
            report_unsealed_rows(
                verified,
                found,
                accept_unsealed=options.accepts_unsealed,
                is_witnessed=self.witness.knows(thread_id),
            )
        if found.erased and not verified.tenant and found.clean:
            self.witness.check(thread_id, verified)  # It may know that the tenant lives.
            report.erased = found.erased
            return None
        is_all_read = found.keys and not (found.counts["unopened"] or found.counts["unreached"])
        if found.counts and options.sound_only and is_all_read:
            removal = removal_of_faults(reader, thread_id, verified, accept_unsealed=False)
            verified, self._part.left_out = removal.what_stays(), len(removal.rows)
        elif found.counts:
            report.absorb(found)
            raise LeaveThread
        self.witness.check(thread_id, verified)
        options.selection.check_tenants(verified.tenants)
        if not options.seals:
            tenants.check_can_be_unsealed(verified)
        return verified

    def _transfer(self, source: SourceThread) -> None:
        target, options = self.target, self.options
        is_taken = bool(target and target.count(source.thread_id))
        may_replace = options.overwrite or self._has_begun
        if target and is_taken and not may_replace and self._is_there_already(source, target):
            self._part.already_there = 1
            return
        sealing, shape = self._sealing(source), target or self.reader.database
        # Without transactions it is laid out once first, so that it cannot fail halfway.
        if options.dry_run or (is_taken and not shape.has_transactions):
            self._part.rows = sum(map(count_of, pieces_of(source, shape, sealing)))
        if target and not options.dry_run:
            self._has_begun = not target.has_transactions
            pieces = pieces_of(source, target, sealing)
            replaces = is_taken or (options.overwrite and target.has_transactions)
            self._part.rows = store_thread(target, source.thread_id, pieces, replaces=replaces)
        self._part.threads = 1
        self._part.newly_sealed = len(source.unsealed_rows) if sealing else 0

    def _is_there_already(self, source: SourceThread, target: Database) -> bool:
        """Return whether the target has the same thread, and raise if it has another."""
        ours, (theirs, is_valid) = source.contents(), self._contents_in(target, source.thread_id)
        if is_valid and theirs == ours:
            return True
        if theirs and is_unfinished_copy(target, theirs, ours):
            return False
        raise ThreadExists("The target has another state of this thread. See --overwrite")

    def _contents_in(self, target: Database, thread_id: str) -> tuple[Contents | None, bool]:
        """Return the target's thread, and whether that has all the rows that it needs.

        It is None if a row fails there, or is not sealed as the copy would be.
        """
        options, found = self.options, Report()
        reader = RowReader(target, options.keys if options.seals else None, options.limits)
        verified = verify_thread(reader, thread_id, found, accept_unsealed=not options.seals)
        if found.clean or (options.seals and found.keys.total() == found.rows):
            there = SourceThread(reader, thread_id, verified, options.seals, has_strays=True)
            try:
                return there.contents(), found.clean
            except ConfigError:
                raise
            except SealpointError:
                pass
        return None, False

    def _sealing(self, source: SourceThread) -> Sealing | None:
        options = self.options
        if not options.seals:
            return None
        checkpoints = source.verified.checkpoints.values()
        has_unsealed = any(each.header is None for each in checkpoints)
        key = tenants.sealing_key(
            self.reader, source.thread_id, accept_unsealed=has_unsealed, dry_run=options.dry_run
        )
        return Sealing(key, options.searchable, options.compress)
