"""The serializer of a generic saver that is under a seal. It builds nothing.

A saver may wrap what it is handed in a dict of its own, and look into it when it reads. So a row
that names classes is opened as far as the channels, each of which stays encoded.
"""

from typing import Any

import msgpack
import ormsgpack

from sealpoint.backends.opaque import OpaqueSerde, plain
from sealpoint.backends.splicing import entries_of, map_of
from sealpoint.errors import CorruptDataError
from sealpoint.seal.rows import Encoded

# The saver's own dict, the checkpoint, and its channel values.
_OPENED_LEVELS = 3
_NOTHING = Encoded("null", b"")


class InertSerde(OpaqueSerde):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return as_encoded(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _opened(super().loads_typed(data), _OPENED_LEVELS)


def _opened(stored: Encoded, levels: int) -> Any:
    if (value := plain(stored)) is not stored or stored.tag != "msgpack" or not levels:
        return value
    entries = entries_of(stored.data) if type(stored.data) is bytes else None
    if entries is None:
        return stored
    return {key: _opened(Encoded("msgpack", data), levels - 1) for key, data in entries.items()}


def holds_encoded(value: Any, levels: int = _OPENED_LEVELS) -> bool:
    """Tell whether a value that `InertSerde` has loaded is, in whole or in part, still encoded."""
    if type(value) is dict and levels:
        return any(holds_encoded(part, levels - 1) for part in value.values())
    return type(value) is Encoded


def as_encoded(value: Any) -> Encoded:
    """Encode plain data, and splice in any part of it that is encoded already."""
    if type(value) is Encoded:
        return value
    return _NOTHING if value is None else Encoded("msgpack", _packed(value))


def can_be_spliced(stored: Encoded) -> bool:
    return stored.tag == "msgpack" or stored == _NOTHING


def _packed(value: Any) -> bytes:
    if type(value) is Encoded:
        if not can_be_spliced(value):
            raise CorruptDataError("A stored record is of another kind than the one around it")
        return value.data if value.tag == "msgpack" else ormsgpack.packb(None)
    try:
        return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)
    except TypeError:  # It has an encoded part, or a number that only JSON can hold.
        if type(value) is dict:
            return map_of({key: _packed(part) for key, part in value.items()})
        if type(value) is list:
            head: bytes = msgpack.Packer().pack_array_header(len(value))
            return b"".join([head, *map(_packed, value)])
        raise CorruptDataError("A stored value cannot be held in msgpack") from None
