"""Turning one thread's rows into sealed ones, resealed ones or plain ones, as bytes."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from langgraph.checkpoint.serde.types import TASKS

from sealpoint.codec.tags import SEALED
from sealpoint.errors import CorruptDataError
from sealpoint.seal import layout, places
from sealpoint.seal.sealer import Contents, Sealer
from sealpoint.stores.reading import Opened, RowReader, metadata_of, place_of, sealed_record
from sealpoint.stores.rows import CheckpointRow, Row, Store, ValueRow, WriteRow
from sealpoint.stores.scan import Scanner
from sealpoint.stores.verify import task_of


def sealed(
    row: Row, contents: Contents, sealer: Sealer, searchable: Collection[str], compress: bool
) -> Row:
    """A row with these contents sealed in it."""
    if not isinstance(row, CheckpointRow):
        record = sealer.seal(place_of(row), contents, compress=compress)
        return replace(row, tag=SEALED, data=record)
    shown = layout.shown_metadata(_object(contents.facts["metadata"][1]), searchable)
    outline = inline = None
    if contents.tag == layout.PLAIN_JSON:
        outline = layout.outline_of(_object(contents.data))
        inline = _snapshot_marks(row, contents)
    at = row.thread_id, row.namespace, row.checkpoint_id
    record = sealer.seal(places.of_checkpoint(*at, shown, outline), contents, compress=compress)
    row = replace(row, metadata=layout.dump_plain(shown))
    if outline is None:
        return replace(row, tag=SEALED, data=record)
    return replace(row, data=layout.dump_plain(layout.with_record(outline, record, inline or {})))


def _snapshot_marks(row: CheckpointRow, contents: Contents) -> dict[str, bool]:
    """Postgres keeps `true` inline beside the row of a delta snapshot, for `prune` to see."""
    inline = _object(row.data).get("channel_values") or {}
    return {name: True for name in contents.facts["apart"] if inline.get(name) is True}


def _object(data: bytes) -> dict[str, Any]:
    value = layout.load_plain(data)
    if not isinstance(value, dict):
        raise CorruptDataError("A stored checkpoint or its metadata is not a JSON object")
    return value


def unsealed(row: Row, opened: Opened) -> Row:
    tag, data, _ = opened.contents
    if not isinstance(row, CheckpointRow):
        return replace(row, tag=tag, data=data)
    if tag == layout.PLAIN_JSON and (marks := _snapshot_marks(row, opened.contents)):
        checkpoint = _object(data)
        checkpoint["channel_values"] |= marks
        data = layout.dump_plain(checkpoint)
    return replace(row, tag=tag, data=data, metadata=metadata_of(row, opened)[1])


class PlainThread:
    """Works out what each unsealed row of a thread has to vouch for."""

    def __init__(self, store: Store, thread_id: str, reader: RowReader, scanner: Scanner) -> None:
        self._store, self._thread_id = store, thread_id
        self._reader, self._scanner = reader, scanner
        self._stored: set[tuple[str, str, str]] = set()
        self._sends: dict[tuple[str, str], list[tuple[Any, Contents]]] = defaultdict(list)

    def rows(self) -> Iterator[tuple[Row, Contents]]:
        for value in self._store.values(self._thread_id):
            self._stored.add((value.namespace, value.channel, value.version))
            if sealed_record(value) is None:
                yield value, self._opened(value)[0].contents
        for _, group in groupby(self._store.writes(self._thread_id), key=task_of):
            yield from self._task(list(group))
        for row in self._store.checkpoints(self._thread_id):
            if sealed_record(row) is None:
                yield from self._checkpoint(row)

    def _opened(self, row: Row) -> tuple[Opened, Any]:
        opened = self._reader.open(row)
        return opened, self._scanner.inspect(row, opened)

    def _task(self, writes: list[WriteRow]) -> Iterator[tuple[Row, Contents]]:
        if not all(type(write.slot) is int and type(write.task_path) is str for write in writes):
            raise CorruptDataError("A stored write's index or path is damaged")
        # Which call wrote which row is not stored, so all of a task's rows count as one call.
        facts = layout.write_facts(0, [write.slot for write in writes], "")
        for write in writes:
            if sealed_record(write) is None:
                contents = self._opened(write)[0].contents
                if write.channel == TASKS and self._store.stores_values_apart:
                    order = write.task_path, write.task_id, write.slot
                    self._sends[write.namespace, write.checkpoint_id].append((order, contents))
                own = facts | {"slot": write.slot, "path": write.task_path}
                yield write, contents._replace(facts=own)

    def _checkpoint(self, row: CheckpointRow) -> Iterator[tuple[Row, Contents]]:
        opened, outline = self._opened(row)
        tag, data, _ = opened.contents
        held = (outline.get("channel_values") if type(outline) is dict else None) or {}
        apart: list[str] = []
        if self._store.stores_values_apart:
            checkpoint = _object(data)
            versions = checkpoint.get("channel_versions")
            if not (type(versions) is type(held) is dict and {"v", "id"} <= checkpoint.keys()):
                raise CorruptDataError("A stored record is not a checkpoint")
            if checkpoint["v"] in (1, 2, 3):
                yield from self._folded_sends(row, checkpoint["channel_versions"])
            apart = [
                name
                for name, version in checkpoint["channel_versions"].items()
                if (row.namespace, name, str(version)) in self._stored
            ]
            inline = checkpoint.get("channel_values") or {}
            held = {name: value for name, value in inline.items() if name not in apart}
            data = layout.dump_plain(checkpoint | {"channel_values": held})
        names = [name for name in held if type(name) is str] if type(held) is dict else []
        facts = layout.checkpoint_facts(row.parent or None, metadata_of(row, opened), names, apart)
        yield row, Contents(tag, data, facts)

    def _folded_sends(
        self, row: CheckpointRow, versions: dict[str, Any]
    ) -> Iterator[tuple[Row, Contents]]:
        """Postgres builds an old checkpoint's pending sends from its parent's writes as it loads.

        It cannot do that with sealed writes, so they become a channel value now.
        """
        sends = [send for _, send in sorted(self._sends.get((row.namespace, row.parent or ""), ()))]
        if not sends:
            return
        tags = {send.tag for send in sends}
        if tags == {"msgpack"}:
            data = b"\xdd" + len(sends).to_bytes(4) + b"".join(send.data for send in sends)
        elif tags == {"json"}:
            data = b"[" + b",".join(send.data for send in sends) + b"]"
        else:
            raise CorruptDataError("A checkpoint's pending sends are in several formats")
        version = str(max(versions.values(), default=f"{1:032}.0"))
        while (row.namespace, TASKS, version) in self._stored:
            version += "0"
        versions[TASKS] = version
        self._stored.add((row.namespace, TASKS, version))
        value = ValueRow(row.thread_id, row.namespace, TASKS, version, None, None)
        yield value, Contents(tags.pop(), data, {})
