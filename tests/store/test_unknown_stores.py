"""A store that sealpoint does not know is probed, and serves or is refused before it is needed."""

import asyncio
import itertools
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore

from sealpoint import ConfigError, RollbackError, SealedStore, TenantKeys, protect, verify
from sealpoint.errors import UnavailableError
from sealpoint.steps import arun, run
from sealpoint.stores import client as client_module
from sealpoint.stores.client import StoreClient

from tests.store.backends import names
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.worker import tally

NAME = ("sealpoint", "witness", "a"), "b"


class Own(BaseStore):
    """An application's own store, which works. Each subclass has one habit of a real store."""

    def __init__(self, items=None):
        self.items, self.batches = items or InMemoryStore(), []

    def batch(self, operations):
        self.batches.append(operations := list(operations))
        return [self.make(op) for op in operations]

    async def abatch(self, operations):
        await asyncio.sleep(0)
        return self.batch(operations)

    def make(self, op):
        return self.items.batch([op])[0]


class Quiet(Own):
    """Answers the operations that fail as if it were empty."""

    failing = ()

    def make(self, op):
        if isinstance(op, self.failing):
            return [] if isinstance(op, SearchOp) else None
        return super().make(op)


class Paged(Own):
    def make(self, op):
        return super().make(op._replace(limit=min(op.limit, 50)) if type(op) is SearchOp else op)


class Caching(Own):
    def make(self, op):
        if isinstance(op, GetOp):
            return vars(self).setdefault(repr(op[:2]), super().make(op))
        return super().make(op)


class EndsAtAMegabyte(Own):
    def make(self, op):
        if not isinstance(op, SearchOp):
            return super().make(op)
        found = super().make(op._replace(limit=op.offset + op.limit, offset=0))
        sizes = itertools.accumulate(len(str(item.value)) for item in found)
        return found[op.offset : sum(size <= 2**20 for size in sizes)]


class FiltersAfterItsLimit(Own):
    def make(self, op):
        if not isinstance(op, SearchOp):
            return super().make(op)
        found = super().make(op._replace(filter=None))
        return [item for item in found if (op.filter or {}).items() <= item.value.items()]


class NeverDeletes(Own):
    def make(self, op):
        return None if isinstance(op, PutOp) and op.value is None else super().make(op)


class MatchesNoPrefix(Own):
    def make(self, op):
        found = super().make(op)
        if isinstance(op, SearchOp):
            return [item for item in found if item.namespace == op.namespace_prefix]
        return found


class JoinsNames(Own):
    def make(self, op):
        if isinstance(op, GetOp | PutOp):
            *namespace, key = "|".join((*op.namespace, op.key)).split("|")
            op = op._replace(namespace=tuple(namespace), key=key)
        return super().make(op)


def worker(saver, keys, witness):
    return protect(tally(saver), keys=keys, witness=witness)


@pytest.mark.parametrize("kind", [Caching, EndsAtAMegabyte, NeverDeletes, MatchesNoPrefix])
def test_an_unfit_witness_is_refused_before_a_checkpoint_is_stored(kind, keys):
    saver, witness = InMemorySaver(), kind()
    graph = worker(saver, keys, witness)
    for _ in range(2):
        witness.batches.clear()
        with pytest.raises(ConfigError, match=f"{kind.__name__} cannot be a witness"):
            graph.invoke({"turns": []}, thread("t"))
    assert len(witness.batches) == 1, "it is probed once"
    assert not list(saver.list(None))
    assert kind is NeverDeletes or not witness.items.search(())


@pytest.mark.parametrize("kind", [Caching, EndsAtAMegabyte, FiltersAfterItsLimit, NeverDeletes])
def test_an_unfit_key_store_gets_no_key_and_still_opens_those_that_it_has(kind, keys):
    key = TenantKeys(keys, items := InMemoryStore(), tenant_of).writing_key("old")
    tenants = TenantKeys(keys, kind(items), tenant_of)
    for attempt in lambda: tenants.writing_key("new"), lambda: tenants.erase("old"), tenants.rewrap:
        with pytest.raises(ConfigError, match="cannot be a key store"):
            attempt()
    assert tenants.key(key.id) == tenants.writing_key("old") == key
    assert names(items.search(("sealpoint", "keys"))) == [key.id]


