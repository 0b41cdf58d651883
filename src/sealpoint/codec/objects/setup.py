"""Running a class's own set-up code again without letting it change the stored values."""

import copy
from collections.abc import Callable
from typing import Any

from sealpoint.codec.signals import pass_on, tolerating
from sealpoint.policy.shapes import has_fields


def keeping(fields: dict[str, Any], run: Callable[[], object]) -> dict[str, Any]:
    """Run a class's own set-up code, and return the fields as they were before it ran."""
    pristine = {}
    for name, value in fields.items():
        pristine[name] = value
        with tolerating():
            pristine[name] = copy.deepcopy(value)
    run()
    # An untouched value keeps its identity, since the set-up code may have kept a reference.
    return {
        name: value if is_same(value, pristine[name]) else pristine[name]
        for name, value in fields.items()
    }


def is_same(left: Any, right: Any) -> bool:
    """Return whether two values are surely equal, with the same types inside containers."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if type(left) is dict:
        return is_same(list(left.items()), list(right.items()))
    if type(left) in (list, tuple):
        return len(left) == len(right) and all(map(is_same, left, right))
    try:
        return bool(left == right)
    except Exception as error:
        pass_on(error)
        return False


def is_alike(left: Any, right: Any) -> bool:
    """Return whether two values have the same types throughout, and pass any `__eq__`."""
    cls: Any = type(left)
    if cls is not type(right):
        return False
    if isinstance(left, dict):
        return is_alike(list(left.items()), list(right.items()))
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(is_alike, left, right))
    if has_fields(cls) and hasattr(left, "__dict__"):
        return is_alike(vars(left), vars(right))
    return left.__class__.__eq__ is object.__eq__ or bool(left == right)
