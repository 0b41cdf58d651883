"""The promises of `protect_saver` and of a hosted graph, behind the server's adapter."""

import asyncio
import logging
import random

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    RollbackError,
    TamperError,
    TenantKeys,
    UnknownKeyError,
    protect,
    protect_saver,
    verify,
)

from tests.hosts.graphs import SECRET, Desk, Order, desk, log
from tests.hosts.server import served
from tests.support.graphs import Canary, run_python
from tests.support.stores import Driver, thread

on_async_stores = pytest.mark.stores("sqlite-async", "postgres-async")


@pytest.fixture(params=["protect_saver", "hosted", "both"])
def worker(request, store):
    """Starts a server anew, with a graph protected in one of the ways."""

    def start(builder, **options):
        graph, saver = builder.compile(), store.saver()
        if request.param != "protect_saver":
            graph = protect(graph, hosted=True, **options)
        if request.param != "hosted":
            saver = protect_saver(saver, [graph], **options)
        return Driver(served(graph, saver), store, "t")

    return start


@on_async_stores
@pytest.mark.parametrize("compact", [False, True])
def test_a_thread_is_sealed_and_resumes(worker, store, keys, compact):
    order = Order((SECRET,))
    worker(desk(), keys=keys, compact=compact).invoke({"order": order})
    resumed = worker(desk(), keys=keys, compact=compact)
    assert resumed.invoke(Command(resume={1, 2})) == {"order": order, "other": {1, 2}}
    assert [state.next for state in resumed.history()] == [(), ("ask",), ("__start__",)]
    assert resumed.state().metadata["thread_id"] == "t"  # The adapter adds it.
    assert SECRET.encode() not in store.raw_bytes()
    assert verify(store.location, keys).clean


@on_async_stores
def test_a_planted_class_is_not_built(worker, store):
    Driver(desk().compile(store.saver()), store, "t").invoke({"other": Canary()})
    Canary.built.clear()
    with pytest.raises(BlockedTypeError):
        worker(desk()).state()
    assert not Canary.built


@on_async_stores
def test_no_ancestor_or_write_of_a_delta_channel_goes_missing_in_silence(worker, store, keys):
    for note in "abc":
        values = worker(log(), keys=keys).invoke({"notes": [note]})
    assert values == {"notes": ["a", 1, "b", 3, "c", 5]}
    whole = store.snapshot()
    losses = [("checkpoints", row) for row in whole["checkpoints"][:-1]]
    losses += [("writes", row) for row in whole["writes"] if row["channel"] == "notes"]
    assert len(losses) == 8 + 6
    warm = worker(log(), keys=keys)
    assert warm.state().values == values
    for table, lost in losses:
        same = ("checkpoint_id", "task_id")
        kept = [r for r in whole[table] if any(r.get(name) != lost.get(name) for name in same)]
        store.restore({**whole, table: kept})
        for each in (warm, worker(log(), keys=keys)):
            with pytest.raises(TamperError):
                each.state()
        with pytest.raises(TamperError):
            warm.invoke({"notes": ["d"]})
    store.restore(whole)
    assert warm.state().values == values


@on_async_stores
def test_forks_and_updates_give_what_stock_gives(worker, store, keys):
    def story(driver):
        driver.invoke({"notes": ["a"]})
        early = driver.state().config
        driver.invoke({"notes": ["b"]})
        driver.invoke({"notes": ["fork"]}, early)
        driver.update({"notes": ["edit"]})
        return [(state.values, state.next) for state in driver.history()]

    stock = Driver(served(log().compile(), InMemorySaver()), store, "t")
    assert story(worker(log(), keys=keys)) == story(stock)


@on_async_stores
def test_the_witness_sees_a_rollback(worker, store, keys):
    options = {"keys": keys, "witness": InMemoryStore()}
    worker(desk(), **options).invoke({})
    earlier = store.snapshot()
    worker(desk(), **options).invoke(Command(resume="no"))
    store.restore(earlier)
    with pytest.raises(RollbackError):
        worker(desk(), **options).state()


