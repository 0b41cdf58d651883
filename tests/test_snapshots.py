"""A whole deployment that a release stored opens whole, raises no alarm, and goes on."""

import pytest

from sealpoint import (
    ConfigError,
    Keyring,
    RollbackError,
    TenantKeys,
    UnknownKeyError,
    protect,
    scan,
    verify,
)

from tests.support import fixtures, snapshots
from tests.support.desk import desk, state_after, take_step, tenant_of
from tests.support.graphs import DATA
from tests.support.own_savers import Homemade
from tests.support.releases import needs
from tests.support.snapshots import MEMORY, THREADS, config_of, history, store_with
from tests.support.stores import thread

pytestmark = [
    needs("DeltaChannel"),
    pytest.mark.parametrize(
        ("store", "layout"),
        [
            ("sqlite", "sqlite"),
            ("memory", "generic"),
            pytest.param("postgres", "postgres", marks=pytest.mark.integration),
            pytest.param("mongodb", "mongodb", marks=pytest.mark.integration),
        ],
        indirect=["store"],
    ),
]


class Deployment:
    def __init__(self, release, store, layout, put_back=None):
        """`put_back` names a thread whose outdated rows are to be in the store again."""
        folder = DATA / f"release-{release}"
        frozen = fixtures.load(folder / f"{layout}.json")
        outdated = frozen["outdated"][put_back] if put_back else {}
        if layout == "generic":
            rows = [*frozen["rows"], *outdated.get("rows", ())]
            self.saver = self.location = Homemade({tuple(k): tuple(record) for k, record in rows})
        else:
            self.saver, self.location = store.saver(), store.location
            self.saver.get_tuple(thread())  # SQLite makes its tables at the first call.
            for table, rows in frozen["rows"].items():
                # Of two rows with one key, some stores keep the first and some the last.
                earlier = outdated.get(table, [])
                store.replace_rows(table, earlier + rows + earlier)
        root = Keyring.load(folder / "keys.json")
        self.keys = TenantKeys(root, store_with(frozen["key_store"]), tenant_of)
        self.witness = store_with(frozen["witness"])
        self.memories = snapshots.memories(store_with(frozen["items"]), self.keys)
        self.histories = frozen["histories"]

    def graph(self, **options):
        return protect(desk(self.saver), keys=self.keys, witness=self.witness, **options)

    def verify(self):
        return verify(self.location, self.keys, witness=self.witness)


@pytest.fixture(params=["0.2.0", "0.3.0"])
def old(request, store, layout):
    return Deployment(request.param, store, layout)


def test_every_history_is_as_the_release_read_it(old):
    assert {name: history(old.graph(), name) for name in old.histories} == old.histories
    assert old.histories["forked"][0]["values"]["answers"] == ["overruled"]


def test_the_commands_find_nothing(old):
    report = old.verify()
    assert (report.findings, report.erased > 0, report.witnessed_threads >= 3) == ([], True, True)
    assert scan(old.location, graph=old.graph(), keys=old.keys).clean
    assert verify(old.memories, old.keys).clean


@pytest.mark.parametrize("name", ["asked", "half-answered"])
def test_a_paused_subgraph_goes_on_with_the_answers_that_it_had(old, name):
    _, steps, options = THREADS[name]
    for step in range(steps, 9):
        state = take_step(old.graph(**options), config_of(name), step)
    assert state == old.graph().get_state(config_of(name)).values == state_after(3)
    assert old.verify().findings == []


def test_a_deleted_thread_can_begin_again(old):
    for step in range(3):
        state = take_step(old.graph(), config_of("deleted"), step)
    assert state == state_after(1)


def test_the_witness_still_detects_a_deletion(old):
    old.saver.delete_thread("half-answered")
    with pytest.raises(RollbackError):
        old.graph().get_state(config_of("half-answered"))
    assert {(f.kind, f.thread_id) for f in old.verify().findings} == {("rollback", "half-answered")}


@pytest.mark.parametrize("name", ["half-answered", "forked", "deleted"])
def test_the_witness_still_knows_revisions_and_deletions(store, layout, name):
    """In turn: an interrupt that was replaced, a checkpoint that was, and a thread's marker."""
    old = Deployment("0.3.0", store, layout, put_back=name)
    with pytest.raises(RollbackError):
        old.graph().get_state(config_of(name), subgraphs=True)
    assert {(f.kind, f.thread_id) for f in old.verify().findings} == {("rollback", name)}


def test_tenants_keep_what_is_theirs(old):
    with pytest.raises(ConfigError):
        old.graph().get_state(thread("asked", tenant="globex"))
    (found,) = old.memories.search(("acme",), filter={"kind": "taste"})
    assert found.value == old.memories.get(("globex", "memories"), "tea").value == MEMORY


def test_what_was_erased_stays_erased(old):
    for read in (
        lambda: old.graph().get_state(config_of("erased")),
        lambda: old.memories.get(("gone", "memories"), "tea"),
    ):
        with pytest.raises(UnknownKeyError) as caught:
            read()
        assert caught.value.erased
