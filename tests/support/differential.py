"""The same random work on stock LangGraph and on sealpoint, with upkeep on sealpoint's side only.

`run` raises `AssertionError` as soon as the two differ in a result, a state or a node that ran.
Ids differ between the sides, so a checkpoint goes by its number in the order of all ever stored.
"""

import asyncio
import random
from contextlib import ExitStack, asynccontextmanager, closing
from itertools import count
from unittest import mock

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, StateSnapshot

from sealpoint import Keyring, protect, prune, repair, verify
from sealpoint.admin.changes import Changer
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.rewrite.command import Rewriter

from tests.support.random_graphs import random_graph
from tests.support.stores import Postgres, Sqlite, thread
from tests.support.upkeep import later

DURABILITIES = "sync", "async", "exit"
NEWEST, PAUSED_SUBGRAPH = "newest", "paused subgraph"
ANSWER = "answer"


def _summary(state):
    """Return a state without its ids."""
    if not isinstance(state, StateSnapshot):
        return None
    tasks = [
        (task.name, sorted(i.value for i in task.interrupts), task.result, _summary(task.state))
        for task in state.tasks
    ]
    metadata = state.metadata or {}
    return state.values, state.next, metadata.get("source"), metadata.get("step"), tasks


def _innermost(state):
    inner = [task.state for task in state.tasks if isinstance(task.state, StateSnapshot)]
    return _innermost(inner[0]) if inner else state


def _ids_of(state):
    """Return a state's config without the saver that LangGraph has lent a subgraph through it."""
    given = state.config["configurable"]
    return thread(**{key: given[key] for key in given if key.startswith("checkpoint_")})


class Stock:
    """One side: an application with a long-lived worker, and a new one for each async call."""

    def __init__(self, seed, new_store):
        self.store, self.ran, self.failing = new_store(), [], None
        self.checkpoints = []
        """The id and namespace of each that was ever stored, oldest first."""
        rng = random.Random(seed)
        self._is_serial = rng.random() < 0.4
        self._builder = random_graph(rng, is_serial=self._is_serial)
        self.restart()

    def compiled(self, saver):
        return self._builder.compile(checkpointer=saver)

    def restart(self):
        self._saver = self.store.saver()
        self._saver.get_tuple(thread("none"))  # SQLite's makes its tables at its first call.
        self.graph = self.compiled(self._saver)

    def during_step(self):
        pass

    def stored(self):
        return {(r["checkpoint_id"], r["checkpoint_ns"]) for r in self.store.rows("checkpoints")}

    def note_new_checkpoints(self):
        self.checkpoints = sorted({*self.checkpoints, *self.stored()})

    def config(self, target):
        """Return the config of `NEWEST`, `PAUSED_SUBGRAPH` or a checkpoint's number."""
        if target == NEWEST:
            return thread()
        if target == PAUSED_SUBGRAPH:
            return _ids_of(_innermost(self.graph.get_state(thread(), subgraphs=True)))
        checkpoint_id, namespace = self.checkpoints[target]
        config = thread(checkpoint_ns=namespace, checkpoint_id=checkpoint_id)
        # That of a subgraph's state also names the steps that called it.
        return _ids_of(self.graph.get_state(config)) if namespace else config

    def state(self, target):
        return _summary(self.graph.get_state(self.config(target), subgraphs=True))

    def do(self, method, target, is_async, failing, **arguments):
        """Return what came of a call, and the nodes that it ran."""
        # A failure cancels the subgraphs beside it at any point, so the two sides would differ.
        self.ran, self.failing = [], None if self._is_serial else failing
        config = {"configurable": self.config(target)["configurable"] | {"side": self}}
        if arguments.get("input") == ANSWER:
            arguments["input"] = self._answer(config)
        arguments["config"] = config | ({"max_concurrency": 1} if self._is_serial else {})
        try:
            if is_async:
                result = asyncio.run(self._do_async(f"a{method}", arguments))
            else:
                result = getattr(self.graph, method)(**arguments)
        except Exception as error:
            result = type(error), str(error)[:40]
        self.note_new_checkpoints()
        if method == "update_state" and type(result) is dict:
            result = None
        elif type(result) is dict and "__interrupt__" in result:
            result["__interrupt__"] = sorted(each.value for each in result["__interrupt__"])
        return result, sorted(self.ran, key=repr)

    def _answer(self, config):
        """Answer every interrupt, by its id where LangGraph needs that."""
        waiting, said = self.graph.get_state(config).interrupts, f"answer {len(self.checkpoints)}"
        return Command(resume={each.id: said for each in waiting} if len(waiting) > 1 else said)

    async def _do_async(self, method, arguments):
        async with self._async_saver() as saver:
            return await getattr(self.compiled(saver), method)(**arguments)

    @asynccontextmanager
    async def _async_saver(self):
        if isinstance(self.store, Sqlite):
            async with AsyncSqliteSaver.from_conn_string(self.store.location) as saver:
                await saver.conn.execute("PRAGMA synchronous = OFF")
                yield saver
        elif isinstance(self.store, Postgres):
            async with AsyncPostgresSaver.from_conn_string(self.store.location) as saver:
                yield saver
        else:
            yield self._saver

    def callers(self, number):
        """Return the numbers of the checkpoints whose steps called a subgraph's, or None."""
        checkpoint_id, namespace = self.checkpoints[number]
        row = self._saver.get_tuple(thread(checkpoint_ns=namespace, checkpoint_id=checkpoint_id))
        numbers = {checkpoint_id: n for n, (checkpoint_id, _) in enumerate(self.checkpoints)}
        return {numbers.get(each) for each in row.metadata.get("parents", {}).values()}


