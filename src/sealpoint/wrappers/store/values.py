"""An item's value as bytes. No graph declares a store's classes, so it takes only the safe set."""

import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import EncodeError, InexactValueWarning
from sealpoint.policy.names import spell
from sealpoint.seal.record import misshapen
from sealpoint.seal.rows import Encoded

_USE_PLAIN_DATA = 'Store plain data, such as what model_dump(mode="json") gives.'
_EXACT = frozenset({str, int, float, bool, bytes, type(None)})
_TO_BASE: dict[type, Any] = {bool: bool, str: str.__str__, int: int.__int__, float: float.__float__}


class Values:
    def __init__(self) -> None:
        self._reader, self._writer = _serializer(), _serializer()

    def encoded(self, value: Mapping[str, Any]) -> Encoded:
        """Return a value's bytes, or raise `EncodeError` if it would come back as another."""
        check_is_mapping(value)
        value = dict(value)
        body = self._with_safe_classes(value)
        if not _is_plain(value) and (changed := _changed(value, self.decoded(body))):
            raise EncodeError(
                f"An item cannot hold a {changed.__name__}, which would not come back as one",
                _USE_PLAIN_DATA,
            )
        return body

    def _with_safe_classes(self, value: dict[str, Any]) -> Encoded:
        body, classes = _encoded(self._writer, value)
        if not classes:
            return body
        self._writer = _serializer()  # A serializer notes each class only once.
        body, classes = _encoded(_serializer(), value)  # They may be another thread's.
        if classes:
            body, left = _encoded(_serializer(), _with_plain_scalars(value))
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


def check_is_mapping(value: object) -> None:
    if not isinstance(value, Mapping):
        raise EncodeError(
            f"An item's value must be a dict, not a {type(value).__name__}",
            'Put it in one, as in {"value": ...}.',
        )


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value)) and all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _EXACT


def _changed(value: Any, loaded: Any) -> type | None:
    """Return the class of the first part that came back as neither itself nor its base class."""
    if not isinstance(value, type(loaded)):
        return type(value)
    if isinstance(loaded, set | frozenset):
        return next((type(each) for each in value if each == each and each not in loaded), None)
    if isinstance(loaded, BaseModel):
        pairs = [(part, vars(loaded).get(name, part)) for name, part in vars(value).items()]
    elif isinstance(loaded, dict):
        pairs = list(zip(value.items(), loaded.items(), strict=False))
    elif isinstance(loaded, list | tuple | deque):
        pairs = list(zip(value, loaded, strict=False))
    else:
        return None
    return next(filter(None, (_changed(*pair) for pair in pairs)), None)


def _serializer() -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=None, on_blocked="raise")


def _encoded(serializer: JsonPlusSerializer, value: dict[str, Any]) -> tuple[Encoded, str]:
    """Return the bytes, and the classes outside the safe set that the serializer has met."""
    try:
        body = Encoded(*serializer.dumps_quietly(value))
    except EncodeError as error:
        error.fix = _USE_PLAIN_DATA  # Its own advice is about a graph's state and codecs.
        raise
    return body, ", ".join(sorted({spell(name) for name, _ in serializer.registry.unlisted}))


def _with_plain_scalars(value: Any) -> Any:
    """Return the value with each `StrEnum` member and its like as a store of JSON takes it."""
    if type(value) is dict:
        return dict(map(_with_plain_scalars, value.items()))
    if type(value) in (list, tuple):
        return type(value)(map(_with_plain_scalars, value))
    return next((to(value) for base, to in _TO_BASE.items() if isinstance(value, base)), value)
