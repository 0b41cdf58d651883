"""`python -m tests.support.fixtures FOLDER` writes what this release stores, as test data.

A released format's folder is never written again: every later release has to open it.
"""

import base64
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "data"))

from langgraph.store.memory import InMemoryStore

from sealpoint import Keyring, protect

from tests.support import servers, stores
from tests.support.chats import Journal, idle, talk
from tests.support.graphs import strict
from tests.support.shop import pause, shop
from tests.support.values import CLASSES, cases


def dump(path, document):
    def as_text(data):
        return {"base64": base64.b64encode(data).decode()}

    path.write_text(json.dumps(document, default=as_text, indent=1) + "\n")


def load(path):
    def as_bytes(value):
        return base64.b64decode(value["base64"]) if list(value) == ["base64"] else value

    return json.loads(path.read_text(), object_hook=as_bytes)


def fill_long(store, keys, witness):
    """What sealed format 2 and the later header keys store."""
    graph = protect(idle(store.saver()), keys=keys, compact=True, witness=witness)
    messages = talk(graph, 7, "compact")
    graph.update_state(stores.thread("compact"), {"messages": messages[1:]}, as_node="n")
    graph = protect(idle(store.saver(), Journal), keys=keys, trust_sealed=True)
    for n in range(3):
        graph.invoke({"log": [n]}, stores.thread("vouched"))


def fill(store, keys):
    pause(protect(shop(store.saver())), "protected")
    pause(protect(shop(store.saver()), keys=keys, searchable=["user"]), "sealed")
    pause(protect(shop(store.saver()), keys=keys, compress=True), "compressed")


def write(folder):
    (keys := Keyring.generate()).save(folder / "keys.json", overwrite=False)
    serde = strict(*CLASSES)
    for value in cases().values():
        serde.dumps_typed(value)  # The second write of a class takes the quick way.
    dump(folder / "values.json", {name: serde.dumps_typed(v) for name, v in cases().items()})
    witnesses = {}

    def filled(store):
        fill(store, keys)
        fill_long(store, keys, witness := InMemoryStore())
        items = [[item.namespace, item.key, item.value] for item in witness.search(())]
        witnesses[type(store).__name__.lower()] = items
        return store

    filled(stores.Sqlite(folder / "store.sqlite")).close()
    with servers.postgres_server() as server:
        postgres = filled(stores.Postgres(servers.new_postgres_store(server)))
        dump(folder / "postgres.json", postgres.snapshot())
        postgres.close()
    with servers.mongodb_server() as client:
        dump(folder / "mongodb.json", filled(stores.MongoDB(client)).snapshot())
    dump(folder / "witnesses.json", witnesses)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
