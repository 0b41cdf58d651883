import json
import shutil
import sys
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import ormsgpack
import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send

from sealpoint import BlockedTypeError, TamperError, TenantKeys, protect, prune, verify
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.copy.reading import SourceThread

import refund_app
from tests.support import servers, stores, upkeep
from tests.support.chat import answer, chat, converse, eventful, history, say
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.graphs import DATA, Canary, ext, packed, pausing
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.upkeep import Notes, flip_byte, nested, notebook, write

KINDS = "sqlite", "postgres", "mongodb"
TARGETS = pytest.mark.parametrize(
    "target",
    [pytest.param(k, marks=[pytest.mark.integration] * (k != "sqlite")) for k in KINDS],
    indirect=True,
)


@pytest.fixture
def target(request, tmp_path):
    """A store that has no tables yet."""
    kind = getattr(request, "param", "sqlite")
    if kind == "postgres":
        url = servers.new_postgres_store(request.getfixturevalue("postgres_url"))
        made = stores.Postgres(url)
        tables = "checkpoints, checkpoint_blobs, checkpoint_writes, checkpoint_migrations"
        made.db.execute(f"DROP TABLE {tables}")
    elif kind == "mongodb":
        made = stores.MongoDB(request.getfixturevalue("mongodb_client"))
    else:
        made = stores.Sqlite(tmp_path / "target.sqlite")
    yield made
    made.close()


@pytest.fixture
def copy(store, target):
    return lambda *more: sealpoint("copy", store.location, target.location, *more)


def run_as(mode, graph, keys):
    return graph if mode == "stock" else protect(graph, keys=keys, compact=mode == "compact")


def fork(graph):
    """Two branches that count their versions alike."""
    write(graph, 2, "fork")
    earlier = list(graph.get_state_history(thread("fork")))[4].config
    graph.invoke({"notes": ["other branch"]}, earlier)


SCALARS = [None, True, -0.0, 1e20, 2**63, "nul\0", "long" * 2000, b"bytes", bytearray(b"array")]


@EVERY
@TARGETS
@pytest.mark.parametrize(
    ("mode", "arrives"),
    [("stock", "stock"), ("stock", "sealed"), ("compact", "compact"), ("compact", "stock")],
)
def test_every_history_arrives_and_goes_on(store, target, copy, keys, key_file, mode, arrives):
    def graphs(saver, mode):
        exact = protect(pausing(saver), keys=None if mode == "stock" else keys)
        built = {"t": chat, "fork": notebook, "nested": nested}
        return {n: run_as(mode, build(saver), keys) for n, build in built.items()} | {"v": exact}

    def histories(graphs):
        return {name: repr(sorted_keys(history(graph, name))) for name, graph in graphs.items()}

    source = graphs(store.saver(), mode)
    converse(source["t"], 4)
    say(source["t"], "waiting")
    fork(source["fork"])
    source["nested"].invoke({"said": ""}, thread("nested", user="ann"))
    for value in [*SCALARS, 2**70, Decimal("1.50"), (1, {2})]:
        source["v"].invoke({"value": value}, thread("v"))
    expected, rows = histories(source), store.snapshot()
    (keys := keys.add().promote()).save(key_file)
    flags = [] if mode == arrives == "stock" else ["--keys", key_file]
    flags += ["--unseal"] * (mode != arrives == "stock")
    assert "Would copy 4 threads" in copy(*flags, "--dry-run").out
    status, out, err = copy(*flags)
    assert (status, "Copied 4 threads" in out, store.snapshot()) == (0, True, rows), (out, err)
    copied = graphs(target.saver(), arrives)
    assert histories(copied) == expected
    assert "already had 4 threads" in succeeds("copy", store.location, target.location, *flags)
    if arrives != "stock":
        report = verify(target.location, keys)
        assert (report.clean, list(report.keys)) == (True, [keys.writing.id])
    for each in source, copied:
        answer(each["t"])
        converse(each["t"], 3)
        write(each["fork"], 1, "fork")
        each["nested"].invoke(Command(resume="a"), thread("nested"))
    for name in "t", "fork", "nested":
        state = graphs(target.saver(), arrives)[name].get_state(thread(name))
        assert (state.values, state.next) == (source[name].get_state(thread(name)).values, ())


