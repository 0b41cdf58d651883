"""`module:name` on the command line, in each form that an application may give it."""

import sys

import pytest

from sealpoint import ConfigError
from sealpoint.cli.importing import close_imported, import_object, names_object

SOURCE = """
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

closed = []
plain, saver = InMemoryStore(), InMemorySaver()
unentered = SqliteStore.from_conn_string(":memory:")
bound = partial(SqliteStore.from_conn_string, ":memory:")

def factory():
    return plain

async def awaited():
    return plain

@contextmanager
def managed():
    with bound() as store:
        yield store
    closed.append("managed")

@asynccontextmanager
async def on_a_loop():
    async with AsyncSqliteStore.from_conn_string(":memory:") as store:
        yield store
    closed.append("on_a_loop")

@asynccontextmanager
async def broken():
    raise OSError("hunter2")
    yield
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "things.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    close_imported()
    sys.modules.pop("things", None)


@pytest.mark.parametrize(
    "name", ["plain", "unentered", "bound", "factory", "awaited", "managed", "on_a_loop"]
)
def test_a_store_is_usable_until_the_command_ends(name):
    store = import_object(f"things:{name}")
    store.put(("a",), "b", {"c": 1})
    assert store.get(("a",), "b").value == {"c": 1}
    closed = sys.modules["things"].closed
    assert closed == []
    close_imported()
    assert closed == ([name] if name in ("managed", "on_a_loop") else [])


def test_a_saver_that_is_a_context_manager_is_taken_as_it_is():
    assert import_object("things.py:saver") is sys.modules["things"].saver


def test_a_failure_names_its_place_and_not_its_message():
    with pytest.raises(ConfigError, match=r"OSError at .*things\.py") as caught:
        import_object("things:broken", "store")
    assert "hunter2" not in str(caught.value)


def test_files_and_urls_are_not_taken_for_names(tmp_path):
    (tmp_path / "odd:name").touch()
    assert all(map(names_object, ["app:keys", "my.app:config.keys", "./src/app.py:keys"]))
    others = "keys.json", "odd:name", r"C:\keys.json", "postgresql://a/b.py:c", "host=a:b", "a:1"
    assert not any(map(names_object, others))
