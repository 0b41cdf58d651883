"""Running a sealed store: listing, one bad row, logs, a rolling deploy, and trusting the seal."""

import dataclasses
import logging
import random
import sqlite3
import warnings
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    SealedSaver,
    SealpointError,
    TamperError,
    UnlistedTypeWarning,
    protect,
)
from sealpoint.seal import gate

from tests.support import cli
from tests.support.chats import idle, message, talk
from tests.support.counting import count_calls
from tests.support.graphs import Canary, pausing
from tests.support.shop import pause, shop
from tests.support.stores import thread

DATABASES = ("sqlite", "postgres", "mongodb")


def listed(store, saver, config=None, **query):
    async def collect():
        return [row async for row in saver.alist(config, **query)]

    rows = store.wait(collect()) if store.is_async else saver.list(config, **query)
    return [
        tuple(row.config["configurable"][k] for k in ("thread_id", "checkpoint_id")) for row in rows
    ]


@pytest.mark.stores("memory", *DATABASES, "sqlite-async", "postgres-async")
def test_paging_loses_and_repeats_nothing_when_threads_share_ids(store, keys):
    saver, ids = SealedSaver(store.saver(), keys), [f"{n:03}" for n in range(12)]
    for name in map(str, range(11)):
        for checkpoint_id in ids:
            checkpoint = empty_checkpoint() | {"id": checkpoint_id}
            saver.put(thread(name, checkpoint_ns=""), checkpoint, {"user": int(name) % 2}, {})
    everything = sorted((str(name), each) for name in range(11) for each in ids)
    assert sorted(listed(store, saver)) == everything
    assert sorted(listed(store, saver, filter={"user": 1})) == [
        e for e in everything if int(e[0]) % 2
    ]
    assert len(set(listed(store, saver, filter={"user": 1}, limit=41))) == 41
    before = thread("3", checkpoint_id="010")
    assert listed(store, saver, thread("3"), before=before) == [("3", each) for each in ids[9::-1]]
    assert listed(store, saver, thread("3", checkpoint_id="004")) == [("3", "004")]


@pytest.mark.stores("memory", *DATABASES)
def test_listing_opens_only_the_rows_that_it_needs(store, keys, monkeypatch):
    graph = protect(idle(store.saver()), keys=keys)
    talk(graph, 60, user="ann")
    opened = count_calls(monkeypatch, gate, "verify")
    assert len(list(graph.checkpointer.list(thread(), filter={"user": "ann"}, limit=1))) == 1
    assert next(graph.checkpointer.list(None))
    assert len(opened) == 2


def damage(store, row, what):
    if what == "metadata":
        row["metadata"] = {"Sqlite": b"{", "Postgres": 1}.get(type(store).__name__, "x")
    elif isinstance(row["checkpoint"], dict):
        row["checkpoint"] = [] if what == "shape" else row["checkpoint"] | {"channel_versions": 1}
    else:
        row["checkpoint"] = b"\x01" if what == "shape" else row["checkpoint"][:-1]


@pytest.mark.stores(*DATABASES, "sqlite-async", "postgres-async")
@pytest.mark.parametrize("what", ["content", "shape", "metadata"])
@pytest.mark.parametrize("sealed", [False, True], ids=["plain", "sealed"])
def test_a_bad_row_fails_only_calls_that_need_its_thread(store, keys, caplog, what, sealed):
    graph = protect(idle(store.saver()), keys=keys if sealed else None)
    for name in "abc":
        talk(graph, 3, name, user="ann")
    rows = store.rows("checkpoints")
    damage(store, bad := rows[4], what)
    store.replace_rows("checkpoints", rows)
    valid = sorted((row["thread_id"], row["checkpoint_id"]) for row in rows if row is not bad)
    for query in {}, {"filter": {"source": "update", "user": "ann"}}, {"limit": 8}:
        caplog.clear()
        assert sorted(listed(store, graph.checkpointer, **query)) == valid
        is_filtered_out = what == "metadata" and "filter" in query
        logged = [(log.thread_id, log.checkpoint_id) for log in caplog.records]
        assert logged == [("b", bad["checkpoint_id"])] or (is_filtered_out and not logged)
    with pytest.raises(SealpointError, match="thread 'b'"):
        listed(store, graph.checkpointer, thread("b"))
    assert len(listed(store, graph.checkpointer, thread("a"))) == 3


