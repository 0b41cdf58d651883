"""What the models of pydantic's two major versions share."""

import copy
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from typing import Any

import pydantic

from sealpoint.codec.kinds.base import Malformed, Position, application_code
from sealpoint.codec.kinds.expansion import check_expansion
from sealpoint.codec.objects import generics
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.stamps import Stamp, is_stamped
from sealpoint.codec.objects.state import ObjectState, Repair
from sealpoint.codec.signals import tolerating
from sealpoint.codec.wire import Record
from sealpoint.errors import RestoreError
from sealpoint.policy.names import spell
from sealpoint.policy.shapes import is_generic_model

_SCALARS = (str, int, float, bool, bytes)
_FIX = "Pass an upgrade or a Codec for the class."
# For each field, the value that was conformed, and its result or error.
_Tried = dict[str, tuple[Any, Any]]


class BaseModelKind(ObjectKind):
    root: str | None
    """The one field of a root model, which is stored bare, as stock stores it."""
    transient: dict[str, Field]
    """Fields that are kept out of dumps, and so are never stored."""
    arguments: list[Any]
    serialized: Collection[str] = ()
    """Fields that are dumped in a form of their own."""

    def position_inside(self, position: Position) -> Position:
        return Position.MODEL if position is Position.OPEN else super().position_inside(position)

    def stamp_for(
        self, names: Collection[str], given: Collection[str], inlined: Any = None
    ) -> bytes:
        unset = tuple(at for at, name in enumerate(sorted(names)) if name not in given)
        return Stamp(self.digests, unset, inlined or {}, self.arguments).pack()

    def model_record(
        self, fields: dict[str, Any], extra: dict[str, Any], given: set[str], **notes: Any
    ) -> Record:
        absent = [name for name in self.fields if name not in fields]
        extra = {name: value for name, value in extra.items() if name not in fields}
        stamp = self.stamp_for(fields | extra, given)
        payload = fields[self.root] if self.root else fields | extra
        return self.record(payload, stamp, absent=absent, extra=list(extra), **notes)

    def named_fields(self, payload: Any) -> dict[str, Any]:
        return {self.root: payload} if self.root else super().named_fields(payload)

    def slots(self, record: Record) -> Iterator[tuple[Any, Any, str]]:
        if not self.root:
            return super().slots(record)
        is_noted = len(record) > 4 and "exact" in record[4]
        return iter([(record[4], "exact", self.root) if is_noted else (record, 2, self.root)])

    def checked(self, stored: ObjectState) -> ObjectState:
        """Move the extra values into a note first, since they say nothing of the class."""
        names = stored.notes.get("extra", [])
        if self.allows_extra:
            names = [name for name in names if name not in self.fields]
            stored.notes = stored.notes | {"extra": {n: stored.fields.pop(n) for n in names}}
        else:
            stored.notes = stored.notes | {"extra": {}}
        return super().checked(stored)

    def is_known(self, name: str) -> bool:
        return name in self.fields or name in self.transient

    def holds_exactly(self, fields: dict[str, Any]) -> bool:
        if self.allows_extra:
            return fields.keys() >= self.fields.keys()
        return super().holds_exactly(fields)

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        check_expansion(payload)
        return super().from_dump(payload, repair)

    def looks_current(self, fields: dict[str, Any]) -> bool:
        return True  # Validation will tell.

    @cached_property
    def _takes_arguments(self) -> bool:
        return is_generic_model(self.cls) and not self.arguments

    def for_record(self, record: Record) -> ObjectKind:
        if not self._takes_arguments:
            return self
        stamped = is_stamped(record)
        arguments = Stamp.unpack(record[3]).arguments if stamped else None
        if not (arguments if stamped else "[" in record[1]):
            return self
        from sealpoint.codec.objects.parametrizing import parametrized

        kind = self.context.kind_of(parametrized(self.cls, record[1], arguments, self.context))
        return kind if isinstance(kind, BaseModelKind) else self

    def revived(self, fields: dict[str, Any], flattened: Collection[str]) -> dict[str, Any]:
        check_expansion(fields)
        with tolerating():
            # The other fields are exact, and validators may change what they are given.
            twin = self.validated(copy.deepcopy(fields))
            attributes = vars(twin) | (getattr(twin, "__pydantic_extra__", None) or {})
            return {
                name: attributes[name] for name in flattened if not _is_hollow(attributes[name])
            }
        return super().revived(fields, flattened)

    def carried_state(self, record: Record) -> ObjectState:
        if not self.root:
            raise Malformed
        return ObjectState({self.root: record[2]})

    def read_carried(self, record: Record) -> Any:
        return self.assemble(self.carried_state(record))

    def mentions(self) -> Collection[type]:
        return list(generics.listed_classes(self.cls))

    def construct(self, fields: dict[str, Any]) -> Any:
        return self._construct({}, fields)

    def retrying_construct(self) -> Callable[[dict[str, Any]], Any]:
        return partial(self._construct, {})

    def _construct(self, tried: _Tried, fields: dict[str, Any]) -> Any:
        literal = {name: fields[name] for name in self.literal_fields if name in fields}
        fields = fields | self.conformed(literal)
        try:
            obj = self.validated(fields)
        except RestoreError as error:
            failure = error
        else:
            for name, value in literal.items():
                # A validator has converted this value once already.
                is_scalar = type(value) in _SCALARS and name not in self.serialized
                if is_scalar and type(obj.__dict__.get(name)) is type(value):
                    obj.__dict__[name] = value
            return obj
        # Validators are written for input, and may refuse what they have converted already.
        fields |= {
            k: self._conform_once(tried, k, v) for k, v in fields.items() if k not in literal
        }
        if self.first_misfit(fields):
            raise failure
        extra = {name: fields.pop(name) for name in list(fields) if not self.is_known(name)}
        return self.assemble_with_defaults(fields, extra=extra)

    def _conform_once(self, tried: _Tried, name: str, value: Any) -> Any:
        """Conform a value once. Twice at each level of a chain would take exponential time."""
        if name not in tried or tried[name][0] is not value:
            try:
                tried[name] = value, self.conform(name, value)
            except RestoreError as error:
                tried[name] = value, error
        if isinstance(result := tried[name][1], RestoreError):
            raise result
        return result

    def validated(self, fields: dict[str, Any]) -> Any:
        raise NotImplementedError

    def check_may_validate(self) -> None:
        if not self.may_validate:
            problem = f"Validating a {spell(self.name)} would import what the store names"
            raise RestoreError(problem, _FIX)

    def invalid(self, locations: list[Any]) -> RestoreError:
        for location in locations:
            if location and location[0] in self.fields:
                return self.misfit(location[0])
        return RestoreError(f"A stored {spell(self.name)} does not pass validation today", _FIX)

    def with_transient(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, field in self.transient.items():
            if name not in fields and field.default:
                with application_code("A default factory", self.cls, "Make it succeed."):
                    fields[name] = field.default(fields)
        return fields


def _is_hollow(value: Any) -> bool:
    """Return whether a value has a bare `BaseModel`, which keeps none of a dict's data."""
    if type(value) in (list, tuple, dict):
        return any(map(_is_hollow, value.values() if type(value) is dict else value))
    return type(value) is pydantic.BaseModel
