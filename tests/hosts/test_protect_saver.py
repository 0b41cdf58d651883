"""What `protect_saver` takes, and the classes of a file that a server runs under another name."""

import asyncio
import importlib
import inspect
import sys
import threading
import types

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    InexactValueWarning,
    SealedSaver,
    SealedStore,
    UnlistedTypeWarning,
    protect,
    protect_saver,
)

from tests.hosts.graphs import Desk, Order, desk, log
from tests.hosts.server import run_file, served
from tests.support.graphs import Canary, holding, pausing
from tests.support.stores import thread

AGENT = """
import dataclasses
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict

from tests.support.releases import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

@dataclasses.dataclass
class Order:
    item: str

@dataclasses.dataclass
class Undeclared:
    pass

def extend(orders, batches):
    return [*orders, *(order for batch in batches for order in batch)]

class State(TypedDict, total=False):
    order: Order
    orders: Annotated[list[Order], DeltaChannel(extend)]
    other: Any

def wait(state):
    interrupt("Ship it?")

builder = StateGraph(State).add_node(wait).add_edge(START, "wait")
graph = builder.compile()

def make(config):
    return builder.compile()

@asynccontextmanager
async def opening():
    yield builder.compile()

def needing(config):
    return config["configurable"]["model"]
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Loads a graph of ./agent.py as the server does, and gives that run of the file."""
    (tmp_path / "agent.py").write_text(AGENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "langgraph_api.graph", registry := types.ModuleType("graph"))
    registry.GRAPHS = {}
    monkeypatch.delitem(sys.modules, "agent", raising=False)

    def serve(graph_id="agent", attribute="graph"):
        module = run_file("./agent.py", "__agent")
        registry.GRAPHS[graph_id] = getattr(module, attribute)
        return module

    yield serve
    for name in ("agent", "__agent"):
        sys.modules.pop(name, None)


def run(graph, saver, value, **configurable):
    return asyncio.run(served(graph, saver).ainvoke(value, thread(**configurable)))


def state(graph, saver, thread_id="t"):
    return asyncio.run(served(graph, saver).aget_state(thread(thread_id))).values


FORMS = {
    "a path": lambda: ["./agent.py:graph"],
    "one path": lambda: "./agent.py:builder",
    "a module": lambda: ("agent:graph",),
    "langgraph.json": lambda: {"a": "./agent.py:graph", "b": {"path": "./agent.py:make"}},
    "a named factory": lambda: ["./agent.py:make"],
    "an async factory": lambda: ["./agent.py:opening"],
    "an imported graph": lambda: importlib.import_module("agent").graph,
    "an imported builder": lambda: {"a": importlib.import_module("agent").builder},
    "an imported factory": lambda: [importlib.import_module("agent").make],
    "the saver's own file": lambda: iter([run_file("./agent.py", "__agent").graph]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_load_gives_the_classes_of_the_running_graph(form, is_sealed, serve, keys):
    storage = InMemorySaver()
    for has_restarted in (False, True):
        saver = protect_saver(storage, form(), keys=keys if is_sealed else None)
        agent = serve()
        values = {"order": agent.Order("tea"), "orders": [agent.Order("cake")]}
        if not has_restarted:
            run(agent.graph, saver, values)
        assert state(agent.graph, saver) == values
        sys.modules.pop("agent", None)


def test_a_path_does_not_run_the_file_again(serve):
    saver, agent = protect_saver(InMemorySaver(), ["./agent.py:graph"]), serve()
    run(agent.graph, saver, {"order": agent.Order("tea")})
    assert "agent" not in sys.modules
    assert saver.serde.loads_typed(saver.serde.dumps_typed(agent.Order("a"))) == agent.Order("a")


def test_a_graph_may_be_loaded_after_the_savers_first_use(serve):
    saver = protect_saver(InMemorySaver(), ["./agent.py:graph"])
    assert saver.get_tuple(thread()) is None
    agent = serve()
    both = {"order": agent.Order("tea"), "other": sys.modules["agent"].Order("cake")}
    run(agent.graph, saver, both)
    assert state(agent.graph, saver) == {**both, "orders": []}


@pytest.mark.parametrize("attribute", ["graph", "make"])
def test_each_graph_of_one_file_gets_its_own_classes(attribute, serve, keys):
    storage = InMemorySaver()
    for has_restarted in (False, True):
        saver = protect_saver(
            storage, ["./agent.py:graph"], keys=keys, allow=["__agent:Undeclared"]
        )
        runs = {name: serve(name, attribute) for name in ("first", "second", "third")}
        for name, agent in runs.items():
            values = {"orders": [agent.Order(name)], "other": agent.Undeclared()}
            if not has_restarted:
                run(agent.graph, saver, values, thread_id=name, graph_id=name)
            assert state(agent.graph, saver, name) == values
            if has_restarted:
                resume = Command(resume="yes")
                assert run(agent.graph, saver, resume, thread_id=name, graph_id=name) == values


def test_allow_renames_and_upgrades_hold_for_the_servers_copy(serve):
    imported, storage = importlib.import_module("agent"), InMemorySaver()
    desk().compile(storage).invoke({"order": Order(("tea",))}, thread())
    saver = protect_saver(
        storage,
        ["./agent.py:graph"],
        allow=["agent:Undeclared"],
        renames={Order: imported.Order},
        upgrades={imported.Order: lambda old: {"item": old["items"][0]} if "items" in old else old},
    )
    agent = serve()
    assert saver.get(thread())["channel_values"]["order"] == agent.Order("tea")
    run(agent.graph, saver, {"other": agent.Undeclared()}, thread_id="new")
    assert state(agent.graph, saver, "new")["other"] == agent.Undeclared()


def test_an_undeclared_class_warns_and_is_blocked(serve):
    saver, agent = protect_saver(InMemorySaver(), ["./agent.py:graph"]), serve()
    with pytest.warns(UnlistedTypeWarning, match="__agent:Undeclared"):
        run(agent.graph, saver, {"other": agent.Undeclared()})
    with pytest.raises(BlockedTypeError, match="__agent:Undeclared"):
        state(agent.graph, saver)


@pytest.mark.parametrize(
    ("graphs", "cause"),
    [
        (["./missing.py:graph"], "no file at"),
        (["missing.module:graph"], "no module"),
        (["./agent.py"], "does not name a graph"),
        ([InMemorySaver()], "InMemorySaver, which is not a graph"),
        ({"a": {"description": "no path"}}, "not a graph"),
        (None, "not a graph"),
    ],
)
def test_most_mistakes_show_at_once(graphs, cause, serve):
    with pytest.raises(ConfigError, match=cause):
        protect_saver(InMemorySaver(), graphs)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("grph", "has no 'grph'"), ("Order", "not a graph"), ("needing", "with an empty config")],
)
def test_a_name_that_gives_no_graph_fails_every_call(name, cause, serve):
    saver, agent = protect_saver(storage := InMemorySaver(), [f"./agent.py:{name}"]), serve()
    for _ in range(2):
        with pytest.raises(ConfigError, match=cause):
            run(agent.graph, saver, {})
    assert not storage.storage


