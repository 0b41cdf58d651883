"""`protect` uses the application's own saver as it is at each moment, and leaves it unchanged."""

import copy
import dataclasses
import functools
import gc
import pickle
import sqlite3
from collections import deque, namedtuple
from types import MethodType, SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.checkpoint.sqlite import SqliteSaver

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    JsonPlusSerializer,
    SealedSaver,
    UnsealedError,
    protect,
)

from tests.support.graphs import Canary, pausing
from tests.support.own_savers import Forwarding, Homemade, Routing, Slotted, Tracing
from tests.support.stores import thread

REFUSED = (BlockedTypeError, UnsealedError)


@pytest.fixture(params=["keyless", "sealed"])
def guard(request, keys):
    return lambda saver: protect(pausing(saver), keys=keys if request.param == "sealed" else None)


def planted(saver):
    pausing(saver).invoke({"value": Canary()}, thread())
    Canary.built.clear()
    return saver


def round_trips(graph, **configurable):
    graph.invoke({"value": ["CANARY"]}, thread("new", **configurable))
    return graph.get_state(thread("new", **configurable)).values == {"value": ["CANARY"]}


def cipher(letter=b"k"):
    return EncryptedSerializer.from_pycryptodome_aes(key=letter * 16)


def in_a_closure(method):
    return lambda *arguments, **options: method(*arguments, **options)


def decorated(method):
    return functools.wraps(method)(in_a_closure(method))


