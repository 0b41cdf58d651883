"""`make test-guards`: take each security check out in turn, and see its test fail.

`guards.toml` lists the checks. Each is taken out of a scratch copy of the source, where only the
test that is named for it runs. `python -m fuzz.guards seal/ keys/` tries only those in some files.
"""

import ast
import importlib.util
import multiprocessing
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = Path("src", "sealpoint")
# Imported once, and not by each run. None of them may import sealpoint.
_LIBRARIES = ["langgraph.graph", "hypothesis", "psycopg", "pymongo", "pandas", "typer"]
_MOST_SECONDS = 300


class Guard(NamedTuple):
    function: str
    """As `file.py::Class.method`, from the package's folder."""
    check: str
    """How a statement of it begins, or `old => new`. Both are as `ast.unparse` spells them."""
    test: str
    """As pytest names it, from `tests/`."""


def listed():
    tables = tomllib.loads((ROOT / "fuzz" / "guards.toml").read_text())
    return [Guard(name, *pair) for name, checks in tables.items() for pair in checks.items()]


def definition(tree, name):
    """Return the function or class of a dotted name in a module's tree."""
    for part in name.split("."):
        found = [node for node in tree.body if getattr(node, "name", None) == part]
        if not found:
            raise LookupError(f"There is no {name}")
        tree = found[-1]
    return tree


def taken_out(guard):
    """Return the file that has a check, and its text without that check."""
    file, _, name = guard.function.partition("::")
    tree = ast.parse((ROOT / SOURCE / file).read_text())
    function = definition(tree, name)
    if " => " in guard.check:
        _replace(function, guard)
    else:
        _remove(function, statement(function, guard))
    return SOURCE / file, ast.unparse(tree)


def _replace(function, guard):
    old, _, new = guard.check.partition(" => ")
    text = "\n".join(map(ast.unparse, function.body))
    if text.count(old) != 1:
        raise LookupError(f"{guard.function} does not have exactly one `{old}`")
    function.body = ast.parse(text.replace(old, new)).body


def statement(function, guard):
    statements = [node for node in ast.walk(function) if isinstance(node, ast.stmt)]
    found = [node for node in statements if ast.unparse(node).startswith(guard.check)]
    if len(found) != 1:
        raise LookupError(f"{guard.function} does not have exactly one `{guard.check}`")
    return found[0]


def _remove(function, check):
    """Make an `if` false, though its condition still binds its names. Drop any other statement."""
    if isinstance(check, ast.If):
        check.test = ast.BoolOp(ast.And(), [check.test, ast.Constant(False)])
        return
    for node in ast.walk(function):
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and check in block:
                block[block.index(check)] = ast.Pass()


def _pytest(copy, tests):
    os.chdir(copy)
    os.environ["PYTHONPATH"] = str(copy / "src")
    sys.path[:] = [path for path in sys.path if Path(path) not in (ROOT, ROOT / "src")]
    sys.modules.pop("fuzz", None)
    sys.dont_write_bytecode = False
    with open(copy / "output.txt", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    options = "-x", "-q", "--assert=plain", "--tb=line", "-m", "not integration"
    sys.exit(int(pytest.main([*options, *(f"tests/{test}" for test in tests)])))


def status_of(copy, tests):
    """Run tests in the copy, in a process of their own, and return pytest's exit status."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LIBRARIES)
    process = context.Process(target=_pytest, args=(copy, tests))
    process.start()
    process.join(_MOST_SECONDS)
    process.kill()
    process.join()
    return process.exitcode


def is_noticed(copy, guard, tests):
    path, text = taken_out(guard)
    try:
        (copy / path).write_text(text)
        # Python would take the last change's bytecode, if that had this size and this second.
        Path(importlib.util.cache_from_source(copy / path)).unlink(missing_ok=True)
        status = status_of(copy, tests)
    finally:
        shutil.copy(ROOT / path, copy / path)
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"The test of {guard} did not finish:\n{(copy / 'output.txt').read_text()}")
    return status == pytest.ExitCode.TESTS_FAILED


def copy_project(folder):
    for name in "src", "tests", "fuzz", "docs":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder)
    return folder


def main(*prefixes):
    guards = [guard for guard in listed() if guard.function.startswith(prefixes or "")]
    unnoticed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = copy_project(Path(folder))
        if status_of(copy, sorted({guard.test for guard in guards})) != pytest.ExitCode.OK:
            sys.exit(f"A test fails with every check in:\n{(copy / 'output.txt').read_text()}")
        for guard in guards:
            noticed = is_noticed(copy, guard, [guard.test])
            print("noticed  " if noticed else "UNNOTICED", guard.function, guard.check, flush=True)
            unnoticed += not noticed
    print(f"{len(guards)} checks were taken out, and {unnoticed} went unnoticed.")
    sys.exit(bool(unnoticed))


if __name__ == "__main__":
    main(*sys.argv[1:])
