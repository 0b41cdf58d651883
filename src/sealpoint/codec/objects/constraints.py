"""The bounds that an annotation's metadata puts on a value, such as `gt` and `max_length`."""

import re
from collections.abc import Callable, Iterable
from typing import Any

_CONSTRAINTS: dict[str, Callable[[Any, Any], Any]] = {
    "gt": lambda value, bound: value > bound,
    "ge": lambda value, bound: value >= bound,
    "lt": lambda value, bound: value < bound,
    "le": lambda value, bound: value <= bound,
    "min_length": lambda value, bound: len(value) >= bound,
    "max_length": lambda value, bound: len(value) <= bound,
    "pattern": lambda value, pattern: re.search(pattern, value),
}


def constraints_in(metadata: Iterable[Any]) -> list[tuple[str, Any]]:
    found = []
    for item in metadata:
        found += constraints_in(getattr(item, "metadata", None) or ())
        if type(item).__module__.startswith(("annotated_types", "pydantic")):
            bounds = ((name, getattr(item, name, None)) for name in _CONSTRAINTS)
            found += [(name, bound) for name, bound in bounds if bound is not None]
    return found


def satisfies(value: Any, name: str, bound: Any) -> bool:
    try:
        return bool(_CONSTRAINTS[name](value, bound))
    except (TypeError, re.error):  # The constraint is about another member of a union.
        return True
