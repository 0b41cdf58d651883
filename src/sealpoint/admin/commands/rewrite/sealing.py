"""Working out what each unsealed row of a thread has to vouch for, and sealing it."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.types import TASKS

from sealpoint.admin.changes import Change
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.reports import ScanReport
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import Opened, RowReader, claimed_record, not_a_checkpoint
from sealpoint.admin.thread.verification import versions_and_values
from sealpoint.backends.base import Backend
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow
from sealpoint.codec.settings import Settings
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import CorruptDataError, SealpointError, TamperError
from sealpoint.jsontext import load_plain
from sealpoint.keys.keyring import Key
from sealpoint.policy.names import spell
from sealpoint.seal import cleartext, deltas
from sealpoint.seal import writes as calls
from sealpoint.seal.headers import CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import digest
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write


class NotSealed(SealpointError):
    """`seal` has found something that it should not vouch for."""

    def __init__(self, problem: str, fix: str = "", report: ScanReport | None = None) -> None:
        super().__init__(problem, fix)
        self.report = report or ScanReport()


def check_fit_to_seal(scanner: Scanner, subject: str) -> None:
    if not (scanner.report.counts or scanner.has_suspicious_name):
        return
    doubts = [f"{n:,} {kind} rows" for kind, n in scanner.report.counts.items()]
    if planted := [spell(use.name) for use in scanner.report.blocked if use.suspicious]:
        doubts.append(f"names that no encoder writes ({', '.join(planted[:5])})")
    raise NotSealed(
        f"{subject} holds {' and '.join(doubts)}",
        "Sealing would vouch for them. Look at them with `sealpoint show`, then delete their "
        "threads, or pass --force if they are yours.",
        scanner.report,
    )


@dataclass
class ThreadSealer:
    reader: RowReader
    searchable: Collection[str] = ()
    compress: bool = False
    force: bool = False
    """It goes on past rows that `check_fit_to_seal` would refuse."""
    dry_run: bool = False

    def changes(self, thread_id: str) -> Iterator[Change]:
        """Writes come before the checkpoints that count on them."""
        return _PlainThread(self, thread_id).changes()

    @cached_property
    def scanner(self) -> Scanner:
        """Rows are inspected as they are sealed, since the store may have changed after a scan."""
        return Scanner(self.reader, Settings(limits=self.reader.limits))


class _PlainThread:
    def __init__(self, options: ThreadSealer, thread_id: str) -> None:
        self._options, self._thread_id = options, thread_id
        self._reader, self._database = options.reader, options.reader.database
        self._folds_sends = self._database.backend.layout.has_value_rows
        self._scanner = options.scanner
        self._scanner.report, self._scanner.has_suspicious_name = ScanReport(), False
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
                yield self._sealed(value, self._inspected(value)[0], Header())
        for _, task in groupby(self._database.writes(self._thread_id), key=lambda row: row[:4]):
            yield from self._task(list(task))
        for row in self._database.checkpoints(self._thread_id):
            if claimed_record(self._database, row) is None:
                yield from self._checkpoint(row)

    def _inspected(self, row: Row) -> tuple[Opened, Any]:
        opened = self._reader.open(row, accept_unsealed=True)
        value = self._scanner.inspect(row, opened)
        if not self._options.force:
            check_fit_to_seal(self._scanner, "The thread now")
        return opened, value

    def _sealed(self, row: Row, opened: Opened, header: Header) -> Change:
        new = self._reader.sealed(row, opened, header, self._key, self._options.compress)
        return Change(row if row.tag else None, new)

    def _task(self, rows: list[WriteRow]) -> Iterator[Change]:
        if not all(type(row.slot) is int and type(row.task_path) is str for row in rows):
            raise CorruptDataError("A stored write's index or path is damaged")
        sealed: dict[int, WriteHeader] = {}
        for row in rows:
            with suppress(TamperError):  # `verify` reports it, and it is left as it is.
                if row.tag == SEALED and (record := self._reader.open(row).record):
                    sealed[row.slot] = record.header
        for row, header in zip(
            rows, write_headers(rows, sealed, self._database.backend), strict=True
        ):
            send = None
            if row.tag != SEALED:
                opened = self._inspected(row)[0]
                send = opened.body if row.channel == TASKS and self._folds_sends else None
                yield self._sealed(row, opened, header)
            self._writes[row.at].append(Write(row.task_id, row.channel, header, send))

    def _checkpoint(self, row: CheckpointRow) -> Iterator[Change]:
        opened, checkpoint = self._inspected(row)
        metadata = self._reader.mapping(opened.metadata)
        stored = UnverifiedCheckpoint(
            row.at,
            row.parent,
            None,
            cleartext.cleartext_metadata(metadata, self._options.searchable),
        )
        body, apart = opened.body, []
        if self._database.backend.layout.has_value_rows:
            checkpoint = load_plain(body.data)
            versions, inline = versions_and_values(checkpoint)
            if not {"v", "id"} <= checkpoint.keys():
                raise not_a_checkpoint()
            if checkpoint["v"] in (1, 2, 3):
                yield from self._folded_sends(row, versions)
            apart = yield from self._rows_for(row, versions, inline)
            held = {name: value for name, value in inline.items() if name not in apart}
            body = Encoded(PLAIN_JSON, cleartext.dump_plain(checkpoint | {"channel_values": held}))
            row_versions = {name: versions[name] for name in apart}
            stored.cleartext = cleartext.cleartext_checkpoint_of(checkpoint, row_versions)
            # The saver keeps `true` beside the row of a delta snapshot, for its `prune` to see.
            stored.values = {name: True for name in apart if inline.get(name) is True}
        else:
            versions, held = {}, {}
            with suppress(CorruptDataError):  # Only `force` lets such a row get this far.
                versions, held = versions_and_values(checkpoint)
        header = CheckpointHeader(
            parent=row.parent or None,
            metadata=opened.metadata,
            inline=[name for name in held if type(name) is str],
            in_rows=apart,
            required_writes=self._counted_on(
                row, deltas.replayed(metadata, versions, {*held, *apart})
            ),
        )
        yield self._sealed(row, Opened(body, None, stored), header)

    def _counted_on(self, row: CheckpointRow, channels: list[str]) -> list[tuple[str, int]]:
        if not channels:
            return []
        writes = self._writes.get(row.at.at(row.parent), [])
        made = calls.complete_writes(writes, in_order=self._database.backend.writes_in_order).writes
        return [(w.row_id, w.header.slot) for w in made if w.header and w.channel in channels]

    def _rows_for(
        self, row: CheckpointRow, versions: dict[str, Any], inline: dict[str, Any]
    ) -> Generator[Change, None, list[str]]:
        """Returns the channels that have rows. Text that is too long to be held gets one."""
        apart = []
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
                apart.append(name)
        return apart

    def _folded_sends(self, row: CheckpointRow, versions: dict[str, Any]) -> Iterator[Change]:
        """The saver builds an old checkpoint's pending sends from its parent's writes as it loads.

        It cannot do that with sealed writes, so they become a channel value now.
        """
        writes = sorted(self._writes.get(row.at.at(row.parent), ()), key=calls.write_order)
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


def write_headers(
    rows: list[WriteRow], sealed: dict[int, WriteHeader], backend: Backend
) -> Iterator[WriteHeader]:
    """Which call wrote which row is not stored, so all of a task's rows count as one call.

    A row joins a sealed sibling's call if that names its slot, as after an interrupted `seal`.
    """
    slots, is_atomic = [row.slot for row in rows], backend.atomic_writes
    fresh = calls.write_headers(slots, rows[0].task_path, is_atomic=is_atomic)
    siblings = {tuple(header.slots): header for _, header in sorted(sealed.items())}
    for row, header in zip(rows, fresh, strict=True):
        for call, sibling in siblings.items():
            if any(start <= row.slot < stop for start, stop in call):
                header.slots, header.id, header.run = sibling.slots, sibling.id, sibling.run
        header.path = row.task_path
        yield sealed.get(row.slot, header)
