"""Reading a class that has no kind as stock does: by calling it with the stored arguments."""

import collections
import dataclasses
import datetime as dt
import decimal
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from functools import partial
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import (
    application_code,
    envelope_arguments,
    expect,
)
from sealpoint.codec.wire import Record

_STOCK_METHODS = {
    "model_dump": wire.PYDANTIC_V2,
    "get_secret_value": wire.SINGLE_ARG,
    "dict": wire.PYDANTIC_V1,
    "_asdict": wire.KEYWORDS,
}
_STOCK_BASES: list[tuple[tuple[type, ...], int]] = [
    ((uuid.UUID, decimal.Decimal, zoneinfo.ZoneInfo), wire.SINGLE_ARG),
    ((set, frozenset, collections.deque), wire.SINGLE_ARG),
    ((dt.datetime,), wire.METHOD),
    ((pathlib.Path, dt.timedelta, dt.date), wire.POSITIONAL),
    ((dt.time,), wire.KEYWORDS),
]


def stock_code(cls: type) -> int | None:
    """Return the code under which stock stores a class that has no kind; None if it cannot."""
    for method, code in _STOCK_METHODS.items():
        if callable(getattr(cls, method, None)):
            return code
    if dataclasses.is_dataclass(cls):
        return wire.KEYWORDS
    return next((code for bases, code in _STOCK_BASES if issubclass(cls, bases)), None)


def constructor_reader(target: Any, code: int, *, strict: bool) -> Callable[[Any], Any] | None:
    """Call a class with a record's arguments, as stock does for any class that it may build.

    Under `strict`, a model's record needs a class that stock would take for a model.
    """
    needs = {wire.PYDANTIC_V1: "dict", wire.PYDANTIC_V2: "model_dump"}.get(code)
    if code == wire.METHOD and not (isinstance(target, type) and stock_code(target) == code):
        return None
    if code == wire.CARRIED or (strict and needs and not hasattr(target, needs)):
        return None
    return partial(construct, target, code)


def construct(target: Any, code: int, record: Record) -> Any:
    """Call an allowed class with a record's arguments."""
    if code == wire.METHOD:  # A datetime's subclass. No method of its own is called.
        return dt.datetime.fromisoformat(record[2])
    args, kwargs = arguments_in(code, record)
    with application_code("The constructor", target, "Pass a Codec for the class."):
        return target(*args, **kwargs)


def arguments_in(code: int, record: Record) -> tuple[list[Any], dict[str, Any]]:
    if code == wire.JSON_ENVELOPE:
        return envelope_arguments(record)
    if code == wire.SINGLE_ARG:
        return [record[2]], {}
    if code == wire.POSITIONAL:
        return expect(record[2], list), {}
    return [], expect(record[2], dict)
