"""Each class is defined twice under one name: as it was when stored, and as it is today."""

import dataclasses
import enum
from typing import Annotated, Literal, NamedTuple

import pydantic
import pydantic.v1
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import BlockedTypeError, DroppedFieldWarning, RestoreError

from round_trips import Crate, Lamp, Line, Page, Pet, Price
from tests.support.graphs import ext, packed, strict
from tests.support.values import (
    CLASSES,
    Encoded,
    Failure,
    Fan,
    Invoice,
    Kennel,
    Legacy,
    Loose,
    Picky,
    Slotted,
)

REQUIRED = ...


def model(name, /, **fields):
    return pydantic.create_model(name, __module__=__name__, **fields)


def model_v1(name, /, **fields):
    return pydantic.v1.create_model(name, __module__=__name__, **fields)


def namespace(fields):
    defaults = {name: default for name, (_, default) in fields.items() if default is not REQUIRED}
    hints = {name: hint for name, (hint, _) in fields.items()}
    return {"__module__": __name__, "__annotations__": hints, **defaults}


def dataclass(name, /, **fields):
    return dataclasses.dataclass(type(name, (), namespace(fields)))


def named_tuple(name, /, **fields):
    bases = NamedTuple.__mro_entries__((NamedTuple,))
    return type(bases[0])(name, bases, namespace(fields))


def an_enum(*names, base=enum.Enum):
    return base("Status", names, module=__name__)


@pytest.fixture(params=[model, model_v1, dataclass, named_tuple])
def define(request):
    return request.param


@pytest.fixture(params=["ours", "stock"])
def store_as(request):
    if request.param == "stock":
        return lambda value, *_: Stock().dumps_typed(value)
    return lambda value, *more: strict(type(value), *more).dumps_typed(value)


def test_renamed_class(define, store_as):
    stored = store_as(define("Old", n=(int, REQUIRED))(n=1))
    new = define("New", n=(int, REQUIRED))
    with pytest.raises(BlockedTypeError, match="renames="):
        strict(new).loads_typed(stored)
    loaded = strict(renames={f"{__name__}:Old": new}).loads_typed(stored)
    assert (type(loaded), loaded.n) == (new, 1)


def test_a_moved_class_is_suggested():
    stored = strict(old := model("Pet", name=(str, REQUIRED))).dumps_typed(old(name="a"))
    with pytest.raises(BlockedTypeError, match=f'{{"{__name__}:Pet": "round_trips:Pet"}}'):
        strict(Pet).loads_typed(stored)


def test_added_default_is_filled_in(define, store_as):
    stored = store_as(define("Order", n=(int, REQUIRED))(n=1))
    new = define("Order", n=(int, REQUIRED), note=(str, "none"))
    assert strict(new).loads_typed(stored) == new(n=1)


def test_removed_field_is_dropped_with_one_warning(define, store_as):
    stored = store_as(define("Order", n=(int, REQUIRED), note=(str, "x"))(n=1))
    new = define("Order", n=(int, REQUIRED))
    serde = strict(new)
    with pytest.warns(DroppedFieldWarning, match="Order.*'note'") as caught:
        assert [serde.loads_typed(stored) for _ in range(2)] == [new(n=1)] * 2
    assert len(caught) == 1


@pytest.mark.parametrize("default", [REQUIRED, 0])
def test_likely_rename_needs_an_upgrade(define, store_as, default):
    stored = store_as(define("Order", total=(int, REQUIRED))(total=7))
    new = define("Order", cents=(int, default))
    with pytest.raises(RestoreError, match=r"Order.*'total'.*'cents'.*upgrades="):
        strict(new).loads_typed(stored)
    serde = strict(new, upgrades={new: lambda old: {"cents": old.pop("total") * 100}})
    assert serde.loads_typed(stored) == new(cents=700)
    assert serde.loads_typed(store_as(new(cents=5))) == new(cents=5)


