"""The msgpack framing: extension codes, and reading nested records without recursion.

A nested `unpackb` call gets a fresh depth allowance and half a megabyte of C stack, so a few
kilobytes of nested records would crash the process. Here no call is nested: each level of records
is parsed in one call, outermost first, and objects are built on the way back out.
"""

import secrets
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, Final, TypeAlias

import ormsgpack
from ormsgpack import unpackb

from sealpoint.codec.collisions import check_tuple_keys, nesting_of
from sealpoint.codec.signals import pass_on, unsignalled
from sealpoint.errors import CorruptDataError, LimitError, SealpointError
from sealpoint.limits import Limits

# LangGraph's extension codes.
SINGLE_ARG: Final = 0
POSITIONAL: Final = 1
KEYWORDS: Final = 2
METHOD: Final = 3
PYDANTIC_V1: Final = 4
PYDANTIC_V2: Final = 5
NUMPY_ARRAY: Final = 6
DELTA_SNAPSHOT: Final = 7
TRANSCRIPT_REF: Final = 8
# Stands in for a code on the envelopes of the JSON format; msgpack's codes stop at 127.
JSON_ENVELOPE: Final = 1000
# Never stored either: an object that a carrier's plain value determines, and a plain value itself.
CARRIED: Final = 1001
AS_IT_IS: Final = 1002
NAMED_CODES: Final = range(NUMPY_ARRAY)
FIELD_CODES: Final = (KEYWORDS, PYDANTIC_V1, PYDANTIC_V2)

# The method of a METHOD record that only sealpoint can build. Stock refuses the call and returns
# the payload, which is what it would have stored itself.
OWN_METHOD: Final = "sealpoint"
ISO_METHOD: Final = "fromisoformat"
# How the record of a class that was stored through a Codec ends.
CODEC_MARK: Final = [OWN_METHOD, "codec"]

# ormsgpack's own limits on containers within one record.
WRITE_DEPTH: Final = 255
READ_DEPTH: Final = 1022

Record: TypeAlias = list[Any]
Build: TypeAlias = Callable[[list[int], list[Any]], list[Any]]

_ANY_KEYS = ormsgpack.OPT_NON_STR_KEYS
# ormsgpack ignores trailing bytes. A number that the store cannot know follows each payload, and
# is found in its place only if the payload was exactly one value.
_GUARD = 2**29 + secrets.randbits(29)
_GUARD_BYTES = ormsgpack.packb(_GUARD)
_PAIR = b"\x92"
_FRAME = _PAIR + b"%b" + _GUARD_BYTES.replace(b"%", b"%%")
# By the size of the whole: the marker and length of an extension record that fills it.
_SMALL_RECORD_HEADS = {
    **{size + 3: b"\xc7" + size.to_bytes(1) for size in range(256)},
    **{size + 4: b"\xc8" + size.to_bytes(2) for size in range(256, 4096)},
}
_BATCH = 100
_TWO_LEVELS = 2 * READ_DEPTH
_NOT_NESTING = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xC7, 0xCA), *range(0xD4, 0xE0)})


def unpack(data: bytes, limits: Limits, build: Build) -> Any:
    """Decode one value. `build` turns records into objects, the innermost first."""
    if (size := len(data)) > limits.max_bytes:
        raise limits.exceeded("max_bytes", "A stored record")
    if limits.max_depth < _TWO_LEVELS:
        _check_depth(data, limits)
    # A lone record with none inside it, such as one message, takes a single call.
    head = _SMALL_RECORD_HEADS.get(size)
    if head and data.startswith(head) and (code := data[start := len(head)]) < 128:
        try:
            record, guard = unpackb(_FRAME % data[start + 1 :])
        except ValueError:
            guard = None
        if guard == _GUARD:
            return build([code], [record])[0]
    return _Unpacking(data, limits, build).value()


