"""The witness knows the latest version of a row, remembers deletions, and never moves back."""

import operator
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from sealpoint import ConfigError, RollbackError, TamperError, protect, prune, repair, verify
from sealpoint.admin.thread import witness as commands_witness

from tests.support.chats import idle, trimming
from tests.support.releases import DeltaChannel
from tests.support.shop import extend
from tests.support.stores import thread

EVERY = pytest.mark.stores("sqlite", "postgres", "mongodb")


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


class DeltaNotes(TypedDict):
    notes: Annotated[list, DeltaChannel(extend)]


class Witness(InMemoryStore):
    """Counts its round trips, and lets something happen just after one."""

    trips, after_next_answer = 0, None

    def batch(self, operations):
        self.trips += 1
        answer, action = super().batch(operations), self.after_next_answer
        self.after_next_answer = None
        if action:
            action()
        return answer


class Fleet:
    """Workers that share a store and a witness, and remember nothing."""

    def __init__(self, store, keys):
        self.store, self.keys, self.witness = store, keys, Witness()
        self.build = lambda saver: idle(saver, Notes)

    def worker(self, saver=None):
        return protect(
            self.build(saver or self.store.saver()), keys=self.keys, witness=self.witness
        )

    def say(self, *notes):
        for note in notes:
            state = self.worker().invoke({"notes": [note]}, thread())
        return state

    def state(self, config=None):
        return self.worker().get_state(config or thread()).values

    def findings(self):
        return set(verify(self.store.location, self.keys, witness=self.witness).counts)

    def assert_refused(self, config=None):
        with pytest.raises(RollbackError):
            self.state(config)
        assert self.findings() == {"rollback"}

    def repair(self, tmp_path):
        removed = tmp_path / f"removed-{self.witness.trips}"
        assert repair(
            self.store.location, self.keys, witness=self.witness, removed=removed
        ).repaired
        assert not self.findings()


@pytest.fixture
def fleet(store, keys):
    return Fleet(store, keys)


def asking(saver):
    """Takes answers until "done", and keeps the last before that."""

    def decide(_):
        decision = None
        while (answer := interrupt("Approve or reject?")) != "done":
            decision = answer
        return {"notes": [decision]}

    return StateGraph(Notes).add_node(decide).add_edge(START, "decide").compile(saver)


def answered(fleet, *answers):
    for answer in answers:
        state = fleet.worker().invoke(Command(resume=answer), thread())
    return state


@EVERY
def test_no_earlier_answer_or_question_can_be_put_back_or_deleted(store, fleet):
    fleet.build = asking
    fleet.say("begin")
    answered(fleet, "approve")
    earlier = store.rows("writes")
    answered(fleet, "reject")
    latest = store.rows("writes")
    replaced = [n for n, row in enumerate(latest) if row not in earlier]
    assert {latest[n]["channel"] for n in replaced} == {"__resume__", "__interrupt__"}
    for n in replaced:
        slot = [latest[n][name] for name in ("checkpoint_id", "task_id", "idx")]
        old = [row for row in earlier if [row["checkpoint_id"], row["task_id"], row["idx"]] == slot]
        for stand_in in old, []:
            store.replace_rows("writes", [*latest[:n], *stand_in, *latest[n + 1 :]])
            fleet.assert_refused()
    store.replace_rows("writes", latest)
    assert answered(fleet, "done") == {"notes": ["begin", "reject"]}


def test_an_answer_from_before_a_repair_does_not_pass_for_a_later_one(store, fleet, tmp_path):
    fleet.build = asking
    fleet.say("begin")
    backup = store.snapshot()
    answered(fleet, "approve", "approve", "approve")
    approved = store.snapshot()
    store.restore(backup)
    fleet.repair(tmp_path)
    answered(fleet, "reject")
    store.restore(approved)
    fleet.assert_refused()


def test_an_answer_that_lands_after_two_later_ones_raises_no_alarm(store, fleet, monkeypatch):
    fleet.build = asking
    fleet.say("begin")
    at, other = fleet.worker().get_state(thread()).config, fleet.worker().checkpointer
    slow = fleet.worker().checkpointer
    slow.get_tuple(at)

    def overtake():
        for answer in "second", "third":
            other.put_writes(at, [("__resume__", answer)], "task")

    fleet.witness.after_next_answer = overtake
    slow.put_writes(at, [("__resume__", "slow")], "task")
    assert ("task", "__resume__", "slow") in fleet.worker().checkpointer.get_tuple(
        at
    ).pending_writes
    assert not fleet.findings()


