"""`check`: each thread that would not go on is found, and none that would."""

import asyncio
import dataclasses
import gc
import json
import logging
import operator
import shutil
import tracemalloc
import warnings
from typing import Annotated, TypedDict

import pydantic
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, Send, interrupt

from sealpoint import DroppedFieldWarning, Keyring, TenantKeys, check, protect, protect_saver, prune
from sealpoint.admin.commands.check import witness as witness_check
from sealpoint.admin.commands.threads import threads

import refund_app
from tests.support import apps
from tests.support.cli import sealpoint
from tests.support.graphs import DATA, Canary, holding, pausing, run_python
from tests.support.own_savers import Forwarding, Homemade
from tests.support.releases import DeltaChannel
from tests.support.shop import pause, shop
from tests.support.stores import Driver, thread

LAYOUTS = pytest.mark.stores("memory", "sqlite")
EVERY_SAVER = pytest.mark.stores(
    *("memory", "sqlite", "sqlite-async", "mongodb", "postgres", "postgres-async-pool")
)
RAN = []


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


def working(state):
    RAN.append("node")
    return {"log": ["worked"]}


def asking(state):
    RAN.append("node")
    return {"log": [interrupt("?")]}


def graph_of(nodes, edges, schema=Log, deferred=()):
    builder = StateGraph(schema)
    for name, action in nodes.items():
        builder.add_node(name, action, defer=name in deferred)
    for source, target in edges:
        if callable(target):
            builder.add_conditional_edges(source, target)
        else:
            builder.add_edge(source, target)
    return builder


def plain_edge(name):
    return graph_of({"a": working, name: asking}, [(START, "a"), ("a", name)])


def conditional_edge(name):
    def route(state):
        RAN.append("edge")
        return name

    return graph_of({name: asking}, [(START, route)])


def sent(name):
    return graph_of({name: asking}, [(START, lambda _: [Send(name, {}), Send(name, {})])])


def after_a_finished_sibling(name):
    nodes = {"ask": asking, "a": working, name: working}
    return graph_of(nodes, [(START, "ask"), (START, "a"), ("a", name)])


def sent_by_a_finished_sibling(name):
    nodes = {"ask": asking, "a": working, name: working}
    return graph_of(nodes, [(START, "ask"), (START, "a"), ("a", lambda _: [Send(name, {})])])


def deferred(name):
    nodes = {"a": working, "ask": asking, name: working}
    return graph_of(nodes, [(START, "a"), (START, name), ("a", "ask")], deferred=[name])


def deferred_and_due(name):
    return graph_of({"a": working, name: asking}, [(START, "a"), ("a", name)], deferred=[name])


def joined(name):
    nodes = {"a": working, "b": working, name: asking}
    return graph_of(nodes, [(START, "a"), (START, "b"), (["a", "b"], name)])


def joined_by_odd_names(name):
    nodes = {"a+b": working, "c": working, name: asking}
    return graph_of(nodes, [(START, "a+b"), (START, "c"), (["a+b", "c"], name)])


def half_joined(name):
    nodes = {"a": working, "b": working, "ask": asking, name: working}
    return graph_of(nodes, [(START, "a"), (START, "b"), ("b", "ask"), (["a", "ask"], name)])


def source_of_a_join(name):
    nodes = {name: working, "b": working, "ask": asking, "end": working}
    return graph_of(nodes, [(START, name), (START, "b"), ("b", "ask"), ([name, "ask"], "end")])


def subgraph_node(name):
    return graph_of({name: plain_edge("ask").compile()}, [(START, name)])


def inside(name):
    return graph_of({"sub": plain_edge(name).compile()}, [(START, "sub")])


def two_deep(name):
    return graph_of({"outer": inside(name).compile()}, [(START, "outer")])


def lasting_subgraph(name):
    return graph_of({"sub": inside(name).compile(checkpointer=True)}, [(START, "sub")])


def called_in_a_node(name):
    first, second = graph_of({"x": working}, [(START, "x")]).compile(), plain_edge(name).compile()
    return graph_of({"call": lambda state: second.invoke(first.invoke(state))}, [(START, "call")])


