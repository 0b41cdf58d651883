"""Every record that a load draws on has one owner, and an edited key id is no erasure."""

from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from sealpoint import (
    RollbackError,
    SealpointError,
    TamperError,
    TenantError,
    TenantKeys,
    protect,
    repair,
    verify,
)

from tests.support.chats import idle, trimming
from tests.support.releases import DeltaChannel
from tests.support.shop import extend
from tests.support.stores import thread

ACME, GLOBEX = thread(tenant="acme"), thread(tenant="globex")


class Notes(TypedDict):
    notes: Annotated[list, DeltaChannel(extend)]


@pytest.fixture
def tenants(keys):
    return TenantKeys(keys, InMemoryStore(), lambda config: config["configurable"].get("tenant"))


@pytest.fixture
def worker(store, tenants):
    return lambda **options: protect(idle(trimming(store), Notes), keys=tenants, **options)


def together(*snapshots):
    return {table: [row for each in snapshots for row in each[table]] for table in snapshots[0]}


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_a_tenant_cannot_build_on_anothers_checkpoint(store, worker):
    worker().invoke({"notes": ["secret"]}, ACME)
    on_it = {"configurable": worker().get_state(ACME).config["configurable"] | {"tenant": "globex"}}
    with pytest.raises(TenantError):
        worker().update_state(on_it, {"notes": ["own"]})
    backup = store.snapshot()
    store.saver().delete_thread("t")
    with suppress(SealpointError):
        worker().invoke(Command(update={"notes": ["own"]}), on_it)
    store.restore(together(backup, store.snapshot()))
    with pytest.raises(SealpointError):
        worker().get_state(GLOBEX)


def test_a_checkpoint_is_not_rebuilt_from_another_tenants_ancestor(store, worker, tenants):
    """Globex has a checkpoint of its own under the id of Acme's, and then builds on that."""
    worker().invoke({"notes": ["secret"]}, ACME)
    newest, acmes = worker().checkpointer.get_tuple(ACME), store.snapshot()
    store.saver().delete_thread("t")
    empty = newest.checkpoint | {"channel_versions": {}, "versions_seen": {}}
    worker().checkpointer.put(thread(checkpoint_ns="", tenant="globex"), empty, {"step": 1}, {})
    worker().invoke({"notes": ["own"]}, GLOBEX)
    globexs = store.snapshot()
    globexs["checkpoints"] = [
        r for r in globexs["checkpoints"] if r["checkpoint_id"] != empty["id"]
    ]
    store.restore(together(acmes, globexs))
    for config in GLOBEX, thread():
        with suppress(SealpointError):
            assert worker().get_state(config).values == {"notes": ["own"]}
    with pytest.raises(TamperError, match="another tenant"):
        worker().checkpointer.copy_thread("t", "copy")


def test_another_tenants_write_at_a_checkpoint_is_refused(store, worker, tenants):
    worker().invoke({"notes": ["own"]}, ACME)
    at, acmes = worker().get_state(ACME).config["configurable"], store.snapshot()
    store.saver().delete_thread("t")
    config = {"configurable": at | {"tenant": "globex"}}
    worker().checkpointer.put_writes(config, [("notes", ["planted"])], "task")
    store.restore(together(acmes, store.snapshot()))
    with pytest.raises(TamperError, match="another tenant"):
        worker().get_state(ACME)
    assert verify(store.location, tenants).counts == {"tampered": 1}


def test_a_history_is_not_emptied_by_the_rows_of_an_earlier_tenant(store, worker):
    graph = worker(witness=InMemoryStore())
    graph.invoke({"notes": ["secret"]}, ACME)
    acmes = store.snapshot()
    graph.checkpointer.delete_thread("t")
    graph.invoke({"notes": ["own"]}, GLOBEX)
    assert list(graph.get_state_history(ACME)) == []
    store.restore(acmes)
    with pytest.raises(RollbackError):
        list(graph.get_state_history(GLOBEX))


