"""seal, rotate, unseal and the key commands."""

import pickle
import re
import secrets
import shutil
import stat
from contextlib import closing
from pathlib import Path
from typing import TypedDict

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from psycopg.conninfo import make_conninfo

from sealpoint import Keyring, TamperError, protect, scan, verify

import refund_app
from tests.support import chat, servers
from tests.support.cli import EVERY, plant, sealpoint, succeeds
from tests.support.graphs import DATA, ext, packed, pausing
from tests.support.shop import SECRETS, Order, pause, shop, summary
from tests.support.stores import Postgres, thread

PAID = "Paid 49.90 to Kraków (damaged)"


class Pair(TypedDict):
    a: str
    b: str


def rotate_keys(store, key_file):
    succeeds("keys", "add", key_file)
    succeeds("keys", "promote", key_file)
    assert sealpoint("keys", "retire", key_file, "--store", store.location).status == 1
    succeeds("rotate", store.location, "--keys", key_file)
    succeeds("keys", "retire", key_file, "--store", store.location)
    (only,) = Keyring.load(key_file).keys
    assert verify(store.location, Keyring.load(key_file)).keys.keys() == {only.id}


def go_through_everything(store, key_file, stock_can_resume=True):
    where = store.location, "--keys", key_file
    succeeds("scan", *where, "--graph", "refund_app:graph")
    succeeds("seal", *where)
    assert refund_app.NOTE.encode() not in store.raw_bytes()
    sealed = protect(refund_app.build(store.saver()), keys=Keyring.load(key_file))
    paused = sealed.get_state(thread("paused")).config
    assert sealed.invoke(None, thread("paused"))["messages"][-1].content == PAID
    refund_app.ask(sealed, "new")
    rotate_keys(store, key_file)
    succeeds("verify", *where)
    succeeds("unseal", *where)
    stock = refund_app.build(store.saver())
    assert stock.invoke(None, thread("new"))["messages"][-1].content == PAID
    reader = stock if stock_can_resume else protect(stock)
    assert reader.invoke(None, paused)["messages"][-1].content == PAID


@pytest.mark.parametrize("path", sorted(DATA.glob("stores/checkpoint-*")), ids=lambda p: p.stem)
def test_stores_of_real_releases(store, key_file, path):
    shutil.copy(path, store.path)
    go_through_everything(store, key_file, stock_can_resume="1.0.6" not in path.name)


@pytest.mark.stores("postgres", "mongodb")
def test_a_store_on_a_server(store, key_file):
    refund_app.ask(refund_app.build(store.saver()), "paused")
    go_through_everything(store, key_file)


def history(graph, name):
    return [summary(state) for state in graph.get_state_history(thread(name))]


@EVERY
def test_nothing_changes_but_the_seal(store, keys, key_file):
    stock, where = shop(store.saver()), (store.location, "--keys", key_file)
    pause(stock, "a")
    expected, before = history(stock, "a"), store.snapshot()
    assert "Would seal" in succeeds("seal", *where, "--dry-run")
    assert store.snapshot() == before
    succeeds("seal", *where, "--compress")
    assert not [secret for secret in SECRETS if secret.encode() in store.raw_bytes()]
    assert history(protect(stock, keys=keys), "a") == expected
    sealed = store.snapshot()
    for command in "seal", "rotate":
        assert " 0 rows" in succeeds(command, *where)
    succeeds("unseal", *where, "--dry-run")
    assert store.snapshot() == sealed
    for _ in range(2):
        succeeds("unseal", *where)
        assert history(stock, "a") == expected


def test_deleted_threads_leave_no_plain_text(store, key_file):
    saver = store.saver()
    saver.conn.execute("PRAGMA secure_delete = OFF")
    for name in "gone", "kept":
        pausing(saver).invoke({"value": f"{name}-secret " * 5000}, thread(name))
    saver.delete_thread("gone")
    assert b"gone-secret" in store.raw_bytes()
    succeeds("seal", store.location, "--keys", key_file)
    assert b"-secret" not in store.raw_bytes()


