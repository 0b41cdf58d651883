"""A search's filter, applied to an opened value. Stores disagree; this follows `InMemoryStore`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from sealpoint.backends.base import at_path
from sealpoint.seal.items import has_own_token


def _ordered(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    """Return a comparison as numbers or, where `InMemoryStore` would raise, as texts or dates."""

    def holds(actual: Any, bound: Any) -> bool:
        try:
            return bool(compare(float(actual), float(bound)))
        except (TypeError, ValueError, OverflowError):
            pass
        try:
            return bool(compare(actual, bound))
        except TypeError:
            return False

    return holds


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": _ordered(operator.gt),
    "$gte": _ordered(operator.ge),
    "$lt": _ordered(operator.lt),
    "$lte": _ordered(operator.le),
}


def matches(value: Mapping[str, Any], wanted: Mapping[str, Any], is_dotted: bool) -> bool:
    return all(
        _meets(at_path(value, field) if is_dotted else value.get(field), condition)
        for field, condition in wanted.items()
    )


def equalities(wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value that each field must have, where a token can stand for that."""
    required = {
        field: condition.get("$eq", condition) if isinstance(condition, dict) else condition
        for field, condition in wanted.items()
    }
    return {field: value for field, value in required.items() if has_own_token(value)}


def _meets(actual: Any, condition: Any) -> bool:
    if isinstance(condition, list | tuple):
        return (
            isinstance(actual, list | tuple)
            and len(actual) == len(condition)
            and all(map(_meets, actual, condition))
        )
    if not isinstance(condition, dict):
        return bool(actual == condition)
    if not any(str(name).startswith("$") for name in condition):
        return isinstance(actual, dict) and matches(actual, condition, is_dotted=False)
    if unknown := [name for name in condition if name not in _OPERATORS]:
        raise ValueError(f"A filter has {unknown[0]!r}, which is not among {', '.join(_OPERATORS)}")
    return all(_OPERATORS[name](actual, bound) for name, bound in condition.items())
