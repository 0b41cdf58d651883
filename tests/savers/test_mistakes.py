"""A caller's mistake, an outage or a wrapper's fault is never called damage to the store."""

import inspect
import sqlite3
from uuid import uuid4

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore

from sealpoint import ConfigError, CorruptDataError, TamperError, TenantKeys, protect

from tests.support.graphs import pausing
from tests.support.own_savers import Forwarding
from tests.support.stores import thread

DAMAGE = (TamperError, CorruptDataError)
every_store = pytest.mark.stores(
    "memory", "sqlite", "sqlite-async", "postgres", "postgres-async", "mongodb"
)
BAD_CONFIGS = [
    {},
    {"thread_id": "mine"},
    {"configurable": {}},
    {"configurable": None},
    {"configurable": {"checkpoint_ns": ""}},
    {"configurable": {"thread": "mine"}},
    "mine",
    thread(None),
    thread(["mine"]),
    thread({"$ne": ""}),
    thread("\ud800"),
    thread("a\0b"),
    thread("mine", checkpoint_ns=5),
    thread("mine", checkpoint_id={"$ne": ""}),
    thread("mine", checkpoint_id=[1]),
]
BAD_QUERIES = [
    *({"filter": {key: 1}} for key in ("user name", "$where", "a'b", "", "a..b", "\ud800", 1)),
    *({"filter": {"step": value}} for value in (object(), float("nan"), 2**70, {"$gt": 0}, b"x")),
    *({"filter": {"source": value}} for value in ("\0", "\ud800", [object()], {1: 2})),
    *({"before": before} for before in ("id", {}, {"configurable": {}}, thread(checkpoint_id=5))),
    *({"before": thread(checkpoint_id=before)} for before in ("", uuid4())),
    *({"limit": limit} for limit in ("1", 1.5, -1, 2**70)),
    {"filter": ["step"]},
]


@pytest.fixture(params=["keyless", "sealed"])
def options(request, keys):
    return {"keys": keys, "witness": InMemoryStore()} if request.param == "sealed" else {}


@pytest.fixture
def call(store, options):
    """Calls a method of a protected saver that has two threads. Returns any error."""
    graph = protect(pausing(store.saver()), **options)

    async def finished(result):
        return await result if inspect.isawaitable(result) else [row async for row in result]

    def call(name, *args, of=graph.checkpointer, **kwargs):
        try:
            if store.is_async:
                return store.wait(finished(getattr(of, f"a{name}")(*args, **kwargs)))
            result = getattr(of, name)(*args, **kwargs)
            return list(result) if name == "list" else result
        except Exception as error:
            return error

    for name in ("mine", "theirs"):
        assert call("invoke", {"value": 1}, thread(name), of=graph) == {"value": 1}
    return call


def threads_in(rows):
    return {row.config["configurable"]["thread_id"] for row in rows}


@every_store
def test_a_bad_config_is_no_damage_and_lists_no_other_thread(call):
    assert threads_in(call("list", None)) == {"mine", "theirs"}
    row = call("get_tuple", thread("mine"))
    for config in BAD_CONFIGS:
        listed = call("list", config)
        assert isinstance(listed, Exception) or threads_in(listed) <= {"mine"}, config
        outcomes = [
            listed,
            call("get_tuple", config),
            call("get_delta_channel_history", config=config, channels=["value"]),
            call("put_writes", config, [("value", 1)], "task"),
        ]
        assert not [each for each in outcomes if isinstance(each, DAMAGE)], config
    assert call("get_tuple", thread("mine")).checkpoint == row.checkpoint


@every_store
def test_a_bad_query_is_no_damage(call, caplog):
    for query in BAD_QUERIES:
        for config in (None, thread("mine")):
            assert not isinstance(call("list", config, **query), DAMAGE), (config, query)
    assert not {getattr(each, "kind", "") for each in caplog.records} & {d.__name__ for d in DAMAGE}
    for channels in "value", ["\ud800"]:
        bad = call("get_delta_channel_history", config=thread("mine"), channels=channels)
        assert isinstance(bad, ConfigError)


@every_store
def test_a_checkpoint_that_would_not_load_is_not_stored(call):
    row = call("get_tuple", thread("mine"))
    newer = row.checkpoint | {"id": "z"}
    partial = [{k: v for k, v in newer.items() if k != gone} for gone in ("v", "versions_seen")]
    for checkpoint in [*partial, newer | {"v": "4"}, None]:
        assert isinstance(call("put", row.config, checkpoint, row.metadata, {}), ConfigError)
    assert call("get_tuple", thread("mine")).checkpoint == row.checkpoint


def test_a_tenant_lists_its_threads_without_naming_one(keys):
    tenants = TenantKeys(keys, InMemoryStore(), lambda config: config["configurable"].get("org"))
    graph = protect(pausing(sqlite()), keys=tenants)
    for name in ("mine", "theirs"):
        graph.invoke({}, thread(name, org=name))
    assert threads_in(graph.checkpointer.list({"configurable": {"org": "mine"}})) == {"mine"}
    with pytest.raises(ConfigError, match=r"list\(None\)"):
        list(graph.checkpointer.list(thread(None, org="mine")))


def sqlite(cls=SqliteSaver):
    return cls(sqlite3.connect(":memory:", check_same_thread=False))


class Faulty:
    def get_tuple(self, config):
        row = super().get_tuple(config)
        return row and {}["its own fault"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: type("Wrapper", (Faulty, Forwarding), {})(sqlite()),
        lambda: sqlite(type("Subclass", (Faulty, SqliteSaver), {})),
    ],
    ids=["wrapper", "subclass"],
)
def test_the_applications_own_fault_is_no_damage_and_damage_under_it_still_is(make, options):
    graph = protect(pausing(saver := make()), **options)
    graph.invoke({}, thread())
    with pytest.raises(ConfigError if options else KeyError, match=r"KeyError|its own fault"):
        graph.get_state(thread())
    getattr(saver, "inner", saver).conn.execute("UPDATE checkpoints SET metadata = 'not JSON'")
    with pytest.raises(DAMAGE):
        graph.get_state(thread())


@pytest.mark.stores("sqlite-async")
def test_a_closed_connection_is_no_damage(call, store, options):
    graph = protect(pausing(saver := store.saver()), **options)
    assert call("get_tuple", thread("mine"), of=graph.checkpointer)
    store.wait(saver.conn.close())
    for name in ("get_tuple", "list"):
        assert type(call(name, thread("mine"), of=graph.checkpointer)) is ValueError