@EVERY
def test_finishes_a_migration(store, keys, key_file):
    stock = shop(store.saver())
    pause(stock, "a")
    migrating = protect(stock, keys=keys, accept_unsealed=True, searchable=["user"])
    migrating.invoke(Command(resume=True), thread("a", user="a"))
    expected = history(migrating, "a")
    succeeds("seal", store.location, "--keys", key_file)
    done = protect(stock, keys=keys, searchable=["user"])
    assert history(done, "a") == expected
    assert len(list(done.checkpointer.list(None, filter={"user": "a"}))) == len(expected)


@EVERY
def test_rotate_can_make_a_key_searchable(store, keys, key_file):
    pause(protect(shop(store.saver()), keys=keys), "a")
    succeeds("rotate", store.location, "--keys", key_file, "--searchable", "user")
    saver = protect(shop(store.saver()), keys=keys, searchable=["user"]).checkpointer
    assert len(list(saver.list(None, filter={"user": "a"}))) == 3


@EVERY
def test_seals_a_store_under_langgraphs_encryption(store, keys, key_file, monkeypatch):
    pause(shop(store.saver(EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))), "a")
    before = store.snapshot()
    for wrong in "", "x" * 16:
        monkeypatch.setenv("LANGGRAPH_AES_KEY", wrong)
        status, _, err = sealpoint("seal", store.location, "--keys", key_file, "--force")
        assert (status, "LANGGRAPH_AES_KEY" in err, store.snapshot()) == (2, True, before)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    succeeds("seal", store.location, "--keys", key_file)
    assert protect(shop(store.saver()), keys=keys).invoke(Command(resume=1), thread("a"))[
        "approved"
    ]


@pytest.mark.stores("postgres")
def test_pending_sends_of_an_old_postgres_checkpoint_survive(store, keys, key_file):
    builder = StateGraph(Order).add_node("work", lambda item: {"items": [item]})
    builder.add_conditional_edges(START, lambda _: [Send("work", "x"), Send("work", "y")])
    stock = builder.compile(store.saver(), interrupt_before=["work"])
    for name in "sealed", "forked", "unsealed":
        stock.invoke({"card": "c"}, thread(name))
    # Before version 4, a checkpoint had no channel for them: they were its parent's writes.
    store.db.execute("DELETE FROM checkpoint_blobs WHERE channel = '__pregel_tasks'")
    store.db.execute(
        "UPDATE checkpoints SET checkpoint = "
        "jsonb_set(checkpoint #- '{channel_versions,__pregel_tasks}', '{v}', '3')"
    )
    migrating = protect(stock, keys=keys, accept_unsealed=True)
    migrating.update_state(thread("forked"), None, as_node="__copy__")
    assert migrating.get_state(thread("forked")).next == ("work", "work")
    succeeds("seal", store.location, "--keys", key_file)
    for name in "sealed", "forked":
        assert protect(stock, keys=keys).invoke(None, thread(name))["items"] == ["x", "y"]
    succeeds("unseal", store.location, "--keys", key_file)
    assert stock.invoke(None, thread("unsealed"))["items"] == ["x", "y"]


@EVERY
@pytest.mark.parametrize(
    "record", [("pickle", pickle.dumps(1)), packed(ext(1, "os", "getcwd", []))]
)
def test_seal_stops_at_what_it_should_not_make_authentic(store, keys, key_file, record):
    pause(shop(store.saver()), "a")
    plant(store, record)
    before = store.snapshot()
    status, out, err = sealpoint("seal", store.location, "--keys", key_file)
    assert (status, "planted" in out, "--force" in err, store.snapshot()) == (1, True, True, before)
    succeeds("seal", store.location, "--keys", key_file, "--force")
    assert verify(store.location, keys).clean
    assert not scan(store.location, keys=keys).clean


