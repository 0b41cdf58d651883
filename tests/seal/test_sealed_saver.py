import time

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    LimitError,
    Limits,
    SealedSaver,
    TamperError,
    UnknownKeyError,
    UnsealedError,
    protect,
    verify,
)

from tests.support.graphs import Anything, Canary, pausing
from tests.support.shop import SECRETS, pause, shop, summary
from tests.support.stores import thread

ALL = ("memory", "sqlite", "postgres", "mongodb")


class Copying(InMemorySaver):
    """None of LangGraph's own savers copies threads."""

    def copy_thread(self, source, target):
        for row in reversed(list(self.list(thread(source)))):
            at = {"thread_id": target, "checkpoint_ns": row.config["configurable"]["checkpoint_ns"]}
            parent = (row.parent_config or thread())["configurable"].get("checkpoint_id")
            config = {"configurable": {**at, "checkpoint_id": parent}}
            stored = self.put(
                config, row.checkpoint, row.metadata, row.checkpoint["channel_versions"]
            )
            for task_id in {write[0] for write in row.pending_writes}:
                self.put_writes(
                    stored, [w[1:] for w in row.pending_writes if w[0] == task_id], task_id
                )

    async def acopy_thread(self, source, target):
        self.copy_thread(source, target)


def conformance(store, saver):
    async def factory():
        yield saver

    results = store.wait(validate(checkpointer_test(name="saver")(factory))).results
    return {name: (r.detected, r.tests_passed, r.tests_failed) for name, r in results.items()}


@pytest.mark.stores("memory", "sqlite-async", "postgres-async", "postgres-async-pool", "mongodb")
def test_conformance_passes_all_that_it_passes_on_the_bare_saver(store, keys):
    bare = conformance(store, store.saver())
    assert bare["put"][1] > 10
    for wrapped in (
        SealedSaver(store.saver(), keys),
        SealedSaver(store.saver(), keys, compact=True, witness=InMemoryStore()),
        protect(pausing(store.saver())).checkpointer,
    ):
        if hasattr(store, "rows"):
            store.restore(dict.fromkeys(store.tables, ()))
        else:
            wrapped.storage.clear()
        for name, (detected, passed, failed) in conformance(store, wrapped).items():
            assert (detected, passed >= bare[name][1], failed <= bare[name][2]) == (
                *(bare[name][0], True, True),
            ), name


@pytest.mark.stores("memory")
def test_copy_thread_reseals(store, keys):
    assert conformance(store, SealedSaver(Copying(), keys)) == conformance(store, Copying())
    graph = protect(shop(Copying()), keys=keys)
    pause(graph, "a")
    graph.checkpointer.copy_thread("a", "b")
    copied, original = (graph.invoke(Command(resume=True), thread(name)) for name in "ba")
    assert copied == original
    assert copied["ledger"] == ["ledger-entry", "2"]


@pytest.mark.stores(*ALL)
def test_the_store_holds_no_plain_text(store, keys):
    pause(protect(shop(store.saver()), keys=keys, searchable=["user"]), "thread-one")
    sealed = store.raw_bytes()
    pause(shop(store.saver()), "control")
    for secret in SECRETS:
        assert (secret.encode() in sealed, secret.encode() in store.raw_bytes()) == (False, True)
    assert b"user" in sealed
    assert b"api_key" not in sealed


@pytest.mark.stores(*ALL)
def test_filter_across_threads_on_any_key(store, keys):
    graph = protect(shop(store.saver()), keys=keys, searchable=["user"])
    for name in "ab":
        pause(graph, name)
    for wanted, count in ({"user": "b"}, 3), ({"api_key": SECRETS[1], "step": 0}, 2), ({"x": 1}, 0):
        found = list(graph.checkpointer.list(None, filter=wanted))
        assert [row.metadata.items() >= wanted.items() for row in found] == [True] * count


