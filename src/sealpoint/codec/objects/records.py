"""Dataclasses and named tuples."""

import copy
import dataclasses
import inspect
import types
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from pydantic.fields import FieldInfo

from sealpoint._langgraph import constructor_arguments
from sealpoint.codec import wire
from sealpoint.codec.kinds.attributes import Attributes
from sealpoint.codec.kinds.base import Context, Malformed, application_code, expect
from sealpoint.codec.kinds.expansion import check_expansion
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.setup import is_same, keeping
from sealpoint.codec.objects.stamps import Stamp
from sealpoint.codec.objects.state import ObjectState
from sealpoint.codec.signals import tolerating
from sealpoint.codec.wire import Record
from sealpoint.policy import hints
from sealpoint.policy.names import TypeName
from sealpoint.signatures import signature_of

_FIX = "Pass an upgrade or a Codec for the class."
_set_attribute = object.__setattr__


class _RecordKind(ObjectKind):
    code = wire.KEYWORDS
    shapes = (dict,)

    def __init__(self, cls: type, name: TypeName, context: Context) -> None:
        self._hints = {name: (hint, owner) for name, hint, owner in hints.field_hints(cls)}
        super().__init__(cls, name, context)
        self.stamp = Stamp(self.digests).pack()
        self.attributes = Attributes(cls)

    def field(self, name: str, default: Callable[[dict[str, Any]], Any] | None) -> Field:
        return Field(name, *self._hints.get(name, (Any, self.cls)), default)


class DataclassKind(_RecordKind):
    def __init__(self, cls: Any, name: TypeName, context: Context) -> None:
        super().__init__(cls, name, context)
        self._init_fields = [field.name for field in dataclasses.fields(cls) if field.init]
        members = {name: inspect.getattr_static(cls, name, None) for name in self.fields}
        self._managed = {
            name
            for name, member in members.items()
            if inspect.isdatadescriptor(member) and type(member) is not types.MemberDescriptorType
        }
        self._new: Any = BaseException.__new__ if issubclass(cls, BaseException) else object.__new__
        self._is_v1 = hasattr(cls, "__pydantic_run_validation__")
        if (
            cls.__dictoffset__
            and not self._is_v1
            and not any(map(inspect.isdatadescriptor, members.values()))
        ):
            self._add_shortcuts()

    def declared_fields(self) -> list[Field]:
        fields = dataclasses.fields(self.cls)
        return [self.field(field.name, _dataclass_default(field)) for field in fields]

    def _add_shortcuts(self) -> None:
        """Add a quick writer and reader for an instance whose `__dict__` is exactly its fields."""
        cls, (module, title), stamp = self.cls, self.name, self.stamp
        names, new = self.fields.keys(), self._new

        def write(obj: Any) -> Record:
            fields = obj.__dict__
            if fields.keys() == names:
                return [module, title, fields, stamp]
            return self.write_fully(obj)

        def read(record: Record) -> Any:
            if len(record) == 4 and record[3] == stamp and record[2].keys() == names:
                obj: Any = new(cls)
                _set_attribute(obj, "__dict__", record[2])
                return obj
            return self.restore(record)

        self.write, self.read = write, read

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        fields = {}
        for name in self.fields:
            with suppress(AttributeError):
                fields[name] = getattr(obj, name)
        return self.record(
            fields,
            self.stamp,
            absent=[name for name in self.fields if name not in fields],
            attributes=self.attributes.read(obj, {*self.fields, *awkward} - self._managed),
            afresh=sorted(awkward) if awkward and self._can_set_up(obj) else [],
        )

    def _can_set_up(self, obj: Any) -> bool:
        post_init = getattr(obj, "__post_init__", None)
        return post_init is not None and not signature_of(post_init).parameters

    def can_spare(self, obj: Any, name: str) -> bool:
        return name not in self.fields

    def can_do_without(self, obj: Any, name: str) -> bool:
        """Return whether it is a private lock or client that `__post_init__` can make again."""
        if name in self.fields or not name.startswith("_"):
            return False
        return self.context.kind_of(type(getattr(obj, name))) is None and self._can_set_up(obj)

    def assemble(self, stored: ObjectState) -> Any:
        obj = self._new(self.cls)
        if self._is_v1:
            _set_attribute(obj, "__pydantic_initialised__", True)
        attributes = stored.notes.get("attributes", {})
        self._set(obj, stored.fields, attributes)
        if stored.notes.get("afresh"):
            with application_code("__post_init__", self.cls, _FIX):
                kept = keeping(attributes | stored.fields, obj.__post_init__)
            fields = {name: kept[name] for name in stored.fields}
            self._set(
                obj, fields, {n: v if n in fields else kept[n] for n, v in attributes.items()}
            )
        return obj

    def _set(self, obj: Any, fields: dict[str, Any], attributes: dict[str, Any]) -> None:
        self.attributes.assign(obj, attributes)
        for name, value in fields.items():
            if name not in self._managed:
                _set_attribute(obj, name, value)
        # A property or descriptor most often keeps its value in the attributes.
        for name in self._managed & fields.keys():
            with application_code("A property", self.cls, _FIX):
                if not is_same(getattr(obj, name, ...), fields[name]):
                    _set_attribute(obj, name, fields[name])
                if not is_same(getattr(obj, name), fields[name]):
                    raise self.misfit(name)

    def construct(self, fields: dict[str, Any]) -> Any:
        if self.is_framework:
            return self.cls(**constructor_arguments(self.cls, fields))
        check_expansion(fields)
        fields = self.conformed(fields)
        # A plain dataclass never held its values to their annotations, so nothing can be told.
        is_validated = self._is_v1 or hasattr(self.cls, "__pydantic_validator__")
        if is_validated and (name := self.first_misfit(fields)):
            raise self.misfit(name)
        made = []

        def initialise() -> None:
            # For the attributes that stock left out. The fields have been through it already,
            # so it may well refuse them.
            with tolerating():
                made.append(self.cls(**{k: fields[k] for k in self._init_fields if k in fields}))

        if self.may_validate or not is_validated:
            fields = keeping(fields, initialise)
        if made:
            self._set(made[0], {k: v for k, v in fields.items() if k not in self._managed}, {})
            return made[0]
        return self.assemble_with_defaults(fields)


