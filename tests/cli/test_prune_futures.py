"""A checkpoint that `prune --keep` leaves resumes, replays and forks as it would have."""

import operator
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from sealpoint import SealpointError, protect, prune, verify
from sealpoint.admin.commands.prune.plan import LONGEST_STEP
from sealpoint.admin.commands.prune.survey import time_in_id
from sealpoint.admin.thread.subgraphs import callers_of
from sealpoint.seal.rows import Address

from tests.support.cli import EVERY
from tests.support.keys import eventually
from tests.support.releases import DeltaChannel
from tests.support.shop import extend
from tests.support.stores import thread
from tests.support.upkeep import Notes, clock_of_prune, later, long


class Said(TypedDict):
    said: str
    label: str


class Heard(TypedDict):
    said: str
    heard: Annotated[list[str], operator.add]


def chain(state, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def desk():
    """Return a subgraph that answers with all that it has heard in the thread."""
    listen, answer = lambda s: {"heard": [s["said"]]}, lambda s: {"said": "+".join(s["heard"])}
    return chain(Heard, listen=listen, think=lambda _: None, answer=answer).compile(True)


def remembering(saver):
    return chain(Said, desk=desk()).compile(saver)


def pruned_later(store, keys, **options):
    """By then no run is taken to be at work, so that only what is needed stays."""
    with later(hours=2):
        report = prune(store.location, keys, **options)
    assert report.clean
    return report


@EVERY
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("remembers", [True, None])
def test_a_paused_subgraph_does_not_pay_twice(store, keys, remembers, durability):
    payments = []
    pay = chain(Said, pay=lambda _: payments.append(1), ask=lambda _: {"said": interrupt("?")})
    agent = chain(Said, checkout=pay.compile()).compile(checkpointer=remembers)
    outer = chain(Said, begin=lambda _: {"label": "new"}, agent=agent)
    graph = protect(outer.compile(store.saver()), keys=keys)
    graph.invoke({"said": "open"}, thread(), durability=durability)
    if remembers:  # An edit makes any other subgraph start anew, on stock too.
        graph.update_state(thread(), {"label": "urgent"})
    pruned_later(store, keys, keep=1)
    assert graph.invoke(Command(resume="shipped"), thread())["said"] == "shipped"
    assert payments == [1]


@EVERY
@pytest.mark.parametrize("has_keys", [True, False])
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("remembers", [True, None])
def test_nor_does_one_that_a_task_calls(store, keys, remembers, durability, has_keys):
    """The store is sealed either way, and `prune` may have to do without its keys."""
    payments = []
    pay = chain(Said, pay=lambda _: payments.append(1), ask=lambda _: {"said": interrupt("?")})
    subgraph = pay.compile(checkpointer=remembers)

    @task
    def checkout(said):
        return subgraph.invoke({"said": said})["said"]

    @entrypoint(store.saver())
    def shop(said, *, previous):
        return [*(previous or ()), checkout(said).result()]

    graph = protect(shop, keys=keys)
    for answer in "ab":
        graph.invoke("open", thread(), durability=durability)
        pruned_later(store, keys if has_keys else None, keep=1)
        ended = graph.invoke(Command(resume=answer), thread(), durability=durability)
    assert (ended, payments) == (["a", "b"], [1, 1])


def replayed(graph, config):
    return config


def edited(graph, config):
    return graph.update_state(config, {"label": "edited"}, "__start__")


def copied(graph, config):
    return graph.update_state(config, None, "__copy__")


@EVERY
@pytest.mark.parametrize("fork", [replayed, edited, copied])
@pytest.mark.parametrize("keep", [2, 5])
def test_a_replay_gives_a_subgraph_what_it_knew_then(store, keys, fork, keep):
    witness = InMemoryStore()
    graph = protect(remembering(store.saver()), keys=keys, witness=witness)
    for said in "abcd":
        graph.invoke({"said": said}, thread())
    assert pruned_later(store, keys, keep=keep, witness=witness).checkpoints > 15
    kept = list(graph.get_state_history(thread()))
    assert (len(kept), kept[-1].next) == (keep, ("desk",))
    expected = {2: "a+b+c+d", 5: "a+b+c"}[keep]
    assert graph.invoke(None, fork(graph, kept[-1].config))["said"] == expected
    assert verify(store.location, keys, witness=witness).clean


@EVERY
def test_an_edit_that_outlives_its_parent_replays_from_the_same_moment(store, keys):
    graph = protect(remembering(store.saver()), keys=keys)
    for said in "abc":
        graph.invoke({"said": said}, thread())
    before_b = list(graph.get_state_history(thread()))[4].config
    edit = graph.update_state(before_b, {"said": "x"}, "__start__")
    pruned_later(store, keys, keep=1)
    assert graph.invoke(None, edit)["said"] == "a+x"


@EVERY
@pytest.mark.parametrize("is_sealed", [True, False])
@pytest.mark.parametrize(("fork", "durability"), [(replayed, "exit"), (copied, "sync")])
def test_a_replay_forgets_a_subgraph_that_first_ran_after_the_prune(
    store, keys, fork, durability, is_sealed
):
    keys = keys if is_sealed else None
    graph = protect(remembering(store.saver()), keys=keys)
    graph.invoke({"said": "a"}, thread(), interrupt_before=["desk"])
    assert pruned_later(store, keys, keep=1).checkpoints
    paused = graph.get_state(thread()).config
    assert graph.invoke(None, thread())["said"] == "a"
    assert graph.invoke(None, fork(graph, paused), durability=durability)["said"] == "a"


@EVERY
def test_a_list_that_another_graph_left_out_does_not_lock_a_pruned_thread(store, keys):
    with_list, without = (
        protect(chain(state, work=lambda _: None).compile(store.saver()), keys=keys)
        for state in (Heard, Said)
    )
    with_list.invoke({"said": "a", "heard": ["a"]}, thread())
    without.invoke({"said": "b"}, thread())
    pruned_later(store, keys, keep=1)
    assert with_list.get_state(thread()).values["said"] == "b"


@EVERY
def test_the_oldest_checkpoint_is_copied_again_though_its_parent_is_gone(store, keys):
    witness = InMemoryStore()
    graph = protect(remembering(store.saver()), keys=keys, witness=witness)
    for said in "ab":
        graph.invoke({"said": said}, thread())
    pruned_later(store, keys, keep=2, witness=witness)
    oldest = list(graph.get_state_history(thread()))[-1]
    assert graph.get_state(oldest.parent_config).values == {}
    for _ in range(2):
        assert graph.invoke(None, copied(graph, oldest.config))["said"] == "a+b"


@EVERY
@pytest.mark.parametrize("is_sealed", [True, False])
@pytest.mark.parametrize("fork", [replayed, edited, copied])
def test_a_replay_that_is_at_work_gives_a_subgraph_what_it_knew_then(store, keys, fork, is_sealed):
    def step(_):
        if reports is not None:
            reports.append(prune(store.location, keys, keep=1))

    keys, reports = keys if is_sealed else None, None
    outer = chain(Said, one=step, two=step, three=step, desk=desk())
    graph = protect(outer.compile(store.saver()), keys=keys)
    for said in "abc":
        graph.invoke({"said": said}, thread())
    before_b = [each for each in graph.get_state_history(thread()) if each.next == ("one",)][1]
    reports = []
    assert graph.invoke(None, fork(graph, before_b.config), durability="sync")["said"] == "a+b"
    assert reports[0].checkpoints > 15
    assert prune(store.location, keys, keep=1).clean
    sources = {each.metadata["source"] for each in graph.get_state_history(thread())}
    assert sources.isdisjoint(["fork", "update"])  # Once it is over, it needs them no more.


def edit(graph, durability):
    # An edit as the running node takes its task's id, on which even stock's MongoDBSaver fails.
    node = START if isinstance(graph.checkpointer.original, MongoDBSaver) else "work"
    if node == START and durability == "async":  # So does one as the step that is being stored.
        eventually(lambda: graph.get_state(thread()).next == ("work",))
    graph.update_state(thread(), {"notes": [long("edit") * 20]}, node)


def new_input(graph, durability):
    graph.invoke({"notes": [long("next") * 20]}, thread(), durability=durability)


@EVERY
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("overtake", [edit, new_input])
def test_a_run_that_is_overtaken_survives(store, keys, overtake, durability):
    def work(state):
        if state["notes"][-1] == "slow":
            overtake(other, durability)
            assert prune(store.location, keys, keep=1).rows

    slow, other, reader = (
        protect(chain(Notes, work=work).compile(store.saver()), keys=keys, compact=True)
        for _ in range(3)
    )
    notes = [*map(long, "abc"), "slow"]
    for note in notes:
        ended = slow.invoke({"notes": [note]}, thread(), durability=durability)
    assert ended["notes"] == notes == reader.get_state(thread()).values["notes"]
    assert verify(store.location, keys).clean


@EVERY
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_without_keys_that_is_overtaken_keeps_its_values(store, durability):
    def work(state):
        if state["notes"][-1] == "slow":
            graph.invoke({"notes": ["next"], "profile": {"name": "new"}}, thread())
            assert prune(store.location, keep=1).rows

    graph = protect(chain(Notes, work=work).compile(store.saver()))
    graph.invoke({"notes": ["first"], "profile": {"name": "old"}}, thread())
    ended = graph.invoke({"notes": ["slow"]}, thread(), durability=durability)
    assert graph.get_state(thread()).values == ended
    assert ended == {"notes": ["first", "slow"], "profile": {"name": "old"}}


class Logged(TypedDict):
    said: str
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=3)]


