"""What a record says about itself, inside the seal."""

from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Header(BaseModel):
    """The header of a channel value, and the base of the others.

    Keys that a later release has added are ignored, and kept when the record is resealed.
    """

    model_config = ConfigDict(extra="allow", defer_build=True, validate_by_name=True)

    trusted: bool = False
    """The application wrote it under `trust_sealed`, while enforcing."""

    _ALWAYS_STORED: ClassVar[frozenset[str]] = frozenset()
    _STORED_NAMES: ClassVar[dict[str, str]] = {}

    @property
    def format_version(self) -> int:
        return 1

    def stored(self, tag: str) -> dict[str, Any]:
        """Return the map that is sealed. It leaves out optional keys that are empty."""
        fields, always, names = {"tag": tag}, self._ALWAYS_STORED, self._STORED_NAMES
        for name, value in self.__dict__.items():
            if value or name in always:
                fields[names.get(name, name)] = value
        return fields | self.__pydantic_extra__ if self.__pydantic_extra__ else fields

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        cls._ALWAYS_STORED = frozenset(n for n, f in cls.model_fields.items() if f.is_required())
        cls._STORED_NAMES = {
            n: str(f.validation_alias) for n, f in cls.model_fields.items() if f.validation_alias
        }


class WriteHeader(Header):
    slot: int
    slots: list[tuple[int, int]] = Field(validation_alias="call")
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


class CheckpointHeader(Header):
    parent: str | None
    metadata: tuple[str, bytes]
    inline: list[str] = Field(validation_alias="held")
    """The channels whose values are in the body."""
    in_rows: list[str] = Field(validation_alias="apart")
    """The channels whose values have rows of their own."""
    required_writes: list[tuple[str, int]] = Field(
        default_factory=list, validation_alias="counts_on"
    )
    """The row ids and slots of the parent's writes that a `DeltaChannel` needs."""
    delta_digests: dict[str, DeltaDigest] = Field(default_factory=dict, validation_alias="trails")
    compact: dict[str, Layout] = Field(default_factory=dict)
    """The channels whose values are in segments."""
    segments: dict[bytes, bytes] = Field(default_factory=dict)
    """The segments that this checkpoint owns, by digest."""
    revision: int = 0
    """Grows when the checkpoint is stored again. Only a worker with a witness seals one."""
    scope: list[tuple[str, str]] = Field(default_factory=list)
    """The further config keys that the saver finds it by, with their values."""

    @property
    def format_version(self) -> int:
        # A reader of version 1 would ignore `compact`, and so silently lose those channels.
        return 2 if self.compact or self.segments else 1

    @property
    def channels(self) -> set[str]:
        """Those that have a value."""
        return {*self.inline, *self.in_rows, *self.compact}


class CacheHeader(Header):
    expires: float | None