class Protected(Stock):
    """The other side, with random settings and the upkeep commands."""

    def __init__(self, seed, new_store, rng, directory):
        self._rng, self._new_store, self._removed = rng, new_store, directory / "removed.jsonl"
        self.keys = None if rng.random() < 0.25 else Keyring.generate()
        self.witness = InMemoryStore() if self.keys and rng.random() < 0.6 else None
        self.options = {"compact": rng.random() < 0.7, "compress": rng.random() < 0.3}
        self.prunes_during_steps = False
        super().__init__(seed, new_store)

    def compiled(self, saver):
        graph = super().compiled(saver)
        if self.keys is None:
            return protect(graph)
        return protect(graph, keys=self.keys, witness=self.witness, **self.options)

    def during_step(self):
        if self.prunes_during_steps:
            self._prune(keep=1)

    def prune(self):
        with later(hours=self._rng.choice([0, 2])):  # By then no run is taken to be at work.
            self._prune(keep=self._rng.choice([1, 1, 2, 3, 6]))

    def _prune(self, keep):
        def apply(*arguments, real=Changer.apply):
            self.note_new_checkpoints()  # Or one that a run has just stored would get no number.
            real(*arguments)

        with mock.patch.object(Changer, "apply", apply):
            _check_clean(prune(self.store.location, self.keys, keep=keep, witness=self.witness))

    def rotate(self):
        if self.keys:
            self.keys = self.keys.add().promote()
            _check_clean(Rewriter(self.store.location, self.keys).rotate())
            self.restart()

    def copy(self):
        source, self.store = self.store, self._new_store()
        copier = Copier(self.keys, witness=self.witness)
        _check_clean(copier.copy(source.location, self.store.location))
        self.restart()

    def repair(self):
        if self.keys:
            location = self.store.location
            report = repair(location, self.keys, witness=self.witness, removed=self._removed)
            _check_clean(report)
            assert report.repaired == []

    def verify(self):
        if self.keys:
            _check_clean(verify(self.store.location, self.keys, witness=self.witness))

    def kept(self, *, outer_only=False):
        """Return the numbers of the checkpoints that are still stored."""
        stored = {each for each in self.stored() if not (outer_only and each[1])}
        return [number for number, each in enumerate(self.checkpoints) if each in stored]


def _check_clean(report):
    assert report.clean, report.findings


