"""Where the connection of a saver or a long-term store leads."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from sealpoint.backends.database import Database

Wait: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Any]
"""Runs an async function where the connection can be used, and returns its result."""


class Connect(Protocol):
    def __call__(self, *, writable: bool, create: bool) -> Database: ...


@dataclass(frozen=True)
class Connection:
    database: object
    """Equal for two connections to one database."""
    connect: Connect | None = None
    """Opens a saver's rows beside its own connection. None if only the saver reaches them."""
    is_in_memory: bool = False
