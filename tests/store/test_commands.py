"""The commands on a long-term store: one that is named, and one that lies beside checkpoints."""

import json
import sys
from types import SimpleNamespace

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from psycopg.conninfo import make_conninfo

import sealpoint
from sealpoint import KeyFile, Keyring, SealedStore, TenantKeys, protect
from sealpoint.admin.items import operations as admin_items
from sealpoint.keys.tenants.keystore import KeyStore

import refund_app
from tests.store.backends import SQL, Sqlite, Words, names, on
from tests.store.test_search import Forwarding, count_rows
from tests.support import cli, servers
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.worker import tally

ANN, BOB = ("acme", "ann"), ("bolt", "bob")
VALUES = {f"k{n}": {"text": f"oolong {n}", "n": n, "more": [None, 1.5, "é"]} for n in range(230)}
EACH = ("memory", *SQL, "mongodb")


@pytest.fixture
def app(tmp_path, monkeypatch, keys):
    """The module that `app:name` is imported from, in a folder that has keys.json."""
    monkeypatch.chdir(tmp_path)
    keys.save("keys.json")
    monkeypatch.setitem(sys.modules, "app", module := SimpleNamespace(__spec__=None))
    return module


def fill(store, values=VALUES, namespace=ANN, **options):
    store.batch([PutOp(namespace, key, value, **options) for key, value in values.items()])
    return store


def contents(store):
    return {item.key: item.value for item in store.search((), limit=10_000, refresh_ttl=False)}


def promote():
    cli.succeeds("keys", "add", "keys.json")
    cli.succeeds("keys", "promote", "keys.json")
    return Keyring.load("keys.json")


@on(*EACH, "pgvector")
def test_a_migration_and_a_rotation_finish_and_change_nothing_but_values(backend, app, request):
    kind = request.node.callspec.params["backend"]
    plain = backend.open(
        **({} if kind.startswith(("postgres", "mongo")) else {"index": Words().index("text")})
    )
    fill(plain, ttl=90 if plain.supports_ttl else None)
    before = backend.all_but_values(), backend.dump()
    app.store = lambda: SealedStore(plain, KeyFile("keys.json"), searchable=["n"])
    app.plain = plain

    found = cli.sealpoint("verify", "app:store")
    assert found.status == 1 and "230 unsealed" in found.out and len(found.out.splitlines()) < 5
    assert "Would seal 230 items" in cli.succeeds("seal", "app:store", "--dry-run")
    assert backend.dump() == before[1]
    assert "Sealed 230 items" in cli.succeeds("seal", "app:store")
    assert "Sealed 0 items" in cli.succeeds("seal", "app:store")
    assert "oolong" not in backend.dump() and contents(app.store()) == VALUES
    assert "230 items: all authentic" in cli.succeeds("verify", "app:plain", "--keys", "keys.json")

    promote()
    refused = cli.sealpoint("keys", "retire", "keys.json", "--store", "app:store")
    assert refused.status == 1 and "230 records" in refused.out
    assert "Resealed 230 items" in cli.succeeds("rotate", "app:plain", "--keys", "keys.json")
    assert "Resealed 0 items" in cli.succeeds("rotate", "app:store")
    cli.succeeds("keys", "retire", "keys.json", "--store", "app:store")
    assert len(Keyring.load("keys.json").keys) == 1 and contents(app.store()) == VALUES

    assert "Unsealed 230 items" in cli.succeeds("unseal", "app:store")
    assert contents(plain) == VALUES and backend.all_but_values() == before[0]


@on("sqlite", "sqlite-async")
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_no_plain_text_stays_in_a_sqlite_file(backend, app, keys, tmp_path, journal):
    backend.sql(f"PRAGMA journal_mode = {journal}")
    app.store = SealedStore(fill(backend.plain), keys)
    backend.plain.delete(ANN, "k1")
    cli.succeeds("seal", "app:store")
    assert not [file for file in tmp_path.glob("memories*") if b"oolong" in file.read_bytes()]


