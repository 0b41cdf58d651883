"""Listing what a store names, without building any of it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any

from sealpoint.codec import inert, tags, wire
from sealpoint.codec.kinds.base import ValueKind, malformed
from sealpoint.codec.settings import Settings, parse_entries
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError
from sealpoint.keys.keyring import Keyring
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.allowed import Call
from sealpoint.policy.derive import derive
from sealpoint.policy.names import TypeName, TypeSpec, spell, stored_spellings, without_arguments
from sealpoint.policy.safe import SAFE_CLASSES, SAFE_NAMES
from sealpoint.policy.suspicion import is_suspicious
from sealpoint.seal import layout
from sealpoint.stores.opening import Location, open_store
from sealpoint.stores.reading import Opened, RowReader, metadata_of
from sealpoint.stores.reports import ScanReport, Status, TypeUse
from sealpoint.stores.rows import CheckpointRow, Progress, Row, Store
from sealpoint.text import printable
from sealpoint.wrappers.saver import SaverWrapper

# Planted names may be without number. Past this many, the rest share one entry.
_MOST_TYPES = 50_000
_METHOD_CODES = (wire.METHOD, wire.JSON_ENVELOPE)
_ROOT_MODEL = ("pydantic.root_model", "RootModel")
_OVERFLOW: TypeName = ("?", "too many names to list")


def scan(
    store: Location,
    *,
    graph: object = None,
    allow: Iterable[TypeSpec] = (),
    keys: Keyring | None = None,
    accept_unsealed: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> ScanReport:
    """Report every type that a store names, and every row that is not as it should be.

    It opens the store read-only, builds nothing, and imports nothing that the data names.
    """
    scanner = Scanner(allowed_names(graph, allow), RowReader(keys, limits), limits)
    with open_store(store) as opened:
        return scanner.scan(opened, progress, accept_unsealed=accept_unsealed)


def allowed_names(graph: object, allow: Iterable[TypeSpec]) -> frozenset[TypeName]:
    """What a load would accept: a protected graph's own `allow=` and `renames=` count too."""
    entries: set[type | TypeName] = set(parse_entries(allow, "allow"))
    if graph is not None:
        entries.update(derive(graph).declared.classes)
        saver = getattr(graph, "checkpointer", None)
        if isinstance(saver, SaverWrapper):
            settings = saver.settings
            entries.update(settings.allowed, settings.renames, (c.cls for c in settings.codecs))
    names = {
        name
        for entry in entries
        for name in (stored_spellings(entry) if isinstance(entry, type) else [entry])
    }
    # Stock stores a nested class under its last name alone.
    return frozenset(names | {(module, name.rpartition(".")[2]) for module, name in names})


def status_of(name: TypeName, allowed: frozenset[TypeName]) -> Status:
    bare = without_arguments(name)
    if bare != name and bare not in allowed:
        # pydantic files `Crate[Pet]` under the module that first wrote it.
        bare = next((each for each in (*allowed, _ROOT_MODEL) if each[1] == bare[1]), bare)
    name = bare
    return "safe" if name in SAFE_NAMES else "allowed" if name in allowed else "blocked"


