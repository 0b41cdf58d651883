"""`TenantKeys` alone. Each `worker()` stands for another process on the same key store."""

import asyncio
import enum
import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from sealpoint import ConfigError, Keyring, TamperError, TenantKeys, UnknownKeyError
from sealpoint.blocking import off_loop
from sealpoint.errors import TenantError, UnavailableError
from sealpoint.keys.provider import (
    checked_provider,
    erased_key_belonged_to,
    listed_keys,
    tenant_finder,
)
from sealpoint.keys.tenants import provider
from sealpoint.keys.tenants.wrapping import label_of

from tests.support.keys import WatchedStore, eventually, tenant_of

KEYS, ERASURES, WRITING = (("sealpoint", name) for name in ("keys", "erasures", "writing"))


@pytest.fixture
def key_store():
    return WatchedStore()


@pytest.fixture
def worker(keys, key_store):
    return lambda root=keys: TenantKeys(root, key_store, tenant_of)


def refusal(tenants, key_id):
    with pytest.raises(UnknownKeyError) as caught:
        tenants.key(key_id)
    assert caught.value.key_id == key_id
    return caught.value


def putting(namespace):
    return lambda op: isinstance(op, PutOp) and op.namespace == namespace and op.value


def test_each_tenant_has_a_key_that_other_workers_find(worker, keys, key_store):
    names = "acme-ltd", "Acme-ltd", "a.b%_", "zoë@example.com", "\0", "x" * 1000
    made = [worker().writing_key(name) for name in names]
    assert len(set(made)) == len(names)
    for name, key in zip(names, made, strict=True):
        assert worker().writing_key(name) == worker().key(key.id) == key
        assert worker().key(key.id).tenant == name
    assert worker().key(keys.writing.id) is keys.writing
    assert "acme-ltd" not in json.dumps([item.dict() for item in key_store.search((), limit=99)])
    assert "TenantKeys" in refusal(keys, made[0].id).fix


def test_a_warm_call_asks_nothing_and_a_key_stays_one_object(worker, key_store, clock):
    tenants = worker()
    key = weakref.ref(tenants.writing_key("a"))
    for _ in range(4):
        key_store.calls.clear()
        assert tenants.writing_key("a") is tenants.key(key().id) is key()
        assert key_store.calls == []
        clock.sleep(31)
        assert tenants.writing_key("a") is key()
        assert key_store.calls


@pytest.mark.parametrize("name", [7, b"a", "", "\ud800", "x" * 1001, ["a"]])
def test_what_is_no_tenants_name_is_refused(worker, name):
    with pytest.raises(ConfigError, match="tenant's name"):
        worker().tenant_of({"configurable": {"tenant": name}})
    with pytest.raises(ConfigError, match="tenant's name"):
        worker().erase(name)


def test_arguments_are_checked(worker, keys, key_store):
    class Expiring(InMemoryStore):
        ttl_config = {"default_ttl": 60}  # noqa: RUF012

    for arguments, cause in (
        (("keys.json", key_store, tenant_of), "KeyProvider"),
        ((worker(), key_store, tenant_of), "cannot have tenants"),
        ((keys, {}, tenant_of), "BaseStore"),
        ((keys, Expiring(), tenant_of), "TTL"),
        ((keys, key_store, "tenant"), "function"),
    ):
        with pytest.raises(ConfigError, match=cause):
            TenantKeys(*arguments)
    with pytest.raises(ConfigError, match="names no tenant"):
        worker().writing_key(None)
    with pytest.raises(ConfigError, match=r"\.get"):
        TenantKeys(keys, key_store, lambda config: config["tenant"]).tenant_of({})
    member = enum.Enum("Tenant", {"A": "acme"}, type=str).A
    found = worker().tenant_of({"configurable": {"tenant": member}})
    assert (found, type(found)) == ("acme", str)


def test_a_subclass_keeps_its_tenants(keys, key_store):
    class Own(TenantKeys):
        pass

    own = checked_provider(Own(keys, key_store, tenant_of))
    assert tenant_finder(own)({"configurable": {"tenant": "a"}}) == "a"


