"""`Codec`: how an application stores a class that has no kind of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sealpoint.errors import ConfigError

T = TypeVar("T")

_MSGPACK_TYPES = (str, bytes, bytearray, memoryview, int, float, bool, list, dict, type(None))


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
