"""The source's packages: imports point down, in no circle, and only backends name a database."""

import ast
import graphlib
import re
from functools import cache

import pytest

from tests.support.servers import ROOT

SOURCE = ROOT / "src" / "sealpoint"
PACKAGES = (
    *("__main__", "cli", "demo", "admin", "protection", "wrappers", "backends", "seal"),
    *("keys", "stores", "steps", "codec", "policy"),
)
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.rglob("*.py"))
    if path != SOURCE / "__init__.py"
}


@cache
def imports_of(module):
    """Those inside functions and under `TYPE_CHECKING` count too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, module
            for alias in node.names:
                whole = f"{node.module}.{alias.name}".removeprefix("sealpoint.")
                found.add(f"sealpoint.{whole}" if whole in MODULES else node.module)
        elif isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
    return {name.removeprefix("sealpoint.") for name in found if name.startswith("sealpoint.")}


def height(module):
    """Modules that all packages share, such as `errors`, are below them all."""
    package = module.partition(".")[0]
    return PACKAGES.index(package) if package in PACKAGES else len(PACKAGES)


def test_every_folder_is_a_package():
    assert {name.partition(".")[0] for name in MODULES if "." in name} <= set(PACKAGES)


def test_imports_point_down():
    upward = [(a, b) for a in MODULES for b in imports_of(a) if height(b) < height(a)]
    assert upward == []


def test_no_imports_run_in_a_circle():
    assert list(graphlib.TopologicalSorter({m: imports_of(m) for m in MODULES}).static_order())


@pytest.mark.parametrize("database", ["postgres|psycopg|jsonb", "sqlite", "mongo", "redis|valkey"])
def test_only_the_backends_name_a_database(database):
    """So may the demo, an application, and `suspicion`, which knows the rows of queries."""
    naming = [
        module
        for module, path in MODULES.items()
        if not module.startswith(("backends", "stores", "demo", "policy.suspicion"))
        and re.search(database, path.read_text().replace("checkpoints.sqlite", ""), re.IGNORECASE)
    ]
    assert naming == []