def sorted_keys(value):
    """For a `repr` that tells 1 from True, and not one order of keys from another."""
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value)}
    return type(value)(map(sorted_keys, value)) if type(value) in (list, tuple) else value


@EVERY
@TARGETS
def test_a_compact_thread_stays_small_also_after_a_prune(store, target, copy, keys, key_file):
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 25)
    prune(store.location, keys, keep=60)
    assert copy("--keys", key_file).status == 0
    assert history(protect(notebook(target.saver()), keys=keys)) == history(graph)
    whole = sum(len(repr(state[0])) for state in history(graph))
    size = prune(target.location, keys, older_than=timedelta(0), dry_run=True).freed_bytes
    assert size < whole / 2


@EVERY
@TARGETS
def test_second_attempts_and_tasks_that_were_cut_short(store, target, copy, keys, key_file):
    eventful(graph := protect(chat(store.saver()), keys=keys), store)
    assert copy("--keys", key_file).status == 0
    copied = protect(chat(target.saver()), keys=keys)
    assert history(copied) == history(graph)
    assert answer(copied) == answer(graph)


@pytest.mark.parametrize("mode", ["stock", "sealed"])
@TARGETS
def test_the_copy_requires_its_delta_writes(store, target, copy, keys, key_file, mode):
    converse(run_as(mode, chat(store.saver()), keys), 1)
    assert ("that had no seal" in copy("--keys", key_file).out) == (mode == "stock")
    rows = target.rows("writes")
    task_id = next(row["task_id"] for row in rows if row["channel"] == "log")
    target.replace_rows("writes", [row for row in rows if row["task_id"] != task_id])
    with pytest.raises(TamperError, match="DeltaChannel"):
        protect(chat(target.saver()), keys=keys).get_state(thread())


@TARGETS
@pytest.mark.filterwarnings("ignore::sealpoint.UnlistedTypeWarning")
def test_only_what_the_application_trusted_is_trusted(store, target, copy, keys, key_file):
    def trusting(saver):
        return protect(pausing(saver), keys=keys, trust_sealed=True)

    pausing(store.saver()).invoke({"value": Canary()}, thread("plain"))
    trusting(store.saver()).invoke({"value": Canary("own")}, thread("own"))
    Canary.built.clear()
    assert (copy("--keys", key_file).status, Canary.built) == (0, [])
    with pytest.raises(BlockedTypeError):
        trusting(target.saver()).get_state(thread("plain"))
    assert trusting(target.saver()).get_state(thread("own")).values["value"].note == "own"


@TARGETS
@pytest.mark.parametrize("record", [packed(ext(0, "os", "getpid", None)), ("pickle", b"N.")])
def test_unsealed_rows_get_the_checks_of_seal(store, target, copy, key_file, record):
    for name in "good", "planted":
        write(notebook(store.saver()), 1, name)
    rows = store.rows("writes")
    rows[-1] |= {"type": record[0], "value": record[1]}
    store.replace_rows("writes", rows)
    for flags in (), ("--keys", key_file, "--overwrite"):
        status, out, _ = copy(*flags)
        assert (status, "thread 'planted'" in out) == (1, True)
        assert {r["thread_id"] for rows in target.snapshot().values() for r in rows} == {"good"}
    assert copy("--thread", "planted", "--force").status == 0


@EVERY
def test_a_thread_at_fault_is_not_copied_or_only_in_part(store, target, copy, keys, key_file):
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 2)
    before = history(graph)
    flip_byte(store, "checkpoints", lambda rows: rows[-1])
    for flags in (), ("--force",):
        status, out, _ = copy("--keys", key_file, *flags)
        assert (status, "tampered" in out, target.rows("checkpoints")) == (1, True, [])
    assert "Left out" in copy("--keys", key_file, "--sound-only").out
    assert history(protect(notebook(target.saver()), keys=keys)) == before[1:]


