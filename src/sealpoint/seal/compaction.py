"""Laying out a value as the segments that its predecessor has, and one more for what changed.

Only whole items are compared, so a row's size reveals no more than that items are equal.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgpack

from sealpoint.seal.headers import Layout
from sealpoint.seal.rows import Encoded
from sealpoint.seal.segments import SALT_SIZE, new_segment

# Naming a segment, or a piece of one, would cost more time or space than storing these again.
_SMALLEST_VALUE, _SHORTEST_RUN = 1024, 32
_FEW_PIECES, _PIECE_COST = 32, 8
_LONG_HEADS = {0xDC: 3, 0xDD: 5, 0xDE: 3, 0xDF: 5}
_MAP_MARKERS = {*range(0x80, 0x90), 0xDE, 0xDF}


class CompactValue(NamedTuple):
    layout: Layout
    data: bytes
    """The whole value's msgpack."""
    sizes: list[int]
    """Of each segment."""


class _Span(NamedTuple):
    """A range of the new value, and where an old segment has the same bytes, if one does."""

    start: int
    stop: int
    segment: int | None = None
    offset: int = 0


def is_compactable(value: Encoded) -> bool:
    data = value.data
    return value.tag == "msgpack" and len(data) >= _SMALLEST_VALUE and bool(_head_size(data))


def _head_size(data: bytes) -> int:
    return 1 if 0x80 <= data[0] < 0xA0 else _LONG_HEADS.get(data[0], 0)


def compacted(
    data: bytes, old: CompactValue | None, owner: str | None
) -> tuple[CompactValue, dict[bytes, bytes]]:
    """Return the value, and its new segment if it needs one. `owner` will keep that."""
    if old is not None and old.data == data:
        return old, {}
    whole = [_Span(_head_size(data), len(data))]
    spans = whole if old is None else list(_located(_runs(data, old.data), old.layout))
    # Every later checkpoint lists the pieces, so in time one rewrite is cheaper.
    if len(spans) > _FEW_PIECES and len(spans) ** 2 * _PIECE_COST > len(data):
        spans = whole
    old_segments, old_sizes = (old.layout.segments, old.sizes) if old else ([], [])
    kept = {segment: n for n, segment in enumerate(_worth_keeping(spans, old_sizes))}
    pieces: list[tuple[int, int, int]] = []
    fresh, filled = [], SALT_SIZE
    for start, stop, segment, offset in spans:
        index = len(kept) if segment is None else kept.get(segment, len(kept))
        if index == len(kept):
            fresh.append(data[start:stop])
            offset, filled = filled, filled + stop - start
        follows = pieces and (pieces[-1][0], pieces[-1][2]) == (index, offset)
        pieces.append((index, pieces.pop()[1] if follows else offset, offset + stop - start))
    made = dict([new_segment(fresh)] if fresh else [])
    named = [*(old_segments[n] for n in kept), *((name, owner) for name in made)]
    sizes = [*(old_sizes[n] for n in kept), *map(len, made.values())]
    return CompactValue(Layout(data[: _head_size(data)], named, pieces), data, sizes), made


def _worth_keeping(spans: list[_Span], sizes: list[int]) -> list[int]:
    """Return the old segments that the new one does not take in.

    It takes in those that are mostly dead, and those in no higher class of size than itself. So a
    value of n items has about log2(n) segments, and an item is rewritten as often.
    """
    live: Counter[int | None] = Counter()
    for span in spans:
        live[span.segment] += span.stop - span.start
    fresh = live.pop(None, 0)
    by_size = sorted((size, segment) for segment, size in live.items() if segment is not None)
    fresh += sum(size for size, segment in by_size if 4 * size < sizes[segment])
    kept = []
    for size, segment in by_size:
        if 4 * size < sizes[segment]:
            continue
        if size.bit_length() <= fresh.bit_length():
            fresh += size
        else:
            kept.append(segment)
    return sorted(kept)


def _runs(data: bytes, old: bytes) -> list[tuple[int, int, int | None]]:
    """Return ranges that cover the new items, each with where the old has the same items."""
    head, old_head = _head_size(data), _head_size(old)
    is_alike = (data[0] in _MAP_MARKERS) == (old[0] in _MAP_MARKERS)
    if is_alike and data.startswith(memoryview(old)[old_head:], head):
        end = head + len(old) - old_head
        return [(head, end, old_head), (end, len(data), None)]
    old_items = dict(pairwise(_boundaries(old)))
    first_at = {old[start:stop]: start for start, stop in reversed(old_items.items())}
    runs: list[tuple[int, int, int | None]] = []
    expected: int | None = None
    for start, stop in pairwise(_boundaries(data)):
        item = data[start:stop]
        follows = expected is not None and old[expected : old_items.get(expected, 0)] == item
        source = expected if follows else first_at.get(item)
        if runs and source == expected:
            runs[-1] = runs[-1][0], stop, runs[-1][2]
        else:
            runs.append((start, stop, source))
        expected = None if source is None else source + len(item)
    return runs


def _boundaries(data: bytes) -> list[int]:
    """Return where each item starts, and the last ends. A dict's item is a key and a value."""
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    is_map = data[0] in _MAP_MARKERS
    count = reader.read_map_header() if is_map else reader.read_array_header()
    found = [reader.tell()]
    for _ in range(count):
        reader.skip()
        if is_map:
            reader.skip()
        found.append(reader.tell())
    return found


def _located(runs: list[tuple[int, int, int | None]], old: Layout) -> Iterator[_Span]:
    """Yield each run, cut where the old value passes from one piece to the next."""
    starts = list(accumulate((b - a for _, a, b in old.pieces), initial=len(old.head)))
    fresh_from = None
    for start, stop, source in runs:
        if source is None or stop - start < _SHORTEST_RUN:
            fresh_from = start if fresh_from is None and start < stop else fresh_from
            continue
        if fresh_from is not None:
            yield _Span(fresh_from, start)
            fresh_from = None
        while start < stop:
            n = bisect_right(starts, source) - 1
            segment, offset, _ = old.pieces[n]
            size = min(stop - start, starts[n + 1] - source)
            yield _Span(start, start + size, segment, offset + source - starts[n])
            start, source = start + size, source + size
    if fresh_from is not None:
        yield _Span(fresh_from, runs[-1][1])
