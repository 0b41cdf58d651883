"""Where a sealed and compact agent run on SQLite spends its CPU time."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import wraps
from unittest.mock import patch

from langgraph.checkpoint.sqlite import SqliteSaver

from sealpoint.seal import compaction, segments
from sealpoint.seal.record import Sealer
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.serializers import Serializers

from benchmarks import runs, workloads
from benchmarks.databases import Sqlite
from benchmarks.measure import print_table

CALLS = ("get_tuple", "put", "put_writes")
PARTS = {
    "the SQLite saver": [(SqliteSaver, name) for name in CALLS],
    "encoding and decoding": [(Serializers, "encode"), (Serializers, "decode")],
    "segments": [(compaction, "compacted"), (segments, "assemble")],
    "sealing and opening": [(Sealer, "seal"), (Sealer, "open")],
}


def timed(function, spent, part):
    @wraps(function)
    def run(*arguments, **options):
        start = time.thread_time()
        try:
            return function(*arguments, **options)
        finally:
            spent[part] += time.thread_time() - start

    return run


def shares(turns):
    spent, parts = Counter(), {**PARTS, "wrapper": [(SaverWrapper, name) for name in CALLS]}
    with ExitStack() as stack:
        for part, functions in parts.items():
            for owner, name in functions:
                stack.enter_context(
                    patch.object(owner, name, timed(vars(owner)[name], spent, part))
                )
        saver, _ = stack.enter_context(Sqlite().empty())
        script = [workloads.turn(n) for n in range(turns)]
        graph = runs.contender("compact", saver, None, script)
        start = time.process_time()
        for n in range(max(1, 150 // turns)):
            workloads.converse(graph, script, f"thread-{n}")
        whole = time.process_time() - start
    inside = [spent[part] for part in PARTS]
    seconds = whole - spent["wrapper"], *inside, spent["wrapper"] - sum(inside)
    return [turns, *(f"{each / whole:.0%}" for each in seconds)]


if __name__ == "__main__":
    header = ["turns", "LangGraph", *PARTS, "the rest of sealpoint"]
    print_table("Shares of a compact run's CPU time", header, map(shares, (3, 50, 200)))
