"""Enum members that no longer exist, kept back until the object around them has had its say."""

from dataclasses import dataclass
from typing import Any

from sealpoint.errors import RestoreError


class MemberGone(RestoreError):
    """An enum lacks a stored member. The class around it may have an upgrade for that."""


@dataclass(eq=False)
class Gone:
    value: Any
    error: RestoreError
    is_handled: bool = False


def take_gone(value: Any, found: list[Gone]) -> Any:
    """Return the value with each gone member replaced by its stored value, and noted in `found`."""
    if type(value) is Gone:
        found.append(value)
        return value.value
    if type(value) is dict:
        return {take_gone(key, found): take_gone(item, found) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(take_gone(item, found) for item in value)
    return value


def ignore_gone(value: Any) -> None:
    found: list[Gone] = []
    take_gone(value, found)
    for member in found:
        member.is_handled = True
