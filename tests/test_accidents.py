"""Honest mishaps raise no alarm or, where rows are really gone, one that `repair` ends."""

import asyncio
import contextlib
import operator
import threading
from datetime import datetime
from typing import Annotated, TypedDict

import pymongo
import pytest
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from sealpoint import TamperError, protect, verify

from tests.support import servers
from tests.support.chat import chat, converse, history, say
from tests.support.chats import idle
from tests.support.cli import EVERY, succeeds
from tests.support.keys import eventually
from tests.support.releases import DeltaChannel
from tests.support.shop import extend
from tests.support.stores import thread
from tests.support.upkeep import notebook, write


class Notes(TypedDict):
    notes: Annotated[list[int], operator.add]


class Account(TypedDict):
    profile: dict


class DeltaNotes(TypedDict):
    notes: Annotated[list[int], DeltaChannel(extend)]


@pytest.fixture
def key_file(tmp_path, keys):
    keys.save(path := tmp_path / "keys.json")
    return path


@pytest.fixture
def refused_until_repaired(store, keys, key_file, tmp_path):
    def check(action):
        with pytest.raises(TamperError, match=r"a prune, a deletion, a TTL.*sealpoint repair"):
            action()
        where = store.location, "--thread", "t", "--keys", key_file
        succeeds("repair", *where, "--removed", tmp_path / "removed.jsonl")
        result = action()
        assert verify(store.location, keys).clean
        return result

    return check


def during_a_run(saver, keys, state, given, meanwhile):
    """A graph on whose thread `meanwhile(graph)` ran while another worker was inside its node."""

    def worker(node):
        builder = StateGraph(state).add_node("reply", node).add_edge(START, "reply")
        return protect(builder.compile(saver), keys=keys)

    def reply(_):
        # In a thread of its own, or it would be taken for a subgraph.
        (other_thread := threading.Thread(target=meanwhile, args=[other])).start()
        other_thread.join()

    other = worker(lambda _: None)
    worker(reply).invoke(given, thread(), durability="sync")
    return other


@pytest.mark.stores("postgres")
def test_a_second_message_ends_first_and_prunes(store, keys):
    def second(graph):
        graph.invoke({"profile": {"v": 2}}, thread())
        graph.checkpointer.prune(["t"])

    graph = during_a_run(store.saver(), keys, Account, {"profile": {"v": 1}}, second)
    # The run that ends last has stored its value again, in place of the row that was pruned.
    assert graph.get_state(thread()).values == {"profile": {"v": 1}}
    assert verify(store.location, keys).clean
    assert graph.invoke({"profile": {"v": 3}}, thread()) == {"profile": {"v": 3}}


@EVERY
def test_a_chat_is_deleted_while_it_answers(store, keys):
    saver = store.saver()
    with pytest.raises(TamperError, match="goes on from is gone"):
        during_a_run(saver, keys, DeltaNotes, {"notes": [1]}, lambda _: saver.delete_thread("t"))
    graph = protect(idle(saver, DeltaNotes), keys=keys)
    assert graph.invoke({"notes": [2]}, thread()) == {"notes": [2]}


def clean_up(store, keep):
    """As a host's job does, by SQL."""
    rows = store.rows("checkpoints")[-keep:]
    kept = {row["checkpoint_id"] for row in rows}
    store.replace_rows("checkpoints", rows)
    store.replace_rows("writes", [r for r in store.rows("writes") if r["checkpoint_id"] in kept])


@EVERY
def test_a_clean_up_job_that_spares_the_last_snapshot(store, keys, key_file, tmp_path):
    converse(graph := protect(chat(store.saver()), keys=keys), 4)
    before = graph.get_state(thread()).values
    clean_up(store, keep=6)
    graph = protect(chat(store.saver()), keys=keys)
    assert graph.get_state(thread()).values == before
    out = succeeds("repair", store.location, "--keys", key_file, "--removed", tmp_path / "removed")
    assert "Its newest state is unchanged" in out
    assert history(graph)[0][0] == before


@EVERY
def test_a_clean_up_job_under_a_delta_channel(store, keys, refused_until_repaired):
    converse(protect(chat(store.saver()), keys=keys), 2)
    clean_up(store, keep=1)
    graph = protect(chat(store.saver()), keys=keys)
    assert refused_until_repaired(lambda: graph.get_state(thread())).values == {}


@pytest.mark.stores("sqlite", "mongodb")
def test_a_clean_up_job_under_a_compact_thread(store, keys, refused_until_repaired):
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 2)
    clean_up(store, keep=1)
    assert refused_until_repaired(lambda: graph.get_state(thread())).values == {}


@pytest.mark.stores("mongodb")
def test_a_ttl_under_a_delta_channel(store, keys, mongodb_client, refused_until_repaired):
    def worker():
        saver = MongoDBSaver(mongodb_client, store.location.rpartition("/")[2], ttl=3600)
        return saver, protect(chat(saver), keys=keys)

    saver, graph = worker()
    converse(graph, 1)
    early = {"checkpoint_id": {"$lte": store.rows("checkpoints")[-1]["checkpoint_id"]}}
    say(graph, "later")
    for collection in saver.writes_collection, saver.checkpoint_collection:
        collection.update_many(early, {"$set": {"created_at": datetime(2020, 1, 1)}})
    mongodb_client.admin.command("setParameter", 1, ttlMonitorSleepSecs=1)
    eventually(lambda: len(store.rows("checkpoints")) == 2)
    assert refused_until_repaired(lambda: worker()[1].get_state(thread())).values == {}


