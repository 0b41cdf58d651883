"""Disk taken, as a multiple of stock's: whole files and tables, with their indexes.

Postgres compresses stock's rows by itself and cannot compress sealed ones, so a count of the bytes
that a saver is handed would flatter sealpoint.
"""

import sealpoint

from benchmarks import workloads
from benchmarks.databases import OPTIONS, databases
from benchmarks.measure import print_table

# The agent, its turns, and its threads.
WORKLOADS = {
    "3-turn chats": (workloads.agent, 3, 40),
    "middleware, 5 turns": (workloads.middleware_agent, 5, 4),
    "50-turn chat": (workloads.agent, 50, 1),
    "200-turn chat": (workloads.agent, 200, 1),
}


def disk_bytes(database, workload, options):
    build, count, threads = workload
    turns = [workloads.turn(n) for n in range(count)]
    with database.empty() as (saver, _):
        graph = build(saver, turns)
        graph = graph if options is None else sealpoint.protect(graph, **options)
        for n in range(threads):
            workloads.converse(graph, turns, f"thread-{n}")
        state = graph.get_state({"configurable": {"thread_id": "thread-0"}})
        assert len(state.values["messages"]) == 4 * count
        return database.disk_bytes(saver)


def rows():
    for database in databases():
        for name, workload in WORKLOADS.items():
            stock = disk_bytes(database, workload, None)
            ratios = (disk_bytes(database, workload, each) / stock for each in OPTIONS.values())
            yield [database.name, name, f"{stock / 1e6:.1f}", *(f"{r:.2f}" for r in ratios)]


if __name__ == "__main__":
    print_table(
        "Disk, as a multiple of stock's", ["store", "workload", "stock, MB", *OPTIONS], rows()
    )
