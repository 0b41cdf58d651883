import base64
import contextlib
import itertools
import json
import operator
import sqlite3
import stat
import sys
from types import SimpleNamespace

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import (
    Keyring,
    RollbackError,
    TamperError,
    TenantKeys,
    protect,
    prune,
    repair,
    verify,
)
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.seal import witness_items

from tests.support import upkeep
from tests.support.chat import answer, chat, converse, history, say
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.graphs import Canary, strict
from tests.support.keys import tenant_of
from tests.support.shop import pause, shop
from tests.support.stores import thread
from tests.support.upkeep import flip_byte, nested, notebook, write

NEWEST = operator.itemgetter(-1)


@pytest.fixture
def removed(tmp_path):
    return tmp_path / "removed.jsonl"


@pytest.fixture
def run(store, key_file, removed):
    return lambda *more: sealpoint(
        "repair", store.location, "--keys", key_file, "--removed", removed, *more
    )


def values(graph, name="t"):
    return {state[3]["configurable"]["checkpoint_id"]: state[0] for state in history(graph, name)}


def saved(removed):
    return [json.loads(line) for line in removed.read_text().splitlines()]


def size(store):
    return sum(map(len, store.snapshot().values()))


@EVERY
def test_goes_back_one_step_and_saves_what_it_removes(store, keys, run, removed):
    graph = protect(notebook(store.saver()), keys=keys)
    for name in "tu":
        write(graph, 2, name)
    before, other = graph.get_state(thread()).values, history(graph, "u")
    bad = flip_byte(store, "checkpoints", lambda rows: rows[6])
    worse = flip_byte(store, "checkpoints", lambda rows: rows[7])
    with pytest.raises(TamperError, match="sealpoint repair"):
        graph.get_state(thread())
    rows = store.snapshot()
    status, out, _ = run("--thread", "t", "--dry-run")
    assert (status, store.snapshot(), removed.exists()) == (0, rows, False)
    assert "will run again: file." in out
    assert run("--thread", "t").status == 0
    entries = saved(removed)
    assert len(entries) == sum(map(len, rows.values())) - size(store)
    gone = {e["checkpoint_id"]: e for e in entries if e["table"] == "checkpoints"}
    assert gone.keys() == {bad["checkpoint_id"], worse["checkpoint_id"]}
    if "checkpoints" in store.payload:
        assert base64.b64decode(gone[bad["checkpoint_id"]]["data"]["base64"]) == bad["checkpoint"]
    assert stat.S_IMODE(removed.stat().st_mode) == 0o600
    assert verify(store.location, keys).clean
    assert (graph.invoke(None, thread()), history(graph, "u")) == (before, other)
    assert "Repaired 0 threads; 2 had no fault" in run().out
    assert saved(removed) == entries


@EVERY
@pytest.mark.parametrize("build", [notebook, chat])
@pytest.mark.parametrize("harm", ["flip", "delete"])
def test_whichever_row_is_harmed_what_is_left_is_true(store, keys, removed, build, harm):
    def fresh(stock=build(store.saver())):  # noqa: B008
        return protect(stock, keys=keys, compact=True)

    (write if build is notebook else converse)(fresh(), 3)
    before, rows, repaired = values(fresh()), store.snapshot(), 0
    for table in store.tables:
        for n in range(0, len(rows[table]), 1 if table == "checkpoints" else 3):
            store.restore(rows)
            if harm == "flip":
                flip_byte(store, table, operator.itemgetter(n))
            else:
                store.replace_rows(table, rows[table][:n] + rows[table][n + 1 :])
            newest = store.rows("checkpoints")[-1]["checkpoint_id"]
            try:
                loads = fresh().get_state(thread()).values == before[newest]
            except TamperError:
                loads = False
            report = repair(store.location, keys, removed=removed)
            repaired += len(report.repaired)
            assert report.clean, (table, n)
            assert verify(store.location, keys).clean, (table, n)
            after = values(fresh())
            assert after.items() <= before.items(), (table, n)
            # A load skips a DeltaChannel's ancestors, which have to be valid for its history.
            assert newest in after or not loads or build is chat, (table, n)
    assert repaired > 3


@EVERY
def test_a_task_whose_writes_are_damaged_runs_again(store, keys, removed):
    pause(graph := protect(shop(store.saver()), keys=keys), "t")
    flip_byte(store, "writes", lambda rows: [r for r in rows if r["channel"] == "notes"][-1])
    (outcome,) = repair(store.location, keys, removed=removed).repaired
    assert (outcome.checkpoints, outcome.run_again) == (0, ["note"])
    assert sorted(outcome.next) == ["approve", "note"]
    final = graph.invoke(Command(resume=True), thread())
    assert (final["items"], final["ledger"]) == (["item-crimson", "gift"], ["ledger-entry", "2"])


