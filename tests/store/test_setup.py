"""`SealedStore.setup()` works wherever the store's own does, and leaves usable indexes."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore
from psycopg.conninfo import make_conninfo

from sealpoint import SealedStore

from tests.support import servers
from tests.support.keys import eventually

INDEXES = """SELECT relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = 'store'::regclass AND relname LIKE 'sealpoint%' ORDER BY 1"""
USABLE = [("sealpoint_by_kind", True), ("sealpoint_index", True)]


@pytest.fixture
def url(postgres_url):
    url = servers.new_postgres_database(postgres_url)
    with PostgresStore.from_conn_string(url) as plain:
        plain.setup()
    return url


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def set_up(url, keys, **options):
    with PostgresStore.from_conn_string(url, **options) as plain:
        SealedStore(plain, keys, searchable=["kind"]).setup()


@pytest.mark.parametrize("options", [{}, {"pool_config": {"min_size": 2}}])
def test_two_workers_set_up_at_once(url, keys, options):
    both_began = """SELECT count(*) >= 2 FROM pg_stat_activity WHERE datname = current_database()
        AND pid <> pg_backend_pid() AND query ~ 'CONCURRENTLY IF NOT EXISTS "sealpoint|advisory'"""
    with ThreadPoolExecutor(2) as pool:
        with psycopg.connect(url) as writer:  # A build waits for it, as for a large table.
            writer.execute("INSERT INTO store (prefix, key, value) VALUES ('a', 'a', '{}')")
            workers = [pool.submit(set_up, url, keys, **options) for _ in range(2)]
            eventually(lambda: sql(url, both_began)[0][0])
        for each in workers:
            each.result(60)
    assert sql(url, INDEXES) == USABLE


def test_an_index_whose_build_was_killed_is_built_again(url, keys):
    set_up(url, keys)
    sql(
        url, "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'sealpoint_index'::regclass"
    )
    set_up(url, keys)
    assert sql(url, INDEXES) == USABLE


@pytest.mark.parametrize("how", ["another role", "pipeline", "transaction"])
def test_a_worker_that_cannot_make_indexes_starts_and_says_so(url, keys, caplog, how):
    role = url.partition("@/")[2].partition("?")[0]
    sql(url, f"CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}")
    sql(url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")

    def start():
        if how == "transaction":
            with psycopg.connect(url) as connection:
                SealedStore(PostgresStore(connection), keys, searchable=["kind"]).setup()
        elif how == "pipeline":
            set_up(url, keys, pipeline=True)
        else:
            set_up(url.replace("postgres@", f"{role}@"), keys)

    start()
    assert "lack an index" in caplog.text and sql(url, INDEXES) == []
    set_up(url, keys)
    caplog.clear()
    start()
    assert "lack an index" not in caplog.text and sql(url, INDEXES) == USABLE


def test_a_sqlite_file_that_is_read_only_can_be_set_up(tmp_path, keys, caplog):
    with SqliteStore.from_conn_string(str(path := tmp_path / "items.sqlite")) as plain:
        plain.setup()
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, isolation_level=None)) as reader:
        SealedStore(SqliteStore(reader), keys, searchable=["kind"]).setup()
    assert "lack an index" in caplog.text


@pytest.mark.parametrize("obstacle", ["a write under way", "a damaged row"])
def test_a_sqlite_index_that_cannot_be_built_stops_no_worker(tmp_path, keys, caplog, obstacle):
    def connect():
        return closing(sqlite3.connect(tmp_path / "items.sqlite", 0, isolation_level=None))

    with connect() as own, connect() as other:
        (plain := SqliteStore(own)).setup()
        if obstacle == "a write under way":
            other.execute("BEGIN IMMEDIATE")
        other.execute("INSERT INTO store (prefix, key, value) VALUES ('a', 'a', '{')")
        plain.setup()
        (store := SealedStore(plain, keys, searchable=["kind"])).setup()
        assert "lack an index" in caplog.text
        other.rollback()
        other.execute("DELETE FROM store")
        caplog.clear()
        store.setup()
        assert "lack an index" not in caplog.text


def test_a_build_that_runs_into_a_timeout_stops_no_worker(url, keys, caplog):
    with psycopg.connect(url) as writer:
        writer.execute("INSERT INTO store (prefix, key, value) VALUES ('a', 'a', '{}')")
        set_up(make_conninfo(url, options="-clock_timeout=50"), keys)
    assert "lack an index" in caplog.text
    set_up(url, keys)
    assert sql(url, INDEXES) == USABLE
