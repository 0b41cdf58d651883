"""One file that has been run several times, and so has several copies of each class.

LangGraph's server runs a graph's file under a module name that it makes of the path, once for each
graph in it. An `import` of that file runs it again, under its usual name.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

from langgraph.pregel import Pregel

from sealpoint.codec.settings import Settings
from sealpoint.policy.derive import derive
from sealpoint.policy.names import TypeName, find_loaded, name_of

_Globals = dict[str, Any]


def is_servers_name(module: str) -> bool:
    """Tell whether the server made a module's name, with two underscores for each slash."""
    return "__" in module and module != "__main__"


class Modules:
    """The modules that are loaded at one moment, read without running their hooks."""

    def __init__(self) -> None:
        self._by_file_name: dict[str, list[ModuleType]] = {}
        for module in list(sys.modules.values()):
            if file := _file_of(module):
                self._by_file_name.setdefault(os.path.basename(file), []).append(module)
        self._found: dict[str, list[ModuleType]] = {}

    def of_file(self, path: str) -> list[ModuleType]:
        """Return the modules that a file has been run as, with the server's own last."""
        if path not in self._found:
            alike = self._by_file_name.get(os.path.basename(path), ())
            same = (module for module in alike if _is_same_file(path, _file_of(module)))
            self._found[path] = sorted(same, key=lambda module: is_servers_name(module.__name__))
        return self._found[path]

    def copies_of(self, cls: type) -> list[type]:
        """Return a class and its copies, with the server's last."""
        modules = self.of_file(_file_of(sys.modules.get(cls.__module__)))
        return [
            cls,
            *filter(None, (_class_in(vars(module), cls.__qualname__) for module in modules)),
        ]

    def with_copies(self, settings: Settings) -> Settings:
        """Return settings in which what is said of a class holds for each copy of it."""
        classes = (entry for entry in settings.allowed if isinstance(entry, type))
        upgrades = {
            twin: up for cls, up in settings.upgrades.items() for twin in self.copies_of(cls)
        }
        return replace(
            settings,
            allowed=settings.allowed.union(*map(self.copies_of, classes)),
            renames={old: self.copies_of(cls)[-1] for old, cls in settings.renames.items()},
            upgrades={**upgrades, **settings.upgrades},
        )


def superseded_in(served: Any, settings: Settings) -> frozenset[type]:
    """Return the copies of allowed classes that a graph or factory uses, where their module's
    name has since gone to a later run of the same file.
    """
    names = {name_of(entry) for entry in settings.allowed if isinstance(entry, type)}
    classes = list(derive(served).declared.classes) if isinstance(served, Pregel) else []
    for scope in _scopes_of(served):
        own = (name for module, name in names if module == scope.get("__name__"))
        classes += filter(None, (_class_in(scope, name) for name in own))
    return frozenset(
        cls for cls in classes if name_of(cls) in names and _is_superseded(cls, name_of(cls))
    )


def _scopes_of(served: Any) -> Iterable[_Globals]:
    functions = [served]
    if isinstance(served, Pregel):
        nodes = [node.bound for node in served.nodes.values()]
        functions = [getattr(node, name, None) for node in nodes for name in ("func", "afunc")]
    return filter(None, (getattr(function, "__globals__", None) for function in functions))


def _is_superseded(cls: type, name: TypeName) -> bool:
    loaded = find_loaded(name)
    return (
        isinstance(loaded, type) and loaded is not cls and loaded.__qualname__ == cls.__qualname__
    )


def _class_in(scope: _Globals, qualname: str) -> type | None:
    first, *rest = qualname.split(".")
    found = scope.get(first)
    for part in rest:
        found = vars(found).get(part) if isinstance(found, type) else None
    is_defined_there = isinstance(found, type) and found.__module__ == scope.get("__name__")
    return found if is_defined_there else None


def _file_of(module: object) -> str:
    if not issubclass(type(module), ModuleType):
        return ""
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if type(file) is str else ""


def _is_same_file(one: str, other: str) -> bool:
    with suppress(OSError):
        return one == other or os.path.samefile(one, other)
    return False
