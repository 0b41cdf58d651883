"""The rows of a `SqliteSaver`."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import Any

from sealpoint.backends import item_table
from sealpoint.backends.database import Busy, CheckpointRow, NoTables, Row, WriteRow, key_of
from sealpoint.backends.sql import SqlDatabase, Table
from sealpoint.backends.sqlite.items import SqliteItemTable
from sealpoint.backends.sqlite.saver import SQLITE
from sealpoint.errors import ConfigError
from sealpoint.text import is_utf8, printable

_LOCK_WAIT = 10.0
# About two seconds of rebuilding. A SqliteSaver waits five for the lock.
_LARGEST_LIVE_REBUILD = 150 * 1024 * 1024


class SqliteDatabase(SqlDatabase):
    backend = SQLITE
    has_write_lock = True
    row_stamp = "rowid"

    def __init__(self, path: Path, *, writable: bool, create: bool = False) -> None:
        self._name = printable(path)
        if create:
            self._create(path)
        if not path.is_file():
            raise NoTables(f"There is no file at {self._name}", "Check the store's path.")
        path = path.resolve()  # The log is beside the file, and not beside a link to it.
        self._path = path
        with self._reporting():
            try:
                self._connect(path, "mode=rw" if writable else "mode=ro")
            except sqlite3.OperationalError as error:
                # On read-only media SQLite cannot make its index file. Without a log, it need not.
                if writable or _is_busy(error) or Path(f"{path}-wal").exists():
                    raise
                self._connect(path, "immutable=1")
            if writable:
                self._db.execute("PRAGMA secure_delete = ON")
                # As the saver does. In any other mode, a reader keeps all writers out.
                self._db.execute("PRAGMA journal_mode = WAL")
        self._writer: SqliteDatabase | None = None
        self._next_write = 0.0

    @property
    def writer(self) -> "SqliteDatabase":
        if self._writer is None:
            self._writer = SqliteDatabase(self._path, writable=True)
        return self._writer

    def _close_writer(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _create(self, path: Path) -> None:
        from langgraph.checkpoint.sqlite import SqliteSaver

        with self._reporting(), closing(sqlite3.connect(path, timeout=_LOCK_WAIT)) as connection:
            SqliteSaver(connection).setup()

    @property
    def identity(self) -> object:
        return self._path

    def _connect(self, path: Path, mode: str) -> None:
        self._db = sqlite3.connect(
            f"{path.as_uri()}?{mode}", uri=True, isolation_level=None, timeout=_LOCK_WAIT
        )
        try:
            self._db.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
            self._db.execute("PRAGMA trusted_schema = OFF")
            self._find_tables()
        except BaseException:
            self._db.close()
            raise

    def _find_tables(self) -> None:
        absent = {} if "task_path" in self._columns("writes") else {"task_path": "''"}
        as_bytes = {"metadata": "CAST(metadata AS BLOB)"}
        self.tables = {
            CheckpointRow: Table("checkpoints", CheckpointRow, "checkpoint", read_as=as_bytes),
            WriteRow: Table("writes", WriteRow, "value", absent),
        }
        self._updates = {kind: _update_if_unchanged(table) for kind, table in self.tables.items()}
        if "thread_ts" in self._columns("checkpoints"):
            raise ConfigError(
                f"{self._name} has the tables of a LangGraph before 0.2, with a thread_ts column",
                "Today's SqliteSaver cannot read them either. Export them with that release.",
            )
        if any(not self._columns(t.name) >= {*t.columns.values()} for t in self.tables.values()):
            raise NoTables(
                f"{self._name} does not have LangGraph's checkpoint tables",
                "Give the file that the application's SqliteSaver writes. A long-term store is "
                "named as app:store.",
            )

    def _columns(self, table: str) -> set[str]:
        return {column[1] for column in self._db.execute(f"PRAGMA table_info({table})")}

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if _is_busy(error):
                raise Busy(f"{self._name} is locked, and the wait for it timed out") from None
            raise ConfigError(f"Cannot use {self._name}: {printable(error)}") from None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        if write and (wait := self._next_write - time.monotonic()) > 0:
            time.sleep(wait)
        with self._reporting():
            try:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                began = time.monotonic()
                yield
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()
        if write:
            # SQLite has no queue for its write lock. So it stays free for as long as it was taken.
            now = time.monotonic()
            self._next_write = now + (now - began)

    def _query(self, statement: str, arguments: Sequence[Any] = ()) -> Iterator[Any]:
        return self._db.execute(statement, arguments)

    def _change(self, statement: str, arguments: Sequence[Any]) -> None:
        self._db.execute(statement, arguments)

    def _matching(self, table: Table, key: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """Match a damaged key too: NULL, or text that is not UTF-8, which Python will not bind."""
        mangled = tuple([type(part) is str and not is_utf8(part) for part in key])
        if any(mangled):
            key = [
                c.encode("utf-8", "surrogateescape") if m else c
                for c, m in zip(key, mangled, strict=True)
            ]
        return _condition(table.key, mangled), key

    def replace(self, old: Row, new: Row) -> None:
        where, key = self._matching(table := self.tables[type(old)], key_of(old))
        before, after = (table.fields(row)[len(key) :] for row in (old, new))
        statement = f"{self._updates[type(old)]} AND {where}"
        if not self._db.execute(statement, (*after, *before, *key)).rowcount:
            raise Busy("Another process kept changing the same rows")

    def erase_old_bytes(self) -> bool:
        """Rebuild the file, whose free pages hold whatever was ever deleted, and empty the log."""
        self._close_writer()
        (pages,), (page_size,) = (
            self._db.execute(f"PRAGMA {name}").fetchone() for name in ("page_count", "page_size")
        )
        if pages * page_size > _LARGEST_LIVE_REBUILD:
            # This fails while an application has the file open, which would be locked out for long.
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        # Emptying the log holds the write lock while it waits for readers, so it waits briefly.
        self._db.execute("PRAGMA busy_timeout = 100")
        return self._keep_trying("VACUUM") and self._keep_trying("PRAGMA wal_checkpoint(TRUNCATE)")

    def _keep_trying(self, statement: str) -> bool:
        deadline = time.monotonic() + _LOCK_WAIT
        while time.monotonic() < deadline:
            with suppress(sqlite3.OperationalError):
                is_blocked, *_ = self._db.execute(statement).fetchone() or [False]
                if not is_blocked:
                    return True
            time.sleep(0.1)
        return False

    def items(self) -> SqliteItemTable | None:
        with self.transaction():
            is_there = self._columns("store") >= item_table.COLUMNS
        execute = item_table.through_database(self.transaction, self._query)
        return SqliteItemTable(execute) if is_there else None

    def has_node_cache(self) -> bool:
        return "val" in self._columns("cache")

    def close(self) -> None:
        self._close_writer()
        self._db.close()


def _update_if_unchanged(table: Table) -> str:
    """Return a statement that takes a row's new fields and then its old ones, but for its key."""
    sets = ", ".join(f"{column} = ?" for column in table.rest)
    same = " AND ".join(f"{table.read_as.get(column, column)} IS ?" for column in table.rest)
    return f"UPDATE {table.name} SET {sets} WHERE {same}"


@cache
def _condition(columns: tuple[str, ...], mangled: tuple[bool, ...]) -> str:
    marks = ("CAST(? AS TEXT)" if is_mangled else "?" for is_mangled in mangled)
    return " AND ".join(map("{} IS {}".format, columns, marks))


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
