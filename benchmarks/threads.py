"""Long threads, beside stock and stock's `DeltaChannel`: size, saving, first loads and listing."""

import itertools
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

import sealpoint

from benchmarks import workloads
from benchmarks.measure import cpu_times, peak_bytes, print_machine, print_table, speedup
from tests.support import servers
from tests.support.stores import thread

KEYS = sealpoint.Keyring.generate()
TURNS = [workloads.turn(n) for n in range(200)]
sealed = partial(sealpoint.protect, keys=KEYS)


class Sqlite:
    name = "SQLite"
    size = """SELECT (SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints)
        + (SELECT sum(length(value)) FROM writes)"""

    @contextmanager
    def empty(self):
        """A saver, and a witness in a database of its own."""
        with (
            tempfile.TemporaryDirectory() as folder,
            SqliteSaver.from_conn_string(f"{folder}/store.sqlite") as saver,
            SqliteStore.from_conn_string(f"{folder}/witness.sqlite") as witness,
        ):
            witness.setup()
            yield saver, witness

    def stored_bytes(self, saver):
        return saver.conn.execute(self.size).fetchone()[0]


class Postgres:
    name = "Postgres (the client's CPU)"
    size = """SELECT
        (SELECT sum(length(checkpoint::text) + length(metadata::text)) FROM checkpoints)
        + (SELECT coalesce(sum(length(blob)), 0) FROM checkpoint_blobs)
        + (SELECT sum(length(blob)) FROM checkpoint_writes) AS n"""

    def __init__(self, server):
        self.server = server

    @contextmanager
    def empty(self):
        url = servers.new_postgres_store(self.server)
        with (
            PostgresSaver.from_conn_string(url) as saver,
            PostgresStore.from_conn_string(url) as witness,
        ):
            witness.setup()
            yield saver, witness
            saver.conn.execute("TRUNCATE checkpoints, checkpoint_blobs, checkpoint_writes")

    def stored_bytes(self, saver):
        return saver.conn.execute(self.size).fetchone()["n"]


def chat(name, saver, witness):
    state = workloads.DeltaChat if "DeltaChannel" in name else workloads.Chat
    graph = workloads.agent(saver, TURNS, state)
    if name.startswith("stock"):
        return graph
    options = {"compact": "compact" in name, "compress": "compress" in name}
    if "witness" in name:
        options["witness"] = InMemoryStore() if "in memory" in name else witness
    return sealed(graph, **options)


CHATS = (
    *("stock", "stock, DeltaChannel", "sealed, DeltaChannel"),
    *("compact", "compact, compress", "compact, witness", "compact, witness in memory"),
)


def first_loads(makers, config, rounds=21):
    """CPU seconds of `get_state` on a graph that has loaded nothing yet, in each round."""
    samples = {name: [] for name in makers}
    for _ in range(rounds + 1):
        for name, make in makers.items():
            graph = make()
            start = time.process_time()
            graph.get_state(config(name))
            samples[name].append(time.process_time() - start)
    return {name: times[1:] for name, times in samples.items()}


def agent_runs(database, turns, rounds):
    times, sizes, loads = {name: [] for name in CHATS}, {}, {}
    for n, name in itertools.product(range(rounds), CHATS):
        with database.empty() as (saver, witness):
            start = time.process_time()
            workloads.converse(chat(name, saver, witness), TURNS[:turns], "t")
            times[name].append(time.process_time() - start)
            if n == 0:
                sizes[name] = database.stored_bytes(saver)
                make = partial(chat, name, saver, witness)
                loads |= first_loads({name: make}, lambda _: thread())
    rows = [
        [
            *(name, f"{median(times[name]) * 1e3:,.0f}", speedup(times["stock"], times[name])),
            *(f"{sizes[name] / 1e6:.2f}", f"{sizes['stock'] / sizes[name]:.1f}"),
            f"{median(loads[name]) * 1e3:.1f}",
        ]
        for name in CHATS
    ]
    header = ["", "CPU ms", "times faster", "MB", "times smaller", "first load, ms"]
    print_table(f"{turns} turns on {database.name}", header, rows)
    for name in CHATS[-2:]:
        print(f"\nCPU of {name}, as a multiple:", speedup(times[name], times["compact"]))


class Log(TypedDict, total=False):
    log: Annotated[list, DeltaChannel(workloads.extend)]
    document: list[str]
    step: int


def looping(saver, steps, writes):
    """Takes `steps` steps. It adds to the log in the first `writes` of them."""

    def work(state):
        n = state["step"]
        return {"step": n + 1, **({"log": [TURNS[n][0]]} if n < writes else {})}

    builder = StateGraph(Log).add_node(work).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda state: "work" if state["step"] < steps else END)
    return builder.compile(saver)


def delta_loads(database):
    rows = []
    for what, megabytes, steps, writes in (
        ("95 writes, beside 0.2 MB", 0.2, 95, 95),
        ("95 writes, beside 2 MB", 2, 95, 95),
        ("one write, 2,000 checkpoints ago; `limit=10`", 0, 2000, 1),
    ):
        with database.empty() as (saver, _):
            graph = looping(saver, steps, writes)
            makers = {"stock": graph.copy, "sealed": partial(sealed, graph)}
            document = [workloads.prose(0, 300)[:1000]] * int(megabytes * 1000)
            for name, make in makers.items():
                config = thread(name) | {"recursion_limit": 10**4}
                make().invoke({"step": 0, "document": document}, config, durability="sync")
            if megabytes:
                times = first_loads(makers, thread)
                runs = {
                    name: partial(make().get_state, thread(name)) for name, make in makers.items()
                }
            else:
                runs = {name: partial(history, make(), name) for name, make in makers.items()}
                times = cpu_times(runs, rounds=9)
            stock, ours = (peak_bytes(run) for run in runs.values())
            millis = [f"{median(each) * 1e3:.1f}" for each in times.values()]
            rows.append(
                [what, *millis, speedup(times["sealed"], times["stock"]), f"{ours / stock:.2f}"]
            )
    header = ["", "stock, ms", "sealed, ms", "CPU, times stock's", "memory, times stock's"]
    print_table(f"Loading a DeltaChannel on {database.name}", header, rows)


def history(graph, name):
    return list(graph.get_state_history(thread(name), limit=10))


def listings(database):
    rows = []
    for steps in 200, 2000:
        with database.empty() as (saver, _):
            graph = sealed(looping(saver, steps, 0))
            graph.invoke({"step": 0}, thread(user="ann") | {"recursion_limit": 10**4})
            listed = graph.checkpointer.list
            calls = {
                "filtered": partial(first, listed, thread(), filter={"user": "ann"}, limit=1),
                "everything": partial(first, listed, None),
            }
            times = cpu_times(calls, rounds=21)
            rows.append([f"{steps:,}", *(f"{median(each) * 1e3:.2f}" for each in times.values())])
    header = ["checkpoints", "a sealed key, `limit=1`, ms", "the first of `list(None)`, ms"]
    print_table(f"Listing on {database.name}", header, rows)


def first(listed, *arguments, **options):
    return next(listed(*arguments, **options))


def measure(database):
    agent_runs(database, 50, rounds=9)
    agent_runs(database, 200, rounds=3)
    delta_loads(database)
    listings(database)


if __name__ == "__main__":
    print_machine()
    measure(Sqlite())
    with ExitStack() as stack:
        if servers.find_postgres():
            measure(Postgres(stack.enter_context(servers.postgres_server())))
        else:
            print(f"\nPostgres's figures: this {servers.GET_POSTGRES}")
