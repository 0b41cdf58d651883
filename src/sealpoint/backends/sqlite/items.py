"""LangGraph's long-term store on SQLite."""

import math
import sqlite3
from collections.abc import Sequence
from typing import Any

from sealpoint.backends.base import raised_in
from sealpoint.backends.item_table import ItemTable, TableBackend, through_store
from sealpoint.backends.items import ItemRow
from sealpoint.text import is_utf8

_SELECT = "SELECT prefix, key, CAST(value AS BLOB) FROM store"


class SqliteItemTable(ItemTable):
    first_page = f"{_SELECT} ORDER BY prefix, key LIMIT ?"
    next_page = f"{_SELECT} WHERE (prefix, key) > (?, ?) ORDER BY prefix, key LIMIT ?"
    update = (
        "UPDATE store SET value = ?"
        " WHERE prefix = ? AND key = ? AND CAST(value AS BLOB) = ? RETURNING 1"
    )

    def item_row(self, row: tuple[Any, ...]) -> ItemRow:
        if type(row[0]) is str and type(row[1]) is str:
            return super().item_row(row)
        # A column takes a value of any type, and no call finds such a row by its name.
        return ItemRow((str(row[0]),), str(row[1]), None, row)

    def replace(self, changes: Sequence[tuple[ItemRow, dict[str, Any]]]) -> int:
        self.execute([("PRAGMA secure_delete = ON", ())])
        return super().replace(changes)

    def dumped(self, value: dict[str, Any]) -> bytes:
        return str(super().dumped(value)).encode()

    def can_hold_scalar(self, value: Any) -> bool:
        if type(value) is str:
            return is_utf8(value)
        if type(value) is int:
            return -(2**63) <= value < 2**64
        return math.isfinite(value) if type(value) is float else super().can_hold_scalar(value)

    def erase_old_bytes(self) -> str | None:
        return (
            "The file's free pages and its log may hold earlier values of items. Run "
            "`VACUUM; PRAGMA wal_checkpoint(TRUNCATE);` on it."
        )


class SqliteItems(TableBackend):
    stores = ("langgraph.store.sqlite.base.BaseSqliteStore",)
    dotted_filters = True
    range_index = equality_index = (
        "CREATE INDEX IF NOT EXISTS \"{entry}\" ON store (prefix, json_extract(value, '$.{entry}'))"
    )

    def refreshes_on_search(self, store: Any) -> bool:
        return bool((store.ttl_config or {}).get("refresh_on_read"))

    def is_damage(self, error: Exception) -> bool:
        # Under a filter, SQLite parses each value itself.
        return super().is_damage(error) or (
            getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
            and any(function == "_batch_search_ops" for _, function in raised_in(error))
        )

    def rows(self, store: Any) -> SqliteItemTable:
        return SqliteItemTable(through_store(store))


SQLITE_ITEMS = SqliteItems()
