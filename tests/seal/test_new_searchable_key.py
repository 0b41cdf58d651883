"""Rows from before a key was made searchable are found, or a warning says that they may not be."""

import pytest

from sealpoint import protect
from sealpoint.wrappers.sealed import searchable

from tests.support.graphs import pausing
from tests.support.own_savers import Forwarding
from tests.support.stores import thread


def write(saver, keys, name, *readable, **metadata):
    graph = protect(pausing(saver), keys=keys, searchable=readable)
    graph.invoke({}, thread(name) | {"metadata": metadata})


def search(saver, keys):
    saver = protect(pausing(saver), keys=keys, searchable=["team"]).checkpointer
    found = [list(saver.list(None, filter={"team": "red"})) for _ in range(2)]
    assert found[0] == found[1]
    return {row.config["configurable"]["thread_id"] for row in found[0]}


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_older_rows_are_found_and_only_they_cause_a_warning(store, keys, caplog):
    write(store.saver(), keys, "without a team")
    write(store.saver(), keys, "new", "team", team="red")
    assert (search(store.saver(), keys), caplog.messages) == ({"new"}, [])
    write(store.saver(), keys, "old", team="red")
    assert search(store.saver(), keys) == {"old", "new"}
    assert ["rotate --searchable team" in text for text in caplog.messages] == [True]


@pytest.mark.parametrize("why", ["too many rows", "a wrapper"])
def test_a_warning_says_when_that_cannot_be_told(store, keys, caplog, monkeypatch, why):
    monkeypatch.setattr(searchable, "MOST_OPENED", 1)
    write(store.saver(), keys, "without a team")
    write(store.saver(), keys, "old", team="red")
    search(Forwarding(store.saver()) if why == "a wrapper" else store.saver(), keys)
    assert ["misses any" in text for text in caplog.messages] == [True]
