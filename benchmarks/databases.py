"""The databases that runs are measured on, and the ways of running an agent on them."""

import os
import tempfile
from contextlib import contextmanager

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

import sealpoint

from tests.support import servers

KEYS = sealpoint.Keyring.generate()
OPTIONS = {
    "protect": {},
    "sealed": {"keys": KEYS},
    "compact": {"keys": KEYS, "compact": True},
    "compact and compress": {"keys": KEYS, "compact": True, "compress": True},
}


class Sqlite:
    name = "SQLite"

    @contextmanager
    def empty(self):
        """Yield a saver, and a witness in a database of its own."""
        with (
            tempfile.TemporaryDirectory() as folder,
            SqliteSaver.from_conn_string(f"{folder}/store.sqlite") as saver,
            SqliteStore.from_conn_string(f"{folder}/witness.sqlite") as witness,
        ):
            saver.setup()
            witness.setup()
            yield saver, witness

    def disk_bytes(self, saver):
        saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return os.path.getsize(saver.conn.execute("PRAGMA database_list").fetchone()[2])


class Postgres:
    name = "Postgres"
    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")

    def __init__(self, server):
        self.server = server

    @contextmanager
    def empty(self):
        url = servers.new_postgres_store(self.server)
        with (
            PostgresSaver.from_conn_string(url) as saver,
            PostgresStore.from_conn_string(url) as witness,
        ):
            witness.setup()
            yield saver, witness
            saver.conn.execute(f"TRUNCATE {', '.join(self.tables)}")

    def disk_bytes(self, saver):
        query = "SELECT pg_total_relation_size(%s) AS size"
        return sum(saver.conn.execute(query, [name]).fetchone()["size"] for name in self.tables)


def databases():
    """Yield SQLite, and then a private Postgres server if its programs are installed."""
    yield Sqlite()
    if not servers.find_postgres():
        print(f"\nPostgres's figures: this {servers.GET_POSTGRES}")
        return
    with servers.postgres_server() as server:
        yield Postgres(server)