def called_in_a_task(name):
    inner = plain_edge(name).compile()

    @task
    def delegate(state):
        return inner.invoke(state)

    return graph_of({"call": lambda state: delegate(state).result()}, [(START, "call")])


SHAPES = pytest.mark.parametrize(
    "shape",
    [
        *(plain_edge, conditional_edge, sent, after_a_finished_sibling, sent_by_a_finished_sibling),
        *(deferred, deferred_and_due, joined, joined_by_odd_names, half_joined, source_of_a_join),
        *(subgraph_node, inside, two_deep, lasting_subgraph, called_in_a_node, called_in_a_task),
    ],
)


def found(subject, **options):
    return [(finding.kind, finding.thread_id) for finding in check(subject, **options).findings]


def finish(graph, name):
    answers = {each.id: "yes" for each in graph.get_state(thread(name)).interrupts}
    graph.invoke(Command(resume=answers), thread(name))
    assert graph.get_state(thread(name)).next == ()


@LAYOUTS
@SHAPES
def test_a_renamed_node_is_found_in_just_the_threads_that_wait_for_it(store, shape):
    before = protect(shape("old").compile(store.saver()))
    for name in "paused", "done":
        before.invoke({"log": []}, thread(name))
    finish(before, "done")
    rows = store.snapshot()
    RAN.clear()
    healthy = check(before)
    assert (healthy.findings, healthy.notes, healthy.threads, healthy.paused) == ([], [], 2, 1)
    (finding,) = check(protect(shape("new").compile(store.saver()))).findings
    assert (finding.kind, finding.thread_id, finding.paused) == ("missing-node", "paused", True)
    assert "'old'" in finding.detail
    assert (RAN, store.snapshot()) == ([], rows)


@LAYOUTS
@SHAPES
def test_a_thread_that_went_on_without_the_node_is_no_finding(store, shape):
    protect(shape("old").compile(store.saver())).invoke({"log": []}, thread())
    after = protect(shape("new").compile(store.saver()))
    after.invoke({"log": []}, thread())
    finish(after, "t")
    assert (check(after).findings, check(after).paused) == ([], 0)
    assert [(each.paused, each.next) for each in threads(after).threads] == [(False, [])]


@EVERY_SAVER
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_every_saver_is_checked_through_its_seal(store, keys, durability):
    def deployed(name):
        return protect(two_deep(name).compile(store.saver()), keys=keys, compact=True)

    Driver(deployed("old"), store, "t", durability).invoke({"log": []})
    rows = store.snapshot()
    assert found(deployed("old")) == []
    (finding,) = check(deployed("new")).findings
    assert "'old' in the subgraph 'outer|sub'" in finding.detail
    assert store.snapshot() == rows


@pytest.mark.parametrize("make", [Homemade, lambda: Forwarding(InMemorySaver())])
def test_an_applications_own_saver_is_checked(make, keys):
    saver = make()
    protect(inside("old").compile(saver), keys=keys).invoke({"log": []}, thread())
    assert found(protect(inside("old").compile(saver), keys=keys)) == []
    assert found(protect(inside("new").compile(saver), keys=keys)) == [("missing-node", "t")]


class ListsLittle(Homemade):
    """Lists only the outer graph of one thread."""

    def list(self, config, **query):
        outer = {"configurable": {**config["configurable"], "checkpoint_ns": ""}}
        return (
            r for r in super().list(outer, **query) if not r.config["configurable"]["checkpoint_ns"]
        )


def test_a_subgraph_that_a_saver_does_not_list_is_checked():
    protect(two_deep("old").compile(saver := ListsLittle())).invoke({"log": []}, thread())
    assert found(protect(two_deep("old").compile(saver)), thread="t") == []
    assert found(protect(two_deep("new").compile(saver)), thread="t") == [("missing-node", "t")]


@pytest.mark.parametrize("shape", [inside, lasting_subgraph])
def test_a_paused_subgraph_whose_rows_were_removed_is_a_rollback(store, keys, witness, shape):
    graph = protect(shape("ask").compile(store.saver()), keys=keys, witness=witness)
    graph.invoke({"log": []}, thread())
    rows = store.snapshot()
    store.restore({name: [r for r in rows[name] if not r["checkpoint_ns"]] for name in rows})
    assert found(graph) == [("rollback", "t")]


