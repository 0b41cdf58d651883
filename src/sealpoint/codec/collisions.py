"""Keys chosen to share one hash, which would take quadratic time to put in a set or a dict."""

import collections
import re
from collections.abc import Collection, Iterator
from typing import Any

import ormsgpack

from sealpoint.errors import LimitError

_MOST_COLLISIONS = 1000
_LARGE_MAP = re.compile(rb"\xde[\x03-\xff]|\xdf")
# The bytes that follow each marker of a value of fixed size.
_FIXED = {0xCA: 4, 0xCB: 8, 0xD4: 2, 0xD5: 3, 0xD6: 5, 0xD7: 9, 0xD8: 17}
_FIXED |= {first + n: 2**n for first in (0xCC, 0xD0) for n in range(4)}
# The width of the length after each marker of bytes, an extension record or text.
_SIZED = {first + n: 2**n for first in (0xC4, 0xC7, 0xD9) for n in range(3)}
_ARRAYS = {*range(0x90, 0xA0), 0xDC, 0xDD}


def spread(keys: Collection[Any]) -> Any:
    """Return the keys, unless too many of them collide."""
    if (
        len(keys) > _MOST_COLLISIONS
        and max(collections.Counter(map(hash, keys)).values()) > _MOST_COLLISIONS
    ):
        raise LimitError(
            f"More than {_MOST_COLLISIONS} keys of a set or dict share one hash",
            "Give their class a __hash__ that tells them apart.",
        )
    return keys


def check_tuple_keys(data: bytes) -> None:
    """Refuse a map whose tuple keys collide, before ormsgpack builds its dict."""
    if _LARGE_MAP.search(data):
        for keys, _ in _containers(data):
            if len(keys) > _MOST_COLLISIONS:
                spread([_as_key(key) for key in keys])


def _as_key(data: bytes) -> Any:
    (key,) = ormsgpack.unpackb(b"\x81%b\0" % data, option=ormsgpack.OPT_NON_STR_KEYS)
    return key


def nesting_of(data: bytes) -> int:
    """Return how deep the arrays and maps go in what may be damaged."""
    return max((depth for _, depth in _containers(data)), default=0)


def _containers(data: bytes) -> Iterator[tuple[list[bytes], int]]:
    """Yield each container's array keys and its depth, as far as the data goes."""
    # For each open container: the items left, a map's array keys, and where it starts.
    stack: list[list[Any]] = [[1, None, 0]]
    at = 0
    while stack and at < len(data) and len(stack) < 2000:
        start, marker = at, data[at]
        at, count = at + 1, 0
        if 0x80 <= marker < 0xA0:
            count = marker & 15
        elif 0xA0 <= marker < 0xC0:
            at += marker & 31
        elif 0xDC <= marker < 0xE0:
            at += 4 if marker & 1 else 2
            count = int.from_bytes(data[start + 1 : at])
        elif width := _SIZED.get(marker):
            at += width + int.from_bytes(data[at : at + width]) + (0xC7 <= marker <= 0xC9)
        else:
            at += _FIXED.get(marker, 0)
        if count:
            stack.append([count, None, start] if marker in _ARRAYS else [2 * count, [], start])
            continue
        while stack:
            top = stack[-1]
            top[0] -= 1
            if top[1] is not None and top[0] % 2 and data[start] in _ARRAYS:
                top[1].append(data[start:at])
            if top[0]:
                break
            _, keys, start = stack.pop()
            yield keys or [], len(stack)
    yield from ((keys or [], depth) for depth, (_, keys, _) in enumerate(stack))
