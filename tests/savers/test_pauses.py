"""A subgraph's pause hides no failed save."""

import warnings
from contextlib import suppress
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from sealpoint import EncodeError, UnlistedTypeWarning, protect

from tests.support.graphs import Anything, Canary
from tests.support.stores import Driver, thread


class Outer(TypedDict):
    other: str


def nested(saver, make_value, levels=1, checkpointer=None):
    """The value stays in the innermost graph, so no parent's own save trips over it."""
    steps = [
        ("make", lambda state: {"value": make_value()}),
        ("ask", lambda state: {"value": None, "other": interrupt("go on?")}),
    ]
    graph = StateGraph(Anything).add_sequence(steps).add_edge(START, "make").compile(checkpointer)
    for level in reversed(range(levels)):
        builder = StateGraph(Outer).add_node("child", graph).add_edge(START, "child")
        graph = builder.compile(None if level else saver)
    return graph


@pytest.fixture(params=[False, True], ids=["plain", "sealed"])
def options(request, keys):
    return {"keys": keys} if request.param else {}


@pytest.mark.stores("memory", "sqlite", "sqlite-async")
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("levels", [1, 3])
def test_a_refused_value_is_raised_and_not_again_once_fixed(store, options, durability, levels):
    values = [object(), "fine"]
    graph = protect(nested(store.saver(), lambda: values.pop(0), levels), **options)
    driver = Driver(graph, store, "t", durability)
    with pytest.raises(EncodeError, match=r"builtins:object.*thread 't'.*value"):
        driver.invoke({"other": ""})
    assert "__interrupt__" in driver.invoke({"other": ""})
    assert driver.invoke(Command(resume="yes")) == {"other": "yes"}


@pytest.mark.parametrize("checkpointer", [True, InMemorySaver()], ids=["kept", "own"])
def test_in_a_subgraph_with_its_own_checkpoints(options, checkpointer):
    graph = protect(nested(InMemorySaver(), object, checkpointer=checkpointer), **options)
    with pytest.raises(EncodeError):
        graph.invoke({"other": ""}, thread())


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_a_warning_made_an_error_is_raised(options, durability, mode):
    graph = protect(nested(InMemorySaver(), Canary, levels=2), mode=mode, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnlistedTypeWarning)
        with pytest.raises(UnlistedTypeWarning, match="graphs:Canary"):
            graph.invoke({"other": ""}, thread(), durability=durability)


def test_a_failure_that_a_retry_got_past_is_not_raised(options):
    values = [object(), "fine"]

    def make(state):
        return {"value": value} if type(value := values.pop(0)) is object else interrupt(value)

    child = StateGraph(Anything).add_node(make).add_edge(START, "make").compile()
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=EncodeError)
    parent = StateGraph(Outer).add_node("child", child, retry_policy=retry).add_edge(START, "child")
    graph = protect(parent.compile(InMemorySaver()), **options)
    assert graph.invoke({"other": ""}, thread())["__interrupt__"][0].value == "fine"


def test_a_failure_that_the_parent_handled_is_not_raised(options):
    child = StateGraph(Anything).add_node("make", lambda state: {"value": object()})
    child = child.add_edge(START, "make").compile()

    def forgiving(state):
        with suppress(EncodeError):
            child.invoke({})
            return {"other": "no error"}
        return {"other": "handled"}

    parent = StateGraph(Outer).add_node(forgiving).add_edge(START, "forgiving")
    graph = protect(parent.compile(InMemorySaver()), **options)
    assert graph.invoke({"other": ""}, thread()) == {"other": "handled"}