def test_it_may_be_called_from_the_savers_own_event_loop(tmp_path, keys):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            await protect(plain_edge("old").compile(saver), keys=keys).ainvoke({}, thread())
            renamed = protect(plain_edge("new").compile(saver), keys=keys)
            return found(renamed), await asyncio.to_thread(found, renamed)

    assert asyncio.run(main()) == ([("missing-node", "t")],) * 2


@pytest.mark.integration
def test_an_async_saver_that_only_the_check_has_started_lets_the_process_end(tmp_path):
    source = """
        import asyncio, sys, threading, aiosqlite, sealpoint
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        from tests.support.graphs import pausing

        async def build():
            return sealpoint.protect(pausing(AsyncSqliteSaver(aiosqlite.connect(sys.argv[1]))))

        with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
            pausing(saver).invoke({"value": 1}, {"configurable": {"thread_id": "t"}})
        graph = asyncio.run(build())
        print(sealpoint.check(graph).paused, sum(not t.daemon for t in threading.enumerate()))
        asyncio.run(graph.checkpointer.conn.close())
    """
    assert run_python(source, tmp_path / "db") == "1 1"


def test_a_static_breakpoint_and_an_edited_state_still_wait(store):
    graph = protect(plain_edge("old").compile(store.saver(), interrupt_before=["old"]))
    for name in "edited", "waiting":
        graph.invoke({"log": []}, thread(name))
    graph.update_state(thread("edited"), {"log": ["edit"]})
    assert graph.get_state(thread("edited")).next == ("old",)
    renamed = protect(plain_edge("new").compile(store.saver()))
    assert found(renamed) == [("missing-node", "edited"), ("missing-node", "waiting")]
    assert found(renamed, thread="waiting") == [("missing-node", "waiting")]
    assert found(renamed, threads=False) == []


class Noted(Log, total=False):
    note: str


@LAYOUTS
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("change", "kind", "named"),
    [
        ({"first": "renamed"}, "missing-node", "the node 'draft'"),
        ({"schema": Log}, "changed-class", "the state's field 'note'"),
    ],
)
def test_a_thread_that_would_stop_at_its_breakpoint_for_ever_is_found(
    store, is_nested, change, kind, named
):
    def deployed(first="draft", schema=Noted, stops=("pay",)):
        nodes = {first: lambda _: {"note": "drafted"}, "pay": working}
        builder = graph_of(nodes, [(START, first), (first, "pay")], schema)
        if not is_nested:
            return builder.compile(store.saver(), interrupt_before=list(stops))
        inner = builder.compile(interrupt_before=list(stops))
        return graph_of({"sub": inner}, [(START, "sub")]).compile(store.saver())

    for name in "paused", "done":
        deployed().invoke({"log": []}, thread(name))
    deployed().invoke(None, thread("done"))
    assert (found(protect(deployed())), check(protect(deployed())).notes) == ([], [])
    (finding,) = check(protect(deployed(**change))).findings
    assert (finding.kind, finding.thread_id, named in finding.detail) == (kind, "paused", True)
    for _ in range(2):
        assert deployed(**change).invoke(None, thread("paused"))["log"] == []
    assert found(protect(deployed(**change, stops=()))) == []
    assert deployed(**change, stops=()).invoke(None, thread("paused"))["log"] == ["worked"]


def test_a_thread_that_a_later_breakpoint_would_stop_for_ever_is_a_note(store):
    def deployed(name):
        nodes = {name: asking, "pay": working}
        builder = graph_of(nodes, [(START, name), (name, "pay")])
        return protect(builder.compile(store.saver(), interrupt_before=["pay"]))

    for given in {"log": []}, Command(resume="yes"), None:
        deployed("old").invoke(given, thread())
    assert check(deployed("old")).notes == []
    deployed("old").invoke({"log": []}, thread())
    deployed("old").invoke(Command(resume="yes"), thread())
    deployed("old").update_state(thread(), None, as_node="pay")
    report = check(deployed("new"))
    assert (report.findings, report.paused, "interrupt_before" in report.notes[0]) == ([], 0, True)


