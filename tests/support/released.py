"""`python -m tests.support.released SRC`: threads pass back and forth with the release in SRC.

It runs each step in a process of its own, with the arguments that the release had.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import sealpoint

from tests.support import servers
from tests.support.shop import pause, shop
from tests.support.stores import thread

SAVERS = {"postgresql": PostgresSaver, "mongodb": MongoDBSaver}


def take_turn(location, key_file, turn, source):
    """Finish the order that the other side has paused, and begin the next."""
    assert sealpoint.__file__.startswith(source), sealpoint.__file__
    keys, turn = sealpoint.Keyring.load(key_file), int(turn)
    ways = {"plain": {}, "sealed": {"keys": keys}, "small": {"keys": keys, "compress": True}}
    with SAVERS.get(location.partition(":")[0], SqliteSaver).from_conn_string(location) as saver:
        for name, options in ways.items():
            graph = sealpoint.protect(shop(saver), **options)
            if turn:
                state = graph.invoke(Command(resume=True), thread(name))
                assert state["ledger"] == ["ledger-entry", "2"] * turn, state
                assert state["items"] == ["item-crimson", "gift"] * turn, state
                assert len(list(graph.get_state_history(thread(name)))) == 4 * turn
            pause(graph, name)


def main(released):
    sources = [str(servers.ROOT / "src"), os.path.abspath(released)]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        sealpoint.Keyring.generate().save(key_file := f"{folder}/keys.json")
        postgres = servers.new_postgres_store(stack.enter_context(servers.postgres_server()))
        mongodb = f"mongodb://127.0.0.1:{stack.enter_context(servers.mongodb_server()).address[1]}"
        for location in f"{folder}/store.sqlite", postgres, mongodb:
            for turn in range(5):
                source = sources[turn % 2]
                command = [
                    sys.executable,
                    "-m",
                    __spec__.name,
                    location,
                    key_file,
                    str(turn),
                    source,
                ]
                subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": source})
    print("Threads passed back and forth on SQLite, Postgres and MongoDB.")


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else take_turn)(*sys.argv[1:])
