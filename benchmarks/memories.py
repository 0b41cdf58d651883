"""`make bench-memories`: SealedStore against the store under it, on Postgres."""

import sys
from functools import partial

from langgraph.store.base import PutOp
from langgraph.store.postgres import PostgresStore

from sealpoint import Keyring, SealedStore

from benchmarks.measure import best_times, print_machine, print_table
from tests.support import servers

NAMESPACE = ("users", "ann")
SIZES = (1_000, 10_000, 30_000)
MATCHES, ROUNDS = 5, 30


def memory(number, length=200):
    words = " ".join(f"word{(number + n) * 7919 % 10007}" for n in range(length))
    return {"topic": f"topic {number // MATCHES}", "text": words[:length]}


def milliseconds(contenders):
    return [1000 * seconds for seconds in best_times(contenders, ROUNDS).values()]


def single_items(stock, sealed):
    for length in 200, 5_000, 100_000:
        value = memory(0, length)
        for call, arguments in ("put", [value]), ("get", []):
            theirs, ours = milliseconds(
                {
                    store: partial(getattr(store, call), NAMESPACE, "one", *arguments)
                    for store in (stock, sealed)
                }
            )
            yield call, f"{length:,}", f"{theirs:.3f}", f"{ours:.3f}", f"{ours / theirs:.2f}"


def searches(stock, sealed):
    search = {"filter": {"topic": "topic 7"}}
    for size in SIZES:
        for store, connection in (stock, stock.conn), (sealed, sealed.store.conn):
            connection.execute("TRUNCATE store")
            for start in range(0, size, 1000):
                store.batch(PutOp(NAMESPACE, str(n), memory(n)) for n in range(start, start + 1000))
            connection.execute("VACUUM ANALYZE store")
            assert len(store.search(NAMESPACE, **search)) == MATCHES
        times = milliseconds({s: partial(s.search, NAMESPACE, **search) for s in (stock, sealed)})
        yield f"{size:,}", *(f"{each:.2f}" for each in times)


if __name__ == "__main__":
    if not servers.find_postgres():
        sys.exit(f"This {servers.GET_POSTGRES}")
    print_machine()
    with (
        servers.postgres_server() as server,
        PostgresStore.from_conn_string(servers.new_postgres_store(server)) as stock,
        PostgresStore.from_conn_string(servers.new_postgres_store(server)) as plain,
    ):
        sealed = SealedStore(plain, Keyring.generate(), searchable=["topic"])
        stock.setup()
        sealed.setup()
        header = ["call", "characters", "stock", "sealed", "ratio"]
        print_table("One item (milliseconds)", header, single_items(stock, sealed))
        header = ["items", "stock", "sealed"]
        print_table("A search with five matches (milliseconds)", header, searches(stock, sealed))
