"""Importing what an operator names, and keeping it open for the command."""

import os
import re
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from sealpoint.importing import import_module_at, made_by, named_in, running_application, split_spec

_SPEC = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_opened = ExitStack()


def names_object(text: str) -> bool:
    """Say whether an argument that may also be a file or a URL is a `module:name`."""
    return bool(_SPEC.fullmatch(text)) and "://" not in text and not os.path.exists(text)


def import_graph(spec: str) -> object:
    return import_object(spec, "graph")


def import_object(spec: str, noun: str = "object") -> object:
    """Return the object, or what it makes. A context manager stays open until `close_imported`."""
    where, _ = split_spec(spec, noun)
    sys.path.insert(0, str(Path.cwd()))
    with redirect_stdout(sys.stderr):  # What the application prints is not our output.
        return made_by(named_in(import_module_at(where), spec), spec, noun, _opened)


def close_imported() -> None:
    """Leave the context managers that `import_object` entered."""
    with redirect_stdout(sys.stderr), running_application("Closing what the command imported"):
        _opened.close()
