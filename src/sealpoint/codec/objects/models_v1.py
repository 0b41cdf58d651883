"""Models of `pydantic.v1`."""

import copy
from collections.abc import Collection
from typing import Any, Optional

import pydantic.v1

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Context, Malformed, application_code
from sealpoint.codec.objects import generics
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.models_base import BaseModelKind
from sealpoint.codec.objects.state import ObjectState, Repair
from sealpoint.codec.signals import tolerating
from sealpoint.codec.wire import Record
from sealpoint.policy.names import TypeName


class ModelV1Kind(BaseModelKind):
    code = wire.PYDANTIC_V1

    def __init__(self, cls: Any, name: TypeName, context: Context) -> None:
        self.model: type[pydantic.v1.BaseModel] = cls
        self.root = None  # Stock stores `__root__` as a field like any other.
        self.arguments = generics.arguments_of(cls)
        self.allows_extra = cls.__config__.extra == "allow"
        self.dumps_fields = not cls.__custom_root_type__
        excluded = cls.__exclude_fields__ or {}
        self.transient = {n: self._field(n) for n in excluded if excluded[n] in (True, ...)}
        super().__init__(cls, name, context)

    def _field(self, name: str) -> Field:
        info = self.model.__fields__[name]
        return Field(
            name,
            Optional[info.outer_type_] if info.allow_none else info.outer_type_,  # noqa: UP045
            self.model,
            None if info.required else lambda _: info.get_default(),
            self.model.__config__.use_enum_values,
        )

    def declared_fields(self) -> list[Field]:
        return [self._field(name) for name in self.model.__fields__ if name not in self.transient]

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        attributes = obj.__dict__
        fields = {name: attributes[name] for name in self.fields if name in attributes}
        extra = {k: v for k, v in attributes.items() if self.allows_extra and not self.is_known(k)}
        return self.model_record(fields, extra, obj.__fields_set__)

    def checked(self, stored: ObjectState) -> ObjectState:
        stored = super().checked(stored)
        if any(name.startswith("__") for name in stored.notes["extra"]):
            raise Malformed
        return stored

    def assemble(self, stored: ObjectState) -> Any:
        obj: Any = object.__new__(self.model)
        extra = stored.notes.get("extra", {})
        object.__setattr__(obj, "__dict__", self.with_transient(dict(stored.fields)) | extra)
        object.__setattr__(obj, "__fields_set__", {*stored.fields, *extra} - stored.unset)
        obj._init_private_attributes()
        if self.transient or self.model.__private_attributes__:
            self._initialise_afresh(obj, stored.fields)
        return obj

    def _initialise_afresh(self, obj: Any, fields: dict[str, Any]) -> None:
        """Take private and excluded attributes from a twin that the class's own code has made."""
        with tolerating():
            self.check_may_validate()
            twin = self.model(**self._by_alias(copy.deepcopy(fields)))
            obj.__dict__.update({name: twin.__dict__[name] for name in self.transient})
            for name in self.model.__private_attributes__:
                if hasattr(twin, name):
                    object.__setattr__(obj, name, getattr(twin, name))

    def _by_alias(self, fields: dict[str, Any]) -> dict[str, Any]:
        infos = self.model.__fields__
        return {infos[k].alias if k in infos else k: value for k, value in fields.items()}

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        # Inside another model's dump, a root model is its bare value.
        is_wrapped = type(payload) is dict and list(payload) == ["__root__"]
        is_bare = self.model.__custom_root_type__ and not is_wrapped
        return super().from_dump({"__root__": payload} if is_bare else payload, repair)

    def validated(self, fields: dict[str, Any]) -> Any:
        self.check_may_validate()
        with application_code("Validation", self.cls, "Pass an upgrade for the class."):
            try:
                return self.model(**self._by_alias(fields))
            except pydantic.v1.ValidationError as error:
                raise self.invalid([problem["loc"] for problem in error.errors()]) from None
