"""The rows of a `PostgresSaver`. Imported only when a Postgres store is opened."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from sealpoint.errors import ConfigError, CorruptDataError
from sealpoint.seal.layout import PLAIN_JSON
from sealpoint.stores.rows import Busy, CheckpointRow, Row, Store, ValueRow, WriteRow

_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_CHECKPOINT_KEY = "thread_id = %s AND checkpoint_ns = %s AND checkpoint_id = %s"
_BATCH_BYTES, _MOST_IN_BATCH = 8 * 1024 * 1024, 500
# The driver's own messages quote the URL, and with it perhaps the password.
_CONNECTION_FAULTS = {
    "password": "the password was refused or is missing",
    "does not exist": "the database or the user does not exist",
    "timeout": "the server did not answer in time",
    "host name": "the host name does not resolve",
    "resolve": "the host name does not resolve",
    "pg_hba": "the server does not admit this client",
    "SSL": "TLS could not be set up",
}


class PostgresStore(Store):
    stores_values_apart = True

    def __init__(self, url: str, *, writable: bool) -> None:
        self._db = _connect(url)
        self._db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        self._db.read_only = not writable
        self._pending: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._pending_bytes = 0
        self._cursor_numbers = itertools.count()
        try:
            with self.transaction():
                self._check_tables()
        except BaseException:
            self._db.close()
            raise

    def _check_tables(self) -> None:
        query = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s)"
        columns = [{name for (name,) in self._db.execute(query, (table,))} for table in _TABLES]
        if not all("checkpoint_ns" in names for names in columns) or (
            "checkpoint_id" not in columns[0]
        ):
            raise ConfigError(
                "The Postgres database does not have LangGraph's checkpoint tables",
                "Check the database name and the search_path in the URL.",
            )
        self._task_path = "task_path" if "task_path" in columns[2] else "''"

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        try:
            with self._db.transaction():
                if write:
                    # In a deadlock, this side gives way before the application's can be chosen.
                    self._db.execute("SET LOCAL lock_timeout = '20ms'")
                self._pending.clear()
                self._pending_bytes = 0
                yield
                self._flush()
        except (errors.LockNotAvailable, errors.SerializationFailure, errors.DeadlockDetected):
            raise Busy from None
        except psycopg.Error as error:
            raise ConfigError(
                f"Postgres refused a query with {type(error).__name__}",
                "Check the connection, and the user's rights on the checkpoint tables.",
            ) from None

    def threads(self) -> list[str]:
        query = " UNION ".join(f"SELECT thread_id FROM {table}" for table in _TABLES)
        return sorted(thread_id for (thread_id,) in self._db.execute(query))

    def count(self) -> int:
        query = " UNION ALL ".join(f"SELECT count(*) FROM {table}" for table in _TABLES)
        return sum(count for (count,) in self._db.execute(query))

    def _stream(self, query: str, thread_id: str | None, order: str) -> Iterator[Any]:
        where, arguments = ("", ()) if thread_id is None else ("AND thread_id = %s", (thread_id,))
        name = f"sealpoint_{next(self._cursor_numbers)}"
        with self._db.cursor(name, binary=True) as cursor:
            cursor.execute(f"{query} {where} ORDER BY thread_id, checkpoint_ns, {order}", arguments)
            size = 16
            while batch := cursor.fetchmany(size):
                yield from batch
                if len(batch) < size:
                    return
                largest = max(map(length_hint, itertools.chain.from_iterable(batch)))
                size = max(1, min(2 * size, _MOST_IN_BATCH, _BATCH_BYTES // (largest + 1)))

    def checkpoints(self, thread_id: str | None = None) -> Iterator[CheckpointRow]:
        query = f"""
            SELECT thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, '{PLAIN_JSON}',
                convert_to(checkpoint::text, 'UTF8'), convert_to(metadata::text, 'UTF8'),
                EXISTS (SELECT FROM checkpoints p WHERE p.thread_id = c.thread_id
                    AND p.checkpoint_ns = c.checkpoint_ns
                    AND p.checkpoint_id = c.parent_checkpoint_id OFFSET 0),
                CASE WHEN checkpoint ? 'sealpoint'
                    AND jsonb_typeof(checkpoint -> 'channel_versions') = 'object'
                THEN ARRAY(
                    SELECT v.key FROM jsonb_each_text(checkpoint -> 'channel_versions') v
                    WHERE EXISTS (SELECT FROM checkpoint_blobs b WHERE b.thread_id = c.thread_id
                        AND b.checkpoint_ns = c.checkpoint_ns AND b.channel = v.key
                        AND b.version = v.value AND b.type <> 'empty' OFFSET 0))
                END
            FROM checkpoints c WHERE true"""
        return itertools.starmap(CheckpointRow, self._stream(query, thread_id, "checkpoint_id"))

    def values(self, thread_id: str | None = None) -> Iterator[ValueRow]:
        # Older savers wrote an "empty" row, with no content, for a channel without a value.
        query = """
            SELECT thread_id, checkpoint_ns, channel, version, type, blob FROM checkpoint_blobs
            WHERE (type <> 'empty' OR length(blob) > 0)"""
        return itertools.starmap(ValueRow, self._stream(query, thread_id, "channel, version"))

    def writes(self, thread_id: str | None = None) -> Iterator[WriteRow]:
        query = f"""
            SELECT thread_id, checkpoint_ns, checkpoint_id, task_id, idx, {self._task_path},
                channel, type, blob
            FROM checkpoint_writes WHERE true"""
        rows = self._stream(query, thread_id, "checkpoint_id, task_id, idx")
        return itertools.starmap(WriteRow, rows)

    def has_checkpoint(self, thread_id: str, namespace: str, checkpoint_id: str) -> bool:
        query = f"SELECT 1 FROM checkpoints WHERE {_CHECKPOINT_KEY}"
        return bool(self._db.execute(query, (thread_id, namespace, checkpoint_id)).fetchone())

    def update(self, row: Row) -> None:
        arguments: tuple[Any, ...] = (row.tag, row.data, row.thread_id, row.namespace)
        if isinstance(row, CheckpointRow):
            query = (
                "UPDATE checkpoints SET checkpoint = %s::jsonb, metadata = %s::jsonb "
                f"WHERE {_CHECKPOINT_KEY}"
            )
            texts = row.data.decode(), row.metadata.decode()
            arguments = (*texts, row.thread_id, row.namespace, row.checkpoint_id)
        elif isinstance(row, ValueRow):
            query = """
                INSERT INTO checkpoint_blobs
                    (type, blob, thread_id, checkpoint_ns, channel, version)
                VALUES (%s, %s, %s, %s, %s, %s)
                ON CONFLICT (thread_id, checkpoint_ns, channel, version)
                DO UPDATE SET type = EXCLUDED.type, blob = EXCLUDED.blob"""
            arguments += (row.channel, row.version)
        else:
            query = (
                "UPDATE checkpoint_writes SET type = %s, blob = %s "
                f"WHERE {_CHECKPOINT_KEY} AND task_id = %s AND idx = %s"
            )
            arguments += (row.checkpoint_id, row.task_id, row.slot)
        self._pending[query].append(arguments)
        self._pending_bytes += len(row.data) + 1000
        if self._pending_bytes > _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Updates go in batches, since a round trip for each costs more than the work."""
        try:
            while self._pending:
                self._db.cursor().executemany(*self._pending.popitem())
            self._pending_bytes = 0
        except errors.DataError:
            raise CorruptDataError("A row holds JSON that Postgres cannot store") from None

    def erase_old_bytes(self) -> bool:
        """Postgres keeps old row versions until `VACUUM FULL`, which locks the application out."""
        return True

    def close(self) -> None:
        self._db.close()


def _connect(url: str) -> psycopg.Connection[Any]:
    try:
        options: dict[str, Any] = {"connect_timeout": 10, **conninfo_to_dict(url)}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.OperationalError as error:
        faults = (fault for sign, fault in _CONNECTION_FAULTS.items() if sign in str(error))
        reason = next(faults, "no server answers at that address")
    except (psycopg.Error, ValueError):
        reason = "the URL is malformed"
    raise ConfigError(f"Cannot connect to Postgres: {reason}", "Check the URL and the server.")
