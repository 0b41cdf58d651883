"""`scan` is clean only if a load succeeds, but for what only the application's code can refuse."""

import collections
import copy
import dataclasses
import datetime as dt
import enum
import itertools
import json
import random
import re
import sqlite3
import uuid
from contextlib import suppress
from typing import Any

import msgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.checkpoint.sqlite import SqliteSaver

import sealpoint
from sealpoint import Codec, JsonPlusSerializer, RestoreError, SealpointError
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor

from tests.support.graphs import Canary, ext, packed, pausing, strict
from tests.support.stores import Sqlite, thread
from tests.support.values import CLASSES, cases

pytestmark = pytest.mark.filterwarnings("ignore")


@dataclasses.dataclass
class Order:
    n: Any


class Text(str):
    pass


class Lenient(enum.Enum):
    ONE = 1

    @classmethod
    def _missing_(cls, value):
        Canary()


def text(value):
    return ext(0, "builtins", "str", value)


def defaultdict_of(factory):
    return ext(3, "collections", "defaultdict", {}, "sealpoint", {"factory": factory})


UNLOADABLE = {
    "long pattern": ext(1, "re", "compile", ["a" * 20_000, 32]),
    "broken pattern": ext(1, "re", "compile", ["(", 32]),
    "uuid": ext(0, "uuid", "UUID", "not hex"),
    "uuid of a subclass's text": ext(
        0, "uuid", "UUID", ext(3, __name__, "Text", "0" * 32, "sealpoint", None, {})
    ),
    "date": ext(1, "datetime", "date", [2024, 13, 1]),
    "datetime": ext(3, "datetime", "datetime", "tomorrow", "fromisoformat"),
    "zone with a path": ext(0, "zoneinfo", "ZoneInfo", "../x"),
    "zone that is not there": ext(0, "zoneinfo", "ZoneInfo", "Mars/Olympus"),
    "factory in a nested record": defaultdict_of([text(Canary.__module__), text("Canary")]),
    "factory in a nested list": defaultdict_of(ext(0, "builtins", "list", ["os", "getcwd"])),
    "message": ext(5, AIMessage.__module__, "AIMessage", {"content": 5}),
    "unhashable member": ext(0, "builtins", "set", [ext(2, __name__, "Order", {"n": 1})]),
    "fields that are no dict": ext(2, __name__, "Order", ext(0, "builtins", "tuple", [1])),
}


@pytest.fixture
def saver(tmp_path):
    made = SqliteSaver(sqlite3.connect(tmp_path / "db", check_same_thread=False))
    made.path = tmp_path / "db"
    yield made
    made.conn.close()


@pytest.mark.parametrize("name", UNLOADABLE)
@pytest.mark.parametrize("inside", [lambda it: it, lambda it: ext(2, __name__, "Order", {"n": it})])
def test_a_row_that_does_not_load_is_a_finding(name, inside, saver):
    graph = sealpoint.protect(pausing(saver), allow=[Order, Text])
    graph.invoke({"value": Order(uuid.uuid4())}, thread())
    assert sealpoint.scan(saver.path, graph=graph).clean
    with saver.conn:
        saver.conn.execute("UPDATE writes SET value = ?", packed(inside(UNLOADABLE[name]))[1:])
    with pytest.raises(SealpointError):
        list(graph.get_state_history(thread()))
    assert not sealpoint.scan(saver.path, graph=graph).clean


def test_the_graphs_own_limits_count(saver):
    pausing(saver).invoke({"value": re.compile("a" * 20_000)}, thread())
    graph = sealpoint.protect(pausing(saver), limits=sealpoint.Limits(max_pattern_length=30_000))
    assert graph.get_state(thread()).values
    assert sealpoint.scan(saver.path, graph=graph).clean
    assert not sealpoint.scan(saver.path).clean


@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("reader", ["no keys", "keys", "keys, and plain rows too"])
def test_a_store_is_clean_only_under_a_graph_that_reads_it(is_sealed, reader, saver, keys):
    options = {"no keys": {}, "keys": {"keys": keys}}
    options["keys, and plain rows too"] = {"keys": keys, "accept_unsealed": True}
    writer = sealpoint.protect(pausing(saver), **options["keys" if is_sealed else "no keys"])
    writer.invoke({"value": 1}, thread())
    graph, loads = sealpoint.protect(pausing(saver), **options[reader]), False
    with suppress(SealpointError):
        loads = graph.get_state(thread()).values == {"value": 1}
    assert loads == (reader != ("no keys" if is_sealed else "keys"))
    assert sealpoint.scan(saver.path, graph=graph, keys=keys).clean == loads
    assert sealpoint.scan(graph, keys=keys).clean == loads