def store_again(saver, row, **values):
    checkpoint = row.checkpoint | {"channel_values": row.checkpoint["channel_values"] | values}
    saver.put(row.parent_config, checkpoint, row.metadata, checkpoint["channel_versions"])


@pytest.mark.stores("sqlite", "mongodb")
@pytest.mark.parametrize("age", [0, 3], ids=["newest", "older"])
def test_a_checkpoint_that_was_stored_again_cannot_be_put_back(store, fleet, age):
    fleet.say("wrong", "more")
    row, backup = list(fleet.worker().checkpointer.list(thread()))[age], store.snapshot()
    store_again(fleet.worker().checkpointer, row, notes=["corrected"])
    assert fleet.state(row.config) == {"notes": ["corrected"]}
    assert not fleet.findings()
    store.restore(backup)
    fleet.assert_refused(row.config)
    with pytest.raises(RollbackError):
        list(fleet.worker().checkpointer.list(thread()))


@EVERY
def test_a_worker_that_is_behind_does_not_move_the_witness_back(store, fleet):
    behind = fleet.worker()
    behind.invoke({"notes": [1]}, thread())
    old = behind.checkpointer.get_tuple(thread())
    fleet.say(2)
    behind.checkpointer.put_writes(old.config, [("notes", ["late"])], "a-slow-task")
    store_again(behind.checkpointer, old)
    store_again(fleet.worker().checkpointer, old)
    assert fleet.state() == {"notes": [1, 2]}
    kept = [r for r in store.rows("checkpoints") if r["checkpoint_id"] <= old.checkpoint["id"]]
    store.replace_rows("checkpoints", kept)
    with pytest.raises(RollbackError, match="older than"):
        fleet.state()


@EVERY
@pytest.mark.parametrize("state", [Notes, DeltaNotes])
def test_an_earlier_run_of_a_task_cannot_be_put_back(store, fleet, tmp_path, state):
    results = iter(["first", "second"])
    builder = StateGraph(state).add_node("work", lambda _: {"notes": [next(results)]})
    builder.add_node("ask", lambda _: interrupt("?") and None)
    fleet.build = builder.add_edge(START, "work").add_edge(START, "ask").compile

    def replace_work(rows):
        others = [row for row in store.rows("writes") if not row["task_path"].endswith("work")]
        store.replace_rows("writes", [*others, *rows])

    fleet.worker().invoke({}, thread())
    first_run = [row for row in store.rows("writes") if row["task_path"].endswith("work")]
    replace_work([])
    fleet.repair(tmp_path)
    fleet.worker().invoke(None, thread())
    if state is DeltaNotes:
        answered(fleet, "yes")
    assert fleet.state() == {"notes": ["second"]}
    replace_work(first_run)
    with pytest.raises(TamperError):
        fleet.state()
    assert fleet.findings()


DELETIONS = {
    "delete_thread": lambda fleet: fleet.worker().checkpointer.delete_thread("t"),
    "prune": lambda f: prune(f.store.location, f.keys, older_than=timedelta(0), witness=f.witness),
}


@EVERY
@pytest.mark.parametrize("deletion", DELETIONS)
def test_a_deleted_thread_does_not_come_back(store, fleet, tmp_path, deletion):
    fleet.say(1)
    backup, old = store.snapshot(), fleet.worker().get_state(thread()).config
    DELETIONS[deletion](fleet)
    assert (fleet.state(), fleet.findings()) == ({}, set())
    assert old["configurable"]["checkpoint_id"] not in repr(fleet.witness.search(()))
    assert fleet.say("new") == {"notes": ["new"]}
    store.restore({table: rows + backup[table] for table, rows in store.snapshot().items()})
    assert fleet.state() == {"notes": ["new"]}
    fleet.assert_refused(old)
    DELETIONS["delete_thread"](fleet)
    store.restore(backup)
    fleet.assert_refused()
    assert not list(fleet.worker().checkpointer.list(None))
    fleet.repair(tmp_path)
    assert fleet.say(2) == {"notes": [1, 2]}


