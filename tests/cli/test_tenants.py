"""The commands with a key for each tenant, and limited to some threads."""

import json
import sys
from types import SimpleNamespace

import pytest
from langgraph.store.memory import InMemoryStore

from sealpoint import KeyFile, Keyring, TenantKeys, protect, verify

from tests.support.chat import chat, converse, history
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.keys import tenant_of


@pytest.fixture
def app(store, key_file, monkeypatch):
    def restart():
        app.keys = TenantKeys(KeyFile(key_file), app.key_store, tenant_of)
        app.graph = protect(app.stock, keys=app.keys)

    def run(command, *arguments):
        return sealpoint(command, store.location, "--keys", "tenancy:keys", *arguments)

    def owners(name):
        used = verify(store.location, app.keys, thread=name).keys
        return {app.keys.key(key_id).tenant for key_id in used}

    app = SimpleNamespace(key_store=InMemoryStore(), stock=chat(store.saver()))
    vars(app).update(restart=restart, run=run, owners=owners)
    monkeypatch.setitem(sys.modules, "tenancy", app)
    restart()
    return app


@EVERY
def test_seal_gives_each_thread_its_tenants_key(app):
    for name, tenant in ("a", "acme"), ("b", "bolt"), ("both", "acme"), ("both", "bolt"):
        converse(app.stock, 1, name, tenant=tenant)
    converse(app.stock, 1, "nobody's")
    expected = history(app.stock, "a")
    assert (app.run("seal", "--dry-run").status, app.key_store.search(())) == (1, [])
    status, out, _ = app.run("seal")
    assert (status, out.count("no-tenant: thread"), "Left 2 threads" in out) == (1, 2, True)
    assert list(map(app.owners, ("a", "b", "both", "nobody's"))) == [
        {"acme"},
        {"bolt"},
        set(),
        set(),
    ]
    assert history(app.graph, "a") == expected


@EVERY
def test_a_rotation_of_the_root(app, store, keys, key_file):
    converse(app.graph, 1, "own", tenant="acme")
    for name, named in ("early", {"tenant": "bolt"}), ("nobody's", {}):
        converse(protect(app.stock, keys=keys), 1, name, **named)
    own = [row for row in store.rows("writes") if row["thread_id"] == "own"]
    keys.add().promote().save(key_file)
    app.restart()
    retire = "keys", "retire", key_file, "--store", store.location
    assert sealpoint(*retire, "--keys", "tenancy:keys").status == 1
    status, out, _ = app.run("rotate")
    assert (status, "Kept 1 thread under the root key" in out) == (0, True)
    assert [row for row in store.rows("writes") if row["thread_id"] == "own"] == own
    refused = sealpoint(*retire)
    assert (refused.status, "--keys app:keys" in refused.err) == (2, True)
    succeeds(*retire, "--keys", "tenancy:keys")
    assert len(Keyring.load(key_file).keys) == 1
    app.restart()
    assert list(map(app.owners, ("own", "early", "nobody's"))) == [{"acme"}, {"bolt"}, {None}]
    assert app.run("verify").status == 0


def test_a_root_that_still_wraps_a_tenants_key_is_not_retired(app, store, keys, key_file):
    converse(app.graph, 1, "own", tenant="acme")
    keys.add().promote().save(key_file)
    retire = "keys", "retire", key_file, "--store", store.location, "--keys", "tenancy:keys"
    assert (sealpoint(*retire).status, len(Keyring.load(key_file).keys)) == (1, 2)


@EVERY
def test_erased_rows_fail_no_command(app, store, keys, key_file):
    converse(protect(app.stock, keys=keys), 1, "gone", tenant="acme")
    for name, tenant in ("gone", "acme"), ("kept", "bolt"):
        converse(app.graph, 1, name, tenant=tenant)
    erased = app.keys.erase("acme")
    keys.add().promote().save(key_file)
    app.restart()
    for command in "scan", "verify", "rotate", "seal":
        status, out, _ = app.run(command)
        assert (status, "of erased tenants" in out) == (0, command != "seal"), out
    succeeds("keys", "retire", key_file, "--store", store.location, "--keys", "tenancy:keys")
    assert app.keys.erase("acme") == erased
    assert app.run("unseal").status == 0
    assert len(history(app.stock, "kept")) == 3