@pytest.mark.parametrize("hosted", [False, True])
def test_a_value_cannot_be_swapped_where_the_application_seeds_random(keys, hosted):
    graph, saver = desk().compile(), InMemorySaver()
    if hosted:
        graph = served(protect(graph, hosted=True, keys=keys), saver)
    else:
        graph = served(graph, protect_saver(saver, [graph], keys=keys))

    def stored_order(item):
        random.seed(0)
        asyncio.run(graph.checkpointer.adelete_thread("t"))
        asyncio.run(graph.ainvoke({"order": Order((item,))}, thread()))
        asyncio.run(graph.ainvoke(Command(resume="yes"), thread()))
        (name,) = (name for name in saver.blobs if name[2] == "order")  # It is stored just once.
        return name, saver.blobs[name]

    state = random.getstate()
    try:
        (_, first), (second, _) = stored_order("first"), stored_order("second")
    finally:
        random.setstate(state)
    saver.blobs[second] = first
    with pytest.raises(TamperError):
        asyncio.run(graph.aget_state(thread()))


@on_async_stores
def test_the_server_copies_and_deletes_a_tenants_thread(store, keys):
    tenants = TenantKeys(keys, InMemoryStore(), lambda c: c["configurable"].get("tenant"))
    graph, witness = log().compile(), InMemoryStore()
    graph = served(graph, protect_saver(store.saver(), [graph], keys=tenants, witness=witness))
    driver = Driver(graph, store, "t")
    values = driver.invoke({"notes": ["a"]}, thread(tenant="acme"))
    store.wait(graph.checkpointer.acopy_thread("t", "copy"))
    assert driver.state(thread("copy")).values == values
    with pytest.raises(ConfigError, match="another tenant"):
        driver.state(thread("copy", tenant="rival"))
    store.wait(graph.checkpointer.adelete_thread("t"))
    assert driver.state().values == {}
    tenants.erase("acme")
    with pytest.raises(UnknownKeyError):
        driver.state(thread("copy"))


@on_async_stores
def test_a_copy_is_plain_while_writes_are(store, keys):
    graph = log().compile()
    graph = served(graph, protect_saver(store.saver(), graph, keys=keys, seal_writes=False))
    values = Driver(graph, store, "t").invoke({"notes": ["a"]})
    store.wait(graph.checkpointer.acopy_thread("t", "copy"))
    assert Driver(log().compile(store.saver()), store, "copy").state().values == values


@pytest.mark.stores("postgres-async")
def test_the_server_prunes(store, keys):
    graph = desk().compile()
    graph = served(graph, protect_saver(store.saver(), graph, keys=keys, witness=InMemoryStore()))
    driver = Driver(graph, store, "t")
    driver.invoke({"order": Order(("tea",))})
    driver.invoke(Command(resume="yes"))
    store.wait(graph.checkpointer.aprune(["t"], strategy="keep_latest"))
    assert [s.values for s in driver.history()] == [{"order": Order(("tea",)), "other": "yes"}]
    store.wait(graph.checkpointer.aprune(["t"], strategy="delete_all"))
    assert driver.history() == []


def test_a_saver_claims_no_more_than_it_can_do(keys):
    def offered(saver):
        names = ("aprune", "adelete_for_runs", "acopy_thread")
        return {n for n in names if getattr(type(saver), n) is not getattr(BaseCheckpointSaver, n)}

    class Basic(InMemorySaver):
        aprune, acopy_thread = BaseCheckpointSaver.aprune, BaseCheckpointSaver.acopy_thread
        adelete_for_runs = BaseCheckpointSaver.adelete_for_runs

    assert offered(protect_saver(Basic(), [desk()])) == set()
    assert offered(protect_saver(Basic(), [desk()], keys=keys)) == {"acopy_thread"}
    assert not hasattr(type(protect_saver(Basic(), [desk()])), "aget_iter")