@on("postgres", "postgres-async")
def test_a_store_in_pipeline_mode_is_read_and_committed(backend, app, keys):
    fill(backend.plain)
    app.store = SealedStore(backend.open(pipeline=True), keys)
    assert "Sealed 230 items" in cli.succeeds("seal", "app:store")
    assert "oolong" not in backend.dump()


@on("memory", "sqlite")
def test_rotate_gives_old_items_the_tokens_of_a_new_field(backend, app, keys, monkeypatch):
    fill(SealedStore(backend.plain, keys))
    app.store = SealedStore(backend.plain, keys, searchable=["n"])
    assert "Resealed 230 items" in cli.succeeds("rotate", "app:store")
    app.store.search(ANN, filter={"n": 7})
    sizes = count_rows(monkeypatch, backend.plain)
    assert names(app.store.search(ANN, filter={"n": 7})) == ["k7"] and sum(sizes) == 1


@on(*EACH)
def test_a_bad_item_is_named_and_left_while_the_rest_goes_on(backend, app, keys):
    store = fill(SealedStore(backend.plain, keys), {"a": {"n": 1}, "b": {"n": 2}})
    backend.plant(BOB, "moved\x1b", moved := backend.stored(ANN, "a"))
    backend.plant(BOB, "planted", {"n": 3})
    report = sealpoint.verify(store, keys)
    assert sorted((f.kind, f.item) for f in report.findings) == [
        ("tampered", "moved\x1b"),
        ("unsealed", "planted"),
    ]
    app.store = SealedStore(backend.plain, newer := promote())
    document = json.loads(cli.sealpoint("verify", "app:store", "--format", "json").out)
    assert (document["items"], document["findings"][0]["namespace"]) == (4, "bolt.bob")
    rotated = cli.sealpoint("rotate", "app:store")
    assert rotated.status == 1 and "Resealed 2 items" in rotated.out
    assert "item 'moved\\x1b'" in rotated.out and "repair" not in rotated.err
    assert (backend.stored(BOB, "moved\x1b"), backend.stored(BOB, "planted")) == (moved, {"n": 3})
    assert SealedStore(backend.plain, newer.retire()).get(ANN, "b").value == {"n": 2}

    mixed = cli.sealpoint("unseal", "app:store")
    assert mixed.status == 1 and "Unsealed 0 items" in mixed.out and "--accept" in mixed.err
    assert "Unsealed 2 items" in cli.sealpoint("unseal", "app:store", "--accept-unsealed").out


@on("sqlite", "postgres", "mongodb")
def test_unseal_leaves_what_the_plain_store_would_change(backend, app, keys):
    values = {"pair": {"v": (1, 2)}, "keys": {"v": {1: 2}}, "fine": {"v": [1, 2]}}
    app.store = fill(SealedStore(backend.plain, keys), values)
    result = cli.sealpoint("unseal", "app:store")
    assert result.status == 1 and "Unsealed 1 item." in result.out
    assert contents(SealedStore(backend.plain, keys, accept_unsealed=True)) == values


@on("sqlite")
def test_rows_that_are_no_items_are_findings(backend, app, keys):
    app.store = fill(SealedStore(backend.plain, keys), {"a": {}})
    backend.sql("INSERT INTO store (prefix, key, value) VALUES (CAST(x'ff' AS TEXT), x'00', '{')")
    backend.sql("INSERT INTO store (prefix, key, value) VALUES ('a', 'b', ?)", "[" * 100_000)
    for command in "verify", "seal", "rotate":
        result = cli.sealpoint(command, "app:store")
        assert result.status == 1 and result.out.count("damaged:") == 2


@on(*EACH)
@pytest.mark.parametrize("command", ["seal", "rotate"])
def test_what_the_application_writes_meanwhile_is_kept(backend, app, keys, monkeypatch, command):
    worker = backend.plain if command == "seal" else SealedStore(backend.plain, keys)
    fill(worker, {"a": {"n": 1}, "b": {"n": 1}, "c": {"n": 1}})
    app.store = SealedStore(backend.plain, newer := promote())
    replace = admin_items.Items._replace

    def after_the_application(self, batch):
        monkeypatch.setattr(admin_items.Items, "_replace", replace)
        worker.put(ANN, "a", {"n": 2})
        worker.delete(ANN, "b")
        return replace(self, batch)

    monkeypatch.setattr(admin_items.Items, "_replace", after_the_application)
    assert "ealed 2 items" in cli.succeeds(command, "app:store")
    assert contents(SealedStore(backend.plain, newer.retire())) == {"a": {"n": 2}, "c": {"n": 1}}


