"""`MongoDBSaver` keeps metadata as a document whose leaves are each a tag and bytes."""

from collections.abc import Callable
from typing import Any

import msgpack

from sealpoint.backends.opaque import plain
from sealpoint.backends.splicing import entries_of, is_one_value, map_of
from sealpoint.codec import inert
from sealpoint.errors import ConfigError, CorruptDataError
from sealpoint.limits import DEFAULT_LIMITS
from sealpoint.seal.cleartext import changed_metadata
from sealpoint.seal.rows import Encoded

_NIL = b"\xc0"
_DEEPEST = 90  # A document may nest 100 deep.


def cleartext(stored: Any) -> Any:
    """Return what a sealed checkpoint leaves readable, as plain data."""
    if type(stored) is dict:
        return {key: cleartext(value) for key, value in stored.items()}
    if not (leaf := _leaf(stored)):
        raise changed_metadata()
    return plain(leaf)


def joined(stored: Any, decrypt: Callable[[Encoded], Encoded]) -> Encoded:
    """Return the whole metadata as one value."""

    def packed(part: Any) -> bytes:
        if type(part) is dict:
            return map_of({key: packed(value) for key, value in part.items()})
        if not (leaf := _leaf(part)):
            raise CorruptDataError("A checkpoint's metadata is damaged")
        return _as_msgpack(decrypt(leaf))

    return Encoded("msgpack", packed(stored))


def split(metadata: Encoded) -> Any:
    """Return metadata as the saver stores it. It is the reverse of `joined`."""

    def unpacked(data: bytes, depth: int) -> Any:
        entries = entries_of(data) if depth < _DEEPEST else None
        if entries is None or any("\0" in key for key in entries):
            return ["null", b""] if data == _NIL else ["msgpack", data]
        return {key: unpacked(value, depth + 1) for key, value in entries.items()}

    return unpacked(_as_msgpack(metadata), 0)


def _leaf(stored: Any) -> Encoded | None:
    match stored:
        case [str(tag), bytes(data)]:
            return Encoded(tag, data)
    return None


def _as_msgpack(value: Encoded) -> bytes:
    if value.tag == "msgpack" and is_one_value(value.data):
        return value.data
    try:
        return bytes(msgpack.packb(inert.parse_tagged(*value, DEFAULT_LIMITS)))
    except (TypeError, ValueError, OverflowError, ConfigError):
        raise CorruptDataError("A checkpoint's metadata is damaged") from None
