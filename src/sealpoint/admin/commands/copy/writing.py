"""Lays a thread out as the target stores it: with value rows or without, and sealed or not."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sealpoint.admin.commands.copy.reading import (
    CopiedCheckpoint,
    CopiedWrite,
    SourceThread,
    digest_of_layout,
    digest_of_value,
)
from sealpoint.admin.commands.copy.versions import Versions
from sealpoint.admin.commands.rewrite.sealing import task_headers
from sealpoint.backends import recoding
from sealpoint.backends.database import Database, NewCheckpoint, WriteRow
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import EncodeError, LimitError
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, deltas, segments
from sealpoint.seal.checkpoints import RowSealer
from sealpoint.seal.gate import needs_of
from sealpoint.seal.headers import CheckpointHeader, Header, Layout
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout


@dataclass
class Sealing:
    key: Key
    searchable: Collection[str]
    compress: bool


class TargetThread:
    def __init__(self, source: SourceThread, target: Database, sealing: Sealing | None) -> None:
        self._source, self._target, self._sealing = source, target, sealing
        self._backend = target.backend
        self._begin("")

    def _begin(self, namespace: str) -> None:
        self._namespace, self._versions = namespace, Versions(self._target.version_type)
        self._rows: dict[tuple[str, Any, object], Any] = {}
        """The version of each value's row."""
        self._owners: dict[bytes, str | None] = {}
        """The owning checkpoint of each segment, or None if it has a row."""

    def tasks(self) -> Iterator[list[WriteRow]]:
        for task in self._source.tasks():
            rows = self._sealed_task(task) if self._sealing else [row for row, _ in task]
            for row in rows:
                self._check_size(row.data)
            yield rows

    def _sealed_task(self, task: list[CopiedWrite]) -> list[WriteRow]:
        sealed = {row.slot: record.header for row, record in task if record}
        headers = task_headers([row for row, _ in task], sealed, self._backend)
        rows = []
        for (row, record), header in zip(task, headers, strict=True):
            sealer = self._sealer(row.at, record, bool(record and record.was_compressed))
            tag, data = sealer.write(row.task_id, row.channel, header, Encoded(row.tag, row.data))
            rows.append(row._replace(tag=tag, data=data))
        return rows

    def _sealer(self, at: Address, record: Record[Any] | None, was_compressed: bool) -> RowSealer:
        assert self._sealing
        key = self._sealing.key
        if record and record.key.tenant not in (None, key.tenant):
            key = record.key  # Another tenant's record is not handed over to this one.
        compress = self._sealing.compress or was_compressed
        return RowSealer(self._source.reader.opener.sealer, key, at, compress)

    def checkpoints(self) -> Iterator[NewCheckpoint]:
        for copied in self._source.checkpoints():
            if copied.at.namespace != self._namespace:
                self._begin(copied.at.namespace)
            new = self._laid_out(copied)
            self._check_size(new.stored.body.data)
            yield new

    def _laid_out(self, copied: CopiedCheckpoint) -> NewCheckpoint:
        parts, has_rows = copied.parts, self._backend.layout.has_value_rows
        inline, in_rows = self._inline_and_in_rows(copied) if has_rows else (parts.values, {})
        compact = copied.record.header.compact if copied.record and self._sealing else {}
        contents: dict[str, object] = {n: digest_of_layout(layout) for n, layout in compact.items()}
        contents |= {n: (digest_of_value(v), parts.is_trusted) for n, v in in_rows.items()}
        fields = self._versions.respelled(parts.fields, contents if has_rows else None)
        stored = UnverifiedCheckpoint(copied.at, copied.parent, None, copied.metadata)
        new = NewCheckpoint(stored, {}, [])
        for name, value in in_rows.items():
            version = fields["channel_versions"][name]
            if (row := (name, version, contents[name])) not in self._rows:
                self._rows[row] = self._backend.row_version(version) if self._sealing else version
                new.fresh[name] = self._rows[row]
            stored.values[name] = recoding.as_row(value)
        new.snapshots.extend(name for name in in_rows if recoding.is_delta_snapshot(in_rows[name]))
        if self._backend.json_checkpoint:
            values = {name: recoding.plain_data(value) for name, value in inline.items()}
            stored.body = Encoded(PLAIN_JSON, _json({"channel_values": values, **fields}))
        else:
            stored.body = recoding.whole_checkpoint(fields, inline)
        if self._sealing:
            versions = fields["channel_versions"]
            rows = {name: self._rows[name, versions[name], contents[name]] for name in in_rows}
            self._seal(copied, new, fields, list(inline), rows)
        return new

    def _inline_and_in_rows(
        self, copied: CopiedCheckpoint
    ) -> tuple[dict[str, Encoded], dict[str, Encoded]]:
        """Return the values that stay in the checkpoint, and those that get rows."""
        inline, in_rows = {}, {}
        can_stay = cleartext.can_be_inline if self._sealing else cleartext.survives_json
        for name, value in copied.parts.values.items():
            if can_stay(recoding.scalar(value)):
                inline[name] = value
            elif name in copied.parts.fields["channel_versions"]:
                in_rows[name] = value
            elif as_json := recoding.as_json(value):
                inline[name] = as_json
            else:
                problem = "A channel has a value and no version, which the target cannot store"
                raise EncodeError(problem).locate(channel=name)
        return inline, in_rows

    def _seal(
        self,
        copied: CopiedCheckpoint,
        new: NewCheckpoint,
        fields: dict[str, Any],
        inline: list[str],
        rows: dict[str, Any],
    ) -> None:
        assert self._sealing
        stored, parts, record = new.stored, copied.parts, copied.record
        sealer = self._sealer(copied.at, record, parts.was_compressed)
        metadata = self._source.reader.mapping(copied.metadata)
        header = record.header if record else self._first_header(copied, metadata)
        trusted = parts.is_trusted
        header = replace(header, inline=inline, in_rows=list(rows), trusted=trusted, segments={})
        value_header = Header(trusted=trusted)
        for name, version in rows.items():
            if name in new.fresh or self._backend.layout is ValueLayout.UNKNOWN:
                stored.values[name] = sealer.value(name, version, value_header, stored.values[name])
            else:
                del stored.values[name]
        for digest, segment in self._new_segments(copied.at, header).items():
            if self._backend.layout is ValueLayout.ROWS:
                row, body = segments.row_name(digest), Encoded(segments.TAG, segment)
                stored.values[row] = sealer.value(row, segments.ROW_VERSION, value_header, body)
                new.fresh[row] = segments.ROW_VERSION
            else:
                header.segments[digest] = segment
        header.compact = {name: self._moved(layout) for name, layout in header.compact.items()}
        if self._backend.layout.has_value_rows:
            needed = needs_of(header, copied.at.checkpoint_id).value_rows
            versions = {name: rows.get(name, segments.ROW_VERSION) for name in needed}
            stored.cleartext = self._backend.cleartext_checkpoint_of(fields, versions)
        stored.metadata = (
            cleartext.cleartext_metadata(metadata, self._sealing.searchable)
            | copied.cleartext_metadata
        )
        stored.body = sealer.checkpoint(header, stored.body, stored.metadata, stored.cleartext)

    def _first_header(self, copied: CopiedCheckpoint, metadata: Any) -> CheckpointHeader:
        """Return the header of a checkpoint that had no seal."""
        parts = copied.parts
        replayed = deltas.replayed(metadata, parts.fields["channel_versions"], parts.values)
        writes = self._source.verified.writes.get(copied.at.at(copied.parent))
        return CheckpointHeader(
            parent=copied.parent,
            metadata=copied.metadata,
            inline=[],
            in_rows=[],
            required_writes=[
                (write.row_id, write.header.slot if write.header else write.content.slot)
                for write in (writes.complete if writes else ())
                if write.channel in replayed
            ],
        )

    def _new_segments(self, at: Address, header: CheckpointHeader) -> dict[bytes, bytes]:
        """Return the segments that this checkpoint is the first to use, and so stores."""
        found = {}
        for layout in header.compact.values():
            for name, owner in layout.segments:
                if name not in self._owners:
                    segment = self._source.parts.finder.segment(at, name, owner)
                    found[name] = segments.checked_segment(name, segment)
                    self._owners[name] = (
                        None if self._backend.layout is ValueLayout.ROWS else at.checkpoint_id
                    )
        return found

    def _moved(self, layout: Layout) -> Layout:
        return layout._replace(segments=[(name, self._owners[name]) for name, _ in layout.segments])

    def _check_size(self, data: bytes) -> None:
        if (largest := self._backend.largest_record) and len(data) > largest:
            raise LimitError(f"A record is over the {largest:,} bytes that the target takes")


def _json(document: dict[str, Any]) -> bytes:
    try:
        return cleartext.dump_plain(document)
    except (TypeError, ValueError):
        raise EncodeError("A checkpoint has a field that JSON cannot hold") from None
