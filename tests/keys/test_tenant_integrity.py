"""Every record that a load draws on has one owner, and an edited key id is no erasure."""

from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import SealpointError, TamperError, TenantError, TenantKeys, protect, verify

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
