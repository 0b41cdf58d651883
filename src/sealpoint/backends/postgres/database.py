"""The rows of a `PostgresSaver`. Imported only when such a store is opened."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter, length_hint
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from sealpoint.backends import item_table
from sealpoint.backends.database import (
    Busy,
    CheckpointRow,
    NoTables,
    Row,
    ValueRow,
    WriteRow,
)
from sealpoint.backends.postgres.items import PostgresItemTable, other_item_tables
from sealpoint.backends.postgres.saver import POSTGRES
from sealpoint.backends.sql import SqlDatabase, Table
from sealpoint.backends.urls import ESCAPING, has_stray_at
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import ConfigError, CorruptDataError
from sealpoint.text import is_utf8, printable

_BATCH_BYTES, _MOST_IN_BATCH, _THREADS_IN_QUERY = 8 * 1024 * 1024, 500, 200
_AS_JSON = "convert_from(?, 'UTF8')::jsonb"
_TYPES = {"data": "bytea", "metadata": "bytea", "slot": "int"}
_CHECKPOINTS = Table(
    "checkpoints",
    CheckpointRow,
    "checkpoint",
    {"tag": f"'{PLAIN_JSON}'"},
    {
        "data": "convert_to(checkpoint::text, 'UTF8')",
        "metadata": "convert_to(metadata::text, 'UTF8')",
    },
    {"data": _AS_JSON, "metadata": _AS_JSON},
)
# Older savers wrote an "empty" row, with no content, for a channel without a value.
_VALUES = Table("checkpoint_blobs", ValueRow, "blob", only="type <> 'empty' OR length(blob) > 0")
_ADVICE: dict[type[Exception], str] = {
    errors.InsufficientPrivilege: "Use a role that has rights on all rows of the checkpoint "
    "tables. Under row-level security, that is their owner or a role with BYPASSRLS.",
    errors.QueryCanceled: "Lift the timeout: add options=-cstatement_timeout%3D0 to the URL.",
    errors.ReadOnlySqlTransaction: "Connect to the primary, as a role that may write.",
}
# With no handler, the driver prints its own account of a failure that is then raised anyway.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class PostgresDatabase(SqlDatabase):
    backend = POSTGRES
    row_stamp = "xmin::text"
    after_sealing = (
        "Old plain text stays in the tables' files until you run `VACUUM (FULL, ANALYZE) "
        "checkpoints, checkpoint_blobs, checkpoint_writes`, which locks them, and then, as the "
        "database's owner, `VACUUM FULL pg_statistic`, which has samples of it. The write-ahead "
        "log, replicas and backups keep their copies."
    )

    def __init__(self, url: str, *, writable: bool, create: bool = False) -> None:
        self._db, self._url = _connect(url), url
        self._writer: PostgresDatabase | None = None
        self._db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        self._db.read_only = not writable
        self._pending: list[tuple[str, Sequence[Any]]] = []
        self._pending_bytes = 0
        self._cursor_numbers = itertools.count()
        try:
            if create:
                self._create(url)
            with self.transaction():
                self._find_tables()
        except BaseException:
            self._db.close()
            raise

    @property
    def writer(self) -> "PostgresDatabase":
        if self._writer is None:
            self._writer = PostgresDatabase(self._url, writable=True)
            # Its checks have to see what the application commits while it is at work.
            self._writer._db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return self._writer

    def _create(self, url: str) -> None:
        """Make the tables only if they are missing: a role that writes rows need not own them."""
        from langgraph.checkpoint.postgres import PostgresSaver

        with self.transaction():
            if "task_path" in self._columns("checkpoint_writes"):
                return
        try:
            with _connect(url) as connection:
                PostgresSaver(connection).setup()
        except psycopg.Error as error:
            raise ConfigError(
                f"Postgres refused to make the checkpoint tables, with {type(error).__name__}",
                "Run the saver's setup() as a role that may create them.",
            ) from None

    @property
    def identity(self) -> object:
        with self.transaction():
            statement = "SELECT pg_postmaster_start_time(), current_database(), to_regclass(?)::oid"
            return next(self._query(statement, ["checkpoints"]))

    def _find_tables(self) -> None:
        absent = {} if "task_path" in self._columns("checkpoint_writes") else {"task_path": "''"}
        writes = Table("checkpoint_writes", WriteRow, "blob", absent)
        self.tables = {table.kind: table for table in (_VALUES, _CHECKPOINTS, writes)}
        self._updates = {kind: _update_of_many(table) for kind, table in self.tables.items()}
        if "thread_ts" in self._columns("checkpoints"):
            raise ConfigError(
                "The database has the tables of a LangGraph before 0.2, with a thread_ts column",
                "Today's PostgresSaver cannot read them either. Export the threads with that "
                "release.",
            )
        if any(not self._columns(t.name) >= {*t.columns.values()} for t in self.tables.values()):
            raise NoTables(
                "The Postgres database does not have LangGraph's checkpoint tables",
                "Check the database name and the search_path in the URL. A long-term store is "
                "named as app:store.",
            )

    def _columns(self, table: str) -> set[str]:
        statement = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?)"
        return {name for (name,) in self._query(statement, [table])}

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        # A policy that would hide rows then fails the query, so a part never passes for the whole.
        settings = "SET LOCAL row_security = off"
        if write:  # In a deadlock, this side gives way before the application's can be chosen.
            settings += "; SET LOCAL lock_timeout = '20ms'"
        self._pending, self._pending_bytes = [], 0
        try:
            with self._db.transaction():
                self._db.execute(settings)
                yield
                self._flush()
        except errors.LockNotAvailable:
            raise Busy("The tables are locked, and the wait passed lock_timeout") from None
        except (errors.SerializationFailure, errors.DeadlockDetected):
            raise Busy("Another transaction kept changing the same rows") from None
        except psycopg.Error as error:
            # Its message may quote a stored value.
            raise ConfigError(
                f"Postgres refused a query with {type(error).__name__}",
                _ADVICE.get(type(error), "Check the connection, and the server's log."),
            ) from None

    def _matching(self, table: Table, key: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        if any(type(part) is str and ("\0" in part or not is_utf8(part)) for part in key):
            return "false", ()
        return super()._matching(table, key)

    def _query(self, statement: str, arguments: Sequence[Any] = ()) -> Iterator[Any]:
        self._flush()
        return iter(self._db.execute(statement.replace("?", "%s"), arguments, binary=True))

    def _stream(self, statement: str, arguments: Sequence[Any]) -> Iterator[Any]:
        self._flush()
        with self._db.cursor(f"sealpoint_{next(self._cursor_numbers)}", binary=True) as cursor:
            cursor.execute(statement.replace("?", "%s"), arguments)
            size = 16
            while batch := cursor.fetchmany(size):
                yield from batch
                if len(batch) < size:
                    return
                largest = max(map(length_hint, itertools.chain.from_iterable(batch)))
                size = max(1, min(4 * size, _MOST_IN_BATCH, _BATCH_BYTES // (largest + 1)))

    def values(self, thread_id: str) -> Iterator[ValueRow]:
        return self._of_thread(ValueRow, thread_id)

    def value(self, thread_id: str, namespace: str, channel: str, version: str) -> ValueRow | None:
        found: ValueRow | None = self._one(ValueRow, thread_id, namespace, channel, version)
        return found

    def rows_by_thread(self, thread_ids: list[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        """Read many threads through one cursor, whose round trips cost more than their rows."""
        for start in range(0, len(thread_ids), _THREADS_IN_QUERY):
            batch = thread_ids[start : start + _THREADS_IN_QUERY]
            tables = [self._groups(table, batch) for table in self.tables.values()]
            for thread_id, *groups in zip(batch, *tables, strict=True):
                yield thread_id, itertools.chain(*groups)

    def _groups(self, table: Table, thread_ids: list[str]) -> Iterator[Iterable[Any]]:
        """Yield the rows of each of the threads, in their order."""
        rows = self._stream(
            f"SELECT r.* FROM unnest(?::text[]) AS t(id), LATERAL ({table.select} "
            f"AND thread_id = t.id ORDER BY {', '.join(table.key)}) r",
            [thread_ids],
        )
        groups = itertools.groupby(map(table.kind._make, rows), itemgetter(0))
        ahead = next(groups, None)
        for thread_id in thread_ids:
            if ahead and ahead[0] == thread_id:
                yield ahead[1]
                ahead = next(groups, None)
            else:
                yield ()
        if ahead:
            raise ConfigError("Postgres gave rows of a thread that was not asked for")

    def replace(self, old: Row, new: Row) -> None:
        table = self.tables[type(old)]
        self._change(
            self._updates[type(old)], table.fields(new) + table.fields(old)[len(table.key) :]
        )

    def _change(self, statement: str, arguments: Sequence[Any]) -> None:
        self._pending.append((statement, arguments))
        self._pending_bytes += sum(map(length_hint, arguments)) + 1000
        if self._pending_bytes > _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Send the pending changes together: a round trip for each costs more than the work."""
        if not self._pending:
            return
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        updated = {statement: self.tables[kind] for kind, statement in self._updates.items()}
        try:
            for statement, alike in itertools.groupby(pending, itemgetter(0)):
                rows = [arguments for _, arguments in alike]
                if statement in updated:
                    self._update(statement, updated[statement], rows)
                else:
                    self._db.cursor().executemany(statement.replace("?", "%s"), rows)
        except (errors.DataError, errors.ProgramLimitExceeded):
            raise CorruptDataError("A row holds what Postgres cannot store") from None

    def _update(self, statement: str, table: Table, rows: list[Sequence[Any]]) -> None:
        """Replace rows in one statement. Each is given as its new fields and then its old ones."""
        size, merged = len(table.columns), dict[Any, Sequence[Any]]()
        for row in rows:  # One that is replaced twice goes from its first state to its last.
            key = tuple(row[: len(table.key)])
            merged[key] = (*row[:size], *merged[key][size:]) if key in merged else row
        arrays = [list(column) for column in zip(*merged.values(), strict=True)]
        if self._db.execute(statement.replace("?", "%s"), arrays).rowcount < len(merged):
            raise Busy("Another transaction kept changing the same rows")

    def items(self) -> PostgresItemTable | None:
        with self.transaction():
            is_there = self._columns("store") >= item_table.COLUMNS
        execute = item_table.through_database(self.transaction, self._query)
        return PostgresItemTable(execute) if is_there else None

    def other_items(self) -> list[PostgresItemTable]:
        return other_item_tables(item_table.through_database(self.transaction, self._query))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._db.close()


