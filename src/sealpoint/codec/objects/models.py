"""pydantic models: stored as the fields they hold, and restored without validation."""

import copy
import functools
from collections.abc import Collection
from typing import Annotated, Any

import pydantic

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Context, Malformed, application_code
from sealpoint.codec.kinds.expansion import check_expansion
from sealpoint.codec.objects import generics, shortcuts
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.hooks import hooked_fields
from sealpoint.codec.objects.models_base import BaseModelKind
from sealpoint.codec.objects.setup import is_alike, is_same, keeping
from sealpoint.codec.objects.state import ObjectState, Repair
from sealpoint.codec.signals import pass_on, tolerating
from sealpoint.codec.wire import Record
from sealpoint.policy.names import TypeName
from sealpoint.policy.shapes import is_mapped

_FIX = "Pass an upgrade or a Codec for the class."
_set_attribute = object.__setattr__


class ModelKind(BaseModelKind):
    code = wire.PYDANTIC_V2

    def __init__(self, cls: Any, name: TypeName, context: Context) -> None:
        self.model: type[pydantic.BaseModel] = cls
        self.arguments = generics.arguments_of(cls)
        self.root = "root" if cls.__pydantic_root_model__ else None
        self.allows_extra = cls.model_config.get("extra") == "allow"
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)
        self._is_mapped = is_mapped(cls)
        self._infos = cls.__pydantic_fields__
        self._decorators = cls.__pydantic_decorators__
        self.transient = {n: self._field(n) for n, info in self._infos.items() if info.exclude}
        self.dumps_fields = not self._decorators.model_serializers
        self.serialized, self._parsed = hooked_fields(cls)
        super().__init__(cls, name, context)
        hints = [info.annotation for name, info in self._infos.items() if name in self._parsed]
        self._stock_needs_dump = not self.is_framework and bool(
            self.serialized or any(generics.has_objects(hint) for hint in hints)
        )
        self.is_plain = not (
            self.root
            or self._is_mapped
            or self._stock_needs_dump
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

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        attributes, notes = obj.__dict__, {}
        if self._is_mapped:
            from sealpoint.codec.objects import mapped

            attributes, notes = mapped.loaded_values(obj, self.fields), mapped.notes_on(obj)
        fields = {name: attributes[name] for name in self.fields if name in attributes}
        fields |= {name: self._dumped(obj, name) for name in awkward if name in fields}
        extra = getattr(obj, "__pydantic_extra__", None) or {}
        extra = {k: self._dumped(obj, k) if k in awkward else v for k, v in extra.items()}
        dumped = sorted(name for name in awkward if self._validates(obj, name))
        record = self.model_record(
            fields, extra, obj.__pydantic_fields_set__, dumped=dumped, **notes
        )
        return self._with_dump(obj, record) if self._stock_needs_dump else record

    def _with_dump(self, obj: Any, record: Record) -> Record:
        """Return the record with the model's dump as its payload, which stock validates."""
        dump = record[2]
        with tolerating():
            dump = obj.model_dump(warnings=False)
        if is_same(dump, record[2]):
            return record
        notes = record[4] if len(record) > 4 else {}
        return [*self.name, dump, record[3], {**notes, "exact": record[2]}]

    def _dumped(self, obj: Any, name: str) -> Any:
        if self.root:
            return obj.model_dump(warnings=False)
        return obj.model_dump(include={name}, by_alias=False, warnings=False)[name]

    def can_do_without(self, obj: Any, name: str) -> bool:
        """Return whether a field's serializer and validator carry its value between them."""
        with tolerating():
            value, dumped = obj.__dict__[name], self._dumped(obj, name)
            twin = copy.copy(obj)
            twin.__dict__[name] = back = self._validated(obj, name, dumped)
            is_converted = not is_same(dumped, value)
            return (
                is_converted and is_alike(back, value) and bool(self._dumped(twin, name) == dumped)
            )
        return False

    def can_spare(self, obj: Any, name: str) -> bool:
        with tolerating():
            self._dumped(obj, name)
            return name in self.serialized or name in self._parsed or not self.is_framework
        return False

    def _validates(self, obj: Any, name: str) -> bool:
        with tolerating():
            self._validated(obj, name, self._dumped(obj, name))
            return True
        return False

    def _validated(self, obj: Any, name: str, value: Any) -> Any:
        self.check_may_validate()
        scratch = copy.copy(obj)
        self.model.__pydantic_validator__.validate_assignment(scratch, name, value)
        return scratch.__dict__[name]

    def assemble(self, stored: ObjectState) -> Any:
        obj: Any = object.__new__(self.model)
        extra = stored.notes.get("extra", {})
        given = {*stored.fields, *extra} - stored.unset
        fields = self.with_transient(dict(stored.fields))
        _set_attribute(obj, "__dict__", {n: fields[n] for n in self._infos if n in fields})
        _set_attribute(obj, "__pydantic_fields_set__", given)
        if not self.root:
            _set_attribute(obj, "__pydantic_extra__", extra if self.allows_extra else None)
            _set_attribute(obj, "__pydantic_private__", None)
        for name in dict.fromkeys(stored.notes.get("dumped", [])):
            if name in self.fields:
                check_expansion(fields[name])
                try:
                    obj.__dict__[name] = self._validated(obj, name, fields[name])
                except Exception as error:
                    pass_on(error)
                    raise self.misfit(name) from None
        if self.transient or self.model.__private_attributes__:
            stored_fields = {n: v for n, v in obj.__dict__.items() if n in self.fields}
            before = set(given)
            kept = keeping(extra | stored_fields, lambda: self._initialise_afresh(obj))
            obj.__dict__.update({name: kept[name] for name in stored_fields})
            if self.allows_extra:
                _set_attribute(obj, "__pydantic_extra__", {name: kept[name] for name in extra})
            _set_attribute(obj, "__pydantic_fields_set__", before)
        if self._is_mapped:
            from sealpoint.codec.objects import mapped

            mapped.attach_state(obj, stored.notes)
        return obj

    def _initialise_afresh(self, obj: Any) -> None:
        """Run the code that gives private and excluded attributes their values."""
        if self.model.__pydantic_post_init__:
            with application_code("model_post_init", self.cls, _FIX):
                obj.model_post_init(None)
        # These were written for input, and may refuse what they have already converted.
        for validator in self._decorators.model_validators.values():
            if validator.info.mode == "after":
                with tolerating():
                    validator.func(obj)
        private = obj.__pydantic_private__ or {}
        empty = [n for n in self.model.__private_attributes__ if private.get(n) is None]
        unset = [n for n in self.transient if not obj.__dict__.get(n)] if self._parsed else []
        if (unset or (empty and self.model.__pydantic_custom_init__)) and self.may_validate:
            with tolerating():
                attributes = {n: v for n, v in obj.__dict__.items() if n not in unset}
                given = {self._infos[n].alias or n: v for n, v in attributes.items()}
                twin = self.model(**copy.deepcopy(given))
                made = twin.__pydantic_private__ or {}
                private.update({name: made[name] for name in empty if name in made})
                obj.__dict__.update({name: twin.__dict__[name] for name in unset})

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        if self.is_framework:
            return self.construct(self.named_fields(payload))
        if not self.dumps_fields:
            check_expansion(payload)
            return self._validate(payload)  # Only the model knows the form of its dump.
        if not self.root:
            names = {}
            if self.model.model_config.get("serialize_by_alias"):
                names = {info.serialization_alias: name for name, info in self._infos.items()}
            computed = self.model.model_computed_fields
            derived = {*computed, *(info.alias for info in computed.values())}
            fields = self.named_fields(payload)
            payload = {names.get(k, k): v for k, v in fields.items() if k not in derived}
        try:
            return super().from_dump(payload, repair)
        except RecursionError:  # pydantic follows a long chain of children without Python's stack.
            return self._validate(payload)

    @property
    def literal_fields(self) -> Collection[str]:
        # A validator that reads input expects its children as the dicts that they were dumped as.
        nested = {n for n in self._parsed if generics.has_objects(self._infos[n].annotation)}
        return self.fields.keys() - self.serialized - nested

    def construct(self, fields: dict[str, Any]) -> Any:
        if not self.is_framework:
            return super().construct(fields)
        check_expansion(fields)
        try:
            return self.model(**fields)
        except Exception as error:
            pass_on(error)
            raise Malformed from None

    def validated(self, fields: dict[str, Any]) -> Any:
        return self._validate(fields[self.root] if self.root else fields)

    def _validate(self, data: Any) -> Any:
        self.check_may_validate()
        with application_code("Validation", self.cls, _FIX):
            if self._is_mapped:
                return self.model(**data)  # Only the constructor attaches SQLAlchemy's state.
            try:
                if self.model.__pydantic_custom_init__ and type(data) is dict and not self.root:
                    # A custom `__init__` validates again by itself, and by alias.
                    aliases = {name: info.alias or name for name, info in self._infos.items()}
                    data = {aliases.get(name, name): value for name, value in data.items()}
                validator = self.model.__pydantic_validator__
                return validator.validate_python(data, by_alias=True, by_name=True)
            except pydantic.ValidationError as error:
                raise self.invalid([problem["loc"] for problem in error.errors()]) from None
