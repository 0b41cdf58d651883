"""`AgentCoreMemorySaver`, on a mock of its service that lives in this process."""

import itertools
from collections import defaultdict
from unittest import mock

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from langgraph_checkpoint_aws import AgentCoreMemorySaver, DeferredCheckpointSaver

from sealpoint import RollbackError, SealedSaver, TamperError, protect

from tests.support.stores import thread

ANN, BOB = thread("t", actor_id="ann"), thread("t", actor_id="bob")
SECRET = "card-4242"


class Service:
    def __init__(self):
        self.events, self._ids = defaultdict(list), itertools.count()

    def create_event(self, **event):
        stored = {"eventId": str(next(self._ids)), "payload": event["payload"]}
        self.events[event["actorId"], event["sessionId"]].insert(0, stored)

    def list_events(self, **query):
        return {"events": list(self.events[query["actorId"], query["sessionId"]])}

    def delete_event(self, **query):
        events = self.events[query["actorId"], query["sessionId"]]
        events[:] = [each for each in events if each["eventId"] != query["eventId"]]


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def saver(service):
    with mock.patch("boto3.client", return_value=service):
        return AgentCoreMemorySaver("memory")


def chat(saver, node=lambda _: None):
    return StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(saver)


def said(graph, config):
    return [message.content for message in graph.get_state(config).values.get("messages", ())]


def test_each_actor_has_its_own_sealed_thread(saver, service, keys):
    graph = protect(chat(saver), keys=keys, witness=InMemoryStore())
    graph.invoke({"messages": [SECRET]}, ANN)
    backup = list(service.events["ann", "t"])
    graph.invoke({"messages": ["hello"]}, BOB)
    graph.invoke({"messages": ["again"]}, graph.get_state(ANN).config)
    assert (said(graph, ANN), said(graph, BOB)) == ([SECRET, "again"], ["hello"])
    service.events["eve", "t"] = backup
    with pytest.raises(TamperError, match="moved"):
        graph.get_state(thread("t", actor_id="eve"))
    graph.checkpointer.delete_thread("t", actor_id="ann")
    assert (said(graph, ANN), said(graph, BOB)) == ([], ["hello"])
    service.events["ann", "t"] = backup
    with pytest.raises(RollbackError):
        graph.get_state(ANN)


@pytest.mark.parametrize("is_paused", [False, True])
@pytest.mark.parametrize("is_sealed", [False, True])
def test_an_open_tool_call_is_answered_as_without_sealpoint(saver, keys, is_sealed, is_paused):
    def loaded(graph, config):
        call = AIMessage("", tool_calls=[{"id": "1", "name": "search", "args": {}}])
        graph.invoke({"messages": [call]}, config)
        states = graph.get_state(config), next(graph.get_state_history(config))
        return [[message.type for message in state.values["messages"]] for state in states]

    stock = chat(saver, lambda _: interrupt("?") if is_paused else None)
    expected = [["ai"] if is_paused else ["ai", "tool"]] * 2
    assert loaded(stock, ANN) == expected
    assert loaded(protect(stock, keys=keys if is_sealed else None), BOB) == expected


def test_a_deferred_saver_does_not_store_past_the_seal(saver, keys):
    deferred = DeferredCheckpointSaver(SealedSaver(saver, keys))
    protect(chat(deferred)).invoke({"messages": [SECRET]}, ANN)
    deferred.flush()
    assert said(protect(chat(saver), keys=keys), ANN) == [SECRET]