def test_workers_that_race_on_a_new_tenant_lose_nothing(worker, key_store, keys):
    made = []
    key_store.once_before(putting(KEYS), lambda: made.append(worker().writing_key("a")))
    made.append(worker().writing_key("a"))
    assert made[0] != made[1]
    assert [worker().key(key.id) for key in made] == made
    assert set(listed_keys(worker(), "a")) == {*made, keys.writing}
    assert worker().erase("a") == sorted(key.id for key in made)
    assert all(refusal(worker(), key.id).erased for key in made)
    assert listed_keys(worker(), "a") == [keys.writing]


def test_threads_of_one_worker_make_one_key(worker, key_store):
    key_store.before = lambda _: threading.Event().wait(0.002)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(worker().writing_key, "a" * 8))) == 1


def test_the_key_store_cannot_give_a_key_to_another_tenant(worker, key_store):
    a, b = map(worker().writing_key, "ab")
    key_store.put(WRITING, label_of("a"), {"key": b.id})
    with pytest.raises(TamperError, match="does not belong"):
        worker().writing_key("a")
    value = key_store.get(KEYS, b.id).value
    key_store.put(KEYS, a.id, value)
    key_store.put(KEYS, b.id, value | {"tenant": label_of("a")})
    assert not any(refusal(worker(), key.id).erased for key in (a, b))
    with pytest.raises(ConfigError, match="not complete"):
        worker().erase("a")
    assert key_store.search(ERASURES) == []


@pytest.mark.parametrize("field", ["tenant", "root", "wrapped"])
@pytest.mark.parametrize("value", [None, 1, "", "é\ud800\x1b", "AAAA", [], {}])
def test_a_damaged_entry_is_an_error_and_is_not_replaced(worker, key_store, field, value):
    key = worker().writing_key("a")
    key_store.put(KEYS, key.id, key_store.get(KEYS, key.id).value | {field: value})
    assert str(refusal(worker(), key.id)).isprintable()
    with pytest.raises(UnknownKeyError):
        worker().writing_key("a")


def test_a_worker_with_the_wrong_root_changes_nothing(worker, keys):
    key, stranger = worker().writing_key("a"), worker(Keyring.generate())
    for call in stranger.writing_key, stranger.erase:
        with pytest.raises((UnknownKeyError, ConfigError), match=keys.writing.id):
            call("a")
    assert worker().writing_key("a") == key


def test_made_up_ids_cost_little_and_hide_no_new_key(worker, key_store, clock):
    worker().writing_key("first")  # The store is probed once.
    key_store.calls.clear()
    tenants, start = worker(), clock.now
    for number in range(500):
        refusal(tenants, f"{number:016x}")
        refusal(tenants, "7e4a" + "0" * 12)
    assert len(key_store.calls) == 1
    for number in range(5000):
        refusal(tenants, f"7e4a{number:012x}")
    assert len(key_store.calls) <= 202 + 100 * (clock.now - start)
    assert len(tenants._refusals._entries) <= 4096
    new = worker().writing_key("a")
    assert tenants.key(new.id) == new


def test_memory_is_bounded(worker, monkeypatch):
    monkeypatch.setattr(provider, "CAPACITY", 10)
    tenants = worker()
    made = [(weakref.ref(key), key.id) for key in map(tenants.writing_key, map(str, range(50)))]
    assert sum(key() is not None for key, _ in made) == 10
    assert tenants.key(made[0][1]).tenant == "0"


def test_erasing_is_at_once_here_and_within_a_minute_elsewhere(worker, key_store, clock):
    here, busy, idle = worker(), worker(), worker()
    key_id, other = here.writing_key("a").id, here.writing_key("b")
    references = [weakref.ref(tenants.writing_key("a")) for tenants in (here, busy, idle)]
    wrapped = key_store.get(KEYS, key_id).value["wrapped"]
    assert here.erase("a") == here.erase("a") == [key_id]
    assert wrapped not in str([item.value for item in key_store.search((), limit=99)])
    error = refusal(here, key_id)
    assert (error.erased, "erased" in str(error), "forged" in str(error)) == (True, True, False)
    clock.sleep(30)
    assert refusal(busy, key_id).erased
    clock.sleep(15)
    gc.collect()
    eventually(lambda: all(key() is None for key in references))
    assert busy.key(other.id) == other
    assert here.erase("nobody") == []


