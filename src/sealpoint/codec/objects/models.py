"""pydantic models: stored as the fields they hold, and restored without validation."""

import copy
import functools
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any

import pydantic

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Context, Malformed, application_code, expect_each
from sealpoint.codec.objects import generics, shortcuts
from sealpoint.codec.objects.base import ObjectKind, Repair, Stored, keeping
from sealpoint.codec.objects.conform import has_serializer
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.stamps import Stamp
from sealpoint.codec.wire import Record
from sealpoint.errors import RestoreError
from sealpoint.policy.names import TypeName, spell
from sealpoint.policy.shapes import generic_parts

_SCALARS = (str, int, float, bool, bytes)
_FIX = "Pass an upgrade or a Codec for the class."
_set_attribute = object.__setattr__


class BaseModelKind(ObjectKind):
    """What pydantic's two major versions share."""

    root: str | None
    """The one field of a root model, which is stored bare, as stock stores it."""
    allows_extra: bool
    transient: dict[str, Field]
    """Fields that are kept out of dumps, and so are never stored."""
    arguments: list[Any]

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

    def places(self, record: Record) -> Iterator[tuple[Any, Any, str]]:
        return iter([(record, 2, self.root)]) if self.root else super().places(record)

    def restore_stored(self, stored: Stored, repair: Repair) -> Any:
        """Extra values are not fields, so they take no part in telling how the class changed."""
        names = expect_each(stored.notes.get("extra", []), str)
        if self.allows_extra:
            names = [name for name in names if name not in self.fields]
            stored.notes = stored.notes | {"extra": {n: stored.fields.pop(n) for n in names}}
        else:
            stored.notes = stored.notes | {"extra": {}}
        return super().restore_stored(stored, repair)

    def is_known(self, name: str) -> bool:
        return name in self.fields or name in self.transient

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        if not self.allows_extra or self.is_framework or self.root:
            return super().from_dump(payload, repair)
        fields = self.named_fields(payload)
        if self.fields.keys() <= fields.keys() or not self.upgrade:
            self._reconcile({k: v for k, v in fields.items() if self.is_known(k)}, ())
            if not self._settle(fields, repair):
                return self.construct(fields)
        return self.construct(self._upgraded(fields))

    def looks_current(self, fields: dict[str, Any]) -> bool:
        return True  # Validation will tell.

    def invalid(self, locations: list[Any]) -> RestoreError:
        for location in locations:
            if location and location[0] in self.fields:
                return self.misfit(location[0])
        return RestoreError(f"A stored {spell(self.name)} does not pass validation today", _FIX)

    def keep_scalars(self, obj: Any, stored: dict[str, Any]) -> None:
        """Undo what validators did to values that they had converted once already."""
        for name, value in stored.items():
            if type(value) in _SCALARS and type(obj.__dict__.get(name)) is type(value):
                obj.__dict__[name] = value

    def with_transient(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, field in self.transient.items():
            if name not in fields and field.default:
                with application_code("A default factory", self.cls, "Make it succeed."):
                    fields[name] = field.default(fields)
        return fields


class ModelKind(BaseModelKind):
    code = wire.PYDANTIC_V2

    def __init__(self, cls: Any, name: TypeName, context: Context) -> None:
        self.model: type[pydantic.BaseModel] = cls
        self.origin, arguments = generic_parts(cls)
        self.arguments = [generics.express(argument) for argument in arguments]
        self.root = "root" if cls.__pydantic_root_model__ else None
        self.allows_extra = cls.model_config.get("extra") == "allow"
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)
        self._infos = cls.__pydantic_fields__
        self._decorators = cls.__pydantic_decorators__
        self.transient = {n: self._field(n) for n, info in self._infos.items() if info.exclude}
        # Stock looks a parametrized model up by its whole title.
        title = name[1] + "".join(cls.__name__.partition("[")[1:]) if arguments else name[1]
        super().__init__(cls, (name[0], title), context)
        self.is_plain = not (
            self.root
            or self.transient
            or cls.__private_attributes__
            or any(
                isinstance(member, functools.cached_property)
                for parent in cls.__mro__
                for member in vars(parent).values()
            )
        )
        """Whether an instance's `__dict__` is its fields and nothing else."""
        if self.is_plain:
            self.write, self.read = shortcuts.writer(self), shortcuts.reader(self)

    def _field(self, name: str) -> Field:
        info = self._infos[name]

        def default(fields: dict[str, Any]) -> Any:
            return info.get_default(call_default_factory=True, validated_data=fields)

        return Field(
            name,
            Annotated[(info.annotation, *info.metadata)] if info.metadata else info.annotation,
            self.model,
            None if info.is_required() else default,
            bool(self.model.model_config.get("use_enum_values")),
        )

    def declared_fields(self) -> list[Field]:
        return [self._field(name) for name in self._infos if name not in self.transient]

    def mentions(self) -> Collection[type]:
        return [cls for cls in generics.listed_classes(self.cls) if cls is not self.origin]

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        held = obj.__dict__
        fields = {name: held[name] for name in self.fields if name in held}
        fields |= {name: self._dumped(obj, name) for name in awkward}
        extra = getattr(obj, "__pydantic_extra__", None) or {}
        return self.model_record(fields, extra, obj.__pydantic_fields_set__, dumped=sorted(awkward))

    def _dumped(self, obj: Any, name: str) -> Any:
        if self.root:
            return obj.model_dump(warnings=False)
        return obj.model_dump(include={name}, by_alias=False, warnings=False)[name]

    def can_do_without(self, obj: Any, name: str) -> bool:
        """A field may have a serializer and a validator that carry its value between them."""
        try:
            value, dumped = obj.__dict__[name], self._dumped(obj, name)
            twin = copy.copy(obj)
            twin.__dict__[name] = back = self._validated(obj, name, dumped)
            by_identity = value.__class__.__eq__ is object.__eq__ or type(value) in (
                list,
                dict,
                tuple,
            )
            return (
                type(back) is type(value)
                and (by_identity or bool(back == value))
                and bool(self._dumped(twin, name) == dumped)
            )
        except Exception:
            return False

    def _validated(self, obj: Any, name: str, value: Any) -> Any:
        scratch = copy.copy(obj)
        self.model.__pydantic_validator__.validate_assignment(scratch, name, value)
        return scratch.__dict__[name]

    def restore(self, record: Record, repair: Repair = Repair.NONE) -> Any:
        stamped = len(record) > 3 and type(record[3]) is bytes
        arguments = Stamp.unpack(record[3]).arguments if stamped else None
        is_generic = self.model.__pydantic_generic_metadata__["parameters"]
        if is_generic and not self.arguments and (arguments or (not stamped and "[" in record[1])):
            cls = generics.parametrized(self.origin, record[1], arguments, self.context)
            kind = self.context.kind_of(cls)
            if isinstance(kind, ModelKind) and kind is not self:
                return kind.restore(record, repair)
        return super().restore(record, repair)

    def assemble(self, stored: Stored) -> Any:
        obj: Any = object.__new__(self.model)
        extra = stored.notes.get("extra", {})
        given = {*stored.fields, *extra} - stored.unset
        fields = self.with_transient(dict(stored.fields))
        _set_attribute(obj, "__dict__", {n: fields[n] for n in self._infos if n in fields})
        _set_attribute(obj, "__pydantic_fields_set__", given)
        if not self.root:
            _set_attribute(obj, "__pydantic_extra__", extra if self.allows_extra else None)
            _set_attribute(obj, "__pydantic_private__", None)
        for name in expect_each(stored.notes.get("dumped", []), str):
            if name in self.fields:
                try:
                    obj.__dict__[name] = self._validated(obj, name, fields[name])
                except Exception:
                    raise self.misfit(name) from None
        if self.transient or self.model.__private_attributes__:
            stored_fields = {n: v for n, v in obj.__dict__.items() if n in self.fields}
            before = set(given)
            obj.__dict__.update(keeping(stored_fields, lambda: self._initialise_afresh(obj)))
            _set_attribute(obj, "__pydantic_fields_set__", before)
        return obj

    def _initialise_afresh(self, obj: Any) -> None:
        """Run the code that gives private and excluded attributes their values."""
        if self.model.__pydantic_post_init__:
            with application_code("model_post_init", self.cls, _FIX):
                obj.model_post_init(None)
        # These were written for input, and may refuse what they have already converted.
        for validator in self._decorators.model_validators.values():
            if validator.info.mode == "after":
                with suppress(Exception):
                    validator.func(obj)
        private = obj.__pydantic_private__ or {}
        empty = [n for n in self.model.__private_attributes__ if private.get(n) is None]
        if empty and self.model.__pydantic_custom_init__:
            with suppress(Exception):
                given = {self._infos[n].alias or n: v for n, v in obj.__dict__.items()}
                made = self.model(**copy.deepcopy(given)).__pydantic_private__ or {}
                private.update({name: made[name] for name in empty if name in made})

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        if self._decorators.model_serializers:
            return self._validate(payload)  # Only the model knows the form of its dump.
        if not self.root and not self.is_framework:
            names = {}
            if self.model.model_config.get("serialize_by_alias"):
                names = {info.serialization_alias: name for name, info in self._infos.items()}
            computed = self.model.model_computed_fields
            derived = {*computed, *(info.alias for info in computed.values())}
            fields = self.named_fields(payload)
            payload = {names.get(k, k): v for k, v in fields.items() if k not in derived}
        return super().from_dump(payload, repair)

    def is_serialized(self, name: str) -> bool:
        return has_serializer(self._infos[name].metadata) or any(
            name in serializer.info.fields or "*" in serializer.info.fields
            for serializer in self._decorators.field_serializers.values()
        )

    def construct(self, fields: dict[str, Any]) -> Any:
        if self.is_framework:
            try:
                return self.model(**fields)
            except Exception:
                raise Malformed from None
        literal = {
            n: v for n, v in fields.items() if n in self.fields and not self.is_serialized(n)
        }
        fields = fields | self.conformed(literal)
        if any(not field.default for field in self.transient.values()):
            # Validation cannot pass without the required field that was never stored.
            for name in literal:
                if not self.fields[name].accepts(fields[name]):
                    raise self.misfit(name)
            return self.assemble_with_defaults(fields)
        obj = self._validate(fields[self.root] if self.root else fields)
        self.keep_scalars(obj, literal)
        return obj

    def _validate(self, data: Any) -> Any:
        with application_code("Validation", self.cls, _FIX):
            try:
                if self.model.__pydantic_custom_init__ and type(data) is dict and not self.root:
                    # A custom `__init__` validates again by itself, and by alias.
                    aliases = {name: info.alias or name for name, info in self._infos.items()}
                    data = {aliases.get(name, name): value for name, value in data.items()}
                return self.model.model_validate(data, by_alias=True, by_name=True)
            except pydantic.ValidationError as error:
                raise self.invalid([problem["loc"] for problem in error.errors()]) from None