def _dataclass_default(field: "dataclasses.Field[Any]") -> Callable[[dict[str, Any]], Any] | None:
    default, factory = field.default, field.default_factory
    if isinstance(default, FieldInfo):  # In a pydantic dataclass.
        if default.is_required():
            return None
        return lambda fields: default.get_default(call_default_factory=True, validated_data=fields)
    if factory is not dataclasses.MISSING:
        return lambda _: factory()
    return None if default is dataclasses.MISSING else lambda _: default


class NamedTupleKind(_RecordKind):
    def declared_fields(self) -> list[Field]:
        cls: Any = self.cls
        defaults = getattr(cls, "_field_defaults", {})

        def default(name: str) -> Callable[[dict[str, Any]], Any] | None:
            return (lambda _: copy.copy(defaults[name])) if name in defaults else None

        return [self.field(name, default(name)) for name in cls._fields]

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        fields = dict(zip(self.fields, tuple.__iter__(obj), strict=True))
        return self.record(fields, self.stamp, attributes=self.attributes.read(obj, ()))

    def assemble(self, stored: ObjectState) -> Any:
        obj: Any = tuple.__new__(self.cls, [stored.fields[name] for name in self.fields])
        self.attributes.assign(obj, stored.notes.get("attributes", {}))
        return obj

    def construct(self, fields: dict[str, Any]) -> Any:
        return self.assemble_with_defaults(self.conformed(fields))

    def label(self, obj: Any) -> str:
        return ",".join(self.fields)

    def checked(self, stored: ObjectState) -> ObjectState:
        if stored.absent:
            raise Malformed
        return super().checked(stored)

    def carried_state(self, record: Record) -> ObjectState:
        names = expect(record[3], str).split(",") if len(record) > 3 else self.fields
        return ObjectState(dict(zip(names, expect(record[2], list), strict=True)))

    def read_carried(self, record: Record) -> Any:
        stored = self.carried_state(record)
        if self.upgrade or not self.holds_exactly(stored.fields):
            from sealpoint.codec.objects.changes import migrate

            stored = migrate(self, stored)
        return self.assemble(stored)
