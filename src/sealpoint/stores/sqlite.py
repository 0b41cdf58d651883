"""The rows of a `SqliteSaver`."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import Any

from sealpoint.errors import ConfigError
from sealpoint.stores.rows import Busy, CheckpointRow, Row, Store, WriteRow
from sealpoint.text import printable

_CHECKPOINT_KEY = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_COLUMNS = {
    "checkpoints": {"checkpoint_ns", "parent_checkpoint_id", "type", "checkpoint", "metadata"},
    "writes": {"checkpoint_ns", "checkpoint_id", "task_id", "idx", "channel", "type", "value"},
}
_LOCK_WAIT = 10.0
# About two seconds of rebuilding. A SqliteSaver waits five for the lock.
_LARGEST_LIVE_REBUILD = 150 * 1024 * 1024
# SQLite has no queue for its write lock, so a rewrite has to leave gaps for the application.
_WORK_SECONDS, _GAP_SECONDS = 0.1, 0.03


class SqliteStore(Store):
    stores_values_apart = False

    def __init__(self, path: Path, *, writable: bool) -> None:
        self._name = printable(path)
        if not path.is_file():
            raise ConfigError(
                f"There is no file at {self._name}", "Give a SQLite file's path or a Postgres URL."
            )
        with self._reporting():
            try:
                self._connect(path, "mode=rw" if writable else "mode=ro")
            except sqlite3.OperationalError:
                # On read-only media SQLite cannot make its index file. Without a log, it need not.
                if writable or Path(f"{path}-wal").exists():
                    raise
                self._connect(path, "immutable=1")
            if writable:
                self._db.execute("PRAGMA secure_delete = ON")
        self._last_gap = time.monotonic()

    def _connect(self, path: Path, mode: str) -> None:
        self._db = sqlite3.connect(
            f"{path.resolve().as_uri()}?{mode}", uri=True, isolation_level=None, timeout=_LOCK_WAIT
        )
        try:
            self._db.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
            self._db.execute("PRAGMA trusted_schema = OFF")
            found = {
                table: {column[1] for column in self._db.execute(f"PRAGMA table_info({table})")}
                for table in _COLUMNS
            }
            if any(not needed <= found[table] for table, needed in _COLUMNS.items()):
                raise ConfigError(
                    f"{self._name} does not have LangGraph's checkpoint tables",
                    "Give the file that the application's SqliteSaver writes.",
                )
        except BaseException:
            self._db.close()
            raise
        self._task_path = "task_path" if "task_path" in found["writes"] else "''"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise ConfigError(f"Cannot use {self._name}: {printable(error)}") from None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        if write and time.monotonic() - self._last_gap > _WORK_SECONDS:
            time.sleep(_GAP_SECONDS)
            self._last_gap = time.monotonic()
        with self._reporting():
            try:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                self._db.execute("COMMIT")
            except sqlite3.OperationalError as error:
                if write and error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise Busy from None
                raise
            finally:
                self._db.rollback()

    def threads(self) -> list[str]:
        query = "SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM writes"
        return [thread_id for (thread_id,) in self._db.execute(query)]

    def count(self) -> int:
        query = "SELECT (SELECT count(*) FROM checkpoints) + (SELECT count(*) FROM writes)"
        return int(self._db.execute(query).fetchone()[0])

    def _select(self, query: str, thread_id: str | None, order: str) -> Iterator[Any]:
        where, arguments = ("", ()) if thread_id is None else ("WHERE thread_id = ?", (thread_id,))
        return self._db.execute(
            f"{query} {where} ORDER BY thread_id, checkpoint_ns, {order}", arguments
        )

    def checkpoints(self, thread_id: str | None = None) -> Iterator[CheckpointRow]:
        query = """
            SELECT thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id,
                type, checkpoint, CAST(metadata AS BLOB),
                EXISTS (SELECT 1 FROM checkpoints p WHERE p.thread_id = c.thread_id
                    AND p.checkpoint_ns = c.checkpoint_ns
                    AND p.checkpoint_id = c.parent_checkpoint_id)
            FROM checkpoints c"""
        return starmap(CheckpointRow, self._select(query, thread_id, "checkpoint_id"))

    def writes(self, thread_id: str | None = None) -> Iterator[WriteRow]:
        query = f"""
            SELECT thread_id, checkpoint_ns, checkpoint_id, task_id, idx, {self._task_path},
                channel, type, value
            FROM writes"""
        return starmap(WriteRow, self._select(query, thread_id, "checkpoint_id, task_id, idx"))

    def has_checkpoint(self, thread_id: str, namespace: str, checkpoint_id: str) -> bool:
        query = f"SELECT 1 FROM checkpoints WHERE {_CHECKPOINT_KEY}"
        return bool(self._db.execute(query, (thread_id, namespace, checkpoint_id)).fetchone())

    def update(self, row: Row) -> None:
        if isinstance(row, CheckpointRow):
            self._db.execute(
                "UPDATE checkpoints SET type = ?, checkpoint = ?, metadata = ? "
                f"WHERE {_CHECKPOINT_KEY}",
                (row.tag, row.data, row.metadata, row.thread_id, row.namespace, row.checkpoint_id),
            )
        elif isinstance(row, WriteRow):
            key = (row.thread_id, row.namespace, row.checkpoint_id, row.task_id, row.slot)
            self._db.execute(
                "UPDATE writes SET type = ?, value = ? "
                f"WHERE {_CHECKPOINT_KEY} AND task_id = ? AND idx = ?",
                (row.tag, row.data, *key),
            )

    def erase_old_bytes(self) -> bool:
        """Rebuild the file, whose free pages hold whatever was ever deleted, and empty the log."""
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

    def has_node_cache(self) -> bool:
        return any(column[1] == "val" for column in self._db.execute("PRAGMA table_info(cache)"))

    def close(self) -> None:
        self._db.close()
