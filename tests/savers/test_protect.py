"""What `protect` promises, on real stores."""

import copy
import dataclasses
import gc
import logging
import pickle
import shutil
import threading
import warnings
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pydantic
import pytest
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import CachePolicy, Send, interrupt

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    CorruptDataError,
    EncodeError,
    ProtectionWarning,
    UnlistedTypeWarning,
    protect,
)

import refund_app
from round_trips import Home, Hue, Pet
from tests.support.graphs import DATA, Anything, Canary, holding, pausing, run_python
from tests.support.releases import DeltaChannel, TranscriptChannel, needs
from tests.support.shop import extend
from tests.support.stores import Driver, thread

EVERY = ("memory", "sqlite", "sqlite-async", "postgres", "postgres-async", "mongodb")
PAID = "Paid 49.90 to Kraków (damaged)"


@pytest.mark.parametrize("path", sorted(DATA.glob("stores/checkpoint-*")), ids=lambda p: p.stem)
def test_stores_of_real_releases_resume(path, tmp_path):
    with SqliteSaver.from_conn_string(shutil.copy(path, tmp_path)) as saver:
        graph = protect(refund_app.build(saver))
        paused = graph.get_state(thread("paused"))
        assert paused.next == ("pay",)
        assert paused.values["customer"] == refund_app.CUSTOMER
        assert paused.values["refund"] == refund_app.REFUND
        assert paused.values["tags"] == {"priority", "photo"}
        assert graph.invoke(None, thread("paused"))["messages"][-1].content == PAID
        assert len(list(graph.get_state_history(thread("done")))) >= 3


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("strict", ["", "true"], ids=["default", "strict"])
def test_threads_cross_between_protected_and_stock_processes(store, strict):
    graph = protect(refund_app.build(store.saver()))
    refund_app.ask(graph, "ours")
    program = """
        import sys, refund_app
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.sqlite import SqliteSaver
        kind = PostgresSaver if "://" in sys.argv[1] else SqliteSaver
        with kind.from_conn_string(sys.argv[1]) as saver:
            graph = refund_app.build(saver)
            refund_app.ask(graph, "stocks")
            state = graph.invoke(None, refund_app.thread("ours"))
        assert (state["customer"], state["refund"]) == (refund_app.CUSTOMER, refund_app.REFUND)
        assert "sealpoint" not in sys.modules
        print(state["messages"][-1].content)
    """
    assert run_python(program, store.location, LANGGRAPH_STRICT_MSGPACK=strict) == PAID
    assert graph.invoke(None, thread("stocks"))["messages"][-1].content == PAID


@pytest.mark.stores(*EVERY)
def test_blocked_types_give_one_error_and_the_thread_resumes_once_allowed(store):
    stock = pausing(store.saver())
    Driver(stock, store, "order-17").invoke({"value": [1, Canary("secret")], "other": [Hue.RED]})
    Canary.built.clear()
    before = store.snapshot()
    blocked = Driver(protect(stock), store, "order-17")
    for load in blocked.state, blocked.history, lambda: blocked.invoke(None):
        with pytest.raises(BlockedTypeError) as caught:
            load()
        message = str(caught.value)
        assert 'allow=["round_trips:Hue", "tests.support.graphs:Canary"]' in message
        assert "thread 'order-17'" in message
        assert "secret" not in message
        assert caught.value.path in ("value[1]", "other[0]")
    assert not Canary.built
    assert store.snapshot() == before
    allowed = protect(stock, allow=["round_trips:Hue", "tests.support.graphs:Canary"])
    assert Driver(allowed, store, "order-17").invoke(None)["value"] == [1, Canary("secret")]


