"""Everything LangGraph does gives the same results protected and sealed as on stock."""

import operator
from collections import Counter
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue, Topic, UntrackedValue
from langgraph.errors import InvalidUpdateError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt

from sealpoint import protect
from sealpoint.seal import compaction

from tests.support.releases import DeltaChannel
from tests.support.stores import Driver, thread

SAVERS = (
    *("memory", "memory-async", "sqlite", "sqlite-async", "mongodb", "mongodb-async"),
    *("postgres", "postgres-pool", "postgres-async", "postgres-async-pool"),
)


class State(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    untouched: Annotated[list[str], operator.add]
    settings: dict[str, int]
    count: int
    note: str | None


def extend(log, batches):
    return log + [item for batch in batches for item in batch]


class DeltaState(TypedDict, total=False):
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=4)]
    slow: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=1000)]
    count: int


def logs(name):
    return lambda state: {"log": [name]}


def chain(schema, **nodes):
    return StateGraph(schema).add_sequence(nodes.items()).add_edge(START, next(iter(nodes)))


def asks(state):
    return {"log": [f"{interrupt('first?')}, {interrupt('second?')}"], "note": None}


def interrupts(start):
    run = start(chain(State, a=logs("a"), ask=asks, b=logs("b")))
    run.invoke({"log": [], "settings": {"x": 1}, "note": "hello"})
    yield run.state()
    run.invoke(None)
    run.invoke(Command(resume="yes", update={"count": 3}))
    yield run.state()
    run.invoke(Command(resume="no"))
    yield from run.history()


def retries(start):
    attempts = Counter()

    def fails(name, times):
        def node(state):
            attempts[name] += 1
            if attempts[name] <= times:
                raise ConnectionError(name)
            return {"log": [name]}

        return node

    builder = chain(State, a=logs("a"), broken=fails("broken", 2))
    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    builder.add_node("flaky", fails("flaky", 2), retry_policy=policy).add_edge("broken", "flaky")
    run = start(builder)
    for given in ({"log": []}, None, None):
        with suppress(ConnectionError):
            run.invoke(given)
        yield run.state()


def parallel_sends(start):
    def work(job):
        return {"log": [f"{job['n']}:{interrupt(job['n']) if job['n'] % 2 else 'auto'}"]}

    builder = chain(State, a=logs("a")).add_node("work", work)
    builder.add_conditional_edges("a", lambda _: [Send("work", {"n": n}) for n in range(5)])
    run = start(builder)
    run.invoke({"log": []})
    yield (paused := run.state())
    run.invoke(Command(resume={one.id: f"ok{one.value}" for one in paused.interrupts}))
    yield run.state()


def subgraphs(start):
    inner = chain(State, i=logs("i"), ask=asks).compile()
    kept = chain(State, k=logs("k")).compile(checkpointer=True)
    run = start(chain(State, a=logs("a"), inner=inner, kept=kept))
    run.invoke({"log": []})
    yield (nested := run.state(subgraphs=True).tasks[0].state)
    run.update({"count": 7}, nested.config)
    run.invoke(Command(resume="one"))
    run.invoke(Command(resume="two"))
    yield from run.history()


def time_travel(start, schema=State):
    run = start(chain(schema, a=logs("a"), b=logs("b"), c=logs("c")))
    for turn in range(3):
        run.invoke({"log": [f"in{turn}"], "count": turn})
    past = run.history()[-2]
    run.invoke(None, past.config)
    yield run.state()
    run.invoke(None, run.update({"log": ["fork"]}, past.config, as_node="a"))
    run.invoke({"log": ["again"]}, past.config)
    yield from run.history()


def updates(start):
    run = start(chain(State, a=logs("a"), b=logs("b")), interrupt_before=["b"])
    run.update({"log": ["fresh"], "settings": {"a": 1}}, as_node="a")
    run.update({"count": 1})
    run.update(None, as_node="__copy__")
    run.update({"log": Overwrite(["reset"])})
    yield run.state()
    run.update(None, as_node=END)
    run.update({"note": "n"}, as_node="__input__")
    run.invoke(None)
    yield from run.history()


