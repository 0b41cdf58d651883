"""Reading annotations one at a time, so that a name that does not resolve spoils nothing else."""

import builtins
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any

from sealpoint.policy.names import loaded_classes
from sealpoint.policy.shapes import is_model, package_of
from sealpoint.signatures import annotations_of, lazy_part

_QUALIFIERS = frozenset({"Required", "NotRequired", "ReadOnly", "Final"})


class _UnresolvedType(type):
    """Survives `Missing[Order]`, `Missing()` and `missing.Name`, so that the rest is evaluated."""

    def __getitem__(cls, arguments: object) -> types.GenericAlias:
        given = arguments if isinstance(arguments, tuple) else (arguments,)
        # Text may be a `Literal`'s value, which is not to be evaluated.
        return types.GenericAlias(cls, tuple(part for part in given if not isinstance(part, str)))

    def __iter__(cls) -> Iterator[type]:
        yield cls

    def __call__(cls, *_args: object, **_kwargs: object) -> type:
        return cls

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


class Unresolved(metaclass=_UnresolvedType):
    """Stands for a name that exists only for a type checker."""


class _Scope(dict[str, Any]):
    """The names that an annotation of a class, function or alias can see."""

    def __init__(self, owner: Any, module: str | None) -> None:
        self.module = module or getattr(owner, "__module__", "")
        self.owner = owner
        self.globals = getattr(owner, "__globals__", None) or getattr(
            sys.modules.get(self.module), "__dict__", {}
        )
        self.update({param.__name__: param for param in getattr(owner, "__type_params__", ())})
        if isinstance(owner, type):
            self[owner.__name__] = owner
            self.update({k: v for k, v in vars(owner).items() if isinstance(v, type)})

    def __missing__(self, name: str) -> Any:
        if local := self._local_class(name):
            return local
        return self.globals.get(name, getattr(builtins, name, Unresolved))

    def _local_class(self, name: str) -> type | None:
        enclosing = str(getattr(self.owner, "__qualname__", "")).rpartition(".")[0]
        if not enclosing or name in self.globals or hasattr(builtins, name):
            return None
        visible = [
            cls
            for cls in loaded_classes(self.module, name)
            if f"{enclosing}.".startswith(cls.__qualname__.removesuffix(name))
        ]
        return visible[-1] if visible else None


def resolve(hint: Any, owner: Any) -> Any:
    """Evaluate a hint that is a string or forward reference; leave any other as it is."""
    for _ in range(5):  # A quoted hint under postponed evaluation is a string in a string.
        if isinstance(hint, typing.ForwardRef):
            scope = _Scope(getattr(hint, "__owner__", None) or owner, hint.__forward_module__)
            scope.update(_evaluated_parts(hint))
            hint = hint.__forward_arg__
        elif isinstance(hint, str):
            scope = _Scope(owner, None)
        else:
            return type(None) if hint is None else hint
        try:
            hint = eval(hint, {}, scope)  # The application's source, never data.
        except Exception:
            break
    return Unresolved


def _evaluated_parts(hint: Any) -> dict[str, Any]:
    """Return what Python 3.14 could evaluate of a forward reference, by the names in its text."""
    return getattr(hint, "__extra_names__", None) or {}


def identity(hint: Any, owner: Any) -> tuple[object, ...]:
    """Return a key for a hint as it is written, which holds while the hint and its owner live.

    Evaluating a quoted hint makes a new object each time, so its text stands for it. The owner
    counts too, since `list["Node"]` is one cached object for every module.
    """
    if not isinstance(hint, str | typing.ForwardRef):
        return id(hint), id(owner)
    text = getattr(hint, "__forward_arg__", hint)
    return text, id(owner), repr(_evaluated_parts(hint))


def is_alias(hint: Any) -> bool:
    return type(hint).__name__ == "TypeAliasType"


def is_union(origin: Any) -> bool:
    return origin is typing.Union or origin is types.UnionType


def is_literal(origin: Any) -> bool:
    return getattr(origin, "_name", None) == "Literal"


def unwrap(hint: Any, owner: Any) -> tuple[Any, Any, list[Any]]:
    """Strip what does not change a value's type: quotes, aliases, `Annotated`, qualifiers.

    Returns the bare hint, the owner whose names its arguments see, and the metadata passed.
    """
    metadata: list[Any] = []
    for _ in range(50):  # An alias may be defined as itself.
        hint = resolve(hint, owner)
        if isinstance(hint, type):
            return hint, owner, metadata
        origin = typing.get_origin(hint)
        if origin is typing.Annotated:
            metadata += [item for item in hint.__metadata__ if item is not Unresolved]
            hint = hint.__origin__
        elif getattr(origin, "_name", None) in _QUALIFIERS or _is_column(origin):
            hint = hint.__args__[0]
        elif is_alias(hint):
            hint, owner = _part(hint, "value"), hint
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        else:
            return hint, owner, metadata
    return Unresolved, owner, metadata


def _is_column(origin: Any) -> bool:
    """Return whether it is SQLAlchemy's `Mapped`, whose `Mapped[int]` is an `int`."""
    return package_of(origin) == "sqlalchemy" and getattr(origin, "__name__", "") == "Mapped"


def _part(owner: Any, part: str) -> Any:
    try:
        return lazy_part(owner, part)
    except Exception:
        return Unresolved


def bounds_of(variable: Any) -> list[Any]:
    """Return the hints that say what a type variable may stand for."""
    constraints = _part(variable, "constraints")
    options = constraints if isinstance(constraints, tuple) else (constraints,)
    return [_part(variable, "bound"), *options, _part(variable, "default")]


def own_annotations(owner: Any) -> dict[str, Any]:
    """Return the annotations of a function or a class; none if they cannot be read."""
    # A class may have them as a plain dict, which is much quicker to read.
    if isinstance(owner, type) and type(plain := vars(owner).get("__annotations__")) is dict:
        return plain
    try:
        return annotations_of(owner)
    except Exception:
        return {}


def field_hints(cls: type) -> Iterator[tuple[str, Any, type]]:
    """Yield the name, hint and declaring class of each annotated attribute of a class."""
    # pydantic has resolved its fields already, and filled in their type variables.
    resolved = getattr(cls, "__pydantic_fields__", {}) if is_model(cls) else {}
    seen = set()
    for base in cls.__mro__:
        if base.__module__.startswith(("pydantic.main", "pydantic.v1.main", "builtins")):
            continue
        for name, hint in own_annotations(base).items():
            if name not in seen and not name.startswith("__pydantic_"):
                seen.add(name)
                yield name, resolved[name].annotation if name in resolved else hint, base
    for name in resolved.keys() - seen:
        yield name, resolved[name].annotation, cls
