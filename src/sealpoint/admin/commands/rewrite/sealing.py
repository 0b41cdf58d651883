"""Works out the header of each unsealed row of a thread, and seals it."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.changes import Change
from sealpoint.admin.commands.rewrite.inspection import Inspector
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import (
    Opened,
    RowReader,
    claimed_record,
    not_a_checkpoint,
    versions_and_values,
)
from sealpoint.backends.base import Backend
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow
from sealpoint.backends.splicing import entries_of
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import CorruptDataError, SealpointError, TamperError
from sealpoint.jsontext import load_plain
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, deltas
from sealpoint.seal.headers import CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import digest
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write, WriteSlot, complete_writes, write_headers, write_order


class _Channels(NamedTuple):
    versioned: Collection[str]
    inline: list[str]
    in_rows: list[str]


@dataclass
class ThreadSealer:
    reader: RowReader
    inspector: Inspector
    searchable: Collection[str] = ()
    compress: bool = False
    dry_run: bool = False

    def changes(self, thread_id: str) -> Iterator[Change]:
        """Yield a thread's rows, sealed. Writes come before the checkpoints that require them."""
        self.inspector.begin_thread(thread_id)
        return _PlainThread(self, thread_id).changes()


class _PlainThread:
    def __init__(self, options: ThreadSealer, thread_id: str) -> None:
        self._options, self._thread_id = options, thread_id
        self._reader, self._database = options.reader, options.reader.database
        self._has_value_rows = self._database.backend.layout.has_value_rows
        self._values: dict[tuple[str, str, str], bytes | None] = {}
        """The rows that there are, with the digest of each text that this has moved into one."""
        self._writes: dict[Address, list[Write]] = defaultdict(list)
        """Only a `Send` has content."""

    @cached_property
    def _key(self) -> Key:
        return tenants.sealing_key(
            self._reader, self._thread_id, accept_unsealed=True, dry_run=self._options.dry_run
        )

    def changes(self) -> Iterator[Change]:
        for value in self._database.values(self._thread_id):
            self._values[value.namespace, value.channel, value.version] = None
            if value.tag != SEALED:
                yield self._sealed(value, self._inspected(value), Header())
        for _, task in groupby(self._database.writes(self._thread_id), key=lambda row: row[:4]):
            yield from self._task(list(task))
        for row in self._database.checkpoints(self._thread_id):
            if claimed_record(self._database, row) is None:
                yield from self._checkpoint(row)

    def _inspected(self, row: Row) -> Opened:
        opened = self._reader.open(row, accept_unsealed=True)
        self._options.inspector.check(row, opened)
        return opened

    def _sealed(self, row: Row, opened: Opened, header: Header) -> Change:
        new = self._reader.sealed(row, opened, header, self._key, self._options.compress)
        return Change(row if row.tag else None, new)

    def _task(self, rows: list[WriteRow]) -> Iterator[Change]:
        sealed: dict[int, WriteHeader] = {}
        for row in rows:
            if row.tag == SEALED:
                with suppress(TamperError):  # `verify` reports it, and it is left as it is.
                    if record := self._reader.open(row).record:
                        sealed[row.slot] = record.header
        headers = task_headers(rows, sealed, self._database.backend)
        writes = self._writes[rows[0].at]
        for row, header in zip(rows, headers, strict=True):
            send = None
            if row.tag != SEALED:
                opened = self._inspected(row)
                send = opened.body if row.channel == TASKS and self._has_value_rows else None
                yield self._sealed(row, opened, header)
            writes.append(Write(row.task_id, row.channel, header, send))

    def _checkpoint(self, row: CheckpointRow) -> Iterator[Change]:
        opened = self._inspected(row)
        metadata = self._reader.mapping(opened.metadata)
        readable = cleartext.cleartext_metadata(metadata, self._options.searchable)
        stored = UnverifiedCheckpoint(row.at, row.parent, opened.body, readable)
        if self._has_value_rows:
            channels = yield from self._with_value_rows(row, stored)
        else:
            channels = self._channels_in(opened.body)
        valued = {*channels.inline, *channels.in_rows}
        replayed = deltas.replayed(metadata, channels.versioned, valued)
        header = CheckpointHeader(
            parent=row.parent or None,
            metadata=opened.metadata,
            inline=channels.inline,
            in_rows=channels.in_rows,
            required_writes=self._required_writes(row, replayed) if replayed else [],
        )
        yield self._sealed(row, Opened(stored.body, None, stored), header)

    def _channels_in(self, body: Encoded) -> _Channels:
        """Return the channels of a checkpoint that has all its values inline."""
        try:
            versions, inline = _channel_names(body) or versions_and_values(self._reader.inert(body))
        except SealpointError:  # Only `force` lets such a row get this far.
            return _Channels((), [], [])
        return _Channels(versions, [name for name in inline if type(name) is str], [])

    def _with_value_rows(
        self, row: CheckpointRow, stored: UnverifiedCheckpoint
    ) -> Generator[Change, None, _Channels]:
        """Lay `stored` out as a sealed checkpoint, and yield the value rows that it gains."""
        checkpoint = load_plain(stored.body.data)
        versions, values = versions_and_values(checkpoint)
        if not {"v", "id"} <= checkpoint.keys():
            raise not_a_checkpoint()
        if checkpoint["v"] in (1, 2, 3):
            yield from self._folded_sends(row, versions)
        in_rows = yield from self._rows_for(row, versions, values)
        inline = {name: value for name, value in values.items() if name not in in_rows}
        body = cleartext.dump_plain(checkpoint | {"channel_values": inline})
        stored.body = Encoded(PLAIN_JSON, body)
        row_versions = {name: versions[name] for name in in_rows}
        stored.cleartext = cleartext.cleartext_checkpoint_of(checkpoint, row_versions)
        # The saver keeps `true` beside the row of a delta snapshot, for its `prune` to see.
        stored.values = {name: True for name in in_rows if values.get(name) is True}
        return _Channels(versions, list(inline), in_rows)

    def _required_writes(self, row: CheckpointRow, replayed: list[str]) -> list[WriteSlot]:
        writes = self._writes.get(row.at.at(row.parent), [])
        complete = complete_writes(writes, in_order=self._database.backend.writes_in_order).writes
        return [(w.row_id, w.header.slot) for w in complete if w.header and w.channel in replayed]

    def _rows_for(
        self, row: CheckpointRow, versions: dict[str, Any], inline: dict[str, Any]
    ) -> Generator[Change, None, list[str]]:
        """Return the channels that have rows. Text that is too long to be inline gets one."""
        in_rows = []
        for name, version in versions.items():
            key, value = (row.namespace, name, str(version)), inline.get(name)
            if type(value) is str and not cleartext.can_be_inline(value):
                text = Encoded("msgpack", ormsgpack.packb(value))
                if key not in self._values:
                    yield self._new_value(key, text)
                    self._values[key] = digest(text.data)
                elif self._values[key] not in (None, digest(text.data)):
                    continue  # Another branch of the thread has other text at the same version.
            elif self._values.get(key):
                continue
            if key in self._values:
                in_rows.append(name)
        return in_rows

    def _folded_sends(self, row: CheckpointRow, versions: dict[str, Any]) -> Iterator[Change]:
        """Yield a value row with an old checkpoint's pending sends.

        The saver builds those from the parent's writes as it loads, which it cannot once they
        are sealed.
        """
        writes = sorted(self._writes.get(row.at.at(row.parent), ()), key=write_order)
        if not (sends := [write.content for write in writes if write.content]):
            return
        tags = {send.tag for send in sends}
        if tags == {"msgpack"}:
            data = b"\xdd" + len(sends).to_bytes(4) + b"".join(send.data for send in sends)
        elif tags == {"json"}:
            data = b"[" + b",".join(send.data for send in sends) + b"]"
        else:
            raise CorruptDataError("A checkpoint's pending sends are in several formats")
        version = max(map(str, versions.values()), default=f"{1:032}.0")
        while (row.namespace, TASKS, version) in self._values:
            version += "0"
        versions[TASKS] = version
        yield self._new_value((row.namespace, TASKS, version), Encoded(tags.pop(), data))

    def _new_value(self, key: tuple[str, str, str], body: Encoded) -> Change:
        self._values[key] = None
        row = ValueRow(self._thread_id, *key, None, None)
        return self._sealed(row, Opened(body, None), Header())


