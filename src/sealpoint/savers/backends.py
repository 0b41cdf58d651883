"""How each of LangGraph's savers stores things, and taking over a saver's serializer."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import PersistentDict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from sealpoint.errors import ConfigError

T = TypeVar("T")
AnySaver = BaseCheckpointSaver[Any]


@dataclass(frozen=True)
class Backend:
    stores_values_apart: bool
    has_json_metadata: bool
    has_json_checkpoint: bool = False
    stores_calls_atomically: bool = False
    largest_record: int | None = None


MEMORY = Backend(stores_values_apart=True, has_json_metadata=False)
SQLITE = Backend(stores_values_apart=False, has_json_metadata=True, stores_calls_atomically=True)
POSTGRES = Backend(
    stores_values_apart=True,
    has_json_metadata=True,
    has_json_checkpoint=True,
    stores_calls_atomically=True,
)
# A document may have 16 MiB, of which the identifiers take a little.
MONGODB = Backend(stores_values_apart=False, has_json_metadata=False, largest_record=2**24 - 2**14)

# By name, because most of these packages are optional.
_BACKENDS = {
    "langgraph.checkpoint.memory.InMemorySaver": MEMORY,
    "langgraph.checkpoint.sqlite.SqliteSaver": SQLITE,
    "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver": SQLITE,
    "langgraph.checkpoint.postgres.PostgresSaver": POSTGRES,
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver": POSTGRES,
    "langgraph.checkpoint.mongodb.saver.MongoDBSaver": MONGODB,
}


def backend_of(saver: object) -> Backend | None:
    names = (f"{cls.__module__}.{cls.__name__}" for cls in type(saver).__mro__)
    return next((_BACKENDS[name] for name in names if name in _BACKENDS), None)


def delegates_of(store: object) -> Iterator[Any]:
    """The savers or caches that a wrapper of someone else's holds."""
    for value in getattr(store, "__dict__", {}).values():
        group = value.values() if type(value) is dict else value
        for item in group if type(value) in (dict, list, tuple) else [value]:
            if _is_store(item):
                yield item


def _is_store(thing: object) -> bool:
    return BaseCheckpointSaver in type(thing).__mro__ or BaseCache in type(thing).__mro__


def with_serializer(store: T, serde: object) -> T:
    """A copy of a saver or cache, on the same storage, in which only `serde` reads and writes."""
    name = type(store).__name__
    if isinstance(getattr(store, "storage", None), PersistentDict):
        raise ConfigError(
            f"This {name} keeps its data in pickle files, which no serializer guards",
            "Use a SqliteSaver.",
        )
    delegates = {id(inner): with_serializer(inner, serde) for inner in delegates_of(store)}
    if not delegates and not _mentions_serde(type(store)):
        raise unguarded(store)
    clone: Any = copy.copy(store)
    if hasattr(clone, "__del__"):
        # Whichever of the two went first would close the connection that they share.
        clone.__class__ = _without_finalizer(clone.__class__)
        clone._sealpoint_original = store
    for attribute, value in list(getattr(clone, "__dict__", {}).items()):
        if JsonPlusSerializer in type(value).__mro__:
            setattr(clone, attribute, serde)
        elif delegates:
            vars(clone)[attribute] = _replaced(value, delegates)
    try:
        clone.serde = serde
    except AttributeError:
        if not delegates:
            raise unguarded(store) from None
    result: T = clone
    return result


def _replaced(value: Any, delegates: dict[int, Any]) -> Any:
    if type(value) is dict and any(id(item) in delegates for item in value.values()):
        return {key: delegates.get(id(item), item) for key, item in value.items()}
    if type(value) in (list, tuple) and any(id(item) in delegates for item in value):
        return type(value)(delegates.get(id(item), item) for item in value)
    return delegates.get(id(value), value)


def unguarded(store: object) -> ConfigError:
    return ConfigError(
        f"{type(store).__name__} does not read and write through its `serde`, so no allowlist "
        "can reach it",
        "Use one of LangGraph's own, or make it use self.serde.",
    )


def _mentions_serde(cls: type) -> bool:
    for parent in cls.__mro__:
        if parent in (BaseCheckpointSaver, BaseCache):
            continue
        members = (m for name, m in vars(parent).items() if name != "__init__")
        pending = [inspect.unwrap(m).__code__ for m in members if inspect.isfunction(m)]
        for code in pending:
            if "serde" in code.co_names:
                return True
            pending += filter(inspect.iscode, code.co_consts)
    return False


@cache
def _without_finalizer(cls: type) -> type:
    return type(cls.__name__, (cls,), {"__del__": lambda _: None, "__slots__": ()})
