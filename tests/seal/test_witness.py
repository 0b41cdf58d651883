"""With a witness, a store that has gone back in time is refused before any node runs."""

import asyncio
import operator
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, Send, interrupt

from sealpoint import ConfigError, RollbackError, SealedSaver, TamperError, protect, verify
from sealpoint.wrappers.sealed import cache

from tests.support import servers
from tests.support.chats import idle, talk, trimming
from tests.support.stores import Driver, thread

DATABASES = ("sqlite", "postgres", "mongodb")


class Payment(TypedDict, total=False):
    done: Annotated[list, operator.add]


class Bank:
    """`pay` waits for approval. `notify` runs beside it, and has finished while it waits."""

    def __init__(self, store, keys, witness=None, nested=False):
        self.store, self.keys, self.nested = store, keys, nested
        self.witness, self.ran = witness or InMemoryStore(), []

    def node(self, name):
        def run(_):
            if name == "pay":
                interrupt("approve?")
            self.ran.append(name)
            return {"done": [name]}

        return run

    def worker(self, saver=None, **options):
        builder = StateGraph(Payment)
        for name in "pay", "notify":
            builder.add_node(name, self.node(name)).add_edge(START, name)
        if self.nested:
            builder = StateGraph(Payment).add_node("in", builder.compile()).add_edge(START, "in")
        options = {"keys": self.keys, "witness": self.witness, **options}
        graph = protect(builder.compile(saver or self.store.saver()), **options)
        return Driver(graph, self.store, "t")

    def assert_refused(self):
        before, worker = list(self.ran), self.worker()
        resume = Command(resume=True)
        for attempt in lambda: worker.invoke(resume), lambda: worker.invoke({"done": []}):
            with pytest.raises(RollbackError, match=r"thread 't'.*sealpoint repair"):
                attempt()
            if self.nested:
                break  # New input starts the subgraph anew, under another namespace.
        assert self.ran == before


@pytest.fixture
def bank(store, keys):
    return Bank(store, keys)


@pytest.mark.stores(*DATABASES, "sqlite-async", "postgres-async")
def test_an_approved_payment_does_not_run_twice(store, bank):
    bank.worker().invoke({"done": []})
    backup, paused = store.snapshot(), bank.worker().state().config
    bank.worker().invoke(Command(resume=True))
    store.restore(backup)
    bank.assert_refused()
    worker = bank.worker()
    for load in worker.state, worker.history, lambda: worker.invoke(Command(resume=1), paused):
        with pytest.raises(RollbackError):
            load()
    assert sorted(bank.ran) == ["notify", "pay"]
    bank.worker(witness=None).invoke(Command(resume=True))
    assert bank.ran.count("pay") == 2


def thread_deleted(rows):
    for table in rows.values():
        table.clear()


def newest_checkpoint_deleted(rows):
    rows["checkpoints"].remove(max(rows["checkpoints"], key=lambda row: row["checkpoint_id"]))


def finished_writes_deleted(rows):
    newest = max(row["checkpoint_id"] for row in rows["checkpoints"])
    rows["writes"][:] = [
        row for row in rows["writes"] if (row["checkpoint_id"], row["channel"]) != (newest, "done")
    ]


@pytest.mark.stores(*DATABASES)
@pytest.mark.parametrize("nested", [False, True], ids=["root", "subgraph"])
@pytest.mark.parametrize(
    "edit", [thread_deleted, newest_checkpoint_deleted, finished_writes_deleted]
)
def test_deletions_are_refused(store, keys, edit, nested):
    bank = Bank(store, keys, nested=nested)
    bank.worker().invoke({"done": []})
    edit(rows := store.snapshot())
    store.restore(rows)
    bank.assert_refused()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_every_task_of_a_wide_step_is_witnessed(store, keys, durability):
    builder = StateGraph(Payment).add_node("work", lambda n: {"done": [n or interrupt("?")]})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(30)])
    graph = protect(builder.compile(store.saver()), keys=keys, witness=InMemoryStore())
    graph.invoke({"done": []}, thread(), durability=durability)
    newest = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
    rows = store.rows("writes")
    results = [row for row in rows if (row["checkpoint_id"], row["channel"]) == (newest, "done")]
    assert len(results) == 29
    for lost in results:
        store.replace_rows("writes", [row for row in rows if row is not lost])
        with pytest.raises(RollbackError):
            graph.get_state(thread())


