"""Workers of an earlier release share threads with today's, with no false alarm on either side."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import released
from tests.support.desk import STEPS_IN_A_TURN, state_after
from tests.support.released import Refused
from tests.support.releases import needs
from tests.support.servers import ROOT

pytestmark = [
    pytest.mark.integration,
    needs("delta history"),
    pytest.mark.stores("sqlite", "postgres", "mongodb"),
    pytest.mark.parametrize("begins", ["released", "today"]),
]


@pytest.fixture(scope="module")
def worker_of(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def start(release):
            source = ROOT / "src"
            if release != "today":
                source = released.unpack(release, tmp_path_factory.mktemp("release"))
            if source is None:
                pytest.skip("needs the project's history: `git fetch --unshallow`")
            return stack.enter_context(released.worker(source))

        yield start


@pytest.fixture
def pair(worker_of, begins, store, keys, tmp_path):
    """Return a function that opens the store in both workers, and returns them in their order."""
    keys.save(tmp_path / "keys.json")

    def opened(release="0.2.0", **options):
        workers = [worker_of(release), worker_of("today")]
        for worker in workers:
            worker.open(store.location, str(tmp_path), **options)
        return workers if begins == "released" else workers[::-1]

    return opened


def take_turns(workers, name, turns, *, done=0, tenant="acme"):
    """Alternate the workers at every step, so that each resumes what the other has paused."""
    for step in range(done * STEPS_IN_A_TURN, turns * STEPS_IN_A_TURN):
        workers[step % len(workers)].step(name, step, tenant)
        assert workers[0].state(name, tenant) == workers[-1].state(name, tenant)
    assert workers[0].state(name, tenant) == state_after(turns)
    assert workers[0].history(name, tenant) == workers[-1].history(name, tenant)


def assert_no_findings(workers):
    assert [worker.verify() for worker in workers] == [[], []]


@pytest.mark.parametrize("release", released.COMMITS)
@pytest.mark.parametrize("options", [{"sealed": False}, {}, {"compress": True}], ids=str)
def test_threads_pass_back_and_forth(pair, worker_of, store, release, options):
    take_turns(pair(release, **options), "t", 3)
    if options.get("sealed", True):
        assert worker_of("today").verify() == []
        has_commands = release != "0.1.0" or not store.location.startswith("mongodb")
        assert not has_commands or worker_of(release).verify() == []


@pytest.mark.parametrize("compact", [False, True])
def test_a_witness_and_a_key_store_are_shared(pair, compact):
    workers = pair(shared=True, compact=compact, searchable=["tenant"])
    for step in range(3 * STEPS_IN_A_TURN):
        workers[step % 2].step("t", step)
        assert_no_findings(workers)
    take_turns(workers, "t", 4, done=3)
    take_turns(workers[::-1], "other", 1, tenant="globex")
    for worker in workers:
        worker.rewrap()
        with pytest.raises(Refused, match=r"ConfigError|TenantError"):
            worker.state("other", "acme")
    assert_no_findings(workers)


def test_forks_and_prunes(pair):
    first, second = workers = pair(shared=True, compact=True)
    take_turns(workers, "t", 3)
    after_one_turn = [name for name, values in first.history("t") if values == state_after(1)]
    first.fork("t", after_one_turn[-1], {})
    take_turns(workers[::-1], "t", 3, done=1)
    assert first.prune(2) > 0
    assert_no_findings(workers)
    take_turns([second, first], "t", 4, done=3)
    assert_no_findings(workers)


def test_each_replaces_rows_that_the_other_has_replaced(pair):
    """Only today's worker seals revisions and gives a replayed task an attempt of its own."""
    workers = pair(shared=True)
    take_turns(workers, "t", 1)
    for worker in [workers[0], *workers, *workers]:
        worker.store_again("t")
        assert [each.state("t") for each in workers] == [state_after(1)] * 2
        assert_no_findings(workers)
    before_filing = workers[0].history("t")[1][0]
    for worker in workers * 2:
        worker.replay("t", before_filing)
        assert [each.state("t") for each in workers] == [state_after(1)] * 2
        assert_no_findings(workers)
    take_turns(workers, "t", 2, done=1)
    assert_no_findings(workers)


@pytest.mark.parametrize("deletes", [0, 1])
def test_a_deleted_thread_begins_again(pair, deletes):
    workers = pair(shared=True)
    take_turns(workers, "t", 1)
    workers[0].step("t", STEPS_IN_A_TURN)  # It is paused in its subgraph as it is deleted.
    workers[deletes].delete_thread("t")
    assert [worker.state("t") for worker in workers] == [{}, {}]
    assert_no_findings(workers)
    take_turns(workers, "t", 2)
    assert_no_findings(workers)


def test_each_detects_a_rollback_of_the_others_work_and_takes_its_repair(pair, store, tmp_path):
    first, _ = workers = pair(shared=True)
    take_turns([first], "t", 1)
    backup = store.snapshot()
    take_turns([first], "t", 2, done=1)
    store.restore(backup)
    for worker in workers:
        with pytest.raises(Refused, match="RollbackError"):
            worker.state("t")
        assert {(kind, name) for kind, name, _ in worker.verify()} == {("rollback", "t")}
    first.repair(str(tmp_path / "removed.jsonl"))
    assert_no_findings(workers)
    take_turns(workers[::-1], "t", 2, done=1)
    assert_no_findings(workers)


def test_memories_and_erasures(pair):
    first, second = workers = pair(shared=True)
    tea, town = {"kind": "taste", "text": "oolong"}, {"kind": "home", "text": "Kraków"}
    for tenant in "acme", "gone":
        first.remember(tenant, "tea", tea)
        second.remember(tenant, "town", town)
        take_turns(workers, tenant, 1, tenant=tenant)
    first.erase("gone")
    for worker in pair(shared=True):  # A running worker would keep the key for 30 seconds.
        assert worker.memories("acme", "taste") == {"tea": tea}
        assert worker.memories("acme", "home") == {"town": town}
        assert worker.memories("gone", "taste") == {}
        assert worker.verify_memories() == []
        with pytest.raises(Refused, match=r"UnknownKeyError.*erased"):
            worker.state("gone", "gone")
    assert_no_findings(workers)
