"""The commands on one long thread: how their time grows, and how long they lock SQLite."""

import gc
import operator
import shutil
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, TypedDict
from unittest import mock

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

import sealpoint
from sealpoint.admin.commands.rewrite.command import Rewriter
from sealpoint.backends.sqlite.database import SqliteDatabase

from benchmarks import workloads
from benchmarks.measure import print_machine, print_table

KEYS = sealpoint.Keyring.generate()
SHORT, LONG, ROUNDS = 200, 2000, 3
REDUCERS = {
    "a growing list, compact": operator.add,
    "a DeltaChannel": DeltaChannel(workloads.extend, snapshot_frequency=100),
    "the last ten notes": lambda old, new: [*old, *new][-10:],
}
DAMAGE = """UPDATE checkpoints SET checkpoint = x'00' WHERE checkpoint_id =
    (SELECT checkpoint_id FROM checkpoints ORDER BY 1 LIMIT 1 OFFSET 100)"""


def write_thread(path, reducer, turns, words, **options):
    """Store a thread whose turns add two notes each. Without `options` it is stock's."""
    builder = StateGraph(TypedDict("Notes", {"notes": Annotated[list, reducer]}))
    builder.add_node("reply", lambda _: {"notes": [workloads.prose(-turn, words)]})
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.conn.execute("PRAGMA synchronous = OFF")
        graph = builder.add_edge(START, "reply").compile(saver)
        graph = sealpoint.protect(graph, **options) if options else graph
        for turn in range(turns):
            given = {"notes": [workloads.prose(turn, words)]}
            graph.invoke(given, {"configurable": {"thread_id": "t"}}, durability="sync")
    return path


def cpu_seconds(command, original):
    path = shutil.copy(original, original.with_suffix(".copy"))
    gc.collect()
    start = time.process_time()
    assert command(path).clean
    return time.process_time() - start


def growth_rows(folder, sizes=(SHORT, LONG), rounds=ROUNDS):
    commands = {
        "verify": lambda path: sealpoint.verify(path, KEYS),
        "prune --keep 10": lambda path: sealpoint.prune(path, KEYS, keep=10),
    }
    for number, (state, reducer) in enumerate(REDUCERS.items()):
        options = {"keys": KEYS, "compact": reducer is operator.add}
        paths = [write_thread(folder / f"{number}-{n}", reducer, n, 20, **options) for n in sizes]
        larger = paths[1].stat().st_size / paths[0].stat().st_size
        for name, command in commands.items():
            times = [[cpu_seconds(command, path) for path in paths] for _ in range(rounds)]
            medians = (f"{statistics.median(each):.2f}" for each in zip(*times, strict=True))
            ratio = statistics.median(long / short for short, long in times)
            yield state, name, *medians, f"{ratio:.1f}", f"{larger:.1f}"


@contextmanager
def lock_spells():
    """Yield a list that gets the seconds of each write transaction, and of each `VACUUM`."""
    spells, transaction, rebuild = [], SqliteDatabase.transaction, SqliteDatabase._keep_trying

    @contextmanager
    def timed_transaction(database, *, write=False):
        with transaction(database, write=write):
            start = time.perf_counter()
            yield
        if write:
            spells.append(time.perf_counter() - start)

    def timed_rebuild(database, statement):
        start, is_done = time.perf_counter(), rebuild(database, statement)
        spells.append(time.perf_counter() - start)
        return is_done

    timed = {"transaction": timed_transaction, "_keep_trying": timed_rebuild}
    with mock.patch.multiple(SqliteDatabase, **timed):
        yield spells


def lock_rows(folder, turns=700):
    path = write_thread(folder / "locked", REDUCERS["the last ten notes"], turns, 110)
    keys, megabytes = KEYS.add().promote(), f"{path.stat().st_size / 1e6:.0f}"

    def repair():
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(DAMAGE)
        return sealpoint.repair(path, keys, removed=folder / "removed.jsonl")

    commands = {
        "seal": Rewriter(path, KEYS).seal,
        "rotate": Rewriter(path, keys).rotate,
        "repair": repair,
        "prune --keep 10": lambda: sealpoint.prune(path, keys, keep=10),
    }
    for name, command in commands.items():
        with lock_spells() as spells:
            assert command().rows
        yield name, megabytes, len(spells), f"{1000 * max(spells):.0f}", f"{1000 * sum(spells):.0f}"


def print_tables(folder):
    header = ["state", "command", f"{SHORT} turns", f"{LONG:,} turns", "ratio", "of the files"]
    print_table(f"One thread (CPU seconds, median of {ROUNDS})", header, growth_rows(folder))
    header = ["command", "thread, MB", "times taken", "longest, ms", "in all, ms"]
    print_table("SQLite's write lock", header, lock_rows(folder))


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        print_tables(Path(scratch))
