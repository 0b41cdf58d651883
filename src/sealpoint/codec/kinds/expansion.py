"""Values such as `range(10**12)`, whose few bytes grow to any size when something iterates them."""

import collections
import decimal
from collections.abc import Mapping
from typing import Any

from sealpoint.codec.kinds.base import Malformed

_CONTAINERS = (list, tuple, set, frozenset, collections.deque, collections.UserList)
_LEAVES = frozenset({str, int, float, bool, bytes, type(None)})
_LONGEST_LAZY = 100


def check_expansion(value: Any) -> None:
    """Refuse, ahead of validation, a few bytes that it would expand to any size."""
    pending = [value]
    while pending:
        item = pending.pop()
        cls = type(item)
        if cls in _LEAVES:
            continue
        if cls is list:
            pending += item
        elif cls is dict or isinstance(item, Mapping):
            if cls is not dict and isinstance(item, collections.ChainMap) and _is_long(item):
                raise Malformed
            pending += item.values()
            pending += item
        elif isinstance(item, _CONTAINERS):
            pending += item
        elif is_lazy(item):
            raise Malformed


def _is_long(chain: Any) -> bool:
    """Return whether a chain has so many maps that searching them for each key is slow."""
    maps = list(chain.maps)
    for inner in maps:
        maps += inner.maps if isinstance(inner, collections.ChainMap) else ()
    return len(maps) > _LONGEST_LAZY


def is_lazy(item: Any) -> bool:
    if isinstance(item, decimal.Decimal):
        return item.is_finite() and abs(item.adjusted()) > 10_000
    if isinstance(item, range):
        return bool(item[_LONGEST_LAZY:])
    if type(item).__module__.startswith(("numpy", "pandas")) and getattr(item, "shape", None):
        is_hollow = not item.size or type(item).__name__ == "RangeIndex"
        return is_hollow and item.shape[0] * max(item.shape[1:-1], default=1) > _LONGEST_LAZY
    return False