def test_the_server_rolls_a_run_back(keys):
    class WithRuns(InMemorySaver):
        async def adelete_for_runs(self, run_ids):
            for row in list(self.list(None)):
                if self.runs[at := row.config["configurable"]["checkpoint_id"]] in run_ids:
                    del self.storage["t"][""][at]

        async def aput(self, config, checkpoint, metadata, new_versions):
            self.runs[checkpoint["id"]] = metadata.get("run_id")
            return await super().aput(config, checkpoint, metadata, new_versions)

    saver, graph = WithRuns(), log().compile()
    saver.runs = {}
    graph = served(graph, protect_saver(saver, graph, keys=keys, witness=InMemoryStore()))
    for run in ("kept", "undone"):
        asyncio.run(graph.ainvoke({"notes": [run]}, thread(run_id=run)))
    asyncio.run(graph.checkpointer.adelete_for_runs(["undone"]))
    values = asyncio.run(graph.ainvoke({"notes": ["next"]}, thread(run_id="next")))
    assert values == {"notes": ["kept", 1, "next", 3]}


def test_a_plainly_protected_graph_runs_on_the_hosts_protected_saver(keys):
    graph = protect(desk().compile(InMemorySaver()), keys=keys, allow=[Canary])
    graph = served(graph, protect_saver(InMemorySaver(), [graph], keys=keys))
    asyncio.run(graph.ainvoke({"other": Canary()}, thread()))
    assert asyncio.run(graph.aget_state(thread())).values == {"other": Canary()}


def test_a_protected_graph_says_what_the_hosts_saver_lacks(keys):
    graph = protect(desk().compile(InMemorySaver()), keys=keys)
    for saver, lack in (
        (InMemorySaver(), "InMemorySaver, which is not protected"),
        (protect_saver(InMemorySaver(), [graph]), "not sealed"),
    ):
        with pytest.raises(ConfigError, match=lack) as caught:
            asyncio.run(served(graph, saver).ainvoke({}, thread()))
        assert "hosted=True" in str(caught.value)
        assert "protect_saver(saver, graphs), with the keys" in str(caught.value)


def test_a_hosted_graph_has_one_wrapper_for_all_adapters_and_says_what_it_misses(keys, caplog):
    graph, saver = protect(desk().compile(), hosted=True, keys=keys), InMemorySaver()
    with caplog.at_level(logging.WARNING, "sealpoint"):
        first, second = (served(graph, saver).checkpointer._inner for _ in range(2))
    assert first is second
    assert ["protect_saver" in message for message in caplog.messages] == [True]


def test_a_hosted_graph_and_the_hosts_saver_keep_each_others_options(keys):
    witness, saver = InMemoryStore(), InMemorySaver()
    hosts = protect_saver(saver, [], keys=keys, witness=witness, allow=[Canary])
    graph = served(protect(desk().compile(), hosted=True, keys=keys, searchable=["team"]), hosts)
    values = {"order": Order(()), "other": Canary()}
    asyncio.run(graph.ainvoke(values, thread(team="red")))
    assert asyncio.run(graph.aget_state(thread())).values == values
    assert b"red" in repr(saver.storage).encode()
    assert witness.list_namespaces()


@on_async_stores
def test_a_subgraph_pauses_and_resumes(worker, keys):
    child = desk().compile()
    builder = StateGraph(Desk).add_node("child", child).add_edge(START, "child")
    worker(builder, keys=keys).invoke({"order": Order(("tea",))})
    resumed = worker(builder, keys=keys)
    assert resumed.state(subgraphs=True).tasks[0].state.values == {"order": Order(("tea",))}
    assert resumed.invoke(Command(resume=1)) == {"order": Order(("tea",)), "other": 1}


def test_it_runs_in_langgraphs_strict_mode():
    source = """
        import asyncio
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, StateGraph
        from sealpoint import Keyring, protect, protect_saver
        from tests.hosts.graphs import Desk, Order, desk
        from tests.hosts.server import served

        builder = StateGraph(Desk).add_node("child", desk().compile()).add_edge(START, "child")
        graph, config = builder.compile(), {"configurable": {"thread_id": "t"}}
        for each in (
            served(graph, protect_saver(InMemorySaver(), [graph], keys=Keyring.generate())),
            served(protect(graph, hosted=True), InMemorySaver()),
        ):
            asyncio.run(each.ainvoke({"order": Order(("tea",))}, config))
            print(asyncio.run(each.aget_state(config)).values)
    """
    printed = run_python(source, LANGGRAPH_STRICT_MSGPACK="true")
    assert printed.count("{'order': Order(items=('tea',))}") == 2
