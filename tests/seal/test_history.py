"""A checkpoint names the `DeltaChannel` writes that it requires. A task's count only if whole."""

import itertools
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from sealpoint import SealedSaver, TamperError, protect, verify
from sealpoint.seal import gate

from tests.support.chats import Journal, idle
from tests.support.counting import count_calls
from tests.support.stores import Driver, thread

DATABASES = ("sqlite", "postgres", "mongodb")


def journal(store, keys, turns=4, durability=None):
    graph = protect(idle(store.saver(), Journal), keys=keys)
    for n in range(turns):
        Driver(graph, store, "t", durability).invoke({"log": [n], "other": n})
    return graph


def delete_task_writes(store, nth, keep=lambda row: False):
    rows = store.rows("writes")
    doomed = [row for row in rows if row["channel"] == "log"][nth]
    task = doomed["checkpoint_id"], doomed["task_id"]
    store.replace_rows(
        "writes", [r for r in rows if (r["checkpoint_id"], r["task_id"]) != task or keep(r)]
    )


@pytest.mark.stores(*DATABASES, "sqlite-async", "postgres-async")
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("nth", [0, 2, -1])
def test_deleted_writes_of_a_task_are_detected(store, keys, durability, nth):
    writer = journal(store, keys, durability=durability)
    assert Driver(writer, store, "t").state().values["log"] == [0, 1, 2, 3]
    assert verify(store.location, keys).clean
    delete_task_writes(store, nth)
    for graph in writer, protect(idle(store.saver(), Journal), keys=keys):
        with pytest.raises(TamperError, match=r"DeltaChannel.*sealpoint repair"):
            Driver(graph, store, "t").state()
    assert not verify(store.location, keys).clean


@pytest.mark.stores(*DATABASES)
def test_the_last_write_of_a_required_task_cannot_be_dropped(store, keys):
    graph = journal(store, keys)
    delete_task_writes(store, 1, keep=lambda row: row["channel"] == "log")
    with pytest.raises(TamperError):
        graph.get_state(thread())
    assert not verify(store.location, keys).clean


@pytest.mark.stores("sqlite", "postgres")
def test_a_load_does_not_read_the_ancestors(store, keys, monkeypatch):
    journal(store, keys, turns=20)
    graph = protect(idle(store.saver(), Journal), keys=keys)
    opened = count_calls(monkeypatch, gate, "verify")
    assert graph.get_state(thread()).values["log"] == list(range(20))
    assert len(opened) == 1


@pytest.mark.stores(*DATABASES)
def test_a_write_that_was_added_later_raises_no_alarm(store, keys):
    graph = journal(store, keys)
    middle = list(graph.get_state_history(thread()))[5].config
    graph.checkpointer.put_writes(middle, [("log", ["late"])], "a-fork")
    before = graph.get_state(thread()).values["log"]
    assert sorted(map(str, before)) == ["0", "1", "2", "3", "late"]
    assert graph.invoke({"log": [4]}, thread())["log"] == [*before, 4]
    assert protect(graph).get_state(thread()).values["log"] == [*before, 4]
    assert verify(store.location, keys).clean


class Adapter(BaseCheckpointSaver):
    """As a host's: it forwards loads, and leaves the walk of ancestors to the base class."""

    def __init__(self, saver):
        super().__init__()
        self.get_tuple = saver.get_tuple


@pytest.mark.stores(*DATABASES)
@pytest.mark.parametrize("table", ["checkpoints", "writes"])
def test_a_walk_by_someone_else_is_held_to_the_same(store, keys, table):
    journal(store, keys)
    graph = idle(Adapter(SealedSaver(store.saver(), keys)), Journal)
    assert graph.get_state(thread()).values["log"] == [0, 1, 2, 3]
    if table == "writes":
        delete_task_writes(store, 1)
    else:
        rows = store.rows(table)
        store.replace_rows(table, rows[:4] + rows[5:])
    with pytest.raises(TamperError, match="DeltaChannel"):
        graph.get_state(thread())


def test_an_ancestor_of_a_deleted_thread_is_simply_gone(store, keys):
    graph = journal(store, keys)
    parent = graph.get_state(thread()).parent_config
    store.saver().delete_thread("t")
    assert graph.checkpointer.get_tuple(parent) is None


def test_a_checkpoint_that_goes_between_its_load_and_its_history_is_missed(store, keys):
    saver = journal(store, keys).checkpointer
    config = saver.get_tuple(thread()).config
    store.replace_rows("checkpoints", [])
    with pytest.raises(TamperError, match="DeltaChannel"):
        saver.get_delta_channel_history(config=config, channels=["log"])


def fast_and_slow(store, keys, meanwhile):
    builder = StateGraph(Journal).add_node("fast", lambda _: {"log": ["fast"]})
    builder.add_node("slow", lambda _: meanwhile()).add_edge(START, "fast").add_edge(START, "slow")
    return protect(builder.compile(store.saver()), keys=keys)