def test_prune_forgets_only_old_deletions(store, fleet, monkeypatch):
    fleet.say(1)
    DELETIONS["delete_thread"](fleet)
    DELETIONS["prune"](fleet)
    assert fleet.witness.search(("sealpoint", "deleted"))
    monkeypatch.setattr(commands_witness, "SHORTEST_MARKER_LIFE", timedelta(0))
    prune(fleet.worker(), older_than=timedelta(days=1))
    assert fleet.witness.search(("sealpoint", "deleted"))
    DELETIONS["prune"](fleet)
    assert not fleet.witness.search(("sealpoint", "deleted"))


def test_the_application_may_store_a_deleted_threads_checkpoints_anew(store, fleet):
    fleet.say(1, 2)
    saver = fleet.worker(trimming(store)).checkpointer
    saver.copy_thread("t", "kept")
    newest = saver.get_tuple(thread())
    saver.delete_thread("t")
    versions = newest.checkpoint["channel_versions"]
    saver.put(thread(checkpoint_ns=""), newest.checkpoint, newest.metadata, versions)
    assert fleet.state() == {"notes": [1, 2]}
    saver.copy_thread("kept", "t")
    fleet.worker().checkpointer.delete_thread("t")  # Another worker, whose cache this is not.
    saver.copy_thread("kept", "t")
    assert len(list(fleet.worker().get_state_history(thread()))) == 6
    assert not fleet.findings()


def test_a_deletion_that_fails_leaves_the_thread_witnessed(store, fleet):
    class Refusing(type(store.saver())):
        def delete_thread(self, thread_id):
            raise PermissionError

    fleet.say(1)
    backup = store.snapshot()
    fleet.say(2)
    with pytest.raises(PermissionError):
        fleet.worker(Refusing(store.saver().conn)).checkpointer.delete_thread("t")
    store.restore(backup)
    fleet.assert_refused()


READS = {
    "get_tuple": lambda saver: saver.get_tuple(thread()),
    "list": lambda saver: list(saver.list(thread(checkpoint_ns=""))),
    "list of every namespace": lambda saver: list(saver.list(thread())),
    "list of every thread": lambda saver: list(saver.list(None)),
}


@pytest.mark.parametrize("read", READS)
def test_a_reader_that_races_a_deletion_finds_nothing(fleet, read):
    fleet.say(1)
    fleet.witness.after_next_answer = lambda: DELETIONS["delete_thread"](fleet)
    assert not READS[read](fleet.worker().checkpointer)


def test_a_deletion_between_a_load_and_its_history_is_no_alarm(fleet):
    fleet.build = lambda saver: idle(saver, DeltaNotes)
    fleet.say(1)
    at = (saver := fleet.worker().checkpointer).get_tuple(thread()).config
    DELETIONS["delete_thread"](fleet)
    with pytest.raises(ConfigError, match="deleted while"):
        saver.get_delta_channel_history(config=at, channels=["notes"])


