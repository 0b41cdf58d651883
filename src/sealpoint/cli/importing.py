"""Importing the graph that an operator names."""

import importlib
import inspect
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.text import printable


def import_graph(spec: str) -> object:
    """`module:attribute` or `path/to/file.py:attribute`, as `langgraph.json` spells them."""
    where, _, attribute = spec.rpartition(":")
    if not where or not attribute:
        raise ConfigError(
            f"'{printable(spec)}' does not name a graph", "Write app:graph or path/to/app.py:graph."
        )
    sys.path.insert(0, str(Path.cwd()))
    name = _module_for_file(Path(where)) if where.endswith(".py") else where
    try:
        with redirect_stdout(sys.stderr):  # What the application prints is not our output.
            found: object = importlib.import_module(name)
            _check_is_file(found, where)
            for part in attribute.split("."):
                if not hasattr(found, part):
                    raise ConfigError(f"{printable(where)} has no '{printable(attribute)}'")
                found = getattr(found, part)
            return _made_by(found) if inspect.isfunction(found) else found
    except SealpointError:
        raise
    except ImportError as error:
        raise ConfigError(
            f"Cannot import {printable(where)}: {printable(error)}",
            "Run the command in the application's folder and environment.",
        ) from None
    except (Exception, SystemExit) as error:
        # Its message is left out: it may hold a connection string.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ConfigError(
            f"Importing {printable(where)} raised {type(error).__name__} "
            f"at {frame.filename}:{frame.lineno}"
        ) from None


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


def _made_by(factory: object) -> object:
    assert callable(factory)
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return factory({"configurable": {}})  # A factory may take the run's config.
    return factory()
