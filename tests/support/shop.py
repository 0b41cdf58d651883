"""A graph with one of everything that a sealed store holds, and a way to observe it."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.support.releases import delta_if_any
from tests.support.stores import thread

SECRETS = ("card-4242", "sk-live-key", "item-crimson", "reason-pending", "ledger-entry")


def extend(log, batches):
    return log + [item for batch in batches for item in batch]


class Order(TypedDict, total=False):
    card: str
    approved: bool
    items: Annotated[list[str], operator.add]
    notes: list[str]
    ledger: Annotated[list[str], delta_if_any(extend)]


def shop(saver, **options):
    builder = StateGraph(Order)
    builder.add_node("take", lambda _: {"items": ["item-crimson"], "ledger": ["ledger-entry"]})
    builder.add_node("note", lambda _: {"notes": ["noted"], "items": ["gift"], "ledger": ["2"]})
    builder.add_node("approve", lambda _: {"approved": interrupt("reason-pending")})
    builder.add_edge(START, "take").add_edge("take", "note").add_edge("take", "approve")
    return builder.compile(saver, **options)


def pause(graph, name):
    """Leaves `approve` waiting, and the writes of `note` pending beside it."""
    order = {"card": "card-4242", "approved": False, "notes": [name], "items": []}
    graph.invoke(order, thread(name, api_key="sk-live-key", user=name), durability="sync")


def summary(state):
    tasks = [(task.name, task.result, task.interrupts) for task in state.tasks]
    return state.values, state.next, state.metadata, state.config, state.parent_config, tasks
