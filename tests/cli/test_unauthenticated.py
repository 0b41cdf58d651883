"""With keys, no command goes by a row that a worker with the same settings would refuse."""

import json
import stat
import sys
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from sealpoint import ConfigError, TamperError, TenantKeys, protect, prune, repair, verify
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.admin.commands.rewrite.command import Rewriter
from sealpoint.admin.commands.rewrite.inspection import Inspector
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.opening import open_database
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import RowReader

from tests.support.chats import Chat, Journal, idle
from tests.support.cli import EVERY, sealpoint, succeeds
from tests.support.keys import tenant_of
from tests.support.stores import Sqlite, thread
from tests.support.upkeep import flip_byte, notebook, write

MONTH = timedelta(days=30)


@pytest.fixture
def target(tmp_path):
    with closing(Sqlite(tmp_path / "target.sqlite")) as made:
        made.saver().setup()
        yield made


@pytest.fixture
def tenants(keys):
    return TenantKeys(keys, InMemoryStore(), tenant_of)


def threads_in(store):
    return {row["thread_id"] for row in store.rows("checkpoints")}


def plant_checkpoint(store, name="t", namespace="", **metadata):
    """Add an unsealed checkpoint, which is the newest and claims to be very old."""
    write(notebook(scratch := InMemorySaver()), 1)
    model = scratch.get_tuple(thread())
    checkpoint = model.checkpoint | {"ts": "2001-01-01T00:00:00+00:00"}
    config, versions = thread(name, checkpoint_ns=namespace), checkpoint["channel_versions"]
    store.saver().put(config, checkpoint, model.metadata | metadata, versions)


def in_a_subgraph(store):
    plant_checkpoint(store, namespace="planted")


def plant_write(store):
    saver = store.saver()
    at = max(row["checkpoint_id"] for row in store.rows("checkpoints"))
    saver.put_writes(thread(checkpoint_ns="", checkpoint_id=at), [("notes", ["planted"])], "task")


def in_place_of_the_thread(store):
    store.saver().delete_thread("t")
    plant_checkpoint(store)


PLANTS = pytest.mark.parametrize(
    "edit", [plant_checkpoint, in_a_subgraph, plant_write, in_place_of_the_thread]
)


@EVERY
@PLANTS
def test_prune_and_copy_leave_a_sealed_thread_with_a_plain_row(store, target, keys, edit):
    witness = InMemoryStore()
    write(protect(notebook(store.saver()), keys=keys, witness=witness), 1)
    edit(store)
    # Only the witness knows that a thread of which no sealed row is left was ever sealed.
    asked, before = witness if edit is in_place_of_the_thread else None, store.snapshot()
    for report in (
        prune(store.location, keys, older_than=MONTH, witness=asked),
        prune(store.location, keys, keep=1, witness=asked),
        Copier(keys, witness=asked).copy(store.location, target.location),
        Copier(keys, witness=asked, unseal=True).copy(store.location, target.location),
    ):
        assert (set(report.counts), report.skipped_threads) == ({"unsealed"}, 1)
    assert (store.snapshot(), threads_in(target)) == (before, set())


@EVERY
def test_a_rollout_has_a_flag(store, target, keys, key_file):
    write(stock := notebook(store.saver()), 1)
    write(stock, 1, "never sealed")
    write(protect(stock, keys=keys, accept_unsealed=True), 1)
    for command in (
        ("copy", store.location, target.location),
        ("prune", store.location, "--keep", 1),
    ):
        status, out, err = sealpoint(*command, "--keys", key_file)
        assert (status, "never sealed" in out, "--accept-unsealed" in err) == (1, False, True)
        succeeds(*command, "--keys", key_file, "--accept-unsealed")
    assert verify(target.location, keys).clean
    assert len(store.rows("checkpoints")) == len(threads_in(target)) == 2


def test_a_named_graph_decides_about_threads_that_were_never_sealed(store, keys):
    write(stock := notebook(store.saver()), 1)
    assert prune(protect(stock, keys=keys), keep=1).counts["unsealed"]
    assert prune(protect(stock, keys=keys, accept_unsealed=True), keep=1).trimmed_threads == 1


@EVERY
def test_a_plain_row_does_not_put_a_thread_in_a_selection(store, target, keys):
    for user in "ann", "bob":
        write(protect(notebook(store.saver()), keys=keys), 1, user, user=user)
    plant_checkpoint(store, "bob", user="ann")
    selection = Selection(where={"user": "ann"})
    report = Copier(keys, unseal=True, selection=selection).copy(store.location, target.location)
    assert (report.clean, threads_in(target)) == (True, {"ann"})


