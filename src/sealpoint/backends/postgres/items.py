"""LangGraph's long-term store on Postgres."""

from typing import Any

from sealpoint.backends.item_table import ItemTable, TableBackend, through_store

_SELECT = "SELECT prefix, key, value::text FROM store"
_INDEX = 'CREATE INDEX CONCURRENTLY IF NOT EXISTS "{entry}" ON store '


class PostgresItemTable(ItemTable):
    first_page = f"{_SELECT} ORDER BY prefix, key LIMIT %s"
    next_page = f"{_SELECT} WHERE (prefix, key) > (%s, %s) ORDER BY prefix, key LIMIT %s"
    update = (
        "UPDATE store SET value = %s::jsonb"
        " WHERE prefix = %s AND key = %s AND value = %s::jsonb RETURNING 1"
    )

    def erase_old_bytes(self) -> str | None:
        return (
            "Postgres keeps the items' earlier values until `VACUUM FULL store`, and in its "
            "write-ahead log and backups."
        )


class PostgresItems(TableBackend):
    stores = ("langgraph.store.postgres.base.BasePostgresStore",)
    range_index = _INDEX + "((value->>'{entry}'))"
    equality_index = _INDEX + "((value->'{entry}'))"

    def rows(self, store: Any) -> PostgresItemTable:
        return PostgresItemTable(through_store(store))


POSTGRES_ITEMS = PostgresItems()
