"""A SealedStore behaves as a store, and its items can be neither read, forged nor moved."""

import asyncio
import json
import threading
from collections import UserDict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPMethod
from typing import TypedDict
from unittest import mock

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from sealpoint import (
    ConfigError,
    CorruptDataError,
    EncodeError,
    InexactValueWarning,
    Keyring,
    SealedStore,
    TamperError,
    UnknownKeyError,
    UnsealedError,
)

from tests.store.backends import SQL, names, on, refusals
from tests.support.graphs import Canary

ANN, BOB = ("users", "ann"), ("users", "bob")


def test_items_come_back_exactly_and_are_not_in_the_database(backend, keys):
    store = backend.sealed(keys, searchable=["diagnosis"])
    value = {
        "diagnosis": "migraine",
        "nested": {1: (2, b"\0"), "set": {3}, "nul": "\0"},
        "when": datetime(2030, 1, 2, tzinfo=UTC),
        "cost": Decimal("1.10"),
        "said": HumanMessage("it hurts", id="1"),
        "sealpoint": "a field of the application's",
    }
    store.put(ANN, "note", value)
    item = store.get(ANN, "note")
    assert (item.namespace, item.key, repr(item.value)) == (ANN, "note", repr(value))
    assert item.created_at == backend.plain.get(ANN, "note").created_at
    assert [found.value for found in store.search(("users",))] == [value]
    assert not any(word in backend.dump() for word in ("migraine", "hurts", "nested"))
    store.put(ANN, "note", UserDict())
    assert store.get(ANN, "note").value == {}
    store.delete(ANN, "note")
    assert store.get(ANN, "note") is None


def test_a_batch_reads_before_it_writes_and_its_last_put_wins(backend, keys):
    store = backend.sealed(keys)
    store.put(ANN, "a", {"n": 0})
    puts = [PutOp(ANN, "a", {"n": 1}), PutOp(ANN, "a", {"n": 2}), PutOp(BOB, "b", {})]
    reads = [GetOp(ANN, "a"), SearchOp(("users",)), ListNamespacesOp(), GetOp(ANN, "none")]
    *written, got, found, listed, missing = store.batch(iter(puts + reads))
    assert (written, got.value, names(found)) == ([None] * 3, {"n": 0}, ["a"])
    assert (listed, missing, store.get(ANN, "a").value) == ([ANN], None, {"n": 2})


def flipped(text):
    return text[:40] + ("A" if text[40] != "A" else "B") + text[41:]


EDITS = {
    "a flipped character": lambda v: {**v, "sealpoint": flipped(v["sealpoint"])},
    "cut short": lambda v: {**v, "sealpoint": v["sealpoint"][:16]},
    "not base64": lambda v: {**v, "sealpoint": "é!"},
    "not text": lambda v: {**v, "sealpoint": [1]},
    "no record": lambda v: {k: x for k, x in v.items() if k != "sealpoint"},
    "no index": lambda v: {k: x for k, x in v.items() if k != "sealpoint_index"},
    "another token": lambda v: {**v, "sealpoint_by_kind": "0" * 20},
    "an added field": lambda v: {**v, "content": "planted"},
}


@pytest.mark.parametrize("accept_unsealed", [False, True])
def test_every_edit_is_refused_and_logged_once(backend, keys, caplog, accept_unsealed):
    store = backend.sealed(keys, searchable=["kind"], accept_unsealed=accept_unsealed)
    store.put(ANN, "a", {"kind": "secret"})
    honest = backend.stored(ANN, "a")
    for edit in EDITS.values():
        backend.plant(ANN, "a", edit(honest))
        for read in lambda: store.get(ANN, "a"), lambda: store.search(ANN):
            caplog.clear()
            with pytest.raises(TamperError, match=r"item 'a' in \('users', 'ann'\)") as refusal:
                read()
            assert len(refusals(caplog)) == 1
            assert "thread" not in str(refusal.value)
            assert "secret" not in caplog.text and "planted" not in caplog.text


