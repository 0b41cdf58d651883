"""`protect(graph, hosted=True)`."""

import asyncio
import copy
import gc
import logging
import pickle
import weakref

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    SealedSaver,
    SealedStore,
    TenantKeys,
    UnknownKeyError,
    UnsealedError,
    allowlist,
    protect,
    scan,
)
from sealpoint.policy.derive import Derivation

from tests.hosts.graphs import SECRET, Desk, Order, desk
from tests.support.graphs import Canary
from tests.support.releases import with_configurable
from tests.support.stores import thread

BRINGING = {
    "copy": lambda graph, saver: (graph.copy({"checkpointer": saver}), thread()),
    "copy of a copy": lambda graph, saver: (
        graph.with_config(tags=["a"]).copy(update={"checkpointer": saver}).with_config(tags=["b"]),
        thread(),
    ),
    "config": lambda graph, saver: (graph, thread(__pregel_checkpointer=saver)),
    "with_config": lambda graph, saver: (
        with_configurable(graph, __pregel_checkpointer=saver),
        thread(),
    ),
}
each_way = pytest.mark.parametrize("bring", BRINGING.values(), ids=BRINGING)


@each_way
@pytest.mark.parametrize("own", [None, InMemorySaver()], ids=["no saver", "its own saver"])
def test_the_hosts_saver_is_sealed(bring, own, store, keys):
    hosted, order = protect(desk().compile(own), hosted=True, keys=keys), Order((SECRET,))
    graph, config = bring(hosted, saver := store.saver())
    graph.invoke({"order": order}, config)
    assert config["configurable"].get("__pregel_checkpointer", saver) is saver
    graph, config = bring(hosted, store.saver())
    assert graph.invoke(Command(resume=(1,)), config) == {"order": order, "other": (1,)}
    assert SECRET.encode() not in store.raw_bytes()


@pytest.mark.parametrize("way", ["copy", "copy of a copy", "config"])
def test_every_call_is_under_the_allowlist(way):
    desk().compile(saver := InMemorySaver()).invoke({"other": Canary()}, thread())
    Canary.built.clear()
    graph, config = BRINGING[way](protect(desk().compile(), hosted=True), saver)
    for call in (
        lambda: graph.invoke(None, config),
        lambda: asyncio.run(graph.ainvoke(None, config)),
        lambda: graph.get_state(config),
        lambda: list(graph.get_state_history(config)),
        lambda: graph.update_state(config, {"other": 1}),
    ):
        with pytest.raises(BlockedTypeError):
            call()
    assert not Canary.built


def test_an_entrypoint_can_be_hosted(store, keys):
    @entrypoint()
    def orders(order: Order, *, previous: list[Order] | None = None) -> list[Order]:
        return [*(previous or ()), order]

    graph = protect(orders, hosted=True, keys=keys).copy({"checkpointer": store.saver()})
    graph.invoke(Order((SECRET,)), thread())
    assert graph.invoke(Order(()), thread()) == [Order((SECRET,)), Order(())]
    assert SECRET.encode() not in store.raw_bytes()


def test_a_saver_keeps_its_wrapper_and_nothing_is_derived_again(monkeypatch, keys):
    graph, saver = protect(desk().compile(), hosted=True, keys=keys), InMemorySaver()
    monkeypatch.delattr(Derivation, "add_graph")
    first = graph.copy({"checkpointer": saver})
    first.invoke({}, thread())
    assert graph.copy({"checkpointer": saver}).checkpointer is first.checkpointer
    assert first.with_config(tags=["a"]).checkpointer is first.checkpointer
    assert graph.copy({"checkpointer": InMemorySaver()}).checkpointer is not first.checkpointer


def test_savers_that_a_host_has_dropped_are_freed():
    graph, steady = protect(desk().compile(), hosted=True), InMemorySaver()
    wrapper, passing = graph.copy({"checkpointer": steady}).checkpointer, weakref.WeakSet()
    for _ in range(100):
        passing.add(saver := InMemorySaver())
        graph.copy({"checkpointer": saver})
        assert graph.copy({"checkpointer": steady}).checkpointer is wrapper
    gc.collect()
    assert len(passing) <= 32


@each_way
def test_a_saver_that_cannot_be_covered_fails_the_run_and_not_the_copy(bring):
    saver = InMemorySaver(serde=pickle)
    graph, config = bring(protect(desk().compile(), hosted=True), saver)
    with pytest.raises(ConfigError, match=r"(?s)host's saver cannot be protected.*protect_saver"):
        graph.invoke({}, config)
    assert not saver.storage


def test_a_thread_never_runs_unsaved_unless_the_host_says_so():
    builder = StateGraph(Desk).add_node("n", lambda _: {"other": 1}).add_edge(START, "n")
    graph = protect(builder.compile(), hosted=True)
    for forgotten in (graph, graph.with_config(tags=["a"])):
        with pytest.raises(ConfigError, match="no host has given"):
            forgotten.invoke({}, thread())
    assert graph.invoke({}) == {"other": 1}
    stateless = graph.copy({"checkpointer": None}).with_config(tags=["a"])
    assert stateless.invoke({}, thread()) == {"other": 1}


