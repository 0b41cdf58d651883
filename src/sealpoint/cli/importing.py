"""Importing the graph that an operator names."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    redirect_stdout,
)
from pathlib import Path
from typing import Any

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.text import describe, printable

_MISSING = object()


def import_graph(spec: str) -> object:
    """`module:attribute` or `path/to/file.py:attribute`, as `langgraph.json` spells them."""
    where, _, attribute = spec.rpartition(":")
    if not where or not attribute:
        raise ConfigError(
            f"'{printable(spec)}' does not name a graph", "Write app:graph or path/to/app.py:graph."
        )
    sys.path.insert(0, str(Path.cwd()))
    name = _module_for_file(Path(where)) if where.endswith(".py") else where
    with _running_application(f"Importing {printable(where)}", f"import {printable(name)}"):
        found: object = importlib.import_module(name)
    _check_is_file(found, where)
    for part in attribute.split("."):
        # A property, or a module's `__getattr__`, may make the graph.
        with _running_application(f"Reading {printable(spec)}"):
            found = getattr(found, part, _MISSING)
        if found is _MISSING:
            raise ConfigError(f"{printable(where)} has no '{printable(attribute)}'")
    if not inspect.isfunction(found):
        return found
    with _running_application(f"Calling {printable(spec)}, to make the graph,"):
        return _made_by(found)


@contextmanager
def _running_application(doing: str, program: str = "") -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # What the application prints is not our output.
            yield
    except SealpointError as error:
        raise ConfigError(f"{doing} failed: {error.problem}", error.fix) from None
    except ImportError as error:
        raise ConfigError(
            f"{doing} failed: {printable(error)}",
            "Run the command in the application's folder and environment.",
        ) from None
    except (Exception, SystemExit) as error:
        fix = f'`python -c "{program}"` shows why.' if program else "Name a graph, or its factory."
        raise ConfigError(f"{doing} raised {describe(error)}", fix) from None


def _module_for_file(path: Path) -> str:
    """The name that the application knows the file by, since its classes are stored under it."""
    if not path.is_file():
        raise ConfigError(f"There is no file at {printable(path)}")
    path = path.resolve()
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").exists():
        parts.insert(0, root.name)
        root = root.parent
    sys.path.insert(0, str(root))
    return ".".join(parts)


def _check_is_file(module: object, where: str) -> None:
    loaded = getattr(module, "__file__", None)
    if where.endswith(".py") and not (loaded and Path(where).samefile(loaded)):
        raise ConfigError(f"Another module already has the name of {printable(where)}")


def _made_by(factory: Callable[..., object]) -> object:
    """A factory may take the run's config, be async, or be a context manager."""
    try:
        inspect.signature(factory).bind()
        arguments: list[object] = []
    except TypeError:
        arguments = [{"configurable": {}}]
    made = factory(*arguments)
    if isinstance(made, AbstractContextManager):
        with made as graph:
            return graph
    if inspect.iscoroutine(made) or isinstance(made, AbstractAsyncContextManager):
        import asyncio  # Here, to keep `--help` quick.

        return asyncio.run(_awaited(made))
    return made


async def _awaited(made: Any) -> object:
    if inspect.iscoroutine(made):
        return await made
    async with made as graph:
        return graph
