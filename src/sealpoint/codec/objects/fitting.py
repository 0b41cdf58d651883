"""Whether a stored value has the type that a field declares today."""

import datetime as dt
import enum
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sealpoint.codec.objects.constraints import constraints_in, satisfies
from sealpoint.policy import hints
from sealpoint.policy.shapes import generic_parts, is_typed_dict

# What a type checker also accepts for a type.
_PROMOTIONS: dict[Any, Any] = {float: (float, int), complex: (complex, float, int)}


@dataclass
class TypeChecker:
    stores_enum_values: bool

    def fits(self, value: Any, hint: Any, owner: Any) -> bool:
        hint, owner, metadata = hints.unwrap(hint, owner)
        return self._has_type(value, hint, owner) and all(
            satisfies(value, name, bound) for name, bound in constraints_in(metadata)
        )

    def _has_type(self, value: Any, hint: Any, owner: Any) -> bool:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hints.is_union(origin):
            return any(self.fits(value, option, owner) for option in arguments)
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
        declared, actual = generic_parts(cls)[1], generic_parts(type(value))[1]
        if declared and actual and Any not in declared and declared != actual:
            return all(self._is_within(*pair) for pair in zip(actual, declared, strict=False))
        return not arguments or self._items_fit(value, cls, arguments, owner)

    def _is_within(self, actual: Any, declared: Any) -> bool:
        """Return whether one type argument covers another, as far as two classes can tell."""
        are_classes = isinstance(actual, type) and isinstance(declared, type)
        return not are_classes or issubclass(actual, _PROMOTIONS.get(declared, declared))

    def _is_literally(self, value: Any, option: Any) -> bool:
        if self.stores_enum_values and isinstance(option, enum.Enum) and value is not option:
            option = option.value
        return type(value) is type(option) and bool(value == option)

    def _fits_typed_dict(self, value: Any, cls: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for key, hint, owner in hints.field_hints(cls):
            if key in value:
                if not self.fits(value[key], hint, owner):
                    return False
            elif key in cls.__required_keys__ and "NotRequired" not in repr(hint):
                return False
        return True

    def _items_fit(self, value: Any, cls: type, arguments: tuple[Any, ...], owner: Any) -> bool:
        def all_fit(items: Iterable[Any], hint: Any) -> bool:
            return all(self.fits(item, hint, owner) for item in items)

        if cls.__module__ not in ("builtins", "collections", "collections.abc"):
            return True
        if cls is tuple and arguments[-1] is not ...:
            return len(value) == len(arguments) and all(
                self.fits(item, hint, owner) for item, hint in zip(value, arguments, strict=True)
            )
        if isinstance(value, Mapping) and len(arguments) == 2:
            return all_fit(value, arguments[0]) and all_fit(value.values(), arguments[1])
        is_listable = isinstance(value, Collection) and not isinstance(value, range)
        return not is_listable or all_fit(value, arguments[0])


def _value_class(cls: type) -> type:
    """Return the class of the values that pydantic's `EmailStr` and its like annotate."""
    if not (cls.__module__.startswith("pydantic.") or cls.__name__.startswith("Constrained")):
        return cls
    if cls.__name__.startswith(("Constrained", "Strict", "Positive", "Negative", "Non")):
        return next(base for base in cls.__mro__[1:] if not base.__module__.startswith("pydantic"))
    for suffix, real in (("Datetime", dt.datetime), ("Date", dt.date), ("EmailStr", str)):
        if cls.__name__.endswith(suffix):
            return real
    return object if cls.__init__ is object.__init__ else cls  # type: ignore[misc]
