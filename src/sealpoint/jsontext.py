"""Parsing JSON that someone else wrote."""

import json
from itertools import accumulate
from typing import Any

from sealpoint.errors import CorruptDataError

# Python 3.13 lets its parser go ten times as deep, which overflows a stack of one megabyte.
_DEEPEST = 1000
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def parse_json(data: str | bytes, **hooks: Any) -> Any:
    """`json.loads`, raising `RecursionError` before the nesting could crash the process."""
    if isinstance(data, bytes | bytearray):
        data = data.decode(json.detect_encoding(data), "surrogatepass")
    if isinstance(data, str) and data.count("[") + data.count("{") > _DEEPEST:
        unescaped = data.replace("\\\\", "").replace('\\"', "")
        outside_strings = "".join(unescaped.split('"')[::2])
        if max(accumulate(filter(None, map(_STEPS.get, outside_strings))), default=0) > _DEEPEST:
            raise RecursionError
    return json.loads(data, **hooks)


def load_plain(data: bytes) -> Any:
    try:
        return parse_json(str(data, "utf-8", "surrogatepass"))
    except (ValueError, TypeError, RecursionError):
        raise CorruptDataError("A stored record is not valid JSON") from None
