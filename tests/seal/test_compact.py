"""`compact=True`: what is stored, that it reads back, and that segments cannot be tampered with."""

import math
import random
import sqlite3

import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.store.memory import InMemoryStore

from sealpoint import (
    ConfigError,
    Keyring,
    LimitError,
    Limits,
    SealedSaver,
    TamperError,
    protect,
    verify,
)
from sealpoint.limits import DEFAULT_LIMITS
from sealpoint.seal import compaction, segments
from sealpoint.wrappers.sealed import cache

from tests.support.chats import Journal, Trimming, idle, message, stored_bytes, talk, trimming
from tests.support.cli import succeeds
from tests.support.stores import thread

ALL = ("memory", "sqlite", "postgres", "mongodb")


def messages_in(graph, name="t"):
    return [state.values["messages"] for state in graph.get_state_history(thread(name))]


@pytest.mark.stores(*ALL)
def test_each_message_is_stored_about_once_and_a_reader_needs_no_option(store, keys):
    talk(protect(idle(store.saver()), keys=keys), 150, "whole")
    whole = stored_bytes(store)
    messages = talk(protect(idle(store.saver()), keys=keys, compact=True), 150)
    assert stored_bytes(store) - whole < whole / 4
    reader = protect(idle(store.saver()), keys=keys)
    assert messages_in(reader) == [messages[:n] for n in range(150, 0, -1)]
    assert b"message-1" not in store.raw_bytes()


@pytest.mark.stores(*ALL)
def test_workers_with_and_without_the_option_take_turns(store, keys):
    workers = [protect(idle(store.saver()), keys=keys, compact=n < 2) for n in range(3)]
    for n in range(20):
        messages = talk(workers[n % 3], 1, first=n)
        workers[(n + 1) % 3].update_state(thread(), {"files": {"n": n}}, as_node="n")
        assert [w.get_state(thread()).values["messages"] for w in workers] == [messages] * 3


@pytest.mark.stores("sqlite", "postgres")
def test_an_item_that_is_edited_in_place_is_noticed(store, keys):
    graph = protect(idle(store.saver()), keys=keys, compact=True)
    messages = talk(graph, 10)
    messages[3]["text"] = "edited"
    graph.update_state(thread(), {"messages": messages}, as_node="n")
    newest, before, *_ = messages_in(protect(idle(store.saver()), keys=keys))
    assert (newest[3]["text"], before[3]) == ("edited", message(3))


def test_a_first_load_makes_few_queries(store, keys):
    messages = talk(protect(idle(store.saver()), keys=keys, compact=True), 255)
    (saver := store.saver()).setup()
    saver.conn.set_trace_callback((queries := []).append)
    assert protect(idle(saver), keys=keys).get_state(thread()).values["messages"] == messages
    assert 2 < len(queries) <= 2 * (math.log2(255) + 1)


def segment_rows(store):
    """The table, and the rows in it that hold what the newest checkpoint needs of others."""
    rows = store.snapshot()
    if "values" not in rows:
        return rows, "checkpoints", rows["checkpoints"][:-1]
    names = rows["checkpoints"][-1]["checkpoint"]["channel_versions"]
    stored = [r for r in rows["values"] if r["channel"] in names and r["channel"] != "messages"]
    return rows, "values", stored


@pytest.mark.stores("sqlite", "postgres", "mongodb")
@pytest.mark.parametrize("edit", ["missing", "swapped", "from another thread"])
def test_a_missing_or_swapped_segment_is_refused(store, keys, edit):
    graph = protect(idle(store.saver()), keys=keys, compact=True)
    talk(graph, 21, "other")
    talk(graph, 21)
    rows, table, stored = segment_rows(store)
    own, column = [row for row in stored if row["thread_id"] == "t"], store.payload[table]
    others = [row for row in rows[table] if row["thread_id"] == "other"]
    assert len(own) > 1
    if edit == "missing":
        rows[table] = [row for row in rows[table] if row not in own]
    donors = {"swapped": [*own[1:], own[0]], "from another thread": others}.get(edit, [])
    for row, data in zip(own, [donor[column] for donor in donors], strict=False):
        row[column] = data
    store.restore(rows)
    for loader in graph, protect(idle(store.saver()), keys=keys):
        with pytest.raises(TamperError, match="thread 't'"):
            loader.get_state(thread())
    assert not verify(store.location, keys).clean


def test_an_authentic_owning_checkpoint_that_lacks_the_segment_is_refused(store, keys):
    """The same checkpoint, sealed elsewhere with other content, is authentic at its location."""
    graph = protect(idle(store.saver()), keys=keys, compact=True)
    talk(graph, 21)
    saver = graph.checkpointer
    newest, *older = saver.list(thread())
    rows = [r for r in store.rows("checkpoints") if r["checkpoint_id"] == newest.checkpoint["id"]]
    store.replace_rows("checkpoints", rows)
    for row in older:
        row.checkpoint["channel_values"]["messages"] = [message(-1)] * 9
        saver.put(row.parent_config or thread(checkpoint_ns=""), row.checkpoint, row.metadata, {})
    with pytest.raises(TamperError, match="segment"):
        graph.get_state(thread())