@pytest.mark.parametrize("sealed", [False, True], ids=["plain", "sealed"])
def test_a_refusal_logs_one_record_with_its_location_and_no_value(store, keys, caplog, sealed):
    options = {"keys": keys} if sealed else {}
    protect(pausing(store.saver()), allow=[Canary], **options).invoke(
        {"value": Canary("hush")}, thread("order-17")
    )
    with pytest.raises(BlockedTypeError) as caught:
        protect(pausing(store.saver()), **options).invoke(None, thread("order-17"))
    (log,) = caplog.records
    assert (log.name, log.levelno, log.kind) == ("sealpoint", logging.ERROR, "BlockedTypeError")
    assert (log.thread_id, log.channel) == ("order-17", "value")
    assert (
        log.checkpoint_id
        == caught.value.checkpoint_id
        == store.rows("checkpoints")[-1]["checkpoint_id"]
    )
    assert "hush" not in repr(vars(log))


@pytest.mark.stores("memory", *DATABASES)
@pytest.mark.parametrize(
    "mistake",
    [
        lambda saver: saver.get_tuple({"configurable": {}}),
        lambda saver: saver.get_tuple({}),
        lambda saver: list(saver.list(thread(), before={"checkpoint_id": "1"})),
        lambda saver: list(saver.list(thread(), limit="ten")),
        lambda saver: list(saver.list(thread(), filter=["step"])),
        lambda saver: list(saver.list(thread(), filter={1: 2})),
    ],
)
def test_a_callers_mistake_is_no_alarm(store, keys, mistake):
    talk(graph := protect(idle(store.saver()), keys=keys), 1)
    with pytest.raises(ConfigError):
        mistake(graph.checkpointer)


@pytest.mark.stores("memory", *DATABASES)
def test_an_odd_filter_is_no_alarm(store, keys):
    graph = protect(idle(store.saver()), keys=keys, searchable=["tags", "a b", "$x"])
    graph.update_state(thread() | {"metadata": {"tags": "[]"}}, {"files": {}}, as_node="n")
    for wanted in {"parents": "{}"}, {"step": "0"}, {"step": object()}, {"a b": 1}, {"$x": 1}:
        for config in None, thread():
            assert list(graph.checkpointer.list(config, filter=wanted)) == []


def test_a_subclass_that_needs_more_of_the_config_gets_it_and_its_errors_stay_its_own(keys):
    tenant = "acme-ltd"  # Four letters alone turn up in base64 by chance.

    class Routed(InMemorySaver):
        def get_tuple(self, config):
            assert config["configurable"]["tenant"] == tenant
            return super().get_tuple(config)

        def put(self, config, *arguments):
            assert config["configurable"].get("tenant") == tenant
            return super().put(config, *arguments)

    graph = protect(idle(saver := Routed()), keys=keys, compact=True)
    assert (
        talk(graph, 9, tenant=tenant) == graph.get_state(thread(tenant=tenant)).values["messages"]
    )
    assert tenant not in repr(saver.storage)
    with pytest.raises(KeyError, match="tenant"):
        graph.get_state(thread())


def test_a_store_cannot_answer_with_another_threads_rows(store, keys):
    graph = protect(idle(saver := store.saver()), keys=keys)
    talk(graph, 1, "bob")
    (schema,) = saver.conn.execute(
        "SELECT sql FROM sqlite_master WHERE name = 'checkpoints'"
    ).fetchone()
    schema = schema.replace("thread_id TEXT", "thread_id TEXT COLLATE NOCASE", 1)
    refill = "INSERT INTO checkpoints SELECT * FROM old"
    saver.conn.executescript(f"ALTER TABLE checkpoints RENAME TO old; {schema}; {refill}")
    before, config = store.snapshot(), thread("BOB")
    for call in graph.get_state, graph.get_state_history, graph.checkpointer.list:
        with pytest.raises(TamperError):
            list(call(config))
    with pytest.raises(TamperError):
        graph.invoke({"files": {}}, config)
    assert store.snapshot() == before


def test_a_closed_connection_is_not_called_tampering(store, keys):
    graph = protect(idle(saver := store.saver()), keys=keys)
    talk(graph, 1)
    saver.conn.close()
    with pytest.raises(sqlite3.ProgrammingError):
        graph.get_state(thread())


@pytest.mark.stores("postgres")
def test_value_rows_cannot_be_swapped_when_the_application_seeds_random(store, keys):
    graph, runs = protect(idle(store.saver()), keys=keys), []
    for answer in "yes", "no":
        store.saver().delete_thread("t")
        random.seed(0)
        graph.invoke({"messages": [answer]}, thread())
        runs.append([row for row in store.rows("values") if row["channel"] == "messages"])
    random.seed()
    store.db.execute(
        "UPDATE checkpoint_blobs SET blob = %s WHERE channel = 'messages'", [runs[0][0]["blob"]]
    )
    with pytest.raises(TamperError):
        graph.get_state(thread())


