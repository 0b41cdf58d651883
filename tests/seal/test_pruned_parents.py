"""A worker has every value, so it never stores a checkpoint that cannot be loaded."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from sealpoint import protect, verify

from tests.support.stores import thread


class Notes(TypedDict):
    notes: Annotated[list, operator.add]
    document: list


@pytest.mark.stores("memory", "sqlite", "postgres", "mongodb")
@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_goes_on_when_all_that_it_shared_is_gone(store, keys, compact, durability):
    saver, long = store.saver(), "." * 2000

    def work(state):
        if state["notes"][-1] == "slow":
            saver.delete_thread("t")

    def worker():
        builder = StateGraph(Notes).add_node(work).add_edge(START, "work")
        return protect(builder.compile(saver), keys=keys, compact=compact)

    graph = worker()
    graph.invoke({"notes": [long], "document": [long]}, thread())
    graph.invoke({"notes": ["slow"]}, thread(), durability=durability)
    assert worker().get_state(thread()).values == {"notes": [long, "slow"], "document": [long]}
    assert verify(saver, keys).clean
