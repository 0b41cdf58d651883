"""What a load would make of a record, found without running or importing the application's code."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from ormsgpack import Ext, packb

from sealpoint.codec import inert, skimming, tags, wire
from sealpoint.codec.gate import Gate
from sealpoint.codec.kinds.base import ANY_SHAPE, malformed
from sealpoint.codec.settings import Settings
from sealpoint.codec.signals import pass_on
from sealpoint.codec.trial import TrialLoad
from sealpoint.errors import BlockedTypeError, RestoreError, SealpointError
from sealpoint.limits import Limits
from sealpoint.policy.allowed import Call
from sealpoint.policy.names import TypeName, without_arguments
from sealpoint.policy.safe import SAFE_NAMES
from sealpoint.policy.suspicion import is_suspicious

Status: TypeAlias = Literal["safe", "allowed", "blocked"]
Use: TypeAlias = tuple[TypeName, Status, bool]
"""A name without its type arguments, its status, and whether it is blocked and suspicious."""

# Planted names may be without number.
_MOST_REMEMBERED = 50_000
_MOST_REMEMBERED_BYTES, _BYTES_OF_AN_ENTRY = 16 * 1024 * 1024, 300


@dataclass(slots=True)
class Survey:
    value: Any = None
    """The stored value, with None or a `Node` for every object."""
    uses: list[Use] = field(default_factory=list)
    calls: set[Call] = field(default_factory=set)
    """The methods that it asks for and no encoder writes."""
    fault: SealpointError | None = None
    is_pickle: bool = False

    @property
    def is_clean(self) -> bool:
        is_blocked = any(status == "blocked" for _, status, _ in self.uses)
        return not (is_blocked or self.calls or self.fault or self.is_pickle)


class Surveyor:
    """Inspects records through the gate of a load that enforces these settings.

    With `tries_loading`, a record whose names are all allowed also gets a `TrialLoad`.
    """

    def __init__(self, settings: Settings, *, tries_loading: bool = True) -> None:
        self._settings = replace(settings.strict(), may_import=False, upgrades={})
        self._tries_loading = tries_loading
        self._inspectors: dict[tuple[bool, bool], _Inspector] = {}

    def status(self, name: TypeName) -> Status:
        return self._inspector(is_json=False, trusted=False).use(name)[1]

    def survey(self, tag: str, data: bytes, *, trusted: bool = False) -> Survey:
        """Inspect one record. `trusted` is for one that was sealed under `trust_sealed`."""
        if tag == "pickle":
            return Survey(is_pickle=True)
        inspector = self._inspector(is_json=tag != "msgpack", trusted=trusted)
        if tag == "msgpack" and (survey := inspector.survey_by_record(data)):
            return survey
        return inspector.survey(tag, data, self._settings.limits)

    def trial_value(self, tag: str, data: bytes, *, trusted: bool = False) -> Any:
        """Return a record's value as a `TrialLoad` makes it. Raises what a load would."""
        return self._inspector(is_json=tag != "msgpack", trusted=trusted).trial.load(tag, data)

    def _inspector(self, *, is_json: bool, trusted: bool) -> "_Inspector":
        if (is_json, trusted) not in self._inspectors:
            registry = replace(self._settings, trusts=trusted).registry(for_json=is_json)
            gate = Gate(registry, logs=False)
            self._inspectors[is_json, trusted] = _Inspector(gate, self._tries_loading)
        return self._inspectors[is_json, trusted]


