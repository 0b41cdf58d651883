"""What sealpoint does not know of a saver passes through its wrapper, in both directions."""

import asyncio
import base64
import copy
import sqlite3
from unittest import mock

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    Keyring,
    SealedSaver,
    TamperError,
    TenantKeys,
    UnknownKeyError,
    protect,
    protect_saver,
)

from tests.support.graphs import Canary, pausing
from tests.support.own_savers import Forwarding, Homemade
from tests.support.stores import thread

SECRET = "card-4242"


@pytest.fixture(params=["keyless", "sealed", "served"])
def guard(request, keys):
    if request.param == "served":
        return lambda saver: pausing(protect_saver(saver, [], keys=keys))
    return lambda saver: protect(pausing(saver), keys=keys if request.param == "sealed" else None)


def sqlite(path=":memory:", cls=SqliteSaver, **options):
    return cls(sqlite3.connect(path, check_same_thread=False), **options)


def noting(name):
    def method(self, *args, hint=None, **kwargs):
        self.hints.append((name, hint))
        result = getattr(Homemade, name)(self, *args, **kwargs)
        return "done" if result is None and name != "get_tuple" else result

    async def amethod(self, *args, **kwargs):
        return getattr(self, name)(*args, **kwargs)

    return {name: method} | ({} if name == "list" else {f"a{name}": amethod})


CALLS = {
    "get_tuple": lambda row: [row.config],
    "list": lambda row: [thread()],
    "put": lambda row: [row.config, row.checkpoint | {"id": "z"}, row.metadata, {}],
    "put_writes": lambda row: [row.config, [("other", 1)], "task"],
    "prune": lambda row: [[thread()["configurable"]["thread_id"]]],
    "delete_for_runs": lambda row: [["run"]],
    "delete_thread": lambda row: ["t"],
}
Hinted = type("Hinted", (Homemade,), {k: v for name in CALLS for k, v in noting(name).items()})


async def awaited(result):
    return [row async for row in result] if hasattr(result, "__aiter__") else await result


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_an_argument_of_the_savers_own_reaches_it(guard, name, is_async):
    saver = Hinted()
    saver.hints = []
    graph = guard(saver)
    graph.invoke({"value": 1}, thread())
    arguments = CALLS[name](graph.checkpointer.get_tuple(thread()))
    result = getattr(graph.checkpointer, "a" * is_async + name)(*arguments, hint="passed")
    result = asyncio.run(awaited(result)) if is_async else list(result or "")
    assert (name, "passed") in saver.hints
    assert not name.startswith(("prune", "delete")) or "".join(result) == "done"


def test_an_argument_that_the_saver_lacks_is_a_type_error_and_changes_nothing(keys):
    graph = protect(pausing(sqlite()), keys=keys, witness=(witness := InMemoryStore()))
    graph.invoke({"value": 1}, thread())
    before = witness.search(("sealpoint",))
    with pytest.raises(TypeError, match="hint"):
        graph.checkpointer.delete_thread(thread()["configurable"]["thread_id"], hint=1)
    with pytest.raises(TypeError, match="hint"):
        list(graph.checkpointer.list(None, hint=1))
    assert witness.search(("sealpoint",)) == before


@pytest.mark.parametrize("copied", [lambda it: it, lambda it: it.copy(), copy.copy])
def test_a_saver_can_look_up_a_key_that_the_caller_passed(guard, copied):
    class Expiring(Homemade):
        def put(self, config, *rest):
            seen.append(copied(config["configurable"]).get("days"))
            return super().put(config, *rest)

    seen = []
    guard(Expiring()).invoke({"value": 1}, thread(days=5))
    assert seen[-2:] == [5, 5]


def test_a_key_that_the_saver_adds_to_its_configs_comes_back(guard):
    def stamped(config):
        return {"configurable": {**config["configurable"], "etag": "v1"}}

    class Stamping(Homemade):
        def put(self, *arguments):
            return stamped(super().put(*arguments))

        def _tuple(self, *where):
            row = super()._tuple(*where)
            return row._replace(config=stamped(row.config))

    graph = guard(Stamping())
    graph.invoke({"value": 1}, thread())
    configs = [graph.update_state(thread(), {"value": 2}), graph.get_state(thread()).config]
    configs += [row.config for row in graph.checkpointer.list(thread())]
    assert {config["configurable"].get("etag") for config in configs} == {"v1"}


@pytest.mark.parametrize("name", ["settings", "options", "serializer", "keys", "brand_new"])
def test_attributes_are_the_savers_in_both_directions(guard, name):
    saver = InMemorySaver()
    wrapper = guard(saver).checkpointer
    setattr(wrapper, name, 1)
    assert (getattr(saver, name), name in dir(wrapper)) == (1, True)
    setattr(saver, name, 2)
    with mock.patch.object(wrapper, name, 3):
        assert getattr(saver, name) == 3
    assert getattr(wrapper, name) == 2
    delattr(wrapper, name)
    assert not hasattr(saver, name)


def test_a_connection_that_is_set_on_the_wrapper_is_used(guard, tmp_path):
    graph = guard(sqlite(tmp_path / "db"))
    graph.invoke({"value": 1}, thread())
    graph.checkpointer.conn.close()
    graph.checkpointer.conn = sqlite3.connect(tmp_path / "db", check_same_thread=False)
    assert graph.get_state(thread()).values == {"value": 1}


