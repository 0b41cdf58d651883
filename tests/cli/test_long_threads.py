"""The commands on compact threads, on trusted records, and with a witness."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send

from sealpoint import ConfigError, Keyring, protect, scan, verify
from sealpoint.admin.thread import rereading
from sealpoint.admin.thread.reading import RowReader
from sealpoint.backends.locations import open_database
from sealpoint.codec.survey import Surveyor
from sealpoint.stores import adapter

from round_trips import Pet
from tests.support.chat import answer, chat, converse, eventful, history, say
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.shop import Order
from tests.support.stores import thread


def headers(store, keys):
    with open_database(store.location) as database, database.transaction():
        reader = RowReader(database, keys)
        return [reader.open(row).record.header for row in database.rows("t")]


@EVERY
@pytest.mark.parametrize("most_bytes", [2**24, 20_000], ids=["in memory", "read again"])
def test_a_compact_thread_through_every_command(store, keys, key_file, most_bytes, monkeypatch):
    monkeypatch.setattr(rereading, "_MOST_BYTES", most_bytes)
    stock, where = chat(store.saver()), (store.location, "--keys", key_file)
    eventful(graph := protect(stock, keys=keys, compact=True, compress=True), store)
    assert any(getattr(header, "compact", None) for header in headers(store, keys))
    expected, before = history(graph), headers(store, keys)
    (keys := keys.add().promote()).save(key_file)
    for command in "scan", "seal", "rotate", "verify":
        succeeds(command, *where)
    assert headers(store, keys.retire()) == before
    assert history(protect(stock, keys=keys.retire())) == expected
    printed = succeeds("show", *where, "--thread", "t")
    assert all(
        text in printed for text in ("question 0", "reply 1", "file 3: 'text 3", "cut short")
    )
    assert "Write to log" not in printed
    succeeds("unseal", *where)
    assert history(stock) == expected
    assert not [
        mark for mark in (b"__segment_", b"~attempt~") if mark in repr(store.snapshot()).encode()
    ]
    assert answer(stock)["log"] == ["entry 1", "entry 3", "entry 5"]


@pytest.mark.stores("sqlite", "mongodb")
def test_unseal_when_an_older_checkpoint_needs_a_newer_ones_segments(store, keys, key_file):
    stock = chat(store.saver())
    converse(graph := protect(stock, keys=keys, compact=True), 2)
    newest = graph.checkpointer.get_tuple(thread())
    early = {**newest.checkpoint, "id": "00"}  # As from a worker whose clock is behind.
    graph.checkpointer.put(newest.config, early, newest.metadata, {})
    expected = history(graph)
    succeeds("unseal", store.location, "--keys", key_file)
    assert history(stock) == expected


@pytest.mark.parametrize("is_forked", [False, True])
def test_unseal_keeps_the_run_that_a_later_checkpoint_requires(store, keys, key_file, is_forked):
    stock = chat(store.saver())
    converse(protect(stock, keys=keys), 1)
    with open_database(store.location, writable=True) as database, database.transaction(write=True):
        reader, rows = RowReader(database, keys), list(database.writes("t"))
        logged = next(row for row in rows if row.channel == "log")
        for row in (
            row for row in rows if row[:4] == logged[:4]
        ):  # As if two runs had interleaved.
            opened = reader.open(row)
            header = replace(opened.record.header, id=None, run=bytes([row.slot]))
            database.replace(row, reader.sealed(row, opened, header, keys.writing, False))
    newest = protect(stock, keys=keys).checkpointer.get_tuple(thread())
    saver = protect(stock, keys=keys).checkpointer  # A worker that knows of no child.
    parent = saver.get_tuple(logged.at.config)
    saver.put_writes(parent.config, [("log", ["again"])], logged.task_id, logged.task_path)
    assert [row for row in store.rows("writes") if "~attempt~" in row["task_id"]]
    if is_forked:
        saver.put(parent.config, {**newest.checkpoint, "id": "ff"}, newest.metadata, {})
    assert protect(stock, keys=keys).get_state(newest.config).values["log"] == ["entry 1"]
    before = store.snapshot()
    status, out, _ = sealpoint("unseal", store.location, "--keys", key_file)
    if is_forked:
        assert (status, "different runs" in out, store.snapshot()) == (1, True, before)
    else:
        assert (status, stock.get_state(newest.config).values["log"]) == (0, ["entry 1"])


@EVERY
def test_a_missing_segment_is_found_and_its_thread_is_left(store, keys, key_file):
    converse(protect(chat(store.saver()), keys=keys, compact=True), 3)
    if "values" in store.tables:
        rows = store.rows("values")
        store.replace_rows("values", [row for row in rows if "segment" not in row["channel"]])
    else:
        rows = store.rows("checkpoints")
        store.replace_rows("checkpoints", rows[-1:])
    before = store.snapshot()
    status, out, _ = sealpoint("verify", store.location, "--keys", key_file, "--format", "json")
    findings = [one for one in json.loads(out)["findings"] if one["channel"] in ("lines", "files")]
    assert (status, findings[-1]["checkpoint_id"]) == (
        1,
        before["checkpoints"][-1]["checkpoint_id"],
    )
    assert sealpoint("unseal", store.location, "--keys", key_file).status == 1
    assert store.snapshot() == before


@EVERY
def test_scan_sees_into_segments_and_surveys_each_once(store, keys, monkeypatch):
    graph = protect(chat(store.saver()), keys=keys, compact=True, allow=[Pet])
    graph.update_state(thread(), {"lines": [Pet(name="x" * 200_000)]}, as_node="ask")
    converse(graph, 4)
    assert scan(store.location, keys=keys, graph=graph).clean
    store.replace_rows("writes", [])
    sizes, survey = [], Surveyor.survey
    monkeypatch.setattr(
        Surveyor, "survey", lambda *a, **k: sizes.append(len(a[2])) or survey(*a, **k)
    )
    assert [(use.name[1], use.count) for use in scan(store.location, keys=keys).blocked] == [
        ("Pet", 1)
    ]
    assert 200_000 < sum(sizes) < 300_000


@pytest.mark.parametrize("compact", [False, True])
def test_trust_survives_a_rotation_and_seal_never_gives_it(store, keys, key_file, compact):
    stock, where = chat(store.saver()), (store.location, "--keys", key_file)
    say(protect(stock, keys=keys, trust_sealed=True, compact=compact), Pet(name="x" * 300))
    (keys := keys.add().promote()).save(key_file)
    succeeds("rotate", *where)
    trusting = protect(stock, keys=keys, trust_sealed=True)
    assert scan(store.location, keys=keys, graph=trusting).clean
    assert scan(store.location, keys=keys, graph=protect(stock, keys=keys)).blocked
    succeeds("unseal", *where)
    succeeds("seal", *where)
    assert not any(header.trusted for header in headers(store, keys))
    assert scan(store.location, keys=keys, graph=trusting).blocked


def test_rotate_keeps_header_keys_that_it_does_not_know(store, keys, key_file):
    converse(protect(chat(store.saver()), keys=keys), 1)
    with open_database(store.location, writable=True) as database, database.transaction(write=True):
        reader = RowReader(database, keys)
        for row in list(database.rows("t")):
            opened = reader.open(row)
            header = replace(opened.record.header, other_keys={"later": [b"\1", 0]})
            database.replace(row, reader.sealed(row, opened, header, keys.writing, False))
    keys.add().promote().save(key_file)
    succeeds("rotate", store.location, "--keys", key_file)
    rotated = headers(store, Keyring.load(key_file).retire())
    assert [header.other_keys["later"] for header in rotated] == [[b"\1", 0]] * len(rotated)


@EVERY
def test_verify_checks_a_whole_store_against_its_witness(store, keys, key_file, monkeypatch):
    monkeypatch.setattr(adapter, "_FIRST_LIMIT", 2)
    monkeypatch.setitem(
        sys.modules, "watching", SimpleNamespace(witness=(witness := InMemoryStore()))
    )
    stock = chat(store.saver())
    graph = protect(stock, keys=keys, witness=witness)
    converse(protect(stock, keys=keys), 1, "older than the witness")
    for name in "restored", "deleted", "forgotten", "task", "valid":
        say(graph, "hello", name)
    backup = store.snapshot()
    answer(graph, "restored")
    command = "verify", store.location, "--keys", key_file, "--witness", "watching:witness"
    assert "has seen 5 threads" in succeeds(*command)
    task = [w for w in backup["writes"] if (w["thread_id"], w["channel"]) == ("task", "log")][-1]
    backup["writes"] = [row for row in backup["writes"] if row["task_id"] != task["task_id"]]
    store.restore(backup)
    stock.checkpointer.delete_thread("deleted")
    graph.checkpointer.delete_thread("forgotten")
    assert verify(store.location, keys).clean

    def found(*selection):
        findings = json.loads(sealpoint(*command, "--format", "json", *selection).out)["findings"]
        assert all(one["kind"] == "rollback" and one["checkpoint_id"] for one in findings)
        return sorted(one["thread_id"] for one in findings)

    assert found() == ["deleted", "restored", "task"]
    assert found("--thread", "deleted", "--thread", "valid") == ["deleted"]


def test_a_witness_that_is_unusable_or_damaged_is_never_an_all_clear(store, keys):
    class Down(InMemoryStore):
        def batch(self, operations):
            raise ConnectionError("hunter2")

    say(protect(chat(store.saver()), keys=keys, witness=(witness := InMemoryStore())), "hello")
    for unusable in Down(), "witness.db":
        with pytest.raises(ConfigError, match="witness") as caught:
            verify(store.location, keys, witness=unusable)
        assert "hunter2" not in str(caught.value)
    (item,) = witness.search(())
    witness.put(item.namespace, item.key, {"sighting": "[]"})
    assert verify(store.location, keys, witness=witness).counts == {"tampered": 1}


@EVERY
@pytest.mark.parametrize("is_sealed", [False, True])
def test_show_prints_what_a_delta_channel_is_rebuilt_from(store, keys, key_file, is_sealed):
    stock = chat(store.saver())
    converse(graph := protect(stock, keys=keys) if is_sealed else stock, 5)
    show = "show", store.location, "--thread", "t", "--keys", key_file
    for state in list(graph.get_state_history(thread()))[::2]:
        at = state.config["configurable"]["checkpoint_id"]
        out = succeeds(*show, "--checkpoint", at, "--last", 2).partition("Write to")[0]
        assert [
            line.split("'")[1] for line in out.splitlines() if "'entry" in line
        ] == state.values["log"]
        listed = out.partition("\n\n")[0].splitlines()[1:]
        assert len(listed) <= 2
        assert listed[-1].startswith(f"* {at}  {state.created_at[:10]} {state.created_at[11:19]}")
    assert succeeds(*show, "--last", 1).splitlines()[1].endswith("loop: ask, reply")


@EVERY
def test_show_names_the_nodes_that_were_sent_to(store):
    builder = StateGraph(Order).add_node("work", lambda item: {"items": [item]})
    builder.add_conditional_edges(START, lambda _: [Send("work", "x"), Send("work", "y")])
    builder.compile(store.saver()).invoke({"card": "c"}, thread())
    assert "step 1, loop: work\n" in succeeds("show", store.location, "--thread", "t")


def test_show_blocks_nothing_without_a_list_to_go_by(store, tmp_path):
    say(protect(chat(store.saver()), allow=[Pet]), Pet(name="Rex"))
    show = "show", store.location, "--thread", "t"
    assert "round_trips:Pet\n" in succeeds(*show)
    (empty := tmp_path / "allow.txt").touch()
    assert "round_trips:Pet [BLOCKED]" in sealpoint(*show, "--allow-file", empty).out
