"""The msgpack framing: extension codes, and reading nested records without recursion.

A nested `unpackb` call gets a fresh depth allowance and half a megabyte of C stack, so a few
kilobytes of nested records would crash the process. Here no call is nested: each level of records
is parsed in one call, outermost first, and objects are built on the way back out.
"""

import secrets
import threading
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeAlias

import ormsgpack
from ormsgpack import unpackb

from sealpoint.codec.collisions import check_tuple_keys
from sealpoint.errors import CorruptDataError, LimitError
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

# The method of a METHOD record that only sealpoint can build. Stock refuses the call and returns
# the payload, which is what it would have stored itself.
OWN_METHOD: Final = "sealpoint"
ISO_METHOD: Final = "fromisoformat"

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
_NOT_NESTING = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xC7, 0xCA), *range(0xD4, 0xE0)})


def unpack(data: bytes, limits: Limits, build: Build) -> Any:
    """Decode one value. `build` turns each level's records into objects, innermost level first."""
    size = len(data)
    if size > limits.max_bytes:
        raise limits.exceeded("max_bytes", "A stored record")
    codes: list[int] = []
    payloads: list[bytes] = []

    def collect(code: int, payload: bytes) -> None:
        codes.append(code)
        payloads.append(payload)

    root = b"".join((_PAIR, data, _GUARD_BYTES))
    levels = []
    try:
        try:
            value, guard = unpackb(root, ext_hook=collect)
        except ValueError as error:
            del codes[:], payloads[:]
            value, guard = _unpack_any_keys(root, collect, error)
        if guard != _GUARD:
            raise _misframed()
        while codes:
            level_codes, count = codes, len(codes)
            if count == 1:
                buffer = b"".join((_PAIR, payloads[0], _GUARD_BYTES))
            else:
                payloads[0] = b"\xdd%b%b" % ((2 * count).to_bytes(4), payloads[0])
                payloads.append(b"")
                buffer = _GUARD_BYTES.join(payloads)
            level_payloads, codes, payloads = payloads, [], []
            try:
                items = unpackb(buffer, ext_hook=collect)
            except ValueError as error:
                del codes[:], payloads[:]
                items = _unpack_any_keys(buffer, collect, error)
            if items[1::2].count(_GUARD) != count:
                raise _misframed()
            # A level that holds records is parsed again once they are built.
            levels.append((level_codes, buffer, None if codes else items, level_payloads))
            if codes:
                _check_levels(levels, size, limits)
    except ValueError as error:
        raise _translate(error) from None
    if (len(levels) + 1) * READ_DEPTH > limits.max_depth:
        _check_depth(root, levels, limits)
    if not levels:
        return value
    return _assemble(value, root, levels, build)


def _unpack_any_keys(buffer: bytes, hook: Any, error: ValueError | None = None) -> Any:
    """The second try, for a buffer that may have failed only for a key that is not text."""
    if "ext_hook" in str(error):
        raise ValueError(error)
    check_tuple_keys(buffer)
    return unpackb(buffer, ext_hook=hook, option=_ANY_KEYS)


_Level: TypeAlias = tuple[list[int], bytes, list[Any] | None, list[bytes]]


def _assemble(value: Any, root: bytes, levels: list[_Level], build: Build) -> Any:
    built: list[Any] = []
    for codes, buffer, items, _ in reversed(levels):
        built = build(codes, (items or _fill(buffer, built))[::2])
    if value is None:
        return built[0]
    if type(value) is list and len(value) == len(built) == value.count(None):
        return built
    return _fill(root, built)[0]


def _fill(buffer: bytes, built: list[Any]) -> Any:
    take = iter(built).__next__
    try:
        return unpackb(buffer, ext_hook=lambda _code, _payload: take(), option=_ANY_KEYS)
    except ValueError as error:
        raise _translate(error) from None


def _check_levels(levels: list[_Level], size: int, limits: Limits) -> None:
    if len(levels) >= limits.max_record_depth:
        raise limits.exceeded("max_record_depth", "The nesting of records")
    # Each level copies all that is inside it.
    if len(levels) > 6 and sum(len(level[1]) for level in levels) > 8 * size + limits.max_bytes / 4:
        raise limits.exceeded("max_bytes", "The memory that these nested records need")


class _Nested(int):
    """Stands for a record, and says how deep it goes."""


def _check_depth(root: bytes, levels: list[_Level], limits: Limits) -> None:
    # Counting the bytes that could open a container is quick, and nearly always settles it.
    bound = sum(
        min(READ_DEPTH, max(len(payload.translate(None, _NOT_NESTING)) for payload in payloads))
        for payloads in ([root], *(level[3] for level in levels))
    )
    if bound <= limits.max_depth:
        return

    def measure(_codes: list[int], records: list[Any]) -> list[Any]:
        return [_Nested(depth_of(record)) for record in records]

    value = _assemble(..., root, levels, measure)
    if depth_of(value) > limits.max_depth:
        raise limits.exceeded("max_depth", "The nesting of a stored value")


def depth_of(value: object) -> int:
    """How many lists and dicts are inside one another."""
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
        value, guard = _unpack_any_keys(b"".join((_PAIR, data, _GUARD_BYTES)), None)
    except ValueError:
        raise _misframed() from None
    if guard != _GUARD:
        raise _misframed()
    return value


def salvage(data: bytes, limits: Limits) -> Iterable[tuple[int, Any]]:
    """The records that can still be made out in damaged bytes. Stock would act on them."""
    found: list[tuple[int, bytes]] = [(-1, data)]
    budget = 8 * len(data) + limits.max_bytes // 4
    while found and budget > 0:
        code, payload = found.pop()
        budget -= len(payload)
        try:
            yield code, _unpack_any_keys(payload, lambda *ext: found.append(ext))
        except (ValueError, LimitError):
            continue


def _misframed() -> CorruptDataError:
    return CorruptDataError("A stored record is cut short, has trailing bytes, or is not msgpack")


def _translate(error: ValueError) -> BaseException:
    if "Recursion limit" in str(error):
        return LimitError(
            f"A stored record nests lists and dicts more than {READ_DEPTH} deep",
            "No encoder writes that; `sealpoint scan` lists such rows.",
        )
    if "ext_hook" in str(error):
        # ormsgpack hides what a hook raised. Ours cannot fail on data, so it was a signal.
        if threading.current_thread() is threading.main_thread():
            return KeyboardInterrupt()
        return MemoryError()
    return _misframed()
