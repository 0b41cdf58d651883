"""Timing contenders in turns, so that a busy moment on the machine hits them all alike."""

import gc
import itertools
import platform
import statistics
import time
import tracemalloc
from importlib.metadata import version


def interleaved(contenders, rounds, clock=time.perf_counter, summary=min):
    """Seconds for one call of each function. Quick ones are repeated to fill 20 ms a round."""
    repeats = {}
    for name, run in contenders.items():
        run()
        repeats[name] = max(1, int(0.02 / max(_timed(run, 1, clock), 1e-7)))
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            gc.collect()
            samples[name].append(_timed(run, repeats[name], clock))
    return {name: summary(times) for name, times in samples.items()}


def cpu_medians(contenders, rounds):
    return interleaved(contenders, rounds, time.process_time, statistics.median)


def _timed(run, repeats, clock):
    start = clock()
    for _ in range(repeats):
        run()
    return (clock() - start) / repeats


def peak_bytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine():
    packages = ", ".join(f"{n} {version(n)}" for n in ("langgraph", "ormsgpack", "pydantic"))
    print(f"Python {platform.python_version()} on {platform.machine()}; {packages}")