@TARGETS
@pytest.mark.parametrize("change", ["source", "target", "damage"])
def test_never_overwrites_unasked(store, target, copy, keys, key_file, change):
    write(graph := protect(notebook(store.saver()), keys=keys), 1)
    write(graph, 1, "other")
    assert "Copied 1 thread," in copy("--keys", key_file, "--thread", "t").out
    there = protect(notebook(target.saver()), keys=keys)
    if change == "damage":
        flip_byte(target, "checkpoints", lambda rows: rows[-1])
    else:
        write(graph if change == "source" else there, 1)
    before = target.snapshot()
    status, out, _ = copy("--keys", key_file, "--thread", "t")
    assert (status, "--overwrite" in out, target.snapshot()) == (1, True, before)
    assert copy("--keys", key_file, "--overwrite", "--dry-run").status == 0
    assert target.snapshot() == before
    assert copy("--keys", key_file, "--overwrite").status == 0
    assert history(there) == history(graph)


@EVERY
def test_a_store_is_not_copied_onto_itself(store, key_file):
    write(notebook(store.saver()), 1)
    before, alias = store.snapshot(), f"{store.location} "
    status, _, err = sealpoint("copy", store.location, alias, "--overwrite", "--keys", key_file)
    assert (status, "same store" in err, store.snapshot()) == (2, True, before)


def test_a_dry_run_makes_no_file_and_a_sealed_source_needs_keys(
    store, target, copy, keys, key_file
):
    write(protect(notebook(store.saver()), keys=keys), 1)
    assert (copy("--keys", key_file, "--dry-run").status, target.path.exists()) == (0, False)
    status, _, err = copy()
    assert (status, "--keys" in err) == (2, True)


def test_encrypted_rows_are_not_laid_bare_unasked(store, target, copy, keys, key_file, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 32)
    write(graph := notebook(store.saver(EncryptedSerializer.from_pycryptodome_aes())), 1)
    status, out, _ = copy()
    assert (status, "in the clear" in out) == (1, True)
    assert copy("--keys", key_file).status == 0
    assert history(protect(notebook(target.saver()), keys=keys)) == history(graph)


@TARGETS
def test_tenants_metadata_and_the_witness(store, target, copy, keys, monkeypatch):
    app = SimpleNamespace(keys=TenantKeys(keys, InMemoryStore(), tenant_of), seen=InMemoryStore())
    monkeypatch.setitem(sys.modules, "app", app)

    def sealed(store):
        return protect(
            notebook(store.saver()), keys=app.keys, witness=app.seen, searchable=["user"]
        )

    for name in "a", "erased", "rolled":
        write(sealed(store), 1, name, tenant=name, user="ann", plan="gold")
    write(notebook(store.saver()), 1, "plain", tenant="plain")
    backup = store.snapshot()
    write(sealed(store), 1, "rolled")
    store.restore(backup)
    app.keys.erase("erased")
    flags = "--keys", "app:keys", "--witness", "app:seen", "--searchable", "plan"
    assert "Copied 1 thread," in copy(*flags, "--tenant", "a").out
    status, out, _ = copy(*flags)
    assert (status, "rollback: thread 'rolled'" in out, "erased tenants" in out) == (1, True, True)
    used = verify(target.location, app.keys).keys
    assert {app.keys.key(key_id).tenant for key_id in used} == {"a", "plain"}
    assert history(sealed(target), "a") == history(sealed(store), "a")
    assert {"user", "plan"} <= set(metadata_keys(target.rows("checkpoints")[0]))


def metadata_keys(row):
    return json.loads(row["metadata"]) if type(row["metadata"]) is bytes else row["metadata"]


def fanning(saver):
    builder = StateGraph(Notes).add_node("work", lambda n: {"notes": [n]})
    builder.add_node("plan", lambda _: None).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda _: [Send("work", n) for n in "abc"])
    return builder.compile(saver, interrupt_before=["work"])


