"""What `verify_thread` has found out about a thread's rows. It holds their headers, and no data."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from sealpoint.admin.thread.reading import versions_and_values
from sealpoint.backends.database import CheckpointRow, ValueRow
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, WriteSlot


@dataclass(slots=True)
class CheckpointStatus:
    """A checkpoint's row, whether it is valid, and what it needs."""

    row: CheckpointRow
    """Like every row that is kept here, it lacks its data."""
    header: CheckpointHeader | None = None
    """Its segments are left empty. None if it has no seal, or does not open."""
    has_opened: bool = False
    """Its own record is authentic, or has no seal and that is accepted."""
    has_unsealed_value: bool = False
    """It is sealed, and its cleartext has a value besides, which only `accept_unsealed` ignores."""
    tenants: Set[str] = frozenset()
    is_valid: bool = False
    """It authenticates, and so does all that it needs. See also `VerifiedThread.loads`."""
    has_valid_rows: bool = False
    """It would be valid, but for faults in the other checkpoints that it needs."""
    values: Sequence[ValueRow] = ()
    """The rows that it needs, of values and of segments."""
    segment_owners: Set[Address] = frozenset()
    """The other checkpoints that have its segments."""
    parent_writes: Sequence[WriteSlot] = ()
    """The writes at its parent that it requires."""
    replays: Sequence[str] = ()
    """The `DeltaChannel`s for which it needs its parent, with that one's writes."""

    @property
    def parent(self) -> Address | None:
        parent = self.header.parent if self.header else self.row.parent
        return self.row.at.at(parent) if parent and type(parent) is str else None

    @property
    def valued(self) -> Set[str]:
        """The channels that have a value. Without a seal, only those with a row of their own."""
        return self.header.channels if self.header else {each.channel for each in self.values}

    @property
    def needs(self) -> Set[Address]:
        """The checkpoints without which it cannot be loaded. They may need others in turn."""
        if self.replays and self.parent:
            return {self.parent, *self.segment_owners}
        return self.segment_owners


@dataclass(slots=True)
class VerifiedWrites:
    """The writes at one address, where there need not be a checkpoint."""

    stored: list[Write] = field(default_factory=list)
    """Each has its row as the content. One that does not open has no header."""
    complete: list[Write] = field(default_factory=list)
    """Those that count, in their order; after them, any that count only for a `DeltaChannel`."""
    failed: set[str] = field(default_factory=set)
    """The row ids that have a row which fails, or whose rows do not belong together."""
    required: set[str] = field(default_factory=set)
    """The row ids that a child requires."""
    tenants: dict[str, set[str]] = field(default_factory=dict)
    """By row id, those whose keys sealed its rows."""


@dataclass
class VerifiedThread:
    checkpoints: dict[Address, CheckpointStatus] = field(default_factory=dict)
    writes: dict[Address, VerifiedWrites] = field(default_factory=dict)
    values: dict[tuple[Any, ...], ValueRow] = field(default_factory=dict)
    """By `key_of`."""
    failed_values: set[tuple[Any, ...]] = field(default_factory=set)
    tenants: list[str] = field(default_factory=list)
    """Those whose keys sealed its rows. Only a race for a new id gives an honest thread two."""
    erased_keys: set[str] = field(default_factory=set)
    """The erased keys that its rows name."""

    def value_rows_named(self, row: CheckpointRow, checkpoint: Any) -> dict[str, ValueRow]:
        """Return the value rows that the saver would find by a checkpoint's table of versions."""
        versions = versions_and_values(checkpoint)[0]
        keys = {name: (*row[:2], name, str(version)) for name, version in versions.items()}
        return {name: found for name, key in keys.items() if (found := self.values.get(key))}

    @property
    def tenant(self) -> str | None:
        """That of the first tenant's key that sealed one of its rows."""
        return next(iter(self.tenants), None)

    def loads(self, at: Address) -> bool:
        """Return whether a checkpoint is valid, and its own writes are too."""
        writes = self.writes.get(at)
        return self.checkpoints[at].is_valid and not (writes and writes.failed)
