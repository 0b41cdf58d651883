"""Turning a thread that has been judged sound into rows that stock LangGraph reads.

The changes come in an order that leaves the thread loadable after each, with `accept_unsealed`.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

from sealpoint.admin.changes import Change
from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.admin.thread.rereading import SecondPass
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verification import VerifiedThread, versions_and_values
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow, key_of
from sealpoint.backends.splicing import entries_of, map_of
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import SealpointError
from sealpoint.jsontext import load_plain
from sealpoint.seal import cleartext, segments
from sealpoint.seal import writes as calls
from sealpoint.seal.record import misshapen
from sealpoint.seal.rows import Encoded
from sealpoint.seal.writes import Write

_MARK = "unsealing"
"""A header key: this thread's unsealed rows are the work of an `unseal` that has not finished."""


class ThreadUnsealer:
    def __init__(
        self, reader: RowReader, thread_id: str, verified: VerifiedThread, rows: SecondPass
    ) -> None:
        self._reader, self._database = reader, reader.database
        self._thread_id, self._judged, self._rows = thread_id, verified, rows
        self._finder = ValueFinder(reader)
        self._expanded: set[tuple[Any, ...]] = set()
        self._writes = [write for at in verified.writes.values() for write in at.stored]
        self._made = {key_of(w.content) for at in verified.writes.values() for w in at.made}
        self._sealed = [each for each in verified.checkpoints.values() if each.header]

    @property
    def was_interrupted(self) -> bool:
        headers = [each.header for each in self._sealed] + [w.header for w in self._writes]
        return any(header and _MARK in (header.model_extra or ()) for header in headers)

    def changes(self) -> Iterator[Change]:
        for at, writes in self._judged.writes.items():
            if len({calls.split_row_id(each)[0] for each in writes.counted}) < len(writes.counted):
                problem = "Two branches count on different runs of a task, and stock keeps only one"
                raise SealpointError(problem).locate(checkpoint_id=at.checkpoint_id)
        attempts = [write for write in self._writes if _is_later_attempt(write.content)]
        if not self._database.has_transactions:
            yield from self._marked(attempts)
        # Last rows first: a call that lacks only those is not made, and any other gap is an alarm.
        for write in reversed(self._writes):
            row = write.content
            if write.header and key_of(row) not in self._made and not _is_later_attempt(row):
                yield Change(row, None)
        yield from self._plain_writes()
        yield from self._plain_checkpoints()
        for value, opened in self._rows.values():
            if opened:
                is_segment = opened.body.tag == segments.TAG
                yield Change(value, None if is_segment else ValueRow(*value[:4], *opened.body))
        yield from (Change(write.content, None) for write in reversed(attempts))

    def _marked(self, attempts: list[Write]) -> Iterator[Change]:
        """Mark the row that each stage takes last, so that a rerun knows the others for its own."""
        made = [w.content for w in self._writes if w.header and key_of(w.content) in self._made]
        rows = [
            *made[-1:],
            *(each.row for each in self._sealed[:1]),
            *(w.content for w in attempts[:1]),
        ]
        keys = set(map(key_of, rows))
        for row in self._database.rows(self._thread_id):
            if key_of(row) in keys:
                yield Change(row, self._resealed(row, self._reader.open(row), {_MARK: True}))

    def _resealed(self, row: Row, opened: Opened, update: dict[str, Any]) -> Row:
        record = opened.record
        assert record
        header = record.header.model_copy(update=update)
        return self._reader.sealed(row, opened, header, record.key, record.was_compressed)

    def _plain_writes(self) -> Iterator[Change]:
        for row, opened in self._rows.writes():
            if key_of(row) not in self._made:
                continue
            plain = WriteRow(*row[:7], *opened.body) if opened else row
            task_id, attempt = calls.split_row_id(str(row.task_id))
            if attempt:  # A copy, since a sealed checkpoint may yet count on it.
                yield Change(None, plain._replace(task_id=task_id))
            elif opened:
                yield Change(row, plain)

    def _plain_checkpoints(self) -> Iterator[Change]:
        """Newest first, since segments are mostly held by older checkpoints."""
        still_needed = Counter(host for each in self._sealed for host in each.hosts)
        postponed = []
        for row, opened in self._rows.checkpoints():
            if not (opened and (verified := self._judged.checkpoints.get(row.at))):
                continue
            opened = yield from self._whole(row, opened)
            if verified.hosts:
                still_needed.subtract(verified.hosts)
            if still_needed and still_needed[row.at] and opened.record:
                header = opened.record.header
                update = {"compact": {}, "inline": [*header.inline, *header.compact], _MARK: True}
                yield Change(row, self._resealed(row, opened, update))
                postponed.append(row.at)
            else:
                yield Change(row, self._plain_checkpoint(row, opened))
        for at in postponed:
            if found := self._database.checkpoint(at):
                yield Change(found, self._plain_checkpoint(found, self._reader.open(found)))

    def _whole(self, row: CheckpointRow, opened: Opened) -> Generator[Change, None, Opened]:
        """Returns the checkpoint with its compact values in its body, or else gives them rows."""
        if not (opened.record and (header := opened.record.header).compact):
            return opened
        if self._database.backend.layout.has_value_rows:
            versions = versions_and_values(self._reader.inert(opened.body))[0]
            for channel in header.compact:
                key = (row.thread_id, row.namespace, channel, str(versions.get(channel)))
                if key not in self._expanded:
                    self._expanded.add(key)
                    value = self._finder.assembled(row.at, header, channel)
                    yield Change(None, ValueRow(*key, *value))
            return opened
        checkpoint = entries_of(opened.body.data) or {}
        if (values := entries_of(checkpoint.get("channel_values", b""))) is None:
            raise misshapen()
        values |= {
            name: self._finder.assembled(row.at, header, name).data for name in header.compact
        }
        body = map_of(checkpoint | {"channel_values": map_of(values)})
        return opened._replace(body=Encoded("msgpack", body))

    def _plain_checkpoint(self, row: CheckpointRow, opened: Opened) -> CheckpointRow:
        tag, data = opened.body
        assert opened.stored and opened.record
        if tag == PLAIN_JSON and opened.stored.values:
            # The saver keeps `true` beside the row of a delta snapshot, for its `prune` to see.
            marked = opened.stored.values.keys() & opened.record.header.in_rows
            checkpoint = load_plain(data)
            checkpoint["channel_values"] |= dict.fromkeys(marked, True)
            data = cleartext.dump_plain(checkpoint)
        metadata = self._database.metadata_cell(opened.metadata)
        return CheckpointRow(*row[:4], tag, data, metadata)


def _is_later_attempt(row: WriteRow) -> bool:
    return calls.split_row_id(str(row.task_id))[1] > 0
