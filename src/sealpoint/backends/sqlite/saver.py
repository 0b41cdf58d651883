"""How `SqliteSaver` and `AsyncSqliteSaver` store things."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sealpoint.backends.base import Backend, raised_in, reads_as_its_class_does
from sealpoint.backends.queries import Dialect, Query
from sealpoint.seal.stored import Address

_DIALECT = Dialect("writes", "value", ":{}")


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


class SqliteBackend(Backend):
    savers = (
        "langgraph.checkpoint.sqlite.SqliteSaver",
        "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver",
    )
    json_metadata = True
    atomic_calls = True
    echoes_config = True
    sorts_whole_rows = True

    def addresses(
        self, saver: Any, thread_id: Any, before: str | None, limit: int | None
    ) -> _Query | None:
        return self._query(saver, _DIALECT.addresses(thread_id, before, limit))

    def ancestor_writes(
        self, saver: Any, parent: Address, since: str, channels: Sequence[str]
    ) -> _Query | None:
        return self._query(saver, _DIALECT.ancestor_writes(parent, since, channels))

    def _query(self, saver: Any, query: Query) -> _Query | None:
        return _Query(saver, query) if reads_as_its_class_does(saver, self) else None

    def is_damage(self, error: Exception) -> bool:
        if not isinstance(error, sqlite3.OperationalError):
            return super().is_damage(error)
        # Text that is not UTF-8 fails in Python, with no code. Only `list` has SQLite parse JSON.
        code = getattr(error, "sqlite_errorcode", None)
        functions = {function for _, function in raised_in(error)}
        is_listing = "setup" not in functions and not functions.isdisjoint(("list", "alist"))
        return code is None or (code == sqlite3.SQLITE_ERROR and is_listing)


SQLITE = SqliteBackend()