def test_a_key_is_not_used_while_the_store_is_down(worker, key_store, clock):
    tenants = worker()
    key = tenants.writing_key("a")
    key_store.before = lambda _: 1 / 0
    clock.sleep(30)
    with pytest.raises(UnavailableError, match="key store cannot be reached: it raised Zero"):
        tenants.key(key.id)
    key_store.before = lambda _: None
    assert tenants.key(key.id) is key


def test_only_the_root_can_say_that_a_key_was_erased(worker, key_store):
    a, b = map(worker().writing_key, "ab")
    worker().erase("a")
    for forged in key_store.get(ERASURES, a.id).value, key_store.get(KEYS, b.id).value, {"a": 1}:
        key_store.put(ERASURES, b.id, forged)
        assert worker().key(b.id) == b
    key_store.delete(KEYS, b.id)
    error = refusal(worker(), b.id)
    assert (error.erased, "forged" in str(error)) == (False, True)


def test_a_tenant_who_comes_back_starts_afresh(worker):
    tenants = worker()
    old = tenants.writing_key("a")
    tenants.erase("a")
    new = tenants.writing_key("a")
    assert old != new == worker().writing_key("a")
    assert refusal(worker(), old.id).erased
    assert tenants.erase("a") == sorted([old.id, new.id])


def test_an_erasure_in_the_middle_of_making_a_first_key(worker, key_store):
    tenants = worker()
    key_store.once_before(putting(WRITING), lambda: tenants.erase("a"))
    lost = tenants.writing_key("a")
    assert refusal(tenants, lost.id).erased
    assert lost != tenants.writing_key("a") == worker().writing_key("a")


def test_rotating_the_root_rewraps_keys_and_erasures(worker, keys):
    a, b = map(worker().writing_key, "ab")
    worker().erase("a")
    rotated = keys.add().promote()
    assert worker().root_keys_in_use() == {keys.writing.id: 2}
    assert [worker(rotated).rewrap() for _ in range(2)] == [2, 0]
    assert worker().root_keys_in_use() == {rotated.writing.id: 2}
    assert worker(rotated.retire()).writing_key("b") == b
    assert refusal(worker(rotated.retire()), a.id).erased


def test_rewrapping_does_not_bring_back_an_erased_key(worker, keys, key_store, caplog):
    key, rotated = worker().writing_key("a"), keys.add().promote()
    key_store.once_before(putting(KEYS), lambda: worker(rotated).erase("a"))
    worker(rotated).rewrap()
    assert key_store.search(KEYS) == []
    assert refusal(worker(rotated), key.id).erased
    assert f"{key.id} was erased while" in caplog.text


def test_a_rewrap_that_raced_an_erasure_and_died_is_finished_by_the_next(worker, keys, key_store):
    key, rotated = worker().writing_key("a"), keys.add().promote()

    def erase_and_then_fail():
        worker(rotated).erase("a")
        key_store.once_before(lambda op: isinstance(op, GetOp), lambda: 1 / 0)

    key_store.once_before(putting(KEYS), erase_and_then_fail)
    with pytest.raises(UnavailableError):
        worker(rotated).rewrap()
    assert key_store.get(KEYS, key.id).value["root"] == rotated.writing.id
    assert worker(rotated).rewrap() == 0
    assert key_store.search(KEYS) == []


def test_calls_that_wait_for_a_tenants_key_share_its_outage(worker, key_store, monkeypatch):
    tenants, waiting = worker(), threading.Semaphore(0)
    tenants.writing_key("other")

    class Announcing:
        lock = threading.Lock()

        def __enter__(self):
            waiting.release()
            self.lock.acquire()

        def __exit__(self, *error):
            self.lock.release()

    def fail_once_all_wait(operations):
        key_store.before = lambda operations: 1 / 0
        assert all(waiting.acquire(timeout=60) for _ in range(4))
        raise ConnectionError

    monkeypatch.setattr(tenants, "_tenant_locks", [Announcing()])
    key_store.calls.clear()
    key_store.before = fail_once_all_wait
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(tenants.writing_key, "a") for _ in range(4)]
    assert {type(call.exception()) for call in calls} == {UnavailableError}
    assert len(key_store.calls) == 1
    key_store.before = lambda operations: None
    assert tenants.writing_key("a").tenant == "a"