class _Unpacking:
    __slots__ = ("_build", "_copied", "_data", "_is_measured", "_limits")

    def __init__(
        self, data: bytes, limits: Limits, build: Build, is_measured: bool = False
    ) -> None:
        self._data, self._limits, self._build = data, limits, build
        self._is_measured = is_measured
        self._copied = 0

    def value(self) -> Any:
        buffer, (value, _), codes, payloads = parse_level([self._data])
        if not codes:
            return value
        built: list[Any] = []
        # In batches, so that what is parsed along the way is freed while it is still in the cache.
        for at in range(0, len(codes), _BATCH):
            built += self._records(codes[at : at + _BATCH], payloads[at : at + _BATCH])
        if value is None:
            return built[0]
        if type(value) is list and len(value) == len(built) == value.count(None):
            return built
        return _fill(buffer, built)[0]

    def _records(self, codes: list[int], payloads: list[bytes]) -> list[Any]:
        limits, depth = self._limits, READ_DEPTH
        levels: list[tuple[list[int], bytes]] = []
        while True:
            # The first levels fit by ormsgpack's own limit. For the others, counting the bytes
            # that could open a container is quick, and nearly always settles it.
            depth += READ_DEPTH if len(levels) < 2 else _depth_bound(payloads)
            buffer, items, inner_codes, payloads = parse_level(payloads)
            if not inner_codes:
                break
            levels.append((codes, buffer))
            codes = inner_codes
            if len(levels) >= limits.max_record_depth:
                raise limits.exceeded("max_record_depth", "The nesting of records")
            self._copied += len(buffer)  # Each level copies all that is inside it.
            if self._copied > 8 * len(self._data) + limits.max_bytes // 4:
                raise limits.exceeded("max_bytes", "The memory that these nested records need")
        if depth > limits.max_depth and not self._is_measured:
            _check_depth(self._data, limits)
            self._is_measured = True
        built = self._build(codes, items[::2])
        for codes, buffer in reversed(levels):
            built = self._build(codes, _fill(buffer, built)[::2])
        return built


def parse_level(
    values: list[bytes], *, has_text_keys: bool = False
) -> tuple[bytes, list[Any], list[int], list[bytes]]:
    """Parse encoded values in one call, with None in place of each record inside them.

    Returns the buffer, the values with a guard after each, and the records' codes and payloads.
    """
    found: list[Any] = []
    collect = MethodType(_collect, found)
    count = len(values)
    if count == 1:
        buffer = b"".join((_PAIR, values[0], _GUARD_BYTES))
    else:
        first = b"\xdd%b%b" % ((2 * count).to_bytes(4), values[0])
        buffer = _GUARD_BYTES.join((first, *values[1:], b""))
    try:
        try:
            items = unpackb(buffer, ext_hook=collect)
        except ValueError:
            if has_text_keys:
                raise
            found.clear()  # It may have failed only for a key that is not text.
            items = unpack_any_keys(buffer, collect)
    except ValueError as error:
        pass_on(error)
        raise (_misframed() if has_text_keys else _unreadable(buffer)) from None
    if items[1::2].count(_GUARD) != count:
        raise _misframed()
    return buffer, items, found[::2], found[1::2]


# These two hooks call nothing, so no signal handler runs in them.
@unsignalled
def _collect(found: list[Any], code: int, payload: bytes) -> None:
    found += code, payload


@unsignalled
def _take(built: Iterator[Any], _code: int, _payload: bytes) -> Any:
    for value in built:
        return value
    return None


def unpack_any_keys(buffer: bytes, hook: Any) -> Any:
    check_tuple_keys(buffer)
    return unpackb(buffer, ext_hook=hook, option=_ANY_KEYS)


def _fill(buffer: bytes, built: list[Any]) -> Any:
    """Parse a buffer again, now that the records inside it are built."""
    return unpackb(buffer, ext_hook=MethodType(_take, iter(built)), option=_ANY_KEYS)


def _depth_bound(payloads: list[bytes]) -> int:
    return min(READ_DEPTH, max(len(data.translate(None, _NOT_NESTING)) for data in payloads))


class _Nested(int):
    """Stands for a record, and says how deep it goes."""


def _check_depth(data: bytes, limits: Limits) -> None:
    def measure(_codes: list[int], records: list[Any]) -> list[Any]:
        return [_Nested(depth_of(record)) for record in records]

    if depth_of(_Unpacking(data, limits, measure, is_measured=True).value()) > limits.max_depth:
        raise limits.exceeded("max_depth", "The nesting of a stored value")


def depth_of(value: object) -> int:
    """Return how many lists and dicts are inside one another."""
    depth = deepest = 0
    layer = [value]
    while layer:
        inner: list[object] = []
        for item in layer:
            if type(item) is _Nested:
                deepest = max(deepest, depth + item)
            elif isinstance(item, list | dict):
                deepest = max(deepest, depth + 1)
                inner += item.values() if isinstance(item, dict) else item
        layer, depth = inner, depth + 1
    return deepest


def unpack_flat(data: bytes) -> Any:
    """Decode one value that holds no records."""
    try:
        value, guard = unpack_any_keys(b"".join((_PAIR, data, _GUARD_BYTES)), None)
    except ValueError:
        raise _misframed() from None
    if guard != _GUARD:
        raise _misframed()
    return value


def _misframed() -> CorruptDataError:
    return CorruptDataError("A stored record is cut short, has trailing bytes, or is not msgpack")


def _unreadable(buffer: bytes) -> SealpointError:
    if nesting_of(buffer) <= READ_DEPTH + 1:  # One level is the frame around the values.
        return _misframed()
    return LimitError(
        f"A stored record nests lists and dicts more than {READ_DEPTH} deep",
        "No encoder writes that; `sealpoint scan` lists such rows.",
    )
