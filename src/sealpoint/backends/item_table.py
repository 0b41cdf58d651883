"""The table `store`, which LangGraph's stores for SQL databases have in common."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from sealpoint.backends.items import ItemBackend, Lookup, UnverifiedItem
from sealpoint.jsontext import parse_json
from sealpoint.seal.cleartext import survives_json
from sealpoint.seal.items import INDEX_KEY, MARK_SIZE, token_key
from sealpoint.steps import Steps, arun, run

T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]
Execute = Callable[[Sequence[Statement]], list[tuple[Any, ...]]]
"""Runs statements, and gives the rows that they all return."""

PAGE = 200
COLUMNS = frozenset({"prefix", "key", "value", "created_at", "updated_at"})

_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class TableBackend(ItemBackend):
    separator = "."
    refresh_may_add_ttl = False

    def filters(self, lookups: Sequence[Lookup], is_semantic: bool) -> list[dict[str, Any] | None]:
        """Return equalities and ranges, which an index can serve.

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
    def page(self, after: UnverifiedItem | None) -> list[UnverifiedItem]: ...

    @abstractmethod
    def updates(self, row: UnverifiedItem, text: str) -> list[Statement]:
        """Return statements that set the value and give one row, unless it has changed since."""

    @abstractmethod
    def erase_old_bytes(self) -> str | None: ...

    def __iter__(self) -> Iterator[UnverifiedItem]:
        last = None
        while page := self.page(last):
            yield from page
            last = page[-1]

    def replace(self, changes: Sequence[tuple[UnverifiedItem, dict[str, Any]]]) -> int:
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


def item_row(prefix: str, key: str, text: Any, handle: Any) -> UnverifiedItem:
    try:
        value = parse_json(text)
    except (ValueError, TypeError, RecursionError):
        value = None
    return UnverifiedItem(tuple(prefix.split(".")), key, value, handle)


def through_database(
    transaction: Callable[..., AbstractContextManager[None]], query: Callable[..., Iterable[Any]]
) -> Execute:
    """Return what runs statements on the connection that a command has to a checkpoint store."""

    def execute(statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
        with transaction(write=not all(text.startswith("SELECT") for text, _ in statements)):
            return [row for statement in statements for row in query(*statement)]

    return execute


class Query:
    """A statement on a store's own cursor, as an effect for `steps`. It gives the rows."""

    def __init__(self, cursor: Any, text: str, arguments: Sequence[Any] = ()) -> None:
        self._cursor, self._statement = cursor, (text, arguments)
        self._has_rows = not text.startswith(("CREATE", "DROP"))

    def make(self) -> list[tuple[Any, ...]]:
        self._cursor.execute(*self._statement)
        return _as_tuples(self._cursor.fetchall()) if self._has_rows else []

    async def amake(self) -> list[tuple[Any, ...]]:
        await self._cursor.execute(*self._statement)
        return _as_tuples(await self._cursor.fetchall()) if self._has_rows else []


def _as_tuples(rows: Iterable[Any]) -> list[tuple[Any, ...]]:
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]


def with_cursor(store: Any, work: Callable[[Any], Steps[T]], **cursor_options: bool) -> T:
    """Do `work` on one of a store's own connections, under its own lock.

    An async store's event loop has to be on another thread.
    """
    opening = store._cursor(**cursor_options)
    if isinstance(opening, AbstractContextManager):
        with opening as cursor:
            return run(work(cursor))

    async def do_work() -> T:
        async with opening as cursor:
            return await arun(work(cursor))

    return asyncio.run_coroutine_threadsafe(do_work(), store.loop).result()


def through_store(store: Any, **cursor_options: bool) -> Execute:
    """Return what runs statements on a store's own connection."""

    def query(statements: Sequence[Statement], cursor: Any) -> Steps[list[tuple[Any, ...]]]:
        rows = []
        for statement in statements:
            rows += yield Query(cursor, *statement)
        return rows

    return lambda statements: with_cursor(store, partial(query, statements), **cursor_options)
