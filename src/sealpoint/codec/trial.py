"""A trial load, which fails where a load would and runs none of the application's code.

It goes through the gate and the readers of a real load. Values of the safe set are built. An
object of the application's is parsed by its kind, and a stand-in takes its place. So what only
the application can refuse is not tried: a changed class, a Codec, an upgrade, and a class's own
validators and `__hash__`.
"""

import datetime as dt
import enum
import inspect
from functools import cache
from typing import Any

from sealpoint.codec import inert, wire
from sealpoint.codec.careful import contains
from sealpoint.codec.gate import Gate
from sealpoint.codec.kinds.base import Context, Kind, Malformed, malformed
from sealpoint.codec.kinds.coded import CodecKind
from sealpoint.codec.kinds.constructors import arguments_in, stock_code
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.codec.kinds.expansion import check_expansion
from sealpoint.codec.kinds.subclasses import SubclassKind
from sealpoint.codec.objects.base import ObjectKind, dump_in, envelope_fields
from sealpoint.codec.objects.records import NamedTupleKind
from sealpoint.codec.objects.stamps import Stamp, is_stamped
from sealpoint.codec.objects.state import ObjectState
from sealpoint.codec.registry import NotFound
from sealpoint.codec.signals import pass_on
from sealpoint.errors import BlockedTypeError, RestoreError, SealpointError
from sealpoint.policy.names import without_arguments
from sealpoint.policy.safe import NAME_OF_SAFE, OPTIONAL_NAMES

# Stands for a value that only the application could make. What it is a part of is not refused.
_UNKNOWN = object()
_MISSING_HOOKS = (vars(enum.Enum)["_missing_"], vars(enum.Flag)["_missing_"])


class TrialLoad:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._limits = gate, gate.registry.limits

    def load(self, tag: str, data: bytes) -> Any:
        """Return what a load would, with a stand-in for each object of the application's."""
        try:
            return inert.unpack_tagged(tag, data, self._limits, self._build)
        except SealpointError:
            raise
        except Exception as error:  # A dict's key turned out not to be hashable.
            pass_on(error)
            raise malformed(None) from None

    def _build(self, codes: list[int], records: list[Any]) -> list[Any]:
        return list(map(self._build_one, codes, records))

    def _build_one(self, code: int, record: Any) -> Any:
        try:
            return self._value_of(code, record)
        except BlockedTypeError:
            raise
        except Exception as error:
            pass_on(error)
            if isinstance(error, NotFound) or contains(record, {id(_UNKNOWN)}):
                return _UNKNOWN
            if isinstance(error, SealpointError):
                raise
        name = inert.name_in(code, record)
        raise malformed(name and without_arguments(name))

    def _value_of(self, code: int, outer: Any) -> Any:
        code, record, _ = self._gate.unwrapped(code, outer)
        name = inert.name_in(code, record)
        try:
            read = self._gate.reader(code, record, is_carried=record is not outer)
            kind = self._gate.kind(name, record) if name else None
        except RestoreError:
            return _UNKNOWN  # The class, or its Codec, is in the application and not here.
        if name is None or (kind and _is_safe(kind)):
            return read(record)
        try:
            return _stand_in(kind, code, record, self._gate.registry)
        except RestoreError:  # The class has changed.
            return _any_instance(kind.cls) if kind else _UNKNOWN


def _is_safe(kind: Kind) -> bool:
    """Return whether reading a kind's records can reach no class of the application's."""
    is_generic = getattr(kind, "root", None) is not None  # `RootModel[Order]`
    return not (kind.is_codec or is_generic) and (
        kind.cls in NAME_OF_SAFE or kind.name in OPTIONAL_NAMES
    )


def _stand_in(kind: Kind | None, code: int, record: Any, context: Context) -> Any:
    """Parse the record of a class of the application's, and return a stand-in for its instance."""
    if isinstance(kind, CodecKind):
        if code == wire.METHOD and record[3:] == wire.CODEC_MARK:
            return _UNKNOWN
        if (read := kind.earlier_reader(code)) is None:
            raise Malformed
        if kind.earlier is None:
            return _UNKNOWN
        if _is_safe(kind := kind.earlier):
            return read(record)
    if isinstance(kind, EnumKind):
        read = _HooklessEnum(kind.cls, kind.name, context).reader(code)
        return read(record) if read else _UNKNOWN
    if isinstance(kind, SubclassKind):
        return _subclass_instance(kind, code, record)
    if isinstance(kind, ObjectKind):
        _parse_object(kind, code, record)
        return _any_instance(kind.cls)
    if code == wire.METHOD:
        return dt.datetime.fromisoformat(record[2])
    arguments_in(code, record)
    return _UNKNOWN


class _HooklessEnum(EnumKind):
    """Reads an enum's records without its `_missing_` hook, which is the application's code."""

    def member_for(self, value: Any) -> enum.Enum | None:
        if inspect.getattr_static(self.cls, "_missing_") in _MISSING_HOOKS:
            return super().member_for(value)
        return next((member for member in self._members.values() if member._value_ == value), None)


def _subclass_instance(kind: SubclassKind, code: int, record: Any) -> Any:
    if code == wire.JSON_ENVELOPE:
        content = [kind.envelope_payload(record)]
    elif code == wire.CARRIED:
        content = kind.base_content(record)
    else:
        content = kind.parse(record)[0]
    if kind.base is dt.tzinfo:
        return dt.UTC
    return kind.form.load(_empty_subclass(kind.base, kind.cls.__hash__ is not None), *content)


def _parse_object(kind: ObjectKind, code: int, record: Any) -> None:
    if code == wire.CARRIED:
        kind.carried_state(record)
    elif code == wire.JSON_ENVELOPE:
        _parse_dump(kind, envelope_fields(record))
    elif code != kind.code:
        if code != stock_code(kind.cls) or is_stamped(record):
            raise RestoreError("The class has changed")
        _parse_dump(kind, record[2])
    elif is_stamped(record):
        kind, stamp = kind.for_record(record), Stamp.unpack(record[3])
        stored = kind.parse(record, stamp)
        kind.expand(stored.fields, stamp, _check)
        _check(kind, stored)
    else:
        _parse_dump(kind.for_record(record), dump_in(record))


def _check(kind: ObjectKind, stored: ObjectState) -> ObjectState:
    return kind.checked(stored)


def _parse_dump(kind: ObjectKind, payload: Any) -> None:
    if kind.dumps_fields:
        kind.named_fields(payload)
    if not isinstance(kind, NamedTupleKind):
        check_expansion(payload)


def _any_instance(cls: type) -> Any:
    if issubclass(cls, enum.Enum):
        return next(iter(cls), _UNKNOWN)
    return _empty_subclass(object, cls.__hash__ is not None)()


@cache
def _empty_subclass(base: type, is_hashable: bool) -> Any:
    return type("StandIn", (base,), {} if is_hashable else {"__hash__": None})
