"""A load, `scan` and `verify` give one answer wherever they check the same thing."""

import copy
import random
from dataclasses import dataclass
from typing import TypedDict

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import SealpointError, protect, scan, verify
from sealpoint.admin.reports import Report
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.backends.locations import open_database

from tests.support.chat import chat, converse, say
from tests.support.cli import EVERY
from tests.support.graphs import Canary, ext, packed, pausing
from tests.support.stores import thread


@dataclass
class Order:
    n: int


class Desk(TypedDict):
    value: list
    order: Order


def succeeded(load):
    try:
        load()
    except SealpointError:
        return False
    return True


def planted_record(rng):
    module, name, payload = rng.choice(
        [
            *[(__name__, "Order", {"n": 1})] * 3,
            *(("elsewhere", "Order", {"n": 1}), ("elsewhere", "Order[int]", {"n": 1})),
            *((Canary.__module__, "Canary", {}), ("os", "getcwd", []), ("builtins", "set", [1])),
            *(("decimal", "Decimal", "1.5"), ("builtins", "bytearray", 10**9)),
        ]
    )
    code = {dict: 2, list: 0}.get(type(payload), 0)
    if rng.random() < 0.25:
        record = ext(3, module, name, "x", rng.choice(["fromisoformat", "strptime"]))
    else:
        record = ext(code, module, name, payload)
    for _ in range(rng.randrange(3)):
        record = rng.choice([[record], {"k": record}, ext(0, "builtins", "tuple", [record])])
    tag, data = packed(record)
    faults = [(tag, data[:-1]), (tag, data + b"\0"), ("pickle", data), ("plain", b"1"), ("x", data)]
    return rng.choice(faults) if rng.random() < 0.2 else (tag, data)


@EVERY
@pytest.mark.parametrize("own_list", [None, [(Canary.__module__, "Canary")]], ids=["bare", "list"])
def test_scan_passes_a_planted_record_exactly_if_a_load_does(store, own_list):
    stock = pausing(store.saver(Stock(allowed_msgpack_modules=own_list)), Desk)
    stock.invoke({"value": []}, thread())
    saver, rng, answers = protect(stock).checkpointer, random.Random(10), []
    rows, newest = store.rows("writes"), store.rows("checkpoints")[-1]["checkpoint_id"]
    for _ in range(60):
        tag, data = planted_record(rng)
        row = {"checkpoint_id": newest, "task_id": "x", "type": tag, store.payload["writes"]: data}
        store.replace_rows("writes", [*rows, rows[0] | row])
        answers.append(succeeded(lambda: saver.get_tuple(thread())))
        assert scan(store.location, graph=stock).clean == answers[-1], (tag, data)
    assert 10 < sum(answers) < 50


def test_scan_lists_a_module_that_only_stock_would_import(store):
    pausing(store.saver()).invoke({"value": []}, thread())
    tag, data = packed(ext(5, "elsewhere", "RootModel[x]", 1))
    store.replace_rows("writes", [store.rows("writes")[0] | {"type": tag, "value": data}])
    assert [use.name for use in scan(store.location).blocked] == [("elsewhere", "RootModel")]


def edit_at_random(store, tables, rng):
    table = rng.choice(sorted(tables))
    rows, column = tables[table], store.payload.get(table)
    row, other = rng.sample(rows, 2)
    match rng.choice(["delete", "delete", "task", "link", "flip", "swap", "plant", "metadata"]):
        case "task":
            task = rng.choice(tables["writes"])["task_id"]
            tables["writes"] = [row for row in tables["writes"] if row["task_id"] != task]
        case "link":
            row, other = rng.sample(tables["checkpoints"], 2)
            row["parent_checkpoint_id"] = rng.choice([None, other["checkpoint_id"]])
        case "metadata":
            store.edit_metadata(rng.choice(tables["checkpoints"]), "step", 99)
        case "flip" | "swap" | "plant" as edit if column:
            flipped = row[column][:-1] + bytes([row[column][-1] ^ 1])
            row[column] = flipped if edit == "flip" else other[column]
            if edit == "plant":
                row["type"], row[column] = packed([1])
        case _:
            rows.remove(row)


@EVERY
@pytest.mark.parametrize("compact", [False, True])
def test_verify_passes_an_edited_thread_exactly_if_every_load_does(store, keys, compact):
    stock, rng, answers = chat(store.saver()), random.Random(11), []
    writer = protect(stock, keys=keys, compact=compact)
    # LangGraph 1.2.0 also reads the ancestors for a DeltaChannel that is still unwritten.
    writer.invoke({"lines": [], "log": ["first"]}, thread(), durability="sync")
    converse(writer, 4)
    say(writer, "pending")
    honest = store.snapshot()
    for round_number in range(40):
        tables = copy.deepcopy(honest)
        edit_at_random(store, tables, rng)
        store.restore(tables)
        graph = protect(stock, keys=keys)
        with open_database(store.location) as database, database.transaction():
            verified = verify_thread(RowReader(database, keys), "t", Report())
        loads = {at: succeeded(lambda: graph.get_state(at.config)) for at in verified.checkpoints}  # noqa: B023
        # A load that finds the writes it requires need not open the rest of their checkpoints.
        assert all(loads[at] for at in loads if verified.loads(at)), round_number
        answers.append(all(loads.values()))
        report = verify(store.location, keys)
        assert report.clean == answers[-1], round_number
        failing = {at.checkpoint_id for at in loads if not loads[at]}
        assert all(one.checkpoint_id for one in report.findings), round_number
        assert report.clean or not failing.isdisjoint(f.checkpoint_id for f in report.findings)
        assert scan(store.location, keys=keys).clean == answers[-1], round_number
    assert 1 < sum(answers) < 30


@pytest.mark.parametrize("first", ['"step": 9', '"st\\u0065p": 9', '"parents": {"a": ":"}'])
def test_a_repeated_metadata_key_that_only_a_query_would_see_is_found(store, keys, first):
    say(protect(chat(store.saver()), keys=keys), "hello")
    rows = store.rows("checkpoints")
    rows[0]["metadata"] = f"{{{first}, ".encode() + rows[0]["metadata"][1:]
    store.replace_rows("checkpoints", rows)
    assert verify(store.location, keys).counts == {"tampered": 1}
