"""Taking a msgpack map apart and putting one together, without decoding its values."""

from collections.abc import Mapping
from contextlib import suppress

import msgpack

from sealpoint.errors import CorruptDataError

_MAP_MARKERS = {*range(0x80, 0x90), 0xDE, 0xDF}


def entries_of(data: bytes) -> dict[str, bytes] | None:
    """Each key with its value's msgpack; None if this is no map, or has a key that is not text."""
    if not data or data[0] not in _MAP_MARKERS:
        return None
    reader = msgpack.Unpacker(max_buffer_size=len(data), strict_map_key=False)
    reader.feed(data)
    entries = {}
    try:
        for _ in range(reader.read_map_header()):
            if type(key := reader.unpack()) is not str:
                return None
            start = reader.tell()
            reader.skip()
            entries[key] = data[start : reader.tell()]
    except (ValueError, TypeError, msgpack.UnpackException):
        raise CorruptDataError("A stored record is cut short, or is not msgpack") from None
    return entries


def is_one_value(data: bytes) -> bool:
    """Anything else would change how its neighbours in a map are read."""
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    with suppress(ValueError, msgpack.UnpackException):
        reader.skip()
        return bool(reader.tell() == len(data))
    return False


def map_of(entries: Mapping[str, bytes]) -> bytes:
    packer = msgpack.Packer()
    parts = (part for key, value in entries.items() for part in (packer.pack(key), value))
    return b"".join([packer.pack_map_header(len(entries)), *parts])
