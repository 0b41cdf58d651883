"""`make bench`: sealpoint beside stock LangGraph. With a path, it also draws the chart there."""

import dataclasses
import itertools
import pickle
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypedDict

import ormsgpack
import pydantic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

import sealpoint

from benchmarks import chart, workloads
from benchmarks.measure import (
    best_times,
    cpu_times,
    peak_bytes,
    print_machine,
    print_table,
    speedup,
)
from tests.support import servers

KEYS = sealpoint.Keyring.generate()
OURS = sealpoint.JsonPlusSerializer(allowed_msgpack_modules=workloads.CLASSES, on_blocked="raise")
STOCK = Stock(allowed_msgpack_modules=workloads.CLASSES)
ENCRYPTED = EncryptedSerializer.from_pycryptodome_aes(STOCK, key=b"k" * 32)
TURNS = [workloads.turn(n) for n in range(50)]


def as_plain_data(value):
    def default(obj):
        return vars(obj) if isinstance(obj, pydantic.BaseModel) else str(obj)

    return ormsgpack.unpackb(ormsgpack.packb(value, default))


def saves_and_loads(value):
    ways = {
        "sealpoint": (OURS.dumps_typed, OURS.loads_typed, value),
        "stock": (STOCK.dumps_typed, STOCK.loads_typed, value),
        "stock, encrypted": (ENCRYPTED.dumps_typed, ENCRYPTED.loads_typed, value),
        "pickle": (pickle.dumps, pickle.loads, value),
        "ormsgpack floor": (ormsgpack.packb, ormsgpack.unpackb, as_plain_data(value)),
    }
    for dump, load, given in ways.values():
        assert load(dump(given)) == given
    return {
        "save": {name: partial(dump, given) for name, (dump, _, given) in ways.items()},
        "load": {name: partial(load, dump(given)) for name, (dump, load, given) in ways.items()},
    }


def serializers():
    rows, speedups = [], {}
    for workload, value in workloads.values().items():
        for action, contenders in saves_and_loads(value).items():
            times = best_times(contenders, rounds=100)
            speedups[workload, action] = times["stock"] / times["sealpoint"]
            micros = [f"{seconds * 1e6:,.1f}" for seconds in times.values()]
            rows.append([workload, action, f"**{speedups[workload, action]:.2f}**", *micros])
    print_table("Serializers (microseconds)", ["workload", "", "times faster", *times], rows)
    return speedups


def scaling():
    rows, small, large = [], workloads.values(), workloads.values(10)
    for workload in [name for name in small if name != "one message"]:
        for action in "save", "load":
            runs = {
                scale: saves_and_loads(values[workload])[action]
                for scale, values in ((1, small), (10, large))
            }
            times = best_times(
                {(s, n): runs[s][n] for s in runs for n in ("sealpoint", "stock")}, rounds=100
            )
            ratios = [times[10, name] / times[1, name] / 10 for name in ("sealpoint", "stock")]
            memory = peak_bytes(runs[10]["sealpoint"]) / peak_bytes(runs[1]["sealpoint"]) / 10
            rows.append([workload, action, *(f"{r:.2f}" for r in (ratios[0], memory, ratios[1]))])
    header = ["workload", "", "time", "peak memory", "stock's time"]
    print_table("Cost for each item at ten times the size", header, rows)


SETUPS = {
    "stock": lambda graph: graph,
    "stock, encrypted": lambda graph: graph,
    "protected": sealpoint.protect,
    "protected and sealed": partial(sealpoint.protect, keys=KEYS),
    "sealed and compressed": partial(sealpoint.protect, keys=KEYS, compress=True),
}


def agent_run(title, open_saver, stored_bytes):
    threads = map(str, itertools.count())

    def converse(name, then=lambda saver, thread_id: None):
        with open_saver() as saver:
            saver.serde = ENCRYPTED if "encrypted" in name else saver.serde
            thread_id = next(threads)
            workloads.converse(SETUPS[name](workloads.agent(saver, TURNS)), TURNS, thread_id)
            return then(saver, thread_id)

    times = cpu_times({name: partial(converse, name) for name in SETUPS}, rounds=21)
    sizes = {name: converse(name, then=stored_bytes) for name in SETUPS}
    rows = [
        [
            *(name, f"{median(times[name]) * 1e3:.0f}", speedup(times["stock"], times[name])),
            *(f"{sizes[name] / 1e6:.1f}", f"{sizes['stock'] / sizes[name]:.2f}"),
        ]
        for name in SETUPS
    ]
    print_table(title, ["", "CPU ms", "times faster", "checkpoints, MB", "times smaller"], rows)


def agent_on_sqlite():
    @contextmanager
    def open_saver():
        with (
            tempfile.TemporaryDirectory() as folder,
            SqliteSaver.from_conn_string(f"{folder}/store.sqlite") as saver,
        ):
            yield saver

    def stored_bytes(saver, _thread_id):
        query = "SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints"
        return saver.conn.execute(query).fetchone()[0]

    agent_run("Agent run on SQLite", open_saver, stored_bytes)


def agent_on_postgres():
    def stored_bytes(saver, thread_id):
        query = """SELECT (SELECT sum(length(checkpoint::text) + length(metadata::text))
                FROM checkpoints WHERE thread_id = %(id)s)
            + (SELECT sum(length(blob)) FROM checkpoint_blobs WHERE thread_id = %(id)s) AS n"""
        return saver.conn.execute(query, {"id": thread_id}).fetchone()["n"]

    if not servers.find_postgres():
        print(f"\nThe agent run on Postgres {servers.GET_POSTGRES}")
        return
    with servers.postgres_server() as server:
        open_saver = partial(PostgresSaver.from_conn_string, servers.new_postgres_store(server))
        agent_run("Agent run on Postgres (the client's CPU)", open_saver, stored_bytes)


def large_builder():
    """100 nodes, and 200 classes: each channel holds a model, which holds a dataclass."""
    channels = {}
    for n in range(100):
        part = dataclasses.make_dataclass(f"Part{n}", [("name", str), ("sizes", list[int])])
        channels[f"c{n}"] = pydantic.create_model(f"Model{n}", id=(int, 0), parts=(list[part], []))
    builder = StateGraph(TypedDict("State", channels))
    builder.add_sequence([(f"n{n}", lambda state, n=n: {f"c{n}": None}) for n in range(100)])
    return builder.add_edge(START, "n0")


def protecting():
    builder = large_builder()
    graph = builder.compile(InMemorySaver())
    times = best_times(
        {
            "compile": partial(builder.compile, InMemorySaver()),
            "protect": partial(sealpoint.protect, graph),
        },
        rounds=30,
    )
    row = [f"{t * 1e3:.1f}" for t in times.values()] + [
        f"{times['protect'] / times['compile']:.2f}"
    ]
    print_table("100 nodes and 200 classes", ["compile, ms", "protect, ms", "ratio"], [row])


if __name__ == "__main__":
    print_machine()
    measured = serializers()
    scaling()
    agent_on_sqlite()
    agent_on_postgres()
    protecting()
    for target in sys.argv[1:]:
        Path(target).write_text(chart.bars(measured))
