"""Long-term stores for tests, each with a way to edit its rows as an intruder would."""

import json
import re
import socket
import sqlite3
import uuid
import zlib
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from unittest import mock

import numpy
import psycopg
import pytest
from anyio.from_thread import start_blocking_portal
from langchain_core.embeddings import Embeddings
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from sealpoint import SealedStore
from sealpoint.steps import arun, run

from tests.support import servers


def _kinds(names):
    is_local = re.compile("memory|sqlite").match
    return [pytest.param(n, marks=() if is_local(n) else pytest.mark.integration) for n in names]


def on(*names):
    return pytest.mark.parametrize("backend", _kinds(names), indirect=True)


SQL = ("sqlite", "sqlite-async", "postgres", "postgres-async")
ALL = _kinds(("memory", "memory-async", *SQL, "mongodb", "mongodb-async"))
AWS = ("valkey", "valkey-async", "dynamodb", "dynamodb-async")
WITH_A_CONNECTION = (*SQL, "mongodb", "mongodb-async", *AWS)
EVERY_STORE = ("memory", "memory-async", *WITH_A_CONNECTION)
WITH_VECTORS = ("memory", "memory-async", "sqlite", "sqlite-async", "pgvector", "pgvector-async")


class Words(Embeddings):
    """Texts are as near as the words that they share."""

    DIMS = 64

    def __init__(self):
        self.seen = []

    def embed_documents(self, texts):
        self.seen += texts
        return [self._vector(text) for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]

    def _vector(self, text):
        vector = [0.01] * self.DIMS
        for position, word in enumerate(re.findall(r"\w+", text)):
            vector[zlib.crc32(word.encode()) % self.DIMS] += 1 + position / 7
        return vector

    def index(self, *fields):
        fields = list(fields) or None
        return {"dims": self.DIMS, "embed": self, "fields": fields, "text_fields": fields}


class Awaiting:
    """Turns each call of a store into a call of its async twin."""

    def __init__(self, store, loop):
        self.sealed, self._loop = store, loop

    def __getattr__(self, name):
        method = getattr(self.sealed, f"a{name}")
        return lambda *args, **kwargs: self._loop.call(lambda: method(*args, **kwargs))


class Backend:
    def __init__(self, stack, is_async):
        self.stack = stack
        self.loop = stack.enter_context(start_blocking_portal()) if is_async else None
        self._plain = None

    @property
    def plain(self):
        return self._plain or self.open()

    def open(self, **options):
        self._plain = self.connect(**options)
        return self._plain

    def sealed(self, keys, **options):
        store = SealedStore(self.plain, keys, **options)
        return Awaiting(store, self.loop) if self.loop else store

    def run(self, steps):
        return self.loop.call(arun, steps) if self.loop else run(steps)

    def stored(self, namespace, key):
        return self.plain.get(namespace, key, refresh_ttl=False).value

    def plant(self, namespace, key, value):
        self.plain.put(namespace, key, value, index=False)


class Memory(Backend):
    def connect(self, **options):
        return InMemoryStore(**options)

    def dump(self):
        return repr((self.plain._data, self.plain._vectors))

    def all_but_values(self):
        times = [(i.created_at, i.updated_at) for i in self.plain.search((), limit=10**6)]
        return times, repr(self.plain._vectors)


class Sql(Backend):
    def __init__(self, stack, is_async, location):
        super().__init__(stack, is_async)
        self.location = location

    def connect(self, **options):
        if self.loop:
            opening = self.async_class.from_conn_string(self.location, **options)
            store = self.stack.enter_context(self.loop.wrap_async_context_manager(opening))
            self.loop.call(store.setup)
        else:
            store = self.stack.enter_context(
                self.sync_class.from_conn_string(self.location, **options)
            )
            store.setup()
        return store

    def go_down(self):
        self.loop.call(self.plain.conn.close) if self.loop else self.plain.conn.close()

    def _vectors(self):
        query = "SELECT * FROM store_vectors ORDER BY 1, 2, 3"
        return self.sql(query) if self.plain.index_config else []

    def dump(self):
        return repr([self.sql("SELECT * FROM store ORDER BY 1, 2"), self._vectors()])

    def all_but_values(self):
        columns = "prefix, key, created_at, updated_at, expires_at, ttl_minutes"
        return self.sql(f"SELECT {columns} FROM store ORDER BY 1, 2"), self._vectors()


class WithoutExtensions(sqlite3.Connection):
    """Supplies sqlite-vec's one function, for a Python that was built unable to load it."""

    def enable_load_extension(self, is_enabled):
        pass

    def load_extension(self, path):
        self.create_function("vec_distance_cosine", 2, self.distance)

    @staticmethod
    def distance(*vectors):
        a, b = (numpy.frombuffer(vector, numpy.float32) for vector in vectors)
        return float(1 - a @ b / numpy.linalg.norm(a) / numpy.linalg.norm(b))


