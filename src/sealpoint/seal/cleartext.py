"""What stays readable of a sealed checkpoint: its cleartext metadata and checkpoint."""

import base64
import json
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from sealpoint.errors import TamperError
from sealpoint.jsontext import parse_json
from sealpoint.text import is_utf8

# Where a checkpoint is handed to a saver as a dict, its record is under this key.
RECORD_KEY = "sealpoint"
DELTA_COUNTERS = "counters_since_delta_snapshot"
# Savers query these: to filter, to prune, and to delete runs.
LANGGRAPH_METADATA = frozenset(
    {"source", "step", "parents", "run_id", DELTA_COUNTERS, "delta_writes_versioned"}
)
# Longer text gets a row of its own, which is stored once and has no JSON column's limit.
_LONGEST_INLINE = 4096
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


def survives_json(value: object) -> bool:
    """Tell whether a database's JSON column gives a scalar back as it went in."""
    if type(value) is str:
        return "\0" not in value and is_utf8(value)
    if type(value) is float:
        # Such a column has no NaN and no negative zero, and prints 1e+16 as an integer.
        return abs(value) < 1e16 and (value != 0 or math.copysign(1, value) > 0)
    if type(value) is int:
        return value.bit_length() < 10_000  # Python parses only so many digits.
    return value is None or type(value) is bool


def can_be_inline(value: object) -> bool:
    """Tell whether a value stays in its checkpoint's body, where other values have rows."""
    return (type(value) is not str or len(value) <= _LONGEST_INLINE) and survives_json(value)


def can_be_cleartext(value: object) -> bool:
    if type(value) is dict:
        return all(
            type(key) is str and survives_json(key) and can_be_cleartext(item)
            for key, item in value.items()
        )
    if type(value) is list:
        return all(map(can_be_cleartext, value))
    return survives_json(value) and not (type(value) is int and value.bit_length() > 63)


def cleartext_metadata(metadata: Mapping[str, Any], searchable: Collection[str]) -> dict[str, Any]:
    return {
        key: value
        for key, value in metadata.items()
        if (key in LANGGRAPH_METADATA or key in searchable) and can_be_cleartext(value)
    }


def cleartext_checkpoint_of(
    checkpoint: Mapping[str, Any], row_versions: Mapping[str, Any]
) -> dict[str, Any]:
    """Return what a saver needs to find a checkpoint's value rows, which have these versions."""
    # A saver may rewrite a checkpoint with `v < 4` as it loads, so the cleartext never says that.
    return {
        "v": 4,
        "id": checkpoint["id"],
        "ts": checkpoint.get("ts"),
        "channel_versions": dict(row_versions),
    }


def as_text(record: bytes) -> str:
    return base64.b64encode(record).decode()


def from_text(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise TamperError("A sealed record is damaged") from None


def with_record(cleartext: dict[str, Any], record: bytes, values: dict[str, Any]) -> dict[str, Any]:
    return {**cleartext, "channel_values": values, RECORD_KEY: as_text(record)}


def split_cleartext_checkpoint(stored: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    cleartext = {k: v for k, v in stored.items() if k not in (RECORD_KEY, "channel_values")}
    return cleartext, from_text(stored[RECORD_KEY])


def dump_plain(value: object) -> bytes:
    return _compact_json(value).encode()


def load_cleartext(data: bytes) -> Any:
    """Parse cleartext metadata, and refuse a repeated key.

    A database's queries may see its first value, and Python sees the last.
    """

    # Quickly, for the usual text: a repeat that was dropped takes its colon with it.
    if type(data) is bytes and b"\\" not in data:
        with suppress(ValueError):
            if to_json(value := from_json(data)).count(b":") == data.count(b":"):
                return value

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    try:
        return parse_json(data, object_pairs_hook=without_repeats)
    except (ValueError, TypeError, RecursionError):
        raise changed_metadata() from None


def changed_metadata() -> TamperError:
    return TamperError("The readable part of a sealed checkpoint was changed")
