"""One suite for each role of a store: a witness, a key store, and the store under a seal."""

import asyncio
from contextlib import suppress
from unittest import mock

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import InvalidNamespaceError, PutOp
from langgraph.store.memory import InMemoryStore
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

from tests.store.shelves import EVERY_STORE, WITH_A_CONNECTION, Words, names, on, refusals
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


def for_sync_calls(shelf):
    return shelf.sync_store if getattr(shelf, "has_async_client", False) else shelf.plain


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
    def call(self, shelf, keys):
        """Calls a method of a new worker, or its async twin. All workers share their saver."""

        def call(method, *arguments):
            graph = protect(tally(call.saver), keys=keys, witness=shelf.plain)
            target = graph.checkpointer if method == "delete_thread" else graph
            if shelf.loop:
                return shelf.loop.call(getattr(target, f"a{method}"), *arguments)
            return getattr(target, method)(*arguments)

        call.saver = InMemorySaver()
        return call

    @staticmethod
    def roll_back(call, name):
        checkpoints = call.saver.storage[name][""]
        del checkpoints[max(checkpoints)]

    @on(*EVERY_STORE, "valkey-aio")
    def test_a_rollback_is_noticed_whatever_the_threads_name(self, shelf, call, keys):
        odd = "".join(ODD)
        for name in odd, odd.swapcase():
            call("invoke", {"turns": ["1"]}, thread(name))
        assert verify(call.saver, keys, witness=for_sync_calls(shelf)).clean
        self.roll_back(call, odd)
        with pytest.raises(RollbackError):
            call("get_state", thread(odd))
        assert call("get_state", thread(odd.swapcase())).values
        report = verify(call.saver, keys, witness=for_sync_calls(shelf))
        assert [finding.thread_id for finding in report.findings] == [odd]
        call("delete_thread", odd)
        assert call("get_state", thread(odd)).values == {}

    @on(*WITH_A_CONNECTION, "valkey-aio")
    def test_an_outage_does_not_pass_for_a_new_thread(self, shelf, call, keys):
        call("invoke", {"turns": ["1"]}, thread("t"))
        self.roll_back(call, "t")
        shelf.go_down()
        for attempt in (
            lambda: call("get_state", thread("t")),
            lambda: call("delete_thread", "t"),
            lambda: verify(call.saver, keys, witness=for_sync_calls(shelf)),
            lambda: shelf.run(StoreClient(shelf.plain, "witness").delete([(WITNESS, "a")])),
            lambda: shelf.run(StoreClient(shelf.plain, "witness").check()),
        ):
            with pytest.raises(UnavailableError, match="witness"):
                attempt()

    @on(*EVERY_STORE, "valkey-aio")
    def test_a_listing_has_every_page_and_nothing_from_next_door(self, shelf):
        client = StoreClient(shelf.plain, "witness")
        wanted = [((*WITNESS, "a"), key) for key in MORE_THAN_A_PAGE] + [((*WITNESS, "ab"), "k")]
        shelf.run(client.put({name: {"text": PADDING} for name in wanted}))
        shelf.run(client.put({(("sealpoint", "witnesses"), "k"): {"n": "1"}}))
        assert names(shelf.run(client.items(WITNESS))) == [*MORE_THAN_A_PAGE, "k"]
        assert names(shelf.run(client.items((*WITNESS, "a"), nested=False))) == MORE_THAN_A_PAGE
        shelf.run(client.delete(wanted[1:]))
        assert shelf.run(client.get(wanted[:2])) == [{"text": PADDING}, None]

    @on(*ASYNC)
    def test_it_outlives_a_cancelled_call(self, shelf):
        client, name = StoreClient(shelf.plain, "witness"), (WITNESS, "a")
        shelf.loop.call(cancel_at_each_point, lambda: arun(client.put({name: {"n": "1"}})))
        shelf.loop.call(cancel_at_each_point, lambda: arun(client.get([name, name])))
        shelf.run(client.put({(WITNESS, "b"): {"n": "2"}}))
        assert shelf.run(client.get([(WITNESS, "b")])) == [{"n": "2"}]

    @on("dynamodb")
    def test_every_read_of_dynamodb_is_consistent_and_nothing_is_embedded(self, shelf):
        asked, words = [], Words()
        shelf.open()._embeddings, shelf.plain._dims = words, Words.DIMS
        shelf.plain.client.meta.events.register(
            "provide-client-params.dynamodb",
            lambda params, model, **_: asked.append((model.name, params.get("ConsistentRead"))),
        )
        client = StoreClient(shelf.plain, "witness")
        shelf.run(client.put({(WITNESS, "a"): {"n": "1"}}))
        for read in (
            client.get([(WITNESS, "a")]),
            client.items(WITNESS),
            client.items(WITNESS, nested=False),
        ):
            assert shelf.run(read)
        assert asked[1:] == [("GetItem", True), ("Scan", True), ("Query", True)]
        assert not words.seen

    @on("valkey")
    def test_a_subclass_of_valkeys_store_is_called_through_its_own_batch(self, shelf):
        class Traced(type(shelf.plain)):
            def batch(self, operations):
                seen.extend(operations)
                return super().batch(operations)

        seen = []
        client = StoreClient(Traced(shelf.plain.client), "witness")
        shelf.run(client.put({(WITNESS, "a"): {"n": "1"}}))
        assert PutOp(WITNESS, "a", {"n": "1"}, index=False) in seen
        shelf.go_down()
        with pytest.raises(UnavailableError):
            shelf.run(client.get([(WITNESS, "a")]))

    @on("mongodb")
    def test_mongodb_is_read_at_its_primary_and_its_vector_index_is_left_out(self, shelf):
        from langgraph.store.mongodb import create_vector_index_config

        index = create_vector_index_config(Words.DIMS, words := Words(), ["text"])
        shelf.collection = shelf.collection.with_options(read_preference=ReadPreference.SECONDARY)
        with mock.patch.object(Collection, "list_search_indexes", lambda _: [index]):
            client = StoreClient(shelf.open(index_config=index), "witness")
        shelf.run(client.put({(WITNESS, "a"): {"text": "1"}}))
        with mock.patch.object(
            Collection, "find", autospec=True, side_effect=Collection.find
        ) as find:
            assert shelf.run(client.get([(WITNESS, "a")])) == [{"text": "1"}]
        assert find.call_args.args[0].read_preference == ReadPreference.PRIMARY
        assert not words.seen