@LAYOUTS
def test_agents_and_workflows_are_healthy(store, keys):
    agent = protect(apps.agent(store.saver()), keys=keys)
    workflow = protect(apps.workflow(InMemorySaver()), keys=keys)
    for name in "paused", "done":
        agent.invoke({"messages": ["refund"], "customer": apps.Customer((1,))}, thread(name))
        workflow.invoke(apps.Customer((1,)), thread(name))
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread("done"))
    workflow.invoke(Command(resume="yes"), thread("done"))
    for report in check(agent), check(workflow):
        assert (report.findings, report.notes, report.threads, report.paused) == ([], [], 2, 1)


def test_a_graph_inside_a_workflow_is_checked(store):
    def deployed(name):
        inner = plain_edge(name).compile()

        @entrypoint(checkpointer=store.saver())
        def workflow(state):
            return inner.invoke(state)

        return protect(workflow)

    deployed("old").invoke({"log": []}, thread())
    assert (found(deployed("old")), found(deployed("new"))) == ([], [("missing-node", "t")])


@LAYOUTS
def test_a_renamed_entrypoint_is_found(store):
    ask = task(asking)

    def old(state):
        return ask(state).result()

    def new(state):
        return ask(state).result()

    before, after = (protect(entrypoint(checkpointer=store.saver())(each)) for each in (old, new))
    for name in "paused", "done":
        before.invoke({}, thread(name))
    finish(before, "done")
    assert (found(before), found(after)) == ([], [("missing-node", "paused")])
    if hasattr(store, "path") and "task_path" in store.rows("writes")[0]:
        assert "'old'" in check(after).findings[0].detail


def test_a_sealed_entrypoints_old_name_is_not_taken_from_a_column(store, keys):
    def old(state):
        return asking(state)

    def new(state):
        return asking(state)

    before, after = (
        protect(entrypoint(checkpointer=store.saver())(each), keys=keys) for each in (old, new)
    )
    before.invoke({}, thread())
    rows = store.rows("writes")
    edited = [r | {"task_path": "~__pregel_pull, planted"} if "task_path" in r else r for r in rows]
    store.replace_rows("writes", edited)
    (finding,) = check(after).findings
    assert "the entrypoint 'old'" in finding.detail


@pytest.mark.parametrize("path", sorted(DATA.glob("stores/*.sqlite")), ids=lambda path: path.stem)
def test_threads_that_older_releases_of_langgraph_wrote_are_healthy(store, path):
    shutil.copy(path, store.path)
    stock = refund_app.build(store.saver())
    paused = sum(bool(stock.get_state(thread(name)).next) for name in ("paused", "done"))
    report = check(protect(stock))
    assert (report.findings, report.notes, report.threads, report.paused) == ([], [], 2, paused)


def test_a_graph_that_is_made_at_run_time_is_a_note(store):
    def call(state):
        return plain_edge("ask").compile().invoke(state)

    graph = protect(graph_of({"call": call}, [(START, "call")]).compile(store.saver()))
    graph.invoke({"log": []}, thread())
    assert (check(graph).findings, len(check(graph).notes)) == ([], 1)


def test_graphs_that_share_a_saver_are_told_apart(store):
    def served(name):
        return protect_saver(store.saver(), [pausing(None), plain_edge(name), sent("other")])

    for name, builder in {"edge": plain_edge("old"), "send": sent("other")}.items():
        builder.compile(served("old")).invoke({"log": []}, thread(name))
    pausing(served("old")).invoke({"value": 1}, thread("wait"))
    assert (found(served("old")), found(served("new"))) == ([], [("missing-node", "edge")])
    alone = check(protect(pausing(store.saver())))
    assert (alone.findings, "another graph" in alone.notes[0]) == ([], True)


