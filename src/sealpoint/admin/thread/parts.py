"""Splits a checkpoint into its fields and its encoded values, whichever way it was stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verified import CheckpointStatus
from sealpoint.backends import recoding
from sealpoint.backends.database import Busy, ValueRow
from sealpoint.codec.tags import SEALED
from sealpoint.seal.rows import Encoded

PENDING_SENDS = "pending_sends"
"""Before version 4, a checkpoint had its `Send`s in this field, and not in a channel."""


@dataclass
class Parts:
    fields: dict[str, Any]
    """All but the values and the pending sends, as plain data."""
    values: dict[str, Encoded]
    pending_sends: Encoded | None
    is_trusted: bool
    """Every record that it comes from was written under `trust_sealed`."""
    was_compressed: bool

    def take_in(self, opened: Opened) -> None:
        self.is_trusted &= bool(opened.record and opened.record.header.trusted)
        self.was_compressed |= bool(opened.record and opened.record.was_compressed)

    @property
    def is_old(self) -> bool:
        return self.fields.get("v") in (1, 2, 3)


class PartsReader:
    """Reads verified checkpoints. It caches each channel's last row, which the next may share."""

    def __init__(self, reader: RowReader) -> None:
        self._reader, self.finder = reader, ValueFinder(reader)
        self._recent: dict[str, tuple[ValueRow, Opened]] = {}

    def of(
        self,
        verified: CheckpointStatus,
        opened: Opened,
        wanted: Callable[[str], bool] = lambda channel: True,
        *,
        expand: bool = True,
    ) -> Parts:
        """Return a checkpoint's parts. Without `expand`, compact values are left out."""
        entries = recoding.entries(opened.body)
        inline, sends = entries.pop("channel_values", None), entries.pop(PENDING_SENDS, None)
        fields = {name: recoding.plain_data(value) for name, value in entries.items()}
        tables = fields.get("channel_versions"), fields.get("versions_seen", {})
        if type(tables[0]) is not dict or type(tables[1]) is not dict:
            raise not_a_checkpoint()
        if not all(type(seen) is dict for seen in tables[1].values()):
            raise not_a_checkpoint()
        values = {n: v for n, v in recoding.entries(inline).items() if wanted(n)} if inline else {}
        header = opened.record.header if opened.record else None
        parts = Parts(fields, values, sends, is_trusted=True, was_compressed=False)
        parts.take_in(opened)
        for row in verified.values:
            if wanted(row.channel) and not (header and row.channel not in header.in_rows):
                value = self._opened(row)
                values[row.channel] = value.body
                parts.take_in(value)
        if header and expand:
            for channel in filter(wanted, header.compact):
                values[channel] = self.finder.assembled(verified.row.at, header, channel)
        return parts

    def _opened(self, verified: ValueRow) -> Opened:
        last, opened = self._recent.get(verified.channel, (None, None))
        if opened is None or last != verified:
            if (row := self._reader.database.value(*verified[:4])) is None:
                raise changed_meanwhile()
            opened = self._reader.open(row, accept_unsealed=verified.tag != SEALED)
            self._recent[verified.channel] = verified, opened
        return opened


def reopened(reader: RowReader, verified: CheckpointStatus) -> Opened:
    """Read a checkpoint that has verified again. It may lack a seal only if it did then."""
    if (row := reader.database.checkpoint(verified.row.at)) is None:
        raise changed_meanwhile()
    return reader.open(row, accept_unsealed=verified.header is None)


def changed_meanwhile() -> Busy:
    """Return the error for a store without transactions that changed between two reads."""
    return Busy("Rows of a thread kept changing while it was read")