@pytest.mark.stores(*ALL)
@pytest.mark.parametrize("compact", [True, False])
@pytest.mark.parametrize("is_remembered", [True, False])
def test_a_checkpoint_may_be_stored_again(store, keys, compact, is_remembered):
    graph = protect(idle(store.saver()), keys=keys, compact=True)
    talk(graph, 12)
    before = messages_in(graph)
    editor = SealedSaver(store.saver(), keys, compact=compact)
    for row in list((editor if is_remembered else graph.checkpointer).list(thread()))[::-1]:
        parent = row.parent_config or thread(checkpoint_ns="")
        editor.put(parent, row.checkpoint, row.metadata | {"title": "new"}, {})
        assert messages_in(graph) == before
    assert graph.get_state(thread()).metadata["title"] == "new"


@pytest.mark.stores("sqlite", "postgres")
def test_prune_keeps_what_the_newest_checkpoint_needs(store, keys):
    graph = protect(idle(trimming(store)), keys=keys, compact=True)
    messages = talk(graph, 21)
    graph.checkpointer.prune(["t"])
    assert messages_in(protect(idle(store.saver()), keys=keys)) == [messages]
    assert talk(graph, 3, first=21) == graph.get_state(thread()).values["messages"]
    assert verify(store.location, keys).clean


@pytest.mark.stores("postgres")
def test_postgres_prunes_segments_by_itself(store, keys):
    messages = talk(protect(idle(store.saver()), keys=keys, compact=True), 21)
    before = len(store.rows("values"))
    store.saver().prune(["t"])
    assert len(store.rows("values")) < before / 3
    assert messages_in(protect(idle(store.saver()), keys=keys)) == [messages]


def test_delete_for_runs_and_copy_thread_lose_nothing(store, keys):
    graph = protect(idle(trimming(store)), keys=keys, compact=True, witness=InMemoryStore())
    for run in range(4):
        messages = talk(graph, 5, first=5 * run, run_id=f"run-{run}")
    graph.checkpointer.delete_for_runs(["run-0", "run-3"])
    graph.checkpointer.copy_thread("t", "copy")
    graph.checkpointer.delete_for_runs(["run-1"])
    expected = [messages[:n] for n in range(15, 10, -1)]
    assert messages_in(graph) == messages_in(graph, "copy") == expected
    assert verify(store.location, keys).clean


def test_a_saver_may_not_delete_what_a_delta_channel_needs(store, keys):
    graph = protect(idle(trimming(store), Journal), keys=keys)
    for n in range(2):
        graph.invoke({"log": [n]}, thread(run_id=f"run-{n}"))
    for delete in graph.checkpointer.prune, graph.checkpointer.delete_for_runs:
        with pytest.raises(NotImplementedError, match="sealpoint prune"):
            delete(["t", "run-0"])
    assert graph.get_state(thread()).values == {"log": [0, 1]}


def test_it_is_refused_with_a_ttl(mongodb_client, keys):
    saver = MongoDBSaver(mongodb_client, "with_a_ttl", ttl=60)
    with pytest.raises(ConfigError, match="TTL"):
        protect(idle(saver), keys=keys, compact=True)
    assert talk(protect(idle(saver), keys=keys), 1)


def test_a_compact_value_is_held_to_max_bytes(store, keys):
    talk(protect(idle(store.saver()), keys=keys, compact=True), 40)
    with pytest.raises(LimitError, match=r"compact value is over Limits\.max_bytes"):
        protect(idle(store.saver()), keys=keys, limits=Limits(max_bytes=8000)).get_state(thread())


def test_what_a_worker_remembers_is_bounded_and_forgetting_loses_nothing(store, keys, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 30_000)
    graph = protect(idle(store.saver()), keys=keys, compact=True)
    memory = graph.checkpointer._operations._parts.cache
    for n in range(80):
        for name in "abc":
            messages = talk(graph, 1, name, first=n)
            values = memory._values.of(keys.writing).values()
            assert sum(len(v.data) for each in values for v in each.values()) <= 30_000
    assert messages_in(graph, "b") == [messages[:n] for n in range(80, 0, -1)]
    assert stored_bytes(store) < 3 * 80 * 40 * len(ormsgpack.packb(message(1))) / 3


EDITS = ("append", "edit", "trim", "summarize", "insert", "shuffle", "repeat", "nothing")


def edited(items, edit, rng):
    def fresh():
        return {"id": rng.randrange(10**6), "text": "x" * rng.choice([0, 5, 60, 300])}

    at = rng.randrange(len(items) + 1)
    return {
        "append": lambda: [*items, *(fresh() for _ in range(rng.randint(1, 4)))],
        "edit": lambda: [*items[:at], fresh(), *items[at + 1 :]],
        "trim": lambda: [*items[2:], fresh()],
        "summarize": lambda: [fresh(), *items[-3:]],
        "insert": lambda: [*items[:at], fresh(), *items[at:]],
        "shuffle": lambda: rng.sample(items, len(items)),
        "repeat": lambda: [*items, *items[:5]],
        "nothing": lambda: items,
    }[edit]()


