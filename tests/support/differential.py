"""The same random work on stock LangGraph and on sealpoint, with upkeep on sealpoint's side only.

`run` raises `AssertionError` as soon as the two differ in a result, a state or a node that ran.
"""

import asyncio
import operator
import random
import sqlite3
from contextlib import ExitStack, closing
from itertools import count
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, StateSnapshot, interrupt

from sealpoint import Keyring, protect, prune, repair, verify
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.rewrite.command import Rewriter

from tests.support.releases import DeltaChannel
from tests.support.upkeep import later

THREAD = {"configurable": {"thread_id": "t"}}
DURABILITIES = "sync", "async", "exit"


def _extend(entries, writes):
    return [*entries, *(entry for write in writes for entry in write)]


def _state_class(rng, memory):
    """`memory` names the list that only this graph has: a subgraph does not hand it up."""
    reducer = rng.choice(
        [operator.add, DeltaChannel(_extend, snapshot_frequency=rng.randint(2, 6))]
    )
    return TypedDict("State", {"said": str, memory: Annotated[list, reducer]}, total=False)


def _graph(rng, path="graph", depth=0):
    """A chain of steps, pauses, fan-outs and subgraphs. Each node notes all that it was given."""
    memory = f"memory{depth}"

    def node(name, asks):
        def work(state, config):
            side = config["configurable"]["side"]
            side.ran.append((name, state.get("said"), tuple(state.get(memory, ()))))
            side.during_step()
            said = state.get("said", "")
            if asks and "?" in said:
                said = f"{said[:12]}+{interrupt(name)}"
            return {"said": said, memory: [f"{name} heard {said}".ljust(150, ".")]}

        return work

    def fan_out(name):
        def part(number, config):
            config["configurable"]["side"].ran.append((name, str(number), ()))
            return {memory: [f"{name} {number}"]}

        return part

    builder, last = StateGraph(_state_class(rng, memory)), START
    kinds = ["step", "ask", "ask", "fan", *["subgraph"] * (5, 2, 1, 0)[depth]]
    for number in range(rng.randint(2, 3)):
        name, kind = f"n{number}", rng.choice(kinds)
        if kind == "subgraph":
            inner = _graph(rng, f"{path}.{name}", depth + 1)
            inner = inner.compile(checkpointer=rng.choice([True, None]))
            builder.add_node(name, _twice(inner) if rng.random() < 0.2 else inner)
        elif kind == "fan":
            builder.add_node(name, fan_out(f"{path}.{name}"))
        else:
            builder.add_node(name, node(f"{path}.{name}", kind == "ask"))
        if kind == "fan":
            builder.add_conditional_edges(last, lambda _, n=name: [Send(n, 1), Send(n, 2)], [name])
            builder.add_node(f"{name}_join", lambda _: None).add_edge(name, f"{name}_join")
            last = f"{name}_join"
        else:
            builder.add_edge(last, name)
            last = name
    return builder


def _twice(subgraph):
    def again(result):
        return {"said": f"{result['said'][-12:]}?"}

    def node(state):
        first = subgraph.invoke({"said": state.get("said", "")})
        return {"said": subgraph.invoke(again(first))["said"]}

    async def async_node(state):
        first = await subgraph.ainvoke({"said": state.get("said", "")})
        return {"said": (await subgraph.ainvoke(again(first)))["said"]}

    return RunnableLambda(node, async_node)


def _summary(state):
    """A state without its ids, which differ between the two sides."""
    if not isinstance(state, StateSnapshot):
        return None
    tasks = [
        (task.name, [each.value for each in task.interrupts], task.result, _summary(task.state))
        for task in state.tasks
    ]
    metadata = state.metadata or {}
    return state.values, state.next, metadata.get("source"), metadata.get("step"), tasks


def _innermost(state):
    inner = [task.state for task in state.tasks if isinstance(task.state, StateSnapshot)]
    return _innermost(inner[0]) if inner else state


class Stock:
    """One side: an application with a long-lived worker, and a new one for each async call."""

    def __init__(self, seed, path, resources):
        self.path, self._resources = path, resources
        self.ran, self.checkpoint_ids = [], []
        self._builder = _graph(random.Random(seed))
        self.restart()

    def compiled(self, saver):
        return self._builder.compile(checkpointer=saver)

    def restart(self):
        connection = sqlite3.connect(self.path, check_same_thread=False)
        self._resources.enter_context(closing(connection)).execute("PRAGMA synchronous = OFF")
        (saver := SqliteSaver(connection)).setup()
        self.graph, self._connection = self.compiled(saver), connection

    def during_step(self):
        pass

    def stored_ids(self):
        query = "SELECT checkpoint_id FROM checkpoints WHERE checkpoint_ns = '' ORDER BY 1"
        return [found for (found,) in self._connection.execute(query)]

    def config(self, place):
        """The thread, its innermost paused subgraph, or the outer graph's nth checkpoint."""
        if place == "thread":
            return THREAD
        if place == "subgraph":
            return _innermost(self.graph.get_state(THREAD, subgraphs=True)).config
        at = {"checkpoint_ns": "", "checkpoint_id": self.checkpoint_ids[place]}
        return {"configurable": THREAD["configurable"] | at}

    def state(self, place):
        return _summary(self.graph.get_state(self.config(place), subgraphs=True))

    def do(self, method, place, is_async, **arguments):
        """Return what came of a call, and the nodes that it ran."""
        self.ran = []
        arguments["config"] = {"configurable": self.config(place)["configurable"] | {"side": self}}
        try:
            if is_async:
                result = asyncio.run(self._do_async(f"a{method}", arguments))
            else:
                result = getattr(self.graph, method)(**arguments)
        except Exception as error:
            result = type(error), str(error)[:40]
        self._note_new_checkpoints()
        if method == "update_state" and type(result) is dict:
            result = None
        elif type(result) is dict and "__interrupt__" in result:
            result["__interrupt__"] = [each.value for each in result["__interrupt__"]]
        return result, sorted(self.ran, key=repr)

    def _note_new_checkpoints(self):
        self.checkpoint_ids = sorted({*self.checkpoint_ids, *self.stored_ids()})

    async def _do_async(self, method, arguments):
        async with AsyncSqliteSaver.from_conn_string(str(self.path)) as saver:
            await saver.conn.execute("PRAGMA synchronous = OFF")
            return await getattr(self.compiled(saver), method)(**arguments)


