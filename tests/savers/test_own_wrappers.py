"""An application's own wrappers and savers: what `test_any_saver` does not ask of all savers."""

import json
import operator
import sys
import types
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import ConfigError, Keyring, TamperError, protect, scan, verify

from tests.savers import test_any_saver as any_saver
from tests.savers import test_scenarios as scenarios
from tests.savers.test_any_saver import LINE, chat, turn
from tests.support import cli, own_savers
from tests.support.graphs import DATA, Canary, pausing
from tests.support.own_savers import Caching, Homemade, HomemadeStore, Routing
from tests.support.shop import SECRETS, pause, shop
from tests.support.stores import Driver, Memory, thread

WRAPPERS = {
    "tracing": own_savers.Tracing,
    "retrying": own_savers.Retrying,
    "caching": Caching,
    "routing": lambda saver: Routing(first=saver, second=InMemorySaver()),
    "delegating": own_savers.Delegating,
    "slots": own_savers.Slotted,
}


class Lines(TypedDict):
    lines: Annotated[list[str], operator.add]


def all_but_caching(saver):
    for name, wrap in WRAPPERS.items():
        saver = saver if name == "caching" else wrap(saver)
    return saver


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("cls", [Homemade, InMemorySaver])
def test_same_as_stock(keys, wrapper, cls):
    with closing(Memory("async" if cls is Homemade else "")) as store:
        store.saver = lambda: WRAPPERS[wrapper](cls())
        for scenario in scenarios.subgraphs, scenarios.delta_forks:
            ways = ["compact"] if scenario is scenarios.delta_forks else ["keyless", "sealed"]
            any_saver.check_scenario(store, keys, scenario, "sync", ways)


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_a_cache_in_front_of_a_known_saver(store, keys):
    saver = Caching(store.saver())
    graph = protect(any_saver.notes(saver), keys=keys, compact=True)
    for n in range(4):
        graph.invoke(
            turn(n) | {"ledger": [str(n)], **({} if n else {"tags": {"unchanged"}})}, thread()
        )
        values = graph.get_state(thread()).values
        assert (values["ledger"], values["tags"]) == ([*map(str, range(n + 1))], {"unchanged"})
    assert protect(any_saver.notes(saver.inner), keys=keys).get_state(thread()).values == values
    assert verify(store.location, keys).clean


@pytest.mark.stores("memory", "sqlite", "postgres")
def test_a_wrapper_may_be_added_to_a_compact_thread_and_taken_away(store, keys):
    saver, lines = store.saver(), []
    traced = own_savers.Tracing(saver)
    for n, each in enumerate([saver, traced, saver, Routing(one=saver, two=Homemade())]):
        protect(any_saver.notes(each), keys=keys, compact=True).invoke(turn(n), thread())
        lines += [*turn(n)["lines"], "noted"]
        newest, *_ = protect(any_saver.notes(each), keys=keys).get_state_history(thread())
        assert newest.values["lines"] == lines


@pytest.mark.stores("postgres")
def test_a_compact_thread_is_pruned_through_a_wrapper(store, keys):
    class Pruning(own_savers.Tracing):
        def prune(self, thread_ids, *, strategy):
            self.inner.prune(thread_ids, strategy=strategy)

    builder = StateGraph(Lines).add_node("n", lambda _: None).add_edge(START, "n")
    graph = protect(builder.compile(Pruning(store.saver())), keys=keys, compact=True)
    for n in range(3):
        state = graph.invoke({"lines": [f"{n}{LINE}"] * 9}, thread())
    graph.checkpointer.prune(["t"])
    assert [each.values for each in graph.get_state_history(thread())] == [state]
    assert verify(store.location, keys).clean


class ValuesApart(Homemade):
    """Keeps the first value that it is given for each channel and integer version."""

    def put(self, config, checkpoint, metadata, new_versions):
        values = checkpoint["channel_values"]
        for name in new_versions.keys() & values.keys():
            key = "value", *own_savers.address(config)[:2], name, operator.index(new_versions[name])
            with self.lock:
                self.rows.setdefault(key, self.packer.pack(values[name]))
        return super().put(config, {**checkpoint, "channel_values": {}}, metadata, {})

    def _tuple(self, thread_id, namespace, checkpoint_id):
        row = super()._tuple(thread_id, namespace, checkpoint_id)
        for name, version in row.checkpoint["channel_versions"].items():
            if packed := self.rows.get(("value", thread_id, namespace, name, version)):
                row.checkpoint["channel_values"][name] = self.packer.unpack(packed)
        return row


@pytest.mark.parametrize("scenario", [scenarios.time_travel, scenarios.updates])
def test_branches_that_share_integer_versions_keep_their_own_values(keys, scenario):
    with closing(Memory()) as store:
        store.saver = ValuesApart
        any_saver.check_scenario(store, keys, scenario, "async", ["sealed", "compact"])


