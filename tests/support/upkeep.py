"""What the tests of repair, prune and copy share."""

import operator
import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace
from typing import Annotated, TypedDict
from unittest import mock

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from sealpoint.admin.commands.prune import command as prune_module
from sealpoint.backends.mongodb.database import MongoDatabase

from tests.support.cli import start
from tests.support.stores import thread

# The real command. It says when it has made so many changes, and then waits to be killed.
_STALLING = """
import sys, time
from sealpoint.admin.commands.prune import command as prune_module
from sealpoint.backends.mongodb.database import MongoDatabase
from sealpoint.backends.sql import SqlDatabase
from sealpoint.cli import main
left = int(sys.argv.pop(1))
def stalling(change):
    def made(database, *arguments):
        global left
        change(database, *arguments)
        if not (left := left - 1):
            database.count()  # Sends what the database has batched.
            print("stalled", flush=True)
            time.sleep(600)
    return made
for kind in MongoDatabase, SqlDatabase:
    for name in "put", "replace", "delete":
        setattr(kind, name, stalling(getattr(kind, name)))
main()
"""


def kill_after(changes, *arguments):
    with start("-c", _STALLING, changes, *arguments) as process:
        line = process.stdout.readline()
        process.kill()
    assert (line, process.returncode) == ("stalled\n", -signal.SIGKILL)


class _Stop(BaseException):
    pass


@contextmanager
def _stopping(after):
    made = count(1)

    def stopping(name):
        def change(*arguments, real=getattr(MongoDatabase, name)):  # noqa: B008
            real(*arguments)
            if next(made) == after:
                raise _Stop

        return change

    names = "put", "replace", "delete", "delete_thread"
    with mock.patch.multiple(MongoDatabase, **{name: stopping(name) for name in names}):
        yield


def each_stop(store, run):
    """Yields after each of the changes that `run` makes to a MongoDB store, as a kill would."""
    before = store.snapshot()
    for after in count(1):
        store.restore(before)
        try:
            with _stopping(after):
                run()
        except _Stop:
            yield after
        else:
            assert after > 5
            return


def later(**delta):
    """Move the clock of `prune` forward."""
    return clock_of_prune(lambda: datetime.now(UTC) + timedelta(**delta))


def clock_of_prune(now):
    return mock.patch.object(prune_module, "datetime", SimpleNamespace(now=lambda _: now()))


class Notes(TypedDict, total=False):
    notes: Annotated[list[str], operator.add]
    window: list[str]
    profile: dict[str, str]


def long(word):
    return f"{word} " * 60


def notebook(saver, during=lambda: None):
    """Its list grows, its window slides, and its profile stays as it is."""

    def jot(state):
        during()
        line = long(f"line{len(state['notes'])}")
        return {"notes": [line], "window": [*state.get("window", [])[-3:], line]}

    builder = StateGraph(Notes).add_sequence([jot, ("file", lambda _: {"notes": ["filed"]})])
    return builder.add_edge(START, "jot").compile(saver)


def write(graph, turns, name="t", **configurable):
    for turn in range(turns):
        given = {"notes": [long(f"turn{turn}")]} | (
            {} if turn else {"profile": {"name": long("name")}}
        )
        graph.invoke(given, thread(name, **configurable), durability="sync")


def nested(saver, *, remembers=False):
    """Each turn pauses two subgraphs deep, after a step of each has run."""

    def graph(*nodes, **options):
        builder = StateGraph(TypedDict("State", {"said": str, "count": int})).add_sequence(nodes)
        return builder.add_edge(START, nodes[0][0]).compile(**options)

    def tick(state):
        return {"count": state.get("count", 0) + 1}

    inner = graph(("tick", tick), ("ask", lambda _: {"said": interrupt("?")}))
    middle = graph(("tick", tick), ("inner", inner), checkpointer=remembers or None)
    return graph(("middle", middle), ("end", lambda _: None), checkpointer=saver)


def flip_byte(store, table, pick):
    """Damages the row that `pick` takes from a table's rows, and returns it."""
    rows = store.rows(table)
    row = pick(rows)
    if column := store.payload.get(table):
        row[column] = bytes(row[column][:-1]) + bytes([row[column][-1] ^ 1])
    else:
        store.edit_metadata(row, "step", 99)
    store.replace_rows(table, rows)
    return row