def test_none_of_the_applications_code_runs():
    codecs = (Codec(Order, lambda order: order.n, Canary),)
    settings = Settings(
        allowed=frozenset({Canary, Lenient}), codecs=codecs, upgrades={Lenient: Canary}
    )
    serde = JsonPlusSerializer.from_settings(settings)
    rows = [
        serde.dumps_typed([Canary(), AIMessage("", additional_kwargs={"a": Canary()}), Order(1)]),
        Stock().dumps_typed([Canary(), Order(1)]),
        packed(ext(0, __name__, "Lenient", 2)),
    ]
    Canary.built.clear()
    assert all(Surveyor(settings).survey(*row).is_clean for row in rows)
    assert not Canary.built


def test_a_record_that_has_passed_as_a_value_is_tried_again_as_a_key():
    surveyor, items = (
        Surveyor(Settings()),
        msgpack.ExtType(0, msgpack.packb(["builtins", "set", []])),
    )
    assert surveyor.survey("msgpack", msgpack.packb([items])).is_clean
    as_key = "msgpack", b"\x81" + msgpack.packb(items) + b"\x01"
    with pytest.raises(SealpointError):
        strict().loads_typed(as_key)
    assert not surveyor.survey(*as_key).is_clean


def test_a_checkpoints_table_may_be_a_record(saver):
    graph = sealpoint.protect(pausing(saver))
    checkpoint = {**empty_checkpoint(), "versions_seen": collections.defaultdict(dict)}
    graph.checkpointer.put(
        {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, checkpoint, {}, {}
    )
    assert graph.checkpointer.get(thread()) == checkpoint
    assert sealpoint.scan(saver.path).clean


@pytest.mark.parametrize(
    "limits", [{"max_depth": 12}, {"max_depth": 2100}, {"max_record_depth": 2}]
)
def test_a_record_that_has_passed_is_tried_again_where_it_is_deeper(limits):
    serde = strict(limits=sealpoint.Limits(**limits))
    surveyor, outcomes = Surveyor(serde.settings), set()
    for records, depth in itertools.product((1, 2, 3), (0, 8, 1000)):
        data = b"\xc0"
        for _ in range(records):
            content = b"\x93\xa8builtins\xa5tuple" + b"\x91" * (depth + 1) + data
            data = msgpack.packb(msgpack.ExtType(0, content))
        for stored in ("msgpack", data), ("msgpack", b"\x91" * depth + data):
            loads = False
            with suppress(sealpoint.LimitError):
                loads = bool(serde.loads_typed(stored))
            assert surveyor.survey(*stored).is_clean == loads
            outcomes.add(loads)
    assert outcomes == {True, False}


def test_an_old_json_row_is_tried_too():
    envelope = {"lc": 2, "type": "constructor", "id": ["datetime", "date"], "args": [2024, 1, 31]}
    assert Surveyor(Settings()).survey("json", json.dumps(envelope).encode()).is_clean
    envelope["args"][1] = 2
    assert not Surveyor(Settings()).survey("json", json.dumps(envelope).encode()).is_clean


@dataclasses.dataclass
class Record:
    code: int
    content: Any


def opened(data):
    """Stored bytes as a tree that can be edited anywhere, inside records too."""
    return msgpack.unpackb(
        data, ext_hook=lambda code, inner: Record(code, opened(inner)), strict_map_key=False
    )


def closed(tree):
    return msgpack.packb(tree, default=lambda it: msgpack.ExtType(it.code, closed(it.content)))


def slots(tree):
    """Each holder in a tree, with each of its keys."""
    holder = vars(tree) if isinstance(tree, Record) else tree
    if isinstance(holder, list | dict):
        for key in range(len(holder)) if isinstance(holder, list) else list(holder):
            if key != "code":
                yield holder, key
                yield from slots(holder[key])


JUNK = [None, True, -1, 13, 2**40, 1.5, "", "x", "(", "Mars/Olympus", b"", [], [[]], {}, {"a": 1}]


def edited(data, others, chance):
    """The bytes with one part removed, repeated, nested in a record, or replaced."""
    tree = [opened(data)]
    holder, key = chance.choice(list(slots(tree)))
    match chance.randrange(6):
        case 0 if holder is not tree and key != "content":
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(chance.choice([holder[key], *JUNK]))
        case 2 if type(holder[key]) in (str, list, dict):
            holder[key] = Record(0, ["builtins", type(holder[key]).__name__, holder[key]])
        case 3:
            source, at = chance.choice(list(slots([opened(chance.choice(others))])))
            holder[key] = source[at]
        case _:
            holder[key] = chance.choice(JUNK)
    return closed(tree[0])


def honest_rows(serde):
    rows = []
    for value in cases().values():
        for writer in serde, Stock():
            with suppress(TypeError, ValueError, SealpointError):
                tag, data = writer.dumps_typed([value])
                serde.loads_typed((tag, data))
                opened(data)
                rows += [data] if len(data) < 2000 else []
    return rows


def is_the_applications_refusal(error, survey):
    """The two exceptions: a class that seems changed, and the `__hash__` of a key's class."""
    classes = {name[1] for name, status, _ in survey.uses if status == "allowed"}
    is_hashing = re.search(r"for builtins:(dict|set|frozenset) ", error.problem)
    return classes and (isinstance(error, RestoreError) or (is_hashing and "Slotted" in classes))


def test_a_survey_is_clean_only_if_the_load_succeeds():
    chance, serde = random.Random(18), strict(*CLASSES)
    surveyor, rows = Surveyor(serde.settings), honest_rows(serde)
    assert all(surveyor.survey("msgpack", row).is_clean for row in rows)
    outcomes, disagreements = collections.Counter(), []
    for _ in range(3000):
        stored = "msgpack", edited(chance.choice(rows), rows, chance)
        survey = surveyor.survey(*stored)
        try:
            serde.loads_typed(stored)
            outcomes["loaded"] += survey.is_clean
        except SealpointError as error:
            if survey.is_clean and not is_the_applications_refusal(error, survey):
                disagreements.append((str(error), opened(stored[1])))
            outcomes["refused"] += 1
    assert not disagreements, "\n".join(map(str, disagreements))
    assert min(outcomes["loaded"], outcomes["refused"]) > 400


TAGS = ["msgpack", "json", "null", "bytes", "empty", "pickle", "plain", "x"]


def edited_json(value, chance):
    tree = [copy.deepcopy(value)]
    holder, key = chance.choice(list(slots(tree)))
    if holder is not tree and chance.random() < 0.3:
        del holder[key]
    else:
        holder[key] = chance.choice([junk for junk in JUNK if type(junk) is not bytes])
    return tree[0]


def edit_a_column(row, store, others, chance):
    """Change a row's record, most often, or else any other column but its identifiers."""
    records = [name for name in ("checkpoint", "value", "blob") if name in row]
    rest = {"metadata", "type", "idx", "task_path", "parent_checkpoint_id"} & row.keys()
    old = row[column := chance.choice(records * 4 + sorted(rest))]
    is_untyped = isinstance(store, Sqlite)  # Its columns take any value.
    if isinstance(old, dict):
        row[column] = edited_json(old, chance)
    elif column == "metadata":
        row[column] = json.dumps(edited_json(json.loads(old), chance)).encode()
    elif column == "type":
        row[column] = chance.choice(TAGS)
    elif column in records:
        is_msgpack = row["type"] == "msgpack"
        row[column] = edited(old, others, chance) if is_msgpack else (old or b"")[:-1]
    else:
        row[column] = chance.choice(
            ["x", b"x", 7] if is_untyped else [7 if column == "idx" else "7"]
        )


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("is_sealed", [False, True])
def test_scan_is_clean_only_if_the_thread_loads(store, is_sealed, keys):
    chance = random.Random(18)
    graph = sealpoint.protect(pausing(store.saver()), keys=keys if is_sealed else None)
    graph.invoke({"value": [AIMessage("a"), dt.date(2024, 1, 2)], "other": {(1, 2)}}, thread())
    assert sealpoint.scan(store.location, graph=graph).clean
    honest, rounds = store.snapshot(), 60 if is_sealed else 200
    others = [row[store.payload["writes"]] for row in honest["writes"] if row["type"] == "msgpack"]
    refused, disagreements = 0, []
    for _ in range(rounds):
        tables = copy.deepcopy(honest)
        row = chance.choice([row for rows in tables.values() for row in rows])
        edit_a_column(row, store, others, chance)
        store.restore(tables)
        try:
            list(graph.checkpointer.list(thread()))
            graph.checkpointer.get_tuple(thread())
        except SealpointError as error:
            refused += 1
            if sealpoint.scan(store.location, graph=graph).clean:
                disagreements.append((str(error), row))
    assert not disagreements, "\n".join(map(str, disagreements))
    assert refused > rounds / 6
