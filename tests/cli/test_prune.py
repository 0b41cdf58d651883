import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from types import SimpleNamespace
from unittest import mock

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send

from sealpoint import ConfigError, Keyring, TenantKeys, UnknownKeyError, protect, prune, verify

import refund_app
from tests.support import apps, upkeep
from tests.support.chat import Chat, answer, chat, converse, history, say
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.graphs import DATA, Canary, pausing
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.upkeep import Notes, flip_byte, later, nested, notebook, write

MODES = pytest.mark.parametrize("mode", ["stock", "sealed", "compact"])
MONTH = timedelta(days=30)


def run_as(mode, graph, keys, **options):
    if mode == "stock":
        return graph
    return protect(graph, keys=keys, compact=mode == "compact", **options)


def states(graph, name="t"):
    """A history without its parent links, which `prune` may clear."""
    return [entry[:4] + entry[5:] for entry in history(graph, name)]


def threads_in(store):
    return {row["thread_id"] for rows in store.snapshot().values() for row in rows}


def check_trimmed(graph, before, keep, name="t"):
    after = states(graph, name)
    assert after[:keep] == before[:keep]
    assert all(entry in before for entry in after)
    return len(after)


@EVERY
@MODES
def test_keeps_the_newest_and_the_thread_goes_on(store, keys, mode):
    graph = run_as(mode, notebook(store.saver()), keys)
    write(graph, 12)
    before, rows = states(graph), store.snapshot()
    planned = prune(store.location, keys, keep=3, dry_run=True)
    assert store.snapshot() == rows
    report = prune(store.location, keys, keep=3)
    assert (report.rows, report.checkpoints) == (planned.rows, planned.checkpoints)
    assert report.rows == sum(map(len, rows.values())) - sum(map(len, store.snapshot().values()))
    fresh = run_as(mode, notebook(store.saver()), keys)
    left = check_trimmed(fresh, before, 3)
    assert left == 3 + report.needed_checkpoints == len(before) - report.checkpoints
    assert left <= (10 if mode == "compact" else 3)
    assert fresh.get_state(history(fresh)[-1][4]).values == {}
    assert report.freed_bytes > 30_000
    assert prune(store.location, keys, keep=3).rows == 0
    write(graph, 1)
    assert fresh.get_state(thread()).values["notes"][:-3] == before[0][0]["notes"]
    assert mode == "stock" or verify(store.location, keys).clean


def test_trims_a_thread_of_pickles_without_loading_one(store):
    graph = pausing(store.saver(JsonPlusSerializer(pickle_fallback=True)))
    graph.invoke({"value": [Canary(), Fraction(1, 3)]}, thread())
    assert {row["type"] for row in store.rows("checkpoints")} == {"pickle"}
    Canary.built.clear()
    with later(hours=2):
        assert (prune(store.location, keep=1).checkpoints, Canary.built) == (1, [])


@EVERY
@MODES
def test_keeps_what_a_delta_channel_is_rebuilt_from(store, keys, mode):
    graph = run_as(mode, chat(store.saver()), keys)
    converse(graph, 7)
    say(graph, "waiting")
    before = states(graph)
    assert prune(store.location, keys, keep=1).checkpoints > 5
    fresh = run_as(mode, chat(store.saver()), keys)
    check_trimmed(fresh, before, 1)
    assert answer(fresh)["log"] == [f"entry {n}" for n in range(1, 16, 2)]
    assert mode == "stock" or verify(store.location, keys).clean


@EVERY
@MODES
@pytest.mark.parametrize("remembers", [False, True])
def test_keeps_a_paused_subgraph_and_drops_finished_calls(store, keys, mode, remembers):
    graph = run_as(mode, nested(store.saver(), remembers=remembers), keys)
    for given in {"said": ""}, Command(resume="a"), {"said": ""}, Command(resume="b"), {"said": ""}:
        graph.invoke(given, thread())
    before = graph.get_state(thread(), subgraphs=True).tasks[0].state.tasks[0].state.values
    prune(store.location, keys, keep=1)
    assert len({row["checkpoint_ns"] for row in store.rows("checkpoints")}) == 3
    # A subgraph that remembers also keeps what it knew before this turn, for a replay.
    assert len(store.rows("checkpoints")) == 3 + remembers
    assert graph.invoke(Command(resume="c"), thread()) == {"said": "c", "count": before["count"]}


