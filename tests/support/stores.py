"""One interface to a real store of each kind: savers on it, and its raw rows."""

import asyncio
import json
import sqlite3
import threading
import uuid
from contextlib import AsyncExitStack, ExitStack, closing

import psycopg
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool, ConnectionPool

POOL = {"kwargs": {"autocommit": True, "row_factory": dict_row}, "min_size": 1, "max_size": 4}


class Store:
    """Rows are dicts of the store's own columns, in the tables `checkpoints` and `writes`, and
    `values` on Postgres. `variant` picks the saver: "", "async", "pool" or "async-pool".
    """

    tables = ("checkpoints", "writes")
    payload = {"checkpoints": "checkpoint", "writes": "value"}  # noqa: RUF012

    def __init__(self, variant=""):
        self.variant = variant
        self.is_async = "async" in variant
        self.pooled = "pool" in variant
        self.exits = ExitStack()
        self._loop = None

    def close(self):
        self.exits.close()

    def wait(self, awaitable):
        """Run something on the event loop that this store's async savers belong to."""
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            thread.start()
            self._async_exits = AsyncExitStack()
            self.exits.callback(self._loop.close)
            self.exits.callback(thread.join)
            self.exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            self.exits.callback(lambda: self.wait(self._async_exits.aclose()))
        return asyncio.run_coroutine_threadsafe(_awaited(awaitable), self._loop).result(120)

    def enter_async(self, manager):
        async def enter():
            return await self._async_exits.enter_async_context(manager)

        return self.wait(enter())

    def saver(self, serde=None):
        saver = self._saver()
        if serde is not None:
            saver.serde = serde
        return saver

    def snapshot(self):
        return {table: self.rows(table) for table in self.tables}

    def restore(self, snapshot):
        for table, rows in snapshot.items():
            self.replace_rows(table, rows)


async def _awaited(awaitable):
    return await awaitable


class Memory(Store):
    def __init__(self, variant=""):
        super().__init__(variant)
        self._first = InMemorySaver()

    def _saver(self):
        saver = InMemorySaver()
        vars(saver).update(vars(self._first))
        return saver

    def snapshot(self):
        writes = {key: value for key, value in self._first.writes.items() if value}
        return repr([self._first.storage, self._first.blobs, writes])

    def raw_bytes(self):
        return self.snapshot().encode()


class Sqlite(Store):
    def __init__(self, path, variant=""):
        super().__init__(variant)
        self.location = str(path)
        self.path = path

    def _saver(self):
        if self.is_async:
            saver = self.enter_async(AsyncSqliteSaver.from_conn_string(self.location))
            self.wait(saver.conn.execute("PRAGMA synchronous = OFF"))
            return saver
        saver = self.exits.enter_context(SqliteSaver.from_conn_string(self.location))
        saver.conn.execute("PRAGMA synchronous = OFF")
        return saver

    def rows(self, table):
        with closing(sqlite3.connect(self.path)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(f"SELECT * FROM {table} ORDER BY 1, 2, 3, 4")]

    def replace_rows(self, table, rows):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(f"DELETE FROM {table}")
            for row in rows:
                marks = ", ".join("?" * len(row))
                db.execute(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", list(row.values()))

    def edit_metadata(self, row, key, value):
        row["metadata"] = json.dumps({**json.loads(row["metadata"]), key: value}).encode()

    def raw_bytes(self):
        return b"".join(file.read_bytes() for file in self.path.parent.glob(f"{self.path.name}*"))


class Postgres(Store):
    tables = ("checkpoints", "values", "writes")
    payload = {"values": "blob", "writes": "blob"}  # noqa: RUF012
    _names = {"values": "checkpoint_blobs", "writes": "checkpoint_writes"}  # noqa: RUF012

    def __init__(self, url, variant=""):
        super().__init__(variant)
        self.location = url
        self.db = self.exits.enter_context(
            psycopg.connect(url, autocommit=True, row_factory=dict_row)
        )

    def _saver(self):
        if self.is_async and self.pooled:
            pool = self.enter_async(AsyncConnectionPool(self.location, open=False, **POOL))

            async def make():
                return AsyncPostgresSaver(pool)

            return self.wait(make())
        if self.is_async:
            return self.enter_async(AsyncPostgresSaver.from_conn_string(self.location))
        if self.pooled:
            pool = ConnectionPool(self.location, open=False, **POOL)
            return PostgresSaver(self.exits.enter_context(pool))
        return self.exits.enter_context(PostgresSaver.from_conn_string(self.location))

    def rows(self, table):
        query = f"SELECT * FROM {self._names.get(table, table)} ORDER BY 1, 2, 3, 4, 5"
        return self.db.execute(query).fetchall()

    def replace_rows(self, table, rows):
        name = self._names.get(table, table)
        with self.db.transaction():
            self.db.execute(f"DELETE FROM {name}")
            for row in rows:
                fields = [
                    Jsonb(v) if k in ("checkpoint", "metadata") else v for k, v in row.items()
                ]
                marks = ", ".join(["%s"] * len(row))
                self.db.execute(
                    f"INSERT INTO {name} VALUES ({marks}) ON CONFLICT DO NOTHING", fields
                )

    def edit_metadata(self, row, key, value):
        row["metadata"] = {**row["metadata"], key: value}

    def raw_bytes(self):
        return repr(self.snapshot()).encode()


class MongoDB(Store):
    def __init__(self, client, variant=""):
        super().__init__(variant)
        self.client, self._name = client, f"t{uuid.uuid4().hex}"
        self.exits.callback(client.drop_database, self._name)
        self.location = f"mongodb://127.0.0.1:{client.address[1]}/{self._name}"

    def _saver(self):
        return MongoDBSaver(self.client, self._name)

    def _collection(self, table):
        return self.client[self._name]["checkpoint_writes" if table == "writes" else table]

    def rows(self, table):
        order = [
            (key, 1) for key in ("thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx")
        ]
        return list(self._collection(table).find({}, {"_id": False}, sort=order))

    def replace_rows(self, table, rows):
        key = ("thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx")
        unique = {repr([row.get(name) for name in key]): dict(row) for row in rows}
        self._collection(table).delete_many({})
        if unique:
            self._collection(table).insert_many(unique.values())

    def edit_metadata(self, row, key, value):
        row["metadata"] = {**row["metadata"], key: list(InMemorySaver().serde.dumps_typed(value))}

    def raw_bytes(self):
        return repr(self.snapshot()).encode()


class Driver:
    """Calls a graph's sync or async methods, whichever its store is for."""

    def __init__(self, graph, store, thread_id, durability=None):
        self.graph, self._store, self._durability = graph, store, durability
        self.config = thread(thread_id)

    def _call(self, method, *args, **kwargs):
        if self._store.is_async:
            return self._store.wait(getattr(self.graph, f"a{method}")(*args, **kwargs))
        return getattr(self.graph, method)(*args, **kwargs)

    def invoke(self, value, config=None):
        return self._call("invoke", value, config or self.config, durability=self._durability)

    def state(self, config=None, **kwargs):
        return self._call("get_state", config or self.config, **kwargs)

    def update(self, values, config=None, **kwargs):
        return self._call("update_state", config or self.config, values, **kwargs)

    def history(self, **kwargs):
        if not self._store.is_async:
            return list(self.graph.get_state_history(self.config, **kwargs))

        async def collect():
            return [state async for state in self.graph.aget_state_history(self.config, **kwargs)]

        return self._store.wait(collect())


def thread(thread_id="t", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}
