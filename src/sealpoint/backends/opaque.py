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
        # An outline or readable metadata, in stock's very bytes, which a filter may compare.
        return ("null", b"") if obj is None else ("msgpack", ormsgpack.packb(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._decrypt(Encoded(*data))


def plain(cell: Any) -> Any:
    """The value in a cell if it is plain data, with no record in it; otherwise the cell."""
    if type(cell) is Encoded:
        if cell.tag == "null" and not cell.data:
            return None
        if cell.tag == "msgpack" and type(cell.data) is bytes:
            try:
                return unpack_flat(cell.data)
            except SealpointError:
                pass
    return cell


def with_leaves(metadata: Any, read: Callable[[Encoded], Any]) -> Any:
    """Metadata passes through the serializer whole, leaf by leaf or not at all, by saver."""
    if type(metadata) is Encoded:
        return read(metadata)
    if type(metadata) is dict:
        return {key: with_leaves(value, read) for key, value in metadata.items()}
    return metadata