@EVERY
@MODES
def test_a_prune_inside_every_step_of_a_run(store, keys, mode):
    reports = []
    stock = notebook(store.saver(), lambda: reports.append(prune(store.location, keys, keep=1)))
    write(graph := run_as(mode, stock, keys), 10)
    write(control := notebook(InMemorySaver()), 10)
    assert graph.get_state(thread()).values == control.get_state(thread()).values
    assert all(report.clean and report.rows for report in reports)
    assert states(run_as(mode, notebook(store.saver()), keys)) == states(graph)


@EVERY
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_prune_inside_every_step_under_a_delta_channel(store, keys, durability):
    def step(state):
        assert prune(store.location, keys, keep=1).clean
        return {"log": [str(len(state["log"]))], "lines": [upkeep.long(len(state["log"]))]}

    (saver := store.saver()).get_tuple(thread())  # Makes the tables.
    stock = StateGraph(Chat).add_sequence([("a", step), ("b", step)]).add_edge(START, "a")
    graph = protect(stock.compile(saver), keys=keys, compact=True)
    for _ in range(8):
        graph.invoke({"lines": ["next"]}, thread(), durability=durability)
    newest = history(protect(stock.compile(saver), keys=keys))[0]
    assert newest[0]["log"] == list(map(str, range(16)))
    assert verify(store.location, keys).clean


@EVERY
@MODES
def test_beside_a_worker(store, keys, mode):
    write(graph := run_as(mode, notebook(store.saver()), keys), 1)
    with ThreadPoolExecutor(1) as worker:
        for _ in range(8):
            turn = worker.submit(graph.invoke, {"notes": ["turn"]}, thread())
            while True:
                assert prune(store.location, keys, keep=1).clean
                if wait([turn], timeout=0.005).done:
                    break
            turn.result()
    fresh = run_as(mode, notebook(store.saver()), keys)
    assert len(fresh.get_state(thread()).values["notes"]) == 27
    prune(store.location, keys, keep=1)
    assert len(history(fresh)) < 10


@EVERY
def test_a_run_that_another_has_overtaken_keeps_its_checkpoint_for_an_hour(store, keys):
    other = protect(notebook(store.saver()), keys=keys, compact=True)
    write(other, 3)

    def overtake():
        other.invoke({"notes": ["second"]}, thread())
        assert prune(store.location, keys, keep=1).rows

    write(protect(notebook(store.saver(), overtake), keys=keys, compact=True), 1)
    assert verify(store.location, keys).clean
    assert other.get_state(thread()).values["profile"]

    pausing(saver := store.saver()).invoke({"value": 1}, thread("abandoned"))
    pausing(saver).invoke({"value": 2}, thread("abandoned"))
    succeeds("prune", store.location, "--keep", 1, "--thread", "abandoned")
    assert len(states(pausing(saver), "abandoned")) == 2
    with later(hours=2):
        succeeds("prune", store.location, "--keep", 1, "--thread", "abandoned")
    assert len(states(pausing(saver), "abandoned")) == 1


@EVERY
def test_writes_that_precede_their_checkpoint_stay_and_old_strays_go(store):
    write(graph := notebook(store.saver()), 2)
    rows = store.rows("checkpoints")
    lost = [
        rows.pop(-2)["checkpoint_id"],
        rows.pop()["checkpoint_id"],
        rows.pop(0)["checkpoint_id"],
    ]
    store.replace_rows("checkpoints", rows)

    def addresses():
        return {row["checkpoint_id"] for row in store.rows("writes")}

    prune(store.location, keep=1)
    assert {lost[0], lost[2]} <= addresses()
    with later(hours=2):
        prune(store.location, keep=1)
    assert (lost[0] in addresses(), lost[2] in addresses()) == (True, False)
    assert states(graph)


