"""Gathering the writes that a `DeltaChannel` is rebuilt from, and checking that none is missing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory

from sealpoint.backends.base import AncestorWrite
from sealpoint.codec.tags import SEALED
from sealpoint.errors import SealpointError
from sealpoint.seal import deltas, links
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.headers import DeltaDigest
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write, write_order
from sealpoint.steps import Collect, Steps, WithKeys
from sealpoint.wrappers.inner import named_in, routed
from sealpoint.wrappers.sealed.cache import CheckpointSummary
from sealpoint.wrappers.sealed.reading import Reader

_FIRST_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 16, 256, 4 * 1024 * 1024

_Line = list[tuple[str, list[Write]]]
"""Checkpoint ids from the oldest on, each with its writes to one channel."""


class History:
    """The histories of some channels at one checkpoint."""

    def __init__(
        self, reader: Reader, config: RunnableConfig, at: Address, facts: CheckpointSummary
    ) -> None:
        self._reader, self._config, self._at, self._facts = reader, config, at, facts
        self._lines: dict[str, _Line] = {}
        self._seeds: dict[str, Any] = {}

    def of(self, channels: Sequence[str]) -> Steps[dict[str, DeltaChannelHistory]]:
        by_start: dict[str, dict[str, DeltaDigest]] = defaultdict(dict)
        for channel in channels:
            if trail := self._facts.trails.get(channel):
                by_start[trail.since][channel] = trail
        for since, group in by_start.items():
            yield from self._follow_trails(since, group)
        if left := {channel for channel in channels if channel not in self._lines}:
            yield from self._walk(left)
        return {channel: self._decoded(channel) for channel in channels}

    def _follow_trails(self, since: str, wanted: dict[str, DeltaDigest]) -> Steps[None]:
        """Ask for just these channels' writes, and take them if they are what the trails sum up.

        Anything else is left to `_walk`, which can tell an addition from a loss.
        """
        reader, parent = self._reader, self._at.at(self._facts.parent)
        query = reader.backend.ancestor_writes(reader.inner.view, parent, since, list(wanted))
        found = None
        with reader.inner.reading():
            found = (yield query) if query else None
        rows = [AncestorWrite(*row) for row in found or ()]
        writes = [row for row in rows if row.row_id is not None]
        is_usable = all(row.tag == SEALED and type(row.row_id) is str for row in writes)
        if len(writes) == len(rows) or not is_usable:
            return
        lines: dict[str, _Line] = yield WithKeys(self._opened, writes, wanted)
        matching = [
            channel
            for channel, line in lines.items()
            if _summed(wanted[channel], line) == wanted[channel]
        ]
        if seeded := [channel for channel in matching if wanted[channel].is_seeded]:
            start = yield from reader.fetch(self._config, self._at.at(since), seeded)
            self._seeds |= (yield from self._values(start, seeded)) if start else {}
        self._lines |= {c: lines[c] for c in matching if c in self._seeds or c not in seeded}

    def _opened(self, rows: list[AncestorWrite], channels: Collection[str]) -> dict[str, _Line]:
        lines: dict[str, _Line] = {channel: [] for channel in channels}
        rows = sorted(rows, key=_line_order)
        for (checkpoint_id, channel), group in groupby(rows, key=_line_order):
            at, writes = self._at.at(checkpoint_id), []
            for _, row_id, _, tag, data, siblings in group:
                write = self._reader.opener.write(at, str(row_id), channel, Encoded(tag, data))
                if write.header and siblings < sum(b - a for a, b in write.header.slots):
                    return {}
                writes.append(write)
            lines.setdefault(channel, []).append((checkpoint_id, sorted(writes, key=write_order)))
        return {channel: lines[channel] for channel in channels}

    def _walk(self, unseeded: set[str]) -> Steps[None]:
        """Follow the sealed parent links, and hold each ancestor to what its child counts on."""
        reader, lines = self._reader, {channel: _Line() for channel in unseeded}
        child = yield from reader.fetch(self._config, self._at, ())
        if child is None and (needed := unseeded.intersection(self._facts.versions)):
            raise links.missing_ancestor().locate(self._at.thread_id, channel=min(needed))
        pages, walked = _Pages(reader, self._config), set()
        while child and (parent_id := _parent_of(child)) and unseeded and parent_id not in walked:
            walked.add(parent_id)
            stored = yield from pages.parent(child.stored, parent_id)
            if stored is None:
                self._check_orphan(child, unseeded)
                break
            parent = yield from reader.authenticate(self._config, stored, unseeded)
            header = child.record and child.record.header
            made = reader.settled(parent, header.required_writes if header else ()).made
            for channel in unseeded:
                lines[channel].append((parent_id, [w for w in made if w.channel == channel]))
            self._seeds |= yield from self._values(parent, unseeded)
            begun = (
                {c for c, t in header.delta_digests.items() if t.since == parent_id}
                if header
                else ()
            )
            unseeded, child = unseeded.difference(self._seeds, begun), parent
        lines = {channel: line[::-1] for channel, line in lines.items()}
        self._lines |= lines
        # A run that goes on from here can then vouch for just what it has loaded.
        for channel, line in lines.items():
            if line and all(write.header for _, writes in line for write in writes):
                start = deltas.begun_at(line[0][0], is_seeded=channel in self._seeds)
                self._facts.trails[channel] = _summed(start, line)

    def _values(self, opened: OpenedCheckpoint, channels: Collection[str]) -> Steps[dict[str, Any]]:
        if opened.record and opened.record.header.channels.isdisjoint(channels):
            return {}
        compact = yield from self._reader.compact_values(self._config, opened, only=channels)
        values = self._reader.decode(opened, compact, []).checkpoint["channel_values"]
        return {name: values[name] for name in channels if name in values}

    def _check_orphan(self, orphan: OpenedCheckpoint, channels: set[str]) -> None:
        if orphan.record is not None:
            row, at = self._reader.decode(orphan, {}, []), orphan.stored.at
            versions = row.checkpoint["channel_versions"]
            try:
                links.check_orphan(channels, versions, row.metadata, orphan.stored.parent)
            except SealpointError as error:
                raise error.locate(at.thread_id, at.checkpoint_id) from None

    def _decoded(self, channel: str) -> DeltaChannelHistory:
        history: DeltaChannelHistory = {"writes": []}
        for checkpoint_id, writes in self._lines[channel]:
            try:
                for write in writes:
                    value = self._reader.serializers.decode(write.content)
                    history["writes"].append((write.task_id, channel, value))
            except SealpointError as error:
                raise error.locate(self._at.thread_id, checkpoint_id, channel) from None
        if channel in self._seeds:
            history["seed"] = self._seeds[channel]
        return history


class _Pages:
    """Fetches ancestors a page at a time, where the saver can, within a bound on memory."""

    def __init__(self, reader: Reader, config: RunnableConfig) -> None:
        self._reader, self._config = reader, config
        self._page: dict[str, CheckpointTuple] = {}
        self._size = _FIRST_PAGE

    def parent(
        self, child: UnverifiedCheckpoint, parent_id: str
    ) -> Steps[UnverifiedCheckpoint | None]:
        reader, at = self._reader, child.at.at(parent_id)
        cells = (child.body, *child.values.values(), *(cell for *_, cell in child.writes))
        row_bytes = sum(len(cell.data or "") for cell in cells if type(cell) is Encoded)
        size = min(self._size, _PAGE_BYTES // (row_bytes + 1))
        if parent_id not in self._page and reader.backend.lists_by_id and size > 1:
            rows, self._page = [], {}
            where = routed(self._config, at.at(None))
            with reader.inner.reading() as failures:
                rows = yield Collect(
                    reader.inner.view, "list", where, before=child.at.config, limit=size
                )
            self._page = {named_in(row.config)[1]: row for row in rows if not failures}
            self._size = min(2 * self._size, _LARGEST_PAGE)
        if row := self._page.pop(parent_id, None):
            return reader.stored(row, at, [])
        return (yield from reader.row(self._config, at))


def _parent_of(opened: OpenedCheckpoint) -> str | None:
    return opened.record.header.parent if opened.record else opened.stored.parent


def _line_order(row: AncestorWrite) -> tuple[str, str]:
    return str(row.checkpoint_id), str(row.channel)


def _summed(trail: DeltaDigest, line: _Line) -> DeltaDigest:
    trail = deltas.begun_at(trail.since, is_seeded=trail.is_seeded)
    for checkpoint_id, writes in line:
        trail = deltas.extended(trail, checkpoint_id, writes)
    return trail
