"""LangGraph's long-term store on Postgres."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sealpoint.backends.item_table import (
    COLUMNS,
    PAGE,
    Execute,
    ItemTable,
    Statement,
    TableBackend,
    item_row,
    through_store,
    with_cursor,
)
from sealpoint.backends.items import UnverifiedItem
from sealpoint.errors import ConfigError
from sealpoint.text import printable

_SELECT = "SELECT prefix, key, value::text FROM {table}"
_UPDATE = (
    "UPDATE {table} SET value = %s::jsonb"
    " WHERE prefix = %s AND key = %s AND value = %s::jsonb RETURNING 1"
)
# The catalogue shows every table, also those that the role may not read.
_OTHER_TABLES = """SELECT format('%%I.%%I', nspname, relname),
        NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = 'store' AND relkind IN ('r', 'p') AND relpersistence <> 't'
        AND ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid) @> %s
        AND c.oid IS DISTINCT FROM to_regclass('store')
    ORDER BY nspname"""


class PostgresItemTable(ItemTable):
    def __init__(self, execute: Execute, quoted_name: str = "store") -> None:
        super().__init__(execute)
        self._name, self._table = quoted_name, quoted_name.replace("%", "%%")

    def __iter__(self) -> Iterator[UnverifiedItem]:
        if self.execute([("SELECT row_security_active(%s::text)", [self._name])])[0][0]:
            raise _partly_hidden(self._name)
        return super().__iter__()

    def page(self, after: UnverifiedItem | None) -> list[UnverifiedItem]:
        where, last = ("(prefix, key) > (%s, %s)", after.handle[:2]) if after else ("true", ())
        select = _SELECT.format(table=self._table)
        rows = self.execute([(f"{select} WHERE {where} ORDER BY prefix, key LIMIT {PAGE}", last)])
        return [item_row(row[0], row[1], row[2], row) for row in rows]

    def updates(self, row: UnverifiedItem, text: str) -> list[Statement]:
        return [(_UPDATE.format(table=self._table), [text, *row.handle])]

    def erase_old_bytes(self) -> str | None:
        return (
            "Old plain text stays in the table's files until you run `VACUUM (FULL, ANALYZE) "
            "store`, which locks it, and then, as the database's owner, `VACUUM FULL "
            "pg_statistic`, which has samples of it. The write-ahead log, replicas and backups "
            "keep their copies."
        )


def other_item_tables(execute: Execute) -> list[PostgresItemTable]:
    """Return each long-term store outside the search path. Raise if the role may not read one."""
    tables = execute([(_OTHER_TABLES, [sorted(COLUMNS)])])
    for name, is_hidden in tables:
        if is_hidden:
            raise _partly_hidden(name)
    return [PostgresItemTable(execute, name) for name, _ in tables]


def _partly_hidden(name: str) -> ConfigError:
    return ConfigError(
        f"This role cannot read every row of the long-term store's table {printable(name)}",
        "Run the command as a role that can.",
    )


class PostgresItems(TableBackend):
    stores = ("langgraph.store.postgres.base.BasePostgresStore",)

    def add_indexes(self, store: Any, fields: Sequence[str]) -> str | None:
        from sealpoint.backends.postgres.item_indexes import add_indexes

        is_piped = store.pipe is not None
        return with_cursor(store, partial(add_indexes, fields, is_piped), pipeline=is_piped)

    def rows(self, store: Any) -> PostgresItemTable:
        # In pipeline mode nothing is committed until the store is asked to sync.
        return PostgresItemTable(through_store(store, pipeline=store.pipe is not None))


POSTGRES_ITEMS = PostgresItems()
