"""Turning plain data into what an annotation declares: nested objects, members and tuples."""

import collections
import typing
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PlainSerializer, WrapSerializer

from sealpoint.codec.kinds.base import Context
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.policy import hints
from sealpoint.policy.shapes import needs_listing

_SEQUENCES = (list, tuple, set, frozenset, collections.deque)


def has_serializer(metadata: list[Any]) -> bool:
    return any(isinstance(item, PlainSerializer | WrapSerializer) for item in metadata)


def conform(value: Any, hint: Any, owner: Any, context: Context, build: Callable[..., Any]) -> Any:
    """Convert what can only mean one thing, and return the rest as it is.

    The class comes from the application's annotation, never from the data. `build` takes a kind
    and a dict, and returns the object or the dict.
    """

    def inner(item: Any, item_hint: Any) -> Any:
        return conform(item, item_hint, owner, context, build)

    hint, owner, metadata = hints.unwrap(hint, owner)
    if value is None or has_serializer(metadata):
        return value
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hints.is_union(origin):
        options = [option for option in arguments if option is not type(None)]
        return inner(value, options[0]) if len(options) == 1 else value
    cls = origin or hint
    if not isinstance(cls, type):
        return value
    if needs_listing(cls):
        kind = context.kind_of(cls)
        if isinstance(kind, EnumKind):
            member = value if isinstance(value, cls) else kind.member_for(value)
            return value if member is None else member
        return build(kind, value) if type(value) is dict else value
    if type(value) is dict and issubclass(cls, Mapping) and len(arguments) == 2:
        keys = [inner(key, arguments[0]) for key in value]
        return dict(zip(keys, (inner(item, arguments[1]) for item in value.values()), strict=True))
    if type(value) not in _SEQUENCES or not cls.__module__.startswith(("builtins", "collections")):
        return value
    if cls is tuple and type(value) is list:
        value = tuple(value)
    if cls is tuple and arguments and arguments[-1] is not ...:
        fixed = len(arguments) == len(value)
        return tuple(map(inner, value, arguments)) if fixed else value
    if not arguments or type(value) not in (list, tuple):
        return value
    return type(value)(inner(item, arguments[0]) for item in value)