def test_a_thread_that_was_deleted_by_sql_names_the_call_that_tells_the_witness(store, fleet):
    fleet.say(1)
    store.saver().delete_thread("t")
    with pytest.raises(RollbackError, match=r"graph\.checkpointer\.delete_thread\(thread_id\)"):
        fleet.state()
    fleet.worker().checkpointer.delete_thread("t")
    assert fleet.say(2) == {"notes": [2]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_from_a_checkpoint_that_is_gone_does_not_empty_the_thread(store, fleet, durability):
    fleet.say(1)
    gone = fleet.worker().get_state(thread()).config
    fleet.say(2)
    gone_id = gone["configurable"]["checkpoint_id"]
    rows = [row for row in store.rows("checkpoints") if row["checkpoint_id"] != gone_id]
    store.replace_rows("checkpoints", rows)
    with pytest.raises(RollbackError, match="is gone"):
        fleet.worker().invoke({"notes": [3]}, gone, durability=durability)
    with pytest.raises(RollbackError, match="is gone"):
        fleet.worker().update_state(gone, {"notes": [3]}, "__start__")
    assert fleet.state() == {"notes": [1, 2]}


def nested(saver):
    steps = [("pay", lambda _: {"notes": ["paid"]}), ("ask", lambda _: {"notes": [interrupt("?")]})]
    inner = StateGraph(Notes).add_sequence(steps).add_edge(START, "pay").compile()
    return StateGraph(Notes).add_node("inner", inner).add_edge(START, "inner").compile(saver)


def test_every_entry_point_notices_a_lost_subgraph(store, fleet):
    fleet.build = nested
    fleet.say("begin")
    store.replace_rows(
        "checkpoints", [r for r in store.rows("checkpoints") if not r["checkpoint_ns"]]
    )
    saver = fleet.worker(trimming(store)).checkpointer
    for call in (
        lambda: list(saver.list(thread())),
        lambda: saver.copy_thread("t", "copy"),
        lambda: saver.prune(["t"]),
        lambda: answered(fleet, "yes"),
    ):
        with pytest.raises(RollbackError):
            call()
    assert fleet.findings() == {"rollback"}


def test_a_subgraph_is_only_as_new_as_its_thread(store, fleet):
    fleet.build = nested
    fleet.say("begin")
    inner = fleet.worker().get_state(thread(), subgraphs=True).tasks[0].state.config
    answered(fleet, "yes")
    backup = store.snapshot()
    fleet.worker().update_state(thread(), {"notes": ["later"]})
    assert fleet.state(inner) == {"notes": ["begin", "paid"]}
    store.restore(backup)
    fleet.assert_refused(inner)


def test_delta_history_and_a_listing_of_all_threads_notice_a_rollback(store, fleet):
    fleet.build = lambda saver: idle(saver, DeltaNotes)
    (worker := fleet.worker()).invoke({"notes": [1]}, thread())
    worker.invoke({"notes": [1]}, thread("other"))
    old, backup = worker.get_state(thread()).config, store.snapshot()
    fleet.say(2)
    store.restore(backup)
    for saver in worker.checkpointer, fleet.worker().checkpointer:
        with pytest.raises(RollbackError):
            saver.get_delta_channel_history(config=old, channels=["notes"])
        assert {row.config["configurable"]["thread_id"] for row in saver.list(None)} == {"other"}


@pytest.mark.parametrize("state", [Notes, DeltaNotes])
def test_a_load_makes_one_round_trip_to_the_witness(fleet, state):
    fleet.build = lambda saver: idle(saver, state)
    fleet.say(1, 2)
    worker = fleet.worker()
    before = fleet.witness.trips
    assert worker.get_state(thread()).values == {"notes": [1, 2]}
    assert fleet.witness.trips == before + 1


def test_verify_reports_a_rollback_beside_a_junk_row(store, fleet):
    fleet.say(1)
    backup = store.snapshot()
    fleet.say(2)
    junk = backup["checkpoints"][0] | {"checkpoint_id": "zzz"}
    store.restore(backup | {"checkpoints": [*backup["checkpoints"], junk]})
    assert fleet.findings() == {"rollback", "tampered"}


def test_checkpoints_that_a_restore_discarded_do_not_come_back(store, fleet, tmp_path):
    fleet.build = asking
    fleet.say("begin")
    backup = store.snapshot()
    answered(fleet, "approve", "done")
    discarded = store.rows("checkpoints")
    store.restore(backup)
    fleet.repair(tmp_path)
    answered(fleet, "reject")
    store.replace_rows("checkpoints", discarded)
    fleet.assert_refused()


def test_an_answer_from_before_a_deletion_does_not_count_in_a_copy(store, fleet):
    fleet.build = asking
    fleet.worker().invoke({"notes": []}, thread("template"))
    saver = fleet.worker(trimming(store)).checkpointer
    saver.copy_thread("template", "t")
    answered(fleet, "approve")
    approved = store.rows("writes")
    saver.delete_thread("t")
    saver.copy_thread("template", "t")
    honest = store.rows("writes")
    answers = [row for row in approved if row["channel"] == "__resume__"]
    for put_back in approved, honest + answers:
        store.replace_rows("writes", put_back)
        fleet.assert_refused()
    store.replace_rows("writes", honest)
    assert answered(fleet, "reject", "done") == {"notes": ["reject"]}


def test_a_run_at_an_old_checkpoint_does_not_mix_with_the_hidden_first(store, fleet):
    def decide(_):
        return {"notes": [interrupt("?")]}

    fleet.build = StateGraph(DeltaNotes).add_node(decide).add_edge(START, "decide").compile
    fleet.say("begin")
    paused = fleet.worker().get_state(thread()).config
    before = store.rows("writes")
    answered(fleet, "approve")
    first_run = store.rows("writes")
    store.replace_rows("writes", before)
    fleet.worker().invoke(Command(resume="reject"), paused)
    assert fleet.state() == {"notes": ["begin", "reject"]}
    store.replace_rows("writes", first_run)
    with pytest.raises(TamperError):
        fleet.state()


def hooked(store, method, action):
    """Return a saver that does something just before one of its own methods."""
    base = type(trimming(store))

    def run(self, *arguments, **options):
        action()
        return getattr(base, method)(self, *arguments, **options)

    return type("Hooked", (base,), {method: run})(store.saver().conn)


def test_a_rollback_during_a_prune_does_not_become_the_truth(store, fleet):
    fleet.say(1)
    backup = store.snapshot()
    fleet.say(2)
    fleet.worker(hooked(store, "prune", lambda: store.restore(backup))).checkpointer.prune(["t"])
    fleet.assert_refused()


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_rollback_during_a_listing_is_refused(store, fleet, is_emptied):
    fleet.say(1)
    backup = {table: [] if is_emptied else rows for table, rows in store.snapshot().items()}
    fleet.say(2)
    worker = fleet.worker(hooked(store, "list", lambda: store.restore(backup)))
    with pytest.raises(RollbackError):
        list(worker.get_state_history(thread(checkpoint_ns=""), limit=1))


def test_a_run_that_ends_during_a_deletion_leaves_the_id_usable(store, fleet):
    fleet.say(1)
    rows = []
    saver = hooked(store, "delete_thread", lambda: (fleet.say(2), rows.append(store.snapshot())))
    fleet.worker(saver).checkpointer.delete_thread("t")
    assert fleet.state() == {}
    store.restore(rows[0])
    fleet.assert_refused()


def test_a_deletion_that_is_tried_again_is_remembered(store, fleet):
    fleet.say(1)
    backup = store.snapshot()
    for item in fleet.witness.search(("sealpoint", "witness")):
        fleet.witness.delete(item.namespace, item.key)
    store.saver().delete_thread("t")
    fleet.worker().checkpointer.delete_thread("t")
    store.restore(backup)
    fleet.assert_refused()


def test_deleted_runs_do_not_come_back(store, fleet):
    class ByRun(type(store.saver())):
        def delete_for_runs(self, run_ids):
            where = "json_extract(CAST(metadata AS TEXT), '$.run_id') = ?"
            self.conn.execute(f"DELETE FROM checkpoints WHERE {where}", run_ids)
            self.conn.commit()

    for run in "first", "second":
        fleet.worker().invoke({"notes": [run]}, thread() | {"metadata": {"run_id": run}})
    for run, left in ("second", {"notes": ["first"]}), ("first", {}):
        backup = store.snapshot()
        fleet.worker(ByRun(store.saver().conn)).checkpointer.delete_for_runs([run])
        assert (fleet.state(), fleet.findings()) == (left, set())
        after = store.snapshot()
        store.restore(backup)
        fleet.assert_refused()
        store.restore(after)


@pytest.mark.stores("memory")
def test_a_thread_may_be_named_by_a_number(fleet):
    saver = fleet.worker().checkpointer
    first = saver.put(thread(7, checkpoint_ns=""), empty_checkpoint(), {}, {})
    saver.put(first, empty_checkpoint(), {}, {})
    assert saver.get_tuple(first).config == first
    assert len(list(saver.list(thread(7)))) == 2


def test_verify_keeps_an_alarm_of_a_thread_that_moves_on(store, fleet):
    fleet.say(1)
    row, backup = list(fleet.worker().checkpointer.list(thread()))[1], store.snapshot()
    store_again(fleet.worker().checkpointer, row)
    store.restore(backup)
    fleet.witness.after_next_answer = lambda: fleet.say(2)
    assert fleet.findings() == {"rollback"}
