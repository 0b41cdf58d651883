"""The serializer of a saver that only ever handles bytes: it builds nothing."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol

from sealpoint._langgraph import DeltaSnapshot
from sealpoint.codec.wire import unpack_flat
from sealpoint.errors import CorruptDataError
from sealpoint.savers.coder import decrypted

# Postgres gathers an old checkpoint's pending sends into a list, through the serializer.
GATHERED = "sealpoint-gathered"


class Raw:
    """A stored record that nothing has authenticated."""

    def __init__(self, tag: str, data: bytes, cipher: CipherProtocol | None = None) -> None:
        self.tag, self.data, self._cipher = tag, data, cipher

    @cached_property
    def plain(self) -> Any:
        """The value, if it is plain data with no extension record in it."""
        tag, data = decrypted(self._cipher, self.tag, self.data)
        if tag == "null" and not data:
            return None
        if tag != "msgpack" or type(data) is not bytes:
            raise CorruptDataError("A stored record is not the plain data that belongs there")
        return unpack_flat(data)

    # InMemorySaver reads the version table out of a checkpoint before it returns it.
    def keys(self) -> Any:
        return self.plain.keys()

    def __getitem__(self, key: str) -> Any:
        return self.plain[key]


class RawCheckpoint(dict[str, Any]):
    """For a saver that stores a checkpoint whole, and reads only its id."""

    def __init__(self, checkpoint_id: str, raw: Raw) -> None:
        super().__init__(id=checkpoint_id)
        self.raw = raw


class OpaqueSerde:
    def __init__(self, cipher: CipherProtocol | None = None) -> None:
        self._cipher = cipher

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if type(obj) is DeltaSnapshot:
            obj = obj.value
        elif type(obj) is RawCheckpoint:
            obj = obj.raw
        if type(obj) is Raw:
            return obj.tag, obj.data
        if type(obj) is list and obj and type(obj[0]) is Raw:
            return GATHERED, ormsgpack.packb([[raw.tag, raw.data] for raw in obj])
        # An outline or readable metadata, in stock's very bytes, which MongoDB's filters compare.
        return ("null", b"") if obj is None else ("msgpack", ormsgpack.packb(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Raw:
        tag, stored = data
        return Raw(tag, stored, self._cipher)


def with_raws_read(metadata: Any, read: Callable[[Raw], Any]) -> Any:
    """Metadata passes through the serializer whole, leaf by leaf or not at all, by saver."""
    if type(metadata) is Raw:
        return read(metadata)
    if type(metadata) is dict:
        return {key: with_raws_read(value, read) for key, value in metadata.items()}
    return metadata
