"""Each command on stores of 10,000 and 100,000 checkpoints."""

import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import sealpoint

from benchmarks import workloads
from benchmarks.measure import print_machine, print_table
from tests.support import servers

CHECKPOINTS_IN_THREAD = 20
COMMANDS = ("scan", "seal", "verify", "rotate", "copy", "unseal", "repair", "prune")
# Every thread is a copy of one, so this damages the newest checkpoint of each.
DAMAGE = """UPDATE checkpoints SET parent_checkpoint_id = 'other'
    WHERE checkpoint_id = (SELECT max(checkpoint_id) FROM checkpoints)"""
# The child reports its own peak: what `wait4` reports would include the parent's, from the fork.
RUN_COMMAND = """
import atexit, re, sys
from sealpoint.cli import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak()))
main()
"""
LOAD_WITH_STOCK = """
import sys
from importlib import import_module
name, location, threads = sys.argv[1:]
saver_class = getattr(import_module(f"langgraph.checkpoint.{name.lower()}"), f"{name}Saver")
with saver_class.from_conn_string(location) as saver:
    for thread_id in range(int(threads)):
        assert list(saver.list({"configurable": {"thread_id": str(thread_id)}}))
"""


def fill(saver, execute, tables, checkpoints):
    """Run the agent on one thread, and copy that thread's rows under other ids."""
    turns = [workloads.turn(n) for n in range(CHECKPOINTS_IN_THREAD // 5)]
    workloads.converse(workloads.agent(saver, turns), turns, "0")
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
    for table in tables:
        columns = [column[0] for column in execute(f"SELECT * FROM {table} LIMIT 0").description]
        execute(
            f"INSERT INTO {table} {numbers.format(last=checkpoints // CHECKPOINTS_IN_THREAD - 1)} "
            f"SELECT CAST(i AS TEXT), {', '.join(columns[1:])} FROM n CROSS JOIN {table}"
        )


def seconds_and_output(program, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-c", program, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return f"{time.perf_counter() - start:.1f}", output


def measure(name, location, saver, checkpoints, key_file, copy, connect):
    """`repair` and `prune` work on the `copy`, which stays sealed."""
    arguments = {
        "copy": (location, copy),
        "repair": (copy, "--removed", key_file.with_name("removed.jsonl")),
        "prune": (copy, "--keep", 5),
    }
    saver.conn.close()
    backend, threads = name.capitalize(), checkpoints // CHECKPOINTS_IN_THREAD
    stock, _ = seconds_and_output(LOAD_WITH_STOCK, backend, location, threads)
    row = [name, f"{checkpoints:,}", stock]
    keys, peaks = sealpoint.Keyring.generate(), []
    for command in COMMANDS:
        keys = keys.add().promote() if command == "rotate" else keys
        keys.save(key_file)
        if command == "repair":
            with closing(connect(copy)) as db:
                db.execute(DAMAGE)
                db.commit()
        given = arguments.get(command, [location])
        seconds, output = seconds_and_output(RUN_COMMAND, command, *given, "--keys", key_file)
        row.append(seconds)
        peaks.append(int(output.split()[-1]) / 1024)
    return [*row, f"{max(peaks):.0f}"]


def rows(folder, sizes=(10_000, 100_000)):
    key_file = folder / "keys.json"
    for checkpoints in sizes:
        path = folder / f"{checkpoints}.sqlite"
        with SqliteSaver.from_conn_string(str(path)) as saver:
            fill(saver, saver.conn.execute, ("checkpoints", "writes"), checkpoints)
            saver.conn.commit()
            copy = path.with_suffix(".copy")
            yield measure("SQLite", path, saver, checkpoints, key_file, copy, sqlite3.connect)
    if not servers.find_postgres():
        print(f"The rest {servers.GET_POSTGRES}")
        return
    with servers.postgres_server() as server:
        for checkpoints in sizes:
            url = servers.new_postgres_store(server)
            with PostgresSaver.from_conn_string(url) as saver:
                with closing(psycopg.connect(url, autocommit=True)) as db:
                    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
                    fill(saver, db.execute, tables, checkpoints)
                    db.execute("ANALYZE")
                copy = servers.new_postgres_store(server)
                yield measure("Postgres", url, saver, checkpoints, key_file, copy, psycopg.connect)


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["store", "checkpoints", "stock's load", *COMMANDS, "peak MB"]
        print_table("Commands (seconds, start-up included)", header, rows(Path(scratch)))
