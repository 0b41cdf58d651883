"""A survey gives the answer of a load, and builds no class of the application's."""

import collections
import dataclasses
import datetime as dt
import random
import sys
import uuid
from typing import Generic, TypeVar

import pydantic
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import (
    BlockedTypeError,
    CorruptDataError,
    JsonPlusSerializer,
    Limits,
    RestoreError,
    SealpointError,
)
from sealpoint.codec import inert, tags
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor

from tests.support.graphs import Canary, ext, packed, strict

T = TypeVar("T")


@dataclasses.dataclass
class Order:
    n: int


class Crate(pydantic.BaseModel, Generic[T]):
    item: T


class Stranger(pydantic.BaseModel):
    n: int


SETTINGS = Settings(allowed=frozenset({Order, Crate}), may_import=False)


def is_clean(survey):
    blocked = [name for name, status, _ in survey.uses if status == "blocked"]
    return not (blocked or survey.calls or survey.fault or survey.is_pickle)


def check_agreement(surveyor, serde, stored):
    survey = surveyor.survey(*stored)
    try:
        serde.loads_typed(stored)
    except BlockedTypeError as error:
        assert not is_clean(survey)
        assert error.types <= {name for name, status, _ in survey.uses if status == "blocked"}
        assert error.calls <= survey.calls
        return "blocked"
    except RestoreError:
        return "failed"  # The class has changed, for all that a survey can tell.
    except SealpointError:
        assert not is_clean(survey)
        return "failed"
    # The one thing that a survey adds: a generic's module, which only stock would import.
    survey.uses = [use for use in survey.uses if use[0][1] != "Crate" or use[0][0] in sys.modules]
    assert is_clean(survey), survey
    return "loaded"


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        (ext(2, __name__, "Order", {"n": 1}), "loaded"),
        (ext(2, "elsewhere", "Order[int]", {"n": 1}), "blocked"),
        (ext(3, __name__, "Order", "x", "fromisoformat"), "blocked"),
        (ext(5, "json", "Crate[int]", {"item": 1}), "loaded"),
    ],
)
def test_planted_names(record, outcome):
    serde = JsonPlusSerializer.from_settings(SETTINGS)
    assert check_agreement(Surveyor(SETTINGS), serde, packed(record)) == outcome


@pytest.mark.parametrize("key", ["text", (1, 2)])
def test_a_blocked_factory_is_listed_whatever_the_keys(key):
    stored = strict(Stranger).dumps_typed(collections.defaultdict(Stranger, {key: 0}))
    serde = JsonPlusSerializer.from_settings(SETTINGS)
    assert check_agreement(Surveyor(SETTINGS), serde, stored) == "blocked"


@pytest.mark.parametrize("note", ["plain", ext(0, "builtins", "dict[=]", {})])
def test_a_trusted_class_is_not_built_from_a_record_without_a_stamp(note):
    serde = JsonPlusSerializer.from_settings(Settings(trusts=True))
    serde.loads_typed(serde.dumps_typed(Canary()))
    Canary.built.clear()
    stored = packed(ext(2, Canary.__module__, "Canary", {"note": note}))
    with pytest.raises(CorruptDataError):
        serde.loads_typed(stored)
    assert not Canary.built
    assert isinstance(Surveyor(Settings()).survey(*stored, trusted=True).fault, CorruptDataError)


def test_a_module_that_stock_would_import_is_listed():
    survey = Surveyor(SETTINGS).survey(*packed(ext(5, "elsewhere", "RootModel[x]", 1)))
    assert survey.uses == [(("elsewhere", "RootModel"), "blocked", False)]


def test_names_are_checked_without_their_modules(tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("class Lamp: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    names = {("unloaded", "Lamp.Mode"), ("unloaded", "Box"), (Canary.__module__, "Canary")}
    surveyor = Surveyor(Settings(allowed=frozenset(names)))
    records = [
        ext(0, "unloaded", "Mode", 1),
        ext(5, "unloaded", "Box[int]", {}),
        ext(2, Canary.__module__, "Canary", {"note": "x"}),
    ]
    assert is_clean(surveyor.survey(*packed(records)))
    assert "unloaded" not in sys.modules
    assert not Canary.built
    statuses = map(surveyor.status, [("uuid", "UUID"), ("unloaded", "Box"), ("unloaded", "Pot")])
    assert list(statuses) == ["safe", "allowed", "blocked"]


@pytest.mark.parametrize(
    ("tag", "data", "value"),
    [("null", b"", None), ("bytes", b"a", b"a"), ("json", b"[1]", [1]), ("plain", b"{}", {})],
)
def test_every_tag(tag, data, value):
    assert inert.parse_tagged(tag, data, Limits()) == value
    assert Surveyor(SETTINGS).survey(tag, data).value == value


def test_what_cannot_be_read():
    surveyor = Surveyor(SETTINGS)
    assert surveyor.survey("pickle", b"").is_pickle
    for stored in ("odd", b""), (tags.PLAIN_JSON, b"{"), packed(ext(0, "uuid", "UUID", 1)):
        assert isinstance(surveyor.survey(*stored).fault, CorruptDataError)


@pytest.mark.filterwarnings("ignore::sealpoint.SealpointWarning")
def test_agrees_with_a_load_on_edited_and_planted_records():
    chance = random.Random(10)
    surveyor, serde = Surveyor(SETTINGS), JsonPlusSerializer.from_settings(SETTINGS)
    values = [
        *(Order(1), Crate[Order](item=Order(2)), Stranger(n=1), uuid.UUID(int=1), {(1, 2)}),
        *(dt.datetime(2024, 1, 2), AIMessage("a", additional_kwargs={"parsed": Stranger(n=1)})),
    ]
    honest = [writer.dumps_typed([value])[1] for value in values for writer in (serde, Stock())]
    names = [
        *((__name__, name) for name in ("Order", "Order[int]", "Crate[int]", "Stranger")),
        *(("uuid", "UUID"), ("datetime", "datetime"), ("os", "getcwd"), ("json", "Crate[Order]")),
        *(("builtins", name) for name in ("dict", f"dict[={__name__}:Order]", "str[=os:getcwd]")),
        *((__name__, "Stranger[=]"), (__name__, "Order[=]"), ("os", "getcwd[=]")),
    ]
    payloads = [{"n": 1}, {"item": 1}, "2024-01-02", "0" * 32, [], None]
    endings = [[], [], ["fromisoformat"], ["sealpoint"], ["sealpoint", "codec"], ["now"], [b"\x90"]]
    outcomes = set()
    for _ in range(3000):
        edited = bytearray(chance.choice(honest))
        for _ in range(chance.randrange(3)):
            edited[chance.randrange(len(edited))] = chance.choice(edited)
        name, payload, ending = map(chance.choice, (names, payloads, endings))
        planted = packed(ext(chance.randrange(6), *name, payload, *ending))
        for stored in ("msgpack", bytes(edited)), planted:
            outcomes.add(check_agreement(surveyor, serde, stored))
    assert outcomes == {"loaded", "blocked", "failed"}