@pytest.mark.parametrize("is_called", [False, True])
def test_as_a_subgraph_it_needs_a_protected_parent(is_called, store, keys):
    child = protect(desk().compile(), hosted=True, keys=keys, allow=[Canary])
    node = (lambda state: child.invoke(state)) if is_called else child
    builder = StateGraph(Desk).add_node("child", node).add_edge(START, "child")
    for parent in (builder.compile(InMemorySaver()), protect(builder.compile(InMemorySaver()))):
        with pytest.raises(ConfigError, match="Protect the outermost graph, with the keys"):
            parent.invoke({}, thread())
    parent = protect(builder.compile(), hosted=True, keys=keys).copy(
        {"checkpointer": store.saver()}
    )
    parent.invoke({}, thread())
    assert parent.invoke(Command(resume=Canary(SECRET)), thread()) == {"other": Canary(SECRET)}
    assert parent.get_state(thread()).values == {"other": Canary(SECRET)}
    assert SECRET.encode() not in store.raw_bytes()


def test_what_it_allows_is_known_without_a_saver(store):
    graph = protect(desk().compile(), hosted=True, allow=[Canary])
    assert (Canary.__module__, "Canary") in allowlist(graph)
    graph.copy({"checkpointer": store.saver()}).invoke({"other": Canary()}, thread())
    assert not scan(store.location, graph=graph).blocked
    assert scan(store.location, graph=desk()).blocked


def test_protecting_it_again_keeps_the_seal(store, keys):
    graph = protect(protect(desk().compile(), hosted=True, keys=keys), hosted=True)
    graph.copy({"checkpointer": store.saver()}).invoke({"other": SECRET}, thread())
    assert SECRET.encode() not in store.raw_bytes()


def test_a_deep_copy_is_hosted_too(keys):
    graph = copy.deepcopy(protect(desk().compile(), hosted=True, keys=keys))
    assert isinstance(graph.copy({"checkpointer": InMemorySaver()}).checkpointer, SealedSaver)


def test_mistakes_say_what_to_write():
    with pytest.raises(ConfigError, match="hosted=True"):
        protect(desk().compile())
    with pytest.raises(ConfigError, match=r"builder\.compile\(\)"):
        protect(desk(), hosted=True)
    with pytest.raises(ConfigError, match="True or False"):
        protect(desk().compile(), hosted="false")


def remembering(**options):
    def remember(state, runtime):
        before = runtime.store.get(("acme",), "note")
        runtime.store.put(("acme",), "note", {"text": state["other"], "kind": "note"})
        return {"other": before and before.value["text"]}

    return StateGraph(Desk).add_node(remember).add_edge(START, "remember").compile(**options)


@pytest.mark.parametrize("way", ["copy", "config"])
def test_the_hosts_store_is_sealed_too(way, keys, caplog):
    graph, memory = protect(remembering(), hosted=True, keys=keys), InMemoryStore()
    config = {"configurable": {"__pregel_runtime": Runtime(store=memory)}}
    if way == "copy":
        graph, config = graph.copy({"store": memory}), {}
    graph.invoke({"other": SECRET}, config)
    assert SECRET not in repr(memory.get(("acme",), "note"))
    assert graph.invoke({"other": "next"}, config) == {"other": SECRET}
    memory.put(("acme",), "note", {"text": "planted"})
    with pytest.raises(UnsealedError):
        graph.invoke({"other": "next"}, config)
    assert "long-term store" not in caplog.text


def test_a_store_is_left_alone_without_keys_or_if_it_is_sealed(keys):
    plain, sealed = InMemoryStore(), SealedStore(InMemoryStore(), keys)
    assert protect(remembering(), hosted=True).copy({"store": plain}).store is plain
    assert protect(remembering(), hosted=True, keys=keys).copy({"store": sealed}).store is sealed


def test_a_rolling_deploy_reaches_the_hosts_store(keys):
    memory = InMemoryStore()
    stock = remembering(store=memory)
    reading, sealing = (
        protect(remembering(), hosted=True, keys=keys, **phase).copy({"store": memory})
        for phase in ({"seal_writes": False}, {"accept_unsealed": True})
    )
    turns = enumerate((stock, reading, stock, sealing, reading, stock), 1)
    assert [graph.invoke({"other": n})["other"] for n, graph in turns] == [None, 1, 2, 3, 4, 5]


def test_a_sealed_store_of_its_own_shows_how_to_seal_the_hosts(keys):
    tenants, memory = TenantKeys(keys, InMemoryStore(), lambda _: "acme"), InMemoryStore()
    graph = protect(remembering(), hosted=True, keys=tenants).copy({"store": memory})
    with pytest.raises(ConfigError, match="tenant_of="):
        graph.invoke({"other": SECRET})
    assert not memory.list_namespaces()
    model = SealedStore(InMemoryStore(), tenants, tenant_of=lambda ns: ns[0], searchable=["kind"])
    graph = protect(remembering(store=model), hosted=True, keys=tenants).copy({"store": memory})
    graph.invoke({"other": SECRET})
    assert graph.store.searchable == ["kind"]
    assert memory.list_namespaces() == [("acme",)]
    tenants.erase("acme")
    with pytest.raises(UnknownKeyError):
        graph.invoke({"other": "next"})


@pytest.mark.parametrize("is_its_own", [True, False])
def test_keys_say_once_that_a_store_is_not_sealed(is_its_own, keys, caplog):
    def notices(memory, **options):
        caplog.clear()
        graph = remembering(checkpointer=InMemorySaver(), store=memory if is_its_own else None)
        graph = protect(graph, **options)
        assert bool(caplog.messages) <= is_its_own
        for _ in range(2):
            graph.copy({"store": memory}).invoke({"other": SECRET}, thread())
        return caplog.messages

    with caplog.at_level(logging.WARNING, "sealpoint"):
        (notice,) = notices(InMemoryStore(), keys=keys)
        assert "InMemoryStore" in notice
        assert "SealedStore(store, keys)" in notice
        assert notices(InMemoryStore()) == []
        assert notices(SealedStore(InMemoryStore(), keys), keys=keys) == []
