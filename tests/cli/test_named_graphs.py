"""A protected graph or saver in place of a store: its database and its settings come with it."""

import asyncio
import importlib.metadata
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
import typer
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from psycopg_pool import ConnectionPool

import sealpoint as library
from sealpoint import ConfigError, Keyring, Limits, protect, protect_saver
from sealpoint.cli import app as program

import refund_app
from tests.support.cli import sealpoint, succeeds
from tests.support.graphs import Canary, holding, pausing
from tests.support.stores import POOL, Driver, Sqlite, thread

EVERY_SAVER = pytest.mark.stores(
    *("sqlite", "sqlite-async", "mongodb"),
    *("postgres", "postgres-async", "postgres-pool", "postgres-async-pool"),
)


def stored(graph, store, thread_id="t"):
    driver = Driver(graph, store, thread_id)
    driver.invoke({"value": "card-4242"})
    return driver


@EVERY_SAVER
def test_every_command_works_on_a_graph(store, app, keys, tmp_path):
    stored(pausing(store.saver()), store)
    app.graph = protect(pausing(store.saver()), keys=keys, accept_unsealed=True)
    succeeds("seal", "app:graph")
    assert b"card-4242" not in repr(store.snapshot()).encode()
    keys = keys.add().promote()
    app.graph = protect(pausing(store.saver()), keys=keys, witness=InMemoryStore())
    succeeds("rotate", "app:graph")
    assert list(json.loads(succeeds("verify", "app:graph", "--format", "json"))["keys"]) == [
        keys.writing_key().id
    ]
    succeeds("scan", "app:graph")
    assert "card-4242" in succeeds("show", "app:graph", "--thread", "t")
    succeeds("repair", "app:graph", "--removed", tmp_path / "removed")
    succeeds("prune", "app:graph", "--keep", 1)
    assert len(Driver(app.graph, store, "t").history()) == 1
    succeeds("copy", "app:graph", tmp_path / "copy")
    assert library.verify(tmp_path / "copy", keys).keys
    succeeds("unseal", "app:graph")
    assert Driver(pausing(store.saver()), store, "t").state().values == {"value": "card-4242"}


def test_the_witness_cannot_be_forgotten(store, app, keys):
    app.graph = protect(pausing(store.saver()), keys=keys, witness=InMemoryStore())
    app.saver = app.graph.checkpointer
    driver = stored(app.graph, store)
    backup = store.snapshot()
    driver.invoke(None)
    store.restore(backup)
    for named in "graph", "saver":
        assert library.verify(getattr(app, named)).counts == {"rollback": 1}
        for command in ["verify"], ["prune", "--keep", 1]:
            result = sealpoint(*command, f"app:{named}")
            assert (result.status, "rollback" in result.out) == (1, True)
    assert store.snapshot() == backup


def test_the_graphs_keys_come_before_those_of_the_environment(store, app, keys, monkeypatch):
    stored(graph := protect(pausing(store.saver()), keys=keys), store)
    app.graph = graph.with_retry()
    Keyring.generate().save(other := store.path.with_name("other.json"))
    monkeypatch.setenv("SEALPOINT_KEYS", str(other))
    assert "all authentic" in succeeds("verify", "app:graph")


def test_options_that_contradict_the_graph_are_refused(store, app, keys, key_file, tmp_path):
    options = {"keys": keys, "witness": InMemoryStore(), "limits": Limits(max_depth=50)}
    stored(graph := protect(pausing(store.saver()), **options), store)
    app.graph, app.witness, app.other = graph, options["witness"], InMemoryStore()
    app.keyless, before = protect(pausing(store.saver())), store.snapshot()
    Keyring.generate().save(other_keys := tmp_path / "other.json")
    for arguments, named in [
        (["rotate", "app:graph", "--keys", other_keys], "--keys"),
        (["verify", "app:graph", "--witness", "app:other"], "--witness"),
        (["scan", "app:graph", "--limit", "max_depth=51"], "--limit"),
        (["rotate", "app:graph", "--searchable", "user"], "--searchable"),
        (["seal", "app:keyless", "--keys", key_file], "has no keys"),
        (["copy", store.location, "app:keyless", "--keys", key_file], "has no keys"),
        (["copy", store.location, "app:graph", "--unseal"], "only sealed rows"),
    ]:
        result = sealpoint(*arguments)
        assert (result.status, named in result.err) == (2, True), result
    assert store.snapshot() == before
    succeeds("verify", "app:graph", "--keys", key_file, "--witness", "app:witness")
    assert sealpoint("scan", "app:graph", "--limit", "max_depth=1").status == 1


def test_limits_come_from_the_graph(store, keys):
    pausing(store.saver()).invoke({"value": "x" * 5000}, thread())
    assert library.scan(protect(pausing(store.saver()))).clean
    assert not library.scan(protect(pausing(store.saver()), limits=Limits(max_bytes=4000))).clean


def test_seal_keeps_what_the_graph_searches_by_and_repair_keeps_its_plain_rows(store, app, keys):
    pausing(store.saver()).invoke({"value": 1}, thread(user="ada"))
    app.graph = protect(
        pausing(store.saver()), keys=keys, accept_unsealed=True, searchable=["user"]
    )
    assert library.repair(app.graph, thread="t", dry_run=True).repaired == []
    succeeds("seal", "app:graph")
    assert [json.loads(row["metadata"])["user"] for row in store.rows("checkpoints")] == ["ada"] * 2


def test_the_savers_own_cipher_opens_its_rows(store):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    refund_app.ask(graph := refund_app.build(store.saver(serde)), "t")
    report = library.scan(graph)
    assert (report.clean, ("refund_app", "Refund") in report.types) == (True, True)


