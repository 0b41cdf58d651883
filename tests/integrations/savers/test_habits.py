"""What is peculiar to each third-party saver."""

import enum
import math
import sys
import types
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.mysql.pymysql import ShallowPyMySQLSaver
from langgraph.checkpoint.postgres import ShallowPostgresSaver
from langgraph.checkpoint.redis import ShallowRedisSaver
from langgraph.store.memory import InMemoryStore
from langgraph_checkpoint_aws import AsyncValkeySaver, DeferredCheckpointSaver, ValkeySaver
from valkey import Valkey
from valkey.exceptions import ValkeyError

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    CorruptDataError,
    RollbackError,
    SealedSaver,
    TamperError,
    protect,
    verify,
)

from tests.savers.test_any_saver import call, chat, edited, notes, paths, turn
from tests.support import cli, servers
from tests.support.graphs import Canary, holding, pausing
from tests.support.own_savers import Homemade, Tracing
from tests.support.stores import Driver, thread


@pytest.mark.stores("valkey", "valkey-async")
@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("damage", ["not JSON", "no fields", "gone", "its writes", "wrong type"])
def test_valkeys_damaged_row_is_not_an_empty_thread(store, keys, is_sealed, damage):
    saver = store.saver()
    run = Driver(protect(notes(saver), keys=keys if is_sealed else None), store, "t")
    run.invoke({})
    key = f"checkpoint:{{t}}::{run.state().config['configurable']['checkpoint_id']}"
    {
        "not JSON": lambda: store.client.set(key, "{"),
        "no fields": lambda: store.client.set(key, '{"a": 1}'),
        "gone": lambda: store.client.delete(key),
        "its writes": lambda: store.client.set(key.replace("checkpoint", "writes"), "{"),
        "wrong type": lambda: (store.client.delete(key), store.client.lpush(key, "x")),
    }[damage]()
    with suppress(ValueError, KeyError, ValkeyError):  # Which it does depends on its release.
        assert call(store, saver, "get_tuple", thread()) is None
    loads = [run.state, lambda: run.invoke({}), *[run.history] * (damage != "gone")]
    for load in loads:
        with pytest.raises(TamperError if is_sealed else CorruptDataError, match="thread 't'"):
            load()
    assert verify(store.idle(saver), keys).counts["damaged"]


def test_a_valkey_that_is_down_is_not_an_empty_thread(keys):
    with servers.valkey_server() as url:
        saver = ValkeySaver(Valkey.from_url(url))
        graph = protect(notes(saver), keys=keys)
        graph.invoke({}, thread())
    with suppress(ValkeyError):
        assert saver.get_tuple(thread()) is None
    for load in graph.get_state, lambda config: list(graph.get_state_history(config)):
        with pytest.raises(ValkeyError):
            load(thread())


@pytest.mark.stores("valkey")
def test_a_valkey_subclass_keeps_its_own_methods(store, keys):
    class Prefixed(ValkeySaver):
        def get_tuple(self, config):
            asked.append(config)
            return super().get_tuple(config)

    asked = []
    graph = protect(notes(Tracing(Prefixed(store.client))), keys=keys)
    graph.invoke({}, thread())
    store.client.delete(*store.client.keys("checkpoint:*"))
    with pytest.raises(TamperError):
        graph.get_state(thread())
    assert asked


@pytest.mark.stores("valkey")
def test_the_wrong_api_gets_the_savers_own_advice(store, keys):
    with pytest.raises(NotImplementedError, match="AsyncValkeySaver"):
        store.wait(protect(notes(store.saver()), keys=keys).ainvoke({}, thread()))


@pytest.mark.stores("valkey", "redis")
def test_pointing_at_an_older_checkpoint_is_a_rollback(store, keys):
    saver, witness = store.saver(), InMemoryStore()
    graph = protect(notes(saver), keys=keys, witness=witness)
    graph.invoke({}, thread())
    pointers = {
        k: v for k, v in store.snapshot().items() if k.startswith(("thread", "checkpoint_l"))
    }
    graph.invoke({}, thread())
    store.restore(store.snapshot() | pointers)
    with pytest.raises(RollbackError):
        graph.get_state(thread())
    assert "newest" in verify(saver, keys).findings[0].detail


@pytest.mark.stores("valkey", "dynamodb", "redis")
def test_a_ttl_works_and_rules_out_compact(store, keys):
    graph = notes(store.saver(ttl=600))
    with pytest.raises(ConfigError, match="TTL"):
        protect(graph, keys=keys, compact=True)
    protect(graph, keys=keys).invoke({}, thread())
    rows = store.snapshot()
    assert rows
    assert all("ttl" in rows[k] if type(k) is tuple else store.client.ttl(k) > 0 for k in rows)


@pytest.mark.stores("valkey")
def test_a_thread_goes_on_after_its_old_checkpoints_expire(store, keys):
    saver = store.saver(ttl=600)
    graph = protect(notes(saver), keys=keys)
    graph.invoke({}, thread())
    old = store.client.keys("checkpoint:*") + store.client.keys("writes:*")
    graph.invoke({}, thread())
    store.client.delete(*old)
    assert len(list(graph.get_state_history(thread()))) == 3
    assert graph.invoke({}, thread())["lines"] == ["noted"] * 3
    assert verify(saver, keys).clean


@pytest.mark.stores("valkey-async")
def test_a_command_opens_an_async_saver_by_its_factory(store, keys, monkeypatch):
    monkeypatch.setitem(sys.modules, "app", app := types.ModuleType("app"))
    app.keys, app.saver = keys, lambda: AsyncValkeySaver.from_conn_string(store.url)
    Driver(protect(chat(store.saver()), keys=keys), store, "t").invoke(turn(0))
    assert "all authentic" in cli.succeeds("verify", "app:saver", "--keys", "app:keys")


