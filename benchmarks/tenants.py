"""`make bench-tenants`: what 10,000 tenants cost, against one keyring."""

import gc
import itertools
import tempfile
import time
import tracemalloc
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite import SqliteStore

import sealpoint

from benchmarks import workloads
from benchmarks.measure import cpu_times, print_machine, print_table, speedup

TENANTS = 10_000
ROUNDS = 41
CALLS_IN_ROUND = 20
TURNS = [workloads.turn(0)]


def tenant_of(config):
    return config["configurable"].get("tenant")


def config_of(tenant, thread_id):
    return {"configurable": {"thread_id": thread_id, "tenant": str(tenant)}}


def agent(keys):
    return sealpoint.protect(workloads.agent(InMemorySaver(), TURNS), keys=keys)


def ask(graph, config):
    graph.invoke({"messages": TURNS[0][:1]}, config)


def runs(keys):
    graph, numbers = agent(keys), itertools.count()

    def run():
        for tenant in range(CALLS_IN_ROUND):
            ask(graph, config_of(tenant, str(next(numbers))))

    return run


def loads(keys):
    graph = agent(keys)
    configs = [config_of(tenant, str(tenant)) for tenant in range(CALLS_IN_ROUND)]
    for config in configs:
        ask(graph, config)
    return lambda: [graph.get_state(config) for config in configs * 10]


def seconds_each(keys):
    start = time.perf_counter()
    for tenant in range(TENANTS):
        keys.writing_key(str(tenant))
    return (time.perf_counter() - start) / TENANTS


def memory_rows(root, key_store):
    """What a worker holds once so many tenants have each saved a checkpoint, which is deleted."""
    graph = agent(sealpoint.TenantKeys(root, key_store, tenant_of))
    ask(graph, config_of(0, "model"))
    saver = graph.checkpointer
    model = saver.get_tuple(config_of(0, "model"))
    tracemalloc.start()
    for tenant in range(1, 4 * TENANTS + 1):
        config = config_of(tenant, str(tenant))
        config["configurable"]["checkpoint_ns"] = ""
        saver.put(config, model.checkpoint | {"channel_values": {}}, model.metadata, {})
        saver.delete_thread(str(tenant))
        if tenant in (1000, TENANTS, 2 * TENANTS, 4 * TENANTS):
            gc.collect()
            yield f"{tenant:,}", f"{tracemalloc.get_traced_memory()[0] / 1e6:.1f}"
    tracemalloc.stop()


def main():
    print_machine()
    root = sealpoint.Keyring.generate()
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteStore.from_conn_string(str(Path(folder, "keys.sqlite"))) as key_store,
    ):
        key_store.conn.execute("PRAGMA synchronous = OFF")
        key_store.setup()
        new = seconds_each(sealpoint.TenantKeys(root, key_store, tenant_of))
        tenants = sealpoint.TenantKeys(root, key_store, tenant_of)
        cold, warm = seconds_each(tenants), seconds_each(tenants)
        print_table(
            "Getting a tenant's key, with a SQLite key store",
            ["the key is", "microseconds"],
            [
                (name, f"{seconds * 1e6:.1f}")
                for name, seconds in (("new", new), ("stored", cold), ("remembered", warm))
            ],
        )
        rows = []
        for name, workload in ("an agent's turn", runs), ("get_state", loads):
            seconds_each(tenants)  # All 10,000 are in memory while it runs.
            times = cpu_times({"one": workload(root), "many": workload(tenants)}, ROUNDS)
            rows.append((name, speedup(times["many"], times["one"])))
        print_table(
            "A warm call's CPU time, as a multiple of one keyring's", ["call", "time"], rows
        )
        print_table("A worker's memory", ["tenants seen", "MB"], memory_rows(root, key_store))


if __name__ == "__main__":
    main()