@pytest.mark.stores("sqlite", "sqlite-async", "postgres", "mongodb")
def test_damaged_rows_raise_and_the_thread_resumes_once_repaired(store):
    run = Driver(protect(pausing(store.saver())), store, "t")
    run.invoke({"value": ["whole"]})
    honest = store.snapshot()
    table = "values" if "values" in honest else "checkpoints"
    column = store.payload[table]
    for damaged in (
        {table: [row | {column: row[column][:-1]} for row in honest[table]]},
        {table: [row | {"type": "unheard-of"} for row in honest[table]]},
        {
            "checkpoints": [
                row | {"checkpoint": b"\x01" if column != "blob" else []}
                for row in honest["checkpoints"]
            ]
        },
        {
            "checkpoints": [
                row | {"metadata": b"{" if column != "blob" else 1} for row in honest["checkpoints"]
            ]
        },
    ):
        store.restore(honest | damaged)
        before = store.snapshot()
        with pytest.raises(CorruptDataError, match="thread 't'"):
            run.invoke(None)
        assert store.snapshot() == before
    store.restore(honest)
    assert run.invoke(None) == {"value": ["whole"]}


@pytest.mark.stores("memory", "sqlite", "postgres", "mongodb")
def test_one_policy_covers_pending_writes_and_delta_history(store):
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(extend)]

    builder = StateGraph(State).add_node("ask", lambda state: interrupt(state["log"][-1]))
    graph = builder.add_edge(START, "ask").compile(store.saver())
    graph.invoke({"log": [Canary()]}, thread("writes"))
    for entry in Canary(), "later":
        graph.invoke({"log": [entry]}, thread("history"))
    Canary.built.clear()
    for name in "writes", "history":
        with pytest.raises(BlockedTypeError, match=f"thread '{name}'"):
            protect(graph).get_state(thread(name))
    assert not Canary.built


@pytest.mark.stores("memory", "mongodb")
def test_the_policy_covers_metadata(store):
    graph = pausing(saver := store.saver())
    graph.invoke({}, thread())
    row = saver.get_tuple(thread())
    saver.put(row.parent_config, row.checkpoint, row.metadata | {"planted": Canary()}, {})
    with pytest.raises(BlockedTypeError):
        protect(graph).get_state(thread())


@needs("GraphOutput")
def test_returns_a_copy_and_changes_nothing_else():
    class Output(pydantic.BaseModel):
        value: int = 0

    saver = InMemorySaver()
    serde, graph = saver.serde, pausing(saver, Output)
    before = dict(vars(graph))
    protected = protect(graph)
    assert type(protected) is type(graph)
    assert (vars(graph), saver.serde) == (before, serde)
    assert protected.invoke({"value": 1}, thread(), version="v2").value == Output(value=1)
    assert graph.get_state(thread()).values == {"value": 1}


class Foreign(Stock):
    pass


@pytest.mark.parametrize(
    ("saver", "way_out"),
    [
        (None, "checkpointer="),
        (True, "outermost"),
        (InMemorySaver(serde=pickle), "Codec"),
        (InMemorySaver(serde=Foreign()), "Codec"),
        (InMemorySaver(serde=Stock(pickle_fallback=True)), "Codec"),
        (InMemorySaver(serde=Stock(__unpack_ext_hook__=print)), "Codec"),
        (InMemorySaver(serde=EncryptedSerializer(None, Stock(pickle_fallback=True))), "Codec"),
        (type("OwnWay", (BaseCheckpointSaver,), {"get_tuple": lambda *_: None})(), "self.serde"),
    ],
)
def test_fails_closed(saver, way_out):
    with pytest.raises(ConfigError, match=way_out):
        protect(pausing(saver))


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"allow": entry}
            for entry in ("app:Order", Pet, ["round_trips.Pet"], [("round_trips",)])
        ),
        *(
            {"allow": [name]}
            for name in ("round_trips:Pett", "no_such_module:A", "round_trips:same")
        ),
        *({"mode": "audit"}, {"on_blocked": "skip"}, {"limits": 5}, {"codecs": [Pet]}),
        *({"renames": {"old.Pet": Pet}}, {"upgrades": {Pet: None}}, {"keys": "text"}),
        *({"accept_unsealed": True}, {"compress": True}, {"searchable": "user"}),
    ],
    ids=repr,
)
def test_bad_arguments(options):
    with pytest.raises(ConfigError):
        protect(pausing(InMemorySaver()), **options)


