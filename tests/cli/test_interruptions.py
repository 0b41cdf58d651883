"""A rewrite that is stopped at any moment loses nothing, and a rerun finishes it."""

import signal
from itertools import count

import pytest

from sealpoint import protect, verify
from sealpoint.admin import changes
from sealpoint.admin.commands.rewrite.command import Rewriter

from tests.support.chat import chat, converse, eventful, history
from tests.support.cli import EVERY, plant, start, succeeds
from tests.support.graphs import packed

COMMANDS = pytest.mark.parametrize("command", ["seal", "rotate", "unseal"])
# The real command, which says when it has made so many changes, and then waits to be killed.
STALLING = """
import sys, time
from sealpoint.admin import changes
from sealpoint.cli import main
make, left = changes._make, int(sys.argv.pop(1))
def stalling(database, *change):
    global left
    make(database, *change)
    if not (left := left - 1):
        database.count()  # Sends what the database has batched.
        print("stalled", flush=True)
        time.sleep(600)
changes._make = stalling
main()
"""


class Stop(BaseException):
    pass


def check_finished(store, command, keys):
    report = verify(store.location, keys)
    if command == "unseal":
        assert (report.keys, report.counts) == ({}, {"unsealed": report.rows})
    else:
        assert (report.keys, report.counts) == ({keys.writing.id: report.rows}, {})


@pytest.mark.quick(command="seal")
@EVERY
@COMMANDS
def test_sigkill_in_the_middle_of_a_thread(store, keys, key_file, command):
    stock, where = chat(store.saver()), (store.location, "--keys", key_file)
    writer = stock if command == "seal" else protect(stock, keys=keys, compact=True)
    for name in "abc":
        converse(writer, 2, name)
    expected = [history(writer, name) for name in "abc"]
    (keys := keys.add().promote()).save(key_file)
    total = getattr(Rewriter(store.location, keys, dry_run=True), command)().rows
    before = store.snapshot()
    with start("-c", STALLING, total // 2, command, *where) as process:
        line = process.stdout.readline()
        process.kill()
    assert (line, process.returncode) == ("stalled\n", -signal.SIGKILL)
    assert store.snapshot() != before
    reader = protect(stock, keys=keys, accept_unsealed=True)
    assert [history(reader, name) for name in "abc"] == expected
    assert "in 2 threads" in succeeds(command, *where)
    check_finished(store, command, keys)
    reader = stock if command == "unseal" else protect(stock, keys=keys)
    assert [history(reader, name) for name in "abc"] == expected


@pytest.mark.stores("mongodb")
@COMMANDS
def test_stopped_after_every_change_where_there_are_no_transactions(
    store, keys, command, monkeypatch
):
    stock = chat(store.saver())
    if command == "seal":
        converse(writer := stock, 2)
    else:
        eventful(writer := protect(stock, keys=keys, compact=True), store)
    expected, before, keys = history(writer), store.snapshot(), keys.add().promote()
    run, make = getattr(Rewriter(store.location, keys), command), changes._make
    for stop_at in count(1):
        made = count(1)

        def stopping(*change, made=made, stop_at=stop_at):
            make(*change)
            if next(made) == stop_at:
                raise Stop

        store.restore(before)
        with monkeypatch.context() as patched:
            patched.setattr(changes, "_make", stopping)
            try:
                run()
                break
            except Stop:
                pass
        assert history(protect(stock, keys=keys, accept_unsealed=True)) == expected, stop_at
        assert run().clean, stop_at
        check_finished(store, command, keys)
        assert history(stock if command == "unseal" else protect(stock, keys=keys)) == expected
    assert stop_at > 15


@pytest.mark.stores("mongodb")
def test_a_planted_row_does_not_pass_for_an_interrupted_unseal(store, keys):
    converse(protect(chat(store.saver()), keys=keys), 1)
    plant(store, packed(1), thread_id="t")
    before = store.snapshot()
    assert not Rewriter(store.location, keys).unseal().clean
    assert store.snapshot() == before
