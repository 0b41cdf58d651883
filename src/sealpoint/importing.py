"""Importing a graph, saver, store or key provider that is named as in `langgraph.json`."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.signatures import signature_of
from sealpoint.text import describe, printable

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortalProvider

_MISSING = object()


def split_spec(spec: str, noun: str) -> tuple[str, str]:
    """Return the two halves of `module:attribute` or `path/to/file.py:attribute`."""
    where, _, attribute = spec.rpartition(":")
    if not where or not attribute:
        raise ConfigError(
            f"'{printable(spec)}' does not name {'an' if noun[0] in 'aeiou' else 'a'} {noun}",
            f"Write app:{noun} or path/to/app.py:{noun}.",
        )
    return where, attribute


def import_module_at(where: str) -> ModuleType:
    """Import a module by its name, or by the path of its file."""
    name = _module_for_file(Path(where)) if where.endswith(".py") else where
    with running_application(f"Importing {printable(where)}", f"import {printable(name)}"):
        module = importlib.import_module(name)
    _check_is_file(module, where)
    return module


def named_in(module: ModuleType, spec: str) -> object:
    """Return what a module holds under the attribute that `spec` ends in."""
    where, _, attribute = spec.rpartition(":")
    found: object = module
    for part in attribute.split("."):
        # A property, or a module's `__getattr__`, may make the object.
        with running_application(f"Reading {printable(spec)}"):
            found = getattr(found, part, _MISSING)
        if found is _MISSING:
            raise ConfigError(f"{printable(where)} has no '{printable(attribute)}'")
    return found


def is_factory(found: object) -> bool:
    return inspect.isroutine(found) or isinstance(found, partial)


def made_by(found: object, spec: str, noun: str, opened: ExitStack) -> object:
    """Return what a factory or a context manager makes. It stays open until `opened` is closed.

    What is async lives on an event loop in another thread, so its sync methods work.
    """
    with running_application(f"Calling {printable(spec)}, to make the {noun},"):
        return _entered(_called(found) if is_factory(found) else found, opened)


@contextmanager
def running_application(doing: str, program: str = "") -> Iterator[None]:
    """Turn any failure of the application's own code into a `ConfigError`."""
    try:
        yield
    except SealpointError as error:
        raise ConfigError(f"{doing} failed: {error.problem}", error.fix) from None
    except ImportError as error:
        raise ConfigError(
            f"{doing} failed: {printable(error)}",
            "Run it in the application's folder and environment.",
        ) from None
    except (Exception, SystemExit) as error:
        fix = f'`python -c "{program}"` shows why.' if program else "Check what the name refers to."
        raise ConfigError(f"{doing} raised {describe(error)}", fix) from None


def _module_for_file(path: Path) -> str:
    """Return the name that the application knows a file by, under which its classes are stored."""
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
    """Call a factory, with an empty config if it takes one."""
    if inspect.isasyncgenfunction(factory):  # As a dependency in FastAPI is written.
        factory = asynccontextmanager(factory)
    elif inspect.isgeneratorfunction(factory):
        factory = contextmanager(factory)
    try:
        signature_of(factory).bind()
    except TypeError:
        return factory({"configurable": {}})
    return factory()


@cache
def shared_event_loop() -> "BlockingPortalProvider":
    """Return the one loop that runs in another thread while it is entered, for async clients."""
    from anyio.from_thread import BlockingPortalProvider

    return BlockingPortalProvider()


def _entered(made: object, opened: ExitStack) -> object:
    # Here, to keep `--help` quick.
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    if isinstance(made, BaseCheckpointSaver | BaseStore):
        return made  # Some are context managers too, and are the application's to close.
    if isinstance(made, AbstractContextManager):
        return opened.enter_context(made)
    if inspect.iscoroutine(made):
        return opened.enter_context(shared_event_loop()).call(lambda: made)
    if isinstance(made, AbstractAsyncContextManager):
        loop = opened.enter_context(shared_event_loop())
        return opened.enter_context(loop.wrap_async_context_manager(made))
    return made