@on("sqlite", "postgres")
def test_a_rewrite_that_dies_can_be_run_again(backend, app, keys, monkeypatch):
    app.store = SealedStore(fill(backend.plain), keys, accept_unsealed=True)
    replace = admin_items.Items._replace

    def die_after(self, batch):
        replace(self, batch)
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(admin_items.Items, "_replace", die_after)
        assert cli.sealpoint("seal", "app:store").status == 137
    assert contents(app.store) == VALUES
    assert "Sealed 130 items" in cli.succeeds("seal", "app:store")


def test_tenants_have_their_own_keys_and_an_erased_one_holds_up_nothing(app, keys):
    plain = fill(fill(InMemoryStore(), {"a": {}}), {"b": {}}, BOB)
    app.keys = TenantKeys(KeyFile("keys.json"), plain, tenant_of)
    app.store = SealedStore(plain, app.keys, tenant_of=lambda namespace: namespace[0])
    app.plain = plain
    assert "these keys are not" in cli.sealpoint("seal", "app:store", "--keys", "keys.json").err
    assert "no-tenant" in cli.sealpoint("seal", "app:plain", "--keys", "app:keys").out
    assert "Would seal 2" in cli.succeeds("seal", "app:store", "--dry-run")
    assert not app.keys.root_keys_in_use()
    assert "Sealed 1 item." in cli.succeeds("seal", "app:store", "--tenant", "bolt")
    assert "Sealed 1 item." in cli.succeeds("seal", "app:store")
    assert cli.sealpoint("verify", "app:store", "--tenant", "typo").status == 2

    app.keys.erase("bolt")
    assert "1 record of erased tenants" in cli.succeeds("verify", "app:store")
    app.keys = TenantKeys(promote(), plain, tenant_of)
    retire = "keys", "retire", "keys.json", "--store", "app:plain"
    assert "--keys app:keys" in cli.sealpoint(*retire).err
    assert cli.sealpoint(*retire, "--keys", "app:keys").status == 1
    assert "Rewrapped 2" in cli.succeeds("rotate", "app:plain", "--keys", "app:keys")
    cli.succeeds(*retire, "--keys", "app:keys")
    remaining = TenantKeys(Keyring.load("keys.json"), plain, tenant_of)
    assert names(SealedStore(plain, remaining, tenant_of=lambda n: n[0]).search(())) == ["a"]


