"""Which undeclared objects a load may give back as plain values, and how they are written.

The writer decides, from where the object stands, since that is what decides whether stock would
have kept its class.
"""

import datetime as dt
from typing import Any

from sealpoint.codec import carriers, inexact, wire
from sealpoint.codec.kinds.base import Kind, Position, ValueKind
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.codec.kinds.subclasses import SubclassKind
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.objects.models_base import BaseModelKind
from sealpoint.codec.objects.records import NamedTupleKind
from sealpoint.codec.objects.setup import is_same
from sealpoint.codec.registry import Registry
from sealpoint.codec.wire import Record
from sealpoint.errors import EncodeError
from sealpoint.policy.names import find_loaded, spell

_SCALARS = (str, int, float, bytes)


def flattens(kind: Kind, position: Position) -> bool:
    """Return whether stock would give an instance in this position back as a plain value."""
    # Stock looks for a class under its last name, so it finds no nested or parametrized one.
    is_lost = find_loaded((kind.cls.__module__, kind.cls.__name__)) is not kind.cls
    if isinstance(kind, SubclassKind):
        if position is Position.KEY:
            return kind.base.__hash__ is not None
        is_lost |= kind.form.flattened or issubclass(kind.base, dt.datetime | dt.tzinfo)
        return is_lost or position is not Position.OPEN
    if position is Position.OPEN and not is_lost:
        return False
    if isinstance(kind, EnumKind):
        # Providers put members in messages. One that is also text or a number equals its value.
        return is_lost or position is not Position.MODEL or issubclass(kind.cls, _SCALARS)
    return isinstance(kind, NamedTupleKind if position is Position.KEY else ObjectKind)


def named_tuple_in(position: Position, fields: dict[str, Any]) -> Any:
    """Return what stock makes of a named tuple whose class it does not keep."""
    if position is Position.OPEN:
        return fields
    return (tuple if position is Position.KEY else list)(fields.values())


class CarrierKind(Kind):
    """Writes the instances of another kind in carriers. `code` is that of the first one."""

    def __init__(self, whole: Kind, position: Position, registry: Registry, first: Any) -> None:
        super().__init__(whole.cls, whole.name)
        self.whole, self._position, self._registry = whole, position, registry
        self.code = self.carry(first)[0]
        self.write = self._write

    def position_inside(self, position: Position) -> Position:
        inside = super().position_inside(position)
        return inside if inside is Position.KEY else Position.CARRIED

    def _write(self, obj: Any) -> Record:
        code, record = self.carry(obj)
        if code != self.code:
            raise TypeError  # Sends the encoder to `carry`.
        return record

    def carry(self, obj: Any) -> tuple[int, Record]:
        kind, record = self.whole, self.whole.write(obj)
        plain = self._plain(obj, record)
        if type(plain) is dict and not isinstance(kind, EnumKind):
            is_payload = plain is record[2] or is_same(plain, record[2])
            # Of two equal dicts only one is stored, and the dump may have lost a type or a digit.
            plain = record[2] if is_payload else plain
            carrier = carriers.around_dict(plain, kind.code, record, is_payload=is_payload)
            return wire.SINGLE_ARG, carrier
        base = self._registry.kind_of(type(plain))
        # Stock gets a carrier's payload, which has to be no less than from its own record.
        is_readable = isinstance(plain, (*_SCALARS, list, tuple, dt.datetime, dt.tzinfo))
        if is_readable and isinstance(base, ValueKind):
            written = base.write(plain)
            if self._is_determined(plain, written[2], record):
                return base.code, carriers.around(written, kind.name, kind.label(obj))
        is_payload = type(plain) is type(record[2]) and record[3:5] == [wire.OWN_METHOD, None]
        if isinstance(kind, SubclassKind) and is_payload:
            return kind.code, carriers.marked(record)
        raise EncodeError(f"A {spell(kind.name)} cannot be stored both whole and as plain data")

    def _plain(self, obj: Any, record: Record) -> Any:
        kind = self.whole
        if isinstance(kind, NamedTupleKind):
            return named_tuple_in(self._position, record[2])
        if isinstance(kind, BaseModelKind) and kind.root and not isinstance(obj.root, dict):
            return obj.root
        if isinstance(kind, ObjectKind):
            return inexact.dump(obj)
        is_map = isinstance(obj, dict) and type(record[2]) is dict
        return record[2] if is_map else inexact.plain_value(obj)

    def _is_determined(self, plain: Any, payload: Any, record: Record) -> bool:
        """Return whether the kind's `read_carried` gets the object back from its plain value."""
        kind = self.whole
        if isinstance(kind, SubclassKind):
            return bool(record[-1] == {})
        # The other kinds take the payload for the value, which a huge integer's is not.
        is_literal = type(plain) in _SCALARS and is_same(payload, plain)
        if not is_literal and type(plain) not in (list, tuple):
            return False
        if isinstance(kind, BaseModelKind):
            return plain is record[2] and type(plain) is not tuple and not kind.arguments
        return isinstance(kind, EnumKind) or len(record) == 4