@pytest.mark.stores("sqlite", "postgres")
@TARGETS
@pytest.mark.parametrize("mode", ["stock", "sealed"])
def test_the_pending_sends_of_an_old_checkpoint(store, target, copy, keys, key_file, mode):
    fanning(saver := store.saver()).invoke({"notes": []}, thread())
    newest = saver.get_tuple(thread())
    checkpoint = newest.checkpoint | {"v": 3}
    sends = checkpoint["channel_values"].pop("__pregel_tasks")
    del checkpoint["channel_versions"]["__pregel_tasks"]
    checkpoint |= {} if "values" in store.tables else {"pending_sends": sends}
    saver.put(newest.parent_config, checkpoint, newest.metadata, {})
    assert copy(*["--keys", key_file] * (mode == "sealed")).status == 0
    for graph in fanning(saver), run_as(mode, fanning(target.saver()), keys):
        assert graph.invoke(None, thread()) == {"notes": list("abc")}


@TARGETS
def test_a_checkpoint_in_the_json_of_early_releases(store, target, copy):
    pausing(store.saver()).invoke({"value": "MARK", "other": [1]}, thread())
    rows, envelope = store.rows("checkpoints"), {"lc": 2, "type": "constructor", "args": ["1.5"]}
    text = json.dumps(ormsgpack.unpackb(rows[-1]["checkpoint"]))
    text = text.replace('"MARK"', json.dumps(envelope | {"id": ["decimal", "Decimal"]}))
    rows[-1] |= {"type": "json", "checkpoint": text.encode()}
    store.replace_rows("checkpoints", rows)
    assert copy().status == 0
    state = protect(pausing(target.saver())).get_state(thread())
    assert state.values == {"value": Decimal("1.5"), "other": [1]}


@TARGETS
def test_killed_in_the_middle_of_a_thread(store, target, copy, keys, key_file):
    graph = protect(chat(store.saver()), keys=keys, compact=True)
    for name in "abc":
        converse(graph, 3, name)
    rows = store.snapshot()
    total = sum(map(len, rows.values()))
    upkeep.kill_after(total * 6 // 10, "copy", store.location, target.location, "--keys", key_file)
    assert 0 < len(target.rows("checkpoints")) < len(rows["checkpoints"])
    assert (store.snapshot(), verify(target.location, keys).clean) == (rows, True)
    status, out, _ = copy("--keys", key_file)
    assert (status, "Copied 2 threads" in out, "already had 1" in out) == (0, True, True)
    copied = protect(chat(target.saver()), keys=keys)
    assert all(history(copied, name) == history(graph, name) for name in "abc")


@pytest.mark.integration
@pytest.mark.parametrize("target", ["mongodb"], indirect=True)
def test_stopped_after_every_change_where_there_are_no_transactions(store, target, keys):
    converse(graph := chat(store.saver()), 1)
    copied = protect(chat(target.saver()), keys=keys)
    for _ in upkeep.each_stop(target, lambda: Copier(keys).copy(store.location, target.location)):
        assert verify(target.location, keys).clean
        assert Copier(keys).copy(store.location, target.location).clean
        assert history(copied) == history(graph)


@EVERY
def test_a_thread_that_grows_while_it_is_read(store, target, copy, keys, key_file, monkeypatch):
    converse(graph := protect(chat(store.saver()), keys=keys, compact=True), 2)
    before, read = history(graph), SourceThread.checkpoints

    def after_a_turn(self):
        converse(graph, 1)
        return read(self)

    monkeypatch.setattr(SourceThread, "checkpoints", after_a_turn)
    assert copy("--keys", key_file).status == 0
    assert [s[0] for s in history(protect(chat(target.saver()), keys=keys))] == [
        s[0] for s in before
    ]


@TARGETS
@pytest.mark.parametrize("path", sorted(DATA.glob("stores/checkpoint-*")), ids=lambda p: p.stem)
def test_stores_of_real_releases(store, target, keys, path):
    shutil.copy(path, store.path)
    for each in None, keys:
        assert Copier(each, overwrite=True).copy(store.location, target.location).threads == 2
        source = protect(refund_app.build(store.saver()))
        copied = protect(refund_app.build(target.saver()), keys=each)
        assert [s[:2] for s in history(copied, "done")] == [s[:2] for s in history(source, "done")]
        assert copied.invoke(None, thread("paused"))["paid"]