@pytest.mark.stores("postgres")
def test_long_text_gets_a_row_of_its_own_and_dropped_metadata_is_dropped(store, keys):
    graph = protect(pausing(store.saver()), keys=keys)
    graph.invoke({"value": "x" * 100_000}, thread())
    graph.update_state(thread(), {"other": 1})
    assert max(len(str(row["checkpoint"])) for row in store.rows("checkpoints")) < 5000
    assert [row["channel"] for row in store.rows("values")].count("value") == 1
    assert graph.get_state(thread()).values == {"value": "x" * 100_000, "other": 1}
    metadata = {"step": 1, "writes": {"n": [HumanMessage("hi")]}}
    where = graph.checkpointer.put(thread("m", checkpoint_ns=""), empty_checkpoint(), metadata, {})
    assert graph.checkpointer.get_tuple(where).metadata == {"step": 1}


class Mixed(TypedDict, total=False):
    messages: list
    files: dict
    text: str
    n: int


PHASES = [
    None,
    {},
    {"seal_writes": False},
    {"accept_unsealed": True},
    {"accept_unsealed": True, "compact": True},
]


@pytest.mark.stores("memory", *DATABASES)
@pytest.mark.parametrize("pair", [(0, 2), (1, 2), (2, 3), (2, 4)], ids=str)
def test_a_thread_passes_back_and_forth_between_neighbouring_phases(store, keys, pair, tmp_path):
    def worker(phase, graph):
        options = PHASES[phase]
        return (
            graph if options is None else protect(graph, keys=keys if options else None, **options)
        )

    workers, rng, expected = (
        [worker(p, idle(store.saver(), Mixed)) for p in pair],
        random.Random(2),
        {},
    )
    for n in range(24):
        values = {"messages": list(map(message, range(n))), "files": {"n": n}, "n": n}
        values["text"] = str(n) * rng.choice([1, 5000])
        update = {name: values[name] for name in rng.sample(sorted(values), 1 if n else 4)}
        expected |= update
        rng.choice(workers).invoke(update, thread())
        assert [each.get_state(thread()).values for each in workers] == [expected] * 2
    shops = [worker(phase, shop(store.saver())) for phase in pair]
    for name, (first, second) in zip("ab", (shops, shops[::-1]), strict=True):
        pause(first, name)
        assert second.invoke(Command(resume=True), thread(name))["ledger"] == ["ledger-entry", "2"]
        assert first.get_state(thread(name)).values == second.get_state(thread(name)).values
    if hasattr(store, "location"):
        keys.save(key_file := tmp_path / "keys.json")
        cli.succeeds("seal", store.location, "--keys", key_file)
        assert protect(idle(store.saver(), Mixed), keys=keys).get_state(thread()).values == expected


@dataclasses.dataclass
class Summary:
    text: str


@pytest.mark.stores("memory", *DATABASES)
@pytest.mark.parametrize("compact", [False, True])
def test_trust_sealed_covers_what_the_application_wrote_under_it(store, keys, compact):
    value = [Summary("so far " * 50)]
    trusting = protect(pausing(store.saver()), keys=keys, trust_sealed=True, compact=compact)
    trusting.invoke({"value": value}, thread())
    trusting.update_state(thread(), {"other": 1})
    assert trusting.invoke(None, thread()) == {"value": value, "other": 1}
    with pytest.raises(BlockedTypeError):
        protect(pausing(store.saver()), keys=keys).get_state(thread())


@pytest.mark.parametrize(
    "writer",
    [
        {},
        {"trust_sealed": True, "mode": "report"},
        {"trust_sealed": True, "seal_writes": False},
        None,
    ],
    ids=["older rows", "report mode", "plain rows", "sealed by the command"],
)
def test_trust_sealed_covers_nothing_else(store, keys, writer, tmp_path):
    graph = pausing(store.saver())
    with warnings.catch_warnings(action="ignore", category=UnlistedTypeWarning):
        (graph if writer is None else protect(graph, keys=keys, **writer)).invoke(
            {"value": Canary()}, thread()
        )
    if writer is None:
        keys.save(tmp_path / "keys.json")
        cli.succeeds("seal", store.location, "--keys", tmp_path / "keys.json")
    Canary.built.clear()
    with pytest.raises(BlockedTypeError):
        protect(graph, keys=keys, trust_sealed=True, accept_unsealed=True).get_state(thread())
    assert not Canary.built


@pytest.mark.parametrize(
    "options",
    [{"compact": True}, {"trust_sealed": True}, {"seal_writes": False}, {"witness": "store"}],
    ids=str,
)
def test_options_of_the_seal_need_keys(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        protect(pausing(InMemorySaver()), **options)