def test_added_required_field_needs_an_upgrade(define, store_as):
    stored = store_as(define("Order", n=(int, REQUIRED))(n=1))
    new = define("Order", n=(int, REQUIRED), owner=(str, REQUIRED))
    with pytest.raises(RestoreError, match=r"Order.*'owner'"):
        strict(new).loads_typed(stored)
    serde = strict(new, upgrades={new: lambda old: old | {"owner": "x"}})
    assert serde.loads_typed(stored) == new(n=1, owner="x")


@pytest.mark.parametrize(
    ("was", "value", "now"),
    [
        (str, "private", int),
        (str, "5", int),
        (str, "private", pydantic.AwareDatetime),
        (int | None, None, int),
        (list[str], ["private"], list[int]),
        (Literal["a", "private"], "private", Literal["a"]),
        (int, -1, Annotated[int, pydantic.Field(gt=0)]),
    ],
)
@pytest.mark.parametrize("define", [model, dataclass, named_tuple])
def test_value_that_no_longer_fits(define, was, value, now):
    old, new = define("Order", n=(was, REQUIRED)), define("Order", n=(now, REQUIRED))
    with pytest.raises(RestoreError, match=r"Order, field 'n'") as caught:
        strict(new).loads_typed(strict(old).dumps_typed(old(n=value)))
    assert "private" not in str(caught.value)


def test_upgrade_converts_a_value(define, store_as):
    stored = store_as(define("Order", n=(str, REQUIRED))(n="seven"))
    new = define("Order", n=(int, REQUIRED))
    serde = strict(new, upgrades={new: lambda old: {"n": len(old["n"])}})
    assert serde.loads_typed(stored) == new(n=5)
    with pytest.raises(RestoreError, match="raised KeyError") as caught:
        strict(new, upgrades={new: lambda old: {}[old["n"]]}).loads_typed(stored)
    assert "seven" not in str(caught.value)


def test_a_widened_type_and_an_unchanged_sloppy_field_still_load():
    old = dataclass("Order", n=(int, REQUIRED), sloppy=(int, None))
    new = dataclass("Order", n=(float | None, REQUIRED), sloppy=(int, None))
    assert strict(new).loads_typed(strict(old).dumps_typed(old(1))) == new(1)


def test_validators_do_not_convert_again_when_the_class_changes(store_as):
    class Price(globals()["Price"]):
        pass

    stored = store_as(Price(cents=1))

    class Price(globals()["Price"]):
        currency: str = "EUR"

    assert strict(Price).loads_typed(stored) == Price(cents=1)


def test_change_in_a_nested_model(store_as):
    old_item = model("Item", total=(int, REQUIRED))
    old = model("Order", items=(list[old_item], REQUIRED))
    stored = store_as(old(items=[old_item(total=1)]), old_item)
    item = model("Item", cents=(int, 0))
    new = model("Order", items=(list[item], REQUIRED))
    with pytest.raises(RestoreError, match=r"Item.*'total'"):
        strict(new, item).loads_typed(stored)
    serde = strict(new, item, upgrades={item: lambda old: {"cents": old["total"]}})
    for _ in range(2):
        assert serde.loads_typed(stored) == new(items=[item(cents=1)])


def test_change_in_a_member_of_a_union(store_as):
    other = model("Other", a=(int, 0), b=(int, 0), c=(int, 0))
    old_item = model("Item", name=(str, ""), total=(int, REQUIRED))
    old = model("Order", item=(other | old_item, REQUIRED))
    stored = store_as(old(item=old_item(total=1)), old_item)
    item = model("Item", name=(str, ""), cents=(int, 0))
    new = model("Order", item=(other | item, REQUIRED))
    with pytest.raises(RestoreError, match=r"Item.*'total'"):
        strict(new, item, other).loads_typed(stored)


def test_each_link_of_a_long_chain_is_upgraded_once(store_as):
    class Node(pydantic.BaseModel):
        value: str
        next: "Node | None" = None

    chain = None
    for _ in range(20):
        chain = Node(value="x", next=chain)
    stored, calls = store_as(chain), []

    class Node(pydantic.BaseModel):
        value: int
        next: "Node | None" = None

    upgrades = {Node: lambda old: calls.append(1) or old | {"value": 1}}
    assert strict(Node, upgrades=upgrades).loads_typed(stored).next.next.value == 1
    assert len(calls) == 20


