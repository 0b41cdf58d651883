"""Edits to real sealed stores. Each is refused by `get_state`, by history and by a resume."""

import copy
import gc
import logging
import random
import tracemalloc

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.types import Command

from sealpoint import (
    Keyring,
    SealedSaver,
    SealpointError,
    TamperError,
    UnsealedError,
    protect,
    verify,
)

from tests.support.graphs import Canary
from tests.support.shop import pause, shop, summary
from tests.support.stores import thread

on_every_database = pytest.mark.stores("sqlite", "postgres", "mongodb")


class Rows:
    """A store's rows, with the ones that thread "a" is paused at picked out."""

    def __init__(self, store):
        self.store, self.tables = store, store.snapshot()
        self.checkpoints, self.writes = self.tables["checkpoints"], self.tables["writes"]
        *self.earlier, self.head = self.of("checkpoints", "a")
        self.pending = self.pending_of(self.head)
        self.write = next(row for row in self.pending if row["channel"] == "notes")
        self.column = store.payload["writes"]

    def of(self, table, thread_id):
        return [row for row in self.tables[table] if row["thread_id"] == thread_id]

    def pending_of(self, checkpoint):
        return [row for row in self.writes if row["checkpoint_id"] == checkpoint["checkpoint_id"]]

    def value(self, channel, thread_id="a"):
        """The row and column that hold a channel's newest value."""
        if "values" not in self.tables:
            return self.of("checkpoints", thread_id)[-1], "checkpoint"
        return [row for row in self.of("values", thread_id) if row["channel"] == channel][
            -1
        ], "blob"