def test_an_unfit_witness_goes_on_serving_the_threads_that_it_has(keys):
    saver, items = InMemorySaver(), InMemoryStore()
    worker(saver, keys, items).invoke({"turns": []}, thread("t"))
    graph = worker(saver, keys, MatchesNoPrefix(items))
    graph.invoke({"turns": []}, thread("t"))
    saver.storage["t"][""].popitem()
    with pytest.raises(RollbackError):
        graph.get_state(thread("t"))
    with pytest.raises(ConfigError, match="cannot be a witness"):
        verify(saver, keys, witness=MatchesNoPrefix(items))


@pytest.mark.parametrize("failing", [(GetOp, PutOp, SearchOp), (GetOp,)])
@pytest.mark.parametrize("is_new_worker", [False, True])
def test_a_silent_outage_does_not_pass_for_a_new_thread(keys, failing, is_new_worker):
    saver, witness = InMemorySaver(), Quiet()
    (graph := worker(saver, keys, witness)).invoke({"turns": []}, thread("t"))
    saver.storage["t"][""].popitem()
    graph = worker(saver, keys, witness) if is_new_worker else graph
    witness.failing = failing
    with pytest.raises(UnavailableError):
        graph.get_state(thread("t"))
    witness.failing = ()
    with pytest.raises(RollbackError):
        graph.get_state(thread("t"))


def test_a_silent_outage_that_ends_during_a_call_does_not_pass_for_an_absence(monkeypatch):
    class Recovering(Own):
        misses = 0

        def make(self, op):
            self.misses -= 1
            return None if self.misses >= 0 else super().make(op)

    monkeypatch.setattr(client_module, "RETRY_SECONDS", 60)
    client = StoreClient(store := Recovering(), "witness")
    run(client.put({NAME: {"n": "1"}}))
    for store.misses in range(1, 4):
        assert run(client.get([NAME])) == [{"n": "1"}]


def test_a_search_that_fails_in_silence_is_no_empty_key_store(keys):
    tenants = TenantKeys(keys, key_store := Quiet(), tenant_of)
    tenants.writing_key("a")
    key_store.failing = SearchOp
    for attempt in lambda: tenants.erase("a"), tenants.rewrap:
        with pytest.raises(UnavailableError):
            attempt()


def test_a_store_that_caps_its_pages_is_read_to_its_end(keys):
    client = StoreClient(store := Paged(), "witness")
    run(client.put({(NAME[0], f"{n:03}"): {"n": "1"} for n in range(120)}))
    assert len(run(client.items(NAME[0][:2]))) == 120
    sealed = SealedStore(store, keys)
    sealed.batch([PutOp(("a",), str(n), {"n": n}) for n in range(120)])
    assert names(sealed.search(("a",), filter={"n": 119})) == ["119"]
    assert len(sealed.search(("a",), offset=115)) == 5


def test_equal_searches_that_share_an_answer_each_get_every_item_once(keys):
    class Queued(AsyncBatchedBaseStore):
        abatch = Paged().abatch

    async def search_twice():
        store = SealedStore(Queued(), keys)
        await store.abatch([PutOp(("a",), str(n), {"n": 1}) for n in range(60)])
        searches = (store.asearch(("a",), filter={"n": 1}, limit=500) for _ in range(2))
        return await asyncio.gather(*searches)

    assert list(map(len, asyncio.run(search_twice()))) == [60, 60]


def test_a_cancelled_call_leaves_the_store_behind_a_wrapper_usable():
    class Passing(Own):
        async def abatch(self, operations):
            return await self.items.abatch(operations)

    began, may_end = threading.Event(), threading.Event()

    def hold_the_statement(text):
        began.set()
        may_end.wait(60)

    async def cancel_and_call_again():
        async with AsyncSqliteStore.from_conn_string(":memory:") as plain:
            client = StoreClient(Passing(plain), "witness")
            await arun(client.put({NAME: {"n": "1"}}))
            await plain.conn.set_trace_callback(hold_the_statement)
            call = asyncio.ensure_future(arun(client.get([NAME])))
            await asyncio.to_thread(began.wait, 60)
            call.cancel()
            await asyncio.wait([call])
            may_end.set()
            return await arun(client.get([NAME]))

    assert asyncio.run(cancel_and_call_again()) == [{"n": "1"}]


