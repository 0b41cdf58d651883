"""Timing contenders in turns, so that a busy moment on the machine hits them all alike."""

import gc
import itertools
import platform
import statistics
import time
import tracemalloc
from importlib.metadata import version


def best_times(contenders, rounds):
    """Seconds for one call of each function. Quick ones are repeated to fill 10 ms a round."""
    repeats = {}
    for name, run in contenders.items():
        run()
        repeats[name] = max(1, int(0.01 / max(_timed(run, 1, time.perf_counter), 1e-7)))
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            samples[name].append(_timed(run, repeats[name], time.perf_counter))
    return {name: min(times) for name, times in samples.items()}


def cpu_times(contenders, rounds):
    """The process's CPU seconds for each function in each round, after a round to warm up."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            gc.collect()
            samples[name].append(_timed(run, 1, time.process_time))
    return {name: times[1:] for name, times in samples.items()}


def speedup(baseline, times):
    """The median of the rounds' ratios, and their quartiles."""
    ratios = [theirs / ours for theirs, ours in zip(baseline, times, strict=True)]
    low, middle, high = statistics.quantiles(ratios)
    return f"{middle:.2f}" if low == high else f"{middle:.2f} ({low:.2f} to {high:.2f})"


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