def test_rotate_moves_items_from_the_root_to_their_tenants(app, keys):
    plain = InMemoryStore()
    fill(SealedStore(plain, keys), {"a": {}})
    tenant_keys = TenantKeys(keys, InMemoryStore(), tenant_of)
    app.store = SealedStore(plain, tenant_keys, tenant_of=lambda namespace: namespace[0])
    assert "Resealed 1 item." in cli.succeeds("rotate", "app:store")
    tenant_keys.erase("acme")
    assert app.store.search(ANN) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "app:wrapper", "--keys", "keys.json"], "cannot reach the rows"),
        (["verify", "app:store", "--keys", "other.json"], "open nothing"),
        (["rotate", "app:store", "--keys", "other.json"], "open nothing"),
        (["seal", "app:store", "--keys", "other.json"], "does not have the key"),
        (["seal", "app:plain", "--keys", "other.json"], "open nothing"),
        (["seal", "app:plain"], "No keys"),
        (["seal", "app:store", "--compress"], "--compress"),
        (["verify", "app:store", "--thread", "1"], "no threads"),
        (["verify", "app:store", "--witness", "app:plain"], "witness"),
        (["keys", "retire", "other.json", "--store", "app:store"], "belong together"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(app, keys, arguments, message):
    app.plain = fill(InMemoryStore(), {"plain": {"n": 1}})
    app.store, app.wrapper = fill(SealedStore(app.plain, keys), {"a": {}}), Forwarding(app.plain)
    Keyring.generate().add().promote().save("other.json")
    before = contents(app.plain)
    result = cli.sealpoint(*arguments)
    assert result.status == 2 and message in result.err
    assert contents(app.plain) == before


@pytest.mark.filterwarnings("ignore::sealpoint.ProtectionWarning")
@pytest.mark.parametrize("wrap", [lambda store: store, Forwarding], ids=["bare", "wrapped"])
def test_retire_finds_the_store_of_a_graph_that_is_named(app, keys, wrap):
    store = wrap(fill(SealedStore(InMemoryStore(), keys), {"a": {}}))
    app.graph = protect(refund_app.build(InMemorySaver()).copy({"store": store}), keys=promote())
    refund_app.ask(app.graph, "order-17")
    retire = "keys", "retire", "keys.json", "--store", "app:graph"
    refused = cli.sealpoint(*retire)
    assert refused.status == 1 and f"{keys.writing.id}  still needed by 1 record" in refused.out
    store.delete(ANN, "a")
    cli.succeeds(*retire)
    assert len(Keyring.load("keys.json").keys) == 1


@pytest.mark.parametrize("role", ["witness", "key store"])
def test_retire_finds_a_witness_or_a_key_store_that_is_sealed(app, keys, role):
    saver, plain = InMemorySaver(), InMemoryStore()

    def start(root):
        app.store = SealedStore(plain, root)
        options = {"keys": root, "witness": app.store}
        if role == "key store":
            options = {"keys": TenantKeys(root, app.store, tenant_of)}
        app.graph = protect(tally(saver), **options)

    start(keys)
    app.graph.invoke({"turns": []}, thread("t", tenant="a"))
    app.graph.checkpointer.delete_thread("t")
    start(promote())
    app.graph.invoke({"turns": []}, thread("u", tenant="a"))
    if role == "key store":
        app.graph.checkpointer.protection.seal.keys.rewrap()
    retire = "keys", "retire", "keys.json", "--store", "app:graph"
    assert cli.sealpoint(*retire).status == 1
    cli.succeeds("rotate", "app:store")
    cli.succeeds(*retire)
    start(Keyring.load("keys.json"))
    app.graph.invoke({"turns": []}, thread("t", tenant="a"))


@on("sqlite", "postgres")
def test_a_key_store_beside_the_checkpoints_keeps_its_root(backend, app, keys):
    TenantKeys(keys, backend.plain, tenant_of).writing_key("one whose data is elsewhere")
    add_a_thread(backend, newer := promote())
    app.keys = TenantKeys(newer, backend.plain, tenant_of)
    retire = "keys", "retire", "keys.json", "--store", backend.location
    for options in (), ("--keys", "app:keys"):
        refused = cli.sealpoint(*retire, *options)
        assert refused.status == 1 and "still needed by 1 record" in refused.out
    app.keys.rewrap()
    cli.succeeds(*retire)


@on("postgres")
def test_a_store_that_shows_its_role_only_some_rows_is_not_taken_for_all(backend, app, keys):
    fill(SealedStore(backend.plain, keys), {"hidden": {}})
    fill(SealedStore(backend.plain, newer := promote()), {"seen": {}})
    ((role,),) = backend.sql("SELECT current_schema")
    backend.sql(f"CREATE ROLE {role} LOGIN")
    backend.sql(f"GRANT USAGE ON SCHEMA {role} TO {role}")
    backend.sql(f"GRANT ALL ON store TO {role}")
    backend.sql("ALTER TABLE store ENABLE ROW LEVEL SECURITY")
    backend.sql("CREATE POLICY only_some ON store USING (key = 'seen')")
    with PostgresStore.from_conn_string(make_conninfo(backend.location, user=role)) as plain:
        app.store = SealedStore(plain, newer)
        for command in ("verify",), ("rotate",), ("keys", "retire", "keys.json", "--store"):
            refused = cli.sealpoint(*command, "app:store")
            assert refused.status == 2 and "cannot read every row" in refused.err


def add_a_thread(backend, keys):
    saver_class = SqliteSaver if isinstance(backend, Sqlite) else PostgresSaver
    with saver_class.from_conn_string(backend.location) as saver:
        refund_app.ask(protect(refund_app.build(saver), keys=keys), "order-17")


@on("sqlite", "postgres")
def test_items_beside_checkpoints_are_verified_and_rotated_and_keep_their_key(backend, app, keys):
    add_a_thread(backend, keys)
    fill(SealedStore(backend.plain, keys, searchable=["n"]))
    arguments, newer = (backend.location, "--keys", "keys.json"), promote()
    cli.succeeds("rotate", *arguments, "--thread", "order-17")
    refused = cli.sealpoint("keys", "retire", "keys.json", "--store", backend.location)
    assert refused.status == 1 and "230 records" in refused.out
    assert "Resealed 230 items" in cli.succeeds("rotate", *arguments)
    cli.succeeds("keys", "retire", "keys.json", "--store", backend.location)
    assert contents(SealedStore(backend.plain, newer.retire())) == VALUES
    assert "sealpoint_by_n" in backend.stored(ANN, "k1")
    assert "and 230 items: all authentic" in cli.succeeds("verify", *arguments)

    backend.sql("""UPDATE store SET value = '{"text": "Planted."}' WHERE key = 'k1'""")
    result = cli.sealpoint("verify", *arguments)
    assert result.status == 1 and "item 'k1'" in result.out
    assert "NOT unsealed" in cli.succeeds("unseal", *arguments)
    assert "oolong" not in backend.dump()


@on("sqlite", "postgres")
def test_plain_items_beside_checkpoints_are_left_and_the_commands_say_so(backend, app, keys):
    add_a_thread(backend, keys)
    fill(backend.plain)
    for command in "seal", "verify", "rotate":
        assert "sealpoint seal app:store" in cli.succeeds(
            command, backend.location, "--keys", "keys.json"
        )
    assert contents(backend.plain) == VALUES


@on("sqlite", "postgres")
def test_another_table_called_store_is_not_taken_for_one(backend, app, keys):
    add_a_thread(backend, keys)
    backend.sql("CREATE TABLE store (address text, value text)")
    assert "item" not in cli.succeeds("verify", backend.location, "--keys", "keys.json")


@on("mongodb")
def test_mongodbs_default_collection_keeps_its_key(backend, app, keys, mongodb_client):
    database = mongodb_client[backend.collection.name]
    backend.collection = database["persistent-store"]
    saver = MongoDBSaver(mongodb_client, database.name)
    refund_app.ask(protect(refund_app.build(saver), keys=keys), "order-17")
    fill(SealedStore(backend.plain, keys), {"a": {"n": 1}})
    url = "mongodb://{}:{}/{}".format(*mongodb_client.address, database.name)
    newer = promote()
    cli.succeeds("rotate", url, "--keys", "keys.json", "--thread", "order-17")
    assert "1 record" in cli.sealpoint("keys", "retire", "keys.json", "--store", url).out
    assert "Resealed 1 item." in cli.succeeds("rotate", url, "--keys", "keys.json")
    assert contents(SealedStore(backend.plain, newer.retire())) == {"a": {"n": 1}}


@on("postgres")
def test_a_role_without_rights_on_the_items_is_told_and_retires_nothing(backend, app, keys):
    add_a_thread(backend, keys)
    fill(SealedStore(backend.plain, keys), {"a": {}})
    ((role,),) = backend.sql("SELECT current_schema")
    backend.sql(f"CREATE ROLE {role} LOGIN")
    backend.sql(f"GRANT USAGE ON SCHEMA {role} TO {role}")
    backend.sql(f"GRANT ALL ON checkpoints, checkpoint_blobs, checkpoint_writes TO {role}")
    url = make_conninfo(backend.location, user=role)
    promote()
    assert "could NOT be read" in cli.succeeds("rotate", url, "--keys", "keys.json")
    assert cli.sealpoint("verify", url, "--keys", "keys.json").status == 1
    assert cli.sealpoint("keys", "retire", "keys.json", "--store", url).status == 2
    assert len(Keyring.load("keys.json").keys) == 2


@pytest.mark.parametrize("is_wrapped", [False, True])
@on("sqlite", "postgres")
def test_items_beside_a_named_saver_keep_their_key(backend, app, keys, is_wrapped):
    fill(SealedStore(backend.plain, keys), {"a": {}})
    add_a_thread(backend, promote())
    saver_class = SqliteSaver if isinstance(backend, Sqlite) else PostgresSaver

    class Own(saver_class):
        def get_tuple(self, config):
            return super().get_tuple(config)

    with (Own if is_wrapped else saver_class).from_conn_string(backend.location) as app.saver:
        refused = cli.sealpoint("keys", "retire", "keys.json", "--store", "app:saver")
    assert refused.status == 1 and f"{keys.writing.id}  still needed by 1 record" in refused.out


@on("postgres")
def test_items_in_another_schema_keep_their_key(backend, app, keys, postgres_url):
    backend.location = url = servers.new_postgres_database(postgres_url)
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    add_a_thread(backend, promote())
    role = url.partition("@/")[2].partition("?")[0]
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            f"CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}"
        )
        connection.execute('CREATE SCHEMA "long term %s"; SET search_path = "long term %s"')
        (plain := PostgresStore(connection)).setup()
        fill(SealedStore(plain, keys), {"a": {}})
    retire = "keys", "retire", "keys.json", "--store"
    refused = cli.sealpoint(*retire, url)
    assert refused.status == 1 and "1 record" in refused.out
    refused = cli.sealpoint(*retire, make_conninfo(url, user=role))
    assert refused.status == 2 and "cannot read every row" in refused.err


