"""A load imports nothing through validation, and lets a signal handler's exception through."""

import dataclasses
import gc
import importlib
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import pydantic
import pydantic.v1
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from typing_extensions import TypedDict

from sealpoint import SealpointError

from tests.support.graphs import ext, packed, strict


class Context(pydantic.BaseModel):
    name: pydantic.ImportString = "json.dumps"


class Typed(pydantic.BaseModel):
    name: pydantic.ImportString[Any] = "json.dumps"


class Entry(TypedDict):
    name: "list[pydantic.ImportString]"


class Nested(pydantic.BaseModel):
    name: dict[str, Entry | None]


class Parent(pydantic.BaseModel):
    name: Context


class Validated(pydantic.BaseModel):
    name: Annotated[str, pydantic.AfterValidator(importlib.import_module)]


class Initialised(Context):
    _cache: Any = None

    def __init__(self, **fields):
        super().__init__(**fields)


class Old(pydantic.v1.BaseModel):
    name: pydantic.v1.PyObject
    _cache: Any = pydantic.v1.PrivateAttr(None)


@pydantic.dataclasses.dataclass
class Record:
    name: pydantic.ImportString


NAME = "planted.thing"
IMPORTERS = [
    *((cls, 5, NAME) for cls in (Context, Typed, Validated, Initialised)),
    *((Nested, 5, {"a": {"name": [NAME]}}), (Parent, 5, {"name": NAME})),
    *((Old, 4, NAME), (Record, 2, NAME)),
]


@pytest.mark.parametrize(("cls", "code", "value"), IMPORTERS)
def test_validation_imports_nothing(cls, code, value, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def thing(): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    serde = strict(cls, Context)
    stamp = b"\x91\xc4\x03" + serde.registry.kind_of(cls).digests
    for ending in [], [stamp], [stamp, {"dumped": ["name"]}]:
        with suppress(SealpointError):
            serde.loads_typed(packed(ext(code, __name__, cls.__name__, {"name": value}, *ending)))
        assert "planted" not in sys.modules
    with suppress(ImportError):
        cls(name=value)
    assert sys.modules.pop("planted")


def test_stocks_row_with_such_a_field_comes_back_as_it_was():
    assert strict(Context).loads_typed(Stock().dumps_typed(Context())) == Context()


@dataclasses.dataclass
class Order:
    n: int


class Checked(pydantic.BaseModel):
    n: int


@pytest.mark.parametrize("work", ["save", "load", "load of stock's"])
def test_a_timeout_signal_is_never_lost_or_mistaken(work):
    serde, value = strict(Order, Checked), {"a": [[Order(n), Checked(n=n)] for n in range(2000)]}
    stored = (Stock() if "stock" in work else serde).dumps_typed(value)
    fired = []

    def time_out(*_):
        fired.append(True)
        raise TimeoutError

    def run_until_interrupted(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while not fired:
            serde.dumps_typed(value) if work == "save" else serde.loads_typed(stored)

    before = signal.signal(signal.SIGALRM, time_out)
    gc.disable()  # Python drops what is raised in other libraries' finalizers and callbacks.
    try:
        for n in range(1, 40):
            fired.clear()
            with pytest.raises(TimeoutError):
                run_until_interrupted(n / 4000)
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