@EVERY
def test_a_task_whose_last_row_comes_after_the_prune(store, keys):
    write(protect(notebook(store.saver()), keys=keys), 1)
    rows = store.rows("writes")
    late = rows.pop(max(n for n, row in enumerate(rows) if row["idx"] == 2))
    store.replace_rows("writes", rows)
    assert prune(store.location, keys, keep=1).checkpoints == 3
    store.replace_rows("writes", [*store.rows("writes"), late])
    assert verify(store.location, keys).clean
    with later(hours=2):
        prune(store.location, keys, keep=1)
    assert store.rows("writes") == []


def joined(saver, **options):
    builder = StateGraph(Notes)
    for name in "abcde":
        builder.add_node(name, lambda _: None, defer=name == "e")
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c").add_edge("a", "e")
    builder.add_conditional_edges("c", lambda _: [Send("d", 1)]).add_edge("d", "e")
    return builder.compile(saver, **options)


@EVERY
@MODES
def test_idle_threads_go_and_paused_ones_need_a_flag(store, keys, key_file, mode):
    saver, where = store.saver(), (store.location, "--keys", key_file, "--older-than", "30d")
    converse(run_as(mode, chat(saver), keys), 1, "answered")
    run_as(mode, joined(saver), keys).invoke({"notes": []}, thread("joined"))
    say(run_as(mode, chat(saver), keys), "?", "asking")
    run_as(mode, nested(saver), keys).invoke({"said": ""}, thread("nested"))
    for node in "acde":
        graph = run_as(mode, joined(saver, interrupt_before=[node]), keys)
        graph.invoke({"notes": []}, thread(node))
    with later(days=29):
        assert "dropped 0," in succeeds("prune", *where)
    with later(days=31):
        assert "drop 2," in succeeds("prune", *where, "--dry-run")
        assert len(threads_in(store)) == 8
        assert "Kept 6 idle threads" in succeeds("prune", *where)
        assert threads_in(store) == {"asking", "nested", *"acde"}
        assert "dropped 6," in succeeds("prune", *where, "--drop-paused")
    assert threads_in(store) == set()


def test_age_is_that_of_the_newest_checkpoint(store):
    saver = store.saver()
    for name in "old", "revived":
        with mock.patch("langgraph.pregel._checkpoint.datetime") as clock:
            clock.now.return_value = datetime.now(UTC) - 2 * MONTH
            write(notebook(saver), 1, name)
    write(notebook(saver), 1, "revived")
    report = prune(store.location, older_than=MONTH, keep=2)
    assert (report.dropped_threads, report.trimmed_threads) == (1, 1)
    assert [row["thread_id"] for row in store.rows("checkpoints")] == ["revived"] * 2


@EVERY
def test_without_keys_it_does_what_it_can_show_to_be_safe(store, keys):
    saver = store.saver()
    write(plain := protect(notebook(saver), keys=keys), 4, "sealed")
    write(compact := protect(notebook(saver), keys=keys, compact=True), 4, "compact")
    converse(delta := protect(chat(saver), keys=keys), 4, "delta")
    before = states(plain, "sealed"), states(compact, "compact"), states(delta, "delta")
    status, out, _ = sealpoint("prune", store.location, "--keep", 2)
    has_rows_for_segments = "values" in store.tables
    assert (status, "DeltaChannel" in out, "segments" in out) == (
        1,
        True,
        not has_rows_for_segments,
    )
    assert check_trimmed(plain, before[0], 2, "sealed") == 2
    assert check_trimmed(compact, before[1], 2, "compact") == (2 if has_rows_for_segments else 16)
    assert states(delta, "delta") == before[2]
    assert verify(store.location, keys).clean
    with later(days=31):
        report = prune(store.location, older_than=MONTH)
        assert (report.rows, report.skipped_threads) == (0, 3)
        assert "whether it is paused" in report.findings[0].detail
        assert prune(store.location, older_than=MONTH, drop_paused=True).dropped_threads == 3


