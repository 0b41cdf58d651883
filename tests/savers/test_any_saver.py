"""What has to hold on every saver that is sealed through the generic layout.

The classes here need a `store` that is an `AnyStore`. They run on a home-made saver below, and on
third-party savers in tests/integrations/savers.
"""

import copy
import dataclasses
import operator
from collections import defaultdict
from contextlib import closing
from functools import cache, partial
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    RollbackError,
    SealedSaver,
    TamperError,
    UnsealedError,
    protect,
    scan,
    verify,
)
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.show.command import read_history

from tests.savers import test_scenarios as scenarios
from tests.seal.test_sealed_saver import conformance
from tests.support.graphs import Canary, pausing
from tests.support.own_savers import Homemade, HomemadeStore
from tests.support.releases import DeltaChannel
from tests.support.shop import SECRETS, extend, shop, summary
from tests.support.stores import Driver, thread

MARK = "__sealpoint__:1:"
SCENARIOS = (
    *(scenarios.interrupts, scenarios.retries, scenarios.parallel_sends, scenarios.subgraphs),
    *(scenarios.time_travel, scenarios.updates, scenarios.delta_channels, scenarios.delta_forks),
    *(scenarios.other_channels, scenarios.listing, scenarios.functional),
)
LINE = "a line that is long enough to be worth a segment " * 12


@dataclasses.dataclass
class Parcel:
    weight: int


class Chat(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    lines: Annotated[list[str], operator.add]
    ledger: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=3)]
    parcel: Parcel
    photo: bytes
    tags: set[str]


def chat(saver):
    """Each turn pauses inside a subgraph that a `Send` has started."""

    class Asked(TypedDict):
        ledger: list[str]

    inner = StateGraph(Asked).add_node("ask", lambda _: {"ledger": [interrupt("?")]})
    builder = StateGraph(Chat).add_node("sub", inner.add_edge(START, "ask").compile())
    builder.add_conditional_edges(START, lambda _: Send("sub", {}))
    return builder.compile(saver)


def turn(n):
    return {"messages": [HumanMessage(f"m{n}", id=str(n))], "lines": [f"{n}{LINE}"] * 4}


def notes(saver):
    builder = StateGraph(Chat).add_node("note", lambda _: {"lines": ["noted"]})
    return builder.add_edge(START, "note").compile(saver)


def play(scenario, saver, store, thread_id, durability, wrap=lambda graph: graph):
    def start(builder, **options):
        if isinstance(builder, StateGraph):
            graph = builder.compile(checkpointer=saver, **options)
        else:
            graph = entrypoint(checkpointer=saver)(builder)
        return Driver(wrap(graph), store, thread_id, durability)

    return [scenarios.observed(seen) for seen in scenario(start)]


def call(store, saver, method, *arguments, **options):
    if store.is_async:
        return store.wait(getattr(saver, f"a{method}")(*arguments, **options))
    return getattr(saver, method)(*arguments, **options)


def paused(store, graph, name):
    """Leaves `approve` waiting, and the writes of `note` pending beside it."""
    run = Driver(graph, store, name, "sync")
    order = {"card": "card-4242", "notes": [name], "items": [LINE] * 4}
    run.invoke(order, thread(name, api_key="sk-live-key"))
    return run


def paths(value, path=()):
    """The way to everything in a snapshot, with what is there."""
    yield path, value
    if type(value) in (dict, list):
        for key, part in value.items() if type(value) is dict else enumerate(value):
            yield from paths(part, (*path, key))


def records(snapshot):
    """Each `[text]` that holds a sealed record, by the way to it."""
    return {
        path: value
        for path, value in paths(snapshot)
        if type(value) is list and len(value) == 1 and str(value[0]).startswith(MARK)
    }


def one_of_each_kind(found):
    """For stores that are slow: the last of the records that differ only in their rows."""
    kinds = defaultdict(list)
    for path, value in found.items():
        kinds[str(path[0])[:16], "__sealpoint__" in str(path), len(path)].append((path, value))
    return dict(kind[-1] for kind in kinds.values())


def edited(value, path, new):
    if not path:
        return new
    changed = copy.copy(value)
    changed[path[0]] = edited(value[path[0]], path[1:], new)
    return changed


def flipped(record):
    (text,) = record
    middle = len(text) // 2
    return [text[:middle] + "AB"[text[middle] == "A"] + text[middle + 1 :]]


def check_scenario(store, keys, scenario, durability, ways):
    expected, saver = play(scenario, InMemorySaver(), store, "t", durability), store.saver()
    options = {
        "sealed": {"keys": keys},
        "compact": {"keys": keys, "compact": True, "witness": InMemoryStore()},
    }
    assert expected
    for way in ways:
        if way == "keyless":  # It keeps the saver's own habits, such as its order of writes.
            stock = play(scenario, saver, store, "stock", "sync")
            assert play(scenario, saver, store, way, "sync", protect) == stock
            continue
        sealed = partial(protect, **options[way])
        assert play(scenario, saver, store, way, durability, sealed) == expected, way


