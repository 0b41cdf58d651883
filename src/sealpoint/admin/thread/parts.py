"""A checkpoint taken apart into its fields and its encoded values, whichever way it was stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sealpoint.admin.thread.reading import Opened, RowReader, not_a_checkpoint
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verification import VerifiedCheckpoint
from sealpoint.backends import recoding
from sealpoint.backends.database import Busy, ValueRow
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
    """It remembers each channel's last row, which the next checkpoint is likely to share."""

    def __init__(self, reader: RowReader) -> None:
        self._reader, self.finder = reader, ValueFinder(reader)
        self._recent: dict[str, tuple[ValueRow, Opened]] = {}

    def of(
        self,
        verified: VerifiedCheckpoint,
        opened: Opened,
        wanted: Callable[[str], bool] = lambda channel: True,
        *,
        expand: bool = True,
    ) -> Parts:
        """Without `expand`, the compact channels are left out."""
        entries = recoding.entries(opened.body)
        held, sends = entries.pop("channel_values", None), entries.pop(PENDING_SENDS, None)
        fields = {name: recoding.plain_data(value) for name, value in entries.items()}
        tables = fields.get("channel_versions"), fields.get("versions_seen", {})
        if type(tables[0]) is not dict or type(tables[1]) is not dict:
            raise not_a_checkpoint()
        if not all(type(seen) is dict for seen in tables[1].values()):
            raise not_a_checkpoint()
        values = {n: v for n, v in recoding.entries(held).items() if wanted(n)} if held else {}
        header = opened.record.header if opened.record else None
        parts = Parts(fields, values, sends, is_trusted=True, was_compressed=False)
        parts.take_in(opened)
        self._add_rows(
            parts,
            [
                row
                for row in verified.values
                if wanted(row.channel) and (header is None or row.channel in header.in_rows)
            ],
        )
        for channel in filter(wanted, header.compact) if header and expand else ():
            assert header
            values[channel] = self.finder.assembled(verified.row.at, header, channel)
        return parts

    def _add_rows(self, parts: Parts, rows: Sequence[ValueRow]) -> None:
        for row in rows:
            last, opened = self._recent.get(row.channel, (None, None))
            if opened is None or last != row:
                if (found := self._reader.database.value(*row[:4])) is None:
                    raise changed_meanwhile()
                opened = self._reader.open(found)
                self._recent[row.channel] = row, opened
            parts.values[row.channel] = opened.body
            parts.take_in(opened)


def changed_meanwhile() -> Busy:
    """Only a store without transactions can change between two readings of a thread."""
    return Busy("Rows of a thread kept vanishing while it was read")
