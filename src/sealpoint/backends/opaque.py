"""The serializer of a saver that is under a seal. It handles bytes and plain data, and builds
nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ormsgpack

from sealpoint.codec.wire import unpack_flat
from sealpoint.errors import SealpointError
from sealpoint.seal.cleartext import RECORD_KEY
from sealpoint.seal.rows import Encoded


@dataclass(frozen=True)
class Wrapped:
    """Makes a saver pass an unsealed scalar to its serializer, which takes the wrapping off."""

    value: Any


class OpaqueSerde:
    def __init__(self, decrypt: Callable[[Encoded], Encoded]) -> None:
        self._decrypt = decrypt

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if type(obj) is dict and type(obj.get(RECORD_KEY)) is Encoded:
            obj = obj[RECORD_KEY]
        if type(obj) is Encoded:
            return obj
        # A cleartext checkpoint or metadata, in stock's very bytes, which a filter may compare.
        return ("null", b"") if obj is None else ("msgpack", ormsgpack.packb(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._decrypt(Encoded(*data))


def plain(stored: Any) -> Any:
    """Decode stored bytes if they are plain data that names no class, or else leave them."""
    if type(stored) is Encoded:
        if stored.tag == "null" and not stored.data:
            return None
        if stored.tag == "msgpack" and type(stored.data) is bytes:
            try:
                return unpack_flat(stored.data)
            except SealpointError:
                pass
    return stored


def with_leaves(metadata: Any, read: Callable[[Encoded], Any]) -> Any:
    """Apply `read` to each encoded part. Savers encode metadata whole, by leaf, or not at all."""
    if type(metadata) is Encoded:
        return read(metadata)
    if type(metadata) is dict:
        return {key: with_leaves(value, read) for key, value in metadata.items()}
    return metadata
