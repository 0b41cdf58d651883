"""`check`: the layers, the services, and the findings about the set-up."""

import json
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from sealpoint import (
    ConfigError,
    Keyring,
    SealedSaver,
    SealedStore,
    TenantKeys,
    UnavailableError,
    check,
    protect,
    protect_saver,
)

from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.graphs import Canary, pausing
from tests.support.keys import fake_kms, tenant_of
from tests.support.own_savers import Forwarding, Homemade
from tests.support.stores import thread


@pytest.fixture
def elsewhere(tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "elsewhere")) as store:
        store.setup()
        yield store


def kinds(subject, **options):
    return [finding.kind for finding in check(subject, **options).findings]


def layers_on(subject):
    return [layer.name for layer in check(subject, threads=False).layers if layer.is_on]


def test_a_layer_that_was_not_asked_for_is_no_finding(store, keys, elsewhere):
    tenants = TenantKeys(keys, elsewhere, tenant_of)
    plain, memory = pausing(store.saver()), SealedStore(InMemoryStore(), keys)
    for subject, expected in [
        (protect(plain), ["allowlist"]),
        (protect(pausing(store.saver(), store=InMemoryStore())), ["allowlist"]),
        (pausing(Forwarding(protect(plain).checkpointer)), ["allowlist"]),
        (protect_saver(store.saver(), [plain], keys=keys), ["allowlist", "seal"]),
        (pausing(SealedSaver(store.saver(), keys)), ["seal"]),
        (protect(plain, keys=keys, witness=elsewhere), ["allowlist", "seal", "witness"]),
        (protect(plain, keys=tenants), ["allowlist", "seal", "tenant keys"]),
        (
            protect(pausing(store.saver(), store=memory), keys=keys),
            ["allowlist", "seal", "sealed memory"],
        ),
        (
            protect(pausing(InMemorySaver()), keys=keys, witness=InMemoryStore()),
            ["allowlist", "seal", "witness"],
        ),
    ]:
        assert (kinds(subject), layers_on(subject)) == ([], expected)


def test_each_mistake_in_the_setup_is_found_and_says_what_to_do(store, keys):
    plain = pausing(store.saver())
    lenient = SealedStore(InMemoryStore(), keys, accept_unsealed=True)
    for subject, kind, advice in [
        (plain, "unprotected", "sealpoint.protect(graph)"),
        (store.saver(), "unprotected", "sealpoint.protect(graph)"),
        (pausing(None), "unprotected", "hosted=True"),
        (protect(plain, mode="report"), "report-mode", "Remove it"),
        (protect(plain, keys=keys, accept_unsealed=True), "accept-unsealed", "seal app:graph"),
        (protect(plain, keys=keys, seal_writes=False), "accept-unsealed", "seal_writes=False"),
        (protect(pausing(store.saver(), store=lenient)), "accept-unsealed", "seal app:store"),
        (protect(plain, keys=keys, witness=InMemoryStore()), "witness-in-memory", "durable"),
        (
            protect(plain, keys=TenantKeys(keys, InMemoryStore(), tenant_of)),
            "key-store-in-memory",
            "durable",
        ),
        (
            protect(pausing(store.saver(), store=InMemoryStore()), keys=keys),
            "plain-memory",
            "SealedStore(store, keys)",
        ),
    ]:
        (finding,) = check(subject).findings
        assert (finding.kind, finding.thread_id, advice in finding.detail) == (kind, None, True)


def test_a_seal_that_lets_plain_rows_in_is_not_said_to_stop_anything_yet(store, keys):
    def detail(**options):
        layers = check(protect(pausing(store.saver()), keys=keys, **options)).layers
        return next(layer.detail for layer in layers if layer.name == "seal")

    assert detail() == f"seals with the key {keys.writing.id}"
    assert detail(accept_unsealed=True).startswith("not yet: it seals new rows")
    assert detail(seal_writes=False).startswith("not yet: it opens sealed rows")


def test_a_sqlite_witness_in_memory_is_found(store, keys):
    with SqliteStore.from_conn_string(":memory:") as witness:
        assert kinds(protect(pausing(store.saver()), keys=keys, witness=witness)) == [
            "witness-in-memory"
        ]


@EVERY
def test_a_witness_in_the_checkpoints_own_database_is_found(store, keys):
    saver = store.saver()
    if store.location.startswith("mongodb"):
        from langgraph.store.mongodb import MongoDBStore

        witness = MongoDBStore(saver.db["witness"])
    else:
        kind = PostgresStore if store.location.startswith("postgres") else SqliteStore
        (witness := store.exits.enter_context(kind.from_conn_string(store.location))).setup()
    assert kinds(protect(pausing(saver), keys=keys, witness=witness)) == ["witness-shares-database"]


