"""A small record cannot ask for much work, or use up the warnings. Work is counted, not timed."""

from collections import ChainMap
from contextlib import nullcontext
from typing import ClassVar, Generic, TypeVar

import pydantic
import pytest

from sealpoint import CorruptDataError, DroppedFieldWarning, RestoreError, UnlistedTypeWarning
from sealpoint.codec import registry
from sealpoint.codec.objects import parametrizing
from sealpoint.codec.objects.stamps import Stamp

from tests.support.graphs import Canary, ext, packed, round_trip, strict

T = TypeVar("T")


class Link(pydantic.BaseModel):
    n: int
    next: "Link | None" = None
    validated: ClassVar[list] = []

    @pydantic.field_validator("next", mode="before")
    @classmethod
    def count(cls, value):
        cls.validated.append(value)
        return value


class Box(pydantic.BaseModel, Generic[T]):
    item: T


@pytest.fixture(autouse=True)
def forget():
    Link.validated.clear()


def chain(maps):
    return ext(3, "collections", "ChainMap", maps, "sealpoint")


def test_a_field_is_validated_once_however_often_a_note_names_it():
    serde = strict(Link)
    stamp = Stamp(serde.registry.kind_of(Link).digests).pack()
    notes = {"dumped": ["next"] * 50}
    serde.loads_typed(packed(ext(5, __name__, "Link", {"n": 1, "next": None}, stamp, notes)))
    assert len(Link.validated) == 1


@pytest.mark.parametrize("upgraded", [1, "still wrong"])
def test_an_upgrade_runs_once_for_each_link_of_a_chain(upgraded):
    dump, seen = None, []
    for _ in range(10):
        dump = {"n": "one", "next": dump}

    def upgrade(fields):
        seen.append(fields)
        return fields | {"n": upgraded}

    with nullcontext() if upgraded == 1 else pytest.raises(RestoreError, match="field 'n'"):
        strict(Link, upgrades={Link: upgrade}).loads_typed(packed(ext(5, __name__, "Link", dump)))
    assert len(seen) == (10 if upgraded == 1 else 20)  # A failed load is repeated, to say where.


@pytest.mark.parametrize(
    "maps",
    [[ext(1, "builtins", "range", [0, 100_000, 1])], [{}] * 200, [chain([{}] * 20)] * 20],
    ids=["range", "long", "nested"],
)
def test_a_chain_of_maps_is_not_expanded_by_validation(maps):
    fields = {"content": "", "additional_kwargs": chain(maps)}
    with pytest.raises(CorruptDataError):
        strict().loads_typed(packed(ext(5, "langchain_core.messages.ai", "AIMessage", fields)))


def test_a_long_chain_of_maps_comes_back():
    value = ChainMap(*({str(n): n} for n in range(200)))
    assert round_trip(ChainMap(value)).maps[0].maps == value.maps


def test_nested_type_arguments_count_among_the_classes_made(monkeypatch):
    monkeypatch.setattr(parametrizing, "_MOST_MADE", 5)
    argument = ["builtins", "int"]
    for _ in range(20):
        argument = [__name__, "Box", argument]
    stamp = Stamp(b"", arguments=[argument]).pack()
    with pytest.raises(RestoreError, match="type arguments"):
        strict(Box).loads_typed(packed(ext(5, __name__, "Box", {"item": 1}, stamp)))
    assert len(Box.__subclasses__()) < 10


def test_a_flood_of_names_silences_no_warning(monkeypatch):
    monkeypatch.setattr(registry, "_MOST_EVENTS", 10)
    serde = strict(Link)
    serde.loads_typed(packed([ext(1, "builtins", f"int[=app:C{n}]", 1) for n in range(20)]))
    for removed in {f"f{n}": 0 for n in range(20)}, {"old": 0}:
        with pytest.warns(DroppedFieldWarning):
            serde.loads_typed(packed(ext(5, __name__, "Link", {"n": 1, "next": None, **removed})))
    with pytest.warns(UnlistedTypeWarning):
        serde.dumps_typed(Canary())