@pytest.mark.stores("postgres")
@pytest.mark.filterwarnings("ignore")
def test_a_worker_shuts_down_while_a_pipeline_saves(store, keys):
    def graph_on(saver, fetched=None):
        async def fetch(_):
            if fetched:
                await asyncio.sleep(0.04)
                fetched.set()
            return {"a": "A", "b": "B"}

        async def finish(_):
            await asyncio.sleep(60 if fetched else 0)

        builder = StateGraph(TypedDict("State", {"a": str, "b": str})).add_sequence([fetch, finish])
        return protect(builder.add_edge(START, "fetch").compile(saver), keys=keys)

    async def cut_short(ticks):
        async with AsyncPostgresSaver.from_conn_string(store.location, pipeline=True) as saver:
            fetched = asyncio.Event()
            run = graph_on(saver, fetched).ainvoke({"a": ""}, thread(str(ticks)))
            _running = asyncio.create_task(run)  # noqa: RUF006
            await fetched.wait()
            for _ in range(ticks):
                await asyncio.sleep(0)

    async def carry_on(ticks):
        async with AsyncPostgresSaver.from_conn_string(store.location) as saver:
            graph, config = graph_on(saver), thread(str(ticks))
            assert [state async for state in graph.aget_state_history(config)]
            assert await graph.ainvoke({"a": ""}, config) == {"a": "A", "b": "B"}

    for ticks in range(4, 20):
        with contextlib.suppress(Exception):
            asyncio.run(cut_short(ticks))
        asyncio.run(carry_on(ticks))
    assert verify(store.location, keys).clean


def fanning(saver, keys, width):
    """`plan` stores its Sends in one call, while `ask` keeps the thread at that step."""
    builder = StateGraph(Notes).add_node("plan", lambda _: None)
    builder.add_node("work", lambda n: {"notes": [n]})
    builder.add_node("ask", lambda _: interrupt("?") and None)
    builder.add_conditional_edges("plan", lambda _: [Send("work", n) for n in range(width)])
    return protect(builder.add_edge(START, "plan").add_edge(START, "ask").compile(saver), keys=keys)


@pytest.mark.stores("mongodb")
def test_mongodb_has_stored_part_of_a_tasks_writes(store, keys):
    fanning(saver := store.saver(), keys, 5).invoke({"notes": []}, thread())
    assert saver.writes_collection.delete_many({"idx": {"$gte": 3}}).deleted_count == 2
    graph = fanning(store.saver(), keys, 5)
    assert history(graph)
    assert verify(store.location, keys).clean
    assert graph.invoke(Command(resume=True), thread()) == {"notes": [0, 1, 2, 3, 4]}


def sends_in(saver, name):
    return saver.writes_collection.count_documents({"thread_id": name, "channel": "__pregel_tasks"})


def begin_and_catch_midway(saver, keys, name, width, action):
    """Calls `action` each time that the Sends are seen in part, until it returns True."""

    def run():
        with contextlib.suppress(pymongo.errors.PyMongoError):
            fanning(saver, keys, width).invoke({"notes": []}, thread(name))

    (worker := threading.Thread(target=run)).start()
    caught = False
    try:
        while worker.is_alive():
            if 0 < sends_in(saver, name) < width and (caught := True) and action():
                break
    finally:
        worker.join()
    return caught


@pytest.mark.stores("mongodb")
def test_readers_poll_mongodb_during_a_wide_fan_out(store, keys):
    saver, reader = store.saver(), fanning(store.saver(), keys, 1000)

    def poll(name):
        assert reader.get_state(thread(name)).values == {"notes": []}
        assert history(reader, name)

    assert any(
        begin_and_catch_midway(saver, keys, name, 1000, lambda name=name: poll(name))
        for name in map(str, range(50))
    )
    assert verify(store.location, keys).clean


@pytest.mark.integration
@pytest.mark.skipif(not servers.find_mongod(), reason=servers.GET_MONGODB)
def test_mongod_is_killed_during_a_wide_fan_out(keys, tmp_path):
    port, width = servers.free_port(), 1000
    command = [servers.find_mongod(), "--dbpath", tmp_path, "--port", str(port), "--nounixsocket"]
    command += ["--bind_ip", "127.0.0.1", "--wiredTigerCacheSizeGB", "0.25"]
    url = f"mongodb://127.0.0.1:{port}/app?serverSelectionTimeoutMS=1000"

    def kill():
        with pymongo.MongoClient(url) as flushing:  # So that the part survives.
            flushing.app.other.with_options(write_concern=pymongo.WriteConcern(j=True)).insert_one(
                {}
            )
        server.kill()
        return True

    # The kill has to land inside one call, which may take several tries.
    for name in map(str, range(20)):
        with servers.listening(command, port) as server, pymongo.MongoClient(url) as client:
            begin_and_catch_midway(MongoDBSaver(client, "app"), keys, name, width, kill)
        with servers.listening(command, port), pymongo.MongoClient(url) as client:
            if 0 < sends_in(saver := MongoDBSaver(client, "app"), name) < width:
                graph = fanning(saver, keys, 3)
                assert history(graph, name)
                assert verify(url, keys).clean
                assert graph.invoke(Command(resume=True), thread(name)) == {"notes": [0, 1, 2]}
                return
    pytest.fail("No kill landed inside the call.")
