"""A lent saver, a parent graph or a host never runs a graph under weaker settings than its own."""

import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    Keyring,
    LimitError,
    Limits,
    RollbackError,
    SealedSaver,
    TenantKeys,
    protect,
    protect_saver,
)
from sealpoint.wrappers.policy import protection_of

from tests.support.graphs import Anything, Canary, pausing
from tests.support.own_savers import Forwarding
from tests.support.releases import with_configurable
from tests.support.stores import thread

KEYS = Keyring.generate()
TENANTS = TenantKeys(KEYS, InMemoryStore(), lambda config: "acme")
WITNESS = InMemoryStore()
SEALED = {"keys": KEYS}
# What the error says, the graph's settings, and the weaker ones.
WEAKER = {
    "is not sealed": (SEALED, {}),
    "has other keys": (SEALED, {"keys": KEYS.add()}),
    "has no keys for each tenant": ({"keys": TENANTS}, SEALED),
    "has no witness": (SEALED | {"witness": WITNESS}, SEALED),
    "has another witness": (SEALED | {"witness": WITNESS}, SEALED | {"witness": InMemoryStore()}),
    "has accept_unsealed=True": (SEALED, SEALED | {"accept_unsealed": True}),
    "has seal_writes=False": (SEALED | {"accept_unsealed": True}, SEALED | {"seal_writes": False}),
    "has trust_sealed=True": (SEALED, SEALED | {"trust_sealed": True}),
    'has mode="report"': ({}, {"mode": "report"}),
    'has on_blocked="data"': ({}, {"on_blocked": "data"}),
    "has a higher Limits.max_depth": (
        {"limits": Limits(max_depth=50)},
        {"limits": Limits(max_depth=51)},
    ),
}


def parent_of(node, saver):
    return StateGraph(Anything).add_node("child", node).add_edge(START, "child").compile(saver)


def lender(saver, options):
    return protect(pausing(saver), **options).checkpointer


def assigned(graph, saver, options):
    graph.checkpointer = lender(saver, options)
    return graph


def calling(graph):
    return lambda state: graph.invoke(state)


