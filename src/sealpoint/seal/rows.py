"""A store's rows, in the same terms for every database. Nothing here is authenticated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError

Scope = tuple[tuple[str, str], ...]
"""The further config keys that a saver finds its rows by, such as an actor's id, with values."""


class ValueLayout(Enum):
    """Where a saver keeps the values of a checkpoint's channels."""

    INLINE = auto()
    """In the checkpoint's own row. A segment lives in the checkpoint that first wrote it."""
    ROWS = auto()
    """In rows of their own, which checkpoints share. Segments have such rows too."""
    UNKNOWN = auto()
    """In either way. So each value is sealed as a row, and handed over at every `put`."""

    @property
    def has_value_rows(self) -> bool:
        return self is not ValueLayout.INLINE


class Address(NamedTuple):
    """Which checkpoint is meant. Without an id, it is the newest in the namespace."""

    thread_id: Any
    namespace: str
    checkpoint_id: Any

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        given = config.get("configurable", {})
        if "thread_id" not in given:
            raise ConfigError(
                "The config names no thread", 'Pass {"configurable": {"thread_id": ...}}.'
            )
        namespace = given.get("checkpoint_ns") or ""
        return cls(given["thread_id"], namespace, given.get("checkpoint_id") or None)

    def at(self, checkpoint_id: str | None) -> "Address":
        return Address(self.thread_id, self.namespace, checkpoint_id)

    @property
    def as_text(self) -> tuple[str, str, str | None]:
        """The same with text for a number or a UUID, as every store takes those."""
        return str(self.thread_id), self.namespace, self.checkpoint_id and str(self.checkpoint_id)

    @property
    def config(self) -> RunnableConfig:
        given = {"thread_id": self.thread_id, "checkpoint_ns": self.namespace}
        if self.checkpoint_id:
            given["checkpoint_id"] = self.checkpoint_id
        return {"configurable": given}


def is_stateful(namespace: object) -> bool:
    """Return whether a namespace is that of a subgraph with `checkpointer=True`.

    Any other subgraph's has the id of the task that called it, after a colon.
    """
    return namespace != "" and ":" not in str(namespace)


class Encoded(NamedTuple):
    """A value as bytes, and the tag that says how to read them."""

    tag: str
    data: bytes


def record_in(unverified: object) -> bytes | None:
    """Return the sealed record that a row claims to hold, or None."""
    return unverified.data if type(unverified) is Encoded and unverified.tag == SEALED else None


@dataclass(slots=True)
class UnverifiedCheckpoint:
    """A checkpoint's row with its values and writes, as the store has them.

    The body, a value or a write is an `Encoded` or, without a seal, what the saver has parsed.
    """

    at: Address
    parent: str | None
    body: Any
    metadata: Any
    """For a sealed checkpoint, the part that stays readable."""
    cleartext: dict[str, Any] | None = None
    """What stays readable of a sealed checkpoint whose values have rows of their own."""
    values: dict[str, Any] = field(default_factory=dict)
    """By channel, what those rows hold."""
    writes: list[tuple[str, str, Any]] = field(default_factory=list)
    """Each one's row id, channel and content."""
    savers_keys: tuple[Mapping[str, Any], Mapping[str, Any]] = ({}, {})
    """What the saver has put in its config and in its parent's, besides the identifiers."""
