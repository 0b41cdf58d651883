"""Collecting the classes that annotations declare."""

import dataclasses
import datetime as dt
import enum
import sys
import typing
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.documents import Document
from langchain_core.load.serializable import Serializable
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.func import entrypoint
from langgraph.types import Command

from sealpoint.policy import hints
from sealpoint.policy.names import descendants, find_loaded, name_of
from sealpoint.policy.safe import MESSAGES, NAME_OF_SAFE, OPTIONAL_LIBRARIES
from sealpoint.policy.shapes import (
    generic_parts,
    has_fields,
    is_model,
    is_typed_dict,
    needs_listing,
    package_of,
)

_BROAD_PACKAGES = (sys.stdlib_module_names - {"__main__"}) | {"pydantic", "typing_extensions"}
# What libraries call the base of every model. It is broad for all but the library itself.
_LIBRARY_BASES = ("BaseModel", "BaseSettings", "SQLModel", "DeclarativeBase", "MappedAsDataclass")
_DATA_RUNNABLES = {
    ("langchain_core.prompts.base", "BasePromptTemplate"),
    ("langchain_core.output_parsers.base", "BaseOutputParser"),
}
_BARE_CONTAINERS = (dict, list, set, frozenset, tuple, deque)
# These name classes or functions, never instances that could be stored.
_NOT_VALUES = (type, Callable, typing.ClassVar)


@dataclass
class Declared:
    """Classes, each with the annotation that brought it in; and what cannot be seen through."""

    classes: dict[type, str] = field(default_factory=dict)
    opaque: dict[str, str] = field(default_factory=dict)
    _visited: dict[object, Any] = field(default_factory=dict)
    _extended: set[type] = field(default_factory=set)

    def add(self, hint: Any, why: str, owner: Any = None) -> None:
        self._drain([(hint, why, owner)])

    def add_class(self, cls: type, why: str) -> None:
        """Admit a class and what its fields declare, but not its subclasses."""
        self.classes.setdefault(generic_parts(cls)[0], why)
        self._drain(self._contents(cls, why))

    def _drain(self, start: list[tuple[Any, str, Any]]) -> None:
        queue = deque(start)
        while queue:
            queue += self._visit(*queue.popleft())

    def _visit(self, hint: Any, why: str, owner: Any) -> list[tuple[Any, str, Any]]:
        if hint is None or hint is str or hint is int:
            return []
        if isinstance(hint, type) and hint in self._extended:
            return []
        key, written = hints.identity(hint, owner), (hint, owner)
        hint, owner, _ = hints.unwrap(hint, owner)
        if hint is Any or hint is object or (type(hint) is type and hint in _BARE_CONTAINERS):
            self.opaque.setdefault(why, "Any")
            return []
        if hint is hints.Unresolved:
            self.opaque.setdefault(why, "a name that does not resolve")
            return []
        origin = typing.get_origin(hint)
        if origin is None and isinstance(hint, type):
            return self._visit_class(hint, why)
        if key in self._visited:
            return []
        self._visited[key] = written  # Keeps the ids in the key from being reused.
        return [(part, why, owner) for part in _parts(hint, origin)]

    def _visit_class(self, cls: type, why: str) -> list[tuple[Any, str, Any]]:
        if cls in self._extended:
            return []
        self._extended.add(cls)
        origin, arguments = generic_parts(cls)
        if arguments:
            return [(part, why, cls) for part in (origin, *arguments)]
        if (
            cls.__name__.startswith("Constrained")
            and cls.__mro__[1].__module__ == "pydantic.v1.types"
        ):
            return [(getattr(cls, "item_type", None), why, cls)]
        if cls in (*MESSAGES, Document):
            # A reducer takes any message, whichever of them the annotation lists.
            return _heirs(Document if cls is Document else BaseMessage, why)
        if cls in NAME_OF_SAFE or package_of(cls) in OPTIONAL_LIBRARIES:
            return []
        if _is_broad(cls):
            if cls in (Serializable, enum.Enum) or is_model(cls):
                self.opaque.setdefault(why, f"the broad base {cls.__name__}")
            return []
        if needs_listing(cls):
            self.classes.setdefault(cls, why)
        return self._contents(cls, why) + _heirs(cls, why)

    def _contents(self, cls: type, why: str) -> list[tuple[Any, str, Any]]:
        contents: list[tuple[Any, str, Any]] = [
            (argument, why, cls)
            for base in (*vars(cls).get("__orig_bases__", ()), *cls.__bases__, cls)
            for argument in (generic_parts(base)[1] if isinstance(base, type) else ())
            or typing.get_args(base)
        ]
        if issubclass(cls, dt.datetime | dt.time):
            zones = (z for z in descendants(dt.tzinfo) if package_of(z) == package_of(cls))
            contents += [(zone, f"the time zone of {cls.__name__} ({why})", cls) for zone in zones]
        if issubclass(cls, enum.Enum):
            values = {type(member.value) for member in cls.__members__.values()}
            contents += [(kind, why, cls) for kind in values if needs_listing(kind)]
        elif has_fields(cls) or is_typed_dict(cls) or needs_listing(cls):
            contents += [
                (hint, f"{cls.__name__}.{name}", owner)
                for name, hint, owner in hints.field_hints(cls)
                if not (name.startswith("_") and is_model(cls))
            ]
            extra = hints.own_annotations(cls).get("__pydantic_extra__")
            for hint in (extra, getattr(cls, "__extra_items__", None)):
                contents.append((hint, f"the extra items of {cls.__name__}", cls))
        return contents


