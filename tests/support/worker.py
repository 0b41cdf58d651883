"""A worker process: `python -m tests.support.worker STORE KEY_FILE NAME`.

It adds turns to its threads until a line arrives on stdin. After each turn it prints the turn and
the keys that it has. It is protected once, and its `KeyFile` follows the file.
"""

import select
import sys
from itertools import count

from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

import sealpoint

from tests.support.apps import Tally
from tests.support.stores import thread


def tally(saver):
    def step(name):
        return lambda state: {"turns": [name], "padding": name * 100}

    builder = StateGraph(Tally).add_sequence([("a", step("a")), ("b", step("b"))])
    return builder.add_edge(START, "a").compile(saver)


def saver_at(location):
    if location.startswith("mongodb"):
        return MongoDBSaver.from_conn_string(*location.rsplit("/", 1))
    return (PostgresSaver if "://" in location else SqliteSaver).from_conn_string(location)


def work(location, key_file, name, *flags):
    with saver_at(location) as saver:
        keys = sealpoint.KeyFile(key_file)
        graph = sealpoint.protect(tally(saver), keys=keys, accept_unsealed=bool(flags))
        for turn in count():
            if select.select([sys.stdin], [], [], 0.02)[0]:
                return
            graph.invoke({"turns": [str(turn)]}, thread(name))
            print(turn, len(keys.keys_of()), keys.writing_key().id, flush=True)


if __name__ == "__main__":
    work(*sys.argv[1:])