@EVERY
def test_a_thread_at_fault_is_left_for_repair(store, keys, key_file):
    for name in "ab":
        write(protect(notebook(store.saver()), keys=keys), 2, name)
    flip_byte(store, "checkpoints", lambda rows: rows[-1])
    status, out, err = sealpoint("prune", store.location, "--keys", key_file, "--keep", 1)
    assert (status, "tampered: thread 'b'" in out, "sealpoint repair" in err) == (1, True, True)
    assert [row["thread_id"] for row in store.rows("checkpoints")] == ["a"] + ["b"] * 8


def test_the_wrong_keys_change_nothing(store, keys):
    write(protect(notebook(store.saver()), keys=keys), 2)
    before = store.snapshot()
    with pytest.raises(UnknownKeyError, match="open nothing"):
        prune(store.location, Keyring.generate(), keep=1, older_than=timedelta(0))
    assert store.snapshot() == before


@EVERY
def test_keeps_the_witness_right(store, keys, key_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "app", app := SimpleNamespace(witness=InMemoryStore()))
    where = store.location, "--keys", key_file, "--witness", "app:witness"
    graph = protect(nested(store.saver()), keys=keys, witness=app.witness)
    for name in "kept", "rolled":
        for given in [{"said": ""}, Command(resume="a")] * 2:
            graph.invoke(given, thread(name))
    succeeds("prune", *where, "--keep", 1)
    succeeds("verify", *where)
    assert len(app.witness.search(())) == 2
    backup = store.snapshot()
    graph.invoke({"said": ""}, thread("rolled"))
    store.restore(backup)
    with later(days=31):
        status, out, _ = sealpoint("prune", *where, "--older-than", "30d")
    assert (status, "rollback: thread 'rolled'" in out, threads_in(store)) == (1, True, {"rolled"})
    assert graph.get_state(thread("kept")).values == {}


@EVERY
def test_tenants_and_selections(store, keys, monkeypatch):
    tenants = TenantKeys(keys, InMemoryStore(), tenant_of)
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(keys=tenants))
    graph = protect(notebook(store.saver()), keys=tenants, compact=True)
    for name in "abcd":
        write(graph, 5, name, tenant=name, plan=name * 2)
    before = {name: states(graph, name) for name in "abcd"}
    where = store.location, "--keys", "app:keys"
    succeeds("prune", *where, "--keep", 2, "--tenant", "a")
    succeeds("prune", *where, "--keep", 2, "--where", "plan=bb")
    assert [check_trimmed(graph, before[n], 2, n) < 20 for n in "abc"] == [True, True, False]
    tenants.erase("d")
    assert "erased tenants" in succeeds("prune", *where, "--keep", 2)
    with later(days=31):
        succeeds("prune", *where, "--older-than", "30d", "--thread", "d")
    assert threads_in(store) == set("abc")
    succeeds("verify", *where)


@pytest.mark.stores("postgres")
def test_an_old_checkpoint_keeps_the_parent_that_has_its_sends(store):
    graph = joined(store.saver(), interrupt_before=["d"])
    graph.invoke({"notes": []}, thread())
    store.db.execute("UPDATE checkpoints SET checkpoint = jsonb_set(checkpoint, '{v}', '3')")
    store.db.execute("DELETE FROM checkpoint_blobs WHERE channel = '__pregel_tasks'")
    assert "d" in (before := graph.get_state(thread()).next)
    assert prune(store.location, keep=1).needed_checkpoints == 1
    assert graph.get_state(thread()).next == before


