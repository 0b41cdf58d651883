"""How `SqliteSaver` and `AsyncSqliteSaver` store things."""

import sqlite3
from dataclasses import dataclass
from typing import Any

from sealpoint.backends.queries import Dialect, Query, QueryingBackend

# SQLite parses metadata for a filter, and its driver decodes text. Neither error has its own code.
_BAD_ROWS = ("malformed JSON", "Could not decode to UTF-8")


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
    dialect = Dialect(
        "writes", "value", ":{}", "json_extract(CAST(metadata AS TEXT), '$.\"' || :key || '\"')"
    )
    json_metadata = True
    atomic_writes = True
    echoes_config = True
    sorts_whole_rows = True

    def running(self, saver: Any, query: Query) -> _Query:
        return _Query(saver, query)

    def is_damage(self, error: Exception) -> bool:
        return self.names_a_row(error) or super().is_damage(error)

    def names_a_row(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.OperationalError) and str(error).startswith(_BAD_ROWS)


SQLITE = SqliteBackend()
