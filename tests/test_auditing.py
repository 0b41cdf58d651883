"""docs/auditing.md is true of the source: its files, functions, tests and the cores' imports."""

import ast
import re
import sys
from functools import cache

import pytest

from fuzz import guards
from tests.support.servers import ROOT

SOURCE = ROOT / "src" / "sealpoint"
PAGE = (ROOT / "docs" / "auditing.md").read_text()
SHARED = ("errors", "limits", "text", "jsontext")
PARSERS = ("msgpack", "ormsgpack", "pydantic", "pydantic_core", "langchain_core")
# What each core may import, besides itself and the standard library.
MAY_IMPORT = {
    "The seal": {
        "ours": (*SHARED, "keys.keyring", "keys.provider", "codec.tags", "stores.reserved"),
        "others": (*PARSERS, "cryptography", "zstandard"),
    },
    "The allowlist's gate": {
        "ours": (
            *(*SHARED, "_langgraph", "policy.shapes", "policy.suspicion"),
            *("codec.kinds", "codec.objects", "codec.events", "codec.signals", "codec.tags"),
        ),
        "others": (*PARSERS, "langgraph"),
    },
}
# It only makes segments, from values that the application is saving.
NOT_IN_THE_SEAL = {"seal/__init__.py", "seal/compaction.py"}


def table_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [line.strip("| ").split(" | ") for line in lines[1:]]


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def paths_in(text):
    return re.findall(r"`([\w/]+(?:\.py|/)(?:::[\w.:]+)?)`", text)


def files_of(title):
    return [path for row in table_rows(section(title)) for path in paths_in(row[0])]


@cache
def tree_of(path):
    return ast.parse(path.read_text())


def imports_of(file):
    for node in ast.walk(tree_of(SOURCE / file)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def exists(named):
    file, _, name = named.partition("::")
    is_test = file.startswith("test_") or "/test_" in file
    path = (ROOT / "tests" if is_test else SOURCE) / file
    try:
        if is_test and name:  # A class of tests may inherit it.
            return f"def {name.rpartition('::')[2]}(" in path.read_text()
        return guards.definition(tree_of(path), name) if name else path.exists()
    except (LookupError, OSError):
        return False


def test_every_file_function_and_test_that_it_names_exists():
    named = set(paths_in(PAGE)) - {"src/sealpoint/", "tests/"}
    assert len(named) > 60
    assert sorted(each for each in named if not exists(each)) == []


def test_the_seal_is_all_of_its_package():
    files = {f"seal/{path.name}" for path in (SOURCE / "seal").glob("*.py")}
    assert set(files_of("The seal")) == files - NOT_IN_THE_SEAL


@pytest.mark.parametrize("core", MAY_IMPORT)
def test_a_core_imports_only_what_it_may_and_stays_small(core):
    files = files_of(core)
    ours = [*MAY_IMPORT[core]["ours"], *(file[:-3].replace("/", ".") for file in files)]
    allowed = [*(f"sealpoint.{each}" for each in ours), *MAY_IMPORT[core]["others"]]
    prefixes = tuple(f"{name}." for name in (*allowed, *sys.stdlib_module_names))
    found = [(file, name) for file in files for name in imports_of(file)]
    assert [(file, name) for file, name in found if not f"{name}.".startswith(prefixes)] == []
    assert sum((SOURCE / file).read_text().count("\n") for file in files) < 2500


def test_it_names_all_code_that_has_unauthenticated_data():
    marks = re.compile(
        r"Unverified[A-Z]|\.unverified\b|reader\.fetch\(|\binner\.read\(|\bopener\.|\bRowReader\b"
        r"|\b(key_id_of|record_in|load_cleartext|claimed_\w+|looks_sealed|opened_entry)\("
    )
    listed = [*files_of("The seal"), *files_of("Before authentication")]
    files = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")]
    handling = [file for file in files if marks.search((SOURCE / file).read_text())]
    assert len(handling) > 10
    assert [file for file in handling if not file.startswith(tuple(listed))] == []


def test_every_row_of_the_threat_model_has_its_code_and_a_test_that_fails_without_it():
    model = (ROOT / "docs" / "threat-model.md").read_text()
    attacks = table_rows(model[model.index("| the attacker tries to") :].split("\n\n")[0])
    rows = table_rows(section("Each promise, its code and its test"))
    assert {row[0] for row in attacks} <= {row[0] for row in rows}
    proven = {(guard.function, guard.test) for guard in guards.listed()}
    for attack, functions, tests in rows:
        assert paths_in(functions), attack
        for function in paths_in(functions):
            assert any((function, test) in proven for test in paths_in(tests)), function
        for test in paths_in(tests):
            assert any((function, test) in proven for function in paths_in(functions)), test


def test_every_listed_check_and_its_test_are_there():
    for guard in guards.listed():
        guards.taken_out(guard)  # Raises if the check has changed: then bring guards.toml along.
        assert exists(guard.test), guard
