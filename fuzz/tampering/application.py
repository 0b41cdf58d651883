"""The graph that is run. Its nodes depend on nothing but the state and the answers."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from tests.support.desk import extend, long
from tests.support.releases import DeltaChannel

ROUTES = ("chat", "review", "remembered", "confirm")
FAILING_ANSWER = "fail"


class Failure(Exception):
    """A node's own error, after which its interrupt gets another answer."""


class State(TypedDict, total=False):
    route: str
    lines: Annotated[list[str], operator.add]
    files: dict[str, str]
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=5)]
    answers: list[str]


class Review(TypedDict, total=False):
    notes: Annotated[list[str], DeltaChannel(extend)]
    answers: list[str]


def reply(state):
    said = state["lines"][-1][:12]
    files = {**state.get("files", {}), said: 3 * long(said)}
    return {"lines": [4 * long(f"re {said}")], "files": files, "log": [f"re {said}"]}


def ask(_):
    answers = []
    for question in "first?", "second?":
        answers.append(interrupt(question))
        if answers[-1].startswith(FAILING_ANSWER):
            raise Failure
    return {"answers": answers}


def review(**options):
    def note(state):
        return {"notes": [f"note {len(state['notes'])}"]}

    def count(state):
        return {"answers": [*state["answers"], *state["notes"]]}

    builder = StateGraph(Review).add_sequence([note, ask, count])
    return builder.add_edge(START, "note").compile(**options)


def build(saver):
    """Each turn replies. Beside that it may ask twice, by itself or in one of two subgraphs."""

    def routes(state):
        return ["reply"] if state["route"] == "chat" else ["reply", state["route"]]

    builder = StateGraph(State).add_node(reply).add_node("confirm", ask)
    builder.add_node("review", review()).add_node("remembered", review(checkpointer=True))
    builder.add_node("file", lambda state: {"log": [" ".join(state["answers"])]})
    builder.add_conditional_edges(START, routes, ["reply", *ROUTES[1:]])
    for route in ROUTES[1:]:
        builder.add_edge(route, "file")
    return builder.add_edge("file", END).compile(saver)
