"""An object's state, between its record and the instance."""

import enum
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


class Repair(enum.Flag):
    """What an earlier record of the same load has left for the objects around it."""

    NONE = 0
    GONE_MEMBERS = enum.auto()
    BLOCKED_DATA = enum.auto()


@dataclass
class ObjectState:
    """One object, as its record describes it."""

    fields: dict[str, Any]
    digests: bytes = b""
    unset: set[str] = field(default_factory=set)
    absent: Collection[str] = ()
    """Fields that the instance did not have at all."""
    notes: dict[str, Any] = field(default_factory=dict)
