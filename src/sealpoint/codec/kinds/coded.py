"""The kind of a class that is stored through a `Codec`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import (
    Kind,
    Malformed,
    Position,
    application_code,
)
from sealpoint.codec.kinds.constructors import construct, stock_code
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.signals import pass_on, tolerating
from sealpoint.codec.wire import CODEC_MARK, Record
from sealpoint.errors import EncodeError
from sealpoint.policy.names import TypeName, name_of, spell


class CodecKind(Kind):
    code = wire.METHOD
    is_codec = True

    def __init__(self, cls: type, name: TypeName, codec: Codec[Any], earlier: Kind | None) -> None:
        super().__init__(cls, name)
        self._codec = codec
        self.earlier = earlier  # Reads what was stored before the class had a codec.
        self.write = self._write
        self.read = self._read

    def position_inside(self, position: Position) -> Position:
        return Position.OPEN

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
        if read := self.earlier_reader(wire.METHOD):
            return read(record)
        raise Malformed

    def _from_data(self, data: Any) -> Any:
        with application_code("The Codec", self.cls, "Make from_data handle older data too."):
            return self._codec.from_data(data)

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        return self.read if code == self.code else self.earlier_reader(code)

    def earlier_reader(self, code: int) -> Callable[[Any], Any] | None:
        if self.earlier:
            return self.earlier.reader(code)
        return partial(self._read_stock, code) if code == stock_code(self.cls) else None

    def _read_stock(self, code: int, record: Record) -> Any:
        """Call the class, as stock does. If that fails, give the data to the Codec."""
        with tolerating():
            return construct(self.cls, code, record)
        return self._from_data(record[2])
