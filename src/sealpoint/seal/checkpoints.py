"""Sealing and opening each kind of row, in its place."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sealpoint.errors import SealpointError, UnsealedError
from sealpoint.keys.keyring import Key
from sealpoint.seal import links, locations
from sealpoint.seal.headers import CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import H, Record, Sealer
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, record_in
from sealpoint.seal.writes import Write


@dataclass(slots=True)
class OpenedCheckpoint:
    """A stored checkpoint that has been authenticated, and is still encoded.

    A part that was accepted without a seal is its cell, as stored, in place of a `Record`.
    """

    stored: UnverifiedCheckpoint
    record: Record[CheckpointHeader] | None
    values: dict[str, Any]
    writes: list[Write]
    """All that are stored, each with its record or cell as the content. See `calls.settle`."""


@dataclass(frozen=True)
class Opener:
    sealer: Sealer
    accept_unsealed: bool = False

    def checkpoint(
        self, stored: UnverifiedCheckpoint, only: Collection[str] | None = None
    ) -> OpenedCheckpoint:
        """With `only`, other channels' values are checked to be there, and not opened."""
        record = self.head(stored)
        names = self.check_rows(record.header, stored) if record else {n: n for n in stored.values}
        values = {
            name: self._value(stored, name, channel)
            for name, channel in names.items()
            if only is None or channel in only
        }
        writes = [self.write(stored.at, *write) for write in stored.writes]
        return OpenedCheckpoint(stored, record, values, writes)

    def check_rows(self, header: CheckpointHeader, stored: UnverifiedCheckpoint) -> dict[str, str]:
        """The channel of each value row that a checkpoint needs, all of which have to be there."""
        names = dict(links.needed_rows(header))
        # A saver may mark a delta snapshot with `true`, which its row then replaces.
        links.check_rows(header, {n for n, v in stored.values.items() if v is not True})
        for name in stored.values.keys() - names.keys() if not self.accept_unsealed else ():
            if record_in(stored.values[name]) is None:
                raise links.planted_value().locate(channel=name)
        return names

    def head(self, stored: UnverifiedCheckpoint) -> Record[CheckpointHeader] | None:
        """The checkpoint's own record alone."""
        if record_in(stored.body) is None:
            self._check_accepted()
            return None
        place = locations.of_checkpoint(*stored.at, stored.metadata, stored.cleartext)
        return self.sealer.open(place, stored.body.data, CheckpointHeader)

    def _value(self, stored: UnverifiedCheckpoint, name: str, channel: str) -> Any:
        cell, (thread_id, namespace, _) = stored.values[name], stored.at
        version = (stored.cleartext or stored.body)["channel_versions"].get(name)
        try:
            place = locations.of_value(thread_id, namespace, name, version)
            return self.cell(place, cell, Header) or cell
        except SealpointError as error:
            raise error.locate(channel=channel) from None

    def write(self, at: Address, row_id: str, channel: str, cell: Any) -> Write:
        try:
            record = self.cell(locations.of_write(*at, row_id, channel), cell, WriteHeader)
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id, channel) from None
        return Write(row_id, channel, record.header if record else None, record or cell)

    def cell(self, place: locations.Location, cell: Any, kind: type[H]) -> Record[H] | None:
        """The record in a cell; None if it has no seal, and that is accepted."""
        if (record := record_in(cell)) is not None:
            return self.sealer.open(place, record, kind)
        self._check_accepted()
        return None

    def _check_accepted(self) -> None:
        if not self.accept_unsealed:
            raise UnsealedError


@dataclass(frozen=True)
class RowSealer:
    """Seals the rows of one checkpoint, under one key."""

    sealer: Sealer
    key: Key
    at: Address
    compress: bool = False

    def checkpoint(
        self, header: CheckpointHeader, body: Encoded, shown: Any, outline: Any
    ) -> Encoded:
        return self._seal(locations.of_checkpoint(*self.at, shown, outline), header, body)

    def value(self, name: str, version: object, header: Header, body: Encoded) -> Encoded:
        place = locations.of_value(self.at.thread_id, self.at.namespace, name, version)
        return self._seal(place, header, body)

    def write(self, row_id: str, channel: str, header: WriteHeader, body: Encoded) -> Encoded:
        return self._seal(locations.of_write(*self.at, row_id, channel), header, body)

    def _seal(self, place: locations.Location, header: Header, body: Encoded) -> Encoded:
        return self.sealer.seal(self.key, place, header, body, compress=self.compress)
