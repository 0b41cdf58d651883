"""A worker imports only what it uses, and what it imports later is only sealpoint's own."""

import json
import subprocess

import pytest

from tests.support.graphs import python_command

WORKER = """
import dataclasses, importlib, json, pathlib, sqlite3, sys

import sealpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

@dataclasses.dataclass
class Order:
    item: str

class State(MessagesState):
    order: Order

def lines_after_a_run(**options):
    builder = StateGraph(State).add_node("ask", lambda _: {"messages": [interrupt("Agreed?")]})
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    graph = builder.add_edge(START, "ask").compile(checkpointer=saver)
    graph, config = sealpoint.protect(graph, **options), {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": ["hi"], "order": Order("tea")}, config)
    assert graph.invoke(Command(resume="yes"), config)["order"] == Order("tea")
    ours = [module for name, module in sys.modules.items() if name.startswith("sealpoint")]
    return sum(len(open(module.__file__).readlines()) for module in ours)

found = {"plain": lines_after_a_run()}
found["sealed"] = lines_after_a_run(keys=sealpoint.Keyring.generate())

before = set(sys.modules)
for package in sealpoint.codec, sealpoint.policy:
    for path in (root := pathlib.Path(package.__path__[0])).rglob("[a-z]*.py"):
        # These two are imported only once the application has imported numpy or pandas.
        if path.stem not in ("arrays", "frames"):
            parts = path.relative_to(root).with_suffix("").parts
            importlib.import_module(".".join((package.__name__, *parts)))
print(json.dumps({**found, "later": sorted(set(sys.modules) - before)}))
"""


@pytest.fixture(scope="module")
def worker():
    command, options = python_command("-c", WORKER)
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)


def test_a_worker_loads_little_of_the_source(worker):
    assert worker["plain"] <= 13_000
    assert worker["sealed"] <= 15_500


def test_what_a_stored_record_can_make_the_codec_import_is_the_codec(worker):
    assert "sealpoint.codec.envelopes" in worker["later"]
    own = ("sealpoint.codec.", "sealpoint.policy.")
    assert [name for name in worker["later"] if not name.startswith(own)] == []
