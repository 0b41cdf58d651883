"""A node cache that reaches a protected graph from outside gets the allowlist and the seal."""

import asyncio
import copy
import gc
import weakref

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy

from sealpoint import BlockedTypeError, ConfigError, protect

from tests.hosts.graphs import SECRET
from tests.support.graphs import Anything, Canary
from tests.support.releases import with_configurable
from tests.support.stores import thread


def single(node, **options):
    return StateGraph(Anything).add_node("only", node, **options).add_edge(START, "only")


def caching(make):
    return single(lambda _: {"value": make()}, cache_policy=CachePolicy())


def calling(child):
    return single(lambda state: child.invoke(state))


def workflow(make, saver):
    @task(cache_policy=CachePolicy())
    def made():
        return make()

    @entrypoint(checkpointer=saver)
    def main(_):
        return {"value": made().result()}

    return main


SHAPES = {
    "root": lambda make, saver: caching(make).compile(saver),
    "node": lambda make, saver: single(caching(make).compile()).compile(saver),
    "called": lambda make, saver: calling(caching(make).compile()).compile(saver),
    "called by a node's graph": lambda make, saver: single(
        calling(caching(make).compile()).compile()
    ).compile(saver),
    "task": workflow,
}
LENDING = {
    "config": lambda graph, cache: (graph, {"__pregel_cache": cache}),
    "with_config": lambda graph, cache: (
        with_configurable(graph, __pregel_cache=cache),
        {},
    ),
    "config of a copy": lambda graph, cache: (graph.copy(), {"__pregel_cache": cache}),
    "config of copy.copy": lambda graph, cache: (copy.copy(graph), {"__pregel_cache": cache}),
}
RUNNING = {
    "sync": lambda graph, config: graph.invoke({}, config),
    "async": lambda graph, config: asyncio.run(graph.ainvoke({}, config)),
}


@pytest.fixture(params=SHAPES.values(), ids=SHAPES)
def shape(request):
    return request.param


@pytest.fixture(params=[(lend, run) for lend in LENDING for run in RUNNING], ids=" ".join)
def run_with(request):
    lend, run = request.param

    def run_with(cache, graph, thread_id):
        graph, lent = LENDING[lend](graph, cache)
        result = RUNNING[run](graph, config := thread(thread_id, **lent))
        assert config == thread(thread_id, **lent)  # The caller's config is not changed.
        return result

    return run_with


def stored_in(cache):
    return repr(cache._cache)


def test_a_lent_cache_is_sealed_and_still_hits(shape, run_with, keys):
    cache, calls = InMemoryCache(), []
    graph = protect(shape(lambda: calls.append(1) or SECRET, InMemorySaver()), keys=keys)
    assert [run_with(cache, graph, name)["value"] for name in "ab"] == [SECRET] * 2
    assert calls == [1]
    assert SECRET not in stored_in(cache)


def test_a_lent_cache_builds_no_planted_class(shape, run_with):
    cache, graph = InMemoryCache(), shape(Canary, InMemorySaver())
    run_with(cache, graph, "stock")
    Canary.built.clear()
    with pytest.raises(BlockedTypeError, match="node cache"):
        run_with(cache, protect(graph), "protected")
    assert not Canary.built


@pytest.mark.parametrize("hosted", [False, True])
def test_a_cache_in_a_copy_is_sealed(hosted, keys):
    graph = protect(caching(lambda: SECRET).compile(InMemorySaver()), keys=keys, hosted=hosted)
    twin = graph.copy({"cache": (cache := InMemoryCache())})
    twin.with_config(tags=["a"]).invoke({}, thread())
    assert any(cache._cache.values())
    assert SECRET not in stored_in(cache)
    assert graph.copy({"cache": cache}).cache is twin.cache


def test_a_cache_that_is_assigned_later_is_sealed(keys):
    graph = protect(caching(lambda: SECRET).compile(InMemorySaver()), keys=keys)
    graph.cache = cache = InMemoryCache()
    graph.invoke({}, thread())
    assert any(cache._cache.values())
    assert SECRET not in stored_in(cache)


def test_a_cache_that_cannot_be_covered_fails_the_run_and_not_the_copy():
    class Foreign:
        loads_typed = dumps_typed = None

    graph = protect(caching(lambda: SECRET).compile(), hosted=True)
    twin = graph.copy({"checkpointer": InMemorySaver(), "cache": InMemoryCache(serde=Foreign())})
    with pytest.raises(ConfigError, match="Foreign"):
        twin.invoke({}, thread())


def test_caches_that_were_lent_long_ago_are_freed():
    graph, lent = protect(caching(lambda: 1).compile(InMemorySaver())), weakref.WeakSet()
    for _ in range(50):
        lent.add(cache := InMemoryCache())
        graph.copy({"cache": cache})
    gc.collect()
    assert len(lent) <= 32