@pytest.mark.parametrize("wrap", [functools.partial, in_a_closure, decorated])
@pytest.mark.parametrize("name", ["get_tuple", "_load_blobs"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("around", [lambda saver: saver, Forwarding], ids=["bare", "inside"])
def test_a_method_wrapped_on_the_instance_is_refused(guard, wrap, name, when, around):
    saver = planted(InMemorySaver())
    graph = guard(around(saver)) if when == "after" else None
    setattr(saver, name, wrap(getattr(saver, name)))
    with pytest.raises(ConfigError, match=f"`{name}` was wrapped"):
        (graph or guard(around(saver))).get_state(thread())
    assert not Canary.built


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_method_bound_on_the_instance_is_covered(guard, when):
    def counted(self, config):
        calls.append(config)
        return InMemorySaver.get_tuple(self, config)

    saver, calls = planted(InMemorySaver()), []
    graph = guard(saver) if when == "after" else None
    saver.get_tuple = MethodType(counted, saver)
    with pytest.raises(REFUSED):
        (graph or guard(saver)).get_state(thread())
    assert (bool(calls), Canary.built) == (True, [])


def test_a_method_may_be_wrapped_on_the_protected_saver_or_on_the_class(guard, monkeypatch):
    graph, calls = guard(planted(InMemorySaver())), []
    graph.checkpointer.get_tuple = decorated(graph.checkpointer.get_tuple)
    stock = InMemorySaver.get_tuple
    monkeypatch.setattr(InMemorySaver, "get_tuple", lambda *a: calls.append(a) or stock(*a))
    with pytest.raises(REFUSED):
        graph.get_state(thread())
    assert (bool(calls), Canary.built) == (True, [])


def test_a_harmless_method_may_be_wrapped(guard):
    saver = InMemorySaver()
    saver.delete_thread = decorated(saver.delete_thread)
    assert round_trips(guard(saver))


@pytest.mark.parametrize("cls", [Tracing, type("Counting", (Tracing,), {"__slots__": ("calls",)})])
def test_counters_are_shared_both_ways(guard, cls):
    saver = cls(InMemorySaver())
    saver.calls = 0
    graph = guard(saver)
    graph.get_state(thread())
    assert saver.calls == graph.checkpointer.calls == 1
    saver.calls = 10
    graph.get_state(thread())
    assert saver.calls == 11


def test_a_saver_may_reconnect_or_be_reconnected(guard, tmp_path):
    def connect():
        return sqlite3.connect(tmp_path / "store", check_same_thread=False)

    class Reconnecting(SqliteSaver):
        def get_tuple(self, config):
            self.conn.close()
            self.conn = connect()
            return super().get_tuple(config)

    for saver in SqliteSaver(connect()), Reconnecting(connect()):
        graph = guard(saver)
        assert round_trips(graph)
        saver.conn.close()
        saver.conn = connect()
        assert round_trips(graph)
        assert saver.conn.execute("SELECT count(*) FROM checkpoints").fetchone()[0]
        saver.conn.close()


@pytest.mark.parametrize("change", ["attribute", "entry", "new attribute", "first entry"])
def test_a_saver_that_a_wrapper_gets_later_is_covered(guard, change):
    class Failover(Routing):
        spare = None

        def pick(self, config):
            return self.spare or next(iter(self.pool.values()), None) or super().pick(config)

    wrapper, late = Failover(main=InMemorySaver()), planted(InMemorySaver())
    wrapper.pool = {}
    graph = guard(wrapper)
    graph.get_state(thread())
    {
        "attribute": lambda: setattr(wrapper, "inner", {"main": late}),
        "entry": lambda: wrapper.inner.update(main=late),
        "new attribute": lambda: setattr(wrapper, "spare", late),
        "first entry": lambda: wrapper.pool.update(one=late),
    }[change]()
    with pytest.raises(REFUSED):
        graph.get_state(thread())
    assert not Canary.built
    assert round_trips(graph)


@dataclasses.dataclass(frozen=True, slots=True)
class Shard:
    saver: object


Pair = namedtuple("Pair", "first second")
HOLDERS = {
    "list": (lambda saver: [saver], lambda holder: (holder + [])[-1:][0]),  # noqa: RUF005
    "dict": (lambda saver: {"a": saver}, lambda holder: holder.get("b") or holder.copy()["a"]),
    "named tuple": (lambda saver: Pair(None, saver), lambda holder: holder.second),
    "set": (lambda saver: {saver}, lambda holder: next(iter(holder))),
    "deque": (lambda saver: deque([saver]), lambda holder: holder.rotate() or holder[0]),
    "dict of lists": (lambda saver: {"a": [saver]}, lambda holder: holder["a"][0]),
    "list of helpers": (lambda saver: [Shard(saver)], lambda holder: holder[0].saver),
    "helpers": (lambda saver: SimpleNamespace(a=Shard(saver)), lambda holder: holder.a.saver),
    "method": (lambda saver: saver.get_tuple, lambda holder: holder.__self__),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_saver_is_found_however_a_wrapper_holds_it(guard, holder):
    hold, find = HOLDERS[holder]

    class Holding(Forwarding):
        def pick(self, config):
            return find(self.inner)

    graph = guard(Holding(hold(planted(InMemorySaver()))))
    with pytest.raises(REFUSED):
        graph.get_state(thread())
    assert not Canary.built
    assert round_trips(graph)


def test_a_saver_that_cannot_be_found_is_refused_and_keeps_no_trace(guard):
    saver = planted(Homemade())
    before = dict(saver.rows)
    hidden = type("Hidden", (Forwarding,), {"pick": lambda self, config: saver})(None)
    with pytest.raises(ConfigError, match="hold its savers in attributes"):
        guard(hidden).get_state(thread())
    assert (saver.rows, Canary.built) == (before, [])


def test_a_saver_that_reads_past_its_serializer_is_refused(guard):
    class OwnReads(Homemade):
        def _tuple(self, *address):
            return Homemade(self.rows)._tuple(*address)

    pausing(saver := OwnReads()).invoke({"value": {1, 2}}, thread())
    with pytest.raises(ConfigError, match=r"self\.serde"):
        guard(saver).get_state(thread())


def test_a_subclass_sees_the_callers_config_and_needs_no_task_path(guard):
    class Routed(InMemorySaver):
        def put_writes(self, config, writes, task_id):
            seen.add(config["configurable"]["tenant"])
            return super().put_writes(config, writes, task_id)

    seen = set()
    assert round_trips(guard(Routed()), tenant="acme")
    assert seen == {"acme"}


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_each_saver_keeps_its_own_cipher_at_any_depth(depth, keys):
    savers = {"eu": Homemade(serde=cipher(b"e")), "us": Homemade(serde=cipher(b"u"))}
    wrapper = functools.reduce(lambda inner, _: Slotted(inner), range(depth), Routing(**savers))
    for region, saver in savers.items():
        assert round_trips(protect(pausing(wrapper)), region=region)
        assert "CANARY" not in repr(saver.rows)
        assert pausing(saver).get_state(thread("new")).values == {"value": ["CANARY"]}
        adopting = protect(pausing(wrapper), keys=keys, accept_unsealed=True)
        assert adopting.get_state(thread("new", region=region)).values == {"value": ["CANARY"]}


def test_a_serializer_that_is_replaced_later_is_covered(guard):
    graph = guard(saver := planted(InMemorySaver()))
    saver.serde = Stock()
    with pytest.raises(REFUSED):
        graph.get_state(thread())
    assert not Canary.built


@pytest.mark.parametrize("cls", [InMemorySaver, Homemade])
def test_a_wrapper_around_a_sealed_saver_stays_sealed(keys, cls):
    saver = cls()
    assert round_trips(protect(pausing(Forwarding(SealedSaver(saver, keys)))))
    assert "CANARY" not in repr(vars(saver))
    assert protect(pausing(saver), keys=keys).get_state(thread("new")).values["value"] == ["CANARY"]


def test_the_original_is_left_as_it_was(guard):
    class Closing(Homemade):
        def __del__(self):
            closed.append(True)

    closed, inner = [], planted(Closing())
    wrapper = Routing(main=inner)
    before = [dict(vars(each)) for each in (wrapper, inner, inner.packer)]
    assert round_trips(guard(wrapper))
    gc.collect()
    assert [vars(each) for each in (wrapper, inner, inner.packer)] == before
    assert (type(inner), closed) == (Closing, [])
    assert pausing(wrapper).get_state(thread()).values == {"value": Canary()}


@pytest.mark.parametrize("make", [copy.copy, copy.deepcopy])
def test_a_copy_of_the_saver_or_the_graph_is_protected(guard, make):
    graph = guard(Slotted(planted(Homemade())))
    for twin in make(graph).checkpointer, make(graph.checkpointer):
        with pytest.raises(REFUSED):
            twin.get_tuple(thread())
    assert not Canary.built
    assert round_trips(graph.copy({"checkpointer": make(graph.checkpointer)}))


def test_a_deep_copy_has_a_store_of_its_own(guard):
    graph = guard(saver := Homemade())
    assert round_trips(graph.copy({"checkpointer": copy.deepcopy(graph.checkpointer)}))
    assert not saver.rows


def test_a_pickled_saver_is_protected():
    wrapper = Slotted(Homemade(planted(Homemade()).rows, JsonPlusSerializer()))
    wrapper.serde = wrapper.inner.serde  # LangGraph's own cannot be pickled.
    saver = protect(pausing(wrapper)).checkpointer
    with pytest.raises(BlockedTypeError):
        pickle.loads(pickle.dumps(saver)).get_tuple(thread())
    assert not Canary.built
