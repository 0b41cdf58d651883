"""LangGraph's long-term store on Postgres."""

from typing import Any

from sealpoint.backends.item_table import (
    PAGE,
    ItemTable,
    Statement,
    TableBackend,
    item_row,
    through_store,
)
from sealpoint.backends.items import ItemRow

_SELECT = "SELECT prefix, key, value::text FROM store"
_UPDATE = (
    "UPDATE store SET value = %s::jsonb"
    " WHERE prefix = %s AND key = %s AND value = %s::jsonb RETURNING 1"
)
_INDEX = 'CREATE INDEX CONCURRENTLY IF NOT EXISTS "{entry}" ON store '


class PostgresItemTable(ItemTable):
    def page(self, after: ItemRow | None) -> list[ItemRow]:
        where, place = ("(prefix, key) > (%s, %s)", after.handle[:2]) if after else ("true", ())
        rows = self.execute([(f"{_SELECT} WHERE {where} ORDER BY prefix, key LIMIT {PAGE}", place)])
        return [item_row(row[0], row[1], row[2], row) for row in rows]

    def updates(self, row: ItemRow, text: str) -> list[Statement]:
        return [(_UPDATE, [text, *row.handle])]

    def erase_old_bytes(self) -> str | None:
        return (
            "Old plain text stays in the table's files until you run `VACUUM (FULL, ANALYZE) "
            "store`, which locks it. The write-ahead log, replicas and backups keep their copies."
        )


class PostgresItems(TableBackend):
    stores = ("langgraph.store.postgres.base.BasePostgresStore",)
    range_index = _INDEX + "((value->>'{entry}'))"
    equality_index = _INDEX + "((value->'{entry}'))"

    def rows(self, store: Any) -> PostgresItemTable:
        # In pipeline mode nothing is committed until the store is asked to sync.
        return PostgresItemTable(through_store(store, pipeline=store.pipe is not None))


POSTGRES_ITEMS = PostgresItems()
