"""Whose thread is whose, and erasing a tenant, on real graphs and stores."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, interrupt

from sealpoint import ConfigError, SealpointError, TenantKeys, UnknownKeyError, protect

from tests.support.apps import Tally
from tests.support.keys import WatchedStore, eventually, tenant_of
from tests.support.stores import Driver, thread
from tests.support.worker import tally

EVERYWHERE = pytest.mark.stores(
    "memory", "memory-async", "sqlite", "sqlite-async", "postgres", "postgres-async", "mongodb"
)


@pytest.fixture
def key_store():
    return WatchedStore()


@pytest.fixture
def tenants(keys, key_store):
    """Makes the provider of another worker."""
    return lambda: TenantKeys(keys, key_store, tenant_of)


@pytest.fixture
def worker(store, tenants):
    return lambda build=tally, keys=None: protect(build(store.saver()), keys=keys or tenants())


@pytest.fixture
def call(store):
    def call(graph, thread_id, tenant=None):
        driver = Driver(graph, store, thread_id)
        driver.config = thread(thread_id, **({"tenant": tenant} if tenant else {}))
        return driver

    return call


def one_node(node, saver, cache=None):
    builder = StateGraph(Tally).add_node("node", node, cache_policy=cache and CachePolicy())
    return builder.add_edge(START, "node").compile(saver, cache=cache)


def listed(graph, tenant):
    config = {"configurable": {"tenant": tenant}} if tenant else None
    return {found.config["configurable"]["thread_id"] for found in graph.checkpointer.list(config)}


@EVERYWHERE
def test_a_guessed_thread_id_opens_nothing(store, worker, call):
    first = worker()
    call(first, "t", "a").invoke({"turns": ["secret"]})
    oldest, before = call(first, "t", "a").history()[-1].config["configurable"], store.snapshot()
    for graph in first, worker():
        intruder = call(graph, "t", "b")
        for attempt in (
            lambda d: d.state(),
            lambda d: d.state({"configurable": oldest | {"tenant": "b"}}),
            lambda d: d.invoke({"turns": ["mine"]}),
            lambda d: d.invoke(None),
            lambda d: d.update({"turns": ["mine"]}),
        ):
            with pytest.raises(SealpointError, match="tenant"):
                attempt(intruder)
        assert intruder.history() == []
    assert store.snapshot() == before


@EVERYWHERE
def test_a_call_with_no_tenant_continues_a_thread_and_begins_none(store, worker, tenants, call):
    call(worker(), "t", "a").invoke({"turns": ["1"]})
    assert call(worker(), "t").invoke({"turns": ["2"]})["turns"] == [*"1ab2ab"]
    call(worker(), "t").update({"turns": ["3"]})
    assert call(worker(), "t", "a").state().values["turns"] == [*"1ab2ab3"]
    with pytest.raises(ConfigError, match="tenant"):
        call(worker(), "new").invoke({"turns": ["1"]})
    assert listed(worker(), None) == {"t"}
    assert call(worker(), "new").state().values == {}
    tenants().erase("a")
    with pytest.raises(UnknownKeyError, match="erased"):
        call(worker(), "t").state()


@EVERYWHERE
def test_a_subgraph_belongs_to_its_threads_tenant(worker, tenants, call):
    def nested(saver):
        return one_node(one_node(lambda state: {"padding": interrupt("?")}, None), saver)

    call(worker(nested), "t", "a").invoke({"turns": []})
    inner = call(worker(nested), "t", "a").state(subgraphs=True).tasks[0].state.config
    as_b = {"configurable": inner["configurable"] | {"tenant": "b"}}
    with pytest.raises(SealpointError, match="tenant"):
        call(worker(nested), "t").state(as_b)
    with pytest.raises(SealpointError, match="tenant"):
        call(worker(nested), "t", "b").invoke(Command(resume="no"))
    assert call(worker(nested), "t").invoke(Command(resume="yes"))["padding"] == "yes"
    tenants().erase("a")
    with pytest.raises(UnknownKeyError, match="erased"):
        call(worker(nested), "t").state(inner)


@pytest.mark.stores("memory", "sqlite", "postgres")
def test_another_namespace_is_no_way_into_a_thread(store, worker, call):
    call(worker(), "t", "a").invoke({"turns": ["1"]})
    stored, before = worker().checkpointer.get_tuple(thread("t")), store.snapshot()
    config = thread("t", tenant="b", checkpoint_ns="other", checkpoint_id=stored.checkpoint["id"])
    with pytest.raises(SealpointError, match="tenant"):
        worker().checkpointer.put(config, stored.checkpoint, stored.metadata, {})
    with pytest.raises(SealpointError, match="tenant"):
        worker().checkpointer.put_writes(config, [("turns", ["mine"])], "task")
    assert store.snapshot() == before


@pytest.mark.stores("memory", "memory-async")
def test_a_node_cache_serves_one_tenant_and_is_erased_with_it(tenants, worker, call, caplog):
    ran, cache = [], InMemoryCache()

    def node(state, config):
        ran.append(tenant_of(config))
        return {"padding": f"for {ran[-1]}"}

    def ask(thread_id, tenant):
        graph = worker(lambda saver: one_node(node, saver, cache))
        return call(graph, thread_id, tenant).invoke({"turns": ["same"]})["padding"]

    assert [ask("1", "a"), ask("2", "a"), ask("3", "b"), ask("4", "b")] == [
        *["for a"] * 2,
        *["for b"] * 2,
    ]
    assert ran == ["a", "b"]
    tenants().erase("b")
    assert ask("5", "b") == "for b"
    assert ran == ["a", "b", "b"]
    assert "unknown key" not in caplog.text
    assert [ask("6", "b"), ask("7", "b")] == ["for b"] * 2
    assert len(ran) <= 4  # The first may have ended before the tenant had its new key.


@pytest.mark.stores("memory", "memory-async")
@pytest.mark.parametrize("erased_by", ["this worker", "another"])
def test_a_run_in_flight_caches_nothing_under_a_new_key(
    key_store, worker, tenants, call, clock, erased_by
):
    provider, cache = tenants(), InMemoryCache()

    def erase(state):
        (provider if erased_by == "this worker" else tenants()).erase("a")
        clock.sleep(0 if erased_by == "this worker" else 31)
        return {"padding": "secret"}

    # A new thread's first write, if it came late, would itself give the tenant a new key.
    call(worker(lambda saver: one_node(lambda _: None, saver)), "t", "a").invoke({"turns": []})
    driver = call(worker(lambda saver: one_node(erase, saver, cache), provider), "t", "a")
    driver._durability = "sync"
    with pytest.raises(UnknownKeyError, match="erased"):
        driver.invoke({"turns": []})
    assert key_store.search(("sealpoint", "keys")) == []
    assert not any(cache._cache.values())


@pytest.mark.stores("sqlite", "postgres")
def test_workers_that_race_on_a_new_tenant_lose_nothing(worker, keys, key_store, call):
    graphs, together, waited = [worker() for _ in range(4)], threading.Barrier(4), set()

    def hold_each_workers_first_write(operations):
        is_key = getattr(operations[0], "namespace", None) == ("sealpoint", "keys")
        if is_key and hasattr(operations[0], "value") and len(waited) < 4:
            waited.add(threading.current_thread())
            together.wait(60)

    TenantKeys(keys, key_store, tenant_of).is_gone("a")  # The store is probed once.
    key_store.before = hold_each_workers_first_write
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: call(graphs[n], str(n), "a").invoke({"turns": ["1"]}), range(4)))
    assert len(key_store.search(("sealpoint", "keys"))) == 4
    for graph in graphs:
        for name in "0123":
            call(graph, name, "a").invoke({"turns": ["2"]})
    for name in "0123":
        assert call(worker(), name, "a").state().values["turns"] == [*"1ab", *"2ab" * 4]


@pytest.mark.stores("sqlite", "postgres")
def test_tenants_that_race_on_a_new_thread_never_see_each_others_data(worker, call):
    together = threading.Barrier(2)

    def run(tenant):
        def node(state):
            with suppress(threading.BrokenBarrierError):
                together.wait(60)

        try:
            call(worker(lambda saver: one_node(node, saver)), "t", tenant).invoke(
                {"turns": [tenant]}
            )
        except SealpointError:
            together.abort()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, "ab"))
    seen = {}
    for tenant in "ab":
        history = call(worker(), "t", tenant).history()
        seen[tenant] = {turn for state in history for turn in state.values.get("turns", ())}
        assert seen[tenant] <= {tenant}
    assert any(seen.values())


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_a_restored_backup_gives_back_only_the_tenants_that_were_not_erased(
    store, worker, tenants, call, caplog
):
    for name in "abc":
        call(worker(), name, name).invoke({"turns": [name]})
    backup = store.snapshot()
    assert {name: listed(worker(), name) for name in "abc"} == {name: {name} for name in "abc"}
    tenants().erase("b")
    worker().checkpointer.delete_thread("b")
    assert store.snapshot() != backup
    store.restore(backup)
    for name in "ac":
        assert call(worker(), name, name).invoke({"turns": ["2"]})["turns"] == [name, *"ab2ab"]
        assert listed(worker(), name) == {name}
    assert listed(worker(), None) == {"a", "c"}
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    for tenant in "b", None:
        with pytest.raises(UnknownKeyError) as caught:
            call(worker(), "b", tenant).state()
        assert (caught.value.erased, "forged" in str(caught.value)) == (True, False)
    assert call(worker(), "again", "b").invoke({"turns": ["back"]})["turns"] == ["back", *"ab"]


@pytest.mark.stores("sqlite", "sqlite-async")
@pytest.mark.parametrize("compact", [False, True])
def test_a_running_worker_forgets_an_erased_tenant(store, tenants, call, clock, compact):
    provider = tenants()
    graph = protect(tally(store.saver()), keys=provider, compact=compact, witness=InMemoryStore())
    call(graph, "t", "a").invoke({"turns": ["long" * 1000] * 9})
    call(graph, "t", "a").state()
    key = weakref.ref(provider.writing_key("a"))
    tenants().erase("a")
    clock.sleep(45)
    eventually(lambda: gc.collect() >= 0 and key() is None)
    with pytest.raises(UnknownKeyError, match="erased"):
        call(graph, "t", "a").invoke({"turns": ["2"]})
    graph.checkpointer.delete_thread("t")
    assert call(graph, "t", "a").invoke({"turns": ["3"]})["turns"] == [*"3ab"]


@pytest.mark.stores("sqlite", "sqlite-async")
@pytest.mark.parametrize("erased_by", ["this worker", "another"])
def test_a_run_in_flight_does_not_carry_erased_state_to_a_new_key(
    key_store, worker, tenants, call, clock, erased_by
):
    provider = tenants()

    def erase(state):
        (provider if erased_by == "this worker" else tenants()).erase("a")
        clock.sleep(0 if erased_by == "this worker" else 31)
        return {"padding": "secret"}

    call(worker(lambda saver: one_node(lambda _: None, saver)), "t", "a").invoke({"turns": []})
    driver = call(worker(lambda saver: one_node(erase, saver), provider), "t", "a")
    driver._durability = "sync"
    with pytest.raises(UnknownKeyError, match="erased"):
        driver.invoke({"turns": ["secret"]})
    with pytest.raises(UnknownKeyError, match="erased"):
        call(worker(), "t", "a").state()
    assert key_store.search(("sealpoint", "keys")) == []


@pytest.mark.stores("memory")
def test_an_async_run_never_waits_for_the_key_store_on_its_loop(worker, key_store):
    async def run():
        for tenant in "a", None:
            graph = worker(lambda saver: one_node(lambda state: None, saver, InMemoryCache()))
            await graph.ainvoke({"turns": ["1"]}, thread("t", tenant=tenant))
        assert [state async for state in worker().aget_state_history(thread("t", tenant="a"))]

    asyncio.run(run())
    assert key_store.calls
    assert threading.current_thread() not in key_store.calls


@pytest.mark.stores("sqlite")
def test_threads_that_the_root_sealed_go_on(keys, key_store, worker, tenants, call):
    for name, tenant in ("named", "a"), ("nameless", None):
        call(worker(keys=keys), name, tenant).invoke({"turns": ["1"]})
        assert call(worker(), name).invoke({"turns": ["2"]})["turns"] == [*"1ab2ab"]
    with pytest.raises(ConfigError, match="another tenant"):
        call(worker(), "named", "b").state()
    with pytest.raises(UnknownKeyError, match="tenant's key"):
        call(worker(keys=keys), "named").state()
    assert call(worker(keys=keys), "nameless").state().values["turns"] == [*"1ab2ab"]
    strict = TenantKeys(keys, key_store, lambda config: config["configurable"]["tenant"])
    call(worker(keys=strict), "nameless", "b").invoke({"turns": ["3"]})
    with pytest.raises(ConfigError, match="another tenant"):
        call(worker(), "nameless", "a").state()


def test_the_first_answer_takes_a_thread_that_names_no_tenant(keys, worker, call):
    def build(saver):
        return one_node(lambda _: {"turns": [interrupt(1), interrupt(2)]}, saver)

    call(worker(build, keys), "t").invoke({"turns": []})
    call(worker(build), "t", "b").invoke(Command(resume="b's answer"))
    with pytest.raises(ConfigError, match="another tenant"):
        call(worker(build), "t", "c").invoke(Command(resume="c's answer"))
    done = call(worker(build), "t", "b").invoke(Command(resume="more"))
    assert done["turns"] == ["b's answer", "more"]


@pytest.mark.parametrize("was_stored", [True, False])
def test_a_worker_that_remembers_a_deleted_thread_does_not_take_it_back(worker, call, was_stored):
    first = call(worker(), "t", "a")
    first.invoke({"turns": ["1"]})
    old = first.state().config["configurable"]["checkpoint_id"] if was_stored else "1f0"
    worker().checkpointer.delete_thread("t")
    theirs = call(worker(), "t", "b").invoke({"turns": ["2"]})
    with pytest.raises(ConfigError, match="another tenant"):
        first.graph.invoke({"turns": ["3"]}, thread("t", tenant="a", checkpoint_id=old))
    assert call(worker(), "t", "b").state().values == theirs
