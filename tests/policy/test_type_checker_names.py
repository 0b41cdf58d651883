"""A name that exists only for the type checker spoils nothing else, on every Python."""

import ast
import sys
import types

import pytest
from langgraph.channels import BinaryOperatorAggregate
from langgraph.checkpoint.memory import InMemorySaver

from sealpoint import protect
from sealpoint.policy.annotations import Declared
from sealpoint.policy.importers import imports_by_name

from tests.support.graphs import holding, pausing, round_trip
from tests.support.servers import ROOT
from tests.support.stores import thread

HEAD = """
import dataclasses, threading
from typing import *
import pydantic

@dataclasses.dataclass
class Line:
    item: str
"""
# Python 3.14 evaluates an annotation late by itself; earlier ones do it on request.
WAYS = ["from __future__ import annotations\n", *[""] * (sys.version_info >= (3, 14))]


@pytest.fixture(params=WAYS, ids=lambda way: "postponed" if way else "lazy")
def define(request, monkeypatch):
    def define(source):
        monkeypatch.setitem(sys.modules, "typed", module := types.ModuleType("typed"))
        exec(request.param + HEAD + source, vars(module))
        return module

    return define


def declared_by(cls):
    (declared := Declared()).add(cls, "the test")
    return {each.__name__ for each in declared.classes}


@pytest.mark.parametrize(
    "kind",
    ["@dataclasses.dataclass\nclass Order:", "class Order(TypedDict):", "class Order(NamedTuple):"],
)
@pytest.mark.parametrize(
    "fields",
    [
        "price: Missing; line: Line",
        "line: Line | Missing",
        "line: Missing | list[Line] | None",
        "lines: Missing[Line]",
        "lines: missing.Mapping[str, list[Line]]",
        "line: Annotated[Line, Missing(gt=1)]",
        "line: Annotated[Line, Missing]",
        "line: tuple[Line, *Missing]",
    ],
)
def test_the_other_classes_are_declared_and_come_back(kind, fields, define):
    app = define(f"{kind}\n    {fields}")
    assert declared_by(app.Order) - {"Order"} == {"Line"}
    order = app.Order(**{each.split(":")[0].strip(): app.Line("tea") for each in fields.split(";")})
    assert round_trip(order, app.Order, app.Line) == order


# Not defined where their syntax is lacking, since CI allows no skips.
if sys.version_info >= (3, 12):

    def test_a_type_parameter_may_have_such_a_bound(define):
        app = define("@dataclasses.dataclass\nclass Box[T: Missing]:\n    item: T\n    line: Line")
        assert declared_by(app.Box) == {"Box", "Line"}
        assert not imports_by_name(app.Box)


if sys.version_info >= (3, 14):

    def test_an_alias_may_have_such_a_member(define):
        assert declared_by(define("type Lines = list[Line] | Missing").Lines) == {"Line"}


def test_a_field_that_imports_is_seen_beside_such_a_name(define):
    source = "@dataclasses.dataclass\nclass Hook:\n    a: Missing\n    b: pydantic.ImportString"
    assert imports_by_name(define(source).Hook)


def test_a_reducers_other_parameter_declares_its_class(define):
    app = define("def add(old: Missing, new: list[Line]) -> Missing: return old + new")
    graph = protect(
        pausing(
            InMemorySaver(), holding(app.Annotated[list, BinaryOperatorAggregate(list, app.add)])
        )
    )
    graph.invoke({"value": [app.Line("tea")]}, thread())
    assert graph.get_state(thread()).values == {"value": [app.Line("tea")]}


def test_post_init_may_have_such_a_name(define):
    app = define(
        "@dataclasses.dataclass\nclass Guarded:\n    n: int\n"
        "    def __post_init__(self) -> Missing: self._lock = threading.Lock()"
    )
    assert not round_trip(app.Guarded(1), app.Guarded)._lock.locked()


def test_a_savers_method_may_have_such_a_name(define, keys):
    app = define(
        "from langgraph.checkpoint.memory import InMemorySaver\nclass Audited(InMemorySaver):\n"
        "    async def aput_writes(self, config: Missing, writes, task_id, task_path=''): ..."
    )
    for options in {}, {"keys": keys}:
        graph = protect(pausing(app.Audited()), **options)
        graph.invoke({"value": 1}, thread())
        assert graph.get_state(thread()).values == {"value": 1}


def test_only_one_module_asks_python_for_signatures_and_annotations():
    readers = {
        "signature",
        "getfullargspec",
        "get_annotations",
        "get_type_hints",
        "__annotations__",
    }
    asking = {
        path.name
        for path in (ROOT / "src").rglob("*.py")
        if any(reader in path.read_text() for reader in readers)
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.Attribute) and node.attr in readers)
        or (isinstance(node, ast.alias) and node.name in readers)
    }
    assert asking == {"signatures.py"}