def test_a_repeated_metadata_key_cannot_steer_a_filter(store, keys, caplog):
    pause(graph := protect(shop(store.saver()), keys=keys, searchable=["user"]), "mallory")
    rows = store.rows("checkpoints")
    store.replace_rows(
        "checkpoints", [row | {"metadata": b'{"user":"ann",' + row["metadata"][1:]} for row in rows]
    )
    assert list(graph.checkpointer.list(None, filter={"user": "ann"})) == []
    assert {(log.kind, log.thread_id) for log in caplog.records} == {("TamperError", "mallory")}
    assert not verify(store.location, keys).clean


@pytest.mark.stores("sqlite", "postgres")
def test_writes_of_two_runs_of_a_task_cannot_be_mixed(store, keys):
    saver = SealedSaver(store.saver(), keys)
    config = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {})
    runs = []
    for payee in "ann", "bob":
        store.replace_rows("writes", [])
        saver.put_writes(config, [("payee", payee), ("amount", len(runs))], "task")
        runs.append(sorted(store.rows("writes"), key=lambda row: row["idx"]))
    store.replace_rows("writes", [runs[0][0], runs[1][1]])
    with pytest.raises(TamperError, match="two different runs"):
        saver.get_tuple(config)


@pytest.mark.stores("mongodb")
def test_a_write_too_large_for_mongodb_leaves_the_thread_readable(store, keys):
    builder = StateGraph(Anything).add_node("n", lambda _: {"value": 1, "other": bytes(2**24)})
    graph = protect(builder.add_edge(START, "n").compile(store.saver()), keys=keys)
    with pytest.raises(Exception, match=r"one record|larger than"):
        graph.invoke({"value": 0}, thread(), durability="sync")
    assert graph.get_state(thread()).values == {"value": 0}


@pytest.mark.stores("postgres", "postgres-pool")
def test_prune(store, keys):
    graph = protect(pausing(store.saver()), keys=keys)
    graph.invoke({"value": ["kept"], "other": 1}, thread())
    graph.update_state(thread(), {"other": 2})
    pause(protect(shop(store.saver()), keys=keys), "delta")
    graph.checkpointer.prune(["t"])
    assert len(list(graph.get_state_history(thread()))) == 1
    assert graph.invoke(None, thread()) == {"value": ["kept"], "other": 2}
    with pytest.raises(NotImplementedError, match="DeltaChannel"):
        graph.checkpointer.prune(["delta"])
    assert verify(store.location, keys).clean


@pytest.mark.stores("memory", "postgres")
def test_an_unchanged_value_is_stored_once(store, keys):
    pausing(SealedSaver(store.saver(), keys)).invoke({"value": [bytes(50_000)]}, thread())
    before = len(store.raw_bytes())
    graph = pausing(SealedSaver(store.saver(), keys))
    for n in range(3):
        graph.update_state(thread(), {"other": n})
    assert len(store.raw_bytes()) - before < 50_000


@pytest.mark.stores(*ALL)
@pytest.mark.parametrize("encrypted", [False, True])
def test_adopting_it_on_a_live_store(store, keys, encrypted):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32) if encrypted else None
    stock = shop(store.saver(serde))
    for name in "a", "control":
        pause(stock, name)
    with pytest.raises(UnsealedError):
        protect(stock, keys=keys).get_state(thread("a"))
    graph = protect(stock, keys=keys, accept_unsealed=True)
    assert summary(graph.get_state(thread("a"))) == summary(stock.get_state(thread("a")))
    graph.invoke(Command(resume="fresh-secret"), thread("a"))
    assert b"fresh-secret" not in store.raw_bytes()
    expected = stock.invoke(Command(resume="fresh-secret"), thread("control")) | {
        "notes": ["noted"]
    }
    again = protect(stock, keys=keys, accept_unsealed=True)
    assert again.get_state(thread("a")).values == expected
    assert len(list(again.get_state_history(thread("a"), filter={"user": "a"}))) >= 3


@pytest.mark.stores(*ALL)
def test_an_accepted_row_still_passes_the_allowlist(store, keys):
    pausing(store.saver()).invoke({"value": [Canary()]}, thread())
    Canary.built.clear()
    for graph in (
        protect(pausing(store.saver()), keys=keys, accept_unsealed=True),
        pausing(SealedSaver(store.saver(), keys, accept_unsealed=True)),
    ):
        with pytest.raises(BlockedTypeError):
            graph.get_state(thread())
    assert not Canary.built