@EVERY
def test_a_planted_write_goes_alone_even_under_a_delta_channel(store, keys, run, removed):
    converse(graph := protect(chat(store.saver()), keys=keys), 2)
    before, rows = history(graph), store.rows("writes")
    tag, data = strict(Canary).dumps_typed(Canary())
    Canary.built.clear()
    planted = next(row for row in rows if row["channel"] == "log") | {"idx": 9, "type": tag}
    store.replace_rows("writes", [*rows, planted | {store.payload["writes"]: data}])
    status, out, _ = run("--thread", "t")
    assert (status, "no step will run again" in out) == (0, True)
    assert (history(graph), store.rows("writes"), Canary.built) == (before, rows, [])


@EVERY
def test_a_subgraph_that_remembers_goes_back_with_its_caller(store, keys, removed):
    graph = protect(nested(store.saver(), remembers=True), keys=keys)
    for given in {"said": ""}, Command(resume="a"):
        graph.invoke(given, thread())
    first, count = graph.get_state(thread()).values, len(store.rows("checkpoints"))
    graph.invoke({"said": ""}, thread())
    for n in -1, -2:
        flip_byte(
            store, "checkpoints", lambda rows, n=n: [r for r in rows if not r["checkpoint_ns"]][n]
        )
    repair(store.location, keys, removed=removed)
    assert (graph.get_state(thread()).values, len(store.rows("checkpoints"))) == (first, count)


def test_rows_that_may_be_valid_need_a_word(store, keys, run):
    stock = notebook(store.saver())
    write(stock, 1, "early")
    assert run("--thread", "early").status == 1
    write(protect(stock, keys=keys, accept_unsealed=True), 1, "early")
    write(protect(stock, keys=keys), 1, "rotated")
    write(protect(stock, keys=keys.add().promote()), 1, "rotated")
    write(stock, 1, "planted")
    before = store.snapshot()
    status, out, err = run()
    assert (status, "Left 3 threads" in out, "--force" in err) == (1, True, True)
    assert run("--thread", "rotated").status == 1
    assert run("--thread", "early", "--accept-unsealed").status == 0
    assert store.snapshot() == before
    assert "starts anew" in run("--thread", "planted").out
    assert run("--force").status == 0
    assert verify(store.location, keys).clean


def test_the_wrong_keys_or_limits_remove_nothing(store, keys, key_file, run):
    write(protect(notebook(store.saver()), keys=keys, compress=True), 2)
    before = store.snapshot()
    status, _, err = run("--limit", "max_decompressed_bytes=300")
    assert (status, "--limit" in err) == (1, True)
    Keyring.generate().save(key_file)
    status, _, err = run("--thread", "t")
    assert (status, "open nothing" in err, store.snapshot()) == (2, True, before)


def test_no_row_goes_unless_it_can_be_saved(store, keys, key_file, tmp_path):
    write(protect(notebook(store.saver()), keys=keys), 1)
    flip_byte(store, "checkpoints", NEWEST)
    before, text = store.snapshot(), key_file.read_text()
    for more in (), *(("--removed", p) for p in (key_file, store.path, tmp_path, tmp_path / "a/b")):
        assert sealpoint("repair", store.location, "--keys", key_file, *more).status == 2
    assert (store.snapshot(), key_file.read_text()) == (before, text)


@pytest.fixture
def witness(monkeypatch):
    monkeypatch.setitem(sys.modules, "app", app := SimpleNamespace(witness=InMemoryStore()))
    return app.witness


@EVERY
def test_accepts_a_restore_from_backup_only_with_the_witness(store, keys, witness, run):
    graph = protect(chat(store.saver()), keys=keys, witness=witness)
    for name in "tuv":
        say(graph, "?", name)
    backup = store.snapshot()
    for name in "tu":
        answer(graph, name)
    say(graph, "?", "newer")
    store.restore(backup)
    assert (run().status, run("--witness", "app:witness", "--dry-run").status) == (0, 0)
    assert verify(store.location, keys, witness=witness).counts == {"rollback": 3}
    status, out, _ = run("--witness", "app:witness", "--thread", "t")
    assert (status, "may run again" in out, "config): ask." in out) == (0, True, True)
    with pytest.raises(RollbackError):
        graph.get_state(thread("u"))
    assert "Repaired 2 threads" in run("--witness", "app:witness").out
    report = verify(store.location, keys, witness=witness)
    assert (report.clean, report.witnessed_threads) == (True, 3)
    assert (answer(graph)["answer"], graph.get_state(thread("newer")).values) == ("yes", {})
    store.restore(backup)
    with pytest.raises(RollbackError):
        graph.get_state(thread())


@EVERY
def test_the_witness_follows_a_thread_back_and_is_made_anew(store, keys, witness, run):
    write(graph := protect(notebook(store.saver()), keys=keys, witness=witness), 1)
    flip_byte(store, "checkpoints", NEWEST)
    assert run("--witness", "app:witness").status == 0
    assert graph.invoke(None, thread())["notes"][-1] == "filed"
    (item,) = witness.search(())
    for namespace in item.namespace, witness_items.namespace_of("unknown"):
        witness.put(namespace, item.key, {"sighting": "damaged"})
    assert run("--witness", "app:witness").status == 0
    report = verify(store.location, keys, witness=witness)
    assert (report.clean, report.witnessed_threads) == (True, 1)