def test_member_gone_from_a_model_that_stores_values():
    config = pydantic.ConfigDict(use_enum_values=True)
    old, new = (
        model("Order", status=(an_enum(*names), REQUIRED), __config__=config)
        for names in (["OPEN", "HELD"], ["OPEN"])
    )
    with pytest.raises(RestoreError, match="field 'status'"):
        strict(new).loads_typed(strict(old).dumps_typed(old(status=2)))


def test_enum_member_gone(define, store_as):
    old_status, status = (
        an_enum("OPEN", "HELD", base=enum.StrEnum),
        an_enum("OPEN", base=enum.StrEnum),
    )
    old, new = (define("Order", status=(each, REQUIRED)) for each in (old_status, status))
    stored = store_as(old(status=old_status.HELD), old_status)
    with pytest.raises(RestoreError, match=r"Order, field 'status'.*Status"):
        strict(new, status).loads_typed(stored)
    for upgrades in (
        {status: {"held": status.OPEN}.get},
        {new: lambda old: {"status": {"held": "open"}[old["status"]]}},
    ):
        assert strict(new, status, upgrades=upgrades).loads_typed(stored).status is status.OPEN


@pytest.mark.parametrize("base", [enum.Enum, enum.Flag])
def test_auto_members_follow_their_names(base):
    old = an_enum("ALLOW", "DENY", base=base)
    stored = strict(old).dumps_typed([old.ALLOW])
    reordered, shortened = an_enum("DENY", "ALLOW", base=base), an_enum("DENY", base=base)
    assert strict(reordered).loads_typed(stored) == [reordered.ALLOW]
    with pytest.raises(RestoreError, match="no longer"):
        strict(shortened).loads_typed(stored)


def test_dataclass_that_became_a_model(store_as):
    stored = store_as(dataclass("Order", n=(int, REQUIRED))(n=1))
    new = model("Order", n=(int, REQUIRED))
    with pytest.raises(RestoreError, match="another kind"):
        strict(new).loads_typed(stored)
    assert strict(new, upgrades={new: dict}).loads_typed(stored) == new(n=1)


@pytest.mark.parametrize(
    "value",
    [
        Kennel(pets=[Pet(name="a")], prices={"a": Price(cents=2)}),
        Encoded(data=b"YWJjZA==", cents=2.5),
        Invoice(total=5, due="2024-01-02"),
        Picky(pet={"name": "a"}),
        [Failure(3), {Slotted(key=((1,),))}, pydantic.RootModel[list[int]]([1])],
        Crate[Pet](item=Pet(name="a")),
        Legacy(pageSize=2, tags=("a",)),
        [Page(pageSize=5), Loose(note=1), Line(2), Slotted(key=(1,)), {(1, 2)}],
        [Lamp.Mode.ON, Fan.Mode.OFF],
    ],
    ids=lambda value: type(value).__name__,
)
def test_stocks_rows_are_rebuilt_whole(value):
    assert strict(*CLASSES).loads_typed(Stock().dumps_typed(value)) == value


def test_stocks_row_that_fails_validation_is_refused():
    stored = Stock().dumps_typed(Pet.model_construct(name=["private"]))
    with pytest.raises(RestoreError, match=r"Pet, field 'name'") as caught:
        strict(Pet).loads_typed(stored)
    assert "private" not in str(caught.value)


def test_a_failing_upgrade_is_located_without_its_message():
    def upgrade(fields):
        return fields["hunter2"]

    stored = packed(ext(5, "round_trips", "Pet", {"title": "a"}))
    with pytest.raises(RestoreError) as caught:
        strict(Pet, upgrades={Pet: upgrade}).loads_typed(stored)
    assert f"KeyError at {__file__}:{upgrade.__code__.co_firstlineno + 1}" in str(caught.value)
    assert "hunter2" not in str(caught.value)