def test_a_class_that_no_longer_fits_names_its_field(store):
    def deployed(*fields):
        order = dataclasses.make_dataclass("Order", fields, namespace={"__module__": __name__})
        return order, protect(pausing(store.saver(), holding(order)))

    order, graph = deployed(("total", int))
    graph.invoke({"value": order(7)}, thread())
    (finding,) = check(deployed(("total", int), ("currency", str))[1]).findings
    assert (finding.kind, "'currency'" in finding.detail) == ("changed-class", True)
    with pytest.warns(DroppedFieldWarning, match="'total'"):
        assert found(deployed()[1]) == []
    with warnings.catch_warnings(action="error"):
        assert found(deployed()[1]) == [("changed-class", "t")]


def test_a_state_schema_that_no_longer_fits_names_its_field_and_no_value(store):
    def deployed(hint):
        return protect(pausing(store.saver(), pydantic.create_model("State", card=(hint, ...))))

    deployed(str).invoke({"card": "card-4242"}, thread())
    (finding,) = check(deployed(int)).findings
    assert (finding.kind, "'card'" in finding.detail) == ("changed-class", True)
    assert "4242" not in finding.detail


def test_a_finished_thread_is_held_to_the_schema_but_for_what_an_input_may_bring(store):
    def deployed(**fields):
        schema = pydantic.create_model("State", **fields)
        return protect(pausing(store.saver(), schema))

    for given in {"card": "card-4242"}, None:
        deployed(card=(str, ...)).invoke(given, thread())
    assert found(deployed(card=(str, ...), question=(str, ...))) == []
    (finding,) = check(changed := deployed(card=(int, 0), question=(str, ...))).findings
    assert (finding.kind, finding.paused) == ("changed-class", False)
    assert "because of 'card'." in finding.detail
    with pytest.raises(pydantic.ValidationError, match="card"):
        changed.invoke({"question": "?"}, thread())


def test_a_reducer_that_fails_on_stored_writes_is_found(store, keys):
    def refusing(log, batches):
        raise ValueError(batches)

    pause(protect(shop(store.saver()), keys=keys), "t")
    assert found(protect(shop(store.saver()), keys=keys)) == []

    class Changed(TypedDict):
        ledger: Annotated[list, DeltaChannel(refusing)]

    nodes = dict.fromkeys(("take", "note", "approve"), working)
    changed = graph_of(nodes, [(START, "take")], Changed).compile(store.saver())
    (finding,) = check(protect(changed, keys=keys)).findings
    assert (finding.kind, "ValueError" in finding.detail) == ("load-failed", True)
    assert "ledger-entry" not in finding.detail


def test_findings_are_grouped_by_cause_with_paused_threads_first(store, app, caplog):
    stock = pausing(store.saver())
    for name in ["a-done", *(f"b{n}" for n in range(7))]:
        stock.invoke({"value": Canary()}, thread(name))
    stock.invoke(None, thread("a-done"))
    app.graph = protect(stock)
    Canary.built.clear()
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        text, data = (
            sealpoint("check", "app:graph"),
            sealpoint("check", "app:graph", "--format=json"),
        )
    assert (text.status, text.err, caplog.records, Canary.built) == (1, "", [], [])
    assert "blocked-type: 8 threads (7 paused)" in text.out
    assert "In 'b0', 'b1', 'b2', 'b3', 'b4' and 3 more" in text.out
    assert text.out.count("allow=[") == 1
    findings = json.loads(data.out)["findings"]
    assert [each["thread_id"] for each in findings][-2:] == ["b6", "a-done"]
    assert all('allow=["tests.support.graphs:Canary"]. If' in each["detail"] for each in findings)


def test_a_thread_that_fails_for_any_other_reason_is_found(store, keys):
    graph = protect(pausing(store.saver()), keys=keys, witness=InMemoryStore())
    for name in "edited", "healthy", "rolled-back":
        graph.invoke({"value": 1}, thread(name))
    rows = store.snapshot()
    graph.invoke(None, thread("rolled-back"))
    rows["checkpoints"][1]["checkpoint"] = rows["checkpoints"][0]["checkpoint"]
    store.restore(rows)
    protect(pausing(store.saver()), keys=Keyring.generate()).invoke({"value": 1}, thread("other"))
    pausing(store.saver()).invoke({"value": 1}, thread("plain"))
    assert dict(found(graph)) == {
        "witness-in-memory": None,
        "tampered": "edited",
        "rollback": "rolled-back",
        "unopened": "other",
        "unsealed": "plain",
    }
    assert ("unopened", "healthy") in found(protect(pausing(store.saver())))