@pytest.mark.parametrize("mode", ["unprotected", "report", "data"])
def test_it_builds_nothing_undeclared_whatever_the_graph_would(store, mode):
    (graph := pausing(store.saver())).invoke({"value": Canary()}, thread())
    options = {"report": {"mode": "report"}, "data": {"on_blocked": "data"}}
    Canary.built.clear()
    assert (
        kinds(protect(graph, **options[mode]) if mode in options else graph)[-1] == "blocked-type"
    )
    assert Canary.built == []


def test_a_witness_or_a_key_store_that_does_not_answer_is_an_error(store, keys, tmp_path, app):
    with SqliteStore.from_conn_string(str(tmp_path / "down")) as down:
        for options, role in [
            ({"keys": keys, "witness": down}, "witness"),
            ({"keys": TenantKeys(keys, down, tenant_of)}, "key store"),
        ]:
            app.graph = protect(pausing(store.saver()), **options)
            down.conn.close()
            with pytest.raises(UnavailableError, match=role):
                check(app.graph, threads=False)
            assert sealpoint("check", "app:graph").status == 2


def test_the_kms_is_tried_though_the_keys_are_at_hand(store, tmp_path):
    with fake_kms(app=b"k" * 32) as kms:
        Keyring.generate().wrap("hcvault://vault/transit/keys/app").save(tmp_path / "keys")
        graph = protect(pausing(store.saver()), keys=Keyring.load(tmp_path / "keys"))
        assert check(graph).tried == ["the saver (SqliteSaver)", "the KMS (hcvault)"]
        kms.is_down = True
        with pytest.raises(ConfigError):
            check(graph)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_saver_that_does_not_answer_is_an_error(store, wrapped):
    saver = store.saver()
    graph = protect(pausing(Forwarding(saver) if wrapped else saver))
    saver.conn.close()
    with pytest.raises(ConfigError, match="SqliteSaver"):
        check(graph, threads=False)


class PerTeam(Homemade):
    """Finds its rows by a further key of the config, and so cannot list them all."""

    def get_tuple(self, config):
        return super().get_tuple(config) if config["configurable"]["team"] == "red" else None

    def list(self, config, **query):
        return super().list(config, **query) if config["configurable"]["team"] else iter(())


def test_a_saver_that_cannot_list_its_threads_is_not_called_clean():
    graph = protect(pausing(PerTeam()))
    assert check(graph, threads=False).tried == ["the saver (PerTeam)"]
    with pytest.raises(ConfigError, match="--no-threads"):
        check(graph)


def test_it_makes_no_tables(store):
    assert check(protect(pausing(store.saver()))).threads == 0
    with closing(sqlite3.connect(store.path)) as database:
        assert database.execute("SELECT name FROM sqlite_master").fetchall() == []


def test_a_hosted_graph_has_a_setup_and_no_threads(store, keys):
    hosted = protect(pausing(None), keys=keys, hosted=True)
    assert (kinds(hosted, threads=False), layers_on(hosted)) == ([], ["allowlist", "seal"])
    with pytest.raises(ConfigError, match="--no-threads"):
        check(hosted)
    (served := hosted.copy({"checkpointer": store.saver()})).invoke({"value": 1}, thread())
    assert (check(served).clean, check(served).paused) == (True, 1)


def test_the_command_fits_one_screen_and_has_the_usual_statuses(store, keys, app, elsewhere):
    app.graph = protect(pausing(store.saver()), keys=keys, witness=elsewhere)
    app.graph.invoke({"value": 1}, thread())
    lines = succeeds("check", "app:graph").splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert lines[-1] == "Checked the set-up and 1 thread (1 paused): clean."
    assert succeeds("check", "app:graph", "--no-threads").endswith("Checked the set-up: clean.\n")
    app.plain, app.number = pausing(InMemorySaver()), 7
    result = sealpoint("check", "app:plain", "--format", "json")
    (finding,) = json.loads(result.out)["findings"]
    assert (result.status, finding["kind"], finding["thread_id"]) == (1, "unprotected", None)
    for wrong in [store.location], ["app:number"], ["app:graph", "--no-threads", "--thread", "t"]:
        assert sealpoint("check", *wrong).status == 2
