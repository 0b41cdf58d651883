"""LangGraph's long-term store on SQLite."""

import math
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sealpoint.backends.item_table import (
    PAGE,
    Execute,
    ItemTable,
    Statement,
    TableBackend,
    item_row,
    through_store,
)
from sealpoint.backends.items import UnverifiedItem
from sealpoint.seal.items import INDEX_KEY, token_key
from sealpoint.text import is_utf8

# As bytes, since a column takes a value of any type, and text that is not UTF-8.
_COLUMNS = "rowid, CAST(prefix AS BLOB), CAST(key AS BLOB), CAST(value AS BLOB)"
_INDEX = (
    "CREATE INDEX IF NOT EXISTS \"{entry}\" ON store (prefix, json_extract(value, '$.{entry}'))"
)
# Under a filter SQLite parses each value itself, and Python decodes each text that it is sent.
_DAMAGE = ("malformed JSON", "JSON cannot hold BLOB", "Could not decode to UTF-8")
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"
# About two seconds of rebuilding. A SqliteStore waits five for the lock.
_LARGEST_REBUILD = 150 * 1024 * 1024


class SqliteItemTable(ItemTable):
    def __init__(self, execute: Execute, outside_transaction: Execute | None = None) -> None:
        super().__init__(execute)
        self._outside_transaction = outside_transaction

    def page(self, after: UnverifiedItem | None) -> list[UnverifiedItem]:
        where, position = ("rowid > ?", after.handle[:1]) if after else ("true", ())
        select = f"SELECT {_COLUMNS} FROM store WHERE {where} ORDER BY rowid LIMIT {PAGE}"
        rows = self.execute([(select, position)])
        return [item_row(_text(row[1]), _text(row[2]), row[3], row) for row in rows]

    def updates(self, row: UnverifiedItem, text: str) -> list[Statement]:
        update = f"UPDATE store SET value = ? WHERE ({_COLUMNS}) = (?, ?, ?, ?)"
        return [(update, [text.encode(), *row.handle]), ("SELECT 1 WHERE changes()", ())]

    def can_hold_scalar(self, value: Any) -> bool:
        if type(value) is str:
            return is_utf8(value)
        if type(value) is int:
            return -(2**63) <= value < 2**64
        return math.isfinite(value) if type(value) is float else super().can_hold_scalar(value)

    def erase_old_bytes(self) -> str | None:
        """Rebuild the file, whose free pages hold whatever was ever deleted, and empty the log."""
        execute = self._outside_transaction or self.execute
        with suppress(sqlite3.OperationalError):
            (pages,), (size,) = execute([("PRAGMA page_count", ()), ("PRAGMA page_size", ())])
            if pages * size <= _LARGEST_REBUILD:
                ((is_blocked, *_),) = execute([("VACUUM", ()), (_EMPTY_LOG, ())])
                if not is_blocked:
                    return None
        return (
            "The file is large or in use, so old plain text may remain in it. When it is idle, "
            f"run `VACUUM; {_EMPTY_LOG};` on it."
        )


def _text(data: bytes | None) -> str:
    return (data or b"").decode("utf-8", "surrogateescape")


class SqliteItems(TableBackend):
    stores = ("langgraph.store.sqlite.base.BaseSqliteStore",)
    dotted_filters = True

    def is_no_limit(self, limit: int) -> bool:
        return limit < 0

    def add_indexes(self, store: Any, fields: Sequence[str]) -> str | None:
        try:
            for entry in INDEX_KEY, *map(token_key, fields):
                through_store(store)([(_INDEX.format(entry=entry), ())])
        except sqlite3.OperationalError as error:
            if self.is_damage(error):
                return "A row is damaged. Delete what `sealpoint verify` lists, and set up again."
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY):
                raise
            return "Run SealedStore.setup() once in a process that may write, while no other does."
        return None

    def refreshes_on_search(self, store: Any) -> bool:
        return bool((store.ttl_config or {}).get("refresh_on_read"))

    def is_damage(self, error: Exception) -> bool:
        is_unparsed = isinstance(error, sqlite3.OperationalError) and str(error).startswith(_DAMAGE)
        return is_unparsed or super().is_damage(error)

    def rows(self, store: Any) -> SqliteItemTable:
        return SqliteItemTable(through_store(store), through_store(store, transaction=False))


SQLITE_ITEMS = SqliteItems()