def test_a_reader_in_the_same_worker_does_not_make_a_run_forget_a_write(store, keys):
    def delete_and_poll():
        while len([row for row in store.rows("writes") if row["channel"] == "log"]) < 2:
            time.sleep(0.01)
        time.sleep(0.1)  # For the worker to note the write that it has just stored.
        delete_task_writes(store, -1)
        graph.get_state(thread())

    graph = fast_and_slow(store, keys, delete_and_poll)
    assert graph.invoke({"log": ["in"]}, thread(), durability="sync")["log"] == ["in", "fast"]
    with pytest.raises(TamperError, match="DeltaChannel"):
        graph.get_state(thread())


@pytest.mark.parametrize("then", ["resume", "input", "update"])
def test_a_restore_under_a_worker_that_remembers_raises_no_alarm(store, keys, then):
    graph = fast_and_slow(store, keys, lambda: interrupt("?") and None)
    graph.invoke({"log": ["in"]}, thread())
    delete_task_writes(store, -1)
    if then == "update":
        graph.update_state(thread(), {"log": ["more"]}, as_node="slow")
    else:
        graph.invoke(Command(resume=1) if then == "resume" else {"log": ["more"]}, thread())
    expected = {"resume": ["fast"], "input": ["more", "fast"], "update": ["more"]}[then]
    assert protect(graph).get_state(thread()).values["log"] == ["in", *expected]
    assert verify(store.location, keys).clean


def test_a_later_attempt_does_not_replace_required_writes(store, keys):
    runs = itertools.count()
    builder = StateGraph(Journal).add_node("n", lambda _: {"log": [next(runs)], "other": 1})
    graph = protect(builder.add_edge(START, "n").compile(store.saver()), keys=keys)
    graph.invoke({"log": ["in"]}, thread())
    first = store.snapshot()
    store.replace_rows("checkpoints", sorted(first["checkpoints"], key=by_id)[:-1])
    drop_newest(store, "other")
    assert graph.invoke(None, thread())["log"] == ["in", 1]
    later = [row for row in store.rows("writes") if "attempt" in row["task_id"]]
    store.restore(first | {"writes": first["writes"] + later})
    assert graph.get_state(thread()).values["log"] == ["in", 0]


def by_id(row):
    return row["checkpoint_id"]


class Pair(TypedDict, total=False):
    a: str
    b: str
    answer: str


def two_tasks(saver, keys, runs):
    builder = StateGraph(Pair).add_node("work", lambda _: dict.fromkeys("ab", f"run {next(runs)}"))
    builder.add_node("ask", lambda _: {"answer": interrupt("?")})
    return protect(builder.add_edge(START, "work").add_edge(START, "ask").compile(saver), keys=keys)


def drop_newest(store, channel):
    rows = store.rows("writes")
    newest = max(row["checkpoint_id"] for row in rows)
    last = [row for row in rows if (row["checkpoint_id"], row["channel"]) == (newest, channel)][-1]
    store.replace_rows("writes", [row for row in rows if row is not last])


@pytest.mark.stores(*DATABASES)
def test_writes_that_were_stored_in_part_are_made_again_whole(store, keys):
    runs = itertools.count(1)
    two_tasks(store.saver(), keys, runs).invoke({"a": "", "b": ""}, thread())
    for run in 2, 3:
        drop_newest(store, "b")
        assert verify(store.location, keys).clean
        graph = two_tasks(store.saver(), keys, runs)
        assert graph.get_state(thread()).values == {"a": "", "b": ""}
        graph.invoke(None, thread())
        state = two_tasks(store.saver(), keys, runs).get_state(thread())
        assert (state.values, state.next) == (dict.fromkeys("ab", f"run {run}"), ("ask",))
    done = graph.invoke(Command(resume="yes"), thread())
    assert done == {"a": "run 3", "b": "run 3", "answer": "yes"}
    assert verify(store.location, keys).clean


@pytest.mark.stores("mongodb")
def test_two_runs_that_interleaved_count_as_not_made(store, keys):
    saver = SealedSaver(store.saver(), keys)
    config, runs = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {}), []
    for payee in "ann", "bob":
        store.replace_rows("writes", [])
        saver.put_writes(config, [("payee", payee), ("amount", len(runs))], "task")
        runs.append(store.rows("writes"))
    store.replace_rows("writes", [runs[0][0], runs[1][1]])
    assert saver.get_tuple(config).pending_writes == []
    saver.put_writes(config, [("payee", "cy"), ("amount", 2)], "task")
    assert saver.get_tuple(config).pending_writes == [
        ("task", "payee", "cy"),
        ("task", "amount", 2),
    ]
