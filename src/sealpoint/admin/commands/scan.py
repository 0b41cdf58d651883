"""`scan`: list what a store names, and every row that a load would refuse."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sealpoint.admin.allowlists import allowlist_for, sources_of
from sealpoint.admin.application import Application, graph_of
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress, Report, ScanReport, TypeUse
from sealpoint.admin.selection import Selection, rows_of
from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.backends.database import CheckpointRow, Row, WriteRow
from sealpoint.codec import tags
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Survey, Surveyor, Use
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.names import TypeName, TypeSpec, spell
from sealpoint.seal import segments
from sealpoint.seal.checkpoints import planted_value
from sealpoint.text import printable
from sealpoint.wrappers.inner import check_shape

# Planted names may be without number. Past this many, the rest share one entry.
_MOST_TYPES = 50_000
_OVERFLOW: TypeName = ("?", "too many names to list")


def scan(
    store: Location,
    *,
    graph: object = None,
    allow: Iterable[TypeSpec] = (),
    keys: KeyProvider | None = None,
    accept_unsealed: bool = False,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> ScanReport:
    """Report every type that a store names, and every row that is not as it should be.

    It opens the store read-only, builds no class of the application's, and imports nothing that
    the data names. It takes the keys of a protected graph that has some, and asks no witness.
    """
    settings = allowlist_for(store, graph, allow, limits)
    applications = [Application.of(store), *map(_application_of, sources_of(store, graph))]
    protected = [each for each in applications if each.protection is not None]
    sealing = [each for each in protected if each.seal]
    keys = sealing[0].keys(keys) if sealing else keys
    accept_unsealed = accept_unsealed or any(each.reads_unsealed for each in sealing)
    selection = Selection.of(thread, tenant, where)
    with open_database(store) as database:
        scanner = Scanner(RowReader(database, keys, settings.limits), settings, tries_loading=True)
        scanner.needs_seals = bool(sealing) and len(sealing) == len(protected)
        scanner.lacks_keys = bool(protected) and not sealing
        return scanner.scan(selection, progress, accept_unsealed=accept_unsealed)


def _application_of(source: object) -> Application:
    """Return the settings of a graph's or a saver's own wrapper. A hosted graph has none."""
    graph = graph_of(source)
    return Application.of(graph.checkpointer if graph else source)


def _can_be_sorted(row: WriteRow) -> bool:
    """Return whether a saver can put a write in order among those of its checkpoint."""
    return isinstance(row.slot, int) and isinstance(row.task_path, str)


class Scanner:
    def __init__(
        self, reader: RowReader, settings: Settings, *, tries_loading: bool = False
    ) -> None:
        self.report = ScanReport()
        self.needs_seals = False
        """Whether the application refuses a plain row, even in a store with no sealed one."""
        self.lacks_keys = False
        """Whether the application has no keys, and so refuses a sealed row."""
        self.cleartext_keys: set[str] = set()
        """The metadata keys that sealed rows leave readable."""
        self.has_suspicious_name = False
        self._reader, self._trusts = reader, settings.trusts
        self._surveyor = Surveyor(settings, tries_loading=tries_loading)
        self._tries_loading = tries_loading
        self._thread = ""

    def scan(
        self, selection: Selection, progress: Progress | None, *, accept_unsealed: bool
    ) -> ScanReport:
        database, report, unsealed = self._reader.database, self.report, ScanReport()
        why = "the graph has keys" if self.needs_seals else "others do"

        def see(row: Row, opened: Opened | None = None) -> None:
            opened = self.see(row, opened)
            if opened and not opened.record and not accept_unsealed:
                unsealed.add("unsealed", f"The row has no seal, though {why}", row)
            elif opened and opened.record and self.lacks_keys:
                report.add("unopened", "The row is sealed, and the graph has no keys", row)

        with database.transaction():
            chosen = selection.chosen(self._reader, accept_unsealed=accept_unsealed, in_doubt=True)
            threads = rows_of(database, chosen, progress, are_all=selection.is_everything)
            for thread_id, rows in threads:
                if self._tries_loading and self._reader.keys:
                    self._verify(thread_id, rows, see)
                else:
                    for row in rows:
                        see(row)
            report.has_node_cache = database.has_node_cache()
        self._reader.check_keys(report)
        if self._reader.sealed_rows or self.needs_seals:
            report.absorb(unsealed)
        return report

    def _verify(
        self, thread_id: str, rows: Iterable[Row], see: Callable[[Row, Opened | None], None]
    ) -> None:
        """See a thread's rows. If each passes alone, report what a load would miss between them."""
        faults, found_before = Report(), self.report.counts.total()
        verify_thread(self._reader, thread_id, faults, accept_unsealed=True, rows=rows, seen=see)
        if self.report.counts.total() == found_before:
            for finding in faults.findings:
                self.report.add_finding(finding)

    def see(self, row: Row, opened: Opened | None = None) -> Opened | None:
        """Inspect a row, and open it first if need be. Whatever is wrong goes in the report."""
        self.report.rows += 1
        try:
            opened = opened or self._reader.open(row, accept_unsealed=True)
            if opened.record and opened.stored:
                self.cleartext_keys.update(opened.stored.metadata)
                if planted := opened.stored.values.keys() - opened.record.header.channels:
                    raise planted_value().locate(channel=min(planted))
        except ConfigError:
            raise
        except SealpointError as error:
            self.report.add_error(error, row)
            return None
        if opened.record:
            self.report.keys[opened.record.key.id] += 1
        self.inspect(row, opened)
        return opened

    def inspect(self, row: Row, opened: Opened) -> Any:
        """Note what a row names. Returns its value, with None for every object."""
        if row.thread_id != self._thread:  # So that the sets of threads share one string.
            self._thread = row.thread_id
        body, record = opened.body, opened.record
        trusted = bool(self._trusts and record and record.header.trusted)
        is_checkpoint = isinstance(row, CheckpointRow)
        if record and body.tag == segments.TAG:
            found = [self._survey_segment(body.data, trusted)]
        elif body.tag == tags.PLAIN_JSON and not (
            is_checkpoint and (record or self._reader.database.backend.json_checkpoint)
        ):
            found = [Survey(fault=tags.unreadable(body.tag))]
        else:
            found = [self._surveyor.survey(*body, trusted=trusted)]
        value = found[0].value
        if isinstance(row, WriteRow) and not _can_be_sorted(row):
            found.append(Survey(fault=CorruptDataError("A write's index or task path is damaged")))
        if is_checkpoint and not found[0].is_pickle:
            found.append(self._surveyor.survey(*opened.metadata, trusted=trusted))
            if not self._is_checkpoint(opened, found[0], found[1], trusted):
                found.append(Survey(fault=not_a_checkpoint()))
            for segment in record.header.segments.values() if record else ():
                found.append(self._survey_segment(segment, trusted))
        self._note(row, found)
        return value

    def _is_checkpoint(self, opened: Opened, body: Survey, metadata: Survey, trusted: bool) -> bool:
        """Return whether a load would take a row's body and metadata for a checkpoint's."""
        if type(body.value) is not dict or type(metadata.value) is not dict:
            return False
        if not self._tries_loading:
            return "channel_versions" in body.value
        has_value_rows = opened.record or self._reader.database.backend.layout.has_value_rows
        added: dict[str, Any] = {"channel_values": {}} if has_value_rows else {}
        with suppress(SealpointError):
            check_shape(added | body.value, {})
            return True
        if not body.is_clean:
            return True  # It is reported already, and a load would not get this far.
        with suppress(SealpointError):  # A table may be a record, such as a `defaultdict`.
            check_shape(added | self._surveyor.trial_value(*opened.body, trusted=trusted), {})
            return True
        return False

    def _survey_segment(self, segment: bytes, trusted: bool) -> Survey:
        """Inspect a segment where it is stored, so once, however many checkpoints share it."""
        try:
            return self._surveyor.survey("msgpack", segments.as_list(segment), trusted=trusted)
        except SealpointError as error:
            return Survey(fault=error)

    def _note(self, row: Row, found: list[Survey]) -> None:
        fault = None
        for survey in found:
            if survey.uses:
                self._count(survey.uses)
            if survey.is_pickle:
                self.report.add("pickle", "The row is a pickle, which can run any code", row)
            for module, name, method in sorted(survey.calls) if survey.calls else ():
                call = f"{spell((module, name))}.{printable(method, 60)}"
                self.report.add("method-call", f"The row asks to call {call}", row)
            fault = fault or survey.fault
        if fault:
            self.report.add("damaged", fault.problem, row)

    def _count(self, uses: list[Use]) -> None:
        types, thread_id = self.report.types, self._thread
        for name, status, is_suspicious in uses:
            if (known := types.get(name)) is None:
                if len(types) >= _MOST_TYPES:
                    name, status, is_suspicious = _OVERFLOW, "blocked", True
                known = types.setdefault(name, TypeUse(name, status, is_suspicious))
            if status == "blocked":
                known.status, known.suspicious = status, is_suspicious
                self.has_suspicious_name |= is_suspicious
            known.count += 1
            known.threads.add(thread_id)
