"""What sort of class something is."""

import dataclasses
import datetime
import enum
import sys
import types
from typing import Any

import pydantic
import pydantic.v1

from sealpoint.policy.safe import NAME_OF_SAFE, OPTIONAL_LIBRARIES, VALUE_TYPES

_VALUE_TYPES = frozenset(VALUE_TYPES)


def package_of(thing: object) -> str:
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


def is_model(cls: type) -> bool:
    return pydantic.BaseModel in cls.__mro__


def is_model_v1(cls: type) -> bool:
    return pydantic.v1.BaseModel in cls.__mro__


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and isinstance(getattr(cls, "_fields", None), tuple)


def is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_pure_python(cls: type, base: type) -> bool:
    """Return whether a class adds no C code to its base, which may hide state from attributes."""
    return not any(
        isinstance(vars(parent).get("__new__"), types.BuiltinFunctionType)
        for parent in cls.__mro__
        if parent not in base.__mro__
    )


def is_mapped(cls: type) -> bool:
    """Return whether SQLAlchemy maps a class to rows."""
    return "_sa_class_manager" in vars(cls)


def has_fields(cls: type) -> bool:
    return is_model(cls) or is_model_v1(cls) or is_named_tuple(cls) or dataclasses.is_dataclass(cls)


def value_base(cls: type) -> type | None:
    """Return the nearest safe value type that a class extends."""
    return next((base for base in cls.__mro__ if base in _VALUE_TYPES), None)


def generic_parts(cls: type) -> tuple[type, tuple[Any, ...]]:
    """Return `(Crate, (Pet,))` for the model `Crate[Pet]`, and `(cls, ())` for any other."""
    parts = vars(cls).get("__pydantic_generic_metadata__")
    if parts and parts["origin"]:
        return parts["origin"], tuple(parts["args"])
    if "[" in cls.__name__ and (bound := _v1_arguments(cls)):
        origin = next(base for base in cls.__mro__ if "[" not in base.__name__)
        return origin, tuple(bound.values())
    return cls, ()


def _v1_arguments(cls: type) -> Any:
    generics = sys.modules.get("pydantic.v1.generics")
    return generics and generics._assigned_parameters.get(cls)


def is_generic_model(cls: type) -> bool:
    return (is_model(cls) or is_model_v1(cls)) and bool(getattr(cls, "__parameters__", ()))


def needs_listing(cls: type) -> bool:
    """Return whether instances can be stored without a codec, under a name outside the safe set."""
    if cls in NAME_OF_SAFE or cls is bool or package_of(cls) in OPTIONAL_LIBRARIES:
        return False
    if is_typed_dict(cls) or cls in (pydantic.BaseModel, pydantic.v1.BaseModel):
        return False
    return (
        issubclass(cls, enum.Enum | datetime.tzinfo)
        or has_fields(cls)
        or value_base(cls) is not None
    )
