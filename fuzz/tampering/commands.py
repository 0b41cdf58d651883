"""Every command, run on an edited store and held to what a worker makes of that."""

import json
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import sealpoint

from fuzz.tampering import edits
from fuzz.tampering.admitted import PASSES_FOR_ERASED, SEAL_ACCEPTS
from fuzz.tampering.application import build
from fuzz.tampering.edits import FORGED
from fuzz.tampering.world import TENANTS, THREADS
from tests.support import cli
from tests.support.stores import MongoDB, Sqlite

APP = "tampered_app:graph"


def run(trial, *arguments, graph=None):
    """Run a command that takes its store and its settings from the application's graph."""
    module = ModuleType(APP.partition(":")[0])
    module.graph = graph or trial.world.worker()
    sys.modules[module.__name__] = module
    try:
        result = cli.sealpoint(*arguments)
    finally:
        del sys.modules[module.__name__]
    trial.expect("error: unexpected" not in result.err, f"{arguments} crashed: {result.err}")
    trial.expect(not result.status or trial.edit.threads, f"A false alarm: {arguments}: {result}")
    return result


@contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _has_changed_rows(trial):
    return trial.world.store.snapshot() != trial.edit.snapshot


def _stuck_with_rows(trial):
    """`check` and `threads` go through the store. Only `verify` finds a thread that is gone."""
    with_rows = {row["thread_id"] for row in trial.edit.snapshot["checkpoints"]}
    return trial.stuck & with_rows - trial.taken_for_erased


def scan(trial):
    status = run(trial, "scan", APP).status
    trial.expect(not status or trial.flagged, "scan finds what verify does not")


def check(trial):
    """Its other findings are about the set-up, such as this witness's being in memory."""
    found = {each.thread_id for each in sealpoint.check(trial.world.worker()).findings} - {None, ""}
    for name in _stuck_with_rows(trial) - found:
        is_admitted = PASSES_FOR_ERASED.applies(trial.world, trial.edit, name)
        trial.expect(is_admitted, f"check passes {name}")
    trial.expect(found <= trial.flagged, f"check has a finding in {found}, and verify has not")


def threads(trial):
    result = run(trial, "threads", APP, "--format", "json")
    trial.expect(FORGED not in result.out, "threads shows a planted value")
    trial.expect(result.status or not _stuck_with_rows(trial), f"threads passes {trial.stuck}")
    if not result.status and not trial.changed and not trial.stuck:
        # It also accounts for rows that no checkpoint needs: in a size, or as an empty thread.
        listed = json.loads(result.out)["threads"]
        trial.expect_as_before("threads", [e | {"size": None} for e in listed if e["checkpoints"]])


def show(trial):
    """An operator has to see what was planted, so it may be shown, but never as authentic."""
    for name in trial.names:
        if not (trial.honest.has(name) or trial.edit.threads):
            continue
        result = run(trial, "show", APP, "--thread", name, "--format", "json")
        shown = json.loads(result.out or "{}")
        for state in shown, *shown.get("subgraphs", ()):
            if FORGED in repr([state.get(part) for part in ("state", "metadata", "writes")]):
                is_marked = result.status and not state["authenticated"]
                trial.expect(is_marked, "show passes a planted value off as authentic")
        trial.expect(result.status or name not in trial.stuck, f"show passes {name}")
        is_denied = "The store has no" in result.err
        trial.expect(not is_denied or name not in trial.stuck, f"show denies the thread {name}")
        if not result.status and name not in trial.changed:
            trial.expect_as_before(f"show {name}", shown)


def _empty_store(source, folder):
    """MongoDB's versions are numbers, which a copy to SQLite would turn into text."""
    if isinstance(source, MongoDB):
        return MongoDB(source.client, source.variant)
    return Sqlite(folder / "copy.sqlite", source.variant)


