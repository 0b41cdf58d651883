"""The serializer beside stock's, and `protect`. With a path, it also draws the chart there."""

import dataclasses
import pickle
import sys
from functools import partial
from pathlib import Path
from typing import TypedDict

import ormsgpack
import pydantic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.graph import START, StateGraph

import sealpoint

from benchmarks import chart, workloads
from benchmarks.measure import (
    best_times,
    peak_bytes,
    print_machine,
    print_table,
)

OURS = sealpoint.JsonPlusSerializer(allowed_msgpack_modules=workloads.CLASSES, on_blocked="raise")
STOCK = Stock(allowed_msgpack_modules=workloads.CLASSES)
ENCRYPTED = EncryptedSerializer.from_pycryptodome_aes(STOCK, key=b"k" * 32)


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
    protecting()
    for target in sys.argv[1:]:
        Path(target).write_text(chart.bars(measured))