@on("mongodb")
def test_items_in_another_collection_keep_their_key(backend, app, keys, mongodb_client):
    database = mongodb_client[backend.collection.name]
    backend.collection = database["long-term"]
    fill(SealedStore(backend.plain, keys), {"a": {}})
    database.orders.insert_one({"value": 7})
    app.saver = MongoDBSaver(mongodb_client, database.name)
    refund_app.ask(protect(refund_app.build(app.saver), keys=promote()), "order-17")
    for named in "mongodb://{}:{}/{}".format(*mongodb_client.address, database.name), "app:saver":
        refused = cli.sealpoint("keys", "retire", "keys.json", "--store", named)
        assert refused.status == 1 and "1 record" in refused.out
        backend.collection.drop_indexes()


def test_a_tenants_key_that_the_key_store_does_not_list_keeps_its_root(app, keys, monkeypatch):
    key_store, plain = InMemoryStore(), InMemoryStore()

    def sealed(root):
        return SealedStore(plain, TenantKeys(root, key_store, tenant_of), tenant_of=lambda n: n[0])

    sealed(keys).put(ANN, "a", {})
    (hidden,) = key_store.search(("sealpoint", "keys"))
    app.store = sealed(promote())
    app.store.put(BOB, "a", {})
    listing = KeyStore.items
    monkeypatch.setattr(
        KeyStore, "items", lambda *args: [i for i in listing(*args) if i.key_id != hidden.key]
    )
    retire = "keys", "retire", "keys.json", "--store", "app:store"
    assert cli.sealpoint(*retire).status == 1
    key_store.delete(hidden.namespace, hidden.key)
    refused = cli.sealpoint(*retire)
    assert refused.status == 2 and "not in the tenants' key store" in refused.err


@on("postgres")
def test_a_row_that_the_application_has_locked_is_taken_on_the_next_pass(
    backend, app, keys, monkeypatch
):
    add_a_thread(backend, keys)
    fill(SealedStore(backend.plain, keys), {"a": {}, "b": {}})
    newer, passes, changes = promote(), [], admin_items.Items._changes
    with psycopg.connect(backend.location) as application:
        application.execute("SELECT FROM store WHERE key = 'a' FOR UPDATE")

        def letting_go(*arguments):
            if passes:
                application.commit()
            passes.append(1)
            return changes(*arguments)

        monkeypatch.setattr(admin_items.Items, "_changes", letting_go)
        assert "Resealed 2 items" in cli.succeeds("rotate", backend.location, "--keys", "keys.json")
    assert len(passes) == 2 and len(contents(SealedStore(backend.plain, newer.retire()))) == 2