def copy(trial):
    """Each thread arrives as a worker reads it, or not at all, and only if it was asked for."""
    world, tenant = trial.world, trial.rng.choice(TENANTS)
    selections = [(), ("--where", f"tenant={tenant}"), ("--tenant", tenant)]
    selection = trial.rng.choice(selections[: 2 + world.tenanted] if trial.edit.threads else [()])
    with _scratch() as folder, closing(_empty_store(world.store, folder)) as target:
        world.call(saver := target.saver(), "get_tuple", world.config("a"))
        run(trial, "copy", APP, target.location, *selection)
        arrived = {row["thread_id"] for row in target.rows("checkpoints")}
        trial.expect(not arrived & trial.refused, f"copy {selection} takes a refused thread")
        for name in THREADS:
            is_wanted = not selection or world.owners[name] == tenant
            if name not in trial.changed and name not in trial.flagged:
                is_due = is_wanted and trial.honest.has(name)
                trial.expect((name in arrived) == is_due, f"copy misses {name}")
            elif name not in trial.changed:
                trial.expect(is_wanted or name not in arrived, f"copy {selection} takes {name}")
        worker = world.worker(build(saver), witness=None)
        with mock.patch.object(world, "store", target):
            trial.compare("after copy", worker, arrived, may_refuse=False)


def rotate(trial):
    world = trial.world
    keys = world.keys if world.tenanted else world.root.add().promote()
    run(trial, "rotate", APP, graph=world.worker(keys=keys))
    if _has_changed_rows(trial):
        trial.compare("after rotate", world.worker(keys=keys), trial.names)


def seal(trial):
    run(trial, "seal", APP)
    if _has_changed_rows(trial):
        others = [n for n in trial.names if not SEAL_ACCEPTS.applies(trial.world, trial.edit, n)]
        trial.compare("after seal", trial.world.worker(), others)


def unseal(trial):
    world, before = trial.world, edits.by_key(trial.edit.snapshot)
    run(trial, "unseal", APP)
    after = edits.by_key(world.store.snapshot())
    unsealed = {key[1] for key, row in after.items() if before.get(key) != row}
    trial.expect(not unsealed & trial.refused, "unseal gives a refused thread to stock")
    worker = world.worker(keys=None, witness=None, searchable=())
    trial.compare("after unseal", worker, unsealed & set(trial.names), owner_only=True)


def prune(trial):
    """No thread is old, so each keeps its newest state, and what is left of it is as it was."""
    run(trial, "prune", APP, "--older-than", "30d")
    trial.expect(not _has_changed_rows(trial), "prune drops a live thread")
    run(trial, "prune", APP, "--keep", trial.rng.randint(1, 3))

    def is_trimmed(difference):
        is_newest = difference.read.method in ("get_tuple", "get_state") and not (
            difference.read.at.id or difference.read.at.namespace
        )
        return difference.kind in ("missing", "unlinked") and not (
            is_newest and difference.kind == "missing"
        )

    trial.compare("after prune", trial.world.worker(), trial.names, allowed=is_trimmed)


def repair(trial):
    """What is left of a thread with findings is authentic and loads. No other thread changes."""
    world = trial.world
    with _scratch() as folder:
        result = run(trial, "repair", APP, "--removed", folder / "removed.jsonl", "--force")
    before, after = edits.by_key(trial.edit.snapshot), edits.by_key(world.store.snapshot())
    touched = {key[1] for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    trial.expect(touched <= trial.flagged, f"repair changes {touched}")
    trial.expect(result.status == 0, f"repair --force gives up: {result}")
    trial.expect(not trial.verify(), "verify has findings after repair")

    def is_repaired(difference):
        return difference.at.thread in trial.flagged and difference.kind != "forged"

    names = set(trial.names) - trial.taken_for_erased
    trial.compare("after repair", world.worker(), names, may_refuse=False, allowed=is_repaired)


READING = (scan, check, threads, show, copy)
WRITING = (rotate, seal, unseal, prune, repair)
