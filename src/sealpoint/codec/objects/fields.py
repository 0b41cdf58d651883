"""A field of a class: its digest, and whether a stored value still fits it."""

import datetime as dt
import enum
import hashlib
import re
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sealpoint.codec.objects.stamps import DIGEST_SIZE
from sealpoint.policy import hints
from sealpoint.policy.names import name_of
from sealpoint.policy.shapes import generic_parts, is_typed_dict

_CONSTRAINTS: dict[str, Callable[[Any, Any], Any]] = {
    "gt": lambda value, bound: value > bound,
    "ge": lambda value, bound: value >= bound,
    "lt": lambda value, bound: value < bound,
    "le": lambda value, bound: value <= bound,
    "min_length": lambda value, bound: len(value) >= bound,
    "max_length": lambda value, bound: len(value) <= bound,
    "pattern": lambda value, pattern: re.search(pattern, value),
}
# What a type checker also accepts for a type.
_PROMOTIONS: dict[Any, Any] = {float: (float, int), complex: (complex, float, int)}


@dataclass
class Field:
    name: str
    hint: Any
    owner: type
    default: Callable[[dict[str, Any]], Any] | None
    """Makes the default from the other fields; None if the field is required."""
    stores_enum_values: bool = False

    @cached_property
    def digest(self) -> bytes:
        text = f"{self.name}:{_describe(self.hint, self.owner, 0)}"
        if self.stores_enum_values:  # No record will name the member, so the field has to.
            text += repr(sorted(_members(self.hint, self.owner, 0)))
        return hashlib.sha256(text.encode("utf-8", "replace")).digest()[:DIGEST_SIZE]

    @cached_property
    def is_tag(self) -> bool:
        return hints.is_literal(typing.get_origin(hints.unwrap(self.hint, self.owner)[0]))

    def accepts(self, value: Any) -> bool:
        """Whether a value has this field's type. No validator runs, and nothing is converted."""
        return self._fits(value, self.hint, self.owner)

    def _fits(self, value: Any, hint: Any, owner: Any) -> bool:
        hint, owner, metadata = hints.unwrap(hint, owner)
        return self._has_type(value, hint, owner) and all(
            _satisfies(value, name, bound) for name, bound in _constraints(metadata)
        )

    def _has_type(self, value: Any, hint: Any, owner: Any) -> bool:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hints.is_union(origin):
            return any(self._fits(value, option, owner) for option in arguments)
        if hints.is_literal(origin):
            return any(self._is_literally(value, option) for option in arguments)
        cls = origin or hint
        if not isinstance(cls, type) or cls in (Any, hints.Unresolved):
            return True
        cls = _value_class(cls)
        if is_typed_dict(cls):
            return self._fits_typed_dict(value, cls)
        if self.stores_enum_values and issubclass(cls, enum.Enum):
            return any(self._is_literally(value, member) for member in cls)
        try:
            if not isinstance(value, _PROMOTIONS.get(cls, generic_parts(cls)[0])):
                return False
        except TypeError:  # A protocol that cannot be checked at run time.
            return True
        declared, held = generic_parts(cls)[1], generic_parts(type(value))[1]
        if declared and held and Any not in declared and declared != held:
            return all(self._is_within(*pair) for pair in zip(held, declared, strict=False))
        return not arguments or self._items_fit(value, cls, arguments, owner)

    def _is_within(self, held: Any, declared: Any) -> bool:
        """Whether one type argument is covered by another, as far as two classes can tell."""
        are_classes = isinstance(held, type) and isinstance(declared, type)
        return not are_classes or issubclass(held, _PROMOTIONS.get(declared, declared))

    def _is_literally(self, value: Any, option: Any) -> bool:
        if self.stores_enum_values and isinstance(option, enum.Enum) and value is not option:
            option = option.value
        return type(value) is type(option) and bool(value == option)

    def _fits_typed_dict(self, value: Any, cls: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for key, hint, owner in hints.field_hints(cls):
            if key in value:
                if not self._fits(value[key], hint, owner):
                    return False
            elif key in cls.__required_keys__ and "NotRequired" not in repr(hint):
                return False
        return True

    def _items_fit(self, value: Any, cls: type, arguments: tuple[Any, ...], owner: Any) -> bool:
        def all_fit(items: Iterable[Any], hint: Any) -> bool:
            return all(self._fits(item, hint, owner) for item in items)

        if cls.__module__ not in ("builtins", "collections", "collections.abc"):
            return True
        if cls is tuple and arguments[-1] is not ...:
            return len(value) == len(arguments) and all(
                self._fits(item, hint, owner) for item, hint in zip(value, arguments, strict=True)
            )
        if isinstance(value, Mapping) and len(arguments) == 2:
            return all_fit(value, arguments[0]) and all_fit(value.values(), arguments[1])
        is_listable = isinstance(value, Collection) and not isinstance(value, range)
        return not is_listable or all_fit(value, arguments[0])


def _value_class(cls: type) -> type:
    """pydantic's `EmailStr`, `AwareDatetime` and the like annotate values of some other class."""
    if not (cls.__module__.startswith("pydantic.") or cls.__name__.startswith("Constrained")):
        return cls
    if cls.__name__.startswith(("Constrained", "Strict", "Positive", "Negative", "Non")):
        return next(base for base in cls.__mro__[1:] if not base.__module__.startswith("pydantic"))
    for suffix, real in (("Datetime", dt.datetime), ("Date", dt.date), ("EmailStr", str)):
        if cls.__name__.endswith(suffix):
            return real
    return object if cls.__init__ is object.__init__ else cls  # type: ignore[misc]


def _members(hint: Any, owner: Any, depth: int) -> list[str]:
    hint, owner, _ = hints.unwrap(hint, owner)
    if isinstance(hint, enum.EnumType):
        return [f"{name}={member.value}" for name, member in vars(hint)["_member_map_"].items()]
    inner = (
        typing.get_args(hint) if depth < 6 and not hints.is_literal(typing.get_origin(hint)) else ()
    )
    return [member for part in inner for member in _members(part, owner, depth + 1)]


def _constraints(metadata: Iterable[Any]) -> list[tuple[str, Any]]:
    found = []
    for item in metadata:
        found += _constraints(getattr(item, "metadata", None) or ())
        if type(item).__module__.startswith(("annotated_types", "pydantic")):
            bounds = ((name, getattr(item, name, None)) for name in _CONSTRAINTS)
            found += [(name, bound) for name, bound in bounds if bound is not None]
    return found


def _satisfies(value: Any, name: str, bound: Any) -> bool:
    try:
        return bool(_CONSTRAINTS[name](value, bound))
    except (TypeError, re.error):  # The constraint is about another member of a union.
        return True


def _describe(hint: Any, owner: Any, depth: int) -> str:
    """A hint as text that is the same on every Python, and wherever its classes move."""
    if depth > 6:
        return "..."
    if isinstance(hint, list | tuple):
        return ",".join(_describe(part, owner, depth + 1) for part in hint)
    hint, owner, metadata = hints.unwrap(hint, owner)
    bounds = "".join(f" {name}={bound}" for name, bound in _constraints(metadata))
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hints.is_literal(origin):
        return repr(sorted(repr(getattr(option, "name", option)) for option in arguments))
    if hints.is_union(origin):
        return "|".join(sorted(_describe(part, owner, depth + 1) for part in arguments)) + bounds
    cls = origin or hint
    if not isinstance(cls, type):
        return "?"
    if cls is hints.Unresolved:
        arguments = ()  # Stored digests leave them out.
    if is_typed_dict(cls):
        keys = (
            f"{key}:{_describe(part, scope, depth + 2)}"
            for key, part, scope in hints.field_hints(cls)
        )
        return f"{{{','.join(sorted(keys))}}}"
    inner = _describe(arguments or generic_parts(cls)[1], owner, depth)
    return f"{name_of(cls)[1]}[{inner}]{bounds}"
