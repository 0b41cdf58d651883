"""A thread as `copy` carries it: opened, and in a form that does not depend on its database."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.commands.rewrite.sealing import check_fit_to_seal
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.reports import ScanReport, Unopened
from sealpoint.admin.thread.parts import Parts, PartsReader, changed_meanwhile
from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.admin.thread.verification import VerifiedThread
from sealpoint.backends import recoding
from sealpoint.backends.database import Row, WriteRow, key_of
from sealpoint.codec.tags import SEALED
from sealpoint.seal import writes as calls
from sealpoint.seal.headers import Layout
from sealpoint.seal.record import Record, digest
from sealpoint.seal.rows import Address, Encoded


class CopiedWrite(NamedTuple):
    row: WriteRow
    """It holds the encoded value."""
    record: Record[Any] | None


class CopiedCheckpoint(NamedTuple):
    at: Address
    parent: str | None
    parts: Parts
    metadata: Encoded
    record: Record[Any] | None
    shown: Any
    """The metadata that it leaves readable, if it is sealed."""


class Contents(NamedTuple):
    """A digest of each checkpoint and write, which is the same in any database."""

    checkpoints: set[bytes]
    writes: set[bytes]


@dataclass
class SourceThread:
    """Only what was verified is read: checkpoints, and the calls at them that were made."""

    reader: RowReader
    thread_id: str
    verified: VerifiedThread
    stays_sealed: bool
    scanner: Scanner | None = None
    """Holds each unsealed row to the checks of `seal`."""
    may_decrypt: bool = True
    has_strays: bool = False
    """It includes writes whose checkpoint is not stored."""
    unsealed_rows: set[tuple[Any, ...]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.parts = PartsReader(self.reader)
        self._sends: dict[Address, list[Encoded]] | None = None
        if self.scanner:
            self.scanner.report, self.scanner.has_suspicious_name = ScanReport(), False

    def calls(self) -> Iterator[list[CopiedWrite]]:
        """Each task's writes at one checkpoint."""
        made = {
            key_of(write.content)
            for at, writes in self.verified.writes.items()
            if self.has_strays or at in self.verified.checkpoints
            for write in writes.made
        }
        rows = (row for row in self.reader.database.writes(self.thread_id) if key_of(row) in made)
        found: set[tuple[Any, ...]] = set()
        for _, task in groupby(rows, key=lambda row: row[:4]):
            found.update(map(key_of, call := list(task)))
            yield list(map(self._write, call))
        if len(found) < len(made):
            raise changed_meanwhile()

    def _write(self, row: WriteRow) -> CopiedWrite:
        opened = self._opened(row)
        if opened.record:  # A saver's API does not tell these.
            row = row._replace(slot=opened.record.header.slot, task_path=opened.record.header.path)
        if not self.stays_sealed:
            row = row._replace(task_id=calls.split_row_id(row.task_id)[0])
        return CopiedWrite(row._replace(tag=opened.body.tag, data=opened.body.data), opened.record)

    def checkpoints(self) -> Iterator[CopiedCheckpoint]:
        """Those of each namespace from the oldest on."""
        database, verified = self.reader.database, self.verified.checkpoints
        used = {key_of(value) for each in verified.values() for value in each.values}
        for value in database.values(self.thread_id):
            if value.tag != SEALED and key_of(value) in used:
                self._opened(value)
        left = len(verified)
        for row in database.checkpoints(self.thread_id):
            if (each := verified.get(row.at)) is None:
                continue
            opened, left = self._opened(row), left - 1
            parts = self.parts.of(each, opened, expand=not self.stays_sealed)
            if parts.is_old:
                self._fold_sends(parts, None if opened.record else each.parent)
            shown = opened.stored.metadata if opened.stored and opened.record else {}
            yield CopiedCheckpoint(
                row.at, each.row.parent or None, parts, opened.metadata, opened.record, shown
            )
        if left:
            raise changed_meanwhile()

    def _opened(self, row: Row) -> Opened:
        opened = self.reader.open(row, accept_unsealed=True)
        if opened.record:
            return opened
        if "+" in row.tag and not self.may_decrypt:
            raise Unopened(
                "It is under LangGraph's EncryptedSerializer, and would be copied in the clear. "
                "Pass --keys to seal it, or --unseal"
            )
        if self.scanner:
            self.scanner.inspect(row, opened)
            check_fit_to_seal(self.scanner, "It")
        self.unsealed_rows.add(key_of(row))
        return opened

    def _fold_sends(self, parts: Parts, parent: Address | None) -> None:
        """Make them the channel value that LangGraph makes of them as it loads."""
        sends = parts.pending_sends
        if parent and self.reader.database.backend.layout.has_value_rows and self._sends_at(parent):
            sends = recoding.as_list(self._sends_at(parent))
        if sends and self.reader.inert(sends):
            versions = parts.fields["channel_versions"]
            parts.values[TASKS], versions[TASKS] = sends, max(versions.values(), default=1)

    def _sends_at(self, at: Address) -> list[Encoded]:
        if self._sends is None:
            self._sends = {}
            rows = [
                write.row for call in self.calls() for write in call if write.row.channel == TASKS
            ]
            for row in sorted(rows, key=lambda row: (row.task_path, row.task_id, row.slot)):
                self._sends.setdefault(row.at, []).append(Encoded(row.tag, row.data))
        return self._sends.get(at, [])

    def contents(self) -> Contents:
        checkpoints = set()
        for at, parent, parts, _, record, _ in self.checkpoints():
            values = [(name, sum_of_value(value)) for name, value in parts.values.items()]
            if record and self.stays_sealed:
                values += [(n, sum_of_layout(c)) for n, c in record.header.compact.items()]
            checkpoints.add(digest(repr([at, parent, sorted(values)]).encode()))
        writes = set()
        for call in self.calls():
            # A saver's API gives a task's special writes in no fixed place.
            for n, row in enumerate(sorted((row for row, _ in call), key=lambda row: row.slot)):
                place = repr([*row[:4], n, row.channel]).encode()
                writes.add(digest(place, sum_of_value(Encoded(row.tag, row.data))))
        return Contents(checkpoints, writes)


def sum_of_value(value: Encoded) -> bytes:
    return digest(recoding.as_msgpack(value) or value.data)


def sum_of_layout(layout: Layout) -> bytes:
    names = [name for name, _ in layout.segments]
    return digest(repr([layout.head, names, layout.pieces]).encode())