def test_allowlists_add_up_and_say_when_they_pass_more_than_the_graph(store, app, tmp_path):
    refund_app.ask(refund_app.build(store.saver()), "refund")
    pausing(store.saver()).invoke({"value": Canary()}, thread())
    app.refunds, app.canaries = refund_app.graph, pausing(None, holding(Canary))
    app.saver = protect_saver(InMemorySaver(), [app.refunds, app.canaries])
    app.graph, app.plain = protect(refund_app.build(store.saver())), InMemorySaver()
    (one := tmp_path / "one").write_text(succeeds("allowlist", "app:refunds"))
    (two := tmp_path / "two").write_text(succeeds("allowlist", "app:canaries"))
    for first, second in [
        (["--graph", "app:refunds"], ["--graph", "app:canaries"]),
        (["--allow-file", one], ["--allow-file", two]),
    ]:
        assert sealpoint("scan", store.location, *first).status == 1
        assert sealpoint("scan", store.location, *second).status == 1
        succeeds("scan", store.location, *first, *second)
    succeeds("scan", store.location, "--graph", "app:saver")
    assert "not protected" in sealpoint("scan", store.location, "--graph", "app:plain").err
    assert sealpoint("scan", "app:graph").status == 1
    widened = sealpoint("scan", "app:graph", "--allow-file", two)
    assert (widened.status, "would block: tests.support.graphs:Canary" in widened.err) == (0, True)


def single_options(command, path=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_options(inner, (*path, name))
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            yield *path, option.opts[0]


def test_no_option_that_is_given_twice_is_dropped(store):
    found = list(single_options(typer.main.get_command(program)))
    assert {("verify", "--keys"), ("keys", "new", "--kms")} < set(found)
    for *command, option in found:
        result = sealpoint(*command, option, "1", f"{option}=2")
        assert result.status == 2
        assert f"'{option}': it takes one value" in result.err
    twice = sealpoint("scan", store.location, "--limit", "max_depth=9", "--limit", "max_depth=99")
    assert (twice.status, "each name once" in twice.err) == (2, True)


def test_a_graph_without_a_saver_names_no_store():
    with pytest.raises(ConfigError, match="no checkpointer"):
        library.scan(refund_app.graph)


class Renaming(SqliteSaver):
    """Keeps each thread under another id than the application knows it by."""

    def get_tuple(self, config):
        return super().get_tuple(self._own(config))

    def put(self, config, *arguments):
        return {**super().put(self._own(config), *arguments), **config}

    def _own(self, config):
        name = f"acme/{config['configurable']['thread_id']}"
        return {"configurable": {**config["configurable"], "thread_id": name}}


class Counting(SqliteSaver):
    def get_tuple(self, config):
        self.loads = getattr(self, "loads", 0) + 1
        return super().get_tuple(config)


@pytest.mark.parametrize(("kind", "status"), [(Counting, 0), (Renaming, 2)])
def test_a_subclass_is_rewritten_only_if_it_finds_rows_where_they_are(
    kind, status, store, app, keys
):
    with closing(sqlite3.connect(store.path, check_same_thread=False)) as connection:
        pausing(kind(connection)).invoke({"value": 1}, thread())
        app.graph = protect(pausing(kind(connection)), keys=keys, accept_unsealed=True)
        assert sealpoint("seal", "app:graph").status == status
        assert library.verify(store.location, keys).clean is (status == 0)


def test_an_async_saver_serves_from_its_own_loop_and_after_it(tmp_path, keys):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            graph = protect(pausing(saver), keys=keys)
            await graph.ainvoke({"value": 1}, thread())
            async with saver.lock:
                with pytest.raises(ConfigError, match="to_thread"):
                    library.verify(graph)
            assert library.prune(graph, keep=1).checkpoints == 1
            assert (await graph.aget_state(thread())).values == {"value": 1}

    asyncio.run(main())


def test_copy_into_a_graph_seals_with_its_keys(store, app, keys, tmp_path):
    pausing(store.saver()).invoke({"value": 1}, thread())
    with closing(Sqlite(tmp_path / "new")) as target:
        app.graph = protect(pausing(target.saver()), keys=keys)
        succeeds("copy", store.location, "app:graph")
        assert app.graph.get_state(thread()).values == {"value": 1}


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_search_path_that_a_session_sets_is_followed(store, keys, is_pooled):
    def configure(connection):
        connection.execute('SET search_path TO "Own Schema", public')

    store.db.execute('CREATE SCHEMA IF NOT EXISTS "Own Schema"')
    if is_pooled:
        source = ConnectionPool(store.location, configure=configure, open=False, **POOL)
    else:
        configure(source := psycopg.connect(store.location, **POOL["kwargs"]))
    with source:
        try:
            (saver := PostgresSaver(source)).setup()
            graph = protect(pausing(saver), keys=keys)
            graph.invoke({"value": 1}, thread())
            assert store.rows("checkpoints") == []
            assert library.prune(graph, keep=1).checkpoints == 1
        finally:
            store.db.execute('DROP SCHEMA "Own Schema" CASCADE')


@pytest.mark.stores("mongodb")
def test_the_savers_own_collections_are_used(store, keys):
    usual = store.saver()
    saver = MongoDBSaver(usual.client, usual.db.name, "steps", "results")
    graph = protect(pausing(saver), keys=keys)
    graph.invoke({"value": 1}, thread())
    assert library.prune(graph, keep=1).checkpoints == 1
    assert graph.get_state(thread()).values == {"value": 1}


def test_the_version_is_the_distributions():
    assert library.__version__ == importlib.metadata.version("sealpoint")
    assert succeeds("--version") == f"sealpoint {library.__version__}\n"
