"""`seal`, `rotate` and `unseal`, which rewrite a store in place."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sealpoint.admin import tenants
from sealpoint.admin.changes import Change, Conversion, LeaveThread, change_threads
from sealpoint.admin.reading import Opened, RowReader
from sealpoint.admin.reports import Progress, RewriteReport
from sealpoint.admin.scan import Scanner
from sealpoint.admin.sealing import ThreadSealer, check_fit_to_seal
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.threads import JudgedThread, judge_thread
from sealpoint.admin.unsealing import ThreadUnsealer
from sealpoint.backends.database import CheckpointRow
from sealpoint.backends.locations import Location, open_database
from sealpoint.codec.settings import Settings
from sealpoint.errors import UnknownKeyError, UnsealedError
from sealpoint.keys.provider import KeyProvider, tenant_finder
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import shown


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
            if not self.dry_run:
                report.old_bytes_erased = reader.database.erase_old_bytes()
                report.left_to_do = reader.database.after_sealing
        return report

    def rotate(self, *, searchable: Collection[str] = ()) -> RewriteReport:
        """Reseal under the writing key. With `searchable`, also show those metadata keys."""

        def convert(thread_id: str, report: RewriteReport) -> Iterator[Change]:
            tenant = _authenticate(reader, thread_id, report).tenant
            is_dry = self.dry_run and tenant is None
            # What is left of an erased tenant's thread must not give that tenant a new key.
            if tenant is None and report.keys and not report.erased:
                tenant = tenants.tenant_of_thread(reader, thread_id)
            key = tenants.writing_key(self.keys, tenant, dry_run=is_dry)
            for row in (
                reader.database.rows(thread_id)
                if searchable or report.keys.keys() - {key.id}
                else ()
            ):
                try:
                    opened = reader.open(row, accept_unsealed=False)
                except (UnsealedError, UnknownKeyError):
                    continue  # The judgement has reported it.
                shows_more = isinstance(row, CheckpointRow) and _show(reader, opened, searchable)
                record = opened.record
                assert record
                # A record that another tenant sealed is not handed over to this one.
                is_due = record.key.id != key.id and record.key.tenant in (None, tenant)
                if is_due or shows_more:
                    own = key if is_due else record.key
                    yield Change(
                        row, reader.sealed(row, opened, record.header, own, record.was_compressed)
                    )

        with self._reader() as reader:
            report = self._each_thread(reader, convert)
        rewrap = getattr(self.keys, "rewrap", None) if tenant_finder(self.keys) else None
        if rewrap and not self.dry_run:
            report.rewrapped_keys = rewrap()
        return report

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store every record as stock LangGraph reads it."""

        def convert(thread_id: str, report: RewriteReport) -> Iterator[Change]:
            unsealer = ThreadUnsealer(reader, thread_id, _authenticate(reader, thread_id, report))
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
            return self._each_thread(reader, convert)

    @contextmanager
    def _reader(self) -> Iterator[RowReader]:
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


def _authenticate(reader: RowReader, thread_id: str, report: RewriteReport) -> JudgedThread:
    judged = judge_thread(reader, thread_id, report)
    if report.counts.keys() - {"unsealed"}:
        raise LeaveThread
    return judged


def _show(reader: RowReader, opened: Opened, searchable: Collection[str]) -> bool:
    """Add these keys to what a checkpoint leaves readable. False if that changes nothing."""
    if not (searchable and opened.stored):
        return False
    before = opened.stored.metadata
    opened.stored.metadata = {
        **shown.shown_metadata(reader.mapping(opened.metadata), searchable),
        **before,
    }
    return len(opened.stored.metadata) > len(before)
