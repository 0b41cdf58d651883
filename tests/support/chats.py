"""A chat whose messages are large enough to be worth compacting, and savers that can prune it."""

from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from tests.support.releases import delta_if_any
from tests.support.shop import extend
from tests.support.stores import thread


def replace(_old, new):
    return new


class Chat(TypedDict, total=False):
    messages: Annotated[list, replace]
    files: dict


class Journal(TypedDict, total=False):
    log: Annotated[list, delta_if_any(extend, snapshot_frequency=1000)]
    other: int


def idle(saver, state=Chat):
    """Its one node does nothing, so its state is its input."""
    builder = StateGraph(state).add_node("n", lambda _: None).add_edge(START, "n")
    return builder.compile(saver)


def message(n):
    return {"id": n, "text": f"message-{n} " * 20}


def talk(graph, turns, name="t", first=0, **configurable):
    """Each turn adds one message, in one checkpoint. Returns all the messages."""
    messages = list(map(message, range(first)))
    for n in range(first, first + turns):
        messages = [*messages, message(n)]
        graph.update_state(thread(name, **configurable), {"messages": messages}, as_node="n")
    return messages


def stored_bytes(store):
    """Without the writes, each of which is here the whole list."""
    if not hasattr(store, "rows"):
        saver = store.saver()
        return sum(len(data) for _, data in saver.blobs.values()) + len(repr(saver.storage)) // 3
    tables = (store.rows(table) for table in store.tables if table != "writes")
    fields = (field for rows in tables for row in rows for field in row.values())
    return sum(len(field if type(field) is bytes else str(field)) for field in fields)


class Trimming(SqliteSaver):
    """LangGraph's SQLite saver has none of these, and an application may well add them."""

    def prune(self, thread_ids, *, strategy="keep_latest"):
        for name in thread_ids:
            self._delete(
                "thread_id = :t AND checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints n "
                "WHERE n.thread_id = :t AND n.checkpoint_ns = checkpoints.checkpoint_ns)",
                {"t": name},
            )

    def delete_for_runs(self, run_ids):
        for run in run_ids:
            self._delete("json_extract(CAST(metadata AS TEXT), '$.run_id') = ?", (run,))

    def copy_thread(self, source, target):
        raise AssertionError("A sealed saver reseals, and never calls this.")

    def _delete(self, where, arguments):
        with self.cursor() as cursor:
            cursor.execute(f"DELETE FROM checkpoints WHERE {where}", arguments)
            cursor.execute(
                "DELETE FROM writes WHERE (thread_id, checkpoint_id) NOT IN "
                "(SELECT thread_id, checkpoint_id FROM checkpoints)"
            )


def trimming(store):
    """A saver on the store that has `prune`."""
    saver = store.saver()
    return Trimming(saver.conn) if isinstance(saver, SqliteSaver) else saver
