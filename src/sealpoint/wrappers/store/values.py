"""An item's value as bytes. No graph declares a store's classes, so it takes only the safe set."""

import warnings
from collections.abc import Mapping
from typing import Any

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import EncodeError, InexactValueWarning
from sealpoint.policy.names import spell
from sealpoint.seal.record import misshapen
from sealpoint.seal.rows import Encoded

_USE_PLAIN_DATA = 'Store plain data, such as what model_dump(mode="json") gives.'
_TO_BASE: dict[type, Any] = {bool: bool, str: str.__str__, int: int.__int__, float: float.__float__}


class Values:
    def __init__(self) -> None:
        self._reader, self._writer = _serializer(), _serializer()

    def encoded(self, value: Mapping[str, Any]) -> Encoded:
        writer = self._writer
        body, classes = _encoded(writer, dict(value))
        if not classes:
            return body
        self._writer = _serializer()  # A serializer notes each class only once.
        body, classes = _encoded(_serializer(), dict(value))  # They may be another thread's.
        if classes:
            body, left = _encoded(_serializer(), _with_plain_scalars(dict(value)))
            if left:
                raise EncodeError(f"An item cannot hold {left}", _USE_PLAIN_DATA)
            message = f"An item holds {classes}, which will come back as an equal plain value."
            warnings.warn(message, InexactValueWarning, stacklevel=1)
        return body

    def decoded(self, body: Encoded) -> dict[str, Any]:
        value = self._reader.loads_typed(body)
        if type(value) is not dict:
            raise misshapen()
        return value


def _serializer() -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=None, on_blocked="raise")


def _encoded(serializer: JsonPlusSerializer, value: dict[str, Any]) -> tuple[Encoded, str]:
    """The bytes, and the classes outside the safe set that the serializer has met."""
    try:
        body = Encoded(*serializer.dumps_quietly(value))
    except EncodeError as error:
        error.fix = _USE_PLAIN_DATA  # Its own advice is about a graph's state and codecs.
        raise
    return body, ", ".join(sorted({spell(name) for name, _ in serializer.registry.unlisted}))


def _with_plain_scalars(value: Any) -> Any:
    """A store of JSON takes the member of a `StrEnum` as its text, and so does this one."""
    if type(value) is dict:
        return dict(map(_with_plain_scalars, value.items()))
    if type(value) in (list, tuple):
        return type(value)(map(_with_plain_scalars, value))
    return next((to(value) for base, to in _TO_BASE.items() if isinstance(value, base)), value)
