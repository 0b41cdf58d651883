"""Commands leave the application free to write, and change only what is still as they read it."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import count

import pytest
from langgraph.store.memory import InMemoryStore

from sealpoint import RollbackError, protect, prune, repair, verify
from sealpoint.admin import changes
from sealpoint.admin.changes import Changer
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.rewrite.command import Rewriter
from sealpoint.admin.thread.reading import RowReader
from sealpoint.backends.database import Busy

from tests.support.chat import answer, chat, converse, history, say
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.stores import Sqlite, thread
from tests.support.upkeep import flip_byte, later, notebook, write


def once_before(monkeypatch, owner, name, action):
    """Have the application do something just before a command first calls a function."""
    real = getattr(owner, name)

    def patched(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, patched)


def is_locked(path):
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


@pytest.mark.parametrize("command", ["repair", "prune", "seal", "rotate", "unseal", "copy"])
def test_no_row_is_opened_or_sealed_under_the_write_lock(
    store, keys, command, monkeypatch, tmp_path
):
    stock = notebook(store.saver())
    write(stock if command == "seal" else protect(stock, keys=keys, compact=True), 6)
    backup, keys = tmp_path / "backup.sqlite", keys.add().promote()
    if command == "repair":
        flip_byte(store, "checkpoints", lambda rows: rows[-12])
    if command == "copy":
        Copier(keys).copy(store.location, backup)
    locked, opened = [], RowReader.open

    def opening(*arguments, **options):
        locked.append(is_locked(store.path))
        return opened(*arguments, **options)

    monkeypatch.setattr(RowReader, "open", opening)
    monkeypatch.setattr(changes, "_BATCH_BYTES", 8000)
    if command == "repair":
        report = repair(store.location, keys, removed=tmp_path / "removed")
    elif command == "prune":
        report = prune(store.location, keys, keep=5)
    elif command == "copy":
        report = Copier(keys, overwrite=True).copy(backup, store.location)
    else:
        report = getattr(Rewriter(store.location, keys), command)()
    assert (report.clean, report.rows > 0, len(locked) > 50, any(locked)) == (
        True,
        True,
        True,
        False,
    )


@EVERY
@pytest.mark.parametrize("command", ["prune", "rotate", "seal", "unseal"])
def test_a_long_thread_loads_between_any_two_transactions(store, keys, command, monkeypatch):
    stock = chat(store.saver())
    writer = stock if command == "seal" else protect(stock, keys=keys, compact=True)
    # The newest checkpoint needs its segments' owners, and those the ones since their snapshots.
    converse(writer, 7 if command == "prune" else 3)
    newest, keys, loads = writer.get_state(thread()).values, keys.add().promote(), []
    reader, commit = protect(stock, keys=keys, accept_unsealed=True), Changer._commit

    def committing(*arguments):
        commit(*arguments)
        loads.append(reader.get_state(thread()).values)

    monkeypatch.setattr(Changer, "_commit", committing)
    monkeypatch.setattr(changes, "_BATCH_BYTES", 6000)
    if command == "prune":
        assert prune(store.location, keys, keep=1).clean
    else:
        assert getattr(Rewriter(store.location, keys), command)().clean
    is_one_transaction = "values" in store.tables and command in ("seal", "unseal")
    assert len(loads) > 2 or is_one_transaction
    assert all(each == newest for each in [*loads, reader.get_state(thread()).values])


@pytest.mark.stores("postgres")
def test_a_prune_that_starts_over_leaves_no_value_behind(store, keys, monkeypatch):
    write(protect(notebook(store.saver()), keys=keys), 6)
    before, commit, commits = store.snapshot(), Changer._commit, count()
    prune(store.location, keys, keep=1)
    left = store.rows("values")
    store.restore(before)

    def committing(*arguments):
        commit(*arguments)
        if next(commits) < 8:
            raise Busy

    monkeypatch.setattr(Changer, "_commit", committing)
    monkeypatch.setattr(changes, "_BATCH_BYTES", 1)
    with later(hours=2):
        assert prune(store.location, keys, keep=1).clean
    assert (store.rows("values"), store.rows("writes")) == (left, [])


def fork_from_an_old_checkpoint(store, keys):
    """Return a compact thread, and what forks it from a checkpoint that a prune would remove."""
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 6)
    old = list(graph.get_state_history(thread()))[12]
    return graph, old, lambda: graph.update_state(old.config, {"notes": ["fork"]}, "file")


def check_forked(store, keys, old):
    fresh = protect(notebook(store.saver()), keys=keys)
    assert fresh.get_state(thread()).values["notes"] == [*old.values["notes"], "fork"]
    assert verify(store.location, keys).clean


@EVERY
def test_prune_reads_again_if_a_worker_has_built_on_what_it_would_remove(store, keys, monkeypatch):
    _, old, fork = fork_from_an_old_checkpoint(store, keys)
    once_before(monkeypatch, Changer, "apply", fork)
    assert prune(store.location, keys, keep=1).checkpoints > 10
    check_forked(store, keys, old)


@pytest.mark.stores("postgres", "mongodb")
def test_prune_puts_back_what_a_worker_built_on_during_its_transaction(store, keys, monkeypatch):
    _, old, fork = fork_from_an_old_checkpoint(store, keys)
    once_before(monkeypatch, changes, "_make", fork)
    assert prune(store.location, keys, keep=1).checkpoints > 10
    check_forked(store, keys, old)


@EVERY
def test_prune_does_not_start_over_for_a_run_that_goes_on(store, keys, monkeypatch):
    write(graph := protect(notebook(store.saver()), keys=keys, compact=True), 4)
    once_before(monkeypatch, Changer, "apply", lambda: write(graph, 2))
    report = prune(store.location, keys, keep=1)
    assert len(history(graph)) == 1 + report.needed_checkpoints + 8
    assert verify(store.location, keys).clean


@EVERY
def test_an_idle_thread_stays_if_a_run_begins_on_it(store, keys, monkeypatch):
    witness = InMemoryStore()
    graph = protect(chat(store.saver()), keys=keys, witness=witness)
    converse(graph, 1)
    once_before(monkeypatch, Changer, "delete_thread", lambda: say(graph, "back again"))
    report = prune(store.location, keys, older_than=timedelta(0), witness=witness)
    assert (report.clean, report.dropped_threads) == (True, 0)
    assert answer(graph)["log"] == ["entry 1", "entry 3"]
    assert verify(store.location, keys, witness=witness).clean


@EVERY
@pytest.mark.parametrize("deletion", ["delete_thread", "prune"])
def test_verify_finds_nothing_in_a_deletion_that_it_races(store, keys, deletion, monkeypatch):
    witness = InMemoryStore()
    converse(graph := protect(chat(store.saver()), keys=keys, witness=witness, compact=True), 7)

    def delete():
        if deletion == "prune":
            assert prune(store.location, keys, keep=1, witness=witness).checkpoints
        else:
            graph.checkpointer.delete_thread("t")

    once_before(monkeypatch, RowReader, "open", delete)
    assert verify(store.location, keys, witness=witness).findings == []


@EVERY
def test_a_dropped_thread_does_not_come_back(store, keys):
    witness = InMemoryStore()
    write(graph := protect(notebook(store.saver()), keys=keys, witness=witness), 1)
    backup = store.snapshot()
    assert prune(store.location, keys, older_than=timedelta(0), witness=witness).dropped_threads
    assert graph.get_state(thread()).values == {}
    store.restore(backup)
    with pytest.raises(RollbackError):
        graph.get_state(thread())


@EVERY
@pytest.mark.parametrize("command", ["seal", "rotate", "unseal"])
def test_a_rewrite_does_not_undo_a_correction(store, keys, command, monkeypatch):
    stock = notebook(store.saver())
    write(graph := stock if command == "seal" else protect(stock, keys=keys), 1)

    def correct():
        row = graph.checkpointer.get_tuple(thread())
        metadata = row.metadata | {"corrected": True}
        graph.checkpointer.put(row.parent_config, row.checkpoint, metadata, {})

    once_before(monkeypatch, Changer, "apply", correct)
    once_before(monkeypatch, Changer, "apply_at_once", correct)
    keys = keys.add().promote()
    assert getattr(Rewriter(store.location, keys), command)().clean
    reader = stock if command == "unseal" else protect(stock, keys=keys)
    assert reader.get_state(thread()).metadata["corrected"]


@EVERY
def test_repair_leaves_a_row_that_was_restored_meanwhile(store, keys, monkeypatch, tmp_path):
    say(protect(chat(store.saver()), keys=keys), "waiting")
    rows = store.rows("writes")
    flip_byte(store, "writes", lambda rows: rows[-1])
    once_before(monkeypatch, Changer, "apply", lambda: store.replace_rows("writes", rows))
    report = repair(store.location, keys, removed=tmp_path / "removed")
    assert (report.repaired, len(store.rows("writes"))) == ([], len(rows))


@EVERY
def test_a_second_copy_names_the_threads_that_were_deleted_since(store, keys, key_file, tmp_path):
    graph = protect(notebook(store.saver()), keys=keys)
    for name in "kept", "deleted", "other's":
        write(graph, 1, name, user=name == "other's")
    with closing(Sqlite(tmp_path / "target.sqlite")) as target:
        again = "copy", store.location, target.location, "--keys", key_file, "--overwrite"
        assert "source lacks" not in succeeds(*again)
        graph.checkpointer.delete_thread("deleted")
        graph.checkpointer.delete_thread("other's")
        status, out, err = sealpoint(*again, "--where", "user=false")
        assert (status, "1 thread that the source lacks:\n  thread 'deleted'" in out) == (0, True)
        assert "2 threads that the source lacks" in succeeds(*again)
        drop = "--older-than", "0s", "--drop-paused"
        assert " ".join(drop) in " ".join(err.split())
        succeeds("prune", target.location, "--thread", "deleted", *drop)
        assert {row["thread_id"] for row in target.rows("writes")} == {"kept", "other's"}