class Scanner:
    def __init__(self, allowed: frozenset[TypeName], reader: RowReader, limits: Limits) -> None:
        self.report = ScanReport()
        self.shown_keys: set[str] = set()
        """The metadata keys that sealed rows leave readable."""
        self._allowed, self._reader, self._limits = allowed, reader, limits
        self._safe_kinds = Settings(may_import=False).registry()
        self._known: dict[tuple[int, TypeName], tuple[TypeUse, Any]] = {}
        self._thread = ""
        self._calls: set[Call] = set()
        self._fault: SealpointError | None = None

    def scan(self, store: Store, progress: Progress | None, *, accept_unsealed: bool) -> ScanReport:
        report, unsealed = self.report, ScanReport()
        with store.transaction():
            for row in store.rows(progress=progress):
                report.rows += 1
                try:
                    opened = self._reader.open(row)
                except ConfigError:
                    raise
                except SealpointError as error:
                    report.add_error(error, row)
                    continue
                if opened.key_id is not None:
                    report.keys[opened.key_id] += 1
                    if isinstance(row, CheckpointRow):
                        self.shown_keys.update(layout.load_plain(row.metadata))
                elif not accept_unsealed:
                    unsealed.add("unsealed", "The row has no seal, though others do", row)
                self.inspect(row, opened)
        self._reader.check_keys(report)
        if self._reader.sealed_rows:
            report.findings += unsealed.findings
            report.counts += unsealed.counts
        return report

    def inspect(self, row: Row, opened: Opened) -> Any:
        """Note what a row names. Returns its value with a stand-in for every object."""
        if row.thread_id != self._thread:  # So that the sets of threads share one string.
            self._thread = str(row.thread_id)
        tag, data, _ = opened.contents
        value = None
        if tag == "pickle":
            self.report.add("pickle", "The row is a pickle, which can run any code", row)
        elif tag == layout.PLAIN_JSON and not isinstance(row, CheckpointRow):
            self._fault = tags.unreadable(tag)
        else:
            value = self._survey(tag, data)
        if isinstance(row, CheckpointRow) and tag != "pickle":
            metadata = self._survey(*metadata_of(row, opened))
            is_whole = type(value) is dict and "channel_versions" in value
            if not (is_whole and type(metadata) is dict):
                self._fault = self._fault or CorruptDataError("The row is not a checkpoint")
        while self._calls:
            module, name, method = self._calls.pop()
            call = f"{spell((module, name))}.{printable(method, 60)}"
            self.report.add("method-call", f"The row asks to call {call}", row)
        if self._fault:
            self.report.add("damaged", self._fault.problem, row)
        self._fault = None
        return value

    def _survey(self, tag: str, data: bytes) -> Any:
        found: list[tuple[int, Any]] = []
        value = None
        try:
            if tag == "msgpack":
                value, found = wire.survey(data, self._limits)
            elif tag == layout.PLAIN_JSON and b'"lc"' not in data and b"\\u00" not in data:
                return layout.load_plain(data)
            elif tag in ("json", layout.PLAIN_JSON):
                # Today's savers revive no envelope in metadata, but earlier ones did.
                value, nodes = inert.parse("json", data, self._limits)
                found = [(node.code, node.record) for node in nodes]
            elif not (tag in ("bytes", "bytearray") or (tag == "null" and not data)):
                raise tags.unreadable(tag)
        except SealpointError as error:
            self._fault = error
            if tag == "msgpack":
                found = [pair for pair in wire.salvage(data, self._limits) if pair[0] >= 0]
        for code, record in found:
            try:
                self._note(code, record)
            except SealpointError as error:
                self._fault = self._fault or error
        return value

    def _note(self, code: int, record: Any) -> None:
        name = inert.name_in(code, record)
        if name is None:
            return
        use, shapes = self._known.get((code, name)) or self._learn(code, name)
        use.count += 1
        use.threads.add(self._thread)
        if code == wire.NUMPY_ARRAY:
            if type(record) is not list or len(record) != 4 or record[0] in ("O", "|O", "object"):
                raise malformed(name)
        elif code in _METHOD_CODES and (method := inert.foreign_method(code, record)):
            self._calls.add((*name, method))
        elif shapes is not None and not (shapes and _has_shape(record[2], shapes)):
            raise malformed(name)
        elif len(record) > 3:
            for other in inert.other_names_in(code, record):
                use = self._use(other)
                use.count += 1
                use.threads.add(self._thread)

    def _learn(self, code: int, name: TypeName) -> tuple[TypeUse, Any]:
        """A name's entry, and the payload types that an encoder writes for it, if that is known."""
        shapes: Any = None
        if name in SAFE_CLASSES and code != wire.JSON_ENVELOPE:
            with suppress(SealpointError):
                kind = self._safe_kinds.kind_of(SAFE_CLASSES[name])
                if kind is None or kind.reader(code) is None:
                    shapes = ()
                elif isinstance(kind, ValueKind):
                    shapes = kind.form.shapes
        known = self._use(name), shapes
        if len(self._known) < _MOST_TYPES:
            self._known[code, name] = known
        return known

    def _use(self, name: TypeName) -> TypeUse:
        status, types = status_of(name, self._allowed), self.report.types
        name = without_arguments(name)
        if name not in types and len(types) >= _MOST_TYPES:
            name, status = _OVERFLOW, "blocked"
        if name not in types:
            types[name] = TypeUse(name, status, status == "blocked" and is_suspicious(name))
        elif status == "blocked":
            types[name].status = status
        return types[name]


def _has_shape(payload: Any, shapes: Container[type]) -> bool:
    """A survey has None where the payload is itself a record."""
    return payload is None or type(payload) in shapes
