"""Sealing, resealing and unsealing a store in place, one transaction for each thread."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.keyring import Keyring
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.names import spell
from sealpoint.seal import layout
from sealpoint.seal.sealer import Sealer, key_id_of
from sealpoint.stores import conversions
from sealpoint.stores.opening import Location, open_store
from sealpoint.stores.reading import RowReader, sealed_record
from sealpoint.stores.reports import MOST_LISTED, Finding, RewriteReport, ScanReport
from sealpoint.stores.rows import Busy, CheckpointRow, Progress, Row, Store
from sealpoint.stores.scan import Scanner
from sealpoint.stores.verify import check_rows
from sealpoint.text import is_utf8

_RETRY_SECONDS = 60


class NotSealed(SealpointError):
    """`seal` has found something that it should not vouch for, and has changed nothing."""

    def __init__(self, problem: str, fix: str = "", report: ScanReport | None = None) -> None:
        super().__init__(problem, fix)
        self.report = report or ScanReport()


class _LeaveThread(Exception):
    """Rolls the thread back. Its report says why."""


# Yields a thread's new rows, and adds what it finds to the report that it is given.
_Conversion = Callable[[Store, str, RewriteReport], Iterator[Row]]


@dataclass
class Rewriter:
    location: Location
    keys: Keyring
    dry_run: bool = False
    limits: Limits = DEFAULT_LIMITS
    progress: Progress | None = None
    _reader: RowReader = field(init=False)
    _sealer: Sealer = field(init=False)

    def __post_init__(self) -> None:
        self._sealer = Sealer(self.keys, limits=self.limits)
        self._reader = RowReader(self.keys, self.limits)

    def seal(
        self, *, force: bool = False, searchable: Collection[str] = (), compress: bool = False
    ) -> RewriteReport:
        """Seal every unsealed row. That vouches for whatever it holds."""

        def convert(store: Store, thread_id: str, report: RewriteReport) -> Iterator[Row]:
            # Inspected again, since the store may have changed after the scan.
            scanner = self._scanner()
            for row, contents in conversions.PlainThread(
                store, thread_id, self._reader, scanner
            ).rows():
                yield conversions.sealed(row, contents, self._sealer, shown, compress)
            if not force and (doubt := _doubt(scanner.report)):
                raise NotSealed(f"The thread now holds {doubt}")

        with open_store(self.location, writable=not self.dry_run) as store:
            scanner = self._scanner()
            found = scanner.scan(store, self.progress, accept_unsealed=True)
            # What the application keeps searchable in the rows it seals has to be so in all rows.
            shown = {*searchable, *scanner.shown_keys}
            for finding in found.findings:
                if finding.kind == "unopened" and "LANGGRAPH_AES_KEY" in finding.detail:
                    raise ConfigError(
                        finding.detail, "Set it to the key that the application uses."
                    )
            if not force and (doubt := _doubt(found)):
                raise NotSealed(
                    f"Nothing was sealed: the store holds {doubt}",
                    "Sealing would vouch for them. Look at them with `sealpoint show`, then delete "
                    "their threads, or pass --force if they are yours.",
                    found,
                )
            report = self._each_thread(store, convert)
            report.has_node_cache = store.has_node_cache()
            report.old_bytes_erased = self.dry_run or store.erase_old_bytes()
        return report

    def rotate(self, *, searchable: Collection[str] = ()) -> RewriteReport:
        """Reseal under the writing key. With `searchable`, also show those metadata keys."""

        def convert(store: Store, thread_id: str, report: RewriteReport) -> Iterator[Row]:
            self._authenticate(store, thread_id, report)
            for row in store.rows(thread_id):
                if (record := sealed_record(row)) is None:
                    continue
                is_checkpoint = isinstance(row, CheckpointRow)
                if key_id_of(record) == self.keys.writing.id and not (searchable and is_checkpoint):
                    continue
                shown = [*searchable]
                if isinstance(row, CheckpointRow):
                    shown += layout.load_plain(row.metadata)
                contents, _, was_compressed = self._reader.open(row)
                yield conversions.sealed(row, contents, self._sealer, shown, was_compressed)

        with open_store(self.location, writable=not self.dry_run) as store:
            return self._each_thread(store, convert)

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store every record as stock LangGraph reads it."""

        def convert(store: Store, thread_id: str, report: RewriteReport) -> Iterator[Row]:
            self._authenticate(store, thread_id, report)
            if not report.keys:
                report.already_unsealed = 1
            elif report.counts["unsealed"] and not accept_unsealed:
                # Once its neighbours are plain too, a planted row can no longer be told apart.
                raise _LeaveThread
            report.findings.clear()
            report.counts.clear()
            for row in store.rows(thread_id):
                if sealed_record(row) is not None:
                    yield conversions.unsealed(row, self._reader.open(row))

        with open_store(self.location, writable=not self.dry_run) as store:
            return self._each_thread(store, convert)

    def _scanner(self) -> Scanner:
        return Scanner(frozenset(), self._reader, self.limits)

    def _authenticate(self, store: Store, thread_id: str, report: RewriteReport) -> None:
        check_rows(store, store.rows(thread_id), self._reader, report)
        if report.counts.keys() - {"unsealed"}:
            raise _LeaveThread

    def _each_thread(self, store: Store, convert: _Conversion) -> RewriteReport:
        with store.transaction():
            threads = store.threads()
        total = RewriteReport()
        for done, thread_id in enumerate(threads, start=1):
            _absorb(total, self._thread(store, thread_id, convert))
            if self.progress:
                self.progress(done, len(threads))
        if not total.rows:
            self._reader.check_keys(total)
        return total

    def _thread(self, store: Store, thread_id: str, convert: _Conversion) -> RewriteReport:
        deadline = time.monotonic() + _RETRY_SECONDS
        problem = "The thread's id is not text"
        report = RewriteReport()
        while type(thread_id) is str and is_utf8(thread_id):
            report, rows = RewriteReport(), 0
            try:
                with store.transaction(write=not self.dry_run):
                    for row in convert(store, thread_id, report):
                        rows += 1
                        if not self.dry_run:
                            store.update(row)
            except Busy:
                if time.monotonic() < deadline:
                    time.sleep(random.uniform(0.01, 0.1))
                    continue
                raise ConfigError("The store stayed locked", "Run the command again.") from None
            except ConfigError:
                raise
            except SealpointError as error:
                problem = error.problem
            except _LeaveThread:
                problem = ""
            else:
                report.rows, report.threads = rows, int(rows > 0)
                return report
            break
        report.rows, report.skipped_threads = 0, 1
        if problem:
            report.counts["damaged"] += 1
            report.findings.append(Finding("damaged", problem, "", str(thread_id), "", None, None))
        return report


def _absorb(total: RewriteReport, part: RewriteReport) -> None:
    total.rows += part.rows
    total.threads += part.threads
    total.skipped_threads += part.skipped_threads
    total.already_unsealed += part.already_unsealed
    total.findings += [one for one in part.findings if total.counts[one.kind] < MOST_LISTED]
    total.counts += part.counts
    total.keys += part.keys
    total.missing_keys += part.missing_keys


def _doubt(report: ScanReport) -> str:
    """What makes rows unfit to vouch for; empty if nothing does."""
    doubts = [f"{n:,} {kind} rows" for kind, n in report.counts.items()]
    if planted := [spell(use.name) for use in report.blocked if use.suspicious]:
        doubts.append(f"names that no encoder writes ({', '.join(planted[:5])})")
    return " and ".join(doubts)
