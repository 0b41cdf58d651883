"""A thread with all that `unseal` has to undo: segments, delta writes, and a second attempt."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support.releases import delta_if_any
from tests.support.shop import extend, summary
from tests.support.stores import thread


class Chat(TypedDict, total=False):
    lines: Annotated[list[Any], operator.add]
    files: dict[str, str]
    log: Annotated[list[str], delta_if_any(extend, snapshot_frequency=3)]
    answer: Any


def chat(saver):
    def reply(state):
        n = len(state["lines"])
        files = {**state.get("files", {}), f"file {n}": f"text {n} " * 40}
        return {"log": [f"entry {n}"], "lines": [f"reply {n} " * 40], "files": files}

    builder = StateGraph(Chat).add_node("reply", reply)
    builder.add_node("ask", lambda _: {"answer": interrupt("?")})
    return builder.add_edge(START, "reply").add_edge(START, "ask").compile(saver)


def say(graph, line, name="t", **configurable):
    """Leaves `ask` waiting, and the writes of `reply` pending beside it."""
    graph.invoke({"lines": [line]}, thread(name, **configurable), durability="sync")


def answer(graph, name="t", **configurable):
    return graph.invoke(Command(resume="yes"), thread(name, **configurable), durability="sync")


def converse(graph, turns, name="t", **configurable):
    for turn in range(turns):
        say(graph, f"question {turn} " * 40, name, **configurable)
        answer(graph, name, **configurable)


def lose_last_write(store):
    """As a crash would, where a store takes a task's writes row by row."""
    rows = store.rows("writes")
    rows.remove([row for row in rows if row["channel"] == "files"][-1])
    store.replace_rows("writes", rows)


def eventful(graph, store):
    converse(graph, 1)
    say(graph, "retried")
    lose_last_write(store)
    answer(graph)
    say(graph, "cut short")
    lose_last_write(store)
    assert [row for row in store.rows("writes") if "~attempt~" in row["task_id"]]


def history(graph, name="t"):
    return [summary(state) for state in graph.get_state_history(thread(name))]