class TestSeveralLevels(any_saver.Runs, any_saver.Tampering, any_saver.Conforms):
    @pytest.fixture
    def store(self):
        with closing(HomemadeStore(wrap=all_but_caching)) as made:
            made.is_slow = True
            yield made


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_a_wrapper_routes_among_savers_of_several_kinds(store, keys):
    savers = {"known": store.saver(), "memory": InMemorySaver(), "own": Homemade()}
    pause(protect(shop(savers["known"]), keys=keys), "earlier")
    router = Routing(**savers)
    graph = protect(shop(router), keys=keys, compact=True)
    order = {"card": "card-4242", "items": [LINE] * 3}
    for region, saver in savers.items():
        graph.invoke(order, thread(region, region=region))
        assert graph.invoke(Command(resume=True), thread(region, region=region))["approved"]
        with pytest.raises(ConfigError, match="sealed"):
            protect(shop(saver)).get_state(thread(region))
    assert graph.invoke(Command(resume=True), thread("earlier", region="known"))["approved"]
    stored = store.raw_bytes() + repr([vars(savers["memory"]), savers["own"].rows]).encode()
    assert [secret for secret in SECRETS if secret.encode() in stored] == []
    assert verify(router, keys).findings == []


def test_a_wrappers_own_mistake_is_no_alarm(keys):
    graph = protect(pausing(Routing(eu=Homemade())), keys=keys)
    with pytest.raises(KeyError, match="mars"):
        graph.get_state(thread(region="mars"))


def test_text_that_looks_like_a_record_is_an_ordinary_value(keys):
    value = [f"{any_saver.MARK}AAAA"]
    graph = protect(pausing(Homemade()), keys=keys)
    graph.invoke({"value": value}, thread())
    assert graph.get_state(thread()).values == {"value": value}
    pausing(saver := Homemade()).invoke({"value": value}, thread())
    for adopting in (
        protect(pausing(saver), keys=keys, accept_unsealed=True),
        protect(pausing(saver)),
    ):
        assert adopting.get_state(thread()).values == {"value": value}


def test_a_bytearray_stays_one_without_keys():
    graph = protect(pausing(Homemade()))
    graph.invoke({"value": bytearray(b"a")}, thread())
    assert type(graph.get_state(thread()).values["value"]) is bytearray


def test_a_thread_is_copied_with_its_segments_and_subgraphs(keys):
    saver, witness = Homemade(), InMemoryStore()
    graph = protect(chat(saver), keys=keys, compact=True, witness=witness)
    for given in turn(0), Command(resume="a"), turn(1):
        graph.invoke(given, thread())
    graph.checkpointer.copy_thread("t", "copy")
    expected = graph.invoke(Command(resume="b"), thread())
    graph.checkpointer.delete_thread("t")
    assert graph.invoke(Command(resume="b"), thread("copy")) == expected
    assert verify(saver, keys, witness=witness).clean
    saver.copy_thread("copy", "by the saver itself")
    with pytest.raises(TamperError):
        graph.get_state(thread("by the saver itself"))


def test_deleting_a_run_keeps_the_segments_of_later_ones(keys):
    builder = StateGraph(Lines).add_node("n", lambda _: None).add_edge(START, "n")
    graph = protect(builder.compile(saver := Homemade()), keys=keys, compact=True)
    for run_id in "first", "second":
        graph.invoke({"lines": [run_id + LINE] * 9}, thread(run_id=run_id))
    before = graph.get_state(thread()).values
    graph.checkpointer.delete_for_runs(["first"])
    assert {state.metadata["run_id"] for state in graph.get_state_history(thread())} == {"second"}
    assert graph.get_state(thread()).values == before
    assert verify(saver, keys).clean


@pytest.mark.parametrize(
    "setting",
    [
        {"ttl": 5},
        {"ttl_config": {"default_ttl": 5}},
        {"repo": types.SimpleNamespace(ttl_seconds=5)},
    ],
    ids=repr,
)
def test_compact_is_refused_with_a_ttl(keys, setting):
    vars(saver := Homemade()).update(setting)
    protect(pausing(saver), keys=keys)
    with pytest.raises(ConfigError, match="TTL"):
        protect(pausing(own_savers.Tracing(saver)), keys=keys, compact=True)
    vars(cache := Caching(Homemade())).update(setting)  # A wrapper's TTL deletes no checkpoint.
    protect(pausing(cache), keys=keys, compact=True)


