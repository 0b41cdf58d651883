"""Finds the channel values that are not in a checkpoint's body: in rows, or in segments."""

from sealpoint.admin.thread.reading import RowReader
from sealpoint.seal import segments
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, Encoded


class ValueFinder:
    """Finds values. It caches the segments of each channel's last one, which the next shares."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._recent: dict[str, dict[bytes, bytes | None]] = {}

    def in_row(
        self, at: Address, channel: str, version: object, *, accept_unsealed: bool = False
    ) -> Encoded | None:
        """Return the value that has a row of its own, or None if there is no such row."""
        row = self._reader.database.value(at.thread_id, at.namespace, channel, str(version))
        if row is None:
            return None
        return self._reader.open(row, accept_unsealed=accept_unsealed).body

    def assembled(self, at: Address, header: CheckpointHeader, channel: str) -> Encoded:
        """Return the value of a compact channel."""
        known, used = {**self._recent.get(channel, {}), **header.segments}, {}

        def find(name: bytes, owner: str | None) -> bytes | None:
            used[name] = known.get(name) or self.segment(at, name, owner)
            return used[name]

        data, _ = segments.assemble(header.compact[channel], find, self._reader.limits)
        self._recent[channel] = used
        return Encoded("msgpack", data)

    def segment(self, at: Address, name: bytes, owner: str | None) -> bytes | None:
        """Return a segment in the namespace of `at`, from its owning checkpoint or its own row."""
        if owner is None:
            found = self.in_row(
                at, segments.row_name(name), segments.ROW_VERSION, accept_unsealed=False
            )
            return found.data if found else None
        row = self._reader.database.checkpoint(at.at(owner))
        record = None if row is None else self._reader.open(row).record
        return record.header.segments.get(name) if record else None
