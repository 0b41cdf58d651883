"""Finding the class that a generic model's stored type arguments mean."""

import functools
import operator
import typing
from typing import Any

from sealpoint.codec.kinds.base import Context
from sealpoint.codec.objects.generics import BUILT_IN, UNION, express, listed_classes
from sealpoint.codec.objects.stamps import HINT_MODULES
from sealpoint.errors import RestoreError
from sealpoint.policy.names import name_of, spell
from sealpoint.policy.shapes import generic_parts, is_generic_model

# Making a class is slow, so the store may ask for only so many.
_MOST_MADE = 1000


def parametrized(origin: Any, title: str, arguments: list[Any] | None, context: Context) -> type:
    """Return the class that a record means.

    Stock's records have the title alone, and no arguments.
    """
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
    if [module, name] == UNION:
        return functools.reduce(operator.or_, arguments)
    # Making a model over one of pydantic's own types may import a package for it.
    is_unknown = module in HINT_MODULES and (module, name) not in BUILT_IN
    if is_unknown or module.startswith("pydantic.networks"):
        raise _undeclared(model)
    base: Any = (
        BUILT_IN[module, name] if module in HINT_MODULES else context.resolve((module, name))
    )
    return _subscripted(base, arguments) if arguments else base


def _undeclared(model: type) -> RestoreError:
    return RestoreError(
        f"The type arguments of a stored {spell(name_of(model))} cannot be rebuilt",
        "Declare the model with those arguments in the graph's state, or pass it in allow=.",
    )
