"""Each cell of the README's comparison with stock LangGraph is the outcome of a real run."""

import json
import re

import pytest

from tests.support.comparison import Sealed
from tests.support.graphs import run_python
from tests.support.servers import ROOT

pytestmark = pytest.mark.stores("sqlite", "postgres")


def column(title):
    """Return a column of the README's table, by each row's first cell without its links."""
    section = (ROOT / "README.md").read_text().partition("## Against stock LangGraph")[2]
    table = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0])
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines())
    return {row[0]: row[head.index(title)] for row in rows}


def test_stock_in_strict_mode_with_encryption(store):
    program = "import runpy; runpy.run_module('tests.support.comparison', run_name='__main__')"
    outcomes = json.loads(run_python(program, store.location, LANGGRAPH_STRICT_MSGPACK="true"))
    database = "Postgres" if store.location.startswith("postgresql:") else "SQLite"
    assert outcomes == column(f"stock on {database}")


@pytest.mark.filterwarnings("ignore::sealpoint.UnlistedTypeWarning")
def test_sealpoint(store):
    assert Sealed(store).outcomes() == column("sealpoint on both")