def test_reaches_inside_someone_elses_wrapper():
    class Tracing(BaseCheckpointSaver):
        def __init__(self, inner):
            self.inner = inner

        def get_tuple(self, config):
            return self.inner.get_tuple(config)

    pausing(saver := InMemorySaver()).invoke({"value": Canary()}, thread())
    Canary.built.clear()
    with pytest.raises(BlockedTypeError):
        protect(pausing(Tracing(saver))).get_state(thread())
    assert not Canary.built


def test_keeps_the_savers_allowlist_and_cipher(store):
    inner = Stock(allowed_msgpack_modules=[("round_trips", "Pet")])
    stock = pausing(store.saver(EncryptedSerializer.from_pycryptodome_aes(inner, key=b"k" * 16)))
    protect(stock).invoke({"value": Pet(name="Rex the dog")}, thread())
    assert b"Rex the dog" not in store.raw_bytes()
    assert stock.get_state(thread()).values == protect(stock).get_state(thread()).values
    other_key = EncryptedSerializer.from_pycryptodome_aes(key=b"x" * 16)
    with pytest.raises(CorruptDataError, match="key"):
        protect(pausing(store.saver(other_key))).get_state(thread())


def test_allowing_a_class_allows_what_its_fields_declare():
    graph = protect(pausing(InMemorySaver()), allow=[Home])
    graph.invoke({"value": Home(pet=Pet(name="a"))}, thread())
    assert graph.get_state(thread()).values == {"value": Home(pet=Pet(name="a"))}


def test_classes_defined_in_a_function():
    def define():
        @dataclasses.dataclass
        class Local:
            amount: Decimal

        return Local

    saver, first, second = InMemorySaver(), define(), define()
    protect(pausing(saver, holding(first))).invoke({"value": first(Decimal(1))}, thread())
    assert protect(pausing(saver, holding(second))).invoke(None, thread())["value"] == second(1)


@pytest.mark.parametrize(
    "node",
    [lambda _: {"value": Canary()}, lambda _: interrupt(Canary()), "send"],
    ids=["Any", "interrupt", "Send"],
)
def test_an_undeclared_type_warns_at_the_first_write_and_is_stored_whole(node):
    builder = StateGraph(Anything).add_node("n", (lambda _: None) if node == "send" else node)
    builder.add_conditional_edges(START, lambda _: Send("n", Canary() if node == "send" else {}))
    graph = builder.compile(saver := InMemorySaver())
    with pytest.raises(UnlistedTypeWarning, match=r'allow=\["tests.support.graphs:Canary"\]'):
        protect(graph).invoke({}, thread())  # Warnings are errors in this suite.
    assert "Canary(" in repr(list(protect(graph, allow=[Canary]).checkpointer.list(thread())))
    assert saver.storage


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("sealed", [False, True])
def test_encode_error_names_the_channel_and_path(store, durability, keys, sealed):
    class Chat(TypedDict):
        messages: Annotated[list[AnyMessage], add_messages]

    result = ToolMessage("", tool_call_id="1", artifact={"client": threading.Lock()})
    builder = StateGraph(Chat).add_node("tool", lambda _: {"messages": [result]})
    graph = builder.add_edge(START, "tool").compile(store.saver())
    with pytest.raises(EncodeError, match=r'thread \'t\'.*messages\[[01]\].artifact\["client"\]'):
        protect(graph, keys=keys if sealed else None).invoke(
            {"messages": [HumanMessage("")]}, thread(), durability=durability
        )


def test_report_mode_rebuilds_and_logs(caplog):
    graph = pausing(InMemorySaver(), holding(Pet | Any))
    graph.invoke({"value": [Canary(), Pet(name="a")]}, thread())
    with caplog.at_level(logging.WARNING, "sealpoint"):
        reporting = protect(graph, mode="report")
        states = [reporting.get_state(thread()).values for _ in range(2)]
    assert states == [{"value": [Canary(), Pet(name="a")]}] * 2
    notice, blocked = caplog.messages
    assert "imports and calls" in notice
    assert "graphs:Canary" in blocked


def test_on_blocked_data():
    graph = pausing(InMemorySaver())
    graph.invoke({"value": Canary("a")}, thread())
    assert protect(graph, on_blocked="data").get_state(thread()).values == {"value": {"note": "a"}}


