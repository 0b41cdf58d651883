"""An undeclared object in a message comes back exactly once its class is allowed."""

import enum
import sys
from decimal import Decimal
from typing import Any, NamedTuple

import pydantic
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import InexactValueWarning, RestoreError

from tests.support.graphs import ext, packed, strict

pytestmark = pytest.mark.filterwarnings("ignore::sealpoint.UnlistedTypeWarning")


class Point(NamedTuple):
    x: int
    y: int


class Route(pydantic.BaseModel):
    stops: set[Point]


class Quote(pydantic.BaseModel):
    price: Decimal

    @pydantic.field_serializer("price")
    def shorten(self, price):
        return price.normalize()


class Root(pydantic.RootModel[Any]):
    pass


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2
    HUGE = 2**70


class Right(enum.IntFlag):
    READ = 1
    WRITE = 2


def written(value):
    return strict().dumps_typed(AIMessage("", additional_kwargs={"value": value}))


def read(stored, *allowed, **options):
    return strict(*allowed, **options).loads_typed(stored).additional_kwargs["value"]


@pytest.mark.parametrize(
    "value",
    [
        *(Route(stops={Point(1, 2)}), Quote(price="1.50"), Point(1, "two"), Root(3), Root([1])),
        *(Level.HIGH, Right(0), Right(3), Right(9)),
    ],
    ids=repr,
)
def test_it_is_exact_if_allowed_and_else_equal_to_its_dump(value):
    stored = written(value)
    assert repr(read(stored, type(value), Point)) == repr(value)
    plain = list(value) if type(value) is Point else value
    assert read(stored) == (value.model_dump() if hasattr(value, "model_dump") else plain)


@pytest.mark.parametrize(("value", "plain"), [(Point(1, 2), [1, 2]), (Level.LOW, 1), (Right(3), 3)])
def test_stock_and_the_log_see_no_label(value, plain, caplog):
    stored = written(value)
    read(stored)
    assert f"{__name__}:{type(value).__name__}, which" in caplog.text
    assert Stock().loads_typed(stored).additional_kwargs["value"] == plain


@pytest.mark.parametrize(
    ("value", "plain"),
    [(Root(2**70), 2**70), (Root("a\ud800"), "a\ud800"), (Level.HUGE, 2**70)],
    ids=["integer", "text", "member"],
)
def test_a_value_that_is_not_its_own_payload_is_warned_of(value, plain):
    with pytest.warns(InexactValueWarning):
        stored = written(value)
    assert read(stored, type(value)) == plain


def test_fields_follow_their_names():
    stored = written(Point(x=1, y=2))
    swapped = NamedTuple("Point", [("y", int), ("x", int)])  # noqa: UP014
    assert read(stored, swapped) == swapped(x=1, y=2)
    renamed = NamedTuple("Point", [("x", int), ("z", int)])  # noqa: UP014
    with pytest.raises(RestoreError, match="rename"):
        read(stored, renamed)
    upgrades = {renamed: lambda old: {"x": old["x"], "z": old["y"]}}
    assert read(stored, renamed, upgrades=upgrades) == renamed(x=1, z=2)


def test_a_renumbered_member_does_not_become_another(monkeypatch):
    level, right = written(Level.LOW), written(Right.READ)
    monkeypatch.setattr(sys.modules[__name__], "Level", enum.IntEnum("Level", "HIGH LOW"))
    monkeypatch.setattr(sys.modules[__name__], "Right", enum.IntFlag("Right", "WRITE READ"))
    assert read(level, Level) is Level.LOW
    with pytest.raises(RestoreError, match="no longer"):
        read(right, Right)


def test_a_planted_title_does_not_change_how_later_records_load():
    serde, stored = strict(Quote), written(Quote(price=1))
    title = f"dict[=builtins:dict[={__name__}:Quote]]"
    serde.loads_typed(packed(ext(0, "builtins", title, {}, {"code": 0, "rest": []})))
    assert serde.loads_typed(stored).additional_kwargs["value"] == Quote(price=1)
