"""Each tenant's items are under its own key, and go when it is erased."""

import base64

import pytest
from langgraph.store.base import InvalidNamespaceError
from langgraph.store.memory import InMemoryStore

from sealpoint import SealedStore, TamperError, TenantKeys, UnknownKeyError, verify
from sealpoint.errors import ConfigError, TenantError, UnavailableError

from tests.store.backends import names, refusals
from tests.support.keys import tenant_of

TENANTS = ["acme", "bolt", "core", "dyne", "echo"]


def second_label(namespace):
    return namespace[1]


@pytest.fixture
def tenant_keys(keys):
    return TenantKeys(keys, InMemoryStore(), tenant_of)


def test_erasure_takes_one_tenants_items_and_fails_no_search(backend, tenant_keys, caplog):
    store = backend.sealed(tenant_keys, tenant_of=second_label, searchable=["kind"])
    for tenant in TENANTS:
        store.put(("orgs", tenant), tenant, {"kind": "x"})
        assert store.search(("orgs", tenant), filter={"kind": "x"})
    assert names(store.search(("orgs",), filter={"kind": "x"})) == TENANTS
    tenant_keys.erase("echo")
    for wanted in None, {"kind": "x"}:
        assert names(store.search((), filter=wanted)) == TENANTS[:-1]
        assert names(store.search(("orgs",), filter=wanted)) == TENANTS[:-1]
        assert store.search(("orgs", "echo"), filter=wanted) == []
    assert store.list_namespaces() == [("orgs", tenant) for tenant in TENANTS[:-1]]
    assert not refusals(caplog)
    assert [key for key in tenant_keys.keys_of("echo") if key.tenant] == []
    with pytest.raises(UnknownKeyError, match="erased") as refusal:
        store.get(("orgs", "echo"), "echo")
    assert refusal.value.erased and "forged" not in str(refusal.value)
    store.put(("orgs", "echo"), "back", {"kind": "x"})
    assert names(store.search(("orgs", "echo"), filter={"kind": "x"})) == ["back"]


def test_one_tenants_key_cannot_write_anothers_item(tenant_keys):
    plain = InMemoryStore()
    SealedStore(plain, tenant_keys, tenant_of=lambda _: "acme").put(("orgs", "bolt"), "a", {})
    with pytest.raises(TamperError, match="another tenant"):
        SealedStore(plain, tenant_keys, tenant_of=second_label).get(("orgs", "bolt"), "a")


def test_an_edited_key_id_is_no_erasure(tenant_keys, caplog):
    plain = InMemoryStore()
    store = SealedStore(plain, tenant_keys, tenant_of=second_label)
    bolt = ("orgs", "bolt")
    for namespace, key in (("orgs", "acme"), "a"), (bolt, "a"), (bolt, "b"):
        store.put(namespace, key, {})
    (erased,) = tenant_keys.erase("acme")
    assert verify(store, tenant_keys).clean and verify(plain, tenant_keys).clean

    stored = plain.get(bolt, "a").value
    living = tenant_keys.writing_key("bolt").id
    record = base64.b64decode(stored["sealpoint"]).replace(*map(bytes.fromhex, (living, erased)))
    plain.put(bolt, "a", stored | {"sealpoint": base64.b64encode(record).decode()})
    for read in lambda: store.get(bolt, "a"), lambda: store.search(bolt):
        with pytest.raises(TamperError, match="erased key of another tenant") as refusal:
            read()
        assert not getattr(refusal.value, "erased", False)
    caplog.clear()
    assert names(store.search(("orgs",))) == ["b"] and len(refusals(caplog)) == 1
    for named in store, plain:
        report = verify(named, tenant_keys)
        assert (len(report.findings), report.erased) == (1, 1)


def test_an_erased_item_that_was_moved_to_no_tenants_namespace_fails_no_search(tenant_keys):
    store = SealedStore(plain := InMemoryStore(), tenant_keys, tenant_of=second_label)
    for tenant in "acme", "bolt":
        store.put(("orgs", tenant), tenant, {})
    tenant_keys.erase("acme")
    plain.put(("short",), "moved", plain.get(("orgs", "acme"), "acme").value)
    assert names(store.search(())) == ["bolt"]
    assert len(verify(store, tenant_keys).findings) == 1


def test_items_from_before_tenants_still_open(keys, tenant_keys):
    SealedStore(plain := InMemoryStore(), keys).put(("orgs", "acme"), "a", {"n": 1})
    store = SealedStore(plain, tenant_keys, tenant_of=second_label)
    assert store.get(("orgs", "acme"), "a").value == {"n": 1}


def test_no_item_escapes_erasure_for_want_of_a_tenant(tenant_keys):
    with pytest.raises(ConfigError, match="need tenant_of"):
        SealedStore(InMemoryStore(), tenant_keys)
    with pytest.raises(TenantError, match="finds no tenant"):
        SealedStore(InMemoryStore(), tenant_keys, tenant_of=lambda _: None).put(("a",), "a", {})


def test_the_key_store_may_be_the_store_under_the_seal(keys, caplog):
    plain = InMemoryStore()
    store = SealedStore(plain, TenantKeys(keys, plain, tenant_of), tenant_of=second_label)
    store.put(("orgs", "acme"), "a", {})
    assert names(store.search(())) == ["a"] and not refusals(caplog)


def test_no_call_changes_a_key_store_that_is_under_the_seal(keys):
    plain = InMemoryStore()
    store = SealedStore(plain, TenantKeys(keys, plain, tenant_of), tenant_of=lambda n: n[0])
    for tenant in "acme", "bolt":
        store.put((tenant, "keys"), "a", {})
    store.keys.erase("bolt")
    entries = plain.search(("sealpoint",))
    assert len({entry.namespace for entry in entries}) == 3
    for entry in entries:
        for value in {"n": 1}, None:
            with pytest.raises(InvalidNamespaceError, match="reserved"):
                store.put(entry.namespace, entry.key, value)
    assert plain.search(("sealpoint",)) == entries


def test_an_unreachable_key_store_does_not_pass_for_an_empty_search(keys):
    class Failing(InMemoryStore):
        def batch(self, ops):
            raise ConnectionError

    plain = InMemoryStore()
    working, broken = (TenantKeys(keys, each, tenant_of) for each in (InMemoryStore(), Failing()))
    SealedStore(plain, working, tenant_of=second_label).put(("orgs", "acme"), "a", {})
    with pytest.raises(UnavailableError, match="key store"):
        SealedStore(plain, broken, tenant_of=second_label).search(("orgs",))