def parent_of(node, saver):
    return StateGraph(Anything).add_node("child", node).add_edge(START, "child").compile(saver)


def test_refuses_to_run_on_an_unprotected_saver(keys):
    child = protect(pausing(InMemorySaver()), allow=[Pet])
    sealed = protect(pausing(InMemorySaver()), keys=keys)
    for graph in (
        parent_of(child, InMemorySaver()),
        parent_of(child.with_config(tags=["x"]), InMemorySaver()),
        child.copy({"checkpointer": InMemorySaver()}),
        protect(parent_of(sealed, InMemorySaver())),
    ):
        with pytest.raises(ConfigError, match="Protect the outermost graph"):
            graph.invoke({}, thread())
    lending = thread(__pregel_checkpointer=InMemorySaver())
    for graph, config in (child, lending), (copy.copy(child).with_config(lending), None):
        with pytest.raises(ConfigError, match="Protect the outermost graph"):
            graph.invoke({}, config)
    outer = protect(parent_of(child, InMemorySaver()))
    outer.invoke({"value": Pet(name="a")}, thread())
    assert outer.get_state(thread(), subgraphs=True).tasks[0].state.values["value"] == Pet(name="a")


def cached(cache, saver=None):
    builder = StateGraph(Anything).add_edge(START, "make")
    builder.add_node("make", lambda _: {"value": Canary()}, cache_policy=CachePolicy())
    return builder.compile(saver, cache=cache)


@pytest.mark.parametrize("attach", ["root", "node", "retrying node", "copy"])
def test_caches_get_the_policy(attach, tmp_path):
    cache = SqliteCache(path=str(tmp_path / "cache"))
    stock = {
        "node": parent_of(cached(cache), InMemorySaver()),
        "retrying node": parent_of(cached(cache).with_retry(stop_after_attempt=1), InMemorySaver()),
    }.get(attach) or cached(cache, InMemorySaver())
    stock.invoke({}, thread("fill"))
    Canary.built.clear()
    graph = protect(stock).copy({"cache": cache}) if attach == "copy" else protect(stock)
    with pytest.raises(BlockedTypeError, match="node cache"):
        graph.invoke({}, thread())
    assert not Canary.built
    del graph
    gc.collect()
    assert protect(stock, allow=[Canary]).invoke({}, thread("allowed")) == {"value": Canary()}


def test_says_so_when_it_cannot_cover_a_called_graph():
    child = cached(InMemoryCache(), InMemorySaver())
    builder = StateGraph(Anything).add_node("as_node", child).add_edge(START, "as_node")
    builder.add_node("calls", lambda state: child.invoke(state))
    with pytest.warns(ProtectionWarning, match="Node 'calls'") as caught:
        protect(builder.compile(InMemorySaver()))
    assert ["cache" in str(warning.message) for warning in caught] == [False, True]
    child = protect(child)
    with warnings.catch_warnings(action="error"):
        protect(builder.compile(InMemorySaver()))


@pytest.mark.stores("postgres")
def test_a_scalar_that_jsonb_would_change_survives_later_checkpoints(store):
    graph = protect(pausing(store.saver()))
    graph.invoke({"value": "a\0b"}, thread())
    graph.update_state(thread(), {"other": 1})
    assert graph.invoke(None, thread()) == {"value": "a\0b", "other": 1}
    assert pausing(store.saver()).get_state(thread()).values == {"value": "a\0b", "other": 1}


@needs("TranscriptChannel")
def test_transcripts_work_without_keys_and_are_refused_with_them(keys):
    class Chat(TypedDict):
        messages: Annotated[list[AnyMessage], TranscriptChannel]

    graph = pausing(InMemorySaver(), Chat)
    message = HumanMessage("hi", id="1")
    protect(graph).invoke({"messages": [message]}, thread())
    assert protect(graph).get_state(thread()).values == {"messages": [message]}
    with pytest.raises(ConfigError, match="Transcripts"):
        protect(graph, keys=keys).invoke({"messages": [message]}, thread("sealed"))
