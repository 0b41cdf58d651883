"""The examples in the README and docs/ run, each page from top to bottom."""

import re
import shlex
import sys
import types
from contextlib import contextmanager

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

import sealpoint
from sealpoint import Keyring, Limits, protect

import refund_app
from tests.support import cli
from tests.support.servers import ROOT
from tests.support.stores import Sqlite

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^ *```(python|sh)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def application(tmp_path, monkeypatch):
    """What the pages assume: a module `app`, and in it a compiled `graph`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "app", app := types.ModuleType("app"))
    app.graph = refund_app.build(InMemorySaver())
    return app


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples_run(page, application, tmp_path, monkeypatch):
    store = Sqlite(tmp_path / "checkpoints.sqlite")
    graph = refund_app.build(store.saver())
    if "keys new keys.json" not in page.read_text():
        Keyring.generate().save("keys.json")
        graph = protect(graph, keys=Keyring.load("keys.json"))
    refund_app.ask(graph, "order-17")
    store.close()

    @contextmanager
    def open_graph():
        with SqliteSaver.from_conn_string(store.location) as saver:
            keys = Keyring.load("keys.json") if (tmp_path / "keys.json").exists() else None
            yield protect(refund_app.build(saver), keys=keys)

    application.open_graph = open_graph
    for language, source in blocks(page):
        if (tmp_path / "keys.json").exists():
            monkeypatch.setenv("SEALPOINT_KEYS", "keys.json")
        if language == "python":
            exec(compile(source, page.name, "exec"), vars(application))
            continue
        for line in re.findall(r"^ *sealpoint (.*)", source, re.MULTILINE):
            command, _, target = line.partition(" > ")
            out = cli.succeeds(*shlex.split(command, comments=True))
            if target:
                (tmp_path / target.split()[0]).write_text(out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_api_page_has_every_public_name_and_limit():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in sealpoint.__all__ if f"`{name}" not in page] == []
    assert all(getattr(sealpoint, name) for name in sealpoint.__all__)
    for name, figure in vars(Limits()).items():
        spelt = f"{figure // 2**20} MiB" if name.endswith("bytes") else f"{figure:,}"
        assert f"| `{name}` | {spelt} |" in page