def flipped(data, at=-1):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def value_changed(rows):
    row, column = rows.value("items")
    row[column] = flipped(row[column], len(row[column]) // 2)


def value_cut_short(rows):
    row, column = rows.value("items")
    row[column] = row[column][:10]


def write_changed(rows):
    rows.write[rows.column] = flipped(rows.write[rows.column])


def value_forged_unsealed(rows):
    row, column = rows.value("items")
    row["type"], row[column] = Stock().dumps_typed(Canary())


def write_forged_unsealed(rows):
    tag, data = Stock().dumps_typed(Canary())
    rows.writes.append(rows.write | {"task_id": "forged", "type": tag, rows.column: data})


def scalar_forged(rows):
    if "values" in rows.tables:
        rows.head["checkpoint"]["channel_values"]["approved"] = True
    else:
        forged = {"id": rows.head["checkpoint_id"], "channel_values": {"approved": True}}
        rows.head["type"], rows.head["checkpoint"] = Stock().dumps_typed(forged)


def write_duplicated(rows):
    rows.writes.append(rows.write | {"idx": 9})


def checkpoint_duplicated_as_newest(rows):
    rows.checkpoints.append(rows.earlier[-1] | {"checkpoint_id": "z"})


def checkpoint_moved_from_another_thread(rows):
    rows.of("checkpoints", "b")[-1]["thread_id"] = "a"


def value_moved_from_another_thread(rows):
    (row, column), (other, _) = rows.value("notes"), rows.value("notes", "b")
    row[column] = other[column]


def write_moved_from_another_thread(rows):
    other = next(row for row in rows.of("writes", "b") if row["channel"] == "__interrupt__")
    own = next(row for row in rows.pending if row["channel"] == "__interrupt__")
    own[rows.column] = other[rows.column]


def moved_to_another_namespace(rows):
    for table in rows.tables:
        rows.tables[table] += [row | {"checkpoint_ns": "other"} for row in rows.of(table, "a")]
    return thread("a", checkpoint_ns="other")


def writes_moved_from_another_checkpoint(rows):
    for row in rows.pending_of(rows.earlier[-1]):
        row["checkpoint_id"] = rows.head["checkpoint_id"]


def value_moved_from_another_version(rows):
    """The same channel's, as it was one step earlier."""
    row, column = rows.value("items")
    older = rows.of("values", "a") if "values" in rows.tables else rows.earlier
    older = [each for each in older if each.get("channel", "items") == "items" and each is not row]
    assert older[-1].get("version", "older") != row.get("version", "newer")
    row[column] = older[-1][column]


def write_moved_to_another_channel(rows):
    rows.write["channel"] = "approved"


def writes_moved_to_another_task(rows):
    for row in rows.pending:
        row["task_id"] += "x"


def parent_link_changed(rows):
    rows.head["parent_checkpoint_id"] = rows.earlier[0]["checkpoint_id"]


def parent_link_cleared(rows):
    rows.head["parent_checkpoint_id"] = None


def metadata_value_changed(rows):
    rows.store.edit_metadata(rows.head, "step", 7)


def metadata_key_added(rows):
    rows.store.edit_metadata(rows.head, "user", "admin")


def one_of_a_tasks_writes_missing(rows):
    rows.writes.remove(rows.write)


def required_writes_missing(rows):
    for row in rows.pending_of(rows.earlier[-1]):
        rows.writes.remove(row)


def delta_ancestor_missing(rows):
    rows.checkpoints.remove(rows.earlier[-1])


def delta_ancestor_missing_as_if_pruned(rows):
    delta_ancestor_missing(rows)
    parent_link_cleared(rows)


def delta_write_changed(rows):
    row = next(row for row in rows.pending_of(rows.earlier[-1]) if row["channel"] == "ledger")
    row[rows.column] = flipped(row[rows.column])


@pytest.fixture
def graph(store, keys):
    sealed = protect(shop(store.saver()), keys=keys, allow=[Canary])
    for name in "ab":
        pause(sealed, name)
    return sealed


def loads(graph, config):
    if config["configurable"].get("checkpoint_ns"):
        return [
            lambda: graph.checkpointer.get_tuple(config),
            lambda: list(graph.checkpointer.list(config)),
        ]
    return [
        lambda: summary(graph.get_state(config)),
        lambda: [summary(state) for state in graph.get_state_history(config)],
        lambda: graph.invoke(Command(resume=True), config),
    ]


@on_every_database
@pytest.mark.parametrize(
    "edit",
    [
        *(value_changed, value_cut_short, write_changed, value_forged_unsealed),
        *(write_forged_unsealed, scalar_forged, write_duplicated, checkpoint_duplicated_as_newest),
        *(checkpoint_moved_from_another_thread, value_moved_from_another_thread),
        *(write_moved_from_another_thread, moved_to_another_namespace),
        *(writes_moved_from_another_checkpoint, value_moved_from_another_version),
        *(write_moved_to_another_channel, writes_moved_to_another_task, parent_link_changed),
        *(parent_link_cleared, metadata_value_changed, metadata_key_added),
        *(one_of_a_tasks_writes_missing, required_writes_missing, delta_ancestor_missing),
        *(delta_ancestor_missing_as_if_pruned, delta_write_changed),
    ],
)
def test_edit_is_refused(store, keys, graph, edit):
    rows = Rows(store)
    config = edit(rows) or thread("a")
    store.restore(rows.tables)
    Canary.built.clear()
    edited = store.snapshot()
    for load in loads(graph, config):
        with pytest.raises(UnsealedError if "unsealed" in edit.__name__ else TamperError) as caught:
            load()
        assert caught.value.thread_id == "a"
    assert not Canary.built
    assert store.snapshot() == edited
    if hasattr(store, "location"):
        assert not verify(store.location, keys).clean


def version_dropped(rows):
    del rows.head["checkpoint"]["channel_versions"]["notes"]


def version_set_back(rows):
    older = min(row["version"] for row in rows.of("values", "a") if row["channel"] == "items")
    versions = rows.head["checkpoint"]["channel_versions"]
    assert versions["items"] != older
    versions["items"] = older


def channel_value_missing(rows):
    rows.tables["values"].remove(rows.value("items")[0])


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("edit", [version_dropped, version_set_back, channel_value_missing])
def test_edit_of_values_in_rows_of_their_own_is_refused(store, keys, graph, edit):
    """Elsewhere the version table and the values are inside the record, out of reach."""
    test_edit_is_refused(store, keys, graph, edit)


@on_every_database
def test_untouched_rows_written_back_are_the_control(store, keys, graph):
    store.restore(Rows(store).tables)
    state, history, resumed = (load() for load in loads(graph, thread("a")))
    assert (state[1], len(history)) == (("approve",), 3)
    assert (resumed["approved"], resumed["ledger"]) == (True, ["ledger-entry", "2"])
    if hasattr(store, "location"):
        assert verify(store.location, keys).clean


@on_every_database
def test_a_record_forged_under_another_key_is_refused(store, graph):
    forger = protect(shop(store.saver()), keys=(other := Keyring.generate()))
    forger.update_state(thread("c"), {"approved": True}, as_node="approve")
    with pytest.raises(TamperError, match=other.writing.id):
        graph.get_state(thread("c"))


def changed_field(value, rng):
    match value:
        case bytes() if value:
            return flipped(value, rng.randrange(len(value)))
        case str() if value:
            at = rng.randrange(len(value))
            return value[:at] + rng.choice([c for c in "0af~" if c != value[at]]) + value[at + 1 :]
        case dict() | list() if value:
            key = (
                rng.choice(sorted(value)) if isinstance(value, dict) else rng.randrange(len(value))
            )
            changed = copy.copy(value)
            changed[key] = changed_field(value[key], rng)
            return changed
        case int():
            return value + rng.choice([-1, 1, 7])
    return "x"


def task_of(write, tables):
    columns = ("thread_id", "checkpoint_id", "task_id")
    return [row for row in tables["writes"] if all(row[name] == write[name] for name in columns)]


@on_every_database
def test_any_one_changed_field_gives_the_true_state_or_an_error(store, graph):
    """The stated limit aside: a changed key can take a whole checkpoint out of sight, or the
    last of a task's writes, which then count as not made.
    """
    honest, rng, refused = store.snapshot(), random.Random(4), 0

    def outcomes(tables):
        store.restore(tables)
        for load in loads(graph, thread("a")):
            try:
                yield load()
            except SealpointError:
                yield SealpointError

    truth = list(outcomes(honest))
    for _ in range(60):
        tables = copy.deepcopy(honest)
        table = rng.choice(sorted(tables))
        row = rng.choice([row for row in tables[table] if row["thread_id"] == "a"])
        column = rng.choice(sorted(row))
        is_last = table == "writes" and row["idx"] == max(w["idx"] for w in task_of(row, tables))
        is_key = column in ("thread_id", "checkpoint_ns", "checkpoint_id")
        if is_key and (is_last or table == "checkpoints"):
            continue
        row[column] = changed_field(row[column], rng)
        if column == "idx" and [w["idx"] for w in task_of(row, tables)].count(row["idx"]) > 1:
            continue  # The store would keep one of the two, which is a deletion.
        for outcome, true in zip(outcomes(tables), truth, strict=True):
            assert outcome in (true, SealpointError), (table, column)
            refused += outcome is SealpointError
    assert refused > 40


def test_ids_from_refused_rows_are_not_kept(store, keys, caplog):
    caplog.set_level(logging.CRITICAL, "sealpoint")
    saver = SealedSaver(store.saver(), keys)
    config = saver.put(thread(checkpoint_ns=""), empty_checkpoint(), {}, {})
    saver.put_writes(config, [("a", 1)], "task")
    (row,) = store.rows("writes")
    tracemalloc.start()
    for n in range(10):
        store.replace_rows("writes", [row | {"task_id": str(n) * 1_000_000}])
        with pytest.raises(TamperError):
            saver.get_tuple(config)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 5_000_000
