"""Importing what an operator names: a graph, saver, store or key provider."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
    redirect_stdout,
)
from functools import partial
from pathlib import Path
from typing import Any

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.text import describe, printable

_MISSING = object()
_SPEC = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_opened = ExitStack()


def names_object(text: str) -> bool:
    """Whether an argument that may also be a file or a URL is a `module:name`."""
    return bool(_SPEC.fullmatch(text)) and "://" not in text and not os.path.exists(text)


def import_graph(spec: str) -> object:
    return import_object(spec, "graph")


def import_object(spec: str, noun: str = "object") -> object:
    """`module:attribute` or `path/to/file.py:attribute`, as `langgraph.json` spells them.

    A factory is called, and a context manager stays open until `close_imported`. What is async
    lives on an event loop in another thread, so its sync methods work.
    """
    where, _, attribute = spec.rpartition(":")
    if not where or not attribute:
        raise ConfigError(
            f"'{printable(spec)}' does not name {'an' if noun[0] in 'aeiou' else 'a'} {noun}",
            f"Write app:{noun} or path/to/app.py:{noun}.",
        )
    sys.path.insert(0, str(Path.cwd()))
    name = _module_for_file(Path(where)) if where.endswith(".py") else where
    with _running_application(f"Importing {printable(where)}", f"import {printable(name)}"):
        found: object = importlib.import_module(name)
    _check_is_file(found, where)
    for part in attribute.split("."):
        # A property, or a module's `__getattr__`, may make the object.
        with _running_application(f"Reading {printable(spec)}"):
            found = getattr(found, part, _MISSING)
        if found is _MISSING:
            raise ConfigError(f"{printable(where)} has no '{printable(attribute)}'")
    with _running_application(f"Calling {printable(spec)}, to make the {noun},"):
        is_factory = inspect.isroutine(found) or isinstance(found, partial)
        return _entered(_called(found) if is_factory else found)


def close_imported() -> None:
    """Leave the context managers that `import_object` entered."""
    with _running_application("Closing what the command imported"):
        _opened.close()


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
        fix = f'`python -c "{program}"` shows why.' if program else "Check what the name refers to."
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


def _called(factory: Any) -> object:
    """A graph's factory may take the run's config."""
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return factory({"configurable": {}})
    return factory()


def _entered(made: object) -> object:
    # Here, to keep `--help` quick.
    from anyio.from_thread import start_blocking_portal
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    if isinstance(made, BaseCheckpointSaver | BaseStore):
        return made  # Some are context managers too, and are the application's to close.
    if isinstance(made, AbstractContextManager):
        return _opened.enter_context(made)
    if inspect.iscoroutine(made):
        return _opened.enter_context(start_blocking_portal()).call(lambda: made)
    if isinstance(made, AbstractAsyncContextManager):
        loop = _opened.enter_context(start_blocking_portal())
        return _opened.enter_context(loop.wrap_async_context_manager(made))
    return made
