"""Classes that have no kind of their own: through a `Codec`, or as stock LangGraph wrote them."""

import collections
import dataclasses
import datetime as dt
import decimal
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import (
    Kind,
    Malformed,
    application_code,
    envelope_arguments,
    expect,
)
from sealpoint.codec.signals import pass_on, tolerating
from sealpoint.codec.wire import Record
from sealpoint.errors import ConfigError, EncodeError
from sealpoint.policy.names import TypeName, name_of, spell

T = TypeVar("T")

CODEC_MARK = [wire.OWN_METHOD, "codec"]
_MSGPACK_TYPES = (str, bytes, bytearray, memoryview, int, float, bool, list, dict, type(None))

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


@dataclass(frozen=True)
class Codec(Generic[T]):
    """Stores a class as the data that `to_data` returns, and rebuilds it with `from_data`.

    The class is allowed. `from_data` gets whatever the store holds, so it should check it.
    """

    cls: type[T]
    to_data: Callable[[T], Any]
    from_data: Callable[[Any], T]

    def __post_init__(self) -> None:
        if not (isinstance(self.cls, type) and callable(self.to_data) and callable(self.from_data)):
            raise ConfigError("A Codec takes a class and two functions")
        if self.cls in (*_MSGPACK_TYPES, object):
            raise ConfigError(
                f"A Codec cannot cover {self.cls.__name__}", "Give it a class of your own."
            )


class CodecKind(Kind):
    code = wire.METHOD

    def __init__(self, cls: type, name: TypeName, codec: Codec[Any], earlier: Kind | None) -> None:
        super().__init__(cls, name)
        self._codec = codec
        self._earlier = earlier  # Reads what was stored before the class had a codec.
        self.write = self._write
        self.read = self._read

    def _write(self, obj: Any) -> Record:
        try:
            data = self._codec.to_data(obj)
            comes_back = (
                self.cls is self._codec.cls or type(self._codec.from_data(data)) is self.cls
            )
        except Exception as error:
            pass_on(error)
            raise EncodeError(
                f"The Codec for {spell(self.name)} raised {type(error).__name__}",
                "Make to_data handle every instance.",
            ) from None
        if not comes_back or data is obj:
            raise EncodeError(
                f"The Codec for {spell(self.name)} does not cover a {spell(name_of(self.cls))}",
                "Pass a Codec for that class, whose to_data returns values that can be stored.",
            )
        return [*self.name, data, *CODEC_MARK]

    def _read(self, record: Record) -> Any:
        if record[3:] == CODEC_MARK:
            return self._from_data(record[2])
        if read := self._earlier_reader(wire.METHOD):
            return read(record)
        raise Malformed

    def _from_data(self, data: Any) -> Any:
        with application_code("The Codec", self.cls, "Make from_data handle older data too."):
            return self._codec.from_data(data)

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        return self.read if code == self.code else self._earlier_reader(code)

    def _earlier_reader(self, code: int) -> Callable[[Any], Any] | None:
        if self._earlier:
            return self._earlier.reader(code)
        return partial(self._read_stock, code) if code == stock_code(self.cls) else None

    def _read_stock(self, code: int, record: Record) -> Any:
        """Stock calls the class, and settles for the data if that fails."""
        with tolerating():
            return _construct(self.cls, code, record)
        return self._from_data(record[2])


def stock_code(cls: type) -> int | None:
    """The code under which stock stores a class that has no kind; None if it cannot."""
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
    return partial(_construct, target, code)


def _construct(target: Any, code: int, record: Record) -> Any:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    if code == wire.METHOD:  # A datetime's subclass. No method of its own is called.
        return dt.datetime.fromisoformat(record[2])
    if code == wire.JSON_ENVELOPE:
        args, kwargs = envelope_arguments(record)
    elif code == wire.SINGLE_ARG:
        args = [record[2]]
    elif code == wire.POSITIONAL:
        args = expect(record[2], list)
    else:
        kwargs = expect(record[2], dict)
    with application_code("The constructor", target, "Pass a Codec for the class."):
        return target(*args, **kwargs)