def _parts(hint: Any, origin: Any) -> list[Any]:
    """Return the hints inside a hint that is not a class."""
    if isinstance(hint, typing.TypeVar):
        return hints.bounds_of(hint)
    if isinstance(hint, dataclasses.InitVar):
        return [hint.type]
    if origin in _NOT_VALUES or origin is Command:
        return []
    arguments = typing.get_args(hint)
    if hints.is_literal(origin):
        return [type(value) for value in arguments if isinstance(value, enum.Enum)]
    if origin is entrypoint.final:
        return list(arguments)
    if origin is None or hints.is_union(origin) or (arguments and origin in _BARE_CONTAINERS):
        return list(arguments)
    return [origin, *arguments]


def _is_broad(cls: type) -> bool:
    """Return whether a base says nothing about which classes the application means."""
    package = package_of(cls)
    if package in _BROAD_PACKAGES:
        is_value = issubclass(cls, enum.Enum) and bool(cls.__members__)
        return not (is_value or issubclass(cls, tuple) or _is_made_here(cls))
    return cls is Serializable or (_is_machinery(cls) and package.startswith("lang"))


def _is_machinery(cls: type) -> bool:
    """Return whether it is a `Runnable` that is not data, such as a model with a URL and a key."""
    bases = {name_of(base) for base in cls.__mro__}
    return Runnable in cls.__mro__ and not bases & _DATA_RUNNABLES


def _is_made_here(cls: type) -> bool:
    """Return whether a class has a library's module only because that made it at run time."""
    if cls.__name__ == "ByteSize" or cls.__module__ == "pydantic.v1.networks":
        return cls.__name__.endswith(("Size", "Url", "Dsn"))
    return needs_listing(cls) and find_loaded(name_of(cls)) is not cls


def _heirs(cls: type, why: str) -> list[tuple[Any, str, Any]]:
    """Return the imported subclasses that hold data. Of two definitions, the newer counts."""
    if is_typed_dict(cls) or _is_machinery(cls):
        return []
    newest = {
        (heir.__module__, heir.__qualname__): heir
        for heir in descendants(cls)
        if not generic_parts(heir)[1]
        and heir not in NAME_OF_SAFE
        and (cls.__name__ not in _LIBRARY_BASES or package_of(heir) == package_of(cls))
    }
    return [(heir, f"subclass of {cls.__name__} ({why})", heir) for heir in newest.values()]