@pytest.mark.stores(*ALL)
def test_a_sealed_store_without_its_keys_says_so(store, keys):
    pause(protect(shop(store.saver()), keys=keys), "a")
    with pytest.raises(ConfigError, match="keys="):
        protect(shop(store.saver())).get_state(thread("a"))
    with pytest.raises(UnknownKeyError, match=keys.writing.id):
        protect(shop(store.saver()), keys=keys.generate()).get_state(thread("a"))


def test_protecting_again_keeps_the_seal(store, keys):
    for graph in protect(shop(store.saver()), keys=keys), shop(SealedSaver(store.saver(), keys)):
        pause(protect(graph), "a")
    assert verify(store.location, keys).clean


def test_an_unknown_saver_is_refused(keys):
    with pytest.raises(ConfigError, match="cannot be sealed"):
        SealedSaver(type("Homemade", (BaseCheckpointSaver,), {})(), keys)


def test_compression_is_bounded_on_reading(store, keys):
    stock, text = pausing(store.saver()), "again " * 100_000
    protect(stock, keys=keys, compress=True).invoke({"value": text}, thread())
    assert max(len(row["checkpoint"]) for row in store.rows("checkpoints")) < 2000
    assert protect(stock, keys=keys).get_state(thread()).values == {"value": text}
    tight = protect(stock, keys=keys, compress=True, limits=Limits(max_decompressed_bytes=10_000))
    with pytest.raises(LimitError, match="max_decompressed_bytes"):
        tight.get_state(thread())
    tight.invoke({"value": text}, thread("own"))
    assert tight.get_state(thread("own")).values == {"value": text}


def caching(cache, keys, runs, ttl=None):
    builder = StateGraph(Anything).add_edge(START, "n")
    builder.add_node(
        "n",
        lambda state: runs.append(1) or {"other": ("cached-secret", state["value"])},
        cache_policy=CachePolicy(ttl=ttl),
    )
    return protect(builder.compile(InMemorySaver(), cache=cache), keys=keys)


def test_cache_entries_are_unreadable_and_still_hit(keys, tmp_path):
    runs = []
    graph = caching(SqliteCache(path=str(tmp_path / "cache")), keys, runs)
    results = [graph.invoke({"value": 1}, thread(name))["other"] for name in "ab"]
    assert (results, len(runs)) == ([("cached-secret", 1)] * 2, 1)
    raw = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"sealpoint" in raw
    assert b"cached-secret" not in raw


def test_cache_entries_cannot_be_swapped_forged_or_kept_alive(keys, monkeypatch):
    cache, runs = InMemoryCache(), []
    graph = caching(cache, keys, runs, ttl=60)
    for n in 1, 2:
        graph.invoke({"value": n}, thread(n))
    (entries,) = cache._cache.values()
    (key, honest), (_, other) = entries.items()
    for entry, error in (other, TamperError), ((*Stock().dumps_typed([]), None), UnsealedError):
        entries[key] = entry
        with pytest.raises(error, match="node cache"):
            graph.invoke({"value": 1}, thread(error.__name__))
    entries[key] = (*honest[:2], None)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    graph.invoke({"value": 1}, thread("expired"))
    assert len(runs) == 3


def test_a_cache_entry_under_a_retired_key_is_a_miss(keys):
    cache, runs = InMemoryCache(), []
    for keyring in keys, keys.add().promote().retire():
        caching(cache, keyring, runs).invoke({"value": 1}, thread())
    assert len(runs) == 2


def test_no_header_is_sealed_that_a_load_would_refuse(keys):
    saver, start = SealedSaver(InMemorySaver(), keys), thread(checkpoint_ns="", checkpoint_id=5)
    config = saver.put(start, empty_checkpoint(), {}, {})
    with pytest.raises(ConfigError, match="path must be text"):
        saver.put_writes(config, [("a", 1)], "task", None)
    with pytest.raises(ConfigError, match="name must be text"):
        saver.put(config, empty_checkpoint() | {"channel_values": {1: 2}}, {}, {})
    assert saver.get_tuple(thread()).parent_config["configurable"]["checkpoint_id"] == "5"
