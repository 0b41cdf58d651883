"""Segments: immutable runs of a list's or a dict's encoded items, which checkpoints share.

A segment is a random salt followed by items. It is named by its digest, which the salt keeps from
confirming a guess at the content.
"""

import os
from collections.abc import Callable, Container
from dataclasses import replace
from typing import TypeAlias

import msgpack

from sealpoint.errors import TamperError
from sealpoint.limits import Limits
from sealpoint.seal.headers import CheckpointHeader, Layout
from sealpoint.seal.record import digest, misshapen

SALT_SIZE = 16
TAG = "segment"
"""The tag of a record whose body is a segment."""
ROW_VERSION = "1"
"""The version of a segment's row. Its name is unique already."""
_ROW_PREFIX = "__segment_"

Find: TypeAlias = Callable[[bytes, str | None], bytes | None]
"""Gives what the store holds for a digest: in the checkpoint named, or else in a row."""


def new_segment(items: list[bytes]) -> tuple[bytes, bytes]:
    """Return a segment's digest, and the segment."""
    segment = b"".join([os.urandom(SALT_SIZE), *items])
    return name_of(segment), segment


def name_of(segment: bytes) -> bytes:
    return digest(segment)[:16]


def row_name(name: bytes) -> str:
    """Return the channel that a segment is stored under, where it has a row of its own."""
    return _ROW_PREFIX + name.hex()


def checked_segment(name: bytes, found: bytes | None) -> bytes:
    if found is None:
        raise missing_segment()
    if name_of(found) != name:
        raise TamperError("A segment of a compact value was swapped")
    return found


def checked_row(channel: str, segment: bytes) -> bytes:
    """Return the segment in a value row, checked against that row's name."""
    return checked_segment(bytes.fromhex(channel.removeprefix(_ROW_PREFIX)), segment)


def as_list(segment: bytes) -> bytes:
    """Return a segment's items as one msgpack array. A dict's keys and values take turns in it."""
    reader = msgpack.Unpacker(max_buffer_size=len(segment))
    reader.feed(items := segment[SALT_SIZE:])
    count = 0
    try:
        while reader.tell() < len(items):
            reader.skip()
            count += 1
    except (ValueError, msgpack.UnpackException):
        raise misshapen() from None
    return b"\xdd" + count.to_bytes(4) + items


def missing_segment() -> TamperError:
    return TamperError("A segment of a compact value is missing")


def assemble(layout: Layout, find: Find, limits: Limits) -> tuple[bytes, list[int]]:
    """Return the value's msgpack, and the size of each of its segments."""
    if sum(stop - start for _, start, stop in layout.pieces) > limits.max_bytes:
        raise limits.exceeded("max_bytes", "A compact value")
    found = [checked_segment(name, find(name, owner)) for name, owner in layout.segments]
    parts: list[bytes | memoryview] = [layout.head]
    for index, start, stop in layout.pieces:
        if not (0 <= index < len(found) and SALT_SIZE <= start < stop <= len(found[index])):
            raise misshapen()
        parts.append(memoryview(found[index])[start:stop])
    return b"".join(parts), list(map(len, found))


def rehomed(
    header: CheckpointHeader,
    checkpoint_id: str,
    leaving: Container[str],
    find: Find,
    moved: dict[bytes, str],
) -> CheckpointHeader:
    """Return the header of a checkpoint that no longer needs the checkpoints in `leaving`.

    It takes in each of their segments that no other has yet. `moved` says which have, and is
    brought up to date. So store each result before asking for the next.
    """
    owned = dict(header.segments)

    def new_owner(name: bytes, owner: str | None) -> str | None:
        if owner is None or owner not in leaving:
            return owner
        if name not in moved:
            owned[name], moved[name] = checked_segment(name, find(name, owner)), checkpoint_id
        return moved[name]

    compact = {
        channel: layout._replace(
            segments=[(n, new_owner(n, owner)) for n, owner in layout.segments]
        )
        for channel, layout in header.compact.items()
    }
    return replace(header, compact=compact, segments=owned)
