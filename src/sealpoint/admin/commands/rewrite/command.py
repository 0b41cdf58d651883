"""`seal`, `rotate` and `unseal`, which rewrite a store in place."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sealpoint.admin.application import Application
from sealpoint.admin.changes import Change, Changer, LeaveThread, Work, change_threads
from sealpoint.admin.commands.rewrite import rotation
from sealpoint.admin.commands.rewrite.inspection import Inspector
from sealpoint.admin.commands.rewrite.sealing import ThreadSealer
from sealpoint.admin.commands.rewrite.unsealing import ThreadUnsealer
from sealpoint.admin.items.stores import Beside
from sealpoint.admin.opening import Location, check_rewritable, open_database
from sealpoint.admin.reports import Progress, RewriteReport
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import RowReader, claims_seal
from sealpoint.admin.thread.rereading import SecondPass
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.admin.thread.watch import Watch
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits


@dataclass
class Rewriter:
    location: Location
    keys: KeyProvider
    dry_run: bool = False
    limits: Limits = DEFAULT_LIMITS
    progress: Progress | None = None
    selection: Selection = EVERYTHING

    def seal(
        self, *, force: bool = False, searchable: Collection[str] = (), compress: bool = False
    ) -> RewriteReport:
        """Seal every unsealed row. Whatever it holds counts as authentic from then on."""
        with self._reader() as reader:
            inspector = Inspector(reader, force=force)
            found = inspector.inspect_store(self.selection, self.progress)
            # What the application keeps searchable in the rows it seals has to be so in all rows.
            sealer = ThreadSealer(reader, inspector, {*searchable, *found}, compress, self.dry_run)

            def work(thread_id: str, report: RewriteReport, changer: Changer) -> None:
                _apply(reader, changer, sealer.changes(thread_id))

            report = self._each_thread(reader, work, accept_unsealed=True)
            with reader.database.transaction():
                report.has_node_cache = reader.database.has_node_cache()
            Beside(reader.database, self.selection, report).seal()
            if not self.dry_run:
                report.old_bytes_erased = reader.database.erase_old_bytes()
                report.left_to_do = reader.database.after_sealing
        return report

    def rotate(self, *, searchable: Collection[str] = ()) -> RewriteReport:
        """Reseal under the writing key, and leave the `searchable` metadata keys readable too."""

        def work(thread_id: str, report: RewriteReport, changer: Changer) -> None:
            verified, rows = _authenticate(reader, thread_id, report)
            if not report.keys:
                return
            key = rotation.key_for(reader, thread_id, verified.tenant, report, dry_run=self.dry_run)
            if searchable or report.keys.keys() != {key.id}:
                changer.apply(rotation.resealed(reader, rows, key, searchable))

        with self._reader() as reader:
            report = self._each_thread(reader, work, accept_unsealed=False)
            Beside(reader.database, self.selection, report).rotate(self.keys, dry_run=self.dry_run)
        if self.selection.is_everything and not self.dry_run:
            tenants.rewrap(self.keys, report)
        return report

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store every record as stock LangGraph reads it."""

        def work(thread_id: str, report: RewriteReport, changer: Changer) -> None:
            watch = Watch(reader.database, thread_id)
            # A new sealed checkpoint may name segments, which are about to go.
            watch.tolerates = lambda row: not claims_seal(reader.database, row)
            verified, rows = _authenticate(reader, thread_id, report)
            unsealer = ThreadUnsealer(reader, verified, rows)
            # Once it is unsealed, nothing would show that a thread was rolled back.
            if (report.keys or report.erased) and not unsealer.was_interrupted:
                witness.check(thread_id, verified)
            self.selection.check_tenants(verified.tenants)
            tenants.check_can_be_unsealed(verified)
            is_mixed = report.keys and report.counts["unsealed"]
            if is_mixed and not (accept_unsealed or unsealer.was_interrupted):
                # Once its neighbours are plain too, a planted row looks like any other.
                raise LeaveThread
            report.findings.clear()
            report.counts.clear()
            if report.keys and not report.erased:
                _apply(reader, changer, unsealer.changes(), watch)
            elif not report.erased:
                report.already_unsealed = 1

        with self._reader() as reader:
            own_witness = Application.of(self.location).witness(None)
            witness = WitnessSnapshot(own_witness, reader, self.selection.threads)
            report = self._each_thread(reader, work, accept_unsealed=accept_unsealed)
            Beside(reader.database, self.selection, report).unseal()
        return report

    @contextmanager
    def _reader(self) -> Iterator[RowReader]:
        check_rewritable(self.location)  # In a dry run too.
        with open_database(self.location, writable=not self.dry_run) as database:
            yield RowReader(database, self.keys, self.limits)

    def _each_thread(
        self, reader: RowReader, work: Work, *, accept_unsealed: bool
    ) -> RewriteReport:
        with reader.database.transaction():
            chosen = self.selection.chosen(reader, accept_unsealed=accept_unsealed)
        report = change_threads(
            reader.database, chosen, work, dry_run=self.dry_run, progress=self.progress
        )
        if not report.rows:
            reader.check_keys(report)
        return report


def _apply(
    reader: RowReader, changer: Changer, changes: Iterable[Change], watch: Watch | None = None
) -> None:
    """Seal or unseal a thread. One whose values have rows of their own cannot load halfway."""
    if reader.database.backend.layout.has_value_rows:
        changer.apply_at_once(changes, watch)
    else:
        changer.apply(changes, watch)


def _authenticate(
    reader: RowReader, thread_id: str, report: RewriteReport
) -> tuple[VerifiedThread, SecondPass]:
    rows = SecondPass(reader, thread_id)
    verified = verify_thread(reader, thread_id, report, seen=rows.keep)
    if report.counts.keys() - {"unsealed"}:
        raise LeaveThread
    return verified, rows