def test_plain_rows_are_found_while_they_are_still_accepted(store, keys):
    graph = protect(pausing(store.saver()), keys=keys, accept_unsealed=True)
    pausing(store.saver()).invoke({"value": 1}, thread("plain"))
    graph.invoke({"value": 1}, thread("sealed"))
    assert found(graph) == [("accept-unsealed", None), ("unsealed", "plain")]


def test_plain_rows_from_before_the_keys_are_found_until_they_are_sealed(store, keys, app):
    pausing(store.saver()).invoke({"value": 1}, thread())
    protect(pausing(store.saver()), keys=keys, accept_unsealed=True).invoke(None, thread())
    app.graph = protect(pausing(store.saver()), keys=keys)
    assert app.graph.get_state(thread()).next == ()
    assert found(app.graph) == [("unsealed", "t")]
    assert sealpoint("seal", "app:graph").status == 0
    assert found(app.graph) == []


def test_tenants_threads_load_without_a_request_and_erased_ones_are_passed_over(keys):
    key_store, saver = InMemoryStore(), InMemorySaver()
    tenants = TenantKeys(keys, key_store, lambda config: config["configurable"]["tenant"])

    def deployed(name):
        return protect(inside(name).compile(saver), keys=tenants)

    for name in "acme", "gone", "zenith":
        deployed("old").invoke({"log": []}, thread(name, tenant=name))
    tenants.erase("gone")
    items = key_store.search(())
    report = check(deployed("old"))
    assert (report.findings, report.erased, report.paused) == ([], 1, 2)
    assert found(deployed("new"), tenant="acme") == [("missing-node", "acme")]
    assert key_store.search(()) == items


@pytest.fixture
def witness(tmp_path, monkeypatch):
    monkeypatch.setattr(witness_check, "GRACE_SECONDS", 0)
    with SqliteStore.from_conn_string(str(tmp_path / "witness")) as store:
        store.conn.execute("PRAGMA synchronous = OFF")
        yield store


def test_only_steps_since_the_witness_began_are_missing_from_it(store, keys, witness):
    weaker = protect(pausing(store.saver()), keys=keys)
    graph = protect(pausing(store.saver()), keys=keys, witness=witness)
    weaker.invoke({"value": 1}, thread("before"))
    assert found(graph) == []
    graph.invoke({"value": 1}, thread("known"))
    weaker.invoke({"value": 1}, thread("new"))
    # Now no entry is older than the thread that the witness has missed.
    graph.invoke(None, thread("known"))
    graph.invoke({"value": 1}, thread("resumed"))
    weaker.invoke(None, thread("resumed"))
    assert found(graph) == [("unwitnessed", "new"), ("unwitnessed", "resumed")]
    assert found(graph, thread="new") == [("unwitnessed", "new")]
    graph.invoke(None, thread("new"))
    graph.update_state(thread("resumed"), None)
    assert found(graph) == []


def test_an_answer_to_an_old_thread_does_not_date_the_witness_back(store, keys, witness):
    builder = graph_of({"ask": lambda _: {"log": [interrupt(1), interrupt(2)]}}, [(START, "ask")])
    before = protect(builder.compile(store.saver()), keys=keys)
    for name in "first", "second":
        before.invoke({"log": []}, thread(name))
    graph = protect(builder.compile(store.saver()), keys=keys, witness=witness)
    graph.invoke(Command(resume="yes"), thread("first"))
    assert len(witness.search(("sealpoint", "witness"))) == 1
    assert found(graph) == []


class Copying(InMemorySaver):
    def copy_thread(self, source, target):
        raise AssertionError("A sealed saver makes the copy itself, since it has to seal it anew")


def copy_it(saver):
    saver.copy_thread("first", "copy")


def store_it_again(saver):
    newest = saver.get_tuple(thread("first"))
    saver.put(newest.config, newest.checkpoint, newest.metadata, {})