@pytest.mark.stores("dynamodb")
def test_verify_finds_the_checkpoint_that_dynamodb_passes_over(store, keys):
    graph = protect(pausing(saver := store.saver()), keys=keys)
    graph.invoke({}, thread())
    newest = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
    store.remove((f"CHUNK_t##{newest}", "CHUNK"))
    assert [one.checkpoint_id for one in verify(saver, keys).findings] == [newest]


@pytest.mark.stores("dynamodb")
def test_a_listing_that_dynamodb_refuses_is_no_alarm(store, keys):
    with pytest.raises(ValueError, match="must contain thread_id"):
        list(SealedSaver(store.saver(), keys).list(None))


class Tone(enum.StrEnum):
    LOW = "low"


@pytest.mark.stores("mariadb", "mariadb-async")
@pytest.mark.parametrize("value", [Tone.LOW, math.inf, bytearray(b"a")], ids=repr)
def test_mariadb_keeps_scalars_exact_without_keys(store, value):
    run = Driver(protect(pausing(store.saver(), holding(Tone | float))), store, "t")
    run.invoke({"value": value})
    assert repr(run.state().values["value"]) == repr(value)


@pytest.mark.stores("mariadb", "mariadb-async")
def test_mariadb_does_not_cut_a_large_state_off(store, keys):
    run = Driver(protect(pausing(store.saver()), keys=keys), store, "t")
    run.invoke({"value": (large := ["x" * 1_500_000])})
    assert run.state().values == run.history()[0].values == {"value": large}


@pytest.mark.stores("mariadb")
def test_mariadb_does_not_hand_a_thread_to_an_id_in_another_case(store, keys):
    graph = protect(notes(store.saver()), keys=keys)
    graph.invoke({}, thread("bob"))
    with pytest.raises(TamperError, match="case"):
        graph.get_state(thread("BOB"))
    assert list(graph.get_state_history(thread("BOB"))) == []


@pytest.mark.stores("redis", "redis-async")
def test_redis_builds_nothing_from_any_part_of_a_row(store, keys):
    saver = store.saver()
    Driver(chat(saver), store, "t", "sync").invoke(turn(0))
    untouched, planted, blocked = store.snapshot(), store.planted(Canary), set()
    run = Driver(protect(chat(saver), keys=keys, accept_unsealed=True), store, "t")
    wrapped = {"__delta_snapshot__": True, "value": {"__send__": True, "node": "n", "arg": planted}}
    for path, value in paths(untouched):
        if type(value) is dict and path[-1:] in (
            ("channel_values",),
            ("metadata",),
            ("checkpoint",),
        ):
            store.restore(edited(untouched, path, {**value, "planted": wrapped}))
            try:
                run.state(), run.history()
            except BlockedTypeError:
                blocked.add(path[-1])
    assert (blocked, Canary.built) == ({"channel_values"}, [])


@pytest.mark.stores("redis")
def test_redis_shows_writes_that_arrived_before_their_checkpoint(store, keys):
    sealed, checkpoint = SealedSaver(store.saver(), keys), empty_checkpoint()
    sealed.put_writes(thread(checkpoint_ns="", checkpoint_id=checkpoint["id"]), [("a", 1)], "task")
    sealed.put(thread(checkpoint_ns=""), checkpoint, {}, {})
    for row in sealed.get_tuple(thread()), *sealed.list(thread()):
        assert row.pending_writes == [("task", "a", 1)]


@pytest.mark.stores("redis")
def test_a_stock_redis_thread_with_bytes_is_adopted(store, keys):
    stock = pausing(store.saver())
    stock.invoke({"value": {"photo": b"\xff"}}, thread())
    adopting = protect(stock, keys=keys, accept_unsealed=True)
    assert adopting.get_state(thread()).values == {"value": {"photo": b"\xff"}}


@pytest.mark.stores("redis")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_shallow_savers_are_refused_with_advice(store, keys):
    redis = ShallowRedisSaver(redis_client=store.client)
    for saver in redis, ShallowPostgresSaver(None), ShallowPyMySQLSaver(None):
        with pytest.raises(ConfigError, match="no 'Shallow'"):
            protect(pausing(saver), keys=keys)
    with pytest.raises(ConfigError, match="no 'Shallow'"):
        protect(pausing(redis))


@pytest.mark.stores("mariadb")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_shallow_saver_is_protected_without_keys(store, mariadb_url):
    with ShallowPyMySQLSaver.from_conn_string(servers.new_mariadb_database(mariadb_url)) as saver:
        saver.setup()
        pausing(saver).invoke({"value": [Canary()]}, thread())
        Canary.built.clear()
        with pytest.raises(BlockedTypeError):
            protect(pausing(saver)).get_state(thread())
    assert not Canary.built


def test_a_deferred_saver_goes_around_the_seal(keys):
    with pytest.raises(ConfigError, match=r"DeferredCheckpointSaver\(sealpoint.SealedSaver"):
        protect(notes(DeferredCheckpointSaver(Homemade())), keys=keys)
    deferred = DeferredCheckpointSaver(SealedSaver(saver := Homemade(), keys))
    for _ in range(2):
        with deferred.flush_on_exit():
            protect(notes(deferred)).invoke({}, thread())
    assert "noted" not in repr(saver.rows)
    assert protect(notes(saver), keys=keys).get_state(thread()).values["lines"] == ["noted"] * 2
