"""A saver that finds its rows by a further config key, such as an actor's id."""

import asyncio
import copy
import operator
from collections import defaultdict
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from sealpoint import ConfigError, RollbackError, TamperError, protect, repair, verify

from tests.support.own_savers import Async, Forwarding, Homemade, Packer
from tests.support.releases import DeltaChannel
from tests.support.stores import thread

ANN, BOB = thread(org="ann"), thread(org="bob")


class PerOrg(Async, BaseCheckpointSaver):
    """Each organisation has rows of its own. The config has to name one."""

    def __init__(self):
        super().__init__()
        self.rows = defaultdict(dict)

    def org_in(self, given):
        return given["org"]

    def of(self, org):
        part = Homemade(self.rows[org])
        part.packer = Packer(self.serde)
        return part

    def tagged(self, config, org):
        return config and {"configurable": {**config["configurable"], "org": org}}

    def get_tuple(self, config):
        return next(self.list(config), None)

    def list(self, config, **query):
        for org in [self.org_in(config["configurable"])] if config else list(self.rows):
            for row in self.of(org).list(config, **query):
                configs = self.tagged(row.config, org), self.tagged(row.parent_config, org)
                yield row._replace(config=configs[0], parent_config=configs[1])

    def put(self, config, *rest):
        org = self.org_in(config["configurable"])
        return self.tagged(self.of(org).put(config, *rest), org)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.of(self.org_in(config["configurable"])).put_writes(config, writes, task_id, task_path)

    def delete_thread(self, thread_id, org="main"):
        self.of(org).delete_thread(thread_id)

    async def adelete_thread(self, thread_id, org="main"):
        self.delete_thread(thread_id, org)

    def prune(self, thread_ids, *, strategy="keep_latest", org="main"):
        self.of(org).prune(thread_ids, strategy=strategy)

    def copy_thread(self, source_thread_id, target_thread_id, org="main"):
        self.of(org).copy_thread(source_thread_id, target_thread_id)


class WithDefault(PerOrg):
    def org_in(self, given):
        return given.get("org", "main")


class Copying(PerOrg):
    def org_in(self, given):
        return {**given}["org"]


class NeedsToken(PerOrg):
    def org_in(self, given):
        assert given["token"].startswith("valid") and given["request"]
        return given["org"]


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def noting(saver, state=Notes):
    return StateGraph(state).add_node("n", lambda _: None).add_edge(START, "n").compile(saver)


def notes(graph, config):
    return graph.get_state(config).values.get("notes")


@pytest.fixture(params=[PerOrg, WithDefault, Copying])
def saver(request):
    return request.param()


@pytest.fixture
def worker(saver, keys):
    witness = InMemoryStore()
    return lambda **options: protect(noting(saver), keys=keys, witness=witness, **options)


@pytest.mark.parametrize("is_delta", [False, True])
def test_each_config_that_comes_back_can_be_used_again(saver, keys, is_delta):
    state = Notes
    if is_delta:
        channel = DeltaChannel(lambda log, batches: sum(batches, log))
        state = TypedDict("State", {"notes": Annotated[list, channel]})  # noqa: UP013
    graph = protect(noting(saver, state), keys=keys)
    graph.invoke({"notes": [1]}, ANN)
    newest = graph.get_state(ANN)
    assert notes(graph, newest.config) == notes(graph, newest.parent_config) == [1]
    assert notes(graph, graph.update_state(ANN, {"notes": [2]})) == [1, 2]
    assert {each.config["configurable"]["org"] for each in graph.get_state_history(ANN)} == {"ann"}


def test_the_witness_keeps_threads_of_one_id_apart(saver, worker):
    worker().invoke({"notes": ["a"]}, ANN)
    backup = copy.deepcopy(saver.rows["ann"])
    assert asyncio.run(worker().ainvoke({"notes": ["b"]}, BOB)) == {"notes": ["b"]}
    assert worker().invoke({"notes": ["c"]}, ANN) == {"notes": ["a", "c"]}
    saver.rows["ann"] = backup
    with pytest.raises(RollbackError):
        worker().get_state(ANN)
    assert notes(worker(), BOB) == ["b"]


@pytest.mark.parametrize("around", [lambda saver: saver, Forwarding], ids=["bare", "inside"])
def test_rows_that_are_moved_to_another_scope_do_not_load(saver, around, keys):
    writer = protect(noting(around(saver)), keys=keys)
    writer.invoke({"notes": ["private"]}, ANN)
    saver.rows["bob"] = saver.rows["ann"]
    for graph in (writer, protect(noting(around(saver)), keys=keys)):
        with pytest.raises(TamperError, match="moved"):
            graph.get_state(BOB)
        with pytest.raises(TamperError, match="moved"):
            list(graph.get_state_history(BOB))
    listed = protect(noting(around(saver)), keys=keys).checkpointer.list(None)
    assert [row.config["configurable"]["org"] for row in listed] == ["ann"] * 3