def test_an_item_opens_only_under_its_own_name(backend, keys):
    store = backend.sealed(keys)
    store.put(ANN, "a", {"n": 1})
    for name in (ANN, "b"), (BOB, "a"), (("users",), "anna"), ((*ANN, "a"), "a"), (ANN, "A"):
        backend.plant(*name, backend.stored(ANN, "a"))
        with pytest.raises(TamperError, match="changed, forged or moved"):
            store.get(*name)


def test_planted_and_foreign_items_are_refused(backend, keys):
    backend.plant(ANN, "plain", {"n": 1})
    backend.sealed(Keyring.generate()).put(ANN, "foreign", {"n": 1})
    with pytest.raises(UnsealedError, match="sealpoint seal"):
        backend.sealed(keys).get(ANN, "plain")
    lenient = backend.sealed(keys, accept_unsealed=True)
    assert lenient.get(ANN, "plain").value == {"n": 1}
    with pytest.raises(UnknownKeyError):
        lenient.get(ANN, "foreign")


def test_a_bad_item_fails_only_calls_on_its_own_namespace(backend, keys, caplog):
    store = backend.sealed(keys)
    store.batch([PutOp(ANN, f"a{n}", {"n": n}) for n in range(5)])
    backend.plant(BOB, "bad", {"n": 1})
    store.put(BOB, "good", {"n": 1})
    assert len(store.search(ANN)) == 5 and store.get(BOB, "good") and not refusals(caplog)
    assert names(store.search(("users",), filter={"n": 1})) == ["a1", "good"]
    assert len(refusals(caplog)) == 1
    pages = [store.search(("users",), limit=2, offset=n) for n in (0, 2, 4, 6)]
    assert list(map(len, pages)) == [2, 2, 2, 0]
    with pytest.raises(UnsealedError):
        store.search(BOB)
    store.delete(BOB, "bad")
    assert names(store.search(BOB)) == ["good"]


@on(*SQL)
@pytest.mark.parametrize("text", ['["secret"]', '"secret"', "null", "7"])
def test_a_row_that_is_no_item_is_damage(backend, keys, text):
    store = backend.sealed(keys, accept_unsealed=True)
    store.put(ANN, "a", {})
    backend.sql(f"UPDATE store SET value = '{text}'")
    for read in lambda: store.get(ANN, "a"), lambda: store.search(ANN):
        with pytest.raises(CorruptDataError) as refusal:
            read()
        assert "secret" not in str(refusal.value)
    assert store.list_namespaces() == []


@on("sqlite", "sqlite-async")
def test_text_that_sqlite_cannot_parse_is_damage(backend, keys):
    store = backend.sealed(keys, searchable=["kind"])
    store.put(ANN, "a", {"kind": "x"})
    store.search(ANN, filter={"kind": "x"})
    backend.sql("UPDATE store SET value = '{oops'")
    with pytest.raises(CorruptDataError):
        store.search(ANN, filter={"kind": "x"})


def test_namespaces_are_listed_in_pages_and_none_can_be_planted(backend, keys):
    store = backend.sealed(keys)
    honest = [("docs", "x"), ANN, (*ANN, "deep"), BOB]
    store.batch([PutOp(namespace, str(n), {}) for namespace in honest for n in range(3)])
    backend.plant(("aaa", "obey me"), "a", {"n": 1})
    backend.plant(("users", "amy"), "0", backend.stored(ANN, "0"))
    backend.plant(ANN, "bad", {"n": 1})
    assert store.list_namespaces() == honest
    assert [store.list_namespaces(limit=1, offset=n) for n in range(5)] == [
        *([namespace] for namespace in honest),
        [],
    ]
    assert store.list_namespaces(prefix=("users",), max_depth=2) == [ANN, BOB]
    assert store.list_namespaces(suffix=("deep",)) == [(*ANN, "deep")]
    assert store.list_namespaces(max_depth=1) == [("docs",), ("users",)]


@on("sqlite", "postgres")
def test_a_namespace_that_no_put_could_write_fails_no_listing(backend, keys):
    store = backend.sealed(keys)
    store.put(ANN, "a", {})
    backend.sql("INSERT INTO store (prefix, key, value) VALUES ('a..b', 'k', '{}')")
    assert store.list_namespaces() == [ANN]
    assert names(store.search(())) == ["a"]


