"""Rewrites and crashes, with worker processes running on the store."""

import subprocess
import time

import pytest

from sealpoint import Keyring, protect, verify

from tests.support.cli import sealpoint, start, succeeds
from tests.support.stores import thread
from tests.support.worker import tally


@pytest.fixture
def hire(store, key_file):
    hired = []

    def hire(name, *flags):
        arguments = "-m", "tests.support.worker", store.location, key_file, name, *flags
        hired.append(start(*arguments, stdin=subprocess.PIPE))
        return hired[-1]

    yield hire
    for worker in hired:
        worker.kill()
        worker.wait()


def wait_until_all_use(workers, key_file):
    keys = Keyring.load(key_file)
    for worker in workers:
        while not (line := worker.stdout.readline()).endswith(
            f"{len(keys.keys)} {keys.writing.id}\n"
        ):
            assert line, worker.stderr.read()


def stop_and_check(workers, graph, earlier=()):
    for name, worker in enumerate(workers):
        _, err = worker.communicate("stop\n")
        assert (worker.returncode, err) == (0, "")
        turns = graph.get_state(thread(str(name))).values["turns"]
        count = (len(turns) - len(earlier)) // 3
        assert count > 0
        assert turns == [*earlier, *(entry for n in range(count) for entry in (str(n), "a", "b"))]


@pytest.mark.stores("postgres", "mongodb")
def test_four_workers_through_a_whole_key_rotation_with_no_restart(store, key_file, hire):
    workers, old = [hire(str(n)) for n in range(4)], Keyring.load(key_file).writing
    where = store.location, "--keys", key_file
    for step in (
        ("keys", "list", key_file),
        ("keys", "add", key_file),
        ("keys", "promote", key_file),
        ("rotate", *where),
        ("keys", "retire", key_file, "--store", store.location),
    ):
        succeeds(*step)
        wait_until_all_use(workers, key_file)
    succeeds("verify", *where)
    keys = Keyring.load(key_file)
    assert old not in keys.keys
    graph = protect(tally(store.saver()), keys=keys)
    stop_and_check(workers, graph)
    assert all(list(graph.get_state_history(thread(str(n)))) for n in range(4))


@pytest.mark.stores("sqlite", "postgres", "mongodb")
def test_sealing_beside_a_live_application(store, keys, key_file, hire):
    stock = tally(store.saver())
    for name in range(40):
        stock.invoke({"turns": ["old"]}, thread(str(name)))
    workers = [hire(str(n), "accept unsealed") for n in range(2)]
    wait_until_all_use(workers, key_file)
    assert sealpoint("seal", store.location, "--keys", key_file).status == 0
    stop_and_check(workers, protect(stock, keys=keys), earlier=["old", "a", "b"])
    assert verify(store.location, keys).clean


@pytest.mark.stores("postgres")
def test_workers_killed_mid_run_leave_threads_that_resume(store, keys, key_file, hire):
    workers = [hire(str(n)) for n in range(4)]
    wait_until_all_use(workers, key_file)
    graph = protect(tally(store.saver()), keys=keys)
    for name, worker in enumerate(workers):
        deadline = time.monotonic() + 60
        while not graph.get_state(thread(str(name))).next and time.monotonic() < deadline:
            pass  # Until it is between two steps of a run.
        worker.kill()
        worker.wait()
    for name in range(4):
        turns = graph.invoke(None, thread(str(name)))["turns"]
        assert turns == [entry for n in range(len(turns) // 3) for entry in (str(n), "a", "b")]
    assert verify(store.location, keys).clean
