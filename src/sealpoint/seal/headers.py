"""What a record says about itself, inside the seal."""

from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter


@dataclass(slots=True, kw_only=True)
class Header:
    """The header of a channel value, and the base of the others."""

    trusted: bool = False
    """The application wrote it under `trust_sealed`, while enforcing."""
    unsealing: bool = False
    """The thread's unsealed rows are the work of an `unseal` that has not finished."""
    other_keys: dict[str, Any] = field(default_factory=dict)
    """Keys that a later release has added are ignored, and kept when the record is resealed."""

    @property
    def format_version(self) -> int:
        return 1

    def stored(self, tag: str) -> dict[str, Any]:
        """Return the map that is sealed. It leaves out optional keys that are empty."""
        kind: type = type(self)
        stored = {"tag": tag}
        for name, key, is_required in _keys_of(kind):
            if (value := getattr(self, name)) or is_required:
                stored[key] = value
        return stored | self.other_keys

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Return the header of a map without its tag. Raise `ValueError` at a wrong type."""
        kind: type = cls
        given: dict[str, Any] = {"other_keys": (others := dict(stored))}
        for name, key, _ in _keys_of(kind):
            if key in others:
                given[name] = others.pop(key)
        header: Self = _validator_of(kind).validate_python(given)
        return header


@cache
def _keys_of(kind: type) -> list[tuple[str, str, bool]]:
    """Return each field's name, the key that it is stored under, and whether it is required."""
    return [
        (f.name, f.metadata.get("key", f.name), f.default is f.default_factory is MISSING)
        for f in fields(kind)
        if f.name != "other_keys"
    ]


@cache
def _validator_of(kind: type) -> Any:
    return TypeAdapter(kind).validator


@dataclass(slots=True, kw_only=True)
class WriteHeader(Header):
    slot: int
    slots: list[tuple[int, int]] = field(metadata={"key": "call"})
    """The slots of all the writes that were stored with it, as `[start, stop)` pairs."""
    path: str
    id: bytes | None = None
    """Shared by those writes, in a store that keeps all of them or none."""
    run: bytes | None = None
    """The same, in a store where the writes of two honest runs can interleave."""
    revision: int = 0
    """Grows when a special write is replaced. Only a worker with a witness seals one."""


class Layout(NamedTuple):
    """How a list or a dict is put together from segments."""

    head: bytes
    """msgpack's marker and count, which the pieces follow."""
    segments: list[tuple[bytes, str | None]]
    """Each one's digest, and its owning checkpoint, or None if it has a row of its own."""
    pieces: list[tuple[int, int, int]]
    """A position in `segments`, and a range of that segment's bytes."""


class DeltaDigest(NamedTuple):
    """Which writes a `DeltaChannel` is rebuilt from."""

    since: str
    """The oldest checkpoint whose writes count."""
    is_seeded: bool
    """Whether that checkpoint has a value of the channel, to start from."""
    digest: bytes


@dataclass(slots=True, kw_only=True)
class CheckpointHeader(Header):
    parent: str | None
    metadata: tuple[str, bytes]
    inline: list[str] = field(metadata={"key": "held"})
    """The channels whose values are in the body."""
    in_rows: list[str] = field(metadata={"key": "apart"})
    """The channels whose values have rows of their own."""
    required_writes: list[tuple[str, int]] = field(
        default_factory=list, metadata={"key": "counts_on"}
    )
    """The row ids and slots of the parent's writes that a `DeltaChannel` needs."""
    delta_digests: dict[str, DeltaDigest] = field(default_factory=dict, metadata={"key": "trails"})
    compact: dict[str, Layout] = field(default_factory=dict)
    """The channels whose values are in segments."""
    segments: dict[bytes, bytes] = field(default_factory=dict)
    """The segments that this checkpoint owns, by digest."""
    revision: int = 0
    """Grows when the checkpoint is stored again. Only a worker with a witness seals one."""
    copied: bool = False
    """It got its revision some time after it was made, so its id says nothing of when."""
    scope: list[tuple[str, str]] = field(default_factory=list)
    """The further config keys that the saver finds it by, with their values."""

    @property
    def format_version(self) -> int:
        # A reader of version 1 would ignore `compact`, and so silently lose those channels.
        return 2 if self.compact or self.segments else 1

    @property
    def channels(self) -> set[str]:
        """Those that have a value."""
        return {*self.inline, *self.in_rows, *self.compact}


@dataclass(slots=True, kw_only=True)
class CacheHeader(Header):
    expires: float | None
