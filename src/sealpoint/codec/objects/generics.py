"""The type arguments of a generic model, such as the `Pet` of `Crate[Pet]`."""

import collections.abc
import typing
from collections.abc import Iterator
from typing import Any

from sealpoint.policy import hints
from sealpoint.policy.names import TypeName, name_of
from sealpoint.policy.safe import NAME_OF_SAFE
from sealpoint.policy.shapes import generic_parts, has_fields, needs_listing

BUILT_IN: dict[TypeName, Any] = {
    **{name: cls for cls, name in NAME_OF_SAFE.items() if name[0] == "builtins"},
    **{
        ("collections.abc", name): getattr(collections.abc, name)
        for name in ("Sequence", "Mapping")
    },
    ("builtins", "bool"): bool,
    ("builtins", "object"): object,
    ("builtins", "NoneType"): type(None),
    ("builtins", "Ellipsis"): ...,
    ("typing", "Any"): Any,
}
UNION = ["typing", "Union"]
# An argument that cannot be rebuilt from its name, such as a `Literal` or a TypedDict.
_UNKNOWN = ["typing", "?"]


def arguments_of(cls: type) -> list[Any]:
    return [express(argument) for argument in generic_parts(cls)[1]]


def has_objects(hint: Any) -> bool:
    """Return whether a hint declares objects that a dump turns into dicts."""
    origin, arguments = _split(hint)
    return (isinstance(origin, type) and has_fields(origin)) or any(map(has_objects, arguments))


def express(hint: Any) -> list[Any]:
    origin, arguments = _split(hint)
    if hints.is_union(origin):
        return [*UNION, *map(express, arguments)]
    for name, known in BUILT_IN.items():
        if origin is known:
            return [*name, *map(express, arguments)]
    if isinstance(origin, type) and (origin in NAME_OF_SAFE or needs_listing(origin)):
        return [*NAME_OF_SAFE.get(origin, name_of(origin)), *map(express, arguments)]
    return _UNKNOWN


def listed_classes(hint: Any) -> Iterator[type]:
    """Yield the classes in a hint that have to be allowed."""
    origin, arguments = _split(hint)
    if isinstance(origin, type) and needs_listing(origin):
        yield origin
    for argument in arguments:
        yield from listed_classes(argument)


def _split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    if origin := typing.get_origin(hint):
        return origin, typing.get_args(hint)
    return generic_parts(hint) if isinstance(hint, type) else (hint, ())
