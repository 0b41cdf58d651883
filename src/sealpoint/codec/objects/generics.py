"""The type arguments of a generic model, such as the `Pet` of `Crate[Pet]`."""

import collections.abc
import functools
import operator
import typing
from collections.abc import Iterator
from typing import Any

from sealpoint.codec.kinds.base import Context
from sealpoint.codec.objects.stamps import HINT_MODULES
from sealpoint.errors import RestoreError
from sealpoint.policy import hints
from sealpoint.policy.names import TypeName, name_of, spell
from sealpoint.policy.safe import NAME_OF_SAFE
from sealpoint.policy.shapes import generic_parts, has_fields, is_generic_model, needs_listing

_BUILT_IN: dict[TypeName, Any] = {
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
_UNION = ["typing", "Union"]
# An argument that cannot be rebuilt from its name, such as a `Literal` or a TypedDict.
_UNKNOWN = ["typing", "?"]
# Making a class is slow, so the store may ask for only so many.
_MOST_MADE = 1000


def arguments_of(cls: type) -> list[Any]:
    return [express(argument) for argument in generic_parts(cls)[1]]


def has_objects(hint: Any) -> bool:
    """Whether a hint declares objects that a dump turns into dicts."""
    origin, arguments = _split(hint)
    return (isinstance(origin, type) and has_fields(origin)) or any(map(has_objects, arguments))


def express(hint: Any) -> list[Any]:
    origin, arguments = _split(hint)
    if hints.is_union(origin):
        return [*_UNION, *map(express, arguments)]
    for name, known in _BUILT_IN.items():
        if origin is known:
            return [*name, *map(express, arguments)]
    if isinstance(origin, type) and (origin in NAME_OF_SAFE or needs_listing(origin)):
        return [*NAME_OF_SAFE.get(origin, name_of(origin)), *map(express, arguments)]
    return _UNKNOWN


def listed_classes(hint: Any) -> Iterator[type]:
    """The classes in a hint that have to be allowed."""
    origin, arguments = _split(hint)
    if isinstance(origin, type) and needs_listing(origin):
        yield origin
    for argument in arguments:
        yield from listed_classes(argument)


def _split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    if origin := typing.get_origin(hint):
        return origin, typing.get_args(hint)
    return generic_parts(hint) if isinstance(hint, type) else (hint, ())


def parametrized(origin: Any, title: str, arguments: list[Any] | None, context: Context) -> type:
    """The class that a record means. Stock's records have the title alone, and no arguments."""
    made: list[type] = origin.__subclasses__()
    for cls in made:
        own = generic_parts(cls)[1]
        if own and _brackets(cls.__name__) == _brackets(title):
            if arguments is None:
                # Validation is about to build them.
                for argument in listed_classes(cls):
                    if not context.is_allowed(argument):
                        context.resolve(name_of(argument))
                return cls
            if arguments == [express(argument) for argument in own]:
                return cls
    if arguments is None:
        return typing.cast(type, origin)
    return _subscripted(origin, tuple(_evaluate(part, origin, context) for part in arguments))


def _subscripted(base: Any, arguments: tuple[Any, ...]) -> type:
    if is_generic_model(base) and len(base.__subclasses__()) > _MOST_MADE:
        raise _undeclared(base)
    return typing.cast(type, base[arguments])


def _brackets(title: str) -> str:
    return title.partition("[")[2]


def _evaluate(expression: list[Any], model: type, context: Context) -> Any:
    module, name, *rest = expression
    arguments = tuple(_evaluate(part, model, context) for part in rest)
    if [module, name] == _UNION:
        return functools.reduce(operator.or_, arguments)
    # Making a model over one of pydantic's own types may import a package for it.
    is_unknown = module in HINT_MODULES and (module, name) not in _BUILT_IN
    if is_unknown or module.startswith("pydantic.networks"):
        raise _undeclared(model)
    base: Any = (
        _BUILT_IN[module, name] if module in HINT_MODULES else context.resolve((module, name))
    )
    return _subscripted(base, arguments) if arguments else base


def _undeclared(model: type) -> RestoreError:
    return RestoreError(
        f"The type arguments of a stored {spell(name_of(model))} cannot be rebuilt",
        "Declare the model with those arguments in the graph's state, or pass it in allow=.",
    )
