"""Edits and calls that get past every check but one."""

import json

import ormsgpack
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from sealpoint import SealedSaver, TamperError, TenantError, TenantKeys, protect, verify
from sealpoint.seal import locations
from sealpoint.seal.headers import CheckpointHeader, WriteHeader
from sealpoint.seal.record import Sealer

from tests.support.chats import Journal, idle, talk, trimming
from tests.support.graphs import pausing
from tests.support.keys import tenant_of
from tests.support.own_savers import Homemade
from tests.support.releases import needs
from tests.support.stores import thread

ACME = thread(tenant="acme")


@pytest.fixture
def tenants(keys):
    return TenantKeys(keys, InMemoryStore(), tenant_of)


def as_globex(config):
    return {"configurable": config["configurable"] | {"tenant": "globex"}}


def reseal_for_globex(tenants, rows):
    """Put SQLite's rows under another tenant's key, and change nothing else."""
    sealer, key = Sealer(tenants), tenants.writing_key("globex")
    for row in rows:
        at = "t", "", row["checkpoint_id"]
        if "value" in row:
            column, kind = "value", WriteHeader
            location = locations.of_write(*at, row["task_id"], row["channel"])
        else:
            column, kind = "checkpoint", CheckpointHeader
            location = locations.of_checkpoint(*at, json.loads(row["metadata"]), None)
        opened = sealer.open(location, row[column], kind)
        row[column] = sealer.seal(key, location, opened.header, opened.body).data


# A saver that keeps values in rows of their own, as that for Postgres does


@pytest.fixture
def in_rows(keys):
    saver = InMemorySaver()
    graph = protect(pausing(saver), keys=keys)
    for value in "earlier", "later":
        graph.invoke({"value": [value]}, thread())
    return saver, graph


def test_a_missing_value_row_is_refused(in_rows):
    saver, graph = in_rows
    for key in [key for key in saver.blobs if key[2] == "value"]:
        del saver.blobs[key]
    with pytest.raises(TamperError, match="needs is missing"):
        graph.get_state(thread())


def test_the_version_table_cannot_name_an_earlier_value(in_rows):
    saver, graph = in_rows
    rows = saver.storage["t"][""]
    (tag, data), *rest = rows[max(rows)]
    cleartext = ormsgpack.unpackb(data)
    earlier = next(key[3] for key in saver.blobs if key[2] == "value")
    assert cleartext["channel_versions"]["value"] != earlier
    cleartext["channel_versions"]["value"] = earlier
    rows[max(rows)] = (tag, ormsgpack.packb(cleartext)), *rest
    with pytest.raises(TamperError, match="fails authentication"):
        graph.get_state(thread())


def test_a_sealed_part_in_a_plain_checkpoint_is_an_alarm(keys):
    saver = InMemorySaver()
    pausing(saver).invoke({"value": 1}, thread())
    rows = saver.storage["t"][""]
    checkpoint, _, parent = rows[max(rows)]
    rows[max(rows)] = checkpoint, ("sealpoint", bytes(64)), parent
    with pytest.raises(TamperError, match="lost its seal"):
        protect(pausing(saver), keys=keys, accept_unsealed=True).get_state(thread())


@needs("DeltaChannel")
def test_a_checkpoint_that_is_replaced_between_its_load_and_its_history_is_refused(keys):
    store = InMemorySaver()
    graph = protect(idle(store, Journal), keys=keys)
    for n in range(2):
        graph.invoke({"log": [n]}, thread())
    *_, oldest = graph.checkpointer.list(thread())
    loaded = graph.checkpointer.get_tuple(thread())
    SealedSaver(store, keys).put(oldest.config, loaded.checkpoint, loaded.metadata, {})
    with pytest.raises(TamperError, match="changed while"):
        graph.checkpointer.get_delta_channel_history(config=loaded.config, channels=["log"])


# Other savers


def test_the_writes_of_two_runs_that_interleaved_do_not_count(keys):
    store = Homemade()
    saver = SealedSaver(store, keys)
    config = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {})
    saver.put_writes(config, [("payee", "ann"), ("amount", 1)], "task")
    del store.rows[max(key for key in store.rows if key[0] == "write")]
    SealedSaver(store, keys).put_writes(config, [("payee", "bob"), ("amount", 2)], "task")
    assert len([key for key in store.rows if key[0] == "write"]) == 2
    assert saver.get_tuple(config).pending_writes == []


def test_another_threads_plain_row_is_refused_where_plain_rows_are_accepted(keys):
    class IgnoresCase(Homemade):
        def get_tuple(self, config):
            return super().get_tuple(thread(config["configurable"]["thread_id"].lower()))

    pausing(saver := IgnoresCase()).invoke({"value": "bob's"}, thread("bob"))
    graph = protect(pausing(saver), keys=keys, accept_unsealed=True)
    assert graph.get_state(thread("bob")).values == {"value": "bob's"}
    with pytest.raises(TamperError, match="a row of another thread"):
        graph.get_state(thread("BOB"))