@pytest.mark.parametrize("store_late", [copy_it, store_it_again])
def test_nor_does_an_old_checkpoint_that_is_stored_now(keys, witness, store_late):
    weaker = protect(pausing(saver := Copying()), keys=keys)
    for name in "first", "second":
        weaker.invoke({"value": 1}, thread(name))
    graph = protect(pausing(saver), keys=keys, witness=witness)
    store_late(graph.checkpointer)
    assert found(graph) == []
    graph.invoke(None, thread("copy" if store_late is copy_it else "first"))
    weaker.invoke({"value": 1}, thread("missed"))
    assert found(graph) == [("unwitnessed", "missed")]


class OwnStore(BaseStore):
    def __init__(self):
        self.inner = InMemoryStore()

    def batch(self, ops):
        return self.inner.batch(ops)

    async def abatch(self, ops):
        return self.inner.batch(ops)


def test_it_leaves_nothing_in_a_witness_that_no_worker_has_used(store, keys):
    protect(pausing(store.saver()), keys=keys).invoke({"value": 1}, thread())
    report = check(protect(pausing(store.saver()), keys=keys, witness=(witness := OwnStore())))
    assert (report.findings, report.threads, witness.search(())) == ([], 1, [])


class AsyncStore(OwnStore):
    def batch(self, ops):
        raise NotImplementedError


class AsyncSaver(InMemorySaver):
    def get_tuple(self, config):
        raise NotImplementedError

    async def aget_tuple(self, config):
        return super().get_tuple(config)


@pytest.mark.parametrize("kind", [InMemorySaver, AsyncSaver])
def test_a_saver_or_a_witness_may_be_async_only(keys, kind, monkeypatch):
    monkeypatch.setattr(witness_check, "GRACE_SECONDS", 0)
    saver, witness = kind(), AsyncStore()

    def deployed(name, **options):
        return protect(plain_edge(name).compile(saver), keys=keys, **options)

    asyncio.run(deployed("old", witness=witness).ainvoke({}, thread("known")))
    asyncio.run(deployed("new").ainvoke({}, thread("missed")))
    findings = found(deployed("new", witness=witness))
    assert findings == [("missing-node", "known"), ("unwitnessed", "missed")]


def test_a_step_whose_entry_is_still_on_its_way_is_no_finding(store, keys, witness, monkeypatch):
    graph = protect(pausing(store.saver()), keys=keys, witness=witness)
    graph.invoke({"value": 1}, thread())
    (behind,) = witness.search(("sealpoint", "witness"))
    graph.invoke(None, thread())
    (latest,) = witness.search(("sealpoint", "witness"))
    witness.put(behind.namespace, behind.key, behind.value)
    monkeypatch.setattr(witness_check, "GRACE_SECONDS", 3600)
    arrive = lambda _: witness.put(latest.namespace, latest.key, latest.value)  # noqa: E731
    monkeypatch.setattr(witness_check.time, "sleep", arrive)
    assert found(graph) == []


@SHAPES
@pytest.mark.quick(shape=two_deep)
def test_a_witness_that_every_worker_has_misses_nothing(store, keys, witness, shape):
    graph = protect(shape("old").compile(store.saver()), keys=keys, witness=witness)
    for name in "paused", "done", "deleted":
        graph.invoke({"log": []}, thread(name))
    finish(graph, "done")
    graph.checkpointer.delete_thread("deleted")
    prune(graph, keep=1)
    assert (check(graph).findings, check(graph).notes) == ([], [])


def test_memory_does_not_grow_with_the_number_of_threads(store):
    graph = protect(pausing(store.saver()))
    graph.invoke({"value": 1}, thread())
    newest, peaks = store.rows("checkpoints")[-1], []
    for count in 10, 60, 360:
        store.replace_rows(
            "checkpoints", [newest | {"thread_id": f"{n:02000}"} for n in range(count)]
        )
        sizes = []

        def measure(done, total, sizes=sizes):
            if done == total:
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])

        tracemalloc.start()
        try:
            assert check(graph, progress=measure).paused == count
        finally:
            tracemalloc.stop()
        peaks += sizes
    # Keeping just the ids would take 600 kB more.
    assert peaks[2] - peaks[1] < 200_000