@EVERY
def test_tenants(store, keys, removed):
    tenants = TenantKeys(keys, InMemoryStore(), tenant_of)
    graph = protect(notebook(store.saver()), keys=tenants, compact=True)
    for name in "abc":
        write(graph, 3, name, tenant=name)
    for n in 1, 13:
        flip_byte(store, "checkpoints", operator.itemgetter(n))
    tenants.erase("c")
    erased = [row for row in store.rows("checkpoints") if row["thread_id"] == "c"]
    for selection, name in ({"tenant": "a"}, "a"), ({}, "b"):
        report = repair(store.location, tenants, removed=removed, **selection)
        assert ([one.thread_id for one in report.repaired], report.clean) == ([name], True)
    assert verify(store.location, tenants).clean
    assert store.rows("checkpoints")[-len(erased) :] == erased


@EVERY
def test_killed_in_the_middle_of_a_thread(store, keys, key_file, run, removed):
    graph = protect(chat(store.saver()), keys=keys)
    for name in "abc":
        converse(graph, 2, name)
    for n in 1, 7, 13:
        flip_byte(store, "checkpoints", operator.itemgetter(n))
    total, before = repair(store.location, keys, dry_run=True).rows, size(store)
    where = store.location, "--keys", key_file
    upkeep.kill_after(total // 2, "repair", *where, "--removed", removed)
    assert 0 < before - size(store) <= len(saved(removed)) < total
    with removed.open("a") as file:
        file.write('{"table": "wri')
    assert "Repaired 2 threads" in run().out
    assert len(set(removed.read_text().splitlines())) == before - size(store) + 1 == total + 1
    succeeds("verify", *where)


@pytest.mark.stores("mongodb")
def test_stopped_after_every_change_where_there_are_no_transactions(store, keys, removed):
    stock = chat(store.saver())
    converse(protect(stock, keys=keys, compact=True), 2)
    before, results = values(protect(stock, keys=keys)), []
    flip_byte(store, "writes", lambda rows: next(r for r in rows if r["channel"] == "log"))
    for _ in upkeep.each_stop(store, lambda: repair(store.location, keys, removed=removed)):
        assert repair(store.location, keys, removed=removed).clean
        assert verify(store.location, keys).clean
        results.append(values(protect(stock, keys=keys)))
    assert all(result == results[0] and result.items() <= before.items() for result in results)


@pytest.mark.parametrize("table", ["checkpoints", "writes"])
def test_any_value_of_a_row_may_be_of_the_wrong_type(store, keys, removed, tmp_path, table):
    pause(protect(shop(store.saver()), keys=keys), "t")
    valid, copier = store.snapshot(), Copier(keys, overwrite=True, sound_only=True)
    for column, value in itertools.product(valid[table][-1], [None, 7, b"\xff", "text"]):
        store.restore(valid)
        with contextlib.suppress(sqlite3.IntegrityError):
            store.replace_rows(table, [*valid[table][:-1], valid[table][-1] | {column: value}])
        found, pruned = verify(store.location, keys), prune(store.location, keys, keep=9)
        # A row whose tag was changed is an unsealed one, which `prune` takes if it is well formed.
        assert pruned.clean == found.clean or column == "type", (column, value)
        copier.copy(store.location, tmp_path / "copy")
        assert verify(tmp_path / "copy", keys).clean, (column, value)
        assert repair(store.location, keys, removed=removed, force=True).clean, (column, value)
        assert verify(store.location, keys).clean, (column, value)


def test_says_when_a_finished_step_is_in_no_checkpoint(store, keys, run):
    graph = protect(notebook(store.saver()), keys=keys)
    write(graph, 2)
    before = graph.get_state(thread()).values
    flip_byte(store, "checkpoints", NEWEST)
    assert "in no checkpoint yet: file. Call invoke(None, config)" in run().out
    assert graph.invoke(None, thread()) == before
    flip_byte(store, "checkpoints", operator.itemgetter(0))
    out = run().out
    assert ("Repaired 1 thread" in out, "in no checkpoint yet" in out) == (True, False)


def test_the_advice_for_a_rollback_names_the_witness(store, keys, key_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "seen", app := SimpleNamespace(witness=InMemoryStore()))
    graph = protect(notebook(store.saver()), keys=keys, witness=app.witness)
    write(graph, 1)
    backup = store.snapshot()
    write(graph, 1)
    store.restore(backup)
    result = sealpoint("verify", store.location, "--keys", key_file, "--witness", "seen:witness")
    assert (result.status, "`sealpoint repair --witness`" in result.err) == (1, True)
    assert "back to its newest" not in result.err


def test_new_input_drops_a_result_that_is_in_no_checkpoint(store, keys, removed):
    write(graph := protect(notebook(store.saver()), keys=keys), 1)
    flip_byte(store, "checkpoints", NEWEST)
    (outcome,) = repair(store.location, keys, removed=removed).repaired
    assert (outcome.unapplied, outcome.next) == (["file"], [])
    assert graph.get_state(thread()).values["notes"].count("filed") == 1
    write(graph, 1)
    assert graph.get_state(thread()).values["notes"].count("filed") == 1
