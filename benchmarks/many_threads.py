"""`check` on many paused threads: its peak memory, and how many it loads in a second."""

import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

import sealpoint

from benchmarks import workloads
from benchmarks.measure import print_table
from tests.support.stores import thread

SIZES = 10_000, 100_000
TURNS = [workloads.turn(0)]


def paused_agent(saver):
    return workloads.agent(None, TURNS).builder.compile(saver, interrupt_before=["tool"])


def connect(path):
    connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
    return connection


def application(folder):
    """Return the protected graph. If the folder has keys, it is sealed and has a witness."""
    graph = paused_agent(SqliteSaver(connect(folder / "store.sqlite")))
    if not (folder / "keys.json").exists():
        return sealpoint.protect(graph)
    witness = SqliteStore(connect(folder / "witness.sqlite"))
    witness.setup()
    keys = sealpoint.Keyring.load(folder / "keys.json")
    return sealpoint.protect(graph, keys=keys, witness=witness)


def fill(folder, numbers):
    """Give each thread the one checkpoint of an agent that waits before its tool."""
    workloads.converse(model := paused_agent(InMemorySaver()), TURNS, "model")
    _, checkpoint, metadata, *_ = model.checkpointer.get_tuple(thread("model"))
    saver = application(folder).checkpointer
    for number in numbers:
        config = thread(f"{number:036}", checkpoint_ns="")
        saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])


def print_one_check(folder):
    graph, start = application(folder), time.process_time()
    report = sealpoint.check(graph)
    seconds = time.process_time() - start
    assert report.clean
    # `getrusage` would give the parent's peak, if that was higher at the fork.
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(
        f"{report.paused:,} {int(kilobytes) / 1024:.0f} {round(report.paused / seconds, -2):,.0f}"
    )


def rows():
    for kind in "protected", "sealed, with a witness":
        with tempfile.TemporaryDirectory() as folder:
            if kind != "protected":
                sealpoint.Keyring.generate().save(Path(folder, "keys.json"))
            for start, stop in zip((0, *SIZES), SIZES, strict=False):
                fill(Path(folder), range(start, stop))
                command = [sys.executable, "-m", __spec__.name, folder]
                yield kind, *subprocess.check_output(command, text=True).split()


if __name__ == "__main__":
    if sys.argv[1:]:
        print_one_check(Path(sys.argv[1]))
    else:
        header = ["graph", "paused threads", "peak MB", "threads a CPU second"]
        print_table("`check` on SQLite", header, rows())
