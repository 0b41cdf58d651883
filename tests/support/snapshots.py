"""`python -m tests.support.snapshots FOLDER` freezes a whole deployment as a release stores it.

With that release's source first on `PYTHONPATH`, it writes one file for each kind of saver: the
rows, the witness, the key store, sealed items, and each thread's history as the release read it.
It also has the rows that were replaced or deleted, which the witness should refuse.
"""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from langgraph.store.memory import InMemoryStore

import sealpoint

from tests.support import fixtures, servers, stores
from tests.support.desk import desk, take_step, tenant_of
from tests.support.own_savers import Homemade

# For each thread: its tenant, the steps that it has taken, and its options.
THREADS = {
    "asked": ("acme", 1, {}),
    "half-answered": ("acme", 5, {"compact": True}),
    "forked": ("globex", 3, {"compress": True, "searchable": ["tenant"]}),
    "erased": ("gone", 1, {}),
    "deleted": ("acme", 1, {}),
}
MEMORY = {"kind": "taste", "text": "Likes oolong", "cups": (1, 2)}


def config_of(name):
    return stores.thread(name, tenant=THREADS[name][0])


def memories(plain, keys):
    return sealpoint.SealedStore(plain, keys, searchable=["kind"], tenant_of=lambda ns: ns[0])


def history(graph, name):
    """Return each state of a thread, newest first, as JSON holds it."""
    return [
        {
            "id": state.config["configurable"]["checkpoint_id"],
            "values": state.values,
            "next": list(state.next),
            "asks": [each.value for each in state.interrupts],
        }
        for state in graph.get_state_history(config_of(name))
    ]


def items_of(store):
    return [[item.namespace, item.key, item.value] for item in store.search((), limit=1000)]


def store_with(items):
    store = InMemoryStore()
    for namespace, key, value in items:
        store.put(tuple(namespace), key, value)
    return store


def store_again(saver, config):
    row = saver.get_tuple(config)
    parent = {"configurable": config["configurable"] | row.parent_config["configurable"]}
    saver.put(parent, row.checkpoint, row.metadata | {"label": "corrected"}, {})


def fill(saver, root, snapshot):
    """Run every thread, and return all that is stored outside the saver."""
    outdated = {}
    saver.get_tuple(stores.thread())  # SQLite makes its tables at the first call.

    @contextmanager
    def replacing(name):
        before = snapshot()
        yield
        now = snapshot()
        outdated[name] = {t: [row for row in before[t] if row not in now[t]] for t in before}

    witness, key_store, plain = InMemoryStore(), InMemoryStore(), InMemoryStore()
    keys = sealpoint.TenantKeys(root, key_store, tenant_of)
    for name, (tenant, steps, options) in THREADS.items():
        graph = sealpoint.protect(desk(saver), keys=keys, witness=witness, **options)
        for step in range(steps):
            with replacing(name):
                take_step(graph, config_of(name), step)
        memories(plain, keys).put((tenant, "memories"), "tea", MEMORY)
    graph = sealpoint.protect(desk(saver), keys=keys, witness=witness, searchable=["tenant"])
    before_filing = history(graph, "forked")[1]["id"]
    fork = stores.thread("forked", tenant="globex", checkpoint_ns="", checkpoint_id=before_filing)
    graph.update_state(fork, {"answers": ["overruled"]}, as_node="review")
    with replacing("forked"):
        store_again(graph.checkpointer, config_of("forked"))
    with replacing("deleted"):
        graph.checkpointer.delete_thread("deleted")
    keys.erase("gone")
    return {
        "witness": items_of(witness),
        "key_store": items_of(key_store),
        "items": items_of(plain),
        "histories": {name: history(graph, name) for name in ("asked", "half-answered", "forked")},
        "outdated": {name: outdated[name] for name in ("half-answered", "forked", "deleted")},
    }


def write(folder):
    (root := sealpoint.Keyring.generate()).save(folder / "keys.json", overwrite=False)

    def freeze(store):
        others = fill(store.saver(), root, store.snapshot)
        name = type(store).__name__.lower()
        fixtures.dump(folder / f"{name}.json", {"rows": store.snapshot(), **others})
        store.close()

    with tempfile.TemporaryDirectory() as scratch:
        freeze(stores.Sqlite(Path(scratch, "store.sqlite")))
    with servers.postgres_server() as server:
        freeze(stores.Postgres(servers.new_postgres_store(server)))
    with servers.mongodb_server() as client:
        freeze(stores.MongoDB(client))
    saver = Homemade()
    others = fill(saver, root, lambda: {"rows": list(saver.rows.items())})
    fixtures.dump(folder / "generic.json", {"rows": list(saver.rows.items()), **others})
    print("Written by", sealpoint.__file__)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
