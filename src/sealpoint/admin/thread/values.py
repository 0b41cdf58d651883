"""Finding the channel values that are not in a checkpoint's body: in rows, or in segments."""

from sealpoint.admin.thread.reading import RowReader
from sealpoint.seal import segments
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, Encoded


class ValueFinder:
    """It remembers the segments of one value for each channel, which its neighbours share."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._recent: dict[str, dict[bytes, bytes | None]] = {}

    def in_row(self, at: Address, channel: str, version: object) -> Encoded | None:
        row = self._reader.database.value(at.thread_id, at.namespace, channel, str(version))
        return None if row is None else self._reader.open(row).body

    def assembled(self, at: Address, header: CheckpointHeader, channel: str) -> Encoded:
        """The value of a compact channel."""
        known, used = {**self._recent.get(channel, {}), **header.segments}, {}

        def find(name: bytes, host: str | None) -> bytes | None:
            used[name] = known.get(name) or self.segment(at, name, host)
            return used[name]

        data, _ = segments.assemble(header.compact[channel], find, self._reader.limits)
        self._recent[channel] = used
        return Encoded("msgpack", data)

    def segment(self, at: Address, name: bytes, host: str | None) -> bytes | None:
        """A `segments.Find` for the namespace of `at`."""
        if host is None:
            found = self.in_row(at, segments.row_name(name), segments.ROW_VERSION)
            return found.data if found else None
        row = self._reader.database.checkpoint(at.at(host))
        record = None if row is None else self._reader.open(row).record
        return record.header.segments.get(name) if record else None
