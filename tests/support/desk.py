"""A help desk that stores one of everything, and the state that it has after so many turns.

Earlier releases run it too, so it imports nothing of sealpoint.
"""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support.releases import DeltaChannel


def extend(log, batches):
    return log + [entry for batch in batches for entry in batch]


class Desk(TypedDict, total=False):
    lines: Annotated[list[str], operator.add]
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=5)]
    answers: list[str]


class Review(TypedDict, total=False):
    draft: str
    answers: list[str]


def long(text):
    """Return a line that is long enough to be compacted."""
    return f"{text}. " * 30


def desk(saver):
    """Each turn replies, and beside that pauses twice in one task of a subgraph."""

    def reply(state):
        return {"lines": [long(f"reply {len(state['lines']) // 2}")], "log": ["replied"]}

    def ask(state):
        return {"answers": [state["draft"], interrupt("first?"), interrupt("second?")]}

    def file(state):
        return {"log": [" ".join(state["answers"])]}

    review = StateGraph(Review).add_sequence([("draft", lambda _: {"draft": "drafted"}), ask])
    builder = StateGraph(Desk).add_node(reply).add_node(file)
    builder.add_node("review", review.add_edge(START, "draft").compile())
    builder.add_edge(START, "reply").add_edge(START, "review").add_edge("review", "file")
    return builder.compile(saver)


def tenant_of(config):
    return config.get("configurable", {}).get("tenant")


STEPS_IN_A_TURN = 3


def take_step(graph, config, step):
    """Send a turn's question or one of its two answers. Steps are counted over all turns."""
    turn, answer = divmod(step, STEPS_IN_A_TURN)
    given = Command(resume=f"answer {step}") if answer else {"lines": [long(f"question {turn}")]}
    return graph.invoke(given, config, durability="sync")


def state_after(turns):
    lines, log = [], []
    for turn in range(turns):
        first = turn * STEPS_IN_A_TURN + 1
        answers = ["drafted", f"answer {first}", f"answer {first + 1}"]
        lines += [long(f"question {turn}"), long(f"reply {turn}")]
        log += ["replied", " ".join(answers)]
    return {"lines": lines, "log": log, "answers": answers}