@pytest.mark.parametrize("name", ["", "x" * 1001, "\ud800"], ids=["empty", "long", "not text"])
def test_a_config_whose_tenant_cannot_be_one_is_a_tenant_error(worker, name):
    with pytest.raises(TenantError):
        worker().tenant_of({"configurable": {"tenant": name}})


def test_rewrapping_goes_past_a_forged_entry_and_does_not_make_it_authentic(
    worker, keys, key_store
):
    forged = {"root": keys.writing.id, "tenant": label_of("a"), "wrapped": "A" * 64}
    key_store.put(KEYS, "7e4a" + "0" * 12, forged)
    key, rotated = worker().writing_key("a"), keys.add().promote()
    with pytest.raises(UnknownKeyError, match="fails authentication"):
        worker(rotated).rewrap()
    assert worker(rotated.retire()).key(key.id) == key
    assert key_store.get(KEYS, "7e4a" + "0" * 12).value == forged


def test_more_entries_than_one_search_gives(worker, keys):
    tenants = worker()
    for number in range(1100):
        tenants.writing_key(str(number))
    assert worker(keys.add().promote()).rewrap() == 1100


def test_the_key_store_is_never_called_on_an_event_loop(worker, key_store):
    async def use():
        key = await off_loop(worker().writing_key, "a")
        assert await off_loop(worker().key, key.id) == key
        assert key in await off_loop(listed_keys, worker(), "a")

    asyncio.run(use())
    assert key_store.calls
    assert threading.current_thread() not in key_store.calls


def test_a_proof_of_erasure_says_whose_key_it_was(worker, key_store):
    a, b = map(worker().writing_key, "ab")
    worker().erase("a")
    owners = [erased_key_belonged_to(worker(), a.id, name) for name in ("a", "b", "\ud800")]
    assert owners == [True, False, False]
    assert not erased_key_belonged_to(worker(), b.id, "b")
    key_store.put(ERASURES, a.id, key_store.get(ERASURES, a.id).value | {"tenant": label_of("b")})
    assert not any(erased_key_belonged_to(worker(), a.id, name) for name in "ab")


@pytest.mark.parametrize("is_proof_damaged", [False, True])
def test_rewrap_never_stores_an_erased_key(worker, keys, key_store, is_proof_damaged):
    key_id = worker().writing_key("a").id
    backup = key_store.get(KEYS, key_id).value
    worker().erase("a")
    key_store.put(KEYS, key_id, backup)
    if is_proof_damaged:
        key_store.put(ERASURES, key_id, key_store.get(ERASURES, key_id).value | {"wrapped": ""})
    stored = []
    key_store.before = lambda operations: stored.extend(filter(putting(KEYS), operations))
    if is_proof_damaged:
        with pytest.raises(UnknownKeyError, match="fails authentication"):
            worker(keys.add().promote()).rewrap()
    else:
        assert worker(keys.add().promote()).rewrap() == 1
        assert key_store.get(KEYS, key_id) is None
    assert not stored


def test_erase_does_not_succeed_while_the_key_is_still_there(worker, key_store):
    key_id = worker().writing_key("a").id

    def lose_deletions(operations):
        operations[:] = [
            GetOp(op.namespace, op.key) if isinstance(op, PutOp) and op.value is None else op
            for op in operations
        ]

    key_store.before = lose_deletions
    with pytest.raises(ConfigError, match="still has a key"):
        worker().erase("a")
    assert key_store.get(KEYS, key_id)


def test_a_missing_tenant_is_a_tenant_error(keys, key_store):
    tenants = TenantKeys(keys, key_store, lambda config: config["tenant"])
    for attempt in tenants.writing_key, lambda: tenants.tenant_of({}):
        with pytest.raises(TenantError):
            attempt()