@EVERY
@pytest.mark.parametrize("command", ["rotate", "unseal"])
@pytest.mark.parametrize("edit", ["changed", "missing", "reordered"])
def test_a_thread_that_fails_authentication_is_left_as_it_is(store, keys, key_file, command, edit):
    for name in "bad", "good":
        pause(protect(shop(store.saver()), keys=keys), name)
    rows = store.rows("writes")
    victim = next(row for row in rows if row["thread_id"] == "bad" and row["channel"] == "ledger")
    if edit == "missing":
        rows.remove(victim)
    else:
        victim |= {store.payload["writes"]: b"\1" * 60} if edit == "changed" else {"task_path": "z"}
    store.replace_rows("writes", rows)
    (rotated := keys.add().promote()).save(key_file)
    status, out, _ = sealpoint(command, store.location, "--keys", key_file)
    assert (status, "thread 'bad'" in out, "in 1 thread" in out) == (1, True, True)
    assert [r for r in store.rows("writes") if r["thread_id"] == "bad"] == [
        row for row in rows if row["thread_id"] == "bad"
    ]
    if edit != "reordered":  # A load goes by the sealed order.
        with pytest.raises(TamperError):
            history(protect(shop(store.saver()), keys=rotated), "bad")


def test_a_planted_row_is_not_laundered(store, keys, key_file):
    pause(protect(shop(store.saver()), keys=keys), "a")
    plant(store, packed(1), thread_id="a")
    keys.add().promote().save(key_file)
    for command in "rotate", "unseal":
        assert sealpoint(command, store.location, "--keys", key_file).status == 1
        assert verify(store.location, Keyring.load(key_file)).counts["unsealed"] == 1
    succeeds("unseal", store.location, "--keys", key_file, "--accept-unsealed")


@EVERY
@pytest.mark.parametrize("is_rerun", [False, True])
def test_sealed_writes_do_not_mix_with_a_second_run(store, keys, key_file, is_rerun):
    names = iter(("first", "second"))
    builder = StateGraph(Pair).add_node("work", lambda _: dict.fromkeys("ab", next(names)))
    builder.add_node("ask", lambda _: interrupt("?")).add_edge(START, "work").add_edge(START, "ask")
    stock = builder.compile(store.saver())
    stock.invoke({"a": "", "b": ""}, thread())

    def newest(rows, channel):
        return [row for row in rows if row["channel"] == channel][-1]

    plain = newest(store.rows("writes"), "b")
    succeeds("seal", store.location, "--keys", key_file)
    if is_rerun:  # As if the first `seal` had stopped between the two.
        newest(rows := store.rows("writes"), "b").update(plain)
        store.replace_rows("writes", rows)
        succeeds("seal", store.location, "--keys", key_file)
    graph = protect(stock, keys=keys)
    assert graph.get_state(thread()).values == {"a": "first", "b": "first"}
    old = newest(rows := store.rows("writes"), "a")
    store.replace_rows("writes", [row for row in rows if row["task_id"] != old["task_id"]])
    graph.invoke(None, thread())
    newest(rows := store.rows("writes"), "a").update(old)
    store.replace_rows("writes", rows)
    if "mongodb" in store.location:  # Two honest runs can interleave there, so neither counts.
        assert graph.get_state(thread()).values == {"a": "", "b": ""}
    else:
        with pytest.raises(TamperError, match="two different runs"):
            graph.get_state(thread())


@EVERY
def test_seal_requires_the_writes_of_a_delta_channel(store, keys, key_file):
    pause(shop(store.saver()), "a")
    succeeds("seal", store.location, "--keys", key_file)
    rows = store.rows("writes")
    task = next(row["task_id"] for row in rows if row["channel"] == "ledger")
    store.replace_rows("writes", [row for row in rows if row["task_id"] != task])
    with pytest.raises(TamperError, match="DeltaChannel"):
        protect(shop(store.saver()), keys=keys).get_state(thread("a"))
    assert verify(store.location, keys).counts == {"tampered": 1}


@pytest.mark.stores("postgres")
def test_long_text_gets_a_row_and_seal_says_what_remains(store, keys, key_file):
    stock, text = pausing(store.saver()), "é" * 50_000
    stock.invoke({"value": text}, thread())
    expected = history(stock, "t")
    assert "VACUUM" in sealpoint("seal", store.location, "--keys", key_file).err
    assert max(len(repr(row["checkpoint"])) for row in store.rows("checkpoints")) < 5000
    assert [row["channel"] for row in store.rows("values")].count("value") == 1
    assert history(protect(stock, keys=keys), "t") == expected
    succeeds("unseal", store.location, "--keys", key_file)
    assert history(stock, "t") == expected