@EVERY
def test_a_plain_row_does_not_give_a_thread_to_a_tenant(store, keys, tenants):
    write(protect(notebook(store.saver()), keys=keys), 1)
    plant_checkpoint(store, tenant="intruder")
    assert Rewriter(store.location, tenants).rotate().threads_without_tenant == 1
    assert list(verify(store.location, tenants).keys) == [keys.writing.id]
    with pytest.raises(ConfigError, match="No thread"):
        prune(store.location, tenants, keep=1, tenant="intruder")


def break_checkpoints(store, rows):
    for row in rows["checkpoints"]:
        store.edit_metadata(row, "step", 99)


def break_all(store, rows):
    break_checkpoints(store, rows)
    for table in rows.keys() - {"checkpoints"}:
        rows[table].clear()


def delete_all(store, rows):
    for table in rows.values():
        table.clear()


@EVERY
@pytest.mark.parametrize("edit", [break_checkpoints, break_all, delete_all])
def test_verify_of_a_tenant_has_its_damaged_threads_and_no_other(store, tenants, edit):
    witness = InMemoryStore()
    graph = protect(notebook(store.saver()), keys=tenants, witness=witness)
    for tenant in "acme", "globex":
        write(graph, 1, tenant, tenant=tenant)
    edit(store, rows := store.snapshot())
    store.restore(rows)
    asked = witness if edit is delete_all else None
    report = verify(store.location, tenants, tenant="acme", witness=asked)
    assert {finding.thread_id for finding in report.findings} == {"acme"}


def test_edited_key_ids_are_no_erasure(store, target, tenants, tmp_path):
    witness = InMemoryStore()
    graph = protect(notebook(store.saver()), keys=tenants, witness=witness)
    for tenant in "erased", "living":
        write(graph, 1, tenant, tenant=tenant)
    (living,), (erased,) = (
        verify(store.location, tenants, thread="living").keys,
        tenants.erase("erased"),
    )
    for table, rows in store.snapshot().items():
        for row in rows:
            column = store.payload[table]
            row[column] = row[column].replace(bytes.fromhex(living), bytes.fromhex(erased))
        store.replace_rows(table, rows)
    for report in (
        verify(store.location, tenants, witness=witness, tenant="living"),
        Copier(tenants, witness=witness).copy(store.location, target.location),
        prune(store.location, tenants, witness=witness, older_than=timedelta(0)),
    ):
        assert [(one.kind, one.thread_id) for one in report.findings] == [("tampered", "living")]
    assert threads_in(store) == {"living"}
    assert repair(store.location, tenants, witness=witness, removed=tmp_path / "removed").repaired
    assert verify(store.location, tenants, witness=witness).clean


def test_an_edited_key_id_hides_no_rollback(store, tenants, tmp_path):
    witness = InMemoryStore()
    graph = protect(notebook(store.saver()), keys=tenants, witness=witness)
    write(graph, 1, "erased", tenant="erased")
    write(graph, 1, "living", tenant="living")
    (erased,), backup = tenants.erase("erased"), store.snapshot()
    write(graph, 1, "living", tenant="living")
    row = next(row for row in backup["writes"] if row["thread_id"] == "living")
    row["value"] = row["value"][:2] + bytes.fromhex(erased) + row["value"][10:]
    store.restore(backup)
    assert verify(store.location, tenants, witness=witness).counts.keys() == {
        "tampered",
        "rollback",
    }
    assert repair(store.location, tenants, witness=witness, removed=tmp_path / "removed").repaired
    assert verify(store.location, tenants, witness=witness).clean


def test_one_tenants_export_has_nothing_of_another(store, target, tenants):
    graph = protect(notebook(store.saver()), keys=tenants)
    write(graph, 1, tenant="acme")
    first = store.snapshot()
    store.saver().delete_thread("t")
    write(protect(notebook(store.saver()), keys=tenants), 1, tenant="globex")
    store.restore({table: first[table] + rows for table, rows in store.snapshot().items()})
    export = Copier(tenants, unseal=True, selection=Selection(tenant="acme"))
    assert export.copy(store.location, target.location).counts == {"tampered": 1}
    assert threads_in(target) == set()


def test_unseal_asks_the_applications_witness(store, keys, monkeypatch):
    write(graph := protect(notebook(store.saver()), keys=keys, witness=InMemoryStore()), 1)
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(graph=graph))
    backup = store.snapshot()
    write(graph, 1)
    store.restore(backup)
    status, out, _ = sealpoint("unseal", "app:graph")
    assert (status, "rollback" in out, store.snapshot()) == (1, True, backup)


def test_show_says_that_the_witness_has_seen_a_thread_which_is_gone(store, keys, monkeypatch):
    write(graph := protect(notebook(store.saver()), keys=keys, witness=InMemoryStore()), 1)
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(graph=graph))
    store.saver().delete_thread("t")
    assert "The witness has seen this thread" in sealpoint("show", "app:graph", "--thread", "t").err
    assert "has no thread" in sealpoint("show", "app:graph", "--thread", "other").err


