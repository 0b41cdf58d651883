"""The runbooks for tenants, with the application's provider named as `app:keys`."""

import io
import sys
from contextlib import ExitStack

import pytest
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from sealpoint import Keyring, TenantKeys, UnknownKeyError, protect

from tests.support import servers
from tests.support.cli import sealpoint, succeeds
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.worker import tally

APP = """
from contextlib import asynccontextmanager
from langgraph.store.{module} import Async{name}
from sealpoint import KeyFile, TenantKeys
from tests.support.keys import tenant_of

root = KeyFile("keys.json")

@asynccontextmanager
async def keys():
    async with Async{name}.from_conn_string({location!r}) as key_store:
        yield TenantKeys(KeyFile("keys.json"), key_store, tenant_of)
"""
KEYS = "--keys", "tenant_app:keys"
BOTH = pytest.mark.stores("sqlite", "postgres")


@pytest.fixture
def key_store(store, path, request, monkeypatch):
    if "://" in store.location:
        kind, module = PostgresStore, "postgres"
        location = servers.new_postgres_database(request.getfixturevalue("postgres_url"))
    else:
        kind, module, location = SqliteStore, "sqlite", str(path.with_name("key-store.sqlite"))
    source = APP.format(module=module, name=kind.__name__, location=location)
    path.with_name("tenant_app.py").write_text(source)
    monkeypatch.chdir(path.parent)
    with ExitStack() as stack:
        stack.callback(sys.modules.pop, "tenant_app", None)
        opened = stack.enter_context(kind.from_conn_string(location))
        opened.setup()
        yield opened


@pytest.fixture
def worker(store, path, key_store):
    """Makes a new worker, on a store that three tenants have written to."""

    def worker():
        keys = TenantKeys(Keyring.load(path), key_store, tenant_of)
        return protect(tally(store.saver()), keys=keys)

    for name in "abc":
        worker().invoke({"turns": [name]}, thread(name, tenant=name))
    return worker


def readable(graph):
    found = ""
    for name in "abc":
        try:
            found += graph.get_state(thread(name, tenant=name)).values["turns"][0]
        except UnknownKeyError as error:
            found += "-" if error.erased else "?"
    return found


@pytest.mark.parametrize(("answer", "status"), [("", 2), ("\n", 2), ("n\n", 2), (" Y\r\n", 0)])
def test_erase_asks_first(worker, monkeypatch, answer, status):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    result = sealpoint("keys", "erase", "b", *KEYS)
    assert (result.status, "cannot be undone" in result.err) == (status, True)
    assert readable(worker()) == ("abc" if status else "a-c")


def test_erase_refuses_a_mistyped_tenant_and_other_keys(worker):
    for arguments, cause in (
        (("B", *KEYS), "never had a key"),
        (("b", "--keys", "keys.json"), "TenantKeys"),
        (("b", "--keys", "tenant_app:root"), "TenantKeys"),
    ):
        status, _, err = sealpoint("keys", "erase", *arguments, "--yes")
        assert (status, cause in err) == (2, True)
    assert readable(worker()) == "abc"


@BOTH
def test_erasing_and_then_rotating_the_root(store, path, key_store, worker):
    backup, old_entries = store.snapshot(), key_store.search(("sealpoint",), limit=99)
    retire = "keys", "retire", path, "--store", store.location
    for _ in range(2):
        assert "erased" in succeeds("keys", "erase", "b", *KEYS, "--yes")
    succeeds("keys", "add", path)
    succeeds("keys", "promote", path)
    status, _, err = sealpoint(*retire)
    assert (status, "--keys" in err) == (2, True)
    assert sealpoint(*retire, *KEYS).status == 1
    succeeds("rotate", store.location, *KEYS, "--dry-run")
    assert sealpoint(*retire, *KEYS).status == 1
    assert len(Keyring.load(path).keys) == 2
    succeeds("rotate", store.location, *KEYS)
    assert store.snapshot() == backup
    succeeds("verify", store.location, *KEYS)
    succeeds(*retire, *KEYS)
    assert len(Keyring.load(path).keys) == 1
    assert readable(worker()) == "a-c"
    for item in key_store.search(("sealpoint",), limit=99):
        key_store.delete(item.namespace, item.key)
    for item in old_entries:
        key_store.put(item.namespace, item.key, item.value)
    assert readable(worker()) == "???"


def test_the_root_is_kept_for_tenants_when_the_store_has_its_own_rows_too(store, path, worker):
    succeeds("keys", "add", path)
    succeeds("keys", "promote", path)
    protect(tally(store.saver()), keys=Keyring.load(path)).invoke({"turns": []}, thread("root's"))
    assert sealpoint("keys", "retire", path, "--store", store.location).status == 2
    assert readable(worker()) == "abc"


def test_any_provider_can_be_named(store, key_store, keys):
    protect(tally(store.saver()), keys=keys).invoke({"turns": []}, thread())
    assert keys.writing.id in succeeds("verify", store.location, "--keys", "tenant_app:root")
    status, _, err = sealpoint("verify", store.location, "--keys", "tenant_app:__name__")
    assert (status, "KeyProvider" in err) == (2, True)
