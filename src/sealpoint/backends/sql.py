"""The statements that the databases which speak SQL have in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from sealpoint.backends.database import (
    KEY_SIZES,
    CheckpointRow,
    Database,
    Row,
    WriteRow,
    key_of,
)
from sealpoint.seal.rows import Address

_COLUMNS = {
    "namespace": "checkpoint_ns",
    "parent": "parent_checkpoint_id",
    "slot": "idx",
    "tag": "type",
}


@dataclass
class Table:
    """Statements name a row's fields in their order, and have a `?` for each argument."""

    name: str
    kind: type[Row]
    payload: str
    """The column of a row's `data`."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """The fields that have no column, and what is read in its place."""
    read_as: Mapping[str, str] = field(default_factory=dict)
    written_as: Mapping[str, str] = field(default_factory=dict)
    only: str = "true"
    """Which rows count."""

    @cached_property
    def columns(self) -> dict[str, str]:
        names = {**_COLUMNS, "data": self.payload}
        return {f: names.get(f, f) for f in self.kind._fields if f not in self.constants}

    @cached_property
    def key(self) -> tuple[str, ...]:
        return tuple(self.columns.values())[: KEY_SIZES[self.kind]]

    @cached_property
    def rest(self) -> tuple[str, ...]:
        return tuple(self.columns.values())[KEY_SIZES[self.kind] :]

    @cached_property
    def select(self) -> str:
        reads = {**self.columns, **self.constants, **self.read_as}
        fields = ", ".join(reads[name] for name in self.kind._fields)
        return f"SELECT {fields} FROM {self.name} WHERE ({self.only})"

    @cached_property
    def upsert(self) -> str:
        marks = ", ".join(self.written_as.get(name, "?") for name in self.columns)
        sets = ", ".join(f"{column} = excluded.{column}" for column in self.rest)
        return (
            f"INSERT INTO {self.name} ({', '.join(self.columns.values())}) VALUES ({marks}) "
            f"ON CONFLICT ({', '.join(self.key)}) DO UPDATE SET {sets}"
        )

    @cached_property
    def fields(self) -> Callable[[Row], tuple[Any, ...]]:
        """Gives what a row has for each column."""
        return attrgetter(*self.columns)


class SqlDatabase(Database):
    tables: Mapping[type[Row], Table]
    row_stamp: str
    """A column of the database's own that changes when the saver stores a row again."""

    @abstractmethod
    def _query(self, statement: str, arguments: Sequence[Any] = ()) -> Iterator[Any]:
        """Run a query that gives few or small rows."""

    def _stream(self, statement: str, arguments: Sequence[Any]) -> Iterator[Any]:
        return self._query(statement, arguments)

    @abstractmethod
    def _change(self, statement: str, arguments: Sequence[Any]) -> None: ...

    def _matching(self, table: Table, key: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """Return the condition for rows whose key starts like this, and its arguments."""
        return " AND ".join(f"{column} = ?" for column in table.key[: len(key)]), key

    def threads(self) -> list[str]:
        ids = " UNION ".join(f"SELECT thread_id FROM {t.name}" for t in self.tables.values())
        return [thread_id for (thread_id,) in self._query(f"{ids} ORDER BY 1")]

    def newest(self, thread_id: str | None = None) -> Iterator[Address]:
        table = self.tables[CheckpointRow]
        where, key = ("true", ()) if thread_id is None else self._matching(table, [thread_id])
        statement = (
            f"SELECT thread_id, checkpoint_ns, max(checkpoint_id) FROM {table.name} "
            f"WHERE {where} GROUP BY 1, 2 ORDER BY 1, 2"
        )
        return map(Address._make, self._stream(statement, key))

    def count(self, thread_id: str | None = None) -> int:
        total = 0
        for table in self.tables.values():
            where, key = ("true", ()) if thread_id is None else self._matching(table, [thread_id])
            statement = f"SELECT count(*) FROM {table.name} WHERE ({table.only}) AND {where}"
            total += next(self._query(statement, key))[0]
        return total

    def _of_thread(self, kind: type[Row], thread_id: str, direction: str = "") -> Iterator[Any]:
        table = self.tables[kind]
        where, key = self._matching(table, [thread_id])
        order = ", ".join(f"{column} {direction}" for column in table.key)
        return map(kind._make, self._stream(f"{table.select} AND {where} ORDER BY {order}", key))

    def _one(self, kind: type[Row], *key: Any) -> Any:
        where, arguments = self._matching(table := self.tables[kind], key)
        return next(map(kind._make, self._query(f"{table.select} AND {where}", arguments)), None)

    def checkpoints(self, thread_id: str, *, newest_first: bool = False) -> Iterator[CheckpointRow]:
        return self._of_thread(CheckpointRow, thread_id, "DESC" if newest_first else "")

    def writes(self, thread_id: str) -> Iterator[WriteRow]:
        return self._of_thread(WriteRow, thread_id)

    def checkpoint(self, at: Address) -> CheckpointRow | None:
        found: CheckpointRow | None = self._one(CheckpointRow, *at)
        return found

    def find(self, row: Row) -> Row | None:
        found: Row | None = self._one(type(row), *key_of(row))
        return found

    def checkpoint_stamps(self, thread_id: str) -> dict[tuple[Any, ...], object]:
        where, key = self._matching(table := self.tables[CheckpointRow], [thread_id])
        columns = ", ".join((*table.key, self.row_stamp))
        found = self._query(f"SELECT {columns} FROM {table.name} WHERE {where}", key)
        return {row[:3]: row[3] for row in found}

    def put(self, row: Row) -> None:
        table = self.tables[type(row)]
        self._change(table.upsert, table.fields(row))

    def delete(self, row: Row) -> None:
        where, key = self._matching(table := self.tables[type(row)], key_of(row))
        self._change(f"DELETE FROM {table.name} WHERE {where}", key)

    def delete_thread(self, thread_id: str) -> None:
        for table in self.tables.values():
            where, key = self._matching(table, [thread_id])
            self._change(f"DELETE FROM {table.name} WHERE {where}", key)