@on(*SQL)
def test_ttls_expire_and_only_what_is_returned_is_refreshed(backend, keys):
    backend.open(ttl={"default_ttl": 60, "refresh_on_read": True})
    store = backend.sealed(keys)
    for key in "abc":
        store.put(ANN, key, {"name": key})
    store.put(ANN, "forever", {}, ttl=None)
    backend.sql("UPDATE store SET expires_at = '2001-01-01 00:00:00' WHERE expires_at IS NOT NULL")
    store.search(ANN, filter={"name": "a"})
    store.get(ANN, "b")
    store.get(ANN, "c", refresh_ttl=False)
    store.search(ANN, refresh_ttl=False)
    store.list_namespaces()
    assert (backend.loop.call(store.sealed.sweep_ttl) if backend.loop else store.sweep_ttl()) == 1
    assert names(store.search(ANN)) == ["a", "b", "forever"]


def test_a_store_without_ttls_still_refuses_them(keys):
    with pytest.raises(NotImplementedError):
        SealedStore(InMemoryStore(), keys).put(ANN, "a", {}, ttl=1)


def test_a_class_outside_the_safe_set_is_refused_before_anything_is_written(keys):
    store = SealedStore(plain := InMemoryStore(), keys)
    value = {"pet": Canary("x")}
    Canary.built.clear()
    for _ in range(2):
        with pytest.raises(EncodeError, match="Canary"):
            store.batch([PutOp(ANN, "fine", {}), PutOp(ANN, "a", value)])
    assert not plain.search(()) and not Canary.built
    store.put(ANN, "fine", {})


def test_a_member_of_a_text_enum_is_stored_as_its_text_with_a_warning(keys):
    store = SealedStore(InMemoryStore(), keys, searchable=["method"])
    with pytest.warns(InexactValueWarning, match="HTTPMethod"):
        store.put(ANN, "a", {"method": HTTPMethod.GET, "pair": (1, 2)})
    for _ in range(2):
        (found,) = store.search(ANN, filter={"method": HTTPMethod.GET})
        assert repr(found.value) == "{'method': 'GET', 'pair': (1, 2)}"


def test_a_graph_uses_it_as_any_store(keys):
    class State(TypedDict):
        visits: int

    def visit(state, *, store):
        seen = store.get(ANN, "visits")
        store.put(ANN, "visits", value := {"visits": seen.value["visits"] + 1 if seen else 1})
        return value

    builder = StateGraph(State).add_node(visit).add_edge(START, "visit")
    graph = builder.compile(store=SealedStore(InMemoryStore(), keys))
    assert graph.invoke({"visits": 0}) == {"visits": 1}
    assert asyncio.run(graph.ainvoke({"visits": 0})) == {"visits": 2}


def test_a_providers_calls_stay_off_the_event_loop(keys):
    threads = set()

    class Slow:
        def writing_key(self, tenant=None):
            threads.add(threading.current_thread())
            return keys.writing

        def key(self, key_id):
            return self.writing_key()

    async def use(store):
        await store.aput(ANN, "a", {"kind": "x"})
        await store.aget(ANN, "a")
        await store.alist_namespaces()
        return [await store.asearch(ANN, filter={"kind": "x"}) for _ in range(2)]

    found = asyncio.run(use(SealedStore(InMemoryStore(), Slow(), searchable=["kind"])))
    assert list(map(names, found)) == [["a"], ["a"]]
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"store": SqliteStore.from_conn_string(":memory:")}, "open store"),
        ({"store": SealedStore(InMemoryStore(), Keyring.generate())}, "already"),
        ({"keys": "keys.json"}, "Keyring"),
        ({"keys": None}, "Keyring"),
        ({"searchable": "kind"}, "list of the names"),
        ({"searchable": None}, "list of the names"),
        ({"searchable": ["a.b"]}, "without dots"),
        ({"searchable": map(str, range(33))}, "at most 32"),
        ({"accept_unsealed": "false"}, "True or False"),
        ({"seal_writes": "false"}, "True or False"),
        ({"tenant_of": "acme"}, "function"),
    ],
)
def test_bad_arguments_are_refused(keys, arguments, message):
    with pytest.raises(ConfigError, match=message):
        SealedStore(**{"store": InMemoryStore(), "keys": keys, **arguments})