@EVERY
@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_run_that_stores_last_is_refused_if_its_delta_history_is_gone(store, keys, is_sealed):
    def work(state):
        if state["said"] == "slow":
            for _ in range(3):
                graph.invoke({"said": "next"}, thread())
            assert prune(store.location, keys, keep=1).rows
        return {"log": [state["said"]]}

    keys = keys if is_sealed else None
    graph = protect(chain(Logged, work=work).compile(store.saver()), keys=keys)
    graph.invoke({"said": "first"}, thread())
    with pytest.raises(SealpointError, match="that this run goes on from is gone"):
        graph.invoke({"said": "slow"}, thread(), durability="exit")
    assert graph.get_state(thread()).values["log"] == ["first", "next", "next", "next"]


@EVERY
@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_run_that_resumes_an_old_pause_survives_being_overtaken(store, keys, is_sealed):
    def work(state):
        if state["said"] == "slow":
            interrupt("?")
            graph.invoke({"said": "next"}, thread())
            overtaken = time_in_id(Address.of(list(graph.get_state_history(thread()))[2].config))
            graph.invoke({"said": "next"}, thread())
            with clock_of_prune(lambda: overtaken + LONGEST_STEP - timedelta(microseconds=1)):
                assert prune(store.location, keys, keep=1).clean
        return {"log": [state["said"]]}

    keys = keys if is_sealed else None
    graph = protect(chain(Logged, work=work).compile(store.saver()), keys=keys)
    for said in "first", "slow":
        graph.invoke({"said": said}, thread())
    graph.invoke(Command(resume="yes"), thread(), durability="sync")
    assert graph.get_state(thread()).values["log"] == ["first", "slow"]


