"""`seal`, `rotate` and `unseal`, which rewrite a store in place."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sealpoint.admin.changes import Change, Conversion, LeaveThread, change_threads
from sealpoint.admin.commands.rewrite import rotation
from sealpoint.admin.commands.rewrite.sealing import ThreadSealer, check_fit_to_seal
from sealpoint.admin.commands.rewrite.unsealing import ThreadUnsealer
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.items.stores import Beside
from sealpoint.admin.opening import Location, check_rewritable, open_database
from sealpoint.admin.reports import Progress, RewriteReport
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.rereading import SecondPass
from sealpoint.admin.thread.verification import VerifiedThread, verify_thread
from sealpoint.codec.settings import Settings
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
        """Seal every unsealed row. That vouches for whatever it holds."""
        with self._reader() as reader:
            scanner = Scanner(reader, Settings(limits=self.limits))
            scanner.scan(self.selection, self.progress, accept_unsealed=True)
            reader.check_has_cipher()
            if not force:
                check_fit_to_seal(scanner, "Nothing was sealed: the store")
            # What the application keeps searchable in the rows it seals has to be so in all rows.
            sealer = ThreadSealer(
                reader, {*searchable, *scanner.shown_keys}, compress, force, self.dry_run
            )
            report = self._each_thread(reader, lambda thread_id, _: sealer.changes(thread_id))
            with reader.database.transaction():
                report.has_node_cache = reader.database.has_node_cache()
            Beside(reader.database, self.selection, report).seal()
            if not self.dry_run:
                report.old_bytes_erased = reader.database.erase_old_bytes()
                report.left_to_do = reader.database.after_sealing
        return report

    def rotate(self, *, searchable: Collection[str] = ()) -> RewriteReport:
        """Reseal under the writing key. With `searchable`, also show those metadata keys."""

        def convert(thread_id: str, report: RewriteReport) -> Iterator[Change]:
            verified, rows = _authenticate(reader, thread_id, report)
            if report.keys:
                key = rotation.key_for(
                    reader, thread_id, verified.tenant, report, dry_run=self.dry_run
                )
                if searchable or report.keys.keys() != {key.id}:
                    yield from rotation.resealed(reader, rows, key, searchable)

        with self._reader() as reader:
            report = self._each_thread(reader, convert)
            Beside(reader.database, self.selection, report).rotate(self.keys, dry_run=self.dry_run)
        if self.selection.is_everything and not self.dry_run:
            tenants.rewrap(self.keys, report)
        return report

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store every record as stock LangGraph reads it."""

        def convert(thread_id: str, report: RewriteReport) -> Iterator[Change]:
            unsealer = ThreadUnsealer(reader, thread_id, *_authenticate(reader, thread_id, report))
            is_mixed = report.keys and report.counts["unsealed"]
            if is_mixed and not (accept_unsealed or unsealer.was_interrupted):
                # Once its neighbours are plain too, a planted row can no longer be told apart.
                raise LeaveThread
            report.findings.clear()
            report.counts.clear()
            if not report.erased:
                report.already_unsealed = int(not report.keys)
                yield from unsealer.changes() if report.keys else ()

        with self._reader() as reader:
            report = self._each_thread(reader, convert)
            Beside(reader.database, self.selection, report).unseal()
        return report

    @contextmanager
    def _reader(self) -> Iterator[RowReader]:
        check_rewritable(self.location)  # In a dry run too.
        with open_database(self.location, writable=not self.dry_run) as database:
            yield RowReader(database, self.keys, self.limits)

    def _each_thread(self, reader: RowReader, convert: Conversion) -> RewriteReport:
        with reader.database.transaction():
            chosen = self.selection.chosen(reader)
        report = change_threads(
            reader.database, chosen, convert, dry_run=self.dry_run, progress=self.progress
        )
        if not report.rows:
            reader.check_keys(report)
        return report


def _authenticate(
    reader: RowReader, thread_id: str, report: RewriteReport
) -> tuple[VerifiedThread, SecondPass]:
    rows = SecondPass(reader, thread_id)
    verified = verify_thread(reader, thread_id, report, seen=rows.keep)
    if report.counts.keys() - {"unsealed"}:
        raise LeaveThread
    return verified, rows