def _update_of_many(table: Table) -> str:
    """Return the statement that replaces the rows which are still as they were read.

    It takes an array for each column, and then one of old values for each that is not in the key.
    """
    rest = {name: column for name, column in table.columns.items() if column in table.rest}
    arrays = ", ".join(f"?::{_TYPES.get(name, 'text')}[]" for name in (*table.columns, *rest))
    given = ", ".join((*table.columns.values(), *(f"old_{column}" for column in table.rest)))

    def value(name: str, column: str) -> str:
        return table.written_as.get(name, "?").replace("?", f"given.{column}")

    sets = ", ".join(f"{column} = {value(name, column)}" for name, column in rest.items())
    same = [f"kept.{column} = given.{column}" for column in table.key]
    same += (f"kept.{c} IS NOT DISTINCT FROM {value(n, f'old_{c}')}" for n, c in rest.items())
    return (
        f"UPDATE {table.name} kept SET {sets} FROM unnest({arrays}) AS given({given}) "
        f"WHERE {' AND '.join(same)}"
    )


def _connect(url: str) -> psycopg.Connection[Any]:
    try:
        options: dict[str, Any] = {"connect_timeout": 10, **conninfo_to_dict(url)}
        # Without its @, a password is taken for the port, which the driver's error would quote.
        if not has_stray_at(url) and re.fullmatch(r"[\d,]*", options.get("port", "")):
            return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.OperationalError as error:
        cause = printable(str(error).partition("\n")[0], 400)
        raise ConfigError(
            f"Cannot connect to Postgres: {cause}", "Check the URL and the server."
        ) from None
    except (psycopg.Error, ValueError):
        pass
    raise ConfigError(
        "Cannot connect to Postgres: the URL is malformed, or has an option that libpq lacks",
        ESCAPING,
    )