@pytest.mark.integration
def test_what_seal_advises_leaves_no_plain_text_in_the_databases_files(postgres_url, key_file):
    secret, url = secrets.token_hex(8), servers.new_postgres_database(postgres_url)
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        for name in "abc":
            pausing(saver).invoke({"value": secret}, thread(name))
    with psycopg.connect(url, autocommit=True) as db:

        def files_with_secret():
            db.execute("CHECKPOINT")
            query = "SELECT current_setting('data_directory'), oid::text FROM pg_database"
            folder, oid = db.execute(f"{query} WHERE datname = current_database()").fetchone()
            files = Path(folder, "base", oid).iterdir()
            return [file for file in files if secret.encode() in file.read_bytes()]

        db.execute("ANALYZE")
        advice = sealpoint("seal", url, "--keys", key_file).err
        assert files_with_secret()
        for statement in re.findall("`(VACUUM[^`]*)`", advice):
            db.execute(statement)
        assert files_with_secret() == []


@EVERY
def test_a_damaged_row_does_not_block_retiring_without_a_way_forward(store, keys, key_file):
    pause(protect(shop(store.saver()), keys=keys), "a")
    rows, column = store.rows("writes"), store.payload["writes"]
    rows[0][column] = rows[0][column][:-1]
    store.replace_rows("writes", rows)
    keys.add().promote().save(key_file)
    for result in (
        sealpoint("rotate", store.location, "--keys", key_file),
        sealpoint("keys", "retire", key_file, "--store", store.location),
    ):
        assert (result.status, "sealpoint repair" in result.err) == (1, True)


@pytest.fixture
def only_store(postgres_url):
    """A store in a database of its own, since `retire` looks for items in every schema."""
    url = servers.new_postgres_store(servers.new_postgres_database(postgres_url))
    with closing(Postgres(url)) as store:
        yield store


@pytest.mark.integration
def test_a_role_that_sees_only_some_rows_is_refused(only_store, keys, key_file):
    store = only_store
    for name in "ab":
        pause(protect(shop(store.saver()), keys=keys), name)
    keys.add().promote().save(key_file)
    succeeds("rotate", store.location, "--keys", key_file, "--thread", "a")
    role, schema = (
        f"r{keys.writing.id}",
        store.db.execute("SELECT current_schema s").fetchone()["s"],
    )
    store.db.execute(f"CREATE ROLE {role} LOGIN")
    store.db.execute(f"GRANT ALL ON SCHEMA {schema} TO {role}")
    store.db.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}")
    url = make_conninfo(store.location, user=role)
    assert sealpoint("keys", "retire", key_file, "--store", url).status == 1
    for table in "checkpoints", "checkpoint_blobs", "checkpoint_writes":
        store.db.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        store.db.execute(f"CREATE POLICY one ON {table} TO {role} USING (thread_id = 'a')")
    for result in (
        sealpoint("keys", "retire", key_file, "--store", url),
        *(sealpoint(command, url, "--keys", key_file) for command in ("scan", "verify", "rotate")),
    ):
        assert (result.status, "row-level security" in result.err) == (2, True)
    assert len(Keyring.load(key_file).keys) == 2


def test_key_commands(tmp_path, store):
    path = tmp_path / "new.json"
    made = succeeds("keys", "new", path)
    text = path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (sealpoint("keys", "new", path).status, path.read_text()) == (2, text)
    assert succeeds("keys", "list", path) == made
    assert [line.split()[1] for line in succeeds("keys", "add", path).splitlines()] == [
        "writes",
        "reads",
    ]
    assert succeeds("keys", "promote", path).split()[1] == "reads"
    store.saver().setup()  # Empty, as the wrong store might be.
    assert sealpoint("keys", "retire", path, "--store", store.location).status == 2
    assert len(Keyring.load(path).keys) == 2


def test_writes_of_a_saver_that_stored_no_task_path_are_no_finding(store, keys, key_file):
    """A later saver adds the column, and leaves it empty in the rows that there are."""
    chat.converse(graph := protect(stock := chat.chat(store.saver()), keys=keys), 2)
    expected, rows = chat.history(graph), store.rows("writes")
    store.replace_rows("writes", [row | {"task_path": ""} for row in rows])
    assert verify(store.location, keys).clean
    succeeds("unseal", store.location, "--keys", key_file)
    assert chat.history(stock) == expected
