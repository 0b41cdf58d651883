"""One suite for each role of a store: a witness, a key store, and the store under a seal."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from unittest import mock

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import InvalidNamespaceError, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from pymongo import ReadPreference
from pymongo.collection import Collection

from sealpoint import (
    ConfigError,
    RollbackError,
    SealedStore,
    TenantKeys,
    UnknownKeyError,
    protect,
    verify,
)
from sealpoint.blocking import off_loop
from sealpoint.errors import UnavailableError
from sealpoint.steps import arun
from sealpoint.stores import adapter
from sealpoint.stores.client import StoreClient

from tests.store.backends import EVERY_STORE, WITH_A_CONNECTION, Words, names, on, refusals
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.worker import tally

ASYNC = [name for name in EVERY_STORE if name.endswith("-async")]
WITNESS = ("sealpoint", "witness")
ODD = ["a/b", "/a.md", "a:b", "*", "a*", "[a]", "a\\b", "a%", "a_", "A", "a", "é ☕", "a'\"", "$a"]
MORE_THAN_A_PAGE = [f"{n:02}" for n in range(12)]
"""With `PADDING`, more than DynamoDB's 1 MB, and more than a search's default limit."""
PADDING = "x" * 100_000


@pytest.fixture(autouse=True)
def short_first_page(monkeypatch):
    monkeypatch.setattr(adapter, "_FIRST_LIMIT", 3)


def for_sync_calls(backend):
    return backend.sync_store if getattr(backend, "has_async_client", False) else backend.plain


async def cancel_at_each_point(call):
    """Cancel calls after more and more turns of the loop, from before they begin."""
    for turns in range(6):
        task = asyncio.ensure_future(call())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


class TestWitness:
    @pytest.fixture
    def call(self, backend, keys):
        """Calls a method of a new worker, or its async twin. All workers share their saver."""

        def call(method, *arguments):
            graph = protect(tally(call.saver), keys=keys, witness=backend.plain)
            target = graph.checkpointer if method == "delete_thread" else graph
            if backend.loop:
                return backend.loop.call(getattr(target, f"a{method}"), *arguments)
            return getattr(target, method)(*arguments)

        call.saver = InMemorySaver()
        return call

    @staticmethod
    def roll_back(call, name):
        checkpoints = call.saver.storage[name][""]
        del checkpoints[max(checkpoints)]

    @on(*EVERY_STORE, "valkey-aio")
    def test_a_rollback_is_noticed_whatever_the_threads_name(self, backend, call, keys):
        odd = "".join(ODD)
        for name in odd, odd.swapcase():
            call("invoke", {"turns": ["1"]}, thread(name))
        assert verify(call.saver, keys, witness=for_sync_calls(backend)).clean
        self.roll_back(call, odd)
        with pytest.raises(RollbackError):
            call("get_state", thread(odd))
        assert call("get_state", thread(odd.swapcase())).values
        report = verify(call.saver, keys, witness=for_sync_calls(backend))
        assert [finding.thread_id for finding in report.findings] == [odd]
        call("delete_thread", odd)
        assert call("get_state", thread(odd)).values == {}

    @on(*WITH_A_CONNECTION, "valkey-aio")
    def test_an_outage_does_not_pass_for_a_new_thread(self, backend, call, keys):
        call("invoke", {"turns": ["1"]}, thread("t"))
        self.roll_back(call, "t")
        backend.go_down()
        for attempt in (
            lambda: call("get_state", thread("t")),
            lambda: call("delete_thread", "t"),
            lambda: verify(call.saver, keys, witness=for_sync_calls(backend)),
            lambda: backend.run(StoreClient(backend.plain, "witness").delete([(WITNESS, "a")])),
            lambda: backend.run(StoreClient(backend.plain, "witness").check()),
        ):
            with pytest.raises(UnavailableError, match="witness"):
                attempt()

    @on(*EVERY_STORE, "valkey-aio")
    def test_a_listing_has_every_page_and_nothing_from_next_door(self, backend):
        client = StoreClient(backend.plain, "witness")
        wanted = [((*WITNESS, "a"), key) for key in MORE_THAN_A_PAGE] + [((*WITNESS, "ab"), "k")]
        backend.run(client.put({name: {"text": PADDING} for name in wanted}))
        backend.run(client.put({(("sealpoint", "witnesses"), "k"): {"n": "1"}}))
        assert names(backend.run(client.items(WITNESS))) == [*MORE_THAN_A_PAGE, "k"]
        assert names(backend.run(client.items((*WITNESS, "a"), nested=False))) == MORE_THAN_A_PAGE
        backend.run(client.delete(wanted[1:]))
        assert backend.run(client.get(wanted[:2])) == [{"text": PADDING}, None]

    @on(*ASYNC, "valkey-aio")
    def test_it_outlives_a_cancelled_call(self, backend):
        client, name = StoreClient(backend.plain, "witness"), (WITNESS, "a")
        backend.loop.call(cancel_at_each_point, lambda: arun(client.put({name: {"n": "1"}})))
        backend.loop.call(cancel_at_each_point, lambda: arun(client.get([name, name])))
        backend.run(client.put({(WITNESS, "b"): {"n": "2"}}))
        assert backend.run(client.get([(WITNESS, "b")])) == [{"n": "2"}]

    def test_a_sqlite_connection_for_one_thread_is_told_what_it_needs(self, keys):
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            (witness := SqliteStore(connection)).setup()
            graph = protect(tally(InMemorySaver()), keys=keys, witness=witness)
            with pytest.raises(ConfigError, match="check_same_thread=False"):
                graph.invoke({"turns": []}, thread("t"))

    @on("dynamodb")
    def test_every_read_of_dynamodb_is_consistent_and_nothing_is_embedded(self, backend):
        asked, words = [], Words()
        backend.open()._embeddings, backend.plain._dims = words, Words.DIMS
        backend.plain.client.meta.events.register(
            "provide-client-params.dynamodb",
            lambda params, model, **_: asked.append((model.name, params.get("ConsistentRead"))),
        )
        client = StoreClient(backend.plain, "witness")
        backend.run(client.put({(WITNESS, "a"): {"n": "1"}}))
        for read in (
            client.get([(WITNESS, "a")]),
            client.items(WITNESS),
            client.items(WITNESS, nested=False),
        ):
            assert backend.run(read)
        assert asked[1:] == [("GetItem", True), ("Scan", True), ("Query", True)]
        assert not words.seen

    @on("dynamodb")
    def test_a_method_that_is_wrapped_on_the_instance_does_not_undo_that(self, backend):
        asked, store = [], backend.plain
        store.batch = mock.Mock(wraps=store.batch)
        store.client.meta.events.register(
            "provide-client-params.dynamodb.GetItem",
            lambda params, **_: asked.append(params.get("ConsistentRead")),
        )
        backend.run(StoreClient(store, "witness").get([(WITNESS, "a")]))
        assert asked == [True]

    @on("mongodb", "mongodb-async")
    def test_a_collection_whose_items_expire_gets_no_new_thread_or_key(self, backend, call, keys):
        call("invoke", {"turns": ["1"]}, thread("old"))
        key = TenantKeys(keys, backend.plain, tenant_of).writing_key("old")
        backend.connect(ttl_config={"default_ttl": 3600})  # Another store on the collection.
        with pytest.raises(ConfigError, match=r"cannot be a witness.*TTL index"):
            call("invoke", {"turns": ["1"]}, thread("new"))
        assert not list(call.saver.list(thread("new")))
        call("invoke", {"turns": ["2"]}, thread("old"))
        tenants = TenantKeys(keys, backend.plain, tenant_of)
        with pytest.raises(ConfigError, match=r"cannot be a key store.*TTL index"):
            tenants.writing_key("new")
        assert tenants.writing_key("old") == key
        (store := backend.sealed(keys)).put(("notes",), "a", {})
        assert names(store.search(())) == ["a"]

    @on("valkey")
    def test_a_subclass_of_valkeys_store_is_called_through_its_own_batch(self, backend):
        class Traced(type(backend.plain)):
            def batch(self, operations):
                seen.extend(operations)
                return super().batch(operations)

        seen = []
        client = StoreClient(Traced(backend.plain.client), "witness")
        backend.run(client.put({(WITNESS, "a"): {"n": "1"}}))
        assert PutOp(WITNESS, "a", {"n": "1"}, index=False) in seen
        backend.go_down()
        with pytest.raises(UnavailableError):
            backend.run(client.get([(WITNESS, "a")]))

    @on("mongodb")
    def test_mongodb_is_read_at_its_primary_and_its_vector_index_is_left_out(self, backend):
        from langgraph.store.mongodb import create_vector_index_config

        index = create_vector_index_config(Words.DIMS, words := Words(), ["text"])
        backend.collection = backend.collection.with_options(
            read_preference=ReadPreference.SECONDARY
        )
        with mock.patch.object(Collection, "list_search_indexes", lambda _: [index]):
            client = StoreClient(backend.open(index_config=index), "witness")
        backend.run(client.put({(WITNESS, "a"): {"text": "1"}}))
        with mock.patch.object(
            Collection, "find", autospec=True, side_effect=Collection.find
        ) as find:
            assert backend.run(client.get([(WITNESS, "a")])) == [{"text": "1"}]
        assert find.call_args.args[0].read_preference == ReadPreference.PRIMARY
        assert not words.seen


class TestKeyStore:
    @pytest.fixture
    def worker(self, backend, keys):
        return lambda root=keys: TenantKeys(root, for_sync_calls(backend), tenant_of)

    @on(*EVERY_STORE)
    def test_erasure_and_rotation_reach_every_tenant(self, backend, worker, keys):
        # Entries that fill a page by themselves, and that sort before the real ones.
        rotated = keys.add().promote()
        filler = {"root": rotated.writing.id, "text": PADDING}
        entries = {(("sealpoint", "keys"), key): filler for key in MORE_THAN_A_PAGE}
        backend.run(StoreClient(backend.plain, "key store").put(entries))
        made = {name: worker().writing_key(name) for name in ODD}
        gone = made.pop("a")
        assert worker().erase("a") == [gone.id]
        assert worker(rotated).rewrap() == len(ODD)
        last = worker(rotated.retire())
        assert {name: last.writing_key(name) for name in made} == made
        with pytest.raises(UnknownKeyError, match="erased"):
            last.key(gone.id)

    @on(*WITH_A_CONNECTION)
    def test_an_outage_does_not_pass_for_a_new_tenant_or_a_finished_job(self, backend, worker):
        key, tenants = worker().writing_key("a"), worker()
        backend.go_down()
        for attempt in (
            lambda: tenants.writing_key("a"),
            lambda: tenants.key(key.id),
            lambda: tenants.erase("a"),
            tenants.rewrap,
            tenants.root_keys_in_use,
        ):
            with pytest.raises(UnavailableError, match="key store"):
                attempt()

    @on(*ASYNC)
    def test_it_outlives_a_cancelled_call(self, backend, worker):
        tenants = worker()
        backend.loop.call(cancel_at_each_point, lambda: off_loop(tenants.writing_key, "a"))
        key = backend.loop.call(off_loop, tenants.writing_key, "a")
        assert worker().writing_key("a") == key

    @on("valkey-aio")
    def test_a_store_that_takes_no_sync_calls_is_refused(self, backend, keys):
        with pytest.raises(ConfigError, match="takes sync calls"):
            TenantKeys(keys, backend.plain, tenant_of).writing_key("a")
        assert backend.sync_store.client.keys() == []


class TestUnderASeal:
    @on(*EVERY_STORE)
    def test_an_odd_name_comes_back_or_is_refused(self, backend, keys, caplog):
        store, kept = backend.sealed(keys), {}
        for name in [(("labels", odd), "k") for odd in ODD] + [(("keys",), odd) for odd in ODD]:
            with suppress(ValueError):  # MongoDB refuses "/" by itself.
                store.put(*name, {"name": name})
                kept.setdefault(name[0], []).append(name[1])
        assert sum(map(len, kept.values())) >= 2 * len(ODD) - 6
        for namespace, wanted in kept.items():
            found = store.search(namespace, limit=100)
            assert names(found) == sorted(wanted)
            assert all(item.value["name"] == (item.namespace, item.key) for item in found)
            assert store.get(namespace, wanted[0]).value["name"] == (namespace, wanted[0])
        assert set(store.list_namespaces()) == set(kept)
        assert not refusals(caplog)

    @pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
    @on("valkey-aio")
    def test_a_store_whose_search_finds_nothing_is_not_searched(self, backend, keys):
        (store := backend.sealed(keys)).put(("a",), "k", {"n": 1})
        assert backend.loop.call(backend.plain.asearch, ("a",)) == []
        for search in lambda: store.search(("a",)), store.list_namespaces:
            with pytest.raises(ConfigError, match="finds nothing"):
                search()
        assert store.get(("a",), "k").value == {"n": 1}

    @on(*EVERY_STORE)
    def test_a_search_reads_every_page(self, backend, keys):
        store = backend.sealed(keys)
        store.batch(
            [PutOp(("a", "b"), key, {"key": key, "text": PADDING}) for key in MORE_THAN_A_PAGE]
        )
        assert names(store.search(("a", "b"), limit=None)) == MORE_THAN_A_PAGE
        for key in MORE_THAN_A_PAGE[0], MORE_THAN_A_PAGE[-1]:
            assert names(store.search(("a", "b"), filter={"key": key})) == [key]
        pages = [store.search(("a", "b"), limit=5, offset=n) for n in (0, 5, 10)]
        assert list(map(len, pages)) == [5, 5, 2]
        assert store.list_namespaces(limit=None) == [("a", "b")]

    @on("valkey", "dynamodb", "mongodb")
    def test_an_item_from_before_its_name_was_refused_still_opens(self, backend, keys):
        name = {
            "Valkey": (("files",), "/notes/tea.md"),
            "DynamoDB": (("user:7",), "tea"),
            "MongoDB": (("*",), "tea"),
        }[type(backend).__name__]
        SealedStore(elsewhere := InMemoryStore(), keys).put(*name, {"n": 1})
        backend.plant(*name, elsewhere.get(*name).value)
        store = backend.sealed(keys)
        assert store.get(*name).value == {"n": 1}
        (found,) = store.search(() if name[0] == ("*",) else name[0])
        assert (found.namespace, found.key) == name
        with pytest.raises(InvalidNamespaceError, match="by that same name"):
            store.put(*name, {"n": 2})
        store.delete(*name)
        assert store.get(*name) is None

    @on("dynamodb", "sqlite")
    def test_namespaces_are_cut_to_a_depth_as_the_store_cuts_them(self, backend, keys):
        (store := backend.sealed(keys)).put(("a", "b"), "k", {})
        assert store.list_namespaces(max_depth=1) == backend.plain.list_namespaces(max_depth=1)

    @pytest.mark.parametrize("limit", [0, -1])
    @on("sqlite", "mongodb")
    def test_a_limit_means_what_it_does_to_the_store(self, backend, keys, limit):
        (store := backend.sealed(keys)).batch([PutOp(("a",), key, {}) for key in MORE_THAN_A_PAGE])
        if (type(backend).__name__, limit) == ("MongoDB", -1):
            with pytest.raises(ValueError, match="negative"):
                store.search(("a",), limit=limit)
        else:
            assert names(store.search(("a",), limit=limit)) == names(
                backend.plain.search(("a",), limit=limit)
            )

    @on(*WITH_A_CONNECTION, "valkey-aio")
    def test_an_outage_is_the_stores_own_and_no_alarm(self, backend, keys, caplog):
        def outcome(store):
            try:
                if backend.loop:
                    return backend.loop.call(store.aget, ("a",), "k")
                return store.get(("a",), "k")
            except Exception as error:
                return type(error)

        backend.sealed(keys).put(("a",), "k", {})
        store = SealedStore(backend.plain, keys)
        backend.go_down()
        assert outcome(store) == outcome(backend.plain)
        assert not refusals(caplog)

    @on(*ASYNC)
    def test_it_outlives_a_cancelled_call(self, backend, keys):
        store = backend.sealed(keys)
        backend.loop.call(cancel_at_each_point, lambda: store.sealed.aput(("a",), "k", {"n": 1}))
        backend.loop.call(cancel_at_each_point, lambda: store.sealed.asearch(("a",)))
        store.put(("a",), "other", {"n": 2})
        assert store.get(("a",), "other").value == {"n": 2}

    @on("valkey", "valkey-async", "dynamodb")
    def test_a_read_gives_a_ttl_to_none_of_sealpoints_own_items(self, backend, keys):
        def expiring():
            client = backend.plain.client
            if is_valkey:
                return [name.decode()[-1] for name in client.keys("*") if client.ttl(name) > 0]
            rows = client.scan(TableName=backend.plain.table_name)["Items"]
            return [row["SK"]["S"] for row in rows if "expires_at" in row]

        own, is_valkey = ("sealpoint", "keys"), type(backend).__name__ == "Valkey"
        backend.run(StoreClient(backend.plain, "key store").put({(own, "k"): {"n": "1"}}))
        backend.sealed(keys).put(("notes",), "n", {})
        backend.plain.ttl_config = {"default_ttl": 60, "refresh_on_read": True}
        store = backend.sealed(keys, accept_unsealed=True)
        store.get(own, "k")
        for prefix in () if is_valkey else own, ("notes",):
            store.search(prefix)
        assert expiring() == ["n"]

    @on(*EVERY_STORE, "valkey-aio")
    def test_no_spelling_of_a_name_reaches_sealpoints_own_items(self, backend, keys):
        client, store = StoreClient(backend.plain, "witness"), backend.sealed(keys)
        own = [
            ((*WITNESS, "a"), "b"),
            (("sealpoint", "deleted"), "b"),
            (("sealpoint", "keys"), "b"),
        ]
        backend.run(client.put({name: {"n": "1"} for name in own}))
        for namespace, key in own:
            joined = [((separator.join(namespace),), key) for separator in "./:"]
            in_key = namespace[:1], "/".join((*namespace[1:], key))
            for name in (namespace, key), in_key, *joined, (("SÉALPOINT", *namespace[1:]), key):
                for value in {"n": 2}, None:
                    with pytest.raises(InvalidNamespaceError, match="reserved"):
                        store.batch([PutOp(*name, value)])
        assert backend.run(client.get(own)) == [{"n": "1"}] * 3
        store.put(("sealpoint", "notes"), "keys", {})
