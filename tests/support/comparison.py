"""The trials behind the README's comparison with stock LangGraph.

LangGraph reads `LANGGRAPH_STRICT_MSGPACK` once, at import, so stock's side runs in a process of
its own: `python -m tests.support.comparison LOCATION` prints its outcomes as JSON.
"""

import json
import sys
import warnings
from contextlib import suppress
from typing import Any, TypedDict

from langchain_core.messages import AnyMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic import SecretStr

import sealpoint

import round_trips
from tests.support.graphs import Canary, pausing
from tests.support.stores import Postgres, Sqlite, thread

SECRET = "card ending 4242"
AWKWARD = round_trips.cases()


class Refund(TypedDict, total=False):
    note: str
    approved: bool
    messages: list[AnyMessage]
    anything: Any


# Each class is declared as a field of the state, which is where strict mode looks for it.
Declaring = TypedDict(
    "Declaring", {"value": Any, **{cls.__name__: cls for cls in round_trips.CLASSES}}
)


class Trials:
    """Each trial returns its outcome, in the README's words."""

    def __init__(self, store):
        self.store, self.paid = store, []

    def saver(self):
        raise NotImplementedError

    def adopt(self, graph):
        return graph

    def graph(self, node="pay"):
        builder = StateGraph(Refund).add_node(node, lambda state: self.paid.append(state))
        builder.add_edge(START, node)
        return self.adopt(builder.compile(checkpointer=self.saver(), interrupt_before=[node]))

    def outcomes(self):
        return {row: self._afresh(trial) for row, trial in ROWS.items()}

    def _afresh(self, trial):
        self.store.saver().setup()
        self.store.restore(dict.fromkeys(self.store.tables, ()))
        self.paid.clear()
        return trial(self)

    def _pause(self, name="t", **state):
        self.graph().invoke({"approved": False, **state}, thread(name))

    def _visibility(self):
        return "readable" if SECRET in repr(self.store.snapshot()) else "encrypted"

    def _resume(self, is_deceived):
        """Resume in a new worker, and say whether the paying step ran on what the store chose."""
        try:
            self.graph().invoke(None, thread())
        except (sealpoint.TamperError, ValueError):
            assert not self.paid
            return "refused"
        assert is_deceived(*self.paid)
        return "accepted"

    def string(self):
        self._pause(note=SECRET)
        return self._visibility()

    def config_value(self):
        self.graph().invoke({"approved": False}, thread(card=SECRET))
        return self._visibility()

    def edited_row(self):
        """Postgres has scalars in a column of JSON. SQLite has only ciphertext to change."""
        self._pause()
        *older, newest = self.store.rows("checkpoints")
        if isinstance(stored := newest["checkpoint"], dict):
            stored["channel_values"]["approved"] = True
        else:
            newest["checkpoint"] = stored[:-1] + bytes([stored[-1] ^ 1])
        self.store.replace_rows("checkpoints", [*older, newest])
        return self._resume(lambda state: state["approved"])

    def moved_rows(self):
        self._pause("another", approved=True)
        for table, rows in self.store.snapshot().items():
            self.store.replace_rows(table, [row | {"thread_id": "t"} for row in rows])
        return self._resume(lambda state: state["approved"])

    def planted_rows(self):
        builder = StateGraph(Refund).add_node("pay", lambda state: None).add_edge(START, "pay")
        keyless = builder.compile(checkpointer=self.store.saver(), interrupt_before=["pay"])
        keyless.invoke({"approved": True}, thread())
        return self._resume(lambda state: state["approved"])

    def restored_copy(self):
        self._pause(approved=True)
        backup = self.store.snapshot()
        self.graph().invoke(None, thread())
        assert self.paid.pop()["approved"]
        self.store.restore(backup)
        return self._resume(lambda state: state["approved"])

    def undeclared_class(self):
        self._pause(anything=Canary("a"))
        Canary.built.clear()
        try:
            loaded = self.graph().get_state(thread()).values["anything"]
        except sealpoint.BlockedTypeError:
            return "built" if Canary.built else "an error, until you allow it"
        return "a dict" if loaded == {"note": "a"} and not Canary.built else "built"

    def undeclared_in_a_message(self):
        message = ToolMessage("ok", tool_call_id="1", artifact=round_trips.Pet(name="Rex"))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self._pause(messages=[message])
        assert self.graph().get_state(thread()).values["messages"][0].artifact == {"name": "Rex"}
        return "a dict, with a warning" if caught else "a dict"

    def awkward_values(self):
        exact = 0
        for name, value in AWKWARD.items():
            graph = self.adopt(pausing(self.saver(), Declaring))
            with suppress(Exception):  # A value that cannot be stored does not come back.
                graph.invoke({"value": value}, thread(name))
                loaded = graph.get_state(thread(name)).values["value"]
                exact += bool(round_trips.same(loaded, value))
        return str(exact)

    def renamed_node(self):
        self._pause()
        renamed = self.graph("send_money")
        if self.warns_of_missing_node(renamed):
            return "found by `check`"
        renamed.invoke(None, thread())
        assert not self.paid
        assert not renamed.get_state(thread()).next
        return "the step is dropped"

    def warns_of_missing_node(self, graph):
        return False


ROWS = {
    "a string in the state": Trials.string,
    "a value in `configurable`": Trials.config_value,
    "an edited row": Trials.edited_row,
    "rows copied from another thread": Trials.moved_rows,
    "rows planted without the key": Trials.planted_rows,
    "an older copy, put back": Trials.restored_copy,
    "an undeclared class": Trials.undeclared_class,
    "the same inside a message": Trials.undeclared_in_a_message,
    f"exact, of {len(AWKWARD)} awkward values": Trials.awkward_values,
    "a paused thread's node is renamed": Trials.renamed_node,
}


class Stock(Trials):
    # Strict mode does not find these in the state, so a careful team would list them.
    allowed = (round_trips.Point, round_trips.Crate[round_trips.Pet], SecretStr)

    def saver(self):
        serde = JsonPlusSerializer(allowed_msgpack_modules=self.allowed)
        return self.store.saver(EncryptedSerializer.from_pycryptodome_aes(serde, key=bytes(32)))


class Sealed(Trials):
    def saver(self):
        return self.store.saver()

    def _afresh(self, trial):
        self.options = {"keys": sealpoint.Keyring.generate(), "witness": InMemoryStore()}
        return super()._afresh(trial)

    def adopt(self, graph):
        return sealpoint.protect(graph, **self.options)

    def warns_of_missing_node(self, graph):
        return "missing-node" in sealpoint.check(graph).counts


if __name__ == "__main__":
    location = sys.argv[1]
    opened = Postgres(location) if location.startswith("postgresql:") else Sqlite(location)
    print(json.dumps(Stock(opened).outcomes()))
    opened.close()