class _Inspector:
    """Remembers the gate's answer for each sort of record, since a store repeats a few of them."""

    def __init__(self, gate: Gate, tries_loading: bool) -> None:
        self._gate, self.trial = gate, TrialLoad(gate)
        self._tries_loading = tries_loading
        self._known: dict[Any, tuple[list[Use], Container[type]]] = {}
        self._clean: dict[tuple[int, bytes], list[Use]] = {}
        self._clean_bytes = 0
        self._inner_limits = _inner_limits(gate.registry.limits)

    def survey_by_record(self, data: bytes) -> Survey | None:
        """Return a clean survey made from those of its outermost records; None if it is not clean.

        A thread's checkpoints repeat most of their records, so each is inspected only once.
        """
        if not (self._inner_limits and (outer := skimming.outer_records(data, self._inner_limits))):
            return None
        survey = Survey(outer[0])
        for record in outer[1]:
            if (uses := self._clean.get(record)) is None:
                alone = self.survey("msgpack", packb(Ext(*record)), self._inner_limits)
                if not alone.is_clean:
                    return None
                self._remember(record, uses := alone.uses)
            survey.uses += uses
        return survey

    def _remember(self, record: tuple[int, bytes], uses: list[Use]) -> None:
        if self._clean_bytes > _MOST_REMEMBERED_BYTES:
            self._clean, self._clean_bytes = {}, 0
        self._clean[record] = uses
        self._clean_bytes += len(record[1]) + _BYTES_OF_AN_ENTRY

    def survey(self, tag: str, data: bytes, limits: Limits) -> Survey:
        survey = Survey()
        found: list[tuple[int, Any]] = []
        try:
            if tag == "msgpack":
                survey.value, found = skimming.skim(data, limits)
            else:
                # Today's savers revive no envelope in metadata, but earlier ones did.
                could_name = tag == tags.PLAIN_JSON and (b'"lc"' in data or b"\\u00" in data)
                survey.value, nodes = inert.parse("json" if could_name else tag, data, limits)
                found = [(node.code, node.record) for node in nodes]
        except SealpointError as error:
            survey.fault = error
            if tag == "msgpack":
                found = [pair for pair in skimming.salvage(data, limits) if pair[0] >= 0]
        self._note_all(found, survey)
        if found and self._tries_loading and survey.is_clean:
            self._try_loading(tag, data, survey)
        return survey

    def _try_loading(self, tag: str, data: bytes, survey: Survey) -> None:
        try:
            self.trial.load(tag, data)
        except BlockedTypeError as error:  # A name that is put together from other records.
            survey.uses += [(name, "blocked", is_suspicious(name)) for name in error.types]
            survey.calls |= error.calls
        except SealpointError as error:
            survey.fault = error

    def _note_all(self, found: list[tuple[int, Any]], survey: Survey) -> None:
        for code, record in found:
            try:
                self._note(code, record, survey)
            except SealpointError as error:
                survey.fault = survey.fault or error
            except Exception as error:  # As in a load, which may trip over a class's own code.
                pass_on(error)
                survey.fault = survey.fault or malformed(None)

    def _note(self, code: int, record: Any, survey: Survey) -> None:
        sort = inert.sort_of(code, record)
        if known := self._known.get(sort):
            uses, shapes = known
            survey.uses += uses
        else:
            stored = record
            code, record, _ = self._gate.unwrapped(code, record)
            if (name := inert.name_in(code, record)) is None:
                return
            start = len(survey.uses)
            is_imported = record is stored and code != wire.METHOD
            survey.uses.append(self.use(name, is_imported_by_stock=is_imported))
            shapes = self._note_details(name, code, record, survey)
            if sort and not survey.calls and len(self._known) < _MOST_REMEMBERED:
                self._known[sort] = survey.uses[start:], shapes
        if code == wire.NUMPY_ARRAY:
            if type(record) is not list or len(record) != 4 or record[0] in ("O", "|O", "object"):
                raise malformed(inert.name_in(code, record))
        # There is None where the payload is itself a record.
        elif record[2] is not None and type(record[2]) not in shapes:
            raise malformed(inert.name_in(code, record))

    def _note_details(
        self, name: TypeName, code: int, record: Any, survey: Survey
    ) -> Container[type]:
        """Note a record's other names and its calls. Return its payload's possible types."""
        first = len(survey.uses) - 1
        survey.uses += map(self.use, inert.other_names_in(code, record))
        try:
            self._gate.reader(code, record)
            kind = self._gate.kind(name, record)
        except BlockedTypeError as error:
            survey.calls |= error.calls
            if error.types and survey.uses[first][1] != "blocked":
                survey.uses[first] = without_arguments(name), "blocked", is_suspicious(name)
        except RestoreError:
            pass  # The class, or its Codec, is in the application and not in this process.
        else:
            return kind.shapes if kind and kind.code == code else ANY_SHAPE
        return ANY_SHAPE

    def use(self, name: TypeName, *, is_imported_by_stock: bool = False) -> Use:
        registry = self._gate.registry
        allowlist, bare = registry.allowlist, without_arguments(name)
        # A load ignores the module of `Crate[Pet]`, but stock would import it.
        is_stray = is_imported_by_stock and bare != name and not allowlist.knows_module(name[0])
        if (is_stray and not registry.trusts) or not registry.admits(name):
            return bare, "blocked", is_suspicious(bare)
        origin = allowlist.origin(name)
        return origin, "safe" if origin in SAFE_NAMES else "allowed", False


def _inner_limits(limits: Limits) -> Limits | None:
    """Return limits under which a record is within `limits` wherever in a value it stands."""
    levels = min(3, limits.max_record_depth, limits.max_depth // wire.READ_DEPTH - 1)
    return replace(limits, max_record_depth=levels) if levels > 0 else None