def test_a_wrapper_is_a_context_manager_if_its_saver_is(guard):
    wrapper, closed = guard(InMemorySaver()).checkpointer, []
    wrapper.stack.callback(closed.append, True)
    with wrapper as entered:
        assert entered is wrapper
    assert closed
    assert not hasattr(guard(sqlite()).checkpointer, "__enter__")


def test_a_serializer_that_is_set_on_the_wrapper_is_used_or_refused():
    graph = protect(pausing(saver := sqlite()))
    graph.checkpointer.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    graph.invoke({"value": SECRET}, thread())
    assert SECRET not in repr(saver.conn.execute("SELECT * FROM checkpoints").fetchall())
    assert SECRET.encode() not in graph.checkpointer.serde.dumps_typed(SECRET)[1]
    with pytest.raises(ConfigError, match="cannot take an allowlist"):
        graph.checkpointer.serde = AsText(Stock())


def test_a_sealed_saver_withholds_a_way_to_store_past_the_seal(keys):
    batching = type("Batching", (Homemade,), {"put_with_writes": lambda *_: None})
    assert hasattr(protect(pausing(batching())).checkpointer, "put_with_writes")
    assert not hasattr(SealedSaver(batching(), keys), "put_with_writes")


class AsText:
    """Has a serializer's methods, and leaves the work to one."""

    def __init__(self, serde):
        self.serde = serde

    def dumps_typed(self, value):
        tag, data = self.serde.dumps_typed(value)
        return tag, base64.b85encode(data)

    def loads_typed(self, stored):
        return self.serde.loads_typed((stored[0], base64.b85decode(stored[1])))


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_serializer_may_be_inside_a_helper_that_looks_like_one(is_sealed, keys):
    saver = Homemade()
    saver.packer.serde = AsText(saver.serde)
    pausing(saver).invoke({"value": [1]}, thread("old"))
    pausing(saver).invoke({"value": Canary()}, thread("planted"))
    Canary.built.clear()
    graph = protect(pausing(saver), **{"keys": keys, "accept_unsealed": True} if is_sealed else {})
    assert graph.get_state(thread("old")).values == {"value": [1]}
    graph.invoke({"value": (SECRET,)}, thread())
    assert graph.get_state(thread()).values == {"value": (SECRET,)}
    stored = b"".join(base64.b85decode(data) for _, data in saver.rows.values())
    assert (SECRET.encode() in stored) is not is_sealed
    with pytest.raises(BlockedTypeError):
        graph.get_state(thread("planted"))
    assert not Canary.built


class TestTheSerdeOfASealedSaver:
    @pytest.mark.parametrize("value", [{"card": SECRET}, SECRET.encode(), None])
    def test_it_gives_a_value_back_only_with_the_keys(self, keys, value):
        for saver in (SealedSaver(sqlite(), keys), protect_saver(sqlite(), [], keys=keys)):
            tag, data = saver.serde.dumps_typed(value)
            assert SECRET.encode() not in data
            assert saver.serde.loads_typed((tag, data)) == value
        with pytest.raises(UnknownKeyError):
            SealedSaver(sqlite(), Keyring.generate()).serde.loads_typed((tag, data))
        with pytest.raises(TamperError):
            saver.serde.loads_typed((tag, data[:-1] + bytes([data[-1] ^ 1])))

    @pytest.mark.parametrize("has_cipher", [False, True])
    def test_it_reads_what_was_not_sealed_under_the_allowlist(self, keys, has_cipher):
        own = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if has_cipher else Stock()
        serde = protect(pausing(sqlite(serde=own)), keys=keys).checkpointer.serde
        assert serde.loads_typed(own.dumps_typed([SECRET])) == [SECRET]
        with pytest.raises(BlockedTypeError):
            serde.loads_typed(own.dumps_typed(Canary()))

    def test_it_writes_what_any_worker_reads_while_the_saver_does(self, keys):
        serde = SealedSaver(sqlite(), keys, seal_writes=False).serde
        assert Stock().loads_typed(serde.dumps_typed([1])) == [1]
        assert serde.loads_typed(SealedSaver(sqlite(), keys).serde.dumps_typed([1])) == [1]

    def test_in_a_run_it_uses_the_tenants_key(self, keys):
        tenants = TenantKeys(keys, InMemoryStore(), lambda c: c["configurable"].get("tenant"))
        serde = SealedSaver(sqlite(), tenants).serde
        outside = serde.dumps_typed(1)
        inside = RunnableLambda(serde.dumps_typed).invoke(1, thread(tenant="acme"))
        tenants.erase("acme")
        assert serde.loads_typed(outside) == 1
        with pytest.raises(UnknownKeyError):
            serde.loads_typed(inside)

    def test_it_is_that_of_a_wrapper_around_the_seal_and_of_a_node_cache(self, keys):
        around = protect(pausing(Forwarding(SealedSaver(sqlite(), keys)), cache=InMemoryCache()))
        for serde in around.checkpointer.serde, around.cache.serde:
            assert SECRET.encode() not in (stored := serde.dumps_typed(SECRET))[1]
            assert SealedSaver(sqlite(), keys).serde.loads_typed(stored) == SECRET

    def test_a_wrapper_may_take_it_for_its_own(self, keys):
        wrapper = Forwarding(SealedSaver(sqlite(), keys))
        wrapper.serde = wrapper.inner.serde
        graph = protect(pausing(wrapper))
        graph.invoke({"value": 1}, thread())
        assert graph.get_state(thread()).values == {"value": 1}
