"""Turns a verified thread into rows that stock LangGraph reads.

The changes come in an order that leaves the thread loadable after each, with `accept_unsealed`.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from sealpoint.admin.changes import Change
from sealpoint.admin.thread.parts import changed_meanwhile
from sealpoint.admin.thread.reading import Opened, RowReader, versions_and_values
from sealpoint.admin.thread.rereading import SecondPass
from sealpoint.admin.thread.values import ValueFinder
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow, key_of
from sealpoint.backends.splicing import entries_of, map_of
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import SealpointError
from sealpoint.jsontext import load_plain
from sealpoint.seal import cleartext, segments
from sealpoint.seal.record import misshapen
from sealpoint.seal.rows import Encoded
from sealpoint.seal.writes import split_row_id


class ThreadUnsealer:
    def __init__(self, reader: RowReader, verified: VerifiedThread, rows: SecondPass) -> None:
        self._reader, self._database = reader, reader.database
        self._verified, self._rows = verified, rows
        self._finder = ValueFinder(reader)
        self._expanded: set[tuple[Any, ...]] = set()
        self._marked: dict[tuple[Any, ...], Row] = {}
        self._writes = [write for at in verified.writes.values() for write in at.stored]
        self._complete = {key_of(w.content) for at in verified.writes.values() for w in at.complete}
        self._sealed = [each for each in verified.checkpoints.values() if each.header]

    @property
    def was_interrupted(self) -> bool:
        headers = [each.header for each in self._sealed] + [w.header for w in self._writes]
        return any(header and header.unsealing for header in headers)

    def changes(self) -> Iterator[Change]:
        self._check_one_run_for_each_task()
        sealed_writes = [write.content for write in self._writes if write.header]
        attempts = [write.content for write in self._writes if _is_later_attempt(write.content)]
        if not self._database.backend.layout.has_value_rows:  # The others change at once.
            yield from self._marks(sealed_writes, attempts)
        # Last rows first: a task that lacks only those has not run, and any other gap is an alarm.
        for row in reversed(sealed_writes):
            if key_of(row) not in self._complete and not _is_later_attempt(row):
                yield Change(row, None)
        yield from self._plain_writes()
        yield from self._plain_checkpoints()
        yield from self._plain_values()
        yield from (Change(row, None) for row in reversed(attempts))

    def _check_one_run_for_each_task(self) -> None:
        for at, writes in self._verified.writes.items():
            if len({split_row_id(each)[0] for each in writes.required}) < len(writes.required):
                problem = "Two branches need different runs of a task, and stock keeps only one"
                raise SealpointError(problem).locate(checkpoint_id=at.checkpoint_id)

    def _marks(self, sealed_writes: list[WriteRow], attempts: list[WriteRow]) -> Iterator[Change]:
        """Mark the row that each stage takes last, so that a rerun knows the others for its own."""
        complete = [row for row in sealed_writes if key_of(row) in self._complete]
        last: list[Row] = [*complete[-1:], *(each.row for each in self._sealed[:1]), *attempts[:1]]
        for verified in dict.fromkeys(last):
            if (row := self._database.find(verified)) is None:
                raise changed_meanwhile()
            if row.tag == SEALED:
                marked = self._resealed(row, self._reader.open(row))
                self._marked[key_of(row)] = marked
                yield Change(row, marked, is_interim=True)

    def _as_stored(self, row: Row) -> Row:
        """Return what the store has by now in place of a row that was read."""
        return self._marked.get(key_of(row), row)

    def _resealed(self, row: Row, opened: Opened, **changes: Any) -> Row:
        """Return a row that is sealed again, marked as part of this `unseal`."""
        record = opened.record
        assert record
        header = replace(record.header, unsealing=True, **changes)
        return self._reader.sealed(row, opened, header, record.key, record.was_compressed)

    def _plain_writes(self) -> Iterator[Change]:
        for row, opened in self._rows.writes():
            if key_of(row) not in self._complete:
                continue
            plain = row
            if opened and opened.record:
                tag, data = opened.body
                plain = row._replace(task_path=opened.record.header.path, tag=tag, data=data)
            task_id, attempt = split_row_id(str(row.task_id))
            if attempt:  # A copy, since a sealed checkpoint may yet require it.
                yield Change(None, plain._replace(task_id=task_id))
            elif opened:
                yield Change(self._as_stored(row), plain)

    def _plain_checkpoints(self) -> Iterator[Change]:
        """Unseal the checkpoints from the newest on, since most segments are in older ones."""
        still_needed = Counter(owner for each in self._sealed for owner in each.segment_owners)
        postponed = []
        for row, opened in self._rows.checkpoints():
            if not (opened and (verified := self._verified.checkpoints.get(row.at))):
                continue
            opened = yield from self._whole(row, opened)
            still_needed.subtract(verified.segment_owners)
            plain = self._plain_checkpoint(row, opened)
            if still_needed[row.at] and opened.record:
                # It keeps its segments for an older checkpoint, and needs no other's any more.
                header = opened.record.header
                inline = [*header.inline, *header.compact]
                whole = self._resealed(row, opened, compact={}, inline=inline)
                yield Change(self._as_stored(row), whole, is_interim=True)
                postponed.append(Change(whole, plain))
            else:
                yield Change(self._as_stored(row), plain)
        yield from postponed

    def _plain_values(self) -> Iterator[Change]:
        for row, opened in self._rows.values():
            if opened and opened.body.tag == segments.TAG:
                yield Change(row, None)
            # A value may be compact in one checkpoint and a row in another. That row is done.
            elif opened and key_of(row) not in self._expanded:
                yield Change(row, ValueRow(*row[:4], *opened.body))

    def _whole(self, row: CheckpointRow, opened: Opened) -> Generator[Change, None, Opened]:
        """Return the checkpoint with its compact values in its body, or yield rows for them."""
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
        metadata = self._database.metadata_column(opened.metadata)
        return CheckpointRow(*row[:4], tag, data, metadata)


def _is_later_attempt(row: WriteRow) -> bool:
    return split_row_id(str(row.task_id))[1] > 0