def test_verify_finds_a_write_whose_index_was_changed(store, keys):
    """A load goes by the sealed index, but the row now takes a later write's slot."""
    saver = SealedSaver(store.saver(), keys)
    config = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {})
    saver.put_writes(config, [("notes", "one")], "task")
    store.replace_rows("writes", [row | {"idx": 1} for row in store.rows("writes")])
    assert verify(store.location, keys).counts == {"tampered": 1}


@needs("DeltaChannel")
def test_no_checkpoint_is_stored_whose_delta_channel_has_lost_its_ancestors(store, keys):
    saver = protect(graph := idle(store.saver(), Journal), keys=keys).checkpointer
    protect(graph, keys=keys).invoke({"log": [1]}, thread())
    loaded = saver.get_tuple(thread())
    store.saver().delete_thread("t")
    child = loaded.checkpoint | {"id": empty_checkpoint()["id"]}
    with pytest.raises(TamperError, match="could not be rebuilt"):
        saver.put(loaded.config, child, loaded.metadata, {})
    assert store.rows("checkpoints") == []


# The witness's own items


def test_a_witness_entry_cannot_stand_for_another_threads(store, keys):
    witness = InMemoryStore()
    graph = protect(idle(store.saver()), keys=keys, witness=witness)
    talk(graph, 1, "older")
    (older,) = witness.search(("sealpoint", "witness"))
    talk(graph, 1)
    (own,) = (i for i in witness.search(("sealpoint", "witness")) if i.value != older.value)
    witness.put(own.namespace, own.key, older.value)
    with pytest.raises(TamperError, match="witness's record"):
        graph.get_state(thread())


def test_a_witness_entry_cannot_lose_its_revisions(store, keys):
    witness = InMemoryStore()
    saver = protect(idle(store.saver()), keys=keys, witness=witness).checkpointer
    checkpoint = empty_checkpoint()
    for _ in range(2):
        saver.put(thread(checkpoint_ns=""), checkpoint, {}, {})
    (item,) = witness.search(("sealpoint", "witness"))
    del item.value["versions"]
    witness.put(item.namespace, item.key, item.value)
    with pytest.raises(TamperError, match="witness's record"):
        saver.get_tuple(thread())


# Tenants


def test_a_tenant_cannot_write_into_anothers_thread(store, tenants):
    saver = SealedSaver(store.saver(), tenants)
    config = saver.put(thread(checkpoint_ns="", tenant="acme"), empty_checkpoint(), {}, {})
    before = store.snapshot()
    for worker in saver, SealedSaver(store.saver(), tenants):
        with pytest.raises(TenantError):
            worker.put_writes(as_globex(config), [("notes", "planted")], "task")
    assert store.snapshot() == before


def test_a_thread_is_not_copied_into_another_tenants(store, tenants):
    graph = protect(idle(trimming(store)), keys=tenants)
    talk(graph, 1, tenant="acme")
    talk(graph, 1, "target", tenant="globex")
    before = store.snapshot()
    with pytest.raises(TenantError, match="target thread"):
        graph.checkpointer.copy_thread("t", "target")
    assert store.snapshot() == before


@needs("DeltaChannel")
def test_a_worker_that_has_loaded_a_checkpoint_gives_no_other_tenant_its_history(store, tenants):
    graph = protect(idle(store.saver(), Journal), keys=tenants)
    graph.invoke({"log": ["secret"]}, ACME)
    config = graph.get_state(ACME).config
    with pytest.raises(TenantError):
        graph.checkpointer.get_delta_channel_history(config=as_globex(config), channels=["log"])


@needs("DeltaChannel")
def test_another_tenants_ancestors_do_not_pass_by_matching_the_digest(store, tenants):
    protect(idle(store.saver(), Journal), keys=tenants).invoke({"log": ["own"]}, ACME)
    rows = store.snapshot()
    reseal_for_globex(tenants, rows["checkpoints"][:-1] + rows["writes"])
    store.restore(rows)
    with pytest.raises(TamperError, match="another tenant"):
        protect(idle(store.saver(), Journal), keys=tenants).get_state(thread())


def test_a_segment_is_not_taken_from_another_tenants_checkpoint(store, tenants):
    talk(protect(idle(store.saver()), keys=tenants, compact=True), 21, tenant="acme")
    rows = store.snapshot()
    reseal_for_globex(tenants, rows["checkpoints"][:-1] + rows["writes"])
    store.restore(rows)
    with pytest.raises(TamperError, match="another tenant"):
        protect(idle(store.saver()), keys=tenants).get_state(ACME)
    assert not verify(store.location, tenants).clean