def test_seal_inspects_a_row_once_and_again_only_if_it_has_changed(store, keys, monkeypatch):
    write(notebook(store.saver()), 1)
    inspected, inspect, begin = [], Scanner.inspect, Inspector.begin_thread

    def counting(scanner, row, opened):
        inspected.append(row)
        return inspect(scanner, row, opened)

    monkeypatch.setattr(Scanner, "inspect", counting)
    assert Rewriter(store.location, keys, dry_run=True).seal().rows == len(inspected)

    def after_an_edit(*arguments):
        store.replace_rows("writes", [row | {"type": "pickle"} for row in store.rows("writes")])
        begin(*arguments)

    monkeypatch.setattr(Inspector, "begin_thread", after_an_edit)
    report = Rewriter(store.location, keys).seal()
    assert (report.rows, report.skipped_threads) == (0, 1)


@pytest.mark.parametrize("command", ["rotate", "copy", "prune"])
def test_a_header_keeps_its_revision_and_keys_that_are_not_known(store, target, keys, command):
    def newest(database):
        row = list(database.checkpoints("t"))[-3]
        return row, RowReader(database, keys).open(row)

    write(protect(notebook(store.saver()), keys=keys, compact=True), 4)
    with open_database(store.location, writable=True) as database, database.transaction(write=True):
        row, opened = newest(database)
        header = replace(opened.record.header, revision=7, other_keys={"later": [1]})
        database.replace(
            row, RowReader(database, keys).sealed(row, opened, header, keys.writing, False)
        )
    keys, location = keys.add().promote(), store.location
    if command == "rotate":
        Rewriter(location, keys).rotate()
    elif command == "copy":
        Copier(keys).copy(location, location := target.location)
    else:
        assert prune(location, keys, keep=3).rows
    with open_database(location) as database, database.transaction():
        header = newest(database)[1].record.header
    assert (header.revision, header.other_keys) == (7, {"later": [1]})


def test_the_file_of_removed_rows_is_private_even_if_it_existed(store, keys, tmp_path):
    write(protect(notebook(store.saver()), keys=keys), 1)
    flip_byte(store, "writes", lambda rows: rows[-1])
    (removed := tmp_path / "removed").touch()
    removed.chmod(0o666)
    assert repair(store.location, keys, removed=removed).repaired
    assert (stat.S_IMODE(removed.stat().st_mode), removed.stat().st_size > 0) == (0o600, True)


@pytest.mark.stores("postgres")
def test_a_value_in_a_sealed_checkpoints_cleartext_stops_copy_and_prune(store, target, keys):
    write(graph := protect(notebook(store.saver()), keys=keys), 1)
    rows = store.rows("checkpoints")
    rows[-1]["checkpoint"]["channel_values"]["planted"] = True
    store.replace_rows("checkpoints", rows)
    with pytest.raises(TamperError):
        graph.get_state(thread())
    assert not Copier(keys).copy(store.location, target.location).clean
    assert not prune(store.location, keys, keep=1).clean
    assert (threads_in(target), store.rows("checkpoints")) == (set(), rows)


@pytest.mark.stores("sqlite", "postgres")
def test_show_marks_a_state_that_draws_on_a_plain_row(store, keys, key_file):
    """The row is a write that a `DeltaChannel` is rebuilt from, or else a value's own."""
    table, state = ("values", Chat) if "values" in store.tables else ("writes", Journal)
    graph = protect(idle(store.saver(), state), keys=keys)
    graph.invoke({"log": ["own"], "messages": ["own"]}, thread())
    rows = store.rows(table)
    for row in rows:
        if row["channel"] in ("log", "messages"):
            row["type"], row[store.payload[table]] = store.saver().serde.dumps_typed(["planted"])
    store.replace_rows(table, rows)
    where = store.location, "--keys", key_file, "--thread", "t"
    shown = json.loads(sealpoint("show", *where, "--format", "json").out)
    assert ("planted" in str(shown["state"]), shown["authenticated"]) == (True, False)


def test_show_marks_a_plain_row_of_a_sealed_thread(store, keys, key_file):
    write(protect(notebook(store.saver()), keys=keys), 1)
    newest = store.rows("checkpoints")[-1]["checkpoint_id"]
    at = thread(checkpoint_ns="", checkpoint_id=newest)
    store.saver().put_writes(at, [("notes", ["planted"])], "task")
    status, out, _ = sealpoint(
        "show", store.location, "--keys", key_file, "--thread", "t", "--format", "json"
    )
    shown = json.loads(out)
    assert (status, shown["authenticated"], shown["writes"][-1]["value"]) == (1, False, ["planted"])
