"""Each way to name a store works, or its error gives the real cause."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.mongodb import MongoDBSaver
from psycopg.conninfo import make_conninfo

from sealpoint import ConfigError, protect, scan, verify
from sealpoint.backends.sqlite import database as sqlite_database

from tests.support.cli import plant, succeeds
from tests.support.graphs import ext, packed, pausing
from tests.support.stores import thread

OLD_TABLE = "CREATE TABLE checkpoints (thread_id TEXT, thread_ts TEXT, parent_ts TEXT)"


@pytest.fixture
def filled(store):
    pausing(store.saver()).invoke({"value": [1]}, thread())
    return store


def test_the_spellings_of_a_sqlite_file(filled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    os.symlink(filled.path, odd := tmp_path / "a=b #1.db")
    rows = scan(filled.path).rows
    for location in (
        *("store.sqlite", "~/store.sqlite", str(odd), odd.as_uri(), "file:store.sqlite?mode=ro"),
        *("sqlite:///store.sqlite", f"sqlite:///{filled.path}", " sqlite:///store.sqlite\n"),
        *("sqlite+aiosqlite:///./store.sqlite?timeout=3", "sqlite:///file:store.sqlite?uri=true"),
    ):
        assert scan(location).rows == rows, location


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        *((":memory:", "in memory"), ("sqlite://", "in memory"), ("file::memory:", "in memory")),
        *(("sqlite://store.db", "lacks a slash"), ("file:///absent.db", "no file"), (7, "int")),
    ],
)
def test_a_sqlite_location_that_cannot_work(location, cause):
    with pytest.raises(ConfigError, match=cause):
        scan(location)


def test_a_locked_sqlite_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_database, "_LOCK_WAIT", 0.01)
    with closing(sqlite3.connect(path := tmp_path / "db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (x); BEGIN EXCLUSIVE")
        with pytest.raises(ConfigError, match="is locked"):
            scan(path)


@pytest.mark.stores("sqlite", "postgres")
def test_the_tables_of_an_old_langgraph_are_named_as_that(store):
    if hasattr(store, "path"):
        with closing(sqlite3.connect(store.path)) as db:
            db.execute(OLD_TABLE)
    else:
        store.db.execute("DROP TABLE checkpoints")
        store.db.execute(OLD_TABLE)
    with pytest.raises(ConfigError, match="thread_ts"):
        scan(store.location)


def test_a_log_is_not_overlooked_on_read_only_media_behind_a_link(filled):
    filled.saver().conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    scan(filled.location)
    plant(filled, packed(ext(2, "app", "Planted", {})))
    with tempfile.TemporaryDirectory() as folder:
        for suffix in "", "-wal":
            shutil.copy(filled.location + suffix, f"{folder}/db{suffix}")
        os.symlink(f"{folder}/db", f"{folder}/link")
        Path(folder).chmod(0o555)
        os.seteuid(os.getuid() or 65534)  # Root ignores a read-only folder.
        try:
            with pytest.raises(ConfigError, match="Cannot use"):
                scan(f"{folder}/link")
        finally:
            os.seteuid(os.getuid())


@pytest.mark.stores("postgres")
def test_postgres_locations_and_their_causes(filled):
    rows = scan(filled.location).rows
    assert scan(filled.location.replace("postgresql:", "postgresql+asyncpg:")).rows == rows
    assert scan(make_conninfo(filled.location, sslmode="prefer")).rows == rows
    for option, cause in {"sslmode": "sslmode", "dbname": "does not exist"}.items():
        with pytest.raises(ConfigError, match=cause):
            scan(make_conninfo(filled.location, **{option: "wrong"}))
    schema = filled.db.execute("SELECT current_schema s").fetchone()["s"]
    with filled.db.transaction():
        filled.db.execute("LOCK TABLE checkpoints")
        for setting in "lock_timeout", "statement_timeout":
            options = f"-csearch_path={schema} -c{setting}=300"
            with pytest.raises(ConfigError, match=setting):
                scan(make_conninfo(filled.location, options=options))


@pytest.mark.stores("mongodb")
def test_other_mongodb_collections(store, mongodb_client, keys, tmp_path):
    server, name = store.location.rsplit("/", 1)
    stock = pausing(MongoDBSaver(mongodb_client, name, "my steps", "results"))
    stock.invoke({"value": [1]}, thread())
    with pytest.raises(ConfigError, match="checkpoint_collection_name"):
        scan(store.location)
    names = "checkpoint_collection_name=my%20steps&appName=x&writes_collection_name=results"
    keys.save(key_file := tmp_path / "keys.json")
    succeeds("seal", f"{store.location}?{names}", "--keys", key_file)
    assert verify(f"{server}/admin?db_name={name}&{names}", keys).clean
    assert protect(stock, keys=keys).get_state(thread()).values == {"value": [1]}


def test_a_mongodb_server_that_is_not_there(deaf_address):
    with pytest.raises(ConfigError, match=r"Cannot connect to MongoDB.*refused"):
        scan(f"mongodb://{deaf_address}/db?serverSelectionTimeoutMS=200")


@pytest.mark.stores("mongodb")
def test_no_record_hides_between_the_leaves_of_mongodb_metadata(filled):
    rows = filled.rows("checkpoints")
    _, record = packed(ext(2, "app", "Planted", {}))
    swallows_the_next = b"\xc4" + bytes([len(record) + 2])
    rows[0]["metadata"] = {"a": ["msgpack", swallows_the_next], "b": ["msgpack", record]}
    rows[0]["metadata"]["c"] = ["msgpack", b"\1\xa1d\1"]
    rows[1]["metadata"] = {"a": ["sealpoint", b""]}
    filled.replace_rows("checkpoints", rows)
    assert scan(filled.location).counts == {"damaged": 2}
