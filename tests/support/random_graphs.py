"""Random graphs for the differential test. Each node tells its side all that it was given."""

import operator
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from tests.support.releases import DeltaChannel


class NodeFailed(Exception):
    pass


def random_graph(rng, *, is_serial, path="graph", depth=0):
    """Return a chain of steps, pauses, fan-outs and subgraphs.

    Only one that runs a task at a time sends to subgraphs, or their ids would come in any order.
    """
    memory, rare = (
        f"memory{depth}",
        f"rare{depth}",
    )  # No other graph has them, so none is handed up.
    lists = {name: Annotated[list, _reducer(rng)] for name in (memory, rare)}
    builder = StateGraph(TypedDict("State", {"said": str, "given": list, **lists}, total=False))
    kinds, last = ["step", "ask", "ask", "fan", *["subgraph"] * (5, 2, 1, 0)[depth]], START
    for number in range(rng.randint(2, 3)):
        name, kind = f"n{number}", rng.choice(kinds)
        if kind == "subgraph":
            inner = random_graph(rng, is_serial=is_serial, path=f"{path}.{name}", depth=depth + 1)
            inner = inner.compile(checkpointer=rng.choice([True, None]))
            kind = rng.choice(["once", "once", "twice", "sometimes", *["sent"] * 2 * is_serial])
            node = {"twice": _twice(inner), "sent": _sent(inner, memory)}.get(kind, inner)
        elif kind == "fan":
            node = _part(f"{path}.{name}", memory)
        else:
            node = _step(f"{path}.{name}", memory, rare, asks=kind == "ask")
        builder.add_node(name, node)
        if kind in ("fan", "sent", "sometimes"):
            join = f"{name}_join"
            route = _if_asked(name, join) if kind == "sometimes" else _fan_out(name)
            builder.add_node(join, lambda _: None).add_edge(name, join)
            builder.add_conditional_edges(last, route, [name, join])
            last = join
        else:
            builder.add_edge(last, name)
            last = name
    return builder


def _reducer(rng):
    return rng.choice([operator.add, DeltaChannel(_extend, snapshot_frequency=rng.randint(1, 6))])


def _extend(entries, writes):
    return [*entries, *(entry for write in writes for entry in write)]


def _step(name, memory, rare, *, asks):
    def work(state, config):
        side, said = config["configurable"]["side"], state.get("said", "")
        side.ran.append((name, said, *(state.get(key) for key in (memory, rare, "given"))))
        side.during_step()
        if side.failing and name.endswith(side.failing):
            raise NodeFailed(name)
        if asks and "?" in said:
            said = f"{said[:12]}+{interrupt(name)}"
        # Long enough for compact lists to be cut into segments within a few steps.
        update = {"said": said, memory: [f"{name} heard {said}".ljust(400, ".")]}
        return update | ({rare: [name]} if "edit" in said else {})

    return work


def _part(name, memory):
    """Tasks that run side by side write the same: stock on MongoDB replays them in any order."""

    def work(sent, config):
        config["configurable"]["side"].ran.append((name, sent["said"]))
        return {memory: [name]}

    return work


def _fan_out(name):
    return lambda state: [Send(name, {"said": f"{n}{state.get('said', '')[-12:]}"}) for n in "12"]


def _if_asked(name, otherwise):
    return lambda state: name if "?" in state.get("said", "") else otherwise


def _sent(subgraph, memory):
    def node(sent):
        subgraph.invoke(sent)
        return {memory: ["sent"]}

    async def async_node(sent):
        await subgraph.ainvoke(sent)
        return {memory: ["sent"]}

    return RunnableLambda(node, async_node)


def _twice(subgraph):
    def again(result):
        return {"said": f"{result['said'][-12:]}?"}

    def node(state):
        first = subgraph.invoke({"said": state.get("said", "")})
        return {"said": subgraph.invoke(again(first))["said"]}

    async def async_node(state):
        first = await subgraph.ainvoke({"said": state.get("said", "")})
        return {"said": (await subgraph.ainvoke(again(first)))["said"]}

    return RunnableLambda(node, async_node)