class Runs:
    """Honest work. These run through both the sync and the async API."""

    def test_no_plain_text_is_stored(self, store, keys):
        paused(store, protect(shop(store.saver()), keys=keys), "sealed")
        sealed = store.raw_bytes()
        paused(store, shop(store.saver()), "control")
        control = store.raw_bytes()
        assert [secret for secret in SECRETS if secret.encode() in sealed] == []
        assert sum(secret.encode() in control for secret in SECRETS) >= 3

    def test_a_stock_thread_is_adopted(self, store, keys):
        stock = chat(store.saver())
        given = {"parcel": Parcel(3), "tags": {"a"}}
        Driver(stock, store, "t", "sync").invoke(turn(0) | given)
        with pytest.raises(UnsealedError):
            Driver(protect(stock, keys=keys), store, "t").state()
        run = Driver(protect(stock, keys=keys, accept_unsealed=True), store, "t")
        assert [one.value for one in run.state().interrupts] == ["?"]
        for n in 1, 2, 3:
            run.invoke(Command(resume=f"r{n}"))
            run.invoke(turn(n))
        for reader in run, Driver(protect(stock, keys=keys), store, "t"):
            values = reader.state().values
            assert values["messages"] == [turn(n)["messages"][0] for n in range(4)]
            assert values["ledger"] == ["r1", "r2", "r3"]
            assert given.items() <= values.items()

    def test_a_thread_passes_between_the_workers_of_a_rolling_deploy(self, store, keys):
        stock = chat(store.saver())
        old = protect(stock) if store.works_without_keys else stock
        reading = protect(stock, keys=keys, seal_writes=False)
        sealing = protect(stock, keys=keys, accept_unsealed=True, compact=True)
        order = [old, reading, reading, old, reading, sealing, sealing, reading, sealing, reading]
        for n, worker in enumerate(order):
            run = Driver(worker, store, "t", "sync")
            run.invoke(Command(resume=f"r{n}") if n % 2 else turn(n) | {"parcel": Parcel(n)})
            values = run.state().values
            assert values["lines"] == [
                line for k in range(0, n + 1, 2) for line in turn(k)["lines"]
            ]
            assert values["ledger"] == [f"r{k}" for k in range(1, n + 1, 2)]
            assert values["parcel"] == Parcel(n - n % 2)

    def test_an_unsealed_value_with_bytes_comes_back(self, store, keys):
        graph = protect(notes(store.saver()), keys=keys, seal_writes=False)
        given = {"photo": b"\xff\0", "parcel": Parcel(1), "messages": turn(0)["messages"]}
        run = Driver(graph, store, "t")
        run.invoke(given)
        assert given.items() <= run.state().values.items()

    def test_the_probe_stores_nothing_and_is_quiet(self, store, keys, caplog):
        saver = store.saver()
        caplog.set_level("INFO")
        assert Driver(protect(shop(saver), keys=keys), store, "t").state().values == {}
        assert (store.snapshot(), caplog.messages) == ({}, [])

    def test_the_commands_reach_every_thread_and_subgraph(self, store, keys):
        saver, witness = store.saver(), InMemoryStore()
        graph = protect(chat(saver), keys=keys, compact=True, witness=witness)
        for name in "one", "user:{2}*":
            Driver(graph, store, name).invoke(turn(0) | {"parcel": Parcel(1)})
        report = verify(store.idle(saver), keys, witness=witness)
        untouched = store.snapshot()
        assert (report.findings, report.rows) == ([], len(records(untouched)))
        assert scan(SealedSaver(store.idle(saver), keys), graph=graph, keys=keys).clean
        assert [use.name[1] for use in scan(store.idle(saver), keys=keys).blocked] == ["Parcel"]
        history = read_history(store.idle(saver), "user:{2}*", keys=keys)
        assert history.chosen.values["lines"] == turn(0)["lines"]
        assert len({step.at.namespace for step in history.steps}) == 2
        path, record = next((p, r) for p, r in records(untouched).items() if "sub:" in str(p[0]))
        store.restore(edited(untouched, path, flipped(record)))
        assert [one.kind for one in verify(store.idle(saver), keys).findings] == ["tampered"]

    @pytest.mark.parametrize("way", ["stock thread out", "sealed thread in", "plain thread in"])
    def test_copy_moves_a_paused_thread(self, store, keys, way):
        source, target = (store.saver(), Homemade())[:: 1 if "out" in way else -1]
        graph = protect(chat(source), keys=keys, compact=True) if "sealed" in way else chat(source)
        for given in turn(0) | {"parcel": Parcel(1)}, Command(resume="a"), turn(1):
            Driver(graph, store, "t", "sync").invoke(given)
        keys = None if "plain" in way else keys
        ends = [end if type(end) is Homemade else store.idle(end) for end in (source, target)]
        if keys is None and not store.works_without_keys:
            with pytest.raises(ConfigError, match="Pass keys"):
                Copier().copy(*ends)
            assert store.snapshot() == {}
            return
        report = Copier(keys).copy(*ends)
        assert (report.findings, report.threads) == ([], 1)
        state = Driver(protect(chat(target), keys=keys), store, "t").invoke(Command(resume="b"))
        assert state["messages"] == turn(0)["messages"] + turn(1)["messages"]
        assert (state["ledger"], state["parcel"]) == (["a", "b"], Parcel(1))

    def test_a_rollback_or_a_deletion_is_caught_by_the_witness(self, store, keys):
        saver, witness = store.saver(), InMemoryStore()
        graph = notes(saver)
        run = Driver(protect(graph, keys=keys, witness=witness), store, "t")
        run.invoke({})
        earlier = store.snapshot()
        run.invoke({})
        for snapshot in earlier, {}:
            store.restore(snapshot)
            with pytest.raises(RollbackError):
                Driver(protect(graph, keys=keys, witness=witness), store, "t").state()
        store.restore(earlier)
        assert verify(store.idle(saver), keys, witness=witness).counts == {"rollback": 1}
        call(store, run.graph.checkpointer, "delete_thread", "t")
        assert run.state().values == {}