class Sqlite(Sql):
    sync_class, async_class = SqliteStore, AsyncSqliteStore

    def connect(self, **options):
        if hasattr(sqlite3.Connection, "load_extension"):
            return super().connect(**options)
        with mock.patch("sqlite3.connect", partial(sqlite3.connect, factory=WithoutExtensions)):
            return super().connect(**options)

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.location, isolation_level=None)) as connection:
            return connection.execute(query, values).fetchall()


class Postgres(Sql):
    sync_class, async_class = PostgresStore, AsyncPostgresStore

    def sql(self, query, *values):
        with psycopg.connect(self.location, autocommit=True) as connection:
            cursor = connection.execute(query.replace("?", "%s"), values)
            return cursor.fetchall() if cursor.description else []


class MongoDB(Backend):
    def __init__(self, stack, is_async, client):
        super().__init__(stack, is_async)
        self.collection = client["memories"][uuid.uuid4().hex]
        stack.callback(self.collection.drop)

    def connect(self, **options):
        from langgraph.store.mongodb import MongoDBStore

        return MongoDBStore(self.collection, **options)

    def dump(self):
        return json.dumps(list(self.collection.find()), default=str)

    def all_but_values(self):
        return list(self.collection.find({}, {"value": False}))

    def go_down(self):
        options = {"serverSelectionTimeoutMS": 10}
        client = type(self.collection.database.client)("127.0.0.1", deaf_port(self), **options)
        self.plain.collection = self.stack.enter_context(client).memories.items


class Valkey(Backend):
    """`AsyncValkeyStore` opens a sync client by itself. The variant "aio" gives it an async one."""

    def __init__(self, stack, is_async, url):
        from langgraph_checkpoint_aws import ValkeyStore

        super().__init__(stack, is_async)
        self.has_async_client = is_async == "aio"
        self.url, self.sync_store = url, stack.enter_context(ValkeyStore.from_conn_string(url))
        stack.callback(self.sync_store.client.close)
        self.sync_store.client.flushall()

    def connect(self):
        import valkey.asyncio
        from langgraph_checkpoint_aws import AsyncValkeyStore

        if not self.loop:
            return self.sync_store
        if not self.has_async_client:
            return AsyncValkeyStore(self.sync_store.client)
        client = valkey.asyncio.from_url(self.url)
        self.stack.callback(self.loop.call, client.aclose)
        return AsyncValkeyStore(client)

    def go_down(self):
        port = deaf_port(self)
        for store in self.plain, self.sync_store:
            pool = store.client.connection_pool
            is_async = store.client is not self.sync_store.client
            self.loop.call(pool.disconnect) if is_async else pool.disconnect()
            pool.connection_kwargs["port"] = port
            pool.reset()


class DynamoDB(Backend):
    def __init__(self, stack, is_async, url):
        super().__init__(stack, is_async)
        self.url = url

    def connect(self, url=None, **options):
        from botocore.config import Config
        from langgraph_checkpoint_aws import DynamoDBStore

        reach = {"region_name": "us-east-1", "boto_config": Config(retries={"max_attempts": 0})}
        store = DynamoDBStore(uuid.uuid4().hex, endpoint_url=url or self.url, **reach, **options)
        self.stack.callback(store.client.close)
        if url is None:
            store.setup()
        return store

    def go_down(self):
        self.plain.client = self.connect(f"http://127.0.0.1:{deaf_port(self)}").client


def deaf_port(backend):
    """Return a port that is the test's own, and refuses every connection."""
    bound = backend.stack.enter_context(socket.socket())
    bound.bind(("127.0.0.1", 0))
    return bound.getsockname()[1]


@contextmanager
def new(name, request, folder):
    kind, _, is_async = name.partition("-")
    with ExitStack() as stack:
        if kind == "memory":
            yield Memory(stack, is_async)
        elif kind == "sqlite":
            yield Sqlite(stack, is_async, str(folder / "memories.sqlite"))
        elif kind == "postgres":
            url = servers.new_postgres_store(request.getfixturevalue("postgres_url"))
            yield Postgres(stack, is_async, url)
        elif kind == "pgvector":
            url = servers.new_postgres_database(request.getfixturevalue("pgvector_url"))
            yield Postgres(stack, is_async, url)
        elif kind == "valkey":
            yield Valkey(stack, is_async, request.getfixturevalue("valkey_url"))
        elif kind == "dynamodb":
            yield DynamoDB(stack, is_async, request.getfixturevalue("moto_url"))
        else:
            yield MongoDB(stack, is_async, request.getfixturevalue("mongodb_client"))


def names(found):
    return sorted(item.key for item in found)


def refusals(caplog):
    return [record for record in caplog.records if record.name.startswith("sealpoint")]