def test_one_probe_serves_all_calls_and_workers_and_a_read_stays_one_round_trip():
    async def read_at_once(client):
        await asyncio.gather(*(arun(client.get([NAME])) for _ in range(5)))

    store = Own()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client_module, "RETRY_SECONDS", 60)
        asyncio.run(read_at_once(StoreClient(store, "witness")))
    assert sum(len(batch) > 100 for batch in store.batches) == 2, "one batch stores, one deletes"
    assert len(store.items.search(())) == 1
    store.batches.clear()
    assert run(StoreClient(store, "witness").get([NAME])) == [None]
    assert len(store.batches) == 1


def test_a_check_leaves_nothing_behind():
    run(StoreClient(store := Own(), "witness").check())
    assert not store.items.search(())
    with pytest.raises(ConfigError, match="cannot be a witness"):
        run(StoreClient(MatchesNoPrefix(), "witness").check())


def test_a_brief_outage_is_waited_out_and_a_long_one_raises_without_the_stores_words(monkeypatch):
    class Flaky(Own):
        failures = 0

        def make(self, op):
            if self.failures:
                self.failures -= 1
                raise ConnectionError("pass" + "word")
            return super().make(op)

    client = StoreClient(store := Flaky(), "witness")
    run(client.put({NAME: {"n": "1"}}))
    monkeypatch.setattr(client_module, "_FIRST_DELAY", 0.001)
    monkeypatch.setattr(client_module, "RETRY_SECONDS", 60)
    for driver in run, lambda steps: asyncio.run(arun(steps)):
        store.failures = 3
        assert driver(client.get([NAME])) == [{"n": "1"}]
    monkeypatch.setattr(client_module, "RETRY_SECONDS", 0.01)
    store.failures = 10**9
    with pytest.raises(UnavailableError, match="ConnectionError") as refusal:
        run(client.get([NAME]))
    assert "password" not in str(refusal.value) and refusal.value.__suppress_context__


def test_a_sealed_store_can_itself_be_the_witness_and_the_key_store(keys):
    store, saver = SealedStore(InMemoryStore(), keys), InMemorySaver()
    graph = worker(saver, TenantKeys(keys, store, tenant_of), store)
    graph.invoke({"turns": []}, thread("t", tenant="a"))
    saver.storage["t"][""].popitem()
    with pytest.raises(RollbackError):
        graph.get_state(thread("t"))


@pytest.mark.parametrize("options", [{"seal_writes": False}, {"accept_unsealed": True}, {}])
def test_a_witness_and_a_key_store_lose_nothing_when_their_store_is_sealed(keys, options):
    saver, plain, rotated = InMemorySaver(), InMemoryStore(), keys.add().promote()
    earlier = TenantKeys(keys, plain, tenant_of)
    for name in "tu":
        worker(saver, earlier, plain).invoke({"turns": []}, thread(name, tenant=name))
    store = SealedStore(plain, rotated, **options)
    assert TenantKeys(rotated, store, tenant_of).rewrap() == 2
    worker(saver, tenants := TenantKeys(rotated, store, tenant_of), store).invoke(
        {"turns": []}, thread("u")
    )
    saver.storage["t"][""].popitem()
    assert [each.thread_id for each in verify(saver, tenants, witness=store).findings] == ["t"]
    with pytest.raises(RollbackError):
        worker(saver, tenants, store).get_state(thread("t"))


def test_a_name_that_it_would_change_is_refused_under_a_seal(keys):
    store = SealedStore(plain := JoinsNames(), keys)
    for name in (("a|b",), "k"), (("a",), "k|l"):
        with pytest.raises(InvalidNamespaceError, match=r"with '\|'"):
            store.put(*name, {})
    assert not plain.items.search(())
    store.put(("user:7",), "/a.md", {})
    assert names(plain.items.search(())) == names(store.search(("user:7",))) == ["/a.md"]
    plain.batches.clear()
    store.put(("user:8",), "/b.md", {})
    assert len(plain.batches) == 1
