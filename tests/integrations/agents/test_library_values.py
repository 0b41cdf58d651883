"""Values from real libraries come back no worse than from LangGraph alone, and never silently."""

import warnings
from typing import Any

import httpx
import pytest
from langchain_core.messages import AnyMessage, ToolMessage

from sealpoint import BlockedTypeError, SealpointWarning, protect, scan

from round_trips import same
from tests.integrations.agents.apps import chat_model
from tests.integrations.agents.library_values import VALUES, Verdict
from tests.integrations.agents.providers import Reply, provider
from tests.support.graphs import holding, pausing
from tests.support.stores import thread


@pytest.fixture(params=VALUES)
def value(request):
    return VALUES[request.param]()


def as_artifact(value):
    return [ToolMessage("", tool_call_id="1", id="1", artifact=value)]


def read(graph):
    return graph.get_state(thread()).values["value"]


def trip(graph, value):
    """What comes back, and whether the write warned."""
    with warnings.catch_warnings(record=True, action="always", category=SealpointWarning) as caught:
        graph.invoke({"value": value}, thread())
    warned = any(issubclass(each.category, SealpointWarning) for each in caught)
    loaded = read(graph)
    graph.checkpointer.delete_thread("t")
    return loaded, warned


def check(value, ours, warned, stocks):
    """It is exact; or its write warned, and it equals the value or what LangGraph alone gives."""
    if not same(ours, value):
        assert ours in (stocks, value)
        assert warned


def test_as_a_tools_artifact(value, store):
    graph = pausing(store.saver(), holding(list[AnyMessage]))
    [stocks], _ = trip(graph, as_artifact(value))
    [ours], warned = trip(protect(graph), as_artifact(value))
    check(value, ours.artifact, warned, stocks.artifact)


def test_in_a_field_that_declares_it(value, store):
    graph = pausing(store.saver(), holding(type(value)))
    stocks, _ = trip(graph, value)
    ours, warned = trip(protect(graph), value)
    check(value, ours, warned, stocks)


def test_in_an_untyped_field_when_sealed_records_are_trusted(value, store, keys):
    graph = pausing(store.saver(), holding(Any))
    stocks, _ = trip(graph, value)
    ours, warned = trip(protect(graph, keys=keys, trust_sealed=True), value)
    check(value, ours, warned, stocks)


def test_what_langgraph_wrote_is_not_called_planted(value, store):
    pausing(store.saver(), holding(Any)).invoke({"value": value}, thread())
    assert [use.name for use in scan(store.location).blocked if use.suspicious] == []


def test_structured_output_that_openai_keeps_in_its_message(store):
    with provider([Reply('{"approved": true}')], 0) as (url, _):
        model = chat_model("openai", url).with_structured_output(Verdict, include_raw=True)
        messages = [model.invoke("May I?")["raw"]]
    assert messages[0].additional_kwargs["parsed"] == Verdict(approved=True)
    graph = pausing(store.saver(), holding(list[AnyMessage]))
    stocks, _ = trip(graph, messages)
    assert trip(protect(graph), messages) == (stocks, True)
    assert trip(protect(graph, allow=[Verdict]), messages) == (messages, False)


def test_a_langmem_memory_declares_its_content_too_broadly_to_admit_it(store):
    from langmem.knowledge.extraction import ExtractedMemory, Memory

    memory = ExtractedMemory("1", Memory(content="Likes tea"))
    graph = pausing(store.saver(), holding(ExtractedMemory))
    with pytest.raises(BlockedTypeError, match="extraction:Memory"):
        trip(protect(graph), memory)
    assert same(read(protect(graph, allow=[Memory])), memory)


def test_an_exception_from_a_tool_is_its_repr_as_on_langgraph_alone(store):
    graph = pausing(store.saver(), holding(list[AnyMessage]))
    messages = as_artifact(httpx.ConnectError("refused"))
    [ours], _ = trip(protect(graph), messages)
    [stocks], _ = trip(graph, messages)
    assert ours.artifact == stocks.artifact == "ConnectError('refused')"
