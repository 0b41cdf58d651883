"""The table `store`, which LangGraph's stores for SQL databases have in common."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sealpoint.backends.items import ItemBackend, ItemRow, Lookup
from sealpoint.jsontext import parse_json
from sealpoint.seal.items import INDEX_KEY, MARK_SIZE, token_key
from sealpoint.seal.shown import survives_json

Statement = tuple[str, Sequence[Any]]
Execute = Callable[[Sequence[Statement]], list[tuple[Any, ...]]]
"""Runs statements, and gives the rows that they all return."""

PAGE = 200


class TableBackend(ItemBackend):
    range_index: str
    equality_index: str
    """Statements that make an index, unless it exists, on the `{entry}` of each value."""

    def add_indexes(self, store: Any, fields: Sequence[str]) -> None:
        execute = through_store(store)
        execute([(self.range_index.format(entry=INDEX_KEY), ())])
        for field in fields:
            execute([(self.equality_index.format(entry=token_key(field)), ())])

    def filters(self, lookups: Sequence[Lookup], is_semantic: bool) -> list[dict[str, Any] | None]:
        """Equalities and ranges, which an index can serve.

        Their order is that of the marks. An item that is resealed meanwhile moves to a higher
        mark, so a later query finds it.
        """
        filters: list[dict[str, Any] | None] = []
        after: dict[str, str] = {}
        for indexing, tokens in lookups:
            if tokens:
                filters.append({INDEX_KEY: {**after, "$lt": indexing.mark}})
                filters.append({token_key(field): token for field, token in tokens.items()})
                after = {"$gte": f"{int(indexing.mark) + 1:0{MARK_SIZE}}"}
        return [*filters, {INDEX_KEY: after} if after else None]


class ItemTable:
    """A subclass gives the SQL. Each statement that `replace` runs returns a row if it hit one."""

    first_page: str
    next_page: str
    update: str

    def __init__(self, execute: Execute) -> None:
        self.execute = execute

    def __iter__(self) -> Iterator[ItemRow]:
        page = self.execute([(self.first_page, [PAGE])])
        while page:
            yield from map(self.item_row, page)
            page = self.execute([(self.next_page, [*page[-1][:2], PAGE])])

    def item_row(self, row: tuple[Any, ...]) -> ItemRow:
        prefix, key, text = row
        return ItemRow(tuple(prefix.split(".")), key, parsed(text), row)

    def replace(self, changes: Sequence[tuple[ItemRow, dict[str, Any]]]) -> int:
        updates = [(self.update, [self.dumped(value), *row.handle]) for row, value in changes]
        return len(self.execute(updates))

    def dumped(self, value: dict[str, Any]) -> Any:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    def can_hold(self, value: Any) -> bool:
        if type(value) is dict:
            return all(
                type(key) is str and self.can_hold(key) and self.can_hold(item)
                for key, item in value.items()
            )
        if type(value) is list:
            return all(map(self.can_hold, value))
        return self.can_hold_scalar(value)

    def can_hold_scalar(self, value: Any) -> bool:
        return survives_json(value)


def parsed(text: Any) -> Any:
    try:
        return parse_json(text)
    except (ValueError, TypeError, RecursionError):
        return None


def through_store(store: Any) -> Execute:
    """Runs statements on a store's own connection, under its own lock."""

    def values(row: Any) -> tuple[Any, ...]:
        return tuple(row.values() if isinstance(row, dict) else row)

    async def aexecute(opening: Any, statements: Sequence[Statement]) -> list[Any]:
        rows: list[Any] = []
        async with opening as cursor:
            for statement in statements:
                await cursor.execute(*statement)
                rows += await cursor.fetchall() if cursor.description else ()
        return rows

    def execute(statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
        rows: list[Any] = []
        if isinstance(opening := store._cursor(), AbstractContextManager):
            with opening as cursor:
                for statement in statements:
                    cursor.execute(*statement)
                    rows += cursor.fetchall() if cursor.description else ()
        else:
            work = aexecute(opening, statements)
            rows = asyncio.run_coroutine_threadsafe(work, store.loop).result()
        return list(map(values, rows))

    return execute