class TestKeyStore:
    @pytest.fixture
    def worker(self, shelf, keys):
        return lambda root=keys: TenantKeys(root, for_sync_calls(shelf), tenant_of)

    @on(*EVERY_STORE)
    def test_erasure_and_rotation_reach_every_tenant(self, shelf, worker, keys):
        # Entries that fill a page by themselves, and that sort before the real ones.
        rotated = keys.add().promote()
        filler = {"root": rotated.writing.id, "text": PADDING}
        entries = {(("sealpoint", "keys"), key): filler for key in MORE_THAN_A_PAGE}
        shelf.run(StoreClient(shelf.plain, "key store").put(entries))
        made = {name: worker().writing_key(name) for name in ODD}
        gone = made.pop("a")
        assert worker().erase("a") == [gone.id]
        assert worker(rotated).rewrap() == len(ODD)
        last = worker(rotated.retire())
        assert {name: last.writing_key(name) for name in made} == made
        with pytest.raises(UnknownKeyError, match="erased"):
            last.key(gone.id)

    @on(*WITH_A_CONNECTION)
    def test_an_outage_does_not_pass_for_a_new_tenant_or_a_finished_job(self, shelf, worker):
        key, tenants = worker().writing_key("a"), worker()
        shelf.go_down()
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
    def test_it_outlives_a_cancelled_call(self, shelf, worker):
        tenants = worker()
        shelf.loop.call(cancel_at_each_point, lambda: off_loop(tenants.writing_key, "a"))
        key = shelf.loop.call(off_loop, tenants.writing_key, "a")
        assert worker().writing_key("a") == key

    @on("valkey-aio")
    def test_a_store_that_takes_no_sync_calls_is_refused(self, shelf, keys):
        with pytest.raises(ConfigError, match="takes sync calls"):
            TenantKeys(keys, shelf.plain, tenant_of).writing_key("a")
        assert shelf.sync_store.client.keys() == []


