"""Checkpoints that an application or its wrapper edits, stores again, or returns in part."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from sealpoint import ConfigError, SealedSaver, TamperError, protect, verify

from tests.support.own_savers import Forwarding, Homemade
from tests.support.stores import thread

LONG = [f"{n:0400}" for n in range(20)]


class Titled(TypedDict):
    notes: Annotated[list, operator.add]
    title: str


def titled(saver):
    return StateGraph(Titled).add_node("n", lambda _: None).add_edge(START, "n").compile(saver)


def edit(saver, under, **values):
    row = saver.get_tuple(thread())
    row.checkpoint["channel_values"].update(values)
    return row, saver.put(getattr(row, under), row.checkpoint, row.metadata, {})


@pytest.mark.stores("memory", "sqlite", "postgres", "mongodb")
@pytest.mark.parametrize("under", ["config", "parent_config"])
@pytest.mark.parametrize("compact", [False, True])
def test_an_edited_checkpoint_keeps_its_parent_and_the_thread_goes_on(store, keys, under, compact):
    witness = InMemoryStore()

    def worker():
        return protect(titled(store.saver()), keys=keys, witness=witness, compact=compact)

    worker().invoke({"notes": LONG, "title": "untitled"}, thread())
    row, stored = edit(worker().checkpointer, under, title="Tea")
    assert stored == row.config
    assert worker().checkpointer.get_tuple(thread()).parent_config == row.parent_config
    assert worker().invoke({"notes": [2]}, thread()) == {"notes": [*LONG, 2], "title": "Tea"}
    assert len(list(worker().get_state_history(thread()))) == 6
    assert verify(worker()).findings == []


@pytest.mark.parametrize("compact", [False, True])
def test_an_edit_to_a_long_value_is_kept_where_the_saver_would_keep_it(keys, compact):
    graph = protect(titled(Homemade()), keys=keys, compact=compact)
    graph.invoke({"notes": LONG}, thread())
    edit(graph.checkpointer, "config", notes=LONG[1:])
    assert graph.get_state(thread()).values == {"notes": LONG[1:]}


class Migrating(Forwarding):
    """Gives a loaded checkpoint a title, and stores it again."""

    def get_tuple(self, config):
        row = super().get_tuple(config)
        if row and "title" not in row.checkpoint["channel_values"]:
            row.checkpoint["channel_values"]["title"] = "untitled"
            versions = {"title": self.get_next_version(None, None)}
            row.checkpoint["channel_versions"] |= versions
            self.put(row.parent_config, row.checkpoint, row.metadata, versions)
        return row


class Stamping(Forwarding):
    def put(self, config, checkpoint, metadata, new_versions):
        metadata["app"] = "2.0"
        return super().put(config, checkpoint, metadata, new_versions)


@pytest.mark.stores("memory", "sqlite", "postgres")
@pytest.mark.parametrize("wrapper", [Migrating, Stamping])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_wrapper_that_changes_checkpoints_is_refused_until_the_seal_is_inside_it(
    store, keys, wrapper, is_async
):
    def run(graph):
        if is_async:
            return asyncio.run(graph.ainvoke({"notes": [2]}, thread()))
        return graph.invoke({"notes": [2]}, thread())

    protect(titled(store.saver()), keys=keys).invoke({"notes": [1]}, thread())
    with pytest.raises(ConfigError, match=r"Wrapper\(sealpoint.SealedSaver"):
        run(protect(titled(wrapper(store.saver())), keys=keys))
    history = list(protect(titled(store.saver()), keys=keys).get_state_history(thread()))
    assert (len(history), history[0].values) == (3, {"notes": [1]})
    assert run(protect(titled(wrapper(SealedSaver(store.saver(), keys)))))["notes"] == [1, 2]


def test_a_subclass_that_changes_metadata_is_refused(keys):
    class Versioned(InMemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            return super().put(config, checkpoint, {**metadata, "app": "2.0"}, new_versions)

    with pytest.raises(ConfigError, match="Versioned changes checkpoints"):
        protect(titled(saver := Versioned()), keys=keys).invoke({"notes": [1]}, thread())
    assert not saver.blobs


def test_a_wrapper_may_fill_a_fast_saver_from_a_slow_one(keys):
    class Tiered(Forwarding):
        def get_tuple(self, config):
            row = super().get_tuple(config)
            self.fast.put(row.parent_config, *row[1:3], row.checkpoint["channel_versions"])
            return self.fast.get_tuple(config)

    protect(titled(slow := Homemade()), keys=keys).invoke({"notes": [1]}, thread())
    (tiered := Tiered(slow)).fast = Homemade()
    assert protect(titled(tiered), keys=keys).get_state(thread()).values == {"notes": [1]}


class WithoutLinks:
    def get_tuple(self, config):
        row = super().get_tuple(config)
        return row and row._replace(parent_config=None)

    def list(self, config, **query):
        return (row._replace(parent_config=None) for row in super().list(config, **query))


@pytest.mark.parametrize("base", [Homemade, InMemorySaver, Forwarding])
def test_a_saver_need_not_return_parent_links(store, keys, base):
    saver = type("Linkless", (WithoutLinks, base), {})(*[store.saver()] * (base is Forwarding))
    for n in range(2):
        graph = protect(titled(saver), keys=keys)
        assert graph.invoke({"notes": [n]}, thread()) == {"notes": list(range(n + 1))}
    assert len(list(graph.get_state_history(thread()))) == 6
    assert verify(graph).findings == []


def test_a_link_that_is_cleared_in_the_store_is_still_refused_behind_a_wrapper(store, keys):
    graph = protect(titled(Forwarding(store.saver())), keys=keys)
    graph.invoke({"notes": [1]}, thread())
    rows = store.rows("checkpoints")
    store.replace_rows("checkpoints", [row | {"parent_checkpoint_id": None} for row in rows])
    with pytest.raises(TamperError, match="parent link"):
        graph.get_state(thread())