class Conforms:
    def test_conformance_is_no_worse_than_the_bare_savers(self, store, keys):
        saver = store.saver()
        wrapped = [SealedSaver(saver, keys, compact=True)]
        if store.works_without_keys and not store.is_slow:
            wrapped.append(protect(pausing(saver)).checkpointer)
        bare = cache(lambda: conformance(store, saver))
        for each in wrapped:
            results = conformance(store, each)
            assert results["put"][1] > 5
            for name, (detected, passed, failed) in results.items():
                if failed or not store.is_slow:
                    assert detected == bare()[name][0], name
                    assert (passed >= bare()[name][1], failed <= bare()[name][2]) == (True, True)


class Tampering:
    """Edits of raw rows."""

    @pytest.fixture
    def sealed(self, store, keys):
        """A paused thread, a way to load all of it afresh, and another thread's records."""
        saver = store.saver()
        paused(store, protect(shop(saver), keys=keys, compact=True), "other")
        others = list(records(store.snapshot()).values())
        store.restore({})
        paused(store, protect(shop(saver), keys=keys, compact=True), "t")

        def load(**options):
            run = Driver(protect(shop(saver), keys=keys, **options), store, "t")
            return list(map(summary, [run.state(), *run.history()]))

        return saver, store.snapshot(), load, others

    def test_no_record_can_be_changed_moved_or_replaced(self, store, keys, sealed):
        saver, untouched, load, others = sealed
        honest, found = load(), records(untouched)
        texts = list(found.values())
        assert len(found) > 10
        for path, record in (one_of_each_kind(found) if store.is_slow else found).items():
            n = texts.index(record)
            forgeries = [flipped(record), others[n], texts[n - 1], [MARK], ["plain"]]
            for forged in forgeries[: 2 if store.is_slow else None]:
                store.write(path[0], edited(untouched, path, forged)[path[0]])
                with pytest.raises(TamperError):
                    load()
                if forged in forgeries[::4]:
                    assert not verify(store.idle(saver), keys).clean, path
            store.write(path[0], untouched[path[0]])
        assert load() == honest
        assert verify(store.idle(saver), keys).clean

    def test_readable_parts_cannot_be_changed(self, store, sealed):
        _, untouched, load, _ = sealed
        ids = sorted({v["id"] for _, v in paths(untouched) if type(v) is dict and "ts" in v})
        edits = {}
        for path, value in paths(untouched):
            name = next((key for key in reversed(path) if key != "S"), None)
            if name in ("parent", "parent_checkpoint_id") and value == ids[1]:
                edits["parent"] = path, ids[0]
            elif name == "ts" or (name == "source" and "metadata" in path):
                edits[name] = path, "update"
            elif name == "channel" and value == "notes" and "blobs" not in str(path):
                edits[name] = path, "approved"
            elif name == "channel_values":
                edits[name] = path, {**value, "approved": True}
        assert len(edits) == 5
        for path, value in edits.values():
            store.restore(edited(untouched, path, value))
            with pytest.raises(TamperError):
                load()

    def test_no_row_can_be_deleted_unseen(self, store, keys):
        """Not one with a segment, a value or a write that the state needs."""
        graph, witness = shop(store.saver()), InMemoryStore()
        options = {"keys": keys, "compact": True, "witness": witness}
        honest = paused(store, protect(graph, **options), "t").state()
        untouched, problems = store.snapshot(), set()
        for key in list(untouched)[:: 3 if store.is_slow else 1]:
            store.remove(key)
            try:
                state = Driver(protect(graph, **options), store, "t").state()
            except TamperError as error:
                problems.add(error.problem)
            else:
                assert state.values == honest.values, key
            store.write(key, untouched[key])
        assert len(problems) >= 2

    def test_a_missing_segment_is_noticed(self, store, keys):
        saver = store.saver()
        run = Driver(protect(notes(saver), keys=keys, compact=True), store, "t", "sync")
        run.invoke({"lines": [LINE] * 20})
        owner = run.history()[1].config["configurable"]["checkpoint_id"]
        untouched = store.snapshot()
        store.restore({key: row for key, row in untouched.items() if owner not in str(key)})
        with pytest.raises(TamperError, match="segment"):
            Driver(protect(notes(saver), keys=keys), store, "t").state()
        assert verify(store.idle(saver), keys).counts["tampered"]

    def test_no_planted_class_is_built(self, store, keys, sealed):
        saver, untouched, load, _ = sealed
        for path in one_of_each_kind(records(untouched)):
            store.restore(edited(untouched, path, [store.planted(Canary)]))
            with pytest.raises(TamperError):
                load()
            with pytest.raises((TamperError, BlockedTypeError)):
                load(accept_unsealed=True)
            assert not scan(store.idle(saver), keys=keys).clean
        assert not Canary.built

    def test_no_class_in_an_unsealed_thread_is_built(self, store, keys):
        saver = store.saver()
        stock = pausing(saver)
        Driver(stock, store, "t", "sync").invoke({"value": {"in": [Canary("a")]}})
        Canary.built.clear()
        Driver(stock, store, "t").state()
        assert Canary.built
        Canary.built.clear()
        graphs = [protect(stock, keys=keys, accept_unsealed=True)]
        for graph in graphs + ([protect(stock)] if store.works_without_keys else []):
            for load in (run := Driver(graph, store, "t")).state, run.history:
                with pytest.raises(BlockedTypeError, match="graphs:Canary"):
                    load()
        assert [use.name[1] for use in scan(store.idle(saver)).blocked] == ["Canary"]
        assert scan(store.idle(saver), allow=[Canary]).clean
        assert not Canary.built

    def test_a_reader_without_keys_refuses(self, store, keys):
        stock = shop(store.saver())
        if not store.works_without_keys:
            with pytest.raises(ConfigError, match="Pass keys="):
                protect(stock)
            return
        sealing = protect(stock, keys=keys, accept_unsealed=True)
        paused(store, sealing, "sealed")
        plain = paused(store, stock, "sealed write").state().config
        call(store, sealing.checkpointer, "put_writes", plain, [("notes", ["x"])], "task")
        paused(store, sealing, "sealed ancestors")
        reading = protect(stock, keys=keys, seal_writes=False)
        Driver(reading, store, "sealed ancestors").invoke(Command(resume=True))
        for name in "sealed", "sealed write", "sealed ancestors":
            with pytest.raises(ConfigError, match="sealed"):
                Driver(protect(stock), store, name).state()