def test_a_task_that_has_lost_any_row_is_missed(store, keys):
    witness = InMemoryStore()

    def build():
        builder = StateGraph(Payment).add_node("pay", lambda _: {"done": [interrupt("pay?")]})
        builder.add_node("ask", lambda _: interrupt("?")).add_node("last", lambda _: None)
        builder.add_edge(START, "pay").add_edge(START, "ask").add_edge("pay", "last")
        return protect(builder.compile(store.saver()), keys=keys, witness=witness)

    asked = {
        each.value: each.id for each in build().invoke({"done": []}, thread())["__interrupt__"]
    }
    build().invoke(Command(resume={asked["pay?"]: True}), thread())
    rows = store.rows("writes")
    (answer,) = [row for row in rows if row["channel"] == "__resume__"]
    task = [
        r for r in rows if r["task_id"] == answer["task_id"] and r["channel"] != "__interrupt__"
    ]
    assert len(task) == 3
    for lost in task:
        store.replace_rows("writes", [row for row in rows if row is not lost])
        with pytest.raises(RollbackError):
            build().get_state(thread())


def test_many_tasks_are_counted_in_an_entry_of_bounded_size(store, keys):
    saver = SealedSaver(store.saver(), keys, witness=(witness := InMemoryStore()))
    config, sizes = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {}), []
    for n in range(300):
        saver.put_writes(config, [("done", n)], f"task-{n:03}")
        sizes.append(len(str(witness.search(("sealpoint",))[0].value)))
    assert sizes[-1] < sizes[70] + 10
    assert len(saver.get_tuple(config).pending_writes) == 300
    store.replace_rows("writes", [r for r in store.rows("writes") if r["task_id"] != "task-200"])
    with pytest.raises(RollbackError):
        saver.get_tuple(config)


def test_a_task_is_witnessed_though_a_busy_worker_forgot_its_checkpoint(store, keys, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 4)
    saver = SealedSaver(store.saver(), keys, witness=InMemoryStore())
    config = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {})
    for task in "first", "second":
        for n in range(5):
            saver.put(thread(f"other-{n}", checkpoint_ns=""), empty_checkpoint(), {}, {})
        saver.put_writes(config, [("done", 1)], task)
    rows = store.rows("writes")
    for lost in rows:
        store.replace_rows("writes", [row for row in rows if row is not lost])
        with pytest.raises(RollbackError):
            saver.get_tuple(thread())


class Failing(InMemoryStore):
    fails = ()

    def batch(self, ops):
        if any(type(op).__name__ in self.fails for op in ops):
            raise ConnectionError("postgresql://user:hunter2@host")
        return super().batch(ops)


@pytest.mark.parametrize("operation", ["GetOp", "PutOp"])
def test_an_unreachable_witness_is_an_error_and_then_no_alarm(store, keys, operation):
    bank = Bank(store, keys, Failing())
    bank.worker().invoke({"done": []})
    bank.witness.fails, worker = [operation], bank.worker()
    with pytest.raises(ConfigError, match="witness cannot be reached") as caught:
        worker.invoke(Command(resume=True))
    assert "hunter2" not in str(caught.value)
    assert ("pay" in bank.ran) == (operation == "PutOp")
    bank.witness.fails = []  # As after a crash between the two writes, the store may be ahead.
    backup = store.snapshot()
    worker.invoke({"done": []})
    store.restore(backup)
    bank.assert_refused()


