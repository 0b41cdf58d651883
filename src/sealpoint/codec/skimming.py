"""Listing the records in stored bytes, for a survey: more quickly than a load, or past damage."""

from collections.abc import Iterable
from typing import Any

from sealpoint.codec.wire import READ_DEPTH, TRANSCRIPT_REF, parse_level, unpack, unpack_any_keys
from sealpoint.errors import LimitError, SealpointError
from sealpoint.limits import Limits

_KNOWN_CODES = frozenset(range(TRANSCRIPT_REF + 1))


def skim(data: bytes, limits: Limits) -> tuple[Any, list[tuple[int, Any]]]:
    """Return the value and each record in it, all with None for the records inside them."""
    if len(data) > limits.max_bytes:
        raise limits.exceeded("max_bytes", "A stored record")
    _, (value, _), codes, payloads = parse_level([data])
    found: list[tuple[int, Any]] = []
    for level in range(4):
        if not codes and (level + 1) * READ_DEPTH <= limits.max_depth:
            return value, found
        if not codes or level >= limits.max_record_depth:
            break
        _, items, inner_codes, payloads = parse_level(payloads)
        found += zip(codes, items[::2], strict=True)
        codes = inner_codes

    # Deep enough to be near a limit, so it is read as a load would read it.
    def collect(codes: list[int], records: list[Any]) -> list[Any]:
        found.extend(zip(codes, records, strict=True))
        return [None] * len(codes)

    found.clear()
    return unpack(data, limits, collect), found


def outer_records(data: bytes, limits: Limits) -> tuple[Any, list[tuple[int, bytes]]] | None:
    """Return the value with None for each record, and those records' codes and payloads.

    Returns None unless each can be read by itself: the bytes are damaged, or one may be a key.
    """
    if len(data) > limits.max_bytes:
        return None
    try:
        _, (value, _), codes, payloads = parse_level([data], has_text_keys=True)
    except SealpointError:
        return None
    if not _KNOWN_CODES.issuperset(codes):
        return None
    return value, list(zip(codes, payloads, strict=True))


def salvage(data: bytes, limits: Limits) -> Iterable[tuple[int, Any]]:
    """Yield the records that can still be made out in damaged bytes. Stock would act on them."""
    found: list[tuple[int, bytes]] = [(-1, data)]
    budget = 8 * len(data) + limits.max_bytes // 4
    while found and budget > 0:
        code, payload = found.pop()
        budget -= len(payload)
        try:
            yield code, unpack_any_keys(payload, lambda *ext: found.append(ext))
        except (ValueError, LimitError):
            continue