def test_it_takes_the_options_of_protect(keys):
    parameters = inspect.signature(protect).parameters
    defaults = {n: p.default for n, p in parameters.items() if n not in ("graph", "hosted")}
    assert isinstance(protect_saver(InMemorySaver(), [], **defaults | {"keys": keys}), SealedSaver)
    for wrong in ({"mode": "on"}, {"compact": True}, {"allow": ["os:Missing"]}, {"keys": "k"}):
        with pytest.raises(ConfigError):
            protect_saver(InMemorySaver(), [desk()], **wrong)
    for unknown in ("hosted", "key"):
        with pytest.raises(TypeError, match=unknown):
            protect_saver(InMemorySaver(), [desk()], **{unknown: True})
    with pytest.raises(ConfigError, match="saver first"):
        protect_saver(desk(), [InMemorySaver()])


def test_it_allows_what_any_graph_declares_and_no_more():
    storage = InMemorySaver()
    saver = protect_saver(storage, [log(), desk().compile().with_retry()])
    desk().compile(saver).invoke({"order": Order(())}, thread())
    assert desk().compile(saver).get_state(thread()).values == {"order": Order(())}
    desk().compile(storage).invoke({"other": Canary()}, thread("planted"))
    with pytest.raises(BlockedTypeError):
        saver.get_tuple(thread("planted"))


def test_a_builder_needs_no_edges():
    graph = desk().compile(protect_saver(InMemorySaver(), StateGraph(Desk)))
    graph.invoke({"order": Order(())}, thread())
    assert graph.get_state(thread()).values == {"order": Order(())}


def test_a_channel_that_is_declared_a_list_stays_one():
    graph = pausing(None, holding(list[int]))
    saver = protect_saver(InMemorySaver(), [lambda: graph.builder])
    with pytest.warns(InexactValueWarning):
        run(graph, saver, {"value": (1, 2)})
    assert state(graph, saver) == {"value": [1, 2]}


@pytest.mark.parametrize("first", ["read", "write"])
def test_graphs_are_loaded_once_and_off_the_event_loop(first):
    threads = []
    saver = protect_saver(InMemorySaver(), lambda: threads.append(threading.get_ident()) or desk())
    if first == "write":
        asyncio.run(saver.aput_writes(thread(checkpoint_ns="", checkpoint_id="1"), [("a", 1)], "t"))
    run(desk().compile(), saver, {})
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


def test_it_says_once_that_a_node_cache_is_beyond_it(caplog, keys):
    graph = desk().compile(cache=InMemoryCache())
    for given, notices in ((graph, 1), (protect(graph, hosted=True, keys=keys), 0)):
        caplog.clear()
        run(given, protect_saver(InMemorySaver(), [given], keys=keys), {})
        assert len([text for text in caplog.messages if "node cache" in text]) == notices


@pytest.mark.parametrize("is_sealed", [False, True])
def test_it_conforms(is_sealed, keys):
    @checkpointer_test(name="served")
    async def make():
        yield protect_saver(InMemorySaver(), [], keys=keys if is_sealed else None)

    assert asyncio.run(validate(make)).passed_all()


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_listed_graph_may_be_given_the_saver(is_sealed, keys):
    graphs = [pausing(None, holding(Canary)), pausing(None)]
    saver = protect_saver(InMemorySaver(), graphs, keys=keys if is_sealed else None)
    for graph in graphs:
        graph.checkpointer = saver
    graphs[0].invoke({"value": Canary("a")}, thread())
    assert graphs[0].get_state(thread()).values == {"value": Canary("a")}


@pytest.mark.parametrize("is_listed_with_it", [False, True])
@pytest.mark.parametrize("is_sealed", [False, True])
def test_it_says_once_that_a_long_term_store_is_plain(is_sealed, is_listed_with_it, keys, caplog):
    store = SealedStore(InMemoryStore(), keys) if is_sealed else InMemoryStore()
    listed = pausing(None, store=store if is_listed_with_it else None)
    saver = protect_saver(InMemorySaver(), [listed], keys=keys)
    pausing(saver, store=None if is_listed_with_it else store).invoke({}, thread())
    assert ["SealedStore" in text for text in caplog.messages] == [True] * (not is_sealed)