@pytest.mark.parametrize(
    ("namespace", "parents", "callers"),
    [
        ("a:1|b:2", ["a:1", "", "a:1|b:2", "a:1|b:2|c:3"], ["", "a:1"]),
        ("a:1|1", ["", "a:1"], [""]),
        ("a:1|1|b:2", ["", "a:1|1", "a:1"], ["", "a:1", "a:1|1"]),
        ("a|b|c", ["", "a|b", "a:123456"], ["", "a:123456", "a|b"]),
        ("a|b:2", ["", "a", "a:1", "ab"], ["", "a:1", "a"]),
    ],
)
def test_the_callers_of_a_subgraph_are_the_graphs_around_it(namespace, parents, callers):
    found = callers_of(Address("t", namespace, "id"), {"parents": dict.fromkeys(parents, "id")})
    assert [each.namespace for each in found] == callers


def test_a_checkpoint_that_is_its_own_parent_does_not_hang_a_prune(store):
    graph = remembering(saver := store.saver())
    graph.invoke({"said": "a"}, thread())
    newest = saver.get_tuple(thread())
    saver.put(newest.config, newest.checkpoint, newest.metadata, {})
    assert prune(store.location, keep=1).clean
    assert graph.invoke({"said": "b"}, thread()) == {"said": "a+b"}