class TestCommands:
    @pytest.fixture
    def app(self, monkeypatch, tmp_path, keys):
        monkeypatch.setitem(sys.modules, "app", app := types.ModuleType("app"))
        keys.save(tmp_path / "keys.json")
        monkeypatch.setenv("SEALPOINT_KEYS", str(tmp_path / "keys.json"))
        return app

    @pytest.mark.stores("memory", "sqlite", "sqlite-async", "postgres-async", "mongodb")
    def test_a_known_saver_may_be_named(self, store, app, keys):
        app.saver = store.saver()
        app.graph = protect(chat(app.saver), keys=keys, compact=True)
        Driver(app.graph, store, "t").invoke(turn(0))
        assert "all authentic" in cli.succeeds("verify", "app:saver")
        assert "m0" in cli.succeeds("show", "app:graph", "--thread", "t")
        Driver(pausing(app.saver), store, "plain").invoke({"value": [Canary()], "other": b"x"})
        Canary.built.clear()
        status, out, _ = cli.sealpoint(
            "scan", "app:saver", "--accept-unsealed", "--format", "sarif"
        )
        assert status == 1
        assert [one["ruleId"] for one in json.loads(out)["runs"][0]["results"]] == ["blocked-type"]
        assert "Canary" in cli.sealpoint("show", "app:saver", "--thread", "plain").out
        assert not Canary.built

    @pytest.mark.parametrize("command", ["seal", "rotate", "unseal"])
    def test_rows_are_not_rewritten_in_place(self, app, command):
        pausing(saver := Homemade()).invoke({}, thread())
        app.saver, before = saver, dict(saver.rows)
        for more in (), ("--dry-run",):
            status, _, err = cli.sealpoint(command, "app:saver", *more)
            assert (status, "sealpoint copy" in err, saver.rows) == (2, True, before)

    @pytest.mark.parametrize("without_a_thread", ["nothing", "an error"])
    def test_what_cannot_be_listed_is_not_clean(self, app, keys, without_a_thread):
        class RootOnly(Homemade):
            def list(self, config, **query):
                if config is None and without_a_thread == "an error":
                    raise ValueError("SECRET")
                return (
                    super().list(thread(**config["configurable"], checkpoint_ns=""))
                    if config
                    else ()
                )

        app.saver = RootOnly()
        protect(chat(app.saver), keys=keys).invoke(turn(0), thread())
        for command in "scan", "verify":
            status, out, err = cli.sealpoint(command, "app:saver")
            assert (status, "--thread" in err, "SECRET" in out + err) == (2, True, False)
        for command in "scan", "verify", "show":
            status, out, _ = cli.sealpoint(command, "app:saver", "--thread", "t")
            assert (status, "subgraphs" in out) == (1, True)

    def test_a_damaged_row_is_not_clean(self, app):
        pausing(saver := Homemade()).invoke({}, thread())
        saver.rows[min(saver.rows)] = "msgpack", b"\xc1"
        with pytest.raises(ConfigError, match="could not list"):
            scan(saver)

    def test_a_saver_that_builds_by_itself_is_not_read(self, app):
        class OwnWay(Homemade):
            packer = Homemade().packer

            def __init__(self):
                self.rows = {}

        app.saver = OwnWay()
        pausing(app.saver).invoke({"value": Canary()}, thread())
        Canary.built.clear()
        assert cli.sealpoint("scan", "app:saver").status == 2
        assert not Canary.built

    def test_anything_else_is_refused(self, app):
        app.number, app.memory = 5, InMemoryStore()
        assert "not a saver" in cli.sealpoint("scan", "app:number").err
        assert "takes a saver" in cli.sealpoint("scan", "app:memory").err


class TestFrozenLayout:
    """The rows in tests/data/generic-1, which every release has to open."""

    folder = DATA / "generic-1"

    @pytest.fixture
    def saver(self):
        rows = json.loads((self.folder / "rows.json").read_text())
        return Homemade({tuple(key): Homemade().packer.pack(row) for key, row in rows})

    @pytest.mark.parametrize("name", ["whole", "compact"])
    def test_its_threads_resume(self, saver, name):
        keys = Keyring.load(self.folder / "keys.json")
        assert verify(saver, keys).clean
        state = protect(chat(saver), keys=keys).invoke(Command(resume="b"), thread(name))
        assert state["lines"] == turn(0)["lines"] + turn(1)["lines"]
        assert [message.content for message in state["messages"]] == ["m0", "m1"]
        assert state["ledger"] == ["a", "b"]

    def test_new_rows_have_the_same_shape(self, saver, keys):
        def shapes(saver):
            rows = [saver.packer.unpack(packed) for packed in saver.rows.values()]
            return {path for row in rows for path, _ in any_saver.paths(row)}

        graph = protect(chat(new := Homemade()), keys=keys)
        for given in turn(0), Command(resume="a"), turn(1):
            graph.invoke(given, thread("whole"))
        assert shapes(new) == shapes(saver)