WAYS = {
    "copy": lambda graph, saver, options: graph.copy({"checkpointer": lender(saver, options)}),
    "assigned": assigned,
    "config": lambda graph, saver, options: with_configurable(
        graph, __pregel_checkpointer=lender(saver, options)
    ),
    "host": lambda graph, saver, options: graph.copy(
        {"checkpointer": protect_saver(saver, [], **options)}
    ),
    "parent": lambda graph, saver, options: protect(parent_of(graph, saver), **options),
    "grandparent": lambda graph, saver, options: protect(
        parent_of(parent_of(graph.with_retry(stop_after_attempt=1), None), saver), **options
    ),
    "caller": lambda graph, saver, options: protect(parent_of(calling(graph), saver), **options),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("weakness", WEAKER)
def test_weaker_settings_are_refused_and_equal_ones_serve(way, weakness, request):
    strict, weaker = WEAKER[weakness]
    saver, config = InMemorySaver(), thread(request.node.name)
    with pytest.raises(ConfigError, match=weakness):
        WAYS[way](protect(pausing(InMemorySaver()), **strict), saver, weaker).invoke({}, config)
    assert way == "caller" or not saver.blobs
    graph = WAYS[way](protect(pausing(InMemorySaver()), **strict), saver, strict)
    graph.invoke({"value": 1}, again := thread(f"{request.node.name} again"))
    assert graph.invoke(None, again) == {"value": 1}
    assert again["configurable"]["thread_id"] in saver.storage


@pytest.mark.parametrize("way", WAYS)
def test_stricter_settings_and_keys_that_were_loaded_twice_serve(way, tmp_path):
    KEYS.save(tmp_path / "keys")
    graph = protect(pausing(InMemorySaver()), keys=KEYS, accept_unsealed=True, mode="report")
    stricter = {"keys": Keyring.load(tmp_path / "keys"), "witness": InMemoryStore()}
    graph = WAYS[way](graph, InMemorySaver(), stricter)
    graph.invoke({"value": 1}, thread())
    assert graph.invoke(None, thread()) == {"value": 1}
    assert stricter["witness"].list_namespaces()


@pytest.mark.parametrize("way", WAYS)
def test_a_saver_has_to_find_the_tenant_that_the_graphs_own_keys_do(way):
    def run_under(tenant):
        theirs = {"keys": TenantKeys(KEYS, InMemoryStore(), lambda config: tenant)}
        graph = WAYS[way](protect(pausing(InMemorySaver()), keys=TENANTS), InMemorySaver(), theirs)
        graph.invoke({"value": 1}, thread())
        return graph.invoke(None, thread())

    assert run_under("acme") == {"value": 1}
    with pytest.raises(ConfigError, match="names another tenant"):
        run_under("everyone")


def test_a_parent_that_is_protected_again_meets_what_its_subgraph_was_given():
    child = protect(pausing(InMemorySaver()), keys=KEYS, witness=(witness := InMemoryStore()))
    weak = protect(parent_of(child, InMemorySaver()), keys=KEYS)
    with pytest.raises(ConfigError, match="has no witness"):
        protect(weak, keys=KEYS).get_state(thread())
    assert protect(weak, keys=KEYS, witness=witness).get_state(thread()).values == {}


@pytest.mark.parametrize("way", ["copy", "assigned", "config"])
def test_a_lent_saver_brings_none_of_its_classes_limits_or_readable_keys(way):
    def borrowing(**options):
        return WAYS[way](protect(pausing(InMemorySaver()), keys=KEYS), saver, SEALED | options)

    saver = InMemorySaver()
    protect(pausing(saver), keys=KEYS, allow=[Canary]).invoke({"value": Canary()}, thread())
    Canary.built.clear()
    with pytest.raises(BlockedTypeError):
        borrowing(allow=[Canary]).invoke(None, thread())
    assert not Canary.built
    with pytest.raises(ConfigError, match="'user' readable"):
        borrowing(searchable=["user"]).invoke({}, thread("new"))
    with pytest.raises(LimitError):
        graph = borrowing(limits=Limits(max_pattern_length=20_000))
        graph.invoke({"value": re.compile("a" * 10_001)}, thread("long"))


@pytest.mark.parametrize("is_graph_weaker", [False, True])
@pytest.mark.parametrize("weakness", WEAKER)
def test_a_hosted_graph_and_its_host_get_the_stricter_setting_or_are_refused(
    weakness, is_graph_weaker
):
    strict, weaker = WEAKER[weakness]
    graphs, hosts = (weaker, strict) if is_graph_weaker else (strict, weaker)
    graph = protect(pausing(None), hosted=True, **graphs)
    graph = graph.copy({"checkpointer": protect_saver(InMemorySaver(), [], **hosts)})
    try:
        graph.get_state(thread("never used"))
    except ConfigError as error:
        assert weakness in str(error)
    else:
        required = protection_of(protect(pausing(InMemorySaver()), **strict))
        assert protection_of(graph.checkpointer).weaknesses(required) == []


@pytest.mark.parametrize("around", [lambda saver: saver, Forwarding], ids=["bare", "inside"])
@pytest.mark.parametrize("way", ["protect", "protect_saver"])
def test_sealing_a_sealed_saver_again_keeps_its_witness_and_its_tenants(way, around):
    def again(sealed):
        if way == "protect":
            return protect(pausing(around(sealed)), keys=KEYS)
        return pausing(protect_saver(around(sealed), [], keys=KEYS))

    sealed = SealedSaver(saver := InMemorySaver(), KEYS, witness=InMemoryStore())
    again(sealed).invoke({}, thread())
    saver.delete_thread(thread()["configurable"]["thread_id"])
    with pytest.raises(RollbackError):
        again(sealed).get_state(thread())
    with pytest.raises(ConfigError, match="no tenants"):
        again(SealedSaver(saver, TENANTS))