class TestUnderASeal:
    @on(*EVERY_STORE)
    def test_an_odd_name_comes_back_or_is_refused(self, shelf, keys, caplog):
        store, kept = shelf.sealed(keys), {}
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

    @on(*EVERY_STORE)
    def test_a_search_reads_every_page(self, shelf, keys):
        store = shelf.sealed(keys)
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
    def test_an_item_from_before_its_name_was_refused_still_opens(self, shelf, keys):
        name = {
            "Valkey": (("files",), "/notes/tea.md"),
            "DynamoDB": (("user:7",), "tea"),
            "MongoDB": (("*",), "tea"),
        }[type(shelf).__name__]
        SealedStore(elsewhere := InMemoryStore(), keys).put(*name, {"n": 1})
        shelf.plant(*name, elsewhere.get(*name).value)
        store = shelf.sealed(keys)
        assert store.get(*name).value == {"n": 1}
        (found,) = store.search(() if name[0] == ("*",) else name[0])
        assert (found.namespace, found.key) == name
        with pytest.raises(InvalidNamespaceError, match="by that same name"):
            store.put(*name, {"n": 2})
        store.delete(*name)
        assert store.get(*name) is None

    @on("dynamodb", "sqlite")
    def test_namespaces_are_cut_to_a_depth_as_the_store_cuts_them(self, shelf, keys):
        (store := shelf.sealed(keys)).put(("a", "b"), "k", {})
        assert store.list_namespaces(max_depth=1) == shelf.plain.list_namespaces(max_depth=1)

    @pytest.mark.parametrize("limit", [0, -1])
    @on("sqlite", "mongodb")
    def test_a_limit_means_what_it_does_to_the_store(self, shelf, keys, limit):
        (store := shelf.sealed(keys)).batch([PutOp(("a",), key, {}) for key in MORE_THAN_A_PAGE])
        if (type(shelf).__name__, limit) == ("MongoDB", -1):
            with pytest.raises(ValueError, match="negative"):
                store.search(("a",), limit=limit)
        else:
            assert names(store.search(("a",), limit=limit)) == names(
                shelf.plain.search(("a",), limit=limit)
            )

    @on(*WITH_A_CONNECTION)
    def test_an_outage_is_the_stores_own_and_no_alarm(self, shelf, keys, caplog):
        def outcome(store):
            try:
                if shelf.loop:
                    return shelf.loop.call(store.aget, ("a",), "k")
                return store.get(("a",), "k")
            except Exception as error:
                return type(error)

        shelf.sealed(keys).put(("a",), "k", {})
        store = SealedStore(shelf.plain, keys)
        shelf.go_down()
        assert outcome(store) == outcome(shelf.plain)
        assert not refusals(caplog)

    @on(*ASYNC)
    def test_it_outlives_a_cancelled_call(self, shelf, keys):
        store = shelf.sealed(keys)
        shelf.loop.call(cancel_at_each_point, lambda: store.sealed.aput(("a",), "k", {"n": 1}))
        shelf.loop.call(cancel_at_each_point, lambda: store.sealed.asearch(("a",)))
        store.put(("a",), "other", {"n": 2})
        assert store.get(("a",), "other").value == {"n": 2}

    @on(*EVERY_STORE)
    def test_no_spelling_of_a_name_reaches_sealpoints_own_items(self, shelf, keys):
        client, store = StoreClient(shelf.plain, "witness"), shelf.sealed(keys)
        own = [
            ((*WITNESS, "a"), "b"),
            (("sealpoint", "deleted"), "b"),
            (("sealpoint", "keys"), "b"),
        ]
        shelf.run(client.put({name: {"n": "1"} for name in own}))
        for namespace, key in own:
            joined = [((separator.join(namespace),), key) for separator in "./:"]
            in_key = namespace[:1], "/".join((*namespace[1:], key))
            for name in (namespace, key), in_key, *joined, (("SÉALPOINT", *namespace[1:]), key):
                for value in {"n": 2}, None:
                    with pytest.raises(InvalidNamespaceError, match="reserved"):
                        store.batch([PutOp(*name, value)])
        assert shelf.run(client.get(own)) == [{"n": "1"}] * 3
        store.put(("sealpoint", "notes"), "keys", {})
