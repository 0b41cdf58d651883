"""The schemas of an agent that is made only when a node runs, read from the code that makes it."""

import ast
import inspect
import textwrap
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_SCHEMA_ARGUMENTS = ("response_format", "state_schema")


def schemas_in(function: types.FunctionType) -> Iterator[Any]:
    """Yield what a function names as a schema in a call such as `create_agent(...)`.

    Nothing is evaluated. A function whose source cannot be found yields nothing.
    """
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (OSError, SyntaxError):
        return
    scope = _scope_of(function)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("_agent"):
            for argument in call.keywords:
                if argument.arg in _SCHEMA_ARGUMENTS:
                    yield from _named_in(argument.value, scope)


def _scope_of(function: types.FunctionType) -> dict[str, Any]:
    code = function.__code__
    scope = {k: v for k, v in function.__globals__.items() if k not in code.co_varnames}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is still empty.
            scope[name] = cell.cell_contents
    return scope


def _named_in(expression: ast.AST, scope: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the `Verdict` of `Verdict`, `models.Verdict` or `ToolStrategy(Verdict | Other)`."""
    if isinstance(expression, ast.Name | ast.Attribute):
        first, *attributes = ast.unparse(expression).split(".")
        found = scope.get(first)
        for attribute in attributes:
            found = inspect.getattr_static(found, attribute, None)
        yield found
    elif isinstance(expression, ast.Call):
        schemas = [argument.value for argument in expression.keywords if argument.arg == "schema"]
        for argument in (*expression.args[:1], *schemas):
            yield from _named_in(argument, scope)
    else:
        for part in ast.iter_child_nodes(expression):
            yield from _named_in(part, scope)