class Trims:
    """For savers that have `prune`."""

    @pytest.mark.parametrize("compact", [False, True])
    def test_prune_keeps_the_state_and_its_pending_writes(self, store, keys, compact):
        class State(TypedDict):
            lines: Annotated[list[str], operator.add]

        builder = StateGraph(State).add_node("ask", lambda _: {"lines": [interrupt("?")]})
        saver, witness = store.saver(), InMemoryStore()
        graph = builder.add_edge(START, "ask").compile(saver)
        run = Driver(protect(graph, keys=keys, compact=compact, witness=witness), store, "t")
        for given in {"lines": [LINE] * 9}, Command(resume="a"), {"lines": ["b"]}:
            run.invoke(given)
        call(store, run.graph.checkpointer, "prune", ["t"])
        assert len(run.history()) == len(run.state().interrupts) == 1
        assert verify(store.idle(saver), keys, witness=witness).clean
        assert run.invoke(Command(resume="c")) == {"lines": [*[LINE] * 9, "a", "b", "c"]}


class TestHomemade(Runs, Trims):
    @pytest.fixture(params=["sync", "async"])
    def store(self, request):
        with closing(HomemadeStore(request.param)) as made:
            yield made

    @pytest.mark.parametrize("scenario", SCENARIOS)
    def test_same_as_stock(self, store, keys, scenario):
        durability = "exit" if store.is_async else "async"
        ways = ["compact"] if store.is_async else ["keyless", "sealed"]
        check_scenario(store, keys, scenario, durability, ways)


class TestHomemadeRows(Tampering, Conforms):
    @pytest.fixture
    def store(self):
        with closing(HomemadeStore()) as made:
            yield made