@pytest.mark.parametrize("options", [{}, {"sealed": True}], ids=str)
def test_a_listing_may_name_a_scope_in_place_of_a_thread(saver, keys, options):
    graph = protect(noting(saver), keys=keys if options else None)
    for config in (ANN, BOB):
        graph.invoke({"notes": [1]}, config)
    assert len(list(graph.checkpointer.list(None))) == 6
    listed = graph.checkpointer.list({"configurable": {"org": "bob"}})
    assert [row.config["configurable"]["org"] for row in listed] == ["bob"] * 3


@pytest.mark.parametrize(
    "delete",
    [
        lambda saver, name: saver.delete_thread(name, org="ann"),
        lambda saver, name: saver.delete_thread(name, "ann"),
        lambda saver, name: asyncio.run(saver.adelete_thread(name, org="ann")),
        lambda saver, name: saver.prune([name], strategy="delete", org="ann"),
    ],
)
def test_a_deletion_takes_one_scope_and_the_witness_remembers_it(saver, worker, delete):
    for config in (ANN, BOB):
        worker().invoke({"notes": [1]}, config)
    backup = copy.deepcopy(saver.rows["ann"])
    delete(worker().checkpointer, ANN["configurable"]["thread_id"])
    assert (notes(worker(), ANN), notes(worker(), BOB)) == (None, [1])
    saver.rows["ann"] = backup
    with pytest.raises(RollbackError):
        worker().get_state(ANN)


def test_a_thread_is_pruned_and_copied_in_its_scope(worker):
    name, long = ANN["configurable"]["thread_id"], [f"{n:0400}" for n in range(20)]
    for _ in range(2):
        worker(compact=True).invoke({"notes": long}, ANN)
    worker(compact=True).checkpointer.prune([name], org="ann")
    worker().checkpointer.copy_thread(name, "copy", org="ann")
    assert notes(worker(), ANN) == notes(worker(), thread("copy", org="ann")) == long * 2
    assert len(list(worker().get_state_history(ANN))) == 1


def test_a_default_is_the_same_scope_whether_or_not_it_is_named(keys):
    saver, witness = WithDefault(), InMemoryStore()
    for n, config in enumerate([thread(), thread(org="main"), thread(), thread(org="main")]):
        graph = protect(noting(saver), keys=keys, witness=witness)
        assert graph.invoke({"notes": [n]}, config) == {"notes": list(range(n + 1))}


def test_a_key_that_the_saver_only_uses_may_change_and_is_not_stored(keys):
    saver, witness = NeedsToken(), InMemoryStore()
    for n in range(2):
        config = thread(org="ann", token=f"valid-{n}", request=f"request-{n}")
        graph = protect(noting(saver), keys=keys, witness=witness)
        assert graph.invoke({"notes": [n]}, config) == {"notes": list(range(n + 1))}
    assert "valid-" not in repr(saver.rows)


def test_finding_the_keys_leaves_no_row(saver, worker):
    worker().get_state(ANN)
    assert not any(saver.rows.values())


def test_a_subgraphs_state_is_read_in_its_parents_scope(saver, keys):
    child = StateGraph(Notes).add_node("ask", lambda _: interrupt("?")).add_edge(START, "ask")
    parent = StateGraph(Notes).add_node("child", child.compile()).add_edge(START, "child")
    graph = protect(parent.compile(saver), keys=keys)
    graph.invoke({"notes": [1]}, ANN)
    assert graph.get_state(ANN, subgraphs=True).tasks[0].state.values == {"notes": [1]}


def test_an_argument_that_a_seal_cannot_pass_on_is_refused(keys):
    class Deep(PerOrg):
        def copy_thread(self, source_thread_id, target_thread_id, org="main", depth=0):
            raise AssertionError

    with pytest.raises(ConfigError, match="'depth'"):
        protect(noting(Deep()), keys=keys).checkpointer.copy_thread("a", "b", org="ann", depth=1)


@pytest.fixture
def by_default(keys):
    """A saver whose default scope the commands can read, and a graph on it with a witness."""
    saver = WithDefault()
    graph = protect(noting(saver), keys=keys, witness=InMemoryStore())
    graph.invoke({"notes": [1]}, thread())
    return saver, graph


@pytest.mark.parametrize("selection", [{}, {"thread": "t"}], ids=str)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_commands_ask_the_witness_in_the_default_scope(by_default, tmp_path, is_deleted, selection):
    saver, graph = by_default
    backup = dict(saver.rows["main"])
    graph.invoke({"notes": [2]}, thread())
    report = verify(graph, **selection)
    assert (report.clean, report.witnessed_threads, report.notes) == (True, 1, [])
    if is_deleted:
        graph.checkpointer.delete_thread("t")
    saver.rows["main"] = backup
    with pytest.raises(RollbackError):
        notes(graph, thread())
    assert verify(graph, **selection).counts == {"rollback": 1}
    assert repair(graph, removed=tmp_path / "removed", **selection).repaired
    assert notes(graph, thread()) == [1]
    assert verify(graph, **selection).clean


def test_verify_says_which_of_the_witness_it_could_not_check(by_default):
    saver, graph = by_default
    graph.invoke({"notes": [1]}, thread("other"))
    saver.delete_thread("t")
    (note,) = verify(graph).notes
    assert note.startswith("1 of the witness's threads were NOT checked")
