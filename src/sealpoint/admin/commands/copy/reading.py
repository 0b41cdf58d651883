"""Reads a thread for `copy`, into a form that does not depend on its database."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.commands.rewrite.inspection import Inspector
from sealpoint.admin.reports import Unopened
from sealpoint.admin.thread.parts import Parts, PartsReader, changed_meanwhile
from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.admin.thread.verified import CheckpointStatus, VerifiedThread
from sealpoint.backends import recoding
from sealpoint.backends.database import CheckpointRow, Row, WriteRow, key_of
from sealpoint.codec.tags import SEALED
from sealpoint.seal.headers import Layout, WriteHeader
from sealpoint.seal.record import Record, digest
from sealpoint.seal.rows import Address, Encoded
from sealpoint.seal.writes import split_row_id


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
    cleartext_metadata: Any
    """The metadata that it leaves readable, if it is sealed."""


class Contents(NamedTuple):
    """A digest of each checkpoint and write, which is the same in any database."""

    checkpoints: set[bytes]
    writes: set[bytes]


@dataclass
class SourceThread:
    """Reads what was verified of a thread: its checkpoints, and the complete writes at them."""

    reader: RowReader
    thread_id: str
    verified: VerifiedThread
    stays_sealed: bool
    inspector: Inspector | None = None
    """Holds each unsealed row to the checks of `seal`."""
    may_decrypt: bool = True
    has_strays: bool = False
    """It includes writes whose checkpoint is not stored."""
    unsealed_rows: set[tuple[Any, ...]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.parts = PartsReader(self.reader)
        self._sends: dict[Address, list[Encoded]] | None = None
        if self.inspector:
            self.inspector.begin_thread(self.thread_id)

    def tasks(self) -> Iterator[list[CopiedWrite]]:
        """Yield each task's writes at one checkpoint."""
        complete = {
            key_of(write.content): write
            for at, writes in self.verified.writes.items()
            if self.has_strays or at in self.verified.checkpoints
            for write in writes.complete
        }
        stored = self.reader.database.writes(self.thread_id)
        rows = (row for row in stored if key_of(row) in complete)
        found: set[tuple[Any, ...]] = set()
        for _, group in groupby(rows, key=lambda row: row[:4]):
            task = list(group)
            found.update(map(key_of, task))
            yield [self._write(row, complete[key_of(row)].header) for row in task]
        if len(found) < len(complete):
            raise changed_meanwhile()

    def _write(self, row: WriteRow, verified: WriteHeader | None) -> CopiedWrite:
        opened = self._opened(row, was_sealed=verified is not None)
        if opened.record:
            if (header := opened.record.header) != verified:
                raise changed_meanwhile()
            # A saver's API does not tell these.
            row = row._replace(slot=header.slot, task_path=header.path)
        if not self.stays_sealed:
            row = row._replace(task_id=split_row_id(row.task_id)[0])
        return CopiedWrite(row._replace(tag=opened.body.tag, data=opened.body.data), opened.record)

    def checkpoints(self) -> Iterator[CopiedCheckpoint]:
        """Yield those of each namespace, from the oldest on."""
        self._inspect_unsealed_values()
        unread = len(self.verified.checkpoints)
        for row in self.reader.database.checkpoints(self.thread_id):
            if verified := self.verified.checkpoints.get(row.at):
                unread -= 1
                yield self._checkpoint(row, verified)
        if unread:
            raise changed_meanwhile()

    def _inspect_unsealed_values(self) -> None:
        checkpoints = self.verified.checkpoints.values()
        unsealed = {key_of(v) for each in checkpoints for v in each.values if v.tag != SEALED}
        for value in self.reader.database.values(self.thread_id) if unsealed else ():
            if key_of(value) in unsealed:
                self._opened(value, was_sealed=False)

    def _checkpoint(self, row: CheckpointRow, verified: CheckpointStatus) -> CopiedCheckpoint:
        opened = self._opened(row, was_sealed=verified.header is not None)
        record = opened.record
        if record and verified.header and record.header.revision != verified.header.revision:
            raise changed_meanwhile()
        parts = self.parts.of(verified, opened, expand=not self.stays_sealed)
        if parts.is_old:
            self._fold_sends(parts, None if record else verified.parent)
        readable = opened.stored.metadata if opened.stored and record else {}
        parent = verified.row.parent or None
        return CopiedCheckpoint(row.at, parent, parts, opened.metadata, record, readable)

    def _opened(self, row: Row, *, was_sealed: bool) -> Opened:
        """Open a row again. Without transactions, it may have been swapped since it verified."""
        opened = self.reader.open(row, accept_unsealed=not was_sealed)
        if opened.record:
            return opened
        if "+" in row.tag and not self.may_decrypt:
            raise Unopened(
                "It is under LangGraph's EncryptedSerializer, and would be copied in the clear. "
                "Pass --keys to seal it, or --unseal"
            )
        if self.inspector:
            self.inspector.check(row, opened)
        self.unsealed_rows.add(key_of(row))
        return opened

    def _fold_sends(self, parts: Parts, parent: Address | None) -> None:
        """Make pending sends the channel value that LangGraph makes of them as it loads."""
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
                write.row for task in self.tasks() for write in task if write.row.channel == TASKS
            ]
            for row in sorted(rows, key=lambda row: (row.task_path, row.task_id, row.slot)):
                self._sends.setdefault(row.at, []).append(Encoded(row.tag, row.data))
        return self._sends.get(at, [])

    def contents(self) -> Contents:
        checkpoints = set()
        for at, parent, parts, _, record, _ in self.checkpoints():
            values = [(name, digest_of_value(value)) for name, value in parts.values.items()]
            if record and self.stays_sealed:
                values += [(n, digest_of_layout(c)) for n, c in record.header.compact.items()]
            checkpoints.add(digest(repr([at, parent, sorted(values)]).encode()))
        writes = set()
        for task in self.tasks():
            # A saver's API gives a task's special writes in no fixed order.
            for n, row in enumerate(sorted((row for row, _ in task), key=lambda row: row.slot)):
                location = repr([*row[:4], n, row.channel]).encode()
                writes.add(digest(location, digest_of_value(Encoded(row.tag, row.data))))
        return Contents(checkpoints, writes)


def digest_of_value(value: Encoded) -> bytes:
    return digest(recoding.as_msgpack(value) or value.data)


def digest_of_layout(layout: Layout) -> bytes:
    names = [name for name, _ in layout.segments]
    return digest(repr([layout.head, names, layout.pieces]).encode())