def _random_call(rng, number, ours, stock):
    """Return a method, the checkpoint to call it at, and its arguments."""
    given = {"given": [number]} if rng.random() < 0.4 else {}
    turn = {"input": {"said": f"turn {number}{rng.choice('?.')}", **given}}
    method, target, arguments = "invoke", NEWEST, turn
    if outer := ours.kept(outer_only=True):
        old, inner = rng.choice([outer[0], rng.choice(outer)]), rng.choice(kept := ours.kept())
        is_paused = bool(stock.graph.get_state(thread()).next)
        # A stateful subgraph's checkpoint may outlive the step that called it, and cannot run then.
        has_callers = stock.callers(inner) <= set(kept)
        paused_at = stock.config(PAUSED_SUBGRAPH)["configurable"].get("checkpoint_map", {})
        can_go_on = is_paused and {stock.checkpoints[n][0] for n in kept} >= {*paused_at.values()}
        go_on, answer = {"input": None}, {"input": ANSWER}
        edit = {"values": {"said": f"edit {number}?"}}
        calls = [
            (3, "invoke", NEWEST, turn),
            (6 * is_paused, "invoke", NEWEST, answer),
            (1 + is_paused, "invoke", NEWEST, go_on),
            (3, "invoke", old, go_on),
            (1, "invoke", old, turn),
            (1, "invoke", old, answer),
            (1, "update_state", NEWEST, edit),
            (1, "update_state", old, {"values": {"memory0": [f"edit {number}"]}}),
            (1, "update_state", old, {"values": None, "as_node": "__copy__"}),
            (is_paused, "update_state", PAUSED_SUBGRAPH, edit),
            (can_go_on, "invoke", PAUSED_SUBGRAPH, go_on),
            (2 * has_callers, "invoke", inner, go_on),
            (has_callers, "update_state", inner, edit),
        ]
        _, method, target, arguments = rng.choices(calls, [call[0] for call in calls])[0]
    if method == "invoke":
        arguments = arguments | {"durability": rng.choice(DURABILITIES)}
        if rng.random() < 0.1:
            arguments["interrupt_before"] = ["n1"]
    return method, target, arguments


def _shows_in_the_store(target, arguments):
    """Return whether `prune` can see a run from its first step on, as it has to for one to survive.

    One from an older checkpoint shows once it has stored a checkpoint of its own.
    """
    is_stored_at_once = arguments.get("durability") == "sync" and arguments["input"] != ANSWER
    return target == NEWEST or is_stored_at_once


def run(seed, directory, new_store=None, steps=14):
    """Do one seed's work on both sides, in stores from `new_store`, or else in SQLite files."""
    rng, story, files = random.Random(f"work {seed}"), [], count()

    def check_same(ours, theirs):
        assert ours == theirs, f"seed {seed}, after {story}:\nours:  {ours}\nstock: {theirs}"

    def opened_store():
        made = new_store() if new_store else Sqlite(directory / f"{seed}-{next(files)}.sqlite")
        return resources.enter_context(closing(made))

    with ExitStack() as resources:
        stock, ours = Stock(seed, opened_store), Protected(seed, opened_store, rng, directory)
        for number in range(steps):
            method, target, arguments = _random_call(rng, number, ours, stock)
            call = method, target, rng.random() < 0.3, rng.choice([None] * 9 + ["n1"])
            ours.prunes_during_steps = _shows_in_the_store(target, arguments) and rng.random() < 0.2
            story.append((*call, arguments, ours.prunes_during_steps))
            check_same(*(side.do(*call, **arguments) for side in (ours, stock)))
            check_same(len(ours.checkpoints), len(stock.checkpoints))
            upkeep = rng.choice(["prune"] * 4 + ["rotate", "copy", "repair", "verify", "restart"])
            story.append(upkeep)
            getattr(ours, upkeep)()
            kept = ours.kept()
            for target in NEWEST, *rng.sample(kept, min(2, len(kept))):
                check_same(ours.state(target), stock.state(target))
        ours.verify()