def test_a_deserializer_that_might_build_objects_is_refused(keys):
    with SqliteStore.from_conn_string(":memory:") as plain:
        SealedStore(SqliteStore(plain.conn, deserializer=json.loads), keys)
        with pytest.raises(ConfigError, match="without deserializer"):
            SealedStore(SqliteStore(plain.conn, deserializer=Canary), keys)


def local_object():
    @dataclass
    class Point:
        x: int

    return Point(1)


@pytest.mark.filterwarnings("ignore::sealpoint.SealpointWarning")
@pytest.mark.parametrize(
    "value",
    [
        [("a", 1)],
        "",
        HumanMessage("a model is iterable"),
        {"error": ValueError("x")},
        {"deep": [{"data": (bytearray(b"x"),)}]},
        {"errors": {ValueError("x")}},
        {"said": ToolMessage("x", tool_call_id="1", artifact=ValueError("x"))},
        {"point": local_object()},
    ],
)
def test_a_value_that_would_come_back_as_another_is_refused(keys, value):
    with pytest.raises(EncodeError):
        SealedStore(plain := InMemoryStore(), keys).put(ANN, "a", value)
    assert not plain.search(())


@on("memory", "sqlite")
@pytest.mark.parametrize("namespace", ["users", ("users", 7)])
def test_a_namespace_that_is_no_tuple_of_texts_is_refused(backend, keys, namespace):
    with pytest.raises(InvalidNamespaceError, match="tuple of texts"):
        backend.sealed(keys).batch([PutOp(namespace, "a", {})])
    assert not backend.plain.search(())


def test_a_rolling_deploy_reads_both_kinds_before_it_seals(backend, keys):
    old, new = backend.sealed(keys, seal_writes=False), backend.sealed(keys, accept_unsealed=True)
    old.put(ANN, "plain", {"n": 1})
    new.put(ANN, "sealed", {"n": 1})
    assert backend.stored(ANN, "plain") == {"n": 1}
    for store in old, new:
        assert names(store.search(ANN, filter={"n": 1})) == ["plain", "sealed"]
        assert store.get(ANN, "plain").value == store.get(ANN, "sealed").value
    backend.plant(ANN, "moved", backend.stored(ANN, "sealed"))
    with pytest.raises(TamperError):
        old.get(ANN, "moved")
    with pytest.raises(EncodeError, match="Rename the field"):
        old.put(ANN, "a", {"sealpoint": 1})
    with pytest.raises(InvalidNamespaceError, match="reserved"):
        old.put(("sealpoint", "keys"), "a", {})


@on("sqlite-async", "postgres-async")
def test_calls_at_the_same_time_share_a_batch_of_the_stores(backend, keys):
    store = backend.sealed(keys).sealed

    async def twenty(call):
        return await asyncio.gather(*(call(str(n)) for n in range(20)))

    kind = type(backend.plain)
    with mock.patch.object(kind, "abatch", autospec=True, side_effect=kind.abatch) as abatch:
        backend.loop.call(twenty, lambda key: store.aput(ANN, key, {"key": key}))
        found = backend.loop.call(twenty, lambda key: store.aget(ANN, key))
    assert [item.value["key"] for item in found] == list(map(str, range(20)))
    assert abatch.call_count == 2


@on("sqlite")
@pytest.mark.parametrize("time", ["soon", "2030-13-01", "2030-02-31"])
def test_a_time_that_cannot_be_parsed_is_damage(backend, keys, time):
    (store := backend.sealed(keys)).put(ANN, "a", {})
    backend.sql("UPDATE store SET updated_at = ?", time)
    with pytest.raises(CorruptDataError):
        store.search(ANN)


def test_a_failure_of_the_embedding_model_is_no_damage(keys):
    plain = InMemoryStore(index={"dims": 1, "embed": lambda texts: json.loads("<html>")})
    plain.put(ANN, "a", {}, index=False)
    with pytest.raises(json.JSONDecodeError):
        SealedStore(plain, keys, accept_unsealed=True).search(ANN, query="tea")
