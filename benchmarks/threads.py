"""Reading long threads, beside stock: first loads, `DeltaChannel` and listing."""

import time
from functools import partial
from statistics import median
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph

import sealpoint

from benchmarks import workloads
from benchmarks.databases import KEYS, databases
from benchmarks.measure import cpu_times, peak_bytes, print_machine, print_table, speedup
from tests.support.stores import thread

TURNS = [workloads.turn(n) for n in range(200)]
sealed = partial(sealpoint.protect, keys=KEYS)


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


def chat_loads(database):
    with database.empty() as (saver, _):
        graph = workloads.agent(saver, TURNS)
        makers = {"stock": graph.copy, "compact": partial(sealed, graph, compact=True)}
        for name, make in makers.items():
            workloads.converse(make(), TURNS, name)
        millis = [f"{median(each) * 1e3:.1f}" for each in first_loads(makers, thread).values()]
    print_table(f"A first load of 200 turns on {database.name}, ms", list(makers), [millis])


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


if __name__ == "__main__":
    print_machine()
    for each in databases():
        chat_loads(each)
        delta_loads(each)
        listings(each)