def laid_out(values):
    """Compact each value against the one before, and yield it with the bytes that it added."""
    stored, old = {}, None
    for value in values:
        data = ormsgpack.packb(value)
        old, made = compaction.compacted(data, old, None)
        stored.update(made)
        assert segments.assemble(old.layout, lambda n, _: stored[n], DEFAULT_LIMITS) == old[1:]
        assert old.data == data
        yield old, sum(map(len, made.values()))


@settings(max_examples=60)
@given(st.lists(st.sampled_from(EDITS), max_size=40), st.integers())
def test_any_edits_of_a_list_or_a_dict_read_back(edits, seed):
    rng, items, values = random.Random(seed), [message(n) for n in range(6)], []
    for edit in edits:
        items = edited(items, edit, rng)
        values.append({str(i["id"]): i for i in items} if rng.random() < 0.2 else items)
    assert len(list(laid_out(values))) == len(edits)


@pytest.mark.parametrize("edit", ["append", "edit", "trim", "insert"])
def test_segments_stay_few_and_little_is_written_again(edit):
    rng, values = random.Random(1), [[message(n) for n in range(300)]]
    for _ in range(300):
        values.append(edited(values[-1], edit, rng))
    results = list(laid_out(values))
    assert max(len(value.layout.segments) for value, _ in results) <= 14
    assert max(len(value.layout.pieces) for value, _ in results) <= 150
    assert all(sum(value.sizes) <= 4 * len(value.data) + 500 for value, _ in results)
    assert sum(size for _, size in results) < sum(len(value.data) for value, _ in results) / 15


class Threads(RuleBasedStateMachine):
    """Workers edit, fork, prune and restart. The model is each checkpoint's plain state."""

    def __init__(self, open_saver):
        super().__init__()
        self.keys, self.witness, self.open_saver = Keyring.generate(), InMemoryStore(), open_saver
        self.name = self.keys.writing.id
        self.workers = [self.worker(), self.worker()]
        self.model = {}

    def worker(self):
        return protect(idle(self.open_saver()), keys=self.keys, compact=True, witness=self.witness)

    def write(self, who, parent, edit, seed):
        state = self.model.get(parent, {"messages": [message(0), message(1)]})
        messages = edited(state["messages"], edit, random.Random(seed))
        update = {"messages": messages}
        if seed % 2:
            update["files"] = {str(item["id"]): item["text"] for item in messages}
        config = thread(self.name, checkpoint_ns="", checkpoint_id=parent)
        stored = self.workers[who].update_state(config, update, as_node="n")
        self.model[stored["configurable"]["checkpoint_id"]] = state | update

    @rule(who=st.integers(0, 1), edit=st.sampled_from(EDITS), seed=st.integers(0, 99))
    def go_on(self, who, edit, seed):
        for n in range(3):
            self.write(who, max(self.model, default=None), edit, seed + n)

    @precondition(lambda self: self.model)
    @rule(who=st.integers(0, 1), edit=st.sampled_from(EDITS), seed=st.integers(0, 99))
    def fork(self, who, edit, seed):
        self.write(who, sorted(self.model)[seed % len(self.model)], edit, seed)

    @precondition(lambda self: len(self.model) > 8)
    @rule(who=st.integers(0, 1))
    def prune(self, who):
        self.teardown()
        self.workers[who].checkpointer.prune([self.name])
        self.model = {(newest := max(self.model)): self.model[newest]}

    @rule(who=st.integers(0, 1))
    def restart(self, who):
        self.workers[who] = self.worker()

    def teardown(self):
        states = self.worker().get_state_history(thread(self.name))
        assert {s.config["configurable"]["checkpoint_id"]: s.values for s in states} == self.model


@pytest.mark.stores("sqlite", "postgres")
def test_edits_forks_prunes_and_restarts_match_a_plain_model(store):
    saver = trimming(store)
    if isinstance(saver, Trimming):
        saver = Trimming(sqlite3.connect(":memory:", check_same_thread=False))
    limits = settings(max_examples=12, stateful_step_count=20)
    run_state_machine_as_test(lambda: Threads(lambda: saver), settings=limits)


@pytest.mark.stores("postgres")
def test_unseal_when_a_value_is_compact_and_also_has_a_row(store, keys, tmp_path):
    stock = idle(store.saver())
    messages = talk(protect(stock, keys=keys, compact=True), 9)
    protect(stock, keys=keys).update_state(thread(), {"files": {}}, as_node="n")
    keys.save(tmp_path / "keys.json")
    succeeds("unseal", store.location, "--keys", tmp_path / "keys.json")
    newest, before, *_ = stock.get_state_history(thread())
    assert newest.values["messages"] == before.values["messages"] == messages
