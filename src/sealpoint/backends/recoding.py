"""Moving an encoded value between JSON and msgpack, and into and out of a map. Nothing is built."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import ormsgpack

from sealpoint.backends.opaque import plain
from sealpoint.backends.splicing import entries_of, map_of
from sealpoint.codec import inert, wire
from sealpoint.codec.kinds.scalars import byte_array_record
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import CorruptDataError, EncodeError
from sealpoint.jsontext import load_plain
from sealpoint.limits import DEFAULT_LIMITS
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Encoded

NO_SCALAR = object()
_NIL = b"\xc0"
_JSON_TAGS = ("json", PLAIN_JSON)
_EXTENSION_MARKERS = {*range(0xC7, 0xCA), *range(0xD4, 0xD9)}
_SCALAR_MARKERS = {*range(0x80), *range(0xA0, 0xC4), *range(0xCA, 0xD4), 0xD9, 0xDA, 0xDB}
_SCALAR_MARKERS |= {*range(0xE0, 0x100)}
_encode = JsonPlusSerializer(allowed_msgpack_modules=[]).dumps_typed


def entries(value: Encoded) -> dict[str, Encoded]:
    """Each key of a map, with its value in the same format."""
    if value.tag == "msgpack" and (found := entries_of(value.data)) is not None:
        return {key: Encoded("msgpack", data) for key, data in found.items()}
    if value.tag in _JSON_TAGS and type(document := load_plain(value.data)) is dict:
        return {key: Encoded(value.tag, cleartext.dump_plain(v)) for key, v in document.items()}
    raise CorruptDataError("A checkpoint is not a map in msgpack or JSON")


def plain_data(value: Encoded) -> Any:
    """A value that holds no object."""
    found = load_plain(value.data) if value.tag in _JSON_TAGS else plain(value)
    if type(found) is Encoded:
        raise CorruptDataError("A checkpoint has an object where LangGraph keeps plain data")
    return found


def scalar(value: Encoded) -> Any:
    """The text, number, truth value or None that is encoded, or else `NO_SCALAR`."""
    tag, data = value
    is_scalar = (
        tag == "null"
        or (tag == "msgpack" and data and data[0] in _SCALAR_MARKERS)
        or (tag in _JSON_TAGS and data.lstrip()[:1] not in b"[{")
    )
    return plain_data(value) if is_scalar else NO_SCALAR


def is_delta_snapshot(value: Encoded) -> bool:
    tag, data = value
    if tag != "msgpack" or not data or data[0] not in _EXTENSION_MARKERS:
        return False
    code_at = {0xC7: 2, 0xC8: 3, 0xC9: 5}.get(data[0], 1)
    return data[code_at : code_at + 1] == bytes([wire.DELTA_SNAPSHOT])


def as_msgpack(value: Encoded) -> bytes | None:
    """The value as part of a larger one. None for a pickle, and for JSON that holds objects."""
    tag, data = value
    if tag == "msgpack":
        return data
    if tag in ("bytes", "bytearray"):
        return ormsgpack.packb(data if tag == "bytes" else byte_array_record(bytearray(data)))
    if tag not in (*_JSON_TAGS, "null"):
        return None
    found, objects = inert.parse(tag, data, DEFAULT_LIMITS)
    return None if objects else _NIL if found is None else _encode(found)[1]


def as_row(value: Encoded) -> Encoded:
    """The value under a tag that a serializer reads."""
    if value.tag == PLAIN_JSON:
        return Encoded(*_encode(plain_data(value)))
    return value


def as_json(value: Encoded) -> Encoded | None:
    """None if JSON cannot hold it exactly."""
    if value.tag == PLAIN_JSON:
        return value
    found, objects = inert.parse(*value, DEFAULT_LIMITS)
    try:
        data = cleartext.dump_plain(found)
    except (TypeError, ValueError):
        return None
    is_exact = not objects and repr(load_plain(data)) == repr(found)
    return Encoded(PLAIN_JSON, data) if is_exact else None


def as_list(items: Sequence[Encoded]) -> Encoded:
    packed = [data for data in map(as_msgpack, items) if data is not None]
    if len(packed) == len(items):
        head = msgpack.Packer().pack_array_header(len(items))
        return Encoded("msgpack", b"".join([head, *packed]))
    return Encoded("json", b"[%s]" % b",".join(map(_json_text, items)))


def whole_checkpoint(fields: Mapping[str, Any], values: Mapping[str, Encoded]) -> Encoded:
    """In msgpack, unless its values are in the JSON of early releases."""
    packed = {name: data for name, v in values.items() if (data := as_msgpack(v)) is not None}
    if len(packed) == len(values):
        parts = {name: _NIL if v is None else _encode(v)[1] for name, v in fields.items()}
        # The version tables stay at the end, where a seal compresses them.
        return Encoded("msgpack", map_of({"channel_values": map_of(packed), **parts}))
    inline = {name: load_plain(_json_text(value)) for name, value in values.items()}
    return Encoded("json", cleartext.dump_plain({**fields, "channel_values": inline}))


def _json_text(value: Encoded) -> bytes:
    if value.tag in _JSON_TAGS:
        return value.data
    if value.tag != "pickle" and (converted := as_json(value)):
        return converted.data
    raise EncodeError("A checkpoint's values are in formats that one record cannot hold together")
