"""The CPU time of whole agent runs, as times faster than stock. Contenders take turns."""

import gc
import time
from statistics import median

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import sealpoint

from benchmarks import workloads
from benchmarks.databases import OPTIONS, databases
from benchmarks.measure import print_machine, print_table, speedup

# Turns, threads and rounds.
RUNS = ((3, 20, 15), (50, 1, 9), (200, 1, 3))
WITNESS, LIMIT = "compact, with a witness", "a saver that does nothing"
ENCRYPTED = "stock, encrypted"
CONTENDERS = ("stock", "protect", "sealed", "compact", WITNESS, ENCRYPTED, LIMIT)


class DoesNothing(BaseCheckpointSaver):
    """Keeps each thread's last checkpoint as it is. No saver can make a run faster than this."""

    def __init__(self):
        super().__init__()
        self.newest = {}

    def get_tuple(self, config):
        row = self.newest.get(config["configurable"]["thread_id"])
        return row and row._replace(checkpoint=copy_checkpoint(row.checkpoint))

    def put(self, config, checkpoint, metadata, new_versions):
        thread_id = config["configurable"]["thread_id"]
        at = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}
        self.newest[thread_id] = CheckpointTuple(
            {"configurable": at}, checkpoint, metadata, None, []
        )
        return {"configurable": at}

    def put_writes(self, config, writes, task_id, task_path=""):
        pass


def contender(name, saver, witness, turns):
    if name == ENCRYPTED:
        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    graph = workloads.agent(DoesNothing() if name == LIMIT else saver, turns)
    if name == WITNESS:
        return sealpoint.protect(graph, **OPTIONS["compact"], witness=witness)
    return sealpoint.protect(graph, **OPTIONS[name]) if name in OPTIONS else graph


def cpu_seconds(database, name, turns, threads):
    with database.empty() as (saver, witness):
        graph = contender(name, saver, witness, turns)
        workloads.converse(graph, turns[:1], "to warm up")
        gc.collect()
        start = time.process_time()
        for n in range(threads):
            workloads.converse(graph, turns, f"thread-{n}")
        return time.process_time() - start


def rows():
    for database in databases():
        for count, threads, rounds in RUNS:
            turns, times = [workloads.turn(n) for n in range(count)], {n: [] for n in CONTENDERS}
            for _ in range(rounds):
                for name in CONTENDERS:
                    times[name].append(cpu_seconds(database, name, turns, threads))
            ratios = (speedup(times["stock"], times[name]) for name in CONTENDERS[1:])
            yield [database.name, count, f"{median(times['stock']) / threads * 1e3:,.0f}", *ratios]


if __name__ == "__main__":
    print_machine()
    header = ["store", "turns", "stock, ms a thread", *CONTENDERS[1:]]
    print_table("Whole runs, as times faster than stock", header, rows())
