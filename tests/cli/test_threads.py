"""`threads`, and `show --format json`."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import ormsgpack
import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from sealpoint import TamperError, TenantKeys, protect

from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.graphs import Anything, Canary, pausing
from tests.support.keys import tenant_of
from tests.support.releases import needs
from tests.support.shop import pause, shop
from tests.support.stores import thread


def listed(*arguments, status=0):
    result = sealpoint("threads", *arguments, "--format", "json")
    assert result.status == status, result
    return {each["thread_id"]: each for each in json.loads(result.out)["threads"]}


def as_json(*arguments, status=0):
    result = sealpoint("show", *arguments, "--thread", "t", "--format", "json")
    assert result.status == status, result
    assert result.out.isascii()
    document = json.loads(result.out, parse_constant=pytest.fail)
    assert document["clean"] is (status == 0)
    return document


@EVERY
@pytest.mark.parametrize("is_sealed", [False, True])
def test_threads_are_listed_with_what_is_known_of_each(store, app, keys, is_sealed):
    app.graph = graph = protect(pausing(store.saver()), keys=keys if is_sealed else None)
    began = datetime.now(UTC)
    graph.invoke({"value": "x" * 5000}, thread("waiting", user="ada"))
    graph.invoke({"value": 1}, thread("done"))
    graph.invoke(None, thread("done"))
    done, waiting = listed("app:graph").values()
    assert (done["thread_id"], done["paused"], done["checkpoints"]) == ("done", False, 3)
    assert (waiting["paused"], waiting["next"], waiting["tenant"]) == (True, ["wait"], None)
    assert waiting["size"] > 5000 > done["size"] > 0
    assert began <= datetime.fromisoformat(waiting["last_activity"]) <= datetime.now(UTC)
    for option in ["--paused"], ["--where", "user=ada"], ["--thread", "waiting"]:
        assert list(listed("app:graph", *option)) == ["waiting"]
    assert succeeds("threads", "app:graph").endswith("paused at wait\n2 threads, 1 paused.\n")


def test_tenants_are_listed_and_erased_ones_are_marked(store, app, keys):
    tenants = TenantKeys(keys, InMemoryStore(), tenant_of)
    app.graph = protect(pausing(store.saver()), keys=tenants)
    for name in "acme", "gone":
        app.graph.invoke({"value": 1}, thread(f"of-{name}", tenant=name))
    tenants.erase("gone")
    found = listed("app:graph")
    assert (found["of-acme"]["tenant"], found["of-acme"]["erased"]) == ("acme", False)
    assert (found["of-gone"]["tenant"], found["of-gone"]["erased"]) == (None, True)
    assert list(listed("app:graph", "--tenant", "acme")) == ["of-acme"]


def test_with_keys_nothing_is_believed_of_a_row_that_does_not_authenticate(store, keys, key_file):
    protect(pausing(store.saver()), keys=keys).invoke({"value": 1}, thread())
    honest = listed(store.location, "--keys", key_file)["t"]
    pausing(store.saver()).invoke({"value": 1}, thread("plain"))
    rows = store.rows("checkpoints")
    store.replace_rows("checkpoints", [*rows, rows[1] | {"thread_id": "t"}])
    found = listed(store.location, "--keys", key_file, status=1)
    assert (found["t"]["checkpoints"], found["t"]["paused"]) == (2, None)
    assert found["t"]["last_activity"] == honest["last_activity"]
    assert (found["plain"]["checkpoints"], found["plain"]["last_activity"]) == (0, None)
    assert listed(store.location, "--keys", key_file, "--accept-unsealed")["plain"]["paused"]


def test_a_row_that_the_saver_cannot_order_is_a_finding(store, app, keys):
    app.graph = protect(shop(store.saver()), keys=keys)
    pause(app.graph, "t")
    rows = store.rows("writes")
    if "task_path" not in rows[0]:
        pytest.skip("this saver stores no task path")
    store.replace_rows("writes", [r | {"task_path": b"x"} if r["idx"] < 0 else r for r in rows])
    with pytest.raises(TamperError):
        app.graph.get_state(thread())
    assert listed("app:graph", status=1)["t"]["paused"] is None


def test_a_thread_that_was_rolled_back_does_not_pass_for_paused(store, app, keys):
    app.graph = protect(pausing(store.saver()), keys=keys, witness=InMemoryStore())
    app.graph.invoke({"value": 1}, thread())
    backup = store.snapshot()
    app.graph.invoke(None, thread())
    store.restore(backup)
    assert listed("app:graph", "--paused", status=1) == {}
    assert [each["kind"] for each in as_json("app:graph", status=1)["findings"]] == ["rollback"]


def test_without_keys_a_sealed_thread_is_listed_and_not_guessed_at(store, keys):
    protect(pausing(store.saver()), keys=keys).invoke({"value": 1}, thread())
    found = listed(store.location)["t"]
    assert (found["checkpoints"], found["paused"]) == (2, None)
    assert "--keys" in sealpoint("threads", store.location).err
    assert listed(store.location, "--paused", status=1) == {}


def test_keys_in_the_environment_do_not_make_findings_of_a_plain_graphs_rows(
    store, app, key_file, monkeypatch
):
    monkeypatch.setenv("SEALPOINT_KEYS", str(key_file))
    app.graph = protect(pausing(store.saver()))
    app.graph.invoke({"value": 1}, thread())
    assert listed("app:graph")["t"]["next"] == ["wait"]


def test_a_threads_id_does_nothing_to_a_terminal(store):
    pausing(store.saver()).invoke({"value": 1}, thread("\x1b[2J\n"))
    assert "\x1b" not in succeeds("threads", store.location)


@EVERY
@needs("DeltaChannel")
@pytest.mark.parametrize("compact", [False, True])
def test_the_whole_state_is_data(store, app, keys, compact):
    app.graph = protect(shop(store.saver()), keys=keys, compact=compact)
    pause(app.graph, "t")
    notes = [f"note {n} " * 50 for n in range(40)]
    app.graph.invoke({"notes": notes}, thread())
    document = as_json("app:graph")
    state = document["state"]
    assert (document["authenticated"], state["card"], state["notes"]) == (True, "card-4242", notes)
    ledger = state["ledger"]
    assert ledger["$type"] == "DeltaChannel"
    assert sum(ledger["writes"], ledger.get("snapshot", [])) == ["ledger-entry"] * 2
    assert {"notes": ["noted"]}.items() < {
        w["channel"]: w["value"] for w in document["writes"]
    }.items()
    assert [step["nodes"] for step in document["history"]][-1] == ["take"]
    first = document["history"][1]["checkpoint_id"]
    assert as_json("app:graph", "--checkpoint", first)["state"]["notes"] == ["t"]


def test_what_json_lacks_is_tagged_and_nothing_is_built(store, app):
    values = [
        Decimal("1.50"),
        b"\xff",
        float("nan"),
        {1: 2},
        {"$type": "bytes"},
        "é\x1b",
        Canary("x"),
    ]
    pausing(store.saver()).invoke({"value": values}, thread())
    Canary.built.clear()
    canary = {"$type": "tests.support.graphs:Canary", "value": {"note": "x"}}
    assert as_json(store.location)["state"]["value"] == [
        {"$type": "decimal:Decimal", "value": "1.50"},
        {"$type": "bytes", "base64": "/w=="},
        {"$type": "float", "value": "nan"},
        {"$type": "dict", "items": [[1, 2]]},
        {"$type": "dict", "items": [["$type", "bytes"]]},
        "é\x1b",
        canary,
    ]
    app.graph = protect(pausing(store.saver()))
    blocked = canary | {"blocked": [canary["$type"]]}
    assert (as_json("app:graph", status=1)["state"]["value"][-1], Canary.built) == (blocked, [])


def test_a_paused_subgraphs_state_is_included(store):
    builder = StateGraph(Anything).add_node("inner", pausing(None)).add_edge(START, "inner")
    (graph := builder.compile(store.saver())).invoke({"value": "first"}, thread())
    graph.invoke({"value": "second"}, thread())
    (inner,) = as_json(store.location)["subgraphs"]
    assert (inner["namespace"][:6], inner["state"]["value"]) == ("inner:", "second")


def test_values_deeper_than_pythons_stack_are_written(store):
    pausing(store.saver()).invoke({"value": "deep"}, thread())
    rows = store.rows("checkpoints")
    nested = b"\x91" * 1010 + ormsgpack.packb("deep")
    rows[-1]["checkpoint"] = rows[-1]["checkpoint"].replace(ormsgpack.packb("deep"), nested)
    store.replace_rows("checkpoints", rows)
    out = succeeds("show", store.location, "--thread", "t", "--format", "json")
    assert "[" * 1010 + '"deep"' in "".join(out.split())
