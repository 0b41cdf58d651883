"""One suite for every backend's `Database`, against what its real saver writes and reads."""

import pytest

from sealpoint import ConfigError, protect
from sealpoint.admin.thread.reading import RowReader
from sealpoint.backends.database import Busy, CheckpointRow, ValueRow, key_of
from sealpoint.backends.known import backend_of
from sealpoint.backends.locations import open_database

from tests.support.cli import EVERY
from tests.support.shop import pause, shop, summary
from tests.support.stores import thread

pytestmark = EVERY
NAMES = ["a", "B", "b", "%?'\"; --", "é$"]


@pytest.fixture
def graph(store):
    graph = shop(store.saver())
    for name in NAMES:
        pause(graph, name)
    return graph


@pytest.fixture
def database(store, graph):
    with open_database(store.location, writable=True) as opened:
        yield opened


def history(graph, name):
    return [summary(state) for state in graph.get_state_history(thread(name))]


def test_every_row_is_reached_once_and_in_order(store, graph, database):
    assert database.backend is backend_of(graph.checkpointer)
    with database.transaction():
        assert sorted(database.threads()) == sorted(NAMES)
        by_thread = {name: list(database.rows(name)) for name in NAMES}
        asked = [*reversed(NAMES[2:]), "absent", *NAMES[:2]]
        together = {name: list(rows) for name, rows in database.rows_by_thread(asked)}
        assert together == by_thread | {"absent": []}
        assert all(database.count(name) == len(rows) for name, rows in by_thread.items())
        stored = [row for rows in store.snapshot().values() for row in rows]
        assert database.count() == sum(row["type"] != "empty" for row in stored)
        ids = [
            state.config["configurable"]["checkpoint_id"]
            for state in graph.get_state_history(thread("a"))
        ]
        assert [row.checkpoint_id for row in database.checkpoints("a", newest_first=True)] == ids
        assert [row.checkpoint_id for row in database.checkpoints("a")] == ids[::-1]
        for row in by_thread["a"]:
            if isinstance(row, CheckpointRow):
                assert database.checkpoint(row.at) == row
                assert database.checkpoint(row.at.at("absent")) is None
            elif isinstance(row, ValueRow):
                assert database.value(*key_of(row)) == row
        assert not [row for name in ("\0", "\udcff") for row in database.rows(name)]


def test_rows_that_are_deleted_and_put_back_are_the_same_thread(graph, database):
    expected = history(graph, "b")
    with database.transaction(write=True):
        rows = list(database.rows("b"))
        for row in rows:
            database.delete(row)
        assert not database.count("b")
    assert (history(graph, "b"), len(history(graph, "B"))) == ([], len(expected))
    with database.transaction(write=True):
        for row in rows:
            database.put(row._replace(data=b"{}"))
            database.put(row)
    assert history(graph, "b") == expected


def test_a_failed_transaction_changes_nothing_where_there_are_transactions(store, database):
    before = store.snapshot()
    with pytest.raises(KeyError), database.transaction(write=True):
        database.delete(list(database.writes("a")).pop())
        database.count()
        raise KeyError
    assert (store.snapshot() == before) == database.has_transactions


@pytest.mark.parametrize("meanwhile", ["deleted", "changed"])
def test_replacing_never_undoes_what_the_application_did(store, database, meanwhile):
    if hasattr(store, "path"):  # Its write transaction keeps the application waiting instead.
        with database.transaction(write=True), pytest.raises(Exception, match="locked"):
            connection = store.saver().conn
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("DELETE FROM writes")
        return
    changed = [row | {store.payload["writes"]: b"newer"} for row in store.rows("writes")]
    left = changed if meanwhile == "changed" else []
    with pytest.raises(Busy), database.transaction(write=True):
        row = list(database.writes("a")).pop()
        store.replace_rows("writes", left)
        database.replace(row, row._replace(data=b"ours"))
    assert store.rows("writes") == left


def test_a_checkpoint_row_converts_both_ways(store, keys, database):
    pause(protect(shop(store.saver()), keys=keys, searchable=["user"]), "sealed")
    reader = RowReader(database, keys)
    with database.transaction():
        for row in list(database.checkpoints("sealed")):
            stored = database.stored(row)
            assert stored.metadata["user"] == "sealed"
            assert database.stored(database.sealed_row(stored)) == stored
        for row in list(database.checkpoints("a")):
            metadata = reader.open(row, accept_unsealed=True).metadata
            assert reader.mapping(metadata)["user"] == "a"
            assert database.metadata_column(metadata) == row.metadata


def test_a_database_without_the_tables_is_refused(store):
    location = store.location
    if hasattr(store, "path"):
        store.path.touch()
    elif hasattr(store, "db"):
        store.db.execute("DROP TABLE checkpoint_blobs")
    with pytest.raises(ConfigError, match="does not have LangGraph's"), open_database(location):
        pass
