"""`copy`: moving threads from one store to another, as bytes."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from langgraph.store.base import BaseStore

from sealpoint.admin.changes import Change, LeaveThread, change_thread
from sealpoint.admin.commands.copy.reading import Contents, SourceThread
from sealpoint.admin.commands.copy.writing import Sealing, TargetThread
from sealpoint.admin.commands.repair.plan import removal_of_faults
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.opening import Location, open_database, open_for_upkeep
from sealpoint.admin.reports import Progress, Report, ThreadExists
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Database, NoTables
from sealpoint.codec.settings import Settings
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
    """The rows that had no seal, and are now vouched for."""
    left_out: int = 0
    """The rows that fail, or need one that does, in threads that were copied without them."""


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
            sighted = WitnessSnapshot(self.witness, reader, self.selection.threads)
            with database.transaction():
                chosen = self.selection.chosen(reader)
            with self._opened_target(target) as opened:
                if opened:
                    self._check_apart(database, opened)
                job = _Job(self, reader, opened, sighted, report)
                for done, thread_id in enumerate(chosen, start=1):
                    job.copy(thread_id)
                    if self.progress:
                        self.progress(done, len(chosen))
        if not report.rows:
            if reader.sealed_rows and self.keys is None:
                raise ConfigError("The source is sealed", "Pass --keys, or set SEALPOINT_KEYS.")
            reader.check_keys(report)
        return report

    def _check_apart(self, source: Database, target: Database) -> None:
        """Overwriting a thread with itself would delete it before it was read."""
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
        """None in a dry run, if it has yet to be made."""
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
    sighted: WitnessSnapshot
    total: CopyReport
    _part: CopyReport = field(default_factory=CopyReport)
    _has_begun: bool = False
    """The target has no transactions, and its rows of the current thread are this job's."""

    def __post_init__(self) -> None:
        self._scanner = Scanner(self.reader, Settings(limits=self.options.limits))

    def copy(self, thread_id: str) -> None:
        self._has_begun, target = False, self.target or self.reader.database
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

    def _take_back(self, target: Database, thread_id: str) -> None:
        if self._has_begun:
            with target.transaction(write=True):
                target.delete_thread(thread_id)

    def _attempt(self, thread_id: str, report: Report) -> Iterator[Change]:
        self._part = CopyReport()
        with self.reader.database.transaction() if self.target else nullcontext():
            if source := self._source(thread_id, report):
                self._transfer(source)
        return iter(())

    def _source(self, thread_id: str, report: Report) -> SourceThread | None:
        options, reader, found = self.options, self.reader, Report()
        accept = not options.sound_only
        verified = verify_thread(reader, thread_id, found, accept_unsealed=accept)
        if found.erased and not verified.tenant and found.clean:
            report.erased = found.erased
            return None
        is_judged = found.keys and not (found.counts["unopened"] or found.counts["unreached"])
        if found.counts and options.sound_only and is_judged:
            removal = removal_of_faults(reader, thread_id, verified, accept_unsealed=False)
            verified, self._part.left_out = removal.what_stays(), len(removal.rows)
        elif found.counts:
            report.absorb(found)
            raise LeaveThread
        self.sighted.check(thread_id, verified)
        scanner = None if options.force else self._scanner
        may_decrypt = options.keys is not None or options.unseal
        source = SourceThread(reader, thread_id, verified, options.seals, scanner, may_decrypt)
        return source if verified.checkpoints else None

    def _transfer(self, source: SourceThread) -> None:
        target, thread_id, dry_run = self.target, source.thread_id, self.options.dry_run
        is_taken = bool(target and target.count(thread_id))
        if target and is_taken and not (self.options.overwrite or self._has_begun):
            ours, (theirs, is_sound) = source.contents(), self._contents_in(target, thread_id)
            if is_sound and theirs == ours:
                self._part.already_there = 1
                return
            if not (theirs and _is_unfinished_copy(target, theirs, ours)):
                raise ThreadExists("The target has another state of this thread. See --overwrite")
        sealing, shape = self._sealing(source), target or self.reader.database
        if dry_run or (is_taken and not shape.has_transactions):  # So that it cannot fail halfway.
            self._part.rows = _store(TargetThread(source, shape, sealing), None)
        if target and not dry_run:
            self._has_begun = not target.has_transactions
            if is_taken:
                target.delete_thread(thread_id)
            self._part.rows = _store(TargetThread(source, target, sealing), target)
        self._part.threads = 1
        self._part.newly_sealed = len(source.unsealed_rows) if sealing else 0

    def _contents_in(self, target: Database, thread_id: str) -> tuple[Contents | None, bool]:
        """None if a row fails there, or is not sealed as the copy would be. And whether the thread
        has all the rows that it needs.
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
        key = tenants.sealing_key(
            self.reader, source.thread_id, accept_unsealed=True, dry_run=options.dry_run
        )
        return Sealing(key, options.searchable, options.compress)


def _store(thread: TargetThread, target: Database | None) -> int:
    """Returns the number of checkpoints and writes."""
    count = 0

    def calls() -> None:
        nonlocal count
        for call in thread.calls():
            count += len(call)
            if target:
                target.add_task_writes(call)

    def checkpoints() -> None:
        nonlocal count
        for new in thread.checkpoints():
            count += 1
            if target:
                target.add(new)

    # With the writes first, a copy that is cut short is an earlier state of the thread.
    for stage in (calls, checkpoints) if _takes_writes_first(target) else (checkpoints, calls):
        stage()
    return count


def _takes_writes_first(target: Database | None) -> bool:
    return target is None or target.can_change_rows


def _is_unfinished_copy(target: Database, theirs: Contents, ours: Contents) -> bool:
    """It is part of the source's thread, and was cut short in one of `_store`'s two stages."""
    if target.has_transactions or theirs == ours or not all(map(set.issubset, theirs, ours)):
        return False
    if _takes_writes_first(target):
        return not theirs.checkpoints or theirs.writes == ours.writes
    return not theirs.writes or theirs.checkpoints == ours.checkpoints