def _channel_names(body: Encoded) -> tuple[Collection[Any], Collection[Any]] | None:
    """Return the channels that have a version and those that have a value, and decode neither.

    It is None for anything but the msgpack that LangGraph writes today.
    """
    fields = entries_of(body.data) if body.tag == "msgpack" else None
    if fields is None:
        return None
    versions = entries_of(fields.get("channel_versions", b""))
    values = entries_of(fields.get("channel_values", b""))
    return None if versions is None or values is None else (versions, values)


def task_headers(
    rows: list[WriteRow], sealed: dict[int, WriteHeader], backend: Backend
) -> Iterator[WriteHeader]:
    """Yield a header for each of a task's rows, as if one `put_writes` had stored them all.

    A row joins a sealed sibling that names its slot, as after an interrupted `seal`.
    """
    if any(type(row.slot) is not int or type(row.task_path) is not str for row in rows):
        raise CorruptDataError("A stored write's index or path is damaged")
    slots, is_atomic = [row.slot for row in rows], backend.atomic_writes
    fresh = write_headers(slots, rows[0].task_path, is_atomic=is_atomic)
    siblings = {tuple(header.slots): header for _, header in sorted(sealed.items())}
    for row, header in zip(rows, fresh, strict=True):
        for ranges, sibling in siblings.items():
            if any(start <= row.slot < stop for start, stop in ranges):
                header.slots, header.id, header.run = sibling.slots, sibling.id, sibling.run
        header.path = row.task_path
        yield sealed.get(row.slot, header)
