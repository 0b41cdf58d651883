"""Graphs that have no saver of their own."""

import dataclasses
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.support.releases import DeltaChannel

SECRET = "the-vault-code"


@dataclasses.dataclass
class Order:
    items: tuple[str, ...]


class Desk(TypedDict, total=False):
    order: Order
    other: Any


def desk():
    """Waits for an answer, which it stores as `other`."""
    builder = StateGraph(Desk).add_node("ask", lambda _: {"other": interrupt("Ship it?")})
    return builder.add_edge(START, "ask")


def extend(notes, batches):
    return [*notes, *(note for batch in batches for note in batch)]


class Log(TypedDict):
    notes: Annotated[list, DeltaChannel(extend)]


def log():
    builder = StateGraph(Log).add_node("note", lambda state: {"notes": [len(state["notes"])]})
    return builder.add_edge(START, "note")
