"""Sealing and opening each kind of row, at its location."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sealpoint.errors import SealpointError, TamperError, UnsealedError
from sealpoint.keys.keyring import Key
from sealpoint.seal import gate, locations
from sealpoint.seal.headers import CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import H, Record, Sealer
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, record_in
from sealpoint.seal.writes import Write


@dataclass(slots=True)
class OpenedCheckpoint:
    """A checkpoint whose records are authenticated and still encoded: what the gate takes.

    A part that was accepted without a seal is there as it was stored, in place of a `Record`.
    """

    unverified: UnverifiedCheckpoint
    record: Record[CheckpointHeader] | None
    value_rows: Collection[str]
    values: dict[str, Any]
    """Those of the `value_rows` that were asked for."""
    writes: list[Write]
    tenants: set[str]

    @property
    def at(self) -> Address:
        return self.unverified.at

    @property
    def header(self) -> CheckpointHeader | None:
        return self.record.header if self.record else None

    @property
    def unverified_parent(self) -> str | None:
        return self.unverified.parent


@dataclass(frozen=True)
class Opener:
    """Authenticates rows. It refuses one without a seal, unless it was told to accept those."""

    sealer: Sealer
    accept_unsealed: bool = False

    def checkpoint(
        self, unverified: UnverifiedCheckpoint, only: Collection[str] | None = None
    ) -> OpenedCheckpoint:
        """Open a checkpoint with its writes, and the values of all channels or of `only` some."""
        record = self.checkpoint_record(unverified)
        rows = {name: name for name in unverified.values}
        if record is not None:
            rows = self.needed_rows(record.header, unverified)
        values = {
            name: self._value(unverified, name, channel)
            for name, channel in rows.items()
            if only is None or channel in only
        }
        writes = [self.write(unverified.at, *write) for write in unverified.writes]
        parts = (record, *values.values(), *(write.content for write in writes))
        tenants = {part.key.tenant for part in parts if type(part) is Record and part.key.tenant}
        return OpenedCheckpoint(unverified, record, rows, values, writes, tenants)

    def checkpoint_record(
        self, unverified: UnverifiedCheckpoint
    ) -> Record[CheckpointHeader] | None:
        """Open the checkpoint's own record, which authenticates all of its cleartext too."""
        if record_in(unverified.body) is None:
            self._check_accepts_unsealed()
            return None
        location = locations.of_checkpoint(
            *unverified.at, unverified.metadata, unverified.cleartext
        )
        return self.sealer.open(location, unverified.body.data, CheckpointHeader)

    def needed_rows(
        self, header: CheckpointHeader, unverified: UnverifiedCheckpoint
    ) -> dict[str, str]:
        """Return the value rows that a checkpoint needs and the store has, with their channels."""
        needed, stored = gate.needs_of(header, unverified.at.checkpoint_id), unverified.values
        for name in stored.keys() - needed.value_rows.keys():
            if record_in(stored[name]) is None and not self.accept_unsealed:
                raise planted_value().locate(channel=name)
        # A saver may mark a delta snapshot with `true`, which its row then replaces.
        return {
            name: channel
            for name, channel in needed.value_rows.items()
            if name in stored and stored[name] is not True
        }

    def _value(self, unverified: UnverifiedCheckpoint, name: str, channel: str) -> Any:
        thread_id, namespace, _ = unverified.at
        version = (unverified.cleartext or unverified.body)["channel_versions"].get(name)
        location = locations.of_value(thread_id, namespace, name, version)
        try:
            return self.record(location, unverified.values[name], Header) or unverified.values[name]
        except SealpointError as error:
            raise error.locate(channel=channel) from None

    def write(self, at: Address, row_id: str, channel: str, unverified: Any) -> Write:
        try:
            record = self.record(locations.of_write(*at, row_id, channel), unverified, WriteHeader)
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id, channel) from None
        return Write(row_id, channel, record.header if record else None, record or unverified)

    def record(
        self, location: locations.Location, unverified: Any, kind: type[H]
    ) -> Record[H] | None:
        """Open what a row holds. Return None if it has no seal, and that is accepted."""
        if (record := record_in(unverified)) is not None:
            return self.sealer.open(location, record, kind)
        self._check_accepts_unsealed()
        return None

    def _check_accepts_unsealed(self) -> None:
        if not self.accept_unsealed:
            raise UnsealedError


def planted_value() -> TamperError:
    return TamperError("A value was planted in the readable part of a sealed record")


@dataclass(frozen=True)
class RowSealer:
    """Seals the rows of one checkpoint, under one key."""

    sealer: Sealer
    key: Key
    at: Address
    compress: bool = False

    def checkpoint(
        self, header: CheckpointHeader, body: Encoded, metadata: Any, cleartext: Any
    ) -> Encoded:
        """Seal a checkpoint, bound to its cleartext `metadata` and its `cleartext` checkpoint."""
        return self._seal(locations.of_checkpoint(*self.at, metadata, cleartext), header, body)

    def value(self, name: str, version: object, header: Header, body: Encoded) -> Encoded:
        location = locations.of_value(self.at.thread_id, self.at.namespace, name, version)
        return self._seal(location, header, body)

    def write(self, row_id: str, channel: str, header: WriteHeader, body: Encoded) -> Encoded:
        return self._seal(locations.of_write(*self.at, row_id, channel), header, body)

    def _seal(self, location: locations.Location, header: Header, body: Encoded) -> Encoded:
        return self.sealer.seal(self.key, location, header, body, compress=self.compress)
