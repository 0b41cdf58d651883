"""Values that stock changes or leaves alone in ways that working programs have come to rely on."""

import json
import operator
import sqlite3
import warnings
from collections.abc import MutableSequence
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, interrupt

from sealpoint import Codec, CorruptDataError, InexactValueWarning, JsonPlusSerializer, protect
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor

from tests.support.graphs import ext, holding, packed, pausing, strict
from tests.support.releases import DeltaChannel, TranscriptChannel
from tests.support.stores import thread


@pytest.fixture(params=["plain", "sealed"])
def options(request, keys):
    return {"keys": keys} if request.param == "sealed" else {}


def sqlite(**arguments):
    return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False), **arguments)


def replace(_old: list[str], new: list[str]) -> list[str]:
    return new


def after_a_pause(hint, write, options):
    """A channel's value once a write to it has waited, stored, for another node's answer."""
    builder = StateGraph(holding(hint)).add_node("write", lambda _: {"value": write})
    builder.add_node("ask", lambda _: interrupt("?") and None)
    builder.add_edge(START, "write").add_edge(START, "ask")
    graph = protect(builder.compile(checkpointer=sqlite()), **options)
    graph.invoke({"value": []}, thread())
    return graph.invoke(Command(resume=True), thread())["value"]


@pytest.mark.parametrize(
    ("hint", "write"),
    [
        (list, ("a", "b")),
        (list[str] | None, ("a", "b")),
        (MutableSequence[str], ("a", "b")),
        (Annotated[list, replace], ("a", "b")),
        (Annotated[list, operator.add], Overwrite(("a", "b"))),
        (Annotated[list, operator.add], {"__overwrite__": ("a", "b")}),
    ],
)
def test_a_tuple_that_is_written_to_a_list_channel_is_a_list_after_a_pause(hint, write, options):
    with pytest.warns(InexactValueWarning, match="tuple at value"):
        assert after_a_pause(hint, write, options) == ["a", "b"]


def test_a_tuple_that_a_reducer_takes_for_one_item_stays_a_tuple(options):
    (message,) = after_a_pause(Annotated[list, add_messages], ("ai", "hi"), options)
    assert (message.type, message.content) == ("ai", "hi")
    assert after_a_pause(Annotated[list, lambda a, b: [*a, b]], (1, 2), options)[-1] == (1, 2)
    assert after_a_pause(Any, (1, 2), options) == (1, 2)


def test_a_delta_channel_goes_on_after_an_overwrite_with_a_tuple(options):
    channel = DeltaChannel(lambda log, batches: sum(batches, log))
    builder = StateGraph(holding(Annotated[list, channel])).add_node("n", lambda _: None)
    graph = protect(builder.add_edge(START, "n").compile(checkpointer=sqlite()), **options)
    graph.invoke({"value": ["long"]}, thread())
    with pytest.warns(InexactValueWarning, match="tuple at value"):
        graph.invoke({"value": Overwrite(("gist",))}, thread())
    assert graph.invoke({"value": ["more"]}, thread()) == {"value": ["gist", "more"]}


@pytest.mark.parametrize("added", [{}, {"type": "__overwrite__"}], ids=["earlier", "later"])
def test_an_overwrite_loads_whichever_release_of_langgraph_stored_it(added):
    stored = packed(ext(2, "langgraph.types", "Overwrite", {"value": [1], **added}))
    assert strict().loads_typed(stored) == Overwrite([1])


class Declined(Exception):
    pass


@pytest.mark.parametrize("saver", [sqlite, InMemorySaver])
@pytest.mark.parametrize("inside", [lambda it: it, lambda it: {"errors": [it]}])
def test_an_exception_in_the_state_becomes_text_with_a_warning(inside, saver, options):
    builder = StateGraph(holding(Any)).add_node("n", lambda _: {"value": inside(Declined("no"))})
    graph = protect(builder.add_edge(START, "n").compile(checkpointer=saver()), **options)
    with pytest.warns(InexactValueWarning, match="Declined at value"):
        graph.invoke({}, thread())
    assert graph.get_state(thread()).values == {"value": inside("Declined('no')")}


def test_an_exception_with_a_codec_comes_back_as_itself():
    codecs = [Codec(Declined, lambda error: error.args, lambda args: Declined(*args))]
    graph = protect(pausing(sqlite()), codecs=codecs)
    graph.invoke({"value": Declined("no")}, thread())
    assert repr(graph.get_state(thread()).values) == "{'value': Declined('no')}"


@pytest.mark.parametrize("is_drop_in", [False, True])
def test_a_nodes_own_failure_gives_no_warning(is_drop_in, options):
    builder = StateGraph(holding(Any)).add_node("n", lambda _: 1 / 0).add_edge(START, "n")
    graph = builder.compile(checkpointer=sqlite(serde=strict() if is_drop_in else None))
    graph = graph if is_drop_in else protect(graph, **options)
    with warnings.catch_warnings(record=True, action="always") as said:
        with pytest.raises(ZeroDivisionError):
            graph.invoke({}, thread())
        assert "ZeroDivisionError" in graph.get_state(thread()).tasks[0].error
    assert not [each for each in said if each.category is InexactValueWarning]


def test_an_exception_is_no_reason_to_pickle():
    with pytest.warns(InexactValueWarning):
        assert strict(pickle_fallback=True).dumps_typed([Declined()])[0] == "msgpack"


@pytest.mark.parametrize("name", ["Set", "Map", "RegExp", "Error", "Uint8Array"])
def test_a_type_of_javascripts_own_stays_a_plain_dict(name):
    written = {"v": {"lc": 2, "type": "constructor", "id": [name], "args": [["tea"]]}}
    stored = "json", json.dumps(written).encode()
    assert strict().loads_typed(stored) == written
    assert Surveyor(Settings()).survey(*stored).is_clean


@pytest.mark.parametrize("path", [[], [1], "Set", [["Set"]]])
def test_an_envelope_without_a_name_is_still_damage(path):
    with pytest.raises(CorruptDataError):
        strict().loads_typed(
            ("json", json.dumps({"lc": 2, "type": "constructor", "id": path}).encode())
        )


class Opaque:
    pass


@pytest.mark.parametrize("other", [None, Opaque()])
def test_a_transcript_is_never_pickled(other):
    class State(TypedDict):
        other: Any
        messages: Annotated[list, TranscriptChannel]

    saver = sqlite(serde=JsonPlusSerializer(pickle_fallback=True))
    builder = StateGraph(State).add_node("n", lambda _: None).add_edge(START, "n")
    with pytest.raises(TypeError):
        builder.compile(checkpointer=saver).invoke({"other": other, "messages": ["hi"]}, thread())
    rows = saver.conn.execute("SELECT checkpoint FROM checkpoints").fetchall()
    assert not [row for (row,) in rows if b"_TranscriptWrite" in row]
