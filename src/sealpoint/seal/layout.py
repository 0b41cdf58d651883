"""What a sealed checkpoint shows and what it vouches for. Savers and the command line share it."""

import base64
import binascii
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sealpoint.errors import CorruptDataError, TamperError
from sealpoint.jsontext import parse_json
from sealpoint.text import is_utf8

# Where a saver stores values apart, the checkpoint is an outline with the record under this key.
RECORD_KEY = "sealpoint"
# The tag of JSON that has no envelopes, as SQLite and Postgres keep it.
PLAIN_JSON = "plain"
DELTA_COUNTERS = "counters_since_delta_snapshot"
# Savers query these: to filter, to prune, and to delete runs.
LANGGRAPH_METADATA = frozenset(
    {"source", "step", "parents", "run_id", DELTA_COUNTERS, "delta_writes_versioned"}
)
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


def survives_jsonb(value: object) -> bool:
    """Whether Postgres gives a scalar back as it went in."""
    if type(value) is str:
        return "\0" not in value and is_utf8(value)
    if type(value) is float:
        # JSONB has no NaN and no negative zero, and prints 1e+16 as an integer.
        return abs(value) < 1e16 and (value != 0 or math.copysign(1, value) > 0)
    if type(value) is int:
        return value.bit_length() < 10_000  # Python parses only so many digits.
    return value is None or type(value) is bool


def can_be_shown(value: object) -> bool:
    if type(value) is dict:
        return all(
            type(key) is str and survives_jsonb(key) and can_be_shown(item)
            for key, item in value.items()
        )
    if type(value) is list:
        return all(map(can_be_shown, value))
    return survives_jsonb(value) and not (type(value) is int and value.bit_length() > 63)


def shown_metadata(metadata: Mapping[str, Any], searchable: Collection[str]) -> dict[str, Any]:
    return {
        key: value
        for key, value in metadata.items()
        if (key in LANGGRAPH_METADATA or key in searchable) and can_be_shown(value)
    }


def outline_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    # Postgres rewrites a checkpoint with `v < 4` as it loads, so the outline never says that.
    return {
        "v": 4,
        "id": checkpoint["id"],
        "ts": checkpoint.get("ts"),
        "channel_versions": checkpoint["channel_versions"],
    }


def with_record(outline: dict[str, Any], record: bytes, values: dict[str, Any]) -> dict[str, Any]:
    return {**outline, "channel_values": values, RECORD_KEY: base64.b64encode(record).decode()}


def split_outline(stored: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    outline = {k: v for k, v in stored.items() if k not in (RECORD_KEY, "channel_values")}
    try:
        return outline, base64.b64decode(stored[RECORD_KEY], validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise TamperError("A sealed checkpoint is damaged") from None


def dump_plain(value: object) -> bytes:
    return _compact_json(value).encode()


def load_plain(data: bytes) -> Any:
    try:
        return parse_json(str(data, "utf-8", "surrogatepass"))
    except (ValueError, TypeError, RecursionError):
        raise CorruptDataError("A stored record is not valid JSON") from None


def load_shown(data: bytes) -> Any:
    """Of a repeated key, SQLite's queries see the first value and Python the last."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    try:
        return parse_json(data, object_pairs_hook=without_repeats)
    except (ValueError, TypeError, RecursionError):
        raise changed_metadata() from None


def checkpoint_facts(
    parent: str | None, metadata: tuple[str, bytes], held: Iterable[str], apart: Iterable[str]
) -> dict[str, Any]:
    return {"parent": parent, "metadata": list(metadata), "held": list(held), "apart": list(apart)}


def write_facts(slot: int, slots: Iterable[int], task_path: str) -> dict[str, Any]:
    """A call's slots are sealed as runs, so that a call of n writes does not store n squared."""
    runs: list[list[int]] = []
    for number in sorted(set(slots)):
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return {"slot": slot, "call": runs, "path": task_path}


class IncompleteCall(TamperError):
    """Part of one `put_writes` call is missing, or has not been stored yet."""


def check_calls(writes: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    """Check one checkpoint's writes, given as task ids and facts: no slot twice, none missing."""
    filled: dict[str, set[int]] = defaultdict(set)
    promised: set[tuple[str, int, int]] = set()
    call_ids: dict[tuple[str, str], bytes] = {}
    for task_id, facts in writes:
        if facts["slot"] in filled[task_id]:
            raise TamperError("A sealed write was duplicated")
        filled[task_id].add(facts["slot"])
        # Of two calls with the same slots, a store keeps the first whole, special writes aside.
        if "id" in facts and facts["slot"] >= 0:
            first = call_ids.setdefault((task_id, str(facts["call"])), facts["id"])
            if first != facts["id"]:
                raise TamperError("A task's sealed writes are from two different runs of it")
        promised.update((task_id, start, stop) for start, stop in facts["call"])
    if not all(filled[task].issuperset(range(start, stop)) for task, start, stop in promised):
        raise IncompleteCall("One of a task's sealed writes is missing")


def check_parent(sealed: str | None, shown: str | None) -> bool:
    """True if the link was cleared, which `prune` does: the parent then has to be gone."""
    if shown and shown != sealed:
        raise changed_parent()
    return bool(sealed and not shown)


def changed_metadata() -> TamperError:
    return TamperError("The readable part of a sealed checkpoint was changed")


def changed_parent() -> TamperError:
    return TamperError("The parent link of a sealed checkpoint was changed")


def missing_value() -> TamperError:
    return TamperError(
        "A channel value that a sealed checkpoint needs is missing",
        "If the thread was deleted during a run, delete it again. Otherwise treat the store as "
        "compromised: `sealpoint verify` lists every such record.",
    )


def missing_ancestor() -> TamperError:
    return TamperError("An earlier checkpoint that a DeltaChannel needs is missing")
