"""`sealpoint demo`: a real graph on a real SQLite file, and what write access to it can do."""

import logging
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from textwrap import wrap
from typing import Any, ClassVar, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as StockSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from sealpoint.admin.commands.check.command import check
from sealpoint.errors import SealpointError
from sealpoint.keys.keyring import Keyring
from sealpoint.protection.graphs import protect

_THREAD: RunnableConfig = {"configurable": {"thread_id": "order-17"}}
_TURNS = 100
_STORED_BYTES = """SELECT (SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints)
    + (SELECT sum(length(value)) FROM writes)"""


@dataclass
class Refund:
    customer: str
    amount: Decimal


@dataclass
class Intruder:
    """Harmless: all it does is count the times that it is built."""

    times_built: ClassVar[int] = 0

    def __post_init__(self) -> None:
        Intruder.times_built += 1


class State(TypedDict, total=False):
    refund: Refund
    result: str


def _request() -> State:
    return {"refund": Refund("Lovelace", Decimal("49.90"))}


def _answer(state: MessagesState) -> MessagesState:
    return {"messages": [AIMessage("An answer of a page or so. " * 100)]}


def _pay(state: State) -> State:
    return {"result": f"paid {state['refund'].amount} to {state['refund'].customer}"}


@contextmanager
def _graph(path: Path, node: str = "pay") -> Iterator[Any]:
    """Open a graph of stock LangGraph, as it comes, on a connection of its own."""
    builder = StateGraph(State).add_node(node, _pay).add_edge(START, node)
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.serde = StockSerializer(allowed_msgpack_modules=True)
        yield builder.compile(checkpointer=saver, interrupt_before=[node])


def run() -> Iterator[str]:
    for name in "langgraph", "sealpoint":  # It prints each refusal itself.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate((_allowlist, _sealing, _rollback, _checking, _compacting)):
            yield from part(Path(folder, f"{number}.sqlite"))


def _allowlist(path: Path) -> Iterator[str]:
    yield "1. One line to adopt: graph = sealpoint.protect(graph)"
    with _graph(path) as graph:
        protect(graph).invoke(_request(), _THREAD)
    with _graph(path) as graph:
        yield f"   paused in SQLite:  {protect(graph).get_state(_THREAD).values['refund']}"
        yield f"   resumed:           {protect(graph).invoke(None, _THREAD)['result']}"
        yield "2. Someone who can write to the store plants a class the graph never declared"
        graph.update_state(_THREAD, {"result": Intruder()})
        for name, loader in (("stock LangGraph:", graph), ("sealpoint:", protect(graph))):
            Intruder.times_built = 0
            refusal = _refusal(loader.get_state)
            yield f"   {name:<18} {'built it' if Intruder.times_built else 'did not build it'}"
            yield from refusal


def _sealing(path: Path) -> Iterator[str]:
    yield "3. With keys=..., the store can neither read nor edit state"
    with _graph(path) as graph:
        sealed = protect(graph, keys=Keyring.generate())
        sealed.invoke(_request(), _THREAD)
        connection = graph.checkpointer.conn
        newest = "SELECT rowid, checkpoint FROM checkpoints ORDER BY checkpoint_id DESC"
        rowid, record = connection.execute(newest).fetchone()
        yield f"   name in the row:   {'readable' if b'Lovelace' in record else 'unreadable'}"
        edited = record[:-20] + bytes([record[-20] ^ 1]) + record[-19:]
        connection.execute("UPDATE checkpoints SET checkpoint = ? WHERE rowid = ?", (edited, rowid))
        refusal = _refusal(sealed.get_state)
        yield f"   one bit edited:    {'refused' if refusal else 'accepted'}"
        yield from refusal


def _rollback(path: Path) -> Iterator[str]:
    yield "4. With witness=..., an old copy of the store cannot pay a refund twice"
    with _graph(path) as graph, closing(sqlite3.connect(":memory:")) as backup:
        sealed = protect(graph, keys=Keyring.generate(), witness=InMemoryStore())
        sealed.invoke(_request(), _THREAD)
        graph.checkpointer.conn.backup(backup)
        sealed.invoke(None, _THREAD)
        backup.backup(graph.checkpointer.conn)
        refusal = _refusal(partial(sealed.invoke, None))
        yield f"   backup put back:   {'refused' if refusal else 'paid again'}"
        yield from refusal


def _checking(path: Path) -> Iterator[str]:
    yield "5. A deploy renames the node that a paused thread waits at"
    with _graph(path) as graph:
        protect(graph).invoke(_request(), _THREAD)
    with _graph(path, node="send_money") as renamed:
        findings = check(protect(renamed)).findings
        result = renamed.invoke(None, _THREAD).get("result", "ends the thread, unpaid, in silence")
    yield f"   stock LangGraph:   {result}"
    for finding in findings:
        yield f"   sealpoint check:   {finding.kind}: {finding.detail.partition(',')[0]}"


def _compacting(path: Path) -> Iterator[str]:
    yield f"6. With compact=True, a chat of {_TURNS} turns stores each message about once"
    builder = StateGraph(MessagesState).add_node("answer", _answer).add_edge(START, "answer")
    sizes = []
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.conn.execute("PRAGMA synchronous = OFF")
        stock = builder.compile(checkpointer=saver)
        for graph in stock, protect(stock, keys=Keyring.generate(), compact=True):
            for turn in range(_TURNS):
                graph.invoke({"messages": [HumanMessage(f"Question {turn}")]}, _THREAD)
            sizes.append(saver.conn.execute(_STORED_BYTES).fetchone()[0] / 1e6)
            saver.delete_thread(_THREAD["configurable"]["thread_id"])
    yield f"   stock LangGraph:   {sizes[0]:.1f} MB"
    yield f"   sealpoint:         {sizes[1]:.1f} MB, {sizes[0] / sizes[1]:.0f} times smaller"


def _refusal(load: Callable[[RunnableConfig], object]) -> list[str]:
    try:
        load(_THREAD)
    except SealpointError as error:
        text = f"{type(error).__name__}: {error.problem} (thread '{error.thread_id}')"
        return wrap(text, 80, initial_indent="     ", subsequent_indent="     ")
    return []
