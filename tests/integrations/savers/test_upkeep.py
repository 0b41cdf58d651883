"""`copy`, `prune` and `repair` through the API of third-party savers."""

import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from langgraph.types import Command

from sealpoint import ConfigError, protect, prune, repair, verify
from sealpoint.admin.commands.copy.command import Copier
from sealpoint.backends.generic.database import SaverDatabase

from tests.support.chat import answer, chat, converse, history, say
from tests.support.cli import sealpoint, succeeds
from tests.support.stores import Sqlite, thread
from tests.support.upkeep import nested

SAVERS = pytest.mark.stores("valkey", "mariadb", "dynamodb", "redis")


@pytest.fixture
def files(tmp_path):
    made = [Sqlite(tmp_path / name) for name in ("there", "back")]
    yield made
    for each in made:
        each.close()


def values(graph, name="t"):
    return [(state[0], state[1], state[2]) for state in history(graph, name)]


@SAVERS
@pytest.mark.parametrize("mode", ["stock", "sealed on the way", "compact"])
def test_there_and_back(store, files, keys, mode):
    def graphs(saver, is_sealed):
        made = chat(saver), nested(saver)
        return [protect(g, keys=keys, compact=mode == "compact") if is_sealed else g for g in made]

    talk, deep = graphs(files[0].saver(), mode == "compact")
    converse(talk, 3)
    say(talk, "waiting")
    deep.invoke({"said": ""}, thread("deep"))
    copier, saver = Copier(None if mode == "stock" else keys), store.saver()
    if mode == "stock" and not store.works_without_keys:
        with pytest.raises(ConfigError, match="Pass keys"):
            copier.copy(files[0].location, saver)
        assert history(protect(chat(saver), keys=keys)) == []
        return
    assert copier.copy(files[0].location, saver).threads == 2
    assert copier.copy(files[0].location, saver).already_there == 2
    there = graphs(saver, mode != "stock")
    assert values(there[0]) == values(talk)
    assert answer(there[0]) == answer(talk)
    say(there[0], "waiting")
    assert copier.copy(saver, files[1].location).threads == 2
    back = graphs(files[1].saver(), mode != "stock")
    assert values(back[0]) == values(there[0])
    assert answer(back[0]) == answer(there[0])
    for graph in there[1], back[1]:
        assert graph.invoke(Command(resume="a"), thread("deep")) == {"said": "a", "count": 2}


@pytest.mark.stores("valkey")
def test_a_copy_that_is_cut_short_is_finished_by_the_next(store, files, keys, monkeypatch):
    converse(graph := chat(files[0].saver()), 2)
    saver = store.saver()
    for stage in "add", "add_writes":
        saver.delete_thread("t")
        real, made = getattr(SaverDatabase, stage), []

        def stopping(*arguments, real=real, made=made):
            made.append(real(*arguments))
            if len(made) == 3:
                raise KeyboardInterrupt

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(SaverDatabase, stage, stopping)
            Copier(keys).copy(files[0].location, saver)
        assert Copier(keys).copy(files[0].location, saver).threads == 1
        assert values(protect(chat(saver), keys=keys)) == values(graph)


@SAVERS
def test_prune_drops_idle_threads_and_says_how_to_trim(store, keys):
    graph = protect(chat(saver := store.saver()), keys=keys)
    converse(graph, 1, "done")
    say(graph, "?", "paused")
    with pytest.raises(ConfigError, match="cannot trim"):
        prune(saver, keys, keep=1)
    assert prune(saver, keys, older_than=timedelta(hours=1)).rows == 0
    report = prune(saver, keys, older_than=timedelta(0))
    assert (report.dropped_threads, report.paused_threads) == (1, 1)
    assert (history(graph, "done"), answer(graph, "paused")["answer"]) == ([], "yes")


@pytest.mark.stores("valkey")
def test_the_way_that_repair_points_to(store, files, keys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(saver=store.saver(), keys=keys))
    converse(graph := protect(chat(saver := store.saver()), keys=keys), 2)
    before, rows = values(graph), store.snapshot()
    newest = max(key for key in rows if key.startswith("checkpoint:"))
    rows[newest]["metadata"]["step"] = 99
    store.write(newest, rows[newest])
    report = repair(saver, keys, removed=tmp_path / "removed")
    assert (report.skipped_threads, "--sound-only" in report.findings[-1].detail) == (1, True)
    assert sealpoint("copy", "app:saver", "app:saver", "--keys", "app:keys").status == 2
    succeeds("copy", "app:saver", files[0].location, "--keys", "app:keys", "--sound-only")
    succeeds("copy", files[0].location, "app:saver", "--keys", "app:keys", "--overwrite")
    assert verify(saver, keys).clean
    assert values(graph) == before[1:]
