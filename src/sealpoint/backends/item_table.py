"""The table `store`, which LangGraph's stores for SQL databases have in common."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sealpoint.backends.items import ItemBackend, ItemRow, Lookup
from sealpoint.jsontext import parse_json
from sealpoint.seal.cleartext import survives_json
from sealpoint.seal.items import INDEX_KEY, MARK_SIZE, token_key

Statement = tuple[str, Sequence[Any]]
Execute = Callable[[Sequence[Statement]], list[tuple[Any, ...]]]
"""Runs statements, and gives the rows that they all return."""

PAGE = 200
COLUMNS = frozenset({"prefix", "key", "value", "created_at", "updated_at"})

_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class TableBackend(ItemBackend, ABC):
    range_index: str
    equality_index: str
    """Statements that make an index, unless it exists, on the `{entry}` of each value."""

    @abstractmethod
    def rows(self, store: Any) -> "ItemTable": ...

    def add_indexes(self, store: Any, fields: Sequence[str]) -> None:
        execute = self.rows(store).execute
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


class ItemTable(ABC):
    """Rows are read a page at a time, each page in a transaction of its own."""

    def __init__(self, execute: Execute) -> None:
        self.execute = execute

    @abstractmethod
    def page(self, after: ItemRow | None) -> list[ItemRow]: ...

    @abstractmethod
    def updates(self, row: ItemRow, text: str) -> list[Statement]:
        """They set the value, and return one row, unless it has changed since it was read."""

    @abstractmethod
    def erase_old_bytes(self) -> str | None: ...

    def __iter__(self) -> Iterator[ItemRow]:
        last = None
        while page := self.page(last):
            yield from page
            last = page[-1]

    def replace(self, changes: Sequence[tuple[ItemRow, dict[str, Any]]]) -> int:
        statements = [each for row, value in changes for each in self.updates(row, _json(value))]
        return len(self.execute(statements))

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


def item_row(prefix: str, key: str, text: Any, handle: Any) -> ItemRow:
    try:
        value = parse_json(text)
    except (ValueError, TypeError, RecursionError):
        value = None
    return ItemRow(tuple(prefix.split(".")), key, value, handle)


def through_database(
    transaction: Callable[..., AbstractContextManager[None]], query: Callable[..., Iterable[Any]]
) -> Execute:
    """Runs statements on the connection that a command has to a checkpoint store."""

    def execute(statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
        with transaction(write=not all(text.startswith("SELECT") for text, _ in statements)):
            return [row for statement in statements for row in query(*statement)]

    return execute


def through_store(store: Any, **cursor_options: bool) -> Execute:
    """Runs statements on a store's own connection, under its own lock. An async store's event loop
    has to be on another thread.
    """

    async def aexecute(opening: Any, statements: Sequence[Statement]) -> list[Any]:
        rows: list[Any] = []
        async with opening as cursor:
            for text, arguments in statements:
                await cursor.execute(text, arguments)
                rows += () if text.startswith("CREATE") else await cursor.fetchall()
        return rows

    def execute(statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
        rows: list[Any] = []
        if isinstance(opening := store._cursor(**cursor_options), AbstractContextManager):
            with opening as cursor:
                for text, arguments in statements:
                    cursor.execute(text, arguments)
                    rows += () if text.startswith("CREATE") else cursor.fetchall()
        else:
            work = aexecute(opening, statements)
            rows = asyncio.run_coroutine_threadsafe(work, store.loop).result()
        return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]

    return execute