class Protected(Stock):
    """The other side, with random settings and the upkeep commands."""

    def __init__(self, seed, path, resources, rng):
        self._rng, self._files = rng, (path.with_suffix(f".{n}") for n in count())
        self.keys = None if rng.random() < 0.15 else Keyring.generate()
        self.witness = InMemoryStore() if self.keys and rng.random() < 0.6 else None
        self.options = {"compact": rng.random() < 0.7, "compress": rng.random() < 0.3}
        self.prunes_during_steps = False
        super().__init__(seed, path, resources)

    def compiled(self, saver):
        graph = super().compiled(saver)
        if self.keys is None:
            return protect(graph)
        return protect(graph, keys=self.keys, witness=self.witness, **self.options)

    def during_step(self):
        if self.prunes_during_steps:
            with closing(sqlite3.connect(self.path)) as connection:
                _check_clean(
                    prune(self.path, self.keys, keep=self._keep(connection), witness=self.witness)
                )

    def _keep(self, connection):
        """All that this run has stored, or its checkpoints could not be matched with stock's."""
        query = "SELECT count(*) FROM checkpoints WHERE checkpoint_ns = '' AND checkpoint_id > ?"
        (new,) = connection.execute(query, [max(self.checkpoint_ids, default="")]).fetchone()
        return new + 2

    def prune(self):
        with later(hours=self._rng.choice([0, 2])):  # By then no run is taken to be at work.
            keep = self._rng.choice([1, 1, 2, 3, 6])
            _check_clean(prune(self.path, self.keys, keep=keep, witness=self.witness))

    def rotate(self):
        if self.keys:
            self.keys = self.keys.add().promote()
            _check_clean(Rewriter(self.path, self.keys).rotate())
            self.restart()

    def copy(self):
        target = next(self._files)
        _check_clean(Copier(self.keys, witness=self.witness).copy(self.path, target))
        self.path = target
        self.restart()

    def repair(self):
        if self.keys:
            report = repair(self.path, self.keys, witness=self.witness, removed=next(self._files))
            _check_clean(report)
            assert report.repaired == []

    def verify(self):
        if self.keys:
            _check_clean(verify(self.path, self.keys, witness=self.witness))

    def kept(self):
        """The places of the outer graph's checkpoints that are still stored."""
        return [self.checkpoint_ids.index(each) for each in self.stored_ids()]


def _check_clean(report):
    assert report.clean, report.findings


def _random_call(rng, number, kept, is_paused):
    """Return a method, the place to call it at, and its arguments."""
    old = rng.choice(kept) if kept else "thread"
    turn = {"input": {"said": f"turn {number}{rng.choice('?.')}"}}
    answer = {"input": Command(resume=f"answer {number}")}
    edit = {"values": {"said": f"edit {number}?"}}
    calls = [
        (3, "invoke", "thread", turn),
        (6 * is_paused, "invoke", "thread", answer),
        (1, "invoke", "thread", {"input": None}),
        (3, "invoke", old, {"input": None}),
        (1, "invoke", old, turn),
        (1, "invoke", old, answer),
        (1, "update_state", "thread", edit),
        (1, "update_state", old, {"values": {"memory0": [f"edit {number}"]}}),
        (1, "update_state", old, {"values": None, "as_node": "__copy__"}),
        (is_paused, "update_state", "subgraph", edit),
        (is_paused, "invoke", "subgraph", {"input": None}),
    ]
    _, method, place, arguments = (
        rng.choices(calls, [call[0] for call in calls])[0] if kept else calls[0]
    )
    if method == "invoke":
        arguments = arguments | {"durability": rng.choice(DURABILITIES)}
    return method, place, arguments


def run(seed, directory, steps=14):
    """Do one seed's work in `directory`, on both sides."""
    rng, story = random.Random(f"work {seed}"), []

    def check_same(ours, theirs):
        assert ours == theirs, f"seed {seed}, after {story}:\nours:  {ours}\nstock: {theirs}"

    with ExitStack() as resources:
        stock = Stock(seed, directory / f"stock-{seed}.sqlite", resources)
        ours = Protected(seed, directory / f"ours-{seed}.sqlite", resources, rng)
        for number in range(steps):
            is_paused = bool(stock.graph.get_state(THREAD).next)
            method, place, arguments = _random_call(rng, number, ours.kept(), is_paused)
            is_async = rng.random() < 0.3
            # A run from an older checkpoint may be refused if that is pruned under it.
            ours.prunes_during_steps = place == "thread" and rng.random() < 0.15
            story.append((method, place, arguments, is_async, ours.prunes_during_steps))
            check_same(*(side.do(method, place, is_async, **arguments) for side in (ours, stock)))
            check_same(len(ours.checkpoint_ids), len(stock.checkpoint_ids))
            upkeep = rng.choice(["prune"] * 4 + ["rotate", "copy", "repair", "verify", "restart"])
            story.append(upkeep)
            getattr(ours, upkeep)()
            for kept in "thread", *rng.sample(ours.kept(), min(2, len(ours.kept()))):
                check_same(ours.state(kept), stock.state(kept))
        ours.verify()
