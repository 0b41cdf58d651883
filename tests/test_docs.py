"""The examples in the README and docs/ run, each page from top to bottom."""

import re
import shlex
import sys
import types
import typing
from contextlib import closing

import pytest
from langgraph.store.sqlite import SqliteStore

import sealpoint
from sealpoint import Keyring, Limits, protect
from sealpoint.admin.commands.check.report import Kind

import refund_app
from tests.support import cli
from tests.support.servers import ROOT
from tests.support.stores import Sqlite

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^ *```(python|sh)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_for_the_server(source):
    """tests/integrations/hosts/test_getting_started.py runs these, on FastAPI and Postgres."""
    return source.startswith("# app.py") or "app:open_graph" in source


@pytest.fixture
def application(tmp_path, monkeypatch):
    """Return what the pages assume: the module `app`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "app", app := types.ModuleType("app"))
    return app


@pytest.fixture
def store(tmp_path):
    with closing(Sqlite(tmp_path / "checkpoints.sqlite")) as opened:
        yield opened


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples_run(page, application, store, tmp_path, monkeypatch):
    """A page starts with a sealed graph and a paused thread, unless it is about adopting."""
    options = {}
    if page.name not in ("README.md", "getting-started.md"):
        Keyring.generate().save("keys.json")
        witness = store.exits.enter_context(SqliteStore.from_conn_string("witness.sqlite"))
        witness.setup()
        options = {"witness": witness}

    def start():
        graph = refund_app.build(store.saver())
        return protect(graph, keys=Keyring.load("keys.json"), **options) if options else graph

    application.graph = started = start()
    if page.name != "README.md":
        refund_app.ask(started, "order-17")
    monkeypatch.setenv("SEALPOINT_KEYS", "keys.json")
    for language, source in blocks(page):
        if is_for_the_server(source):
            continue
        if language == "python":
            exec(compile(source, page.name, "exec"), vars(application))
            continue
        for line in re.findall(r"^ *sealpoint (.*)", source, re.MULTILINE):
            if application.graph is started:  # Each command imports the application anew.
                application.graph = started = start()
            command, _, target = line.partition(" > ")
            out = cli.succeeds(*shlex.split(command, comments=True))
            if target:
                (tmp_path / target).write_text(out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("tests/**/*.py"), *ROOT.glob("tests/**/*.md")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table
    ] == []


def test_the_pages_have_every_finding_of_check_and_option_of_protect():
    page = (ROOT / "docs" / "cli.md").read_text()
    assert [kind for kind in typing.get_args(Kind) if f"`{kind}`" not in page] == []
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in protect.__kwdefaults__ if f"`{name}`" not in page] == []


def test_the_api_page_has_every_public_name_and_limit():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in sealpoint.__all__ if f"`{name}" not in page] == []
    assert all(getattr(sealpoint, name) for name in sealpoint.__all__)
    for name, figure in vars(Limits()).items():
        spelt = f"{figure // 2**20} MiB" if name.endswith("bytes") else f"{figure:,}"
        assert f"| `{name}` | {spelt} |" in page


def test_the_way_back_from_sealing_gives_the_threads_to_stock(application, store, keys):
    """As the last lines of getting-started.md have it."""
    stock = refund_app.build(store.saver())
    refund_app.ask(protect(stock, keys=keys, compact=True), "order-17")
    application.graph = protect(stock, keys=keys, seal_writes=False)
    cli.succeeds("unseal", "app:graph")
    assert stock.invoke(None, refund_app.thread("order-17"))["paid"] is True
