"""Which backend can say where a saver or a long-term store keeps its data."""

import asyncio
from importlib import import_module
from typing import Any

from sealpoint.backends.connection import Connection, Wait
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.text import describe

# Each module is imported only when it is needed, since it imports its driver.
_BACKENDS = {
    "langgraph.checkpoint.sqlite.SqliteSaver": "sqlite",
    "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver": "sqlite",
    "langgraph.store.sqlite.base.BaseSqliteStore": "sqlite",
    "langgraph.checkpoint.postgres.PostgresSaver": "postgres",
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver": "postgres",
    "langgraph.store.postgres.base.BasePostgresStore": "postgres",
    "langgraph.checkpoint.mongodb.saver.MongoDBSaver": "mongodb",
    "langgraph.store.mongodb.base.MongoDBStore": "mongodb",
}
_IN_MEMORY = {"langgraph.checkpoint.memory.InMemorySaver", "langgraph.store.memory.InMemoryStore"}
_CLIENT_ATTRIBUTES = ("conn", "client", "_redis")


def connection_of(owner: Any, wait: Wait) -> Connection:
    """Return where a saver or a store leads. Raises `ConfigError` if it cannot be asked."""
    if is_dict_in_memory(owner):
        return Connection(id(owner), is_in_memory=True)
    if (backend := _backend_of(owner)) is None:
        return Connection(_database_of(_client(owner)))
    module = import_module(f"sealpoint.backends.{backend}.connection")
    try:
        found: Connection = module.connection_of(owner, wait)
    except SealpointError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{type(owner).__name__} cannot be reached: it raised {describe(error)}",
            "Check the server. If the application opens its connection or pool only as it starts, "
            "name a function or a context manager that opens it and gives the graph.",
        ) from None
    return found


def is_dict_in_memory(owner: object) -> bool:
    """Say whether it is LangGraph's own in-memory part, which keeps a key for each lookup."""
    return not _IN_MEMORY.isdisjoint(_class_names(owner))


def makes_its_tables(saver: object) -> bool:
    """Say whether a saver runs its `setup` by itself, at its first use."""
    return _backend_of(saver) == "sqlite"


def loop_of(owner: object) -> asyncio.AbstractEventLoop | None:
    """Return the event loop that an async saver or store is bound to, if that shows."""
    loops = [getattr(owner, "loop", None)]
    # A Redis client takes the loop of whoever first uses each of its connections.
    pool = getattr(_client(owner), "connection_pool", None)
    for connection in list(getattr(pool, "_available_connections", ())):
        loops.append(getattr(getattr(connection, "_reader", None), "_loop", None))
    return next((loop for loop in loops if isinstance(loop, asyncio.AbstractEventLoop)), None)


def can_use_any_loop(saver: Any) -> bool:
    """Say whether an async saver works on another event loop while its own is blocked.

    aiosqlite and psycopg wait on whichever loop calls them, unless a blocked task holds a lock.
    """
    if _class_names(saver)[0] not in _BACKENDS or saver.lock.locked():
        return False
    connection = saver.conn
    if hasattr(connection, "get_stats"):  # A pool fills and resets connections on its own loop.
        return bool(connection.get_stats()["pool_available"]) and not connection._reset
    return not (hasattr(connection, "lock") and connection.lock.locked())


def _class_names(owner: object) -> list[str]:
    return [f"{cls.__module__}.{cls.__name__}" for cls in type(owner).__mro__]


def _backend_of(owner: object) -> str | None:
    return next(filter(None, map(_BACKENDS.get, _class_names(owner))), None)


def _client(owner: object) -> object:
    clients = (getattr(owner, name, None) for name in _CLIENT_ATTRIBUTES)
    return next((client for client in clients if client is not None), owner)


def _database_of(client: object) -> object:
    """Return what tells a client's database: a Redis client's address, or else the client."""
    address = getattr(getattr(client, "connection_pool", None), "connection_kwargs", None)
    if isinstance(address, dict):
        return tuple(str(address.get(part) or "") for part in ("host", "port", "path", "db"))
    return id(client)