def remembering(saver):
    """Its subgraph keeps its state from run to run, in a namespace that every tenant's run has."""
    inner = StateGraph(Notes).add_node("ask", lambda _: {"notes": [interrupt("?")]})
    inner = inner.add_edge(START, "ask").compile(checkpointer=True)
    return StateGraph(Notes).add_node("inner", inner).add_edge(START, "inner").compile(saver)


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_a_subgraphs_state_is_not_that_of_the_threads_earlier_tenant(store, tenants, tmp_path):
    """LangGraph names no tenant when it reads a subgraph's state, whatever its caller does."""
    graph = protect(remembering(store.saver()), keys=tenants)
    graph.invoke({"notes": ["secret"]}, ACME)
    acmes = store.snapshot()
    graph.checkpointer.delete_thread("t")
    graph.invoke({"notes": ["own"]}, GLOBEX)
    assert graph.get_state(GLOBEX, subgraphs=True).tasks[0].state.values == {"notes": ["own"]}
    assert verify(store.location, tenants).clean
    for table, rows in store.snapshot().items():
        outer = [row for row in rows if not row["checkpoint_ns"]]
        store.replace_rows(table, outer + [row for row in acmes[table] if row["checkpoint_ns"]])
    for call in (
        lambda: graph.get_state(GLOBEX, subgraphs=True),
        lambda: graph.invoke(Command(resume="yes"), thread()),
        lambda: list(graph.checkpointer.list(thread())),
    ):
        with pytest.raises(TamperError, match="another tenant"):
            call()
    assert verify(store.location, tenants).counts.keys() == {"tampered"}
    assert repair(store.location, tenants, removed=tmp_path / "removed").repaired
    assert "secret" not in graph.invoke({"notes": ["more"]}, GLOBEX)["notes"]
    assert verify(store.location, tenants).clean


EVIDENCE = {
    "the caller's tenant": (GLOBEX, False, lambda rows: rows["checkpoints"] + rows["writes"]),
    "the witness": (thread(), True, lambda rows: rows["checkpoints"] + rows["writes"]),
    "its parent": (thread(), False, lambda rows: rows["checkpoints"][-1:]),
    "its child": (thread(), False, lambda rows: rows["writes"]),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_an_edited_key_id_is_no_erasure(store, worker, tenants, evidence):
    config, is_witnessed, edited = EVIDENCE[evidence]
    witness = InMemoryStore() if is_witnessed else None
    worker(witness=witness).invoke({"notes": [1]}, thread("gone", tenant="acme"))
    worker(witness=witness).invoke({"notes": [1]}, GLOBEX)
    (erased,) = tenants.erase("acme")
    rows = store.snapshot()
    for row in edited({table: [r for r in rows[table] if r["thread_id"] == "t"] for table in rows}):
        column = "value" if "value" in row else "checkpoint"
        row[column] = row[column][:2] + bytes.fromhex(erased) + row[column][10:]
    store.restore(rows)
    for honest in thread("gone"), thread("gone", tenant="acme"):
        with pytest.raises(TamperError) as raised:
            worker(witness=witness).get_state(honest)
        assert raised.value.erased
    with pytest.raises(TamperError, match="whose tenant was not erased"):
        worker(witness=witness).get_state(config)


def test_an_owner_that_cannot_be_found_out_stops_only_a_tenant(store, keys):
    def tenant_of(config):
        if "step" in config.get("metadata", {}):  # It is a stored checkpoint's.
            raise ConnectionError("The directory is down")
        return config["configurable"].get("tenant")

    protect(idle(store.saver()), keys=keys).invoke({"messages": ["a"]}, ACME)
    tenants = TenantKeys(keys, InMemoryStore(), tenant_of)
    graph = protect(idle(store.saver()), keys=tenants)
    assert verify(store.location, tenants).clean
    assert graph.get_state(thread()).values == {"messages": ["a"]}
    with pytest.raises(ConnectionError):
        graph.get_state(GLOBEX)