def delta_channels(start):
    run = start(chain(DeltaState, a=logs("a"), ask=lambda _: {"slow": [interrupt("?")]}))
    for turn in range(7):
        run.invoke({"log": [f"in{turn}"]})
        run.invoke(Command(resume=f"answer{turn}"))
        yield run.state()
    run.update({"slow": ["edited"]})
    run.invoke({"log": Overwrite(["reset"])})
    yield from run.history(limit=5)


def delta_forks(start):
    return time_travel(start, DeltaState)


def other_channels(start):
    class Mixed(TypedDict, total=False):
        log: Annotated[list[str], operator.add]
        brief: Annotated[dict, EphemeralValue]
        events: Annotated[list[str], Topic(str, accumulate=True)]
        client: Annotated[object, UntrackedValue]

    builder = chain(Mixed, a=lambda _: {"brief": {"k": 1}, "events": "e", "client": object()})
    builder.add_node("left", logs("left")).add_node("right", lambda _: {"log": [interrupt("?")]})
    builder.add_node("join", logs("join"), defer=True).add_edge(["left", "right"], "join")
    run = start(builder.add_edge("a", "left").add_edge("a", "right"))
    run.invoke({"log": []})
    run.invoke(Command(resume="r"))
    yield from run.history()


def listing(start):
    run = start(chain(State, a=logs("a"), b=logs("b")))
    for user in ("ann", "bob", "ann"):
        run.invoke({"log": []}, thread(run.config["configurable"]["thread_id"], user=user, tier=2))
    everything = run.history()
    for query in (
        {"filter": {"user": "ann"}},
        {"filter": {"user": "ann", "source": "loop"}, "limit": 2},
        {"filter": {"tier": 2, "step": 2}},
        {"filter": {"user": "nobody"}},
        {"before": everything[1].config, "limit": 3},
        {"before": everything[0].config, "filter": {"user": "bob"}, "limit": 1},
    ):
        yield [(state.metadata["step"], state.metadata["user"]) for state in run.history(**query)]


def functional(start):
    @task
    def double(n):
        return n * 2

    def flow(n, *, previous=None):
        doubled = [future.result() for future in [double(n), double(n + 1)]]
        return [*(previous or []), *doubled, interrupt("?")]

    run = start(flow)
    for n in (1, 5):
        run.invoke(n)
        yield run.invoke(Command(resume=f"r{n}"))


def observed(seen):
    if not hasattr(seen, "tasks"):
        return seen
    tasks = [(t.name, t.result, t.error, [i.value for i in t.interrupts]) for t in seen.tasks]
    metadata = {key: value for key, value in seen.metadata.items() if key != "parents"}
    return seen.values, seen.next, tasks, metadata, seen.parent_config is None


@pytest.mark.quick(store="sqlite", durability="sync")
@pytest.mark.quick(store="memory-async", durability="async")
@pytest.mark.quick(store="memory", durability="exit")
@pytest.mark.quick(store="sqlite-async", durability="async", scenario=interrupts)
@pytest.mark.stores(*SAVERS)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(
    "scenario",
    [
        *(interrupts, retries, parallel_sends, subgraphs, time_travel, updates),
        *(delta_channels, delta_forks, other_channels, listing, functional),
    ],
)
def test_same_as_stock(store, keys, scenario, durability, monkeypatch):
    saver = store.saver()

    def play(thread_id, wrap):
        def start(builder, **options):
            if isinstance(builder, StateGraph):
                graph = builder.compile(checkpointer=saver, **options)
            else:
                graph = entrypoint(checkpointer=saver)(builder)
            return Driver(wrap(graph), store, thread_id, durability)

        return [observed(seen) for seen in scenario(start)]

    try:
        stock = play("stock", lambda graph: graph)
    except InvalidUpdateError:
        pytest.skip("This LangGraph cannot play the scenario by itself.")
    assert stock
    assert play("protected", protect) == stock
    assert play("sealed", lambda graph: protect(graph, keys=keys, compress=True)) == stock
    # These states are small, so without this nothing would be worth compacting.
    monkeypatch.setattr(compaction, "_SMALLEST_VALUE", 2)
    monkeypatch.setattr(compaction, "_SHORTEST_RUN", 1)
    options = {"keys": keys, "compact": True, "witness": InMemoryStore()}
    assert play("compact", lambda graph: protect(graph, **options)) == stock