@EVERY
def test_killed_in_the_middle_of_a_thread(store, keys, key_file):
    graph = protect(chat(store.saver()), keys=keys, compact=True)
    for name in "abc":
        converse(graph, 5, name)
    before = {name: states(graph, name) for name in "abc"}
    total, command = prune(store.location, keys, keep=2, dry_run=True).rows, ("--keep", 2)
    upkeep.kill_after(total // 2, "prune", store.location, "--keys", key_file, *command)
    assert verify(store.location, keys).clean
    assert all(states(graph, name)[:2] == before[name][:2] for name in "abc")
    assert "Trimmed 2 threads" in succeeds("prune", store.location, "--keys", key_file, *command)
    assert len({check_trimmed(graph, before[name], 2, name) for name in "abc"}) == 1


@pytest.mark.stores("mongodb")
def test_stopped_after_every_change_where_there_are_no_transactions(store, keys):
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 4)
    before, sizes = states(graph), set()
    for _ in upkeep.each_stop(store, lambda: prune(store.location, keys, keep=5)):
        assert states(graph)[:5] == before[:5]
        assert verify(store.location, keys).clean
        with later(hours=2):
            assert prune(store.location, keys, keep=5).clean
        sizes.add(tuple(map(len, store.snapshot().values())))
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "not told what to keep"),
        (("--keep", 0), "at least 1"),
        (("--keep", 1, "--drop-paused"), "needs --older-than"),
        *(
            (("--older-than", age), "its unit")
            for age in ("30", "1M", "-1d", "d", "", "999999999w")
        ),
        (("--keep", 1, "--thread", "u"), "no thread 'u'"),
    ],
)
def test_bad_arguments(store, arguments, message):
    write(notebook(store.saver()), 1)
    before = store.snapshot()
    status, _, err = sealpoint("prune", store.location, *arguments)
    assert (status, message in err, store.snapshot()) == (2, True, before)


@pytest.mark.parametrize("age", ["2d", "2D", " 2 days ", "48h", "2880m", "172800s", "0.28w"])
def test_spellings_of_an_age(store, age):
    write(notebook(store.saver()), 1)
    for days, dropped in (1.9, 0), (2.1, 1):
        with later(days=days):
            assert f"dropped {dropped}," in succeeds("prune", store.location, "--older-than", age)


def test_the_function_takes_a_timedelta(store):
    with pytest.raises(ConfigError, match="timedelta"):
        prune(store.location, older_than=30)


def test_the_function_takes_threads_and_metadata_as_the_application_has_them(store):
    for name in 1, 2, 3:
        write(notebook(store.saver()), 1, name, user=name)
    with pytest.raises(ConfigError, match="empty list"):
        prune(store.location, older_than=timedelta(0), thread=[])
    for selection in {"thread": 1}, {"where": {"user": 2}}:
        assert prune(store.location, older_than=timedelta(0), **selection).dropped_threads == 1
    assert threads_in(store) == {"3"}


@pytest.mark.parametrize("path", sorted(DATA.glob("stores/checkpoint-*")), ids=lambda p: p.stem)
def test_stores_of_real_releases(store, path):
    shutil.copy(path, store.path)
    assert prune(store.location, keep=1, older_than=timedelta(0)).clean
    assert [row["thread_id"] for row in store.rows("checkpoints")].count("paused") == 1
    assert protect(refund_app.build(store.saver())).invoke(None, thread("paused"))["paid"]


def test_an_agent_and_a_workflow_are_idle_once_they_have_ended(store):
    saver = store.saver()
    for name in "paused", "ended":
        apps.agent(saver).invoke({"messages": ["Refund"]}, thread(f"agent {name}"))
        apps.workflow(saver).invoke(apps.Customer((1,)), thread(f"workflow {name}"))
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    apps.agent(saver).invoke(approval, thread("agent ended"))
    apps.workflow(saver).invoke(Command(resume="yes"), thread("workflow ended"))
    prune(store.location, keep=1, older_than=timedelta(0))
    assert threads_in(store) == {"agent paused", "workflow paused"}
    assert apps.agent(saver).invoke(approval, thread("agent paused"))["structured_response"]
    assert apps.workflow(saver).invoke(Command(resume="yes"), thread("workflow paused"))