def test_damage_cannot_be_passed_off_as_an_erasure(app, store):
    for name in "acme", "bolt":
        converse(app.graph, 1, name, tenant=name)
    (erased,) = app.keys.erase("acme")
    rows = store.rows("writes")
    rows[-1]["value"] = rows[-1]["value"][:2] + bytes.fromhex(erased) + rows[-1]["value"][10:]
    store.replace_rows("writes", rows)
    assert [one.thread_id for one in verify(store.location, app.keys).findings] == ["bolt"]


@EVERY
def test_every_command_can_be_limited(app, store, key_file):
    for name, tenant, plan in (
        ("a", "acme", 1),
        ("b", "acme", 2),
        ("c", "bolt", 2),
        ("d", "bolt", "x=y"),
    ):
        converse(app.stock, 1, name, tenant=tenant, plan=plan)

    def rows(command, *selection):
        return json.loads(app.run(command, "--format", "json", *selection).out)["rows"]

    def sealed():
        return "".join(name for name in "abcd" if app.owners(name))

    each = rows("scan") // 4
    app.run("seal", "--tenant", "acme", "--where", "plan=2")
    assert sealed() == "b"
    app.run("seal", "--thread", "a", "--thread", "d")
    assert sealed() == "abd"
    for command in "scan", "verify":
        assert rows(command, "--tenant", "bolt") == rows(command, "--where", "plan=2") == 2 * each
    assert app.run("rotate", "--searchable", "plan", "--thread", "a").out.endswith("in 1 thread.\n")
    app.run("unseal", "--where", "plan=x=y")
    assert sealed() == "ab"
    for wrong in (
        ("--thread", "e"),
        ("--tenant", "Acme"),
        ("--where", "plan"),
        ("--where", "plan=3"),
    ):
        assert app.run("verify", *wrong).status == 2
    refused = sealpoint("scan", store.location, "--keys", key_file, "--tenant", "acme")
    assert (refused.status, "TenantKeys" in refused.err) == (2, True)


def test_a_provider_of_the_applications_own(app, store, keys):
    app.keys = SimpleNamespace(writing_key=keys.writing_key, key=keys.key)
    converse(app.stock, 1)
    for command in "seal", "scan", "verify", "rotate":
        assert app.run(command).status == 0
    assert verify(store.location, keys).clean


@pytest.mark.parametrize("command", ["scan", "verify", "rotate", "repair --dry-run"])
def test_the_root_alone_is_told_to_pass_the_tenants_keys(app, store, keys, key_file, command):
    converse(protect(app.stock, keys=keys), 1, "early")
    converse(app.graph, 1, "own", tenant="acme")
    status, _, err = sealpoint(*command.split(), store.location, "--keys", key_file)
    assert (status, "--keys app:keys" in err) == (1, True)
    assert "--keys app:keys" not in app.run(*command.split()).err


def test_prune_drops_a_tenants_threads_before_an_erasure(app, store, keys):
    converse(protect(app.stock, keys=keys), 1, "early", tenant="acme")
    converse(app.stock, 1, "plain", tenant="acme")
    converse(app.graph, 1, "own", tenant="acme")
    converse(app.graph, 1, "other", tenant="bolt")
    result = app.run("prune", "--tenant", "acme", "--older-than", "0s", "--drop-paused")
    assert {row["thread_id"] for row in store.rows("checkpoints")} == {"other"}, result


def test_seal_does_not_ask_for_a_scan_first_when_it_is_done(app):
    converse(app.stock, 1, "a", tenant="acme")
    status, _, err = app.run("seal")
    assert (status, "sealpoint scan app:graph" in err, "first" in err) == (0, True, False)


def test_a_thread_of_two_tenants_is_not_unsealed(app, store, tmp_path):
    converse(app.graph, 1, "reused", tenant="acme")
    earlier = store.snapshot()
    app.graph.checkpointer.delete_thread("reused")
    converse(app.graph, 1, "reused", tenant="bolt")
    store.restore({table: earlier[table] + rows for table, rows in store.snapshot().items()})
    before, target = store.snapshot(), tmp_path / "plain.sqlite"
    for status, out, _ in app.run("unseal"), app.run("copy", target, "--unseal"):
        assert (status, "records of two tenants" in out) == (1, True)
    assert store.snapshot() == before
    assert verify(target, app.keys).rows == 0
