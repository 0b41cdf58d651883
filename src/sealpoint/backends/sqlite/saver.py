"""How `SqliteSaver` and `AsyncSqliteSaver` store things."""

import sqlite3
from dataclasses import dataclass
from typing import Any

from sealpoint.backends.base import raised_in
from sealpoint.backends.queries import Dialect, Query, QueryingBackend


@dataclass
class _Query:
    """Runs on the saver's own connection. Gives None where it cannot be made."""

    saver: Any
    query: Query

    def make(self) -> Any:
        if not hasattr(self.saver, "cursor"):
            return None
        with self.saver.cursor(transaction=False) as cursor:
            return cursor.execute(*self.query).fetchall()

    async def amake(self) -> Any:
        if hasattr(self.saver, "cursor"):
            return None
        await self.saver.setup()
        async with self.saver.lock:
            return await self.saver.conn.execute_fetchall(*self.query)


class SqliteBackend(QueryingBackend):
    savers = (
        "langgraph.checkpoint.sqlite.SqliteSaver",
        "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver",
    )
    dialect = Dialect("writes", "value", ":{}")
    json_metadata = True
    atomic_writes = True
    echoes_config = True
    sorts_whole_rows = True

    def running(self, saver: Any, query: Query) -> _Query:
        return _Query(saver, query)

    def is_damage(self, error: Exception) -> bool:
        if not isinstance(error, sqlite3.OperationalError):
            return super().is_damage(error)
        # Text that is not UTF-8 fails in Python, with no code. Only `list` has SQLite parse JSON.
        code = getattr(error, "sqlite_errorcode", None)
        functions = {function for _, function in raised_in(error)}
        is_listing = "setup" not in functions and not functions.isdisjoint(("list", "alist"))
        return code is None or (code == sqlite3.SQLITE_ERROR and is_listing)


SQLITE = SqliteBackend()
