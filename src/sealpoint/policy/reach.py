"""Following a node's code to the subgraphs, tasks and response formats that it uses."""

import functools
import sys
import types
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

from sealpoint._langgraph import TaskFunction
from sealpoint.policy.shapes import package_of

_FRAMEWORKS = ("langchain", "langgraph", "langsmith", "pydantic")
_RUNNABLE_PARTS = (
    *("func", "afunc", "coroutine", "bound", "runnable", "default"),
    *("first", "middle", "last", "steps", "steps__", "branches", "fallbacks", "_tools_by_name"),
)
_SCHEMA_HOLDERS = frozenset({"ToolStrategy", "ProviderStrategy", "AutoStrategy"})
_LEAVES = frozenset({str, bytes, int, float, bool, type(None)})
# A larger collection is data, not a registry of tools or graphs.
_LARGEST_COLLECTION = 1000


class ResponseSchema:
    """The type of an agent's structured response."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema


class Reach:
    """Visits each object once, graphs aside. It reads code and attributes, and calls nothing."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._own_packages: set[str] = set()

    def explore(self, start: object) -> Iterator[Any]:
        """Yield each graph, task and `ResponseSchema` that can be reached; enter no graph."""
        stack = [start]
        while stack:
            thing = stack.pop()
            kind = type(thing)
            if kind in _LEAVES or id(thing) in self._seen:
                continue
            if Pregel in kind.__mro__ or kind is ResponseSchema:
                yield thing
                continue
            self._seen[id(thing)] = thing
            if kind is TaskFunction:
                yield thing
            stack += [part for part in self._neighbours(thing, kind) if type(part) not in _LEAVES]

    def _neighbours(self, thing: Any, kind: type) -> Iterable[object]:
        if kind is types.FunctionType:
            return self._used_by(thing)
        if kind is types.MethodType:
            return [thing.__func__, thing.__self__]
        if kind is functools.partial:
            return [thing.func, *thing.args, *thing.keywords.values()]
        if kind in (staticmethod, classmethod):
            return [thing.__func__]
        if kind in (list, tuple, set, frozenset, dict):
            items = thing.values() if kind is dict else thing
            return list(items) if len(thing) <= _LARGEST_COLLECTION else []
        if _is_strategy(kind):
            return [ResponseSchema(thing.schema)]
        if issubclass(kind, types.ModuleType):
            return []
        if issubclass(kind, type):
            return _functions_of(thing) if self._is_own(thing) else []
        attributes = _attributes(thing)
        if self._is_own(kind):
            return [*attributes.values(), kind]
        if _is_middleware(kind):
            methods = (member for base in kind.__mro__ for member in vars(base).values())
            functions = (method for method in methods if type(method) is types.FunctionType)
            return [schema for function in functions for schema in _inner_schemas(function)]
        if Runnable in kind.__mro__ or kind is TaskFunction:
            parts = [attributes[name] for name in _RUNNABLE_PARTS if name in attributes]
            # An application that is installed in site-packages is known by its nodes.
            self._own_packages.update(
                package_of(part) for part in parts if isinstance(part, types.FunctionType)
            )
            return parts
        return [attributes.get("__wrapped__")]

    def _used_by(self, function: types.FunctionType) -> list[object]:
        used: list[object] = [vars(function).get("__wrapped__"), *(function.__defaults__ or ())]
        used += (function.__kwdefaults__ or {}).values()
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # The cell is still empty.
                used.append(cell.cell_contents)
                if name == "response_format" and package_of(function) == "langgraph":
                    # `create_react_agent` takes a schema, or a prompt and a schema.
                    schema = cell.cell_contents
                    used.append(ResponseSchema(schema[-1] if type(schema) is tuple else schema))
        if not self._is_own(function):
            return used
        names = _names_in(function.__code__)
        used += [function.__globals__[name] for name in names if name in function.__globals__]
        used += _inner_schemas(function)
        # `tasks.fetch(...)` reaches into a module, which may hold further modules.
        modules = set()
        for thing in used:
            if type(thing) is types.ModuleType and thing not in modules:
                modules.add(thing)
                used += [vars(thing)[name] for name in names if name in vars(thing)]
        return used

    def _is_own(self, thing: object) -> bool:
        package = package_of(thing)
        if package != "__main__" and package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or ""
        if "site-packages" not in file and "dist-packages" not in file:
            return True
        return package in self._own_packages and not package.startswith(_FRAMEWORKS)


def _is_middleware(cls: type) -> bool:
    return any(
        base.__name__ == "AgentMiddleware" and package_of(base) == "langchain"
        for base in cls.__mro__
    )


def _inner_schemas(function: types.FunctionType) -> list[ResponseSchema]:
    """Return the schemas of the agents that a function makes when it runs."""
    code = function.__code__
    names = (*_names_in(code), *code.co_varnames, *code.co_freevars)
    if not any(name.startswith("create_") and name.endswith("_agent") for name in names):
        return []
    from sealpoint.policy.inner_agents import schemas_in

    schemas = [s.schema if _is_strategy(type(s)) else s for s in schemas_in(function)]
    return [ResponseSchema(s) for s in schemas if isinstance(s, type) or typing.get_origin(s)]


def _is_strategy(cls: type) -> bool:
    return cls.__name__ in _SCHEMA_HOLDERS and package_of(cls) == "langchain"


def _attributes(thing: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(thing, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _functions_of(cls: type) -> list[object]:
    code = (types.FunctionType, staticmethod, classmethod, TaskFunction)
    members = [v for v in vars(cls).values() if type(v) in code or Pregel in type(v).__mro__]
    return [*members, *cls.__bases__]


def _names_in(code: types.CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant)
    return names