@pytest.mark.stores("memory", *DATABASES)
def test_honest_use_raises_no_alarm(store, bank):
    bank.worker(witness=None).invoke({"done": []})  # Older than the witness.
    worker = bank.worker()
    worker.invoke(Command(resume=True))
    for past in worker.history():
        worker.invoke(None, past.config)
        worker.update({"done": ["edit"]}, past.config, as_node="notify")
    bank.worker(witness=None).invoke({"done": []})
    workers = [bank.worker() for _ in range(3)]

    def overlap(each):
        for _ in range(5):
            each.invoke({"done": []})
            each.state()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(overlap, [*workers, workers[0]]))
    assert bank.worker().state().next == ("pay",)


@pytest.mark.stores("sqlite", "postgres")
def test_deleting_and_pruning_through_the_saver_keep_it_right(store, keys):
    bank = Bank(store, keys, nested=True)
    worker = bank.worker(trimming(store))
    for _ in range(2):
        worker.invoke({"done": []})
        backup = store.snapshot()
        worker.invoke(Command(resume=True))
    saver = worker.graph.checkpointer
    saver.prune(["t"])
    assert len(bank.worker().history()) == 1
    namespaces = {row["checkpoint_ns"] for row in store.rows("checkpoints")}
    assert len(bank.witness.search(("sealpoint",))) == len(namespaces)
    assert verify(store.location, keys, witness=bank.witness).clean
    store.restore(backup)
    bank.assert_refused()
    with pytest.raises(RollbackError):
        saver.prune(["t"])  # It must not make the old copy the truth.
    bank.assert_refused()
    saver.delete_thread("t")
    assert [item.namespace for item in bank.witness.search(())] == [("sealpoint", "deleted")]
    assert bank.worker().state().values == {}


def test_it_outlives_a_retired_key_and_is_not_edited_unnoticed(store, keys):
    witness, rotated = InMemoryStore(), keys.add().promote()
    talk(protect(idle(store.saver()), keys=keys, witness=witness), 2)
    (item,) = witness.search(("sealpoint",))
    store.saver().delete_thread("t")
    with pytest.raises(RollbackError):
        protect(idle(store.saver()), keys=rotated.retire(), witness=witness).get_state(thread())
    edited = item.value["sighting"].replace('"","1', '"","0')
    witness.put(item.namespace, item.key, item.value | {"sighting": edited})
    with pytest.raises(TamperError, match="witness's record"):
        protect(idle(store.saver()), keys=keys, witness=witness).get_state(thread())


def rolled_back(store, keys, witness):
    bank = Bank(store, keys, witness)
    bank.worker().invoke({"done": []})
    backup = store.snapshot()
    bank.worker().invoke(Command(resume=True))
    store.restore(backup)
    return bank


@pytest.mark.stores("sqlite", "sqlite-async")
def test_a_sqlite_witness_with_a_ttl(store, keys):
    connection = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
    (witness := SqliteStore(connection, ttl={"default_ttl": 1})).setup()
    rolled_back(store, keys, witness).assert_refused()
    assert connection.execute("SELECT expires_at FROM store").fetchall() == [(None,)]


def test_a_postgres_witness(store, keys, postgres_url):
    with PostgresStore.from_conn_string(servers.new_postgres_store(postgres_url)) as witness:
        witness.setup()
        rolled_back(store, keys, witness).assert_refused()


@pytest.mark.stores("memory")
def test_a_cancelled_write_does_not_stop_later_ones(store, keys):
    class Slow(InMemoryStore):
        delay = 60

        async def abatch(self, ops):
            await asyncio.sleep(self.delay * (type(ops[0]).__name__ == "PutOp"))
            return await super().abatch(ops)

    graph = protect(idle(store.saver()), keys=keys, witness=(witness := Slow()))

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(graph.aupdate_state(thread(), {"files": {}}, as_node="n"), 0.05)
        witness.delay = 0
        await graph.aupdate_state(thread(), {"files": {}}, as_node="n")

    asyncio.run(main())
    assert witness.search(("sealpoint",))
