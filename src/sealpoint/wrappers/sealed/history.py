"""Gathering the writes that a `DeltaChannel` is rebuilt from, and checking that none is missing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from sealpoint._langgraph import DeltaChannelHistory
from sealpoint.backends.base import AncestorWrite
from sealpoint.codec.tags import SEALED
from sealpoint.errors import SealpointError, TamperError, UnknownKeyError
from sealpoint.seal import deltas, gate
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.headers import DeltaDigest
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write, write_order
from sealpoint.steps import Collect, Steps, WithKeys
from sealpoint.wrappers.configs import named_in
from sealpoint.wrappers.sealed import decoding
from sealpoint.wrappers.sealed.cache import CheckpointSummary, Child
from sealpoint.wrappers.sealed.reading import Reader, VerifiedCheckpoint

_FIRST_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 16, 256, 4 * 1024 * 1024

_Line = list[tuple[str, list[Write]]]
"""Checkpoint ids from the oldest on, each with its writes to one channel."""


class History:
    """The histories of some channels at one checkpoint, which has passed the gate."""

    def __init__(self, reader: Reader, at: Address, summary: CheckpointSummary) -> None:
        self._reader, self._at, self._summary = reader, at, summary
        witness = reader.parts.witness
        self._entry = witness.last_read(at, reader.scope) if witness else None
        self._lines: dict[str, _Line] = {}
        self._seeds: dict[str, Any] = {}

    def of(self, channels: Sequence[str]) -> Steps[dict[str, DeltaChannelHistory]]:
        by_start: dict[str, dict[str, DeltaDigest]] = defaultdict(dict)
        for channel in channels:
            if digest := self._summary.delta_digests.get(channel):
                by_start[digest.since][channel] = digest
        for since, digests in by_start.items():
            yield from self._match_digests(since, digests)
        if left := {channel for channel in channels if channel not in self._lines}:
            yield from self._walk(left)
        return {channel: self._decoded(channel) for channel in channels}

    def _match_digests(self, since: str, wanted: dict[str, DeltaDigest]) -> Steps[None]:
        """Ask for just these channels' writes, and take them if they are what the digests sum up.

        Anything else is left to `_walk`, which can tell an addition from a loss.
        """
        reader, parent = self._reader, self._at.at(self._summary.parent)
        query = reader.backend.ancestor_writes(reader.inner.view, parent, since, list(wanted))
        found, _ = (yield from reader.inner.read(query)) if query else (None, None)
        rows = [AncestorWrite(*row) for row in found or ()]
        writes = [row for row in rows if row.row_id is not None]
        is_usable = all(row.tag == SEALED and type(row.row_id) is str for row in writes)
        if len(writes) == len(rows) or not is_usable:
            return
        try:
            lines: dict[str, _Line] = yield WithKeys(self._opened, writes, wanted)
        except UnknownKeyError:
            return  # The gate can tell an erasure from an edited key id.
        matching = [c for c, line in lines.items() if _summed(wanted[c], line) == wanted[c]]
        seeded = [channel for channel in matching if wanted[channel].is_seeded]
        if seeded and (start := (yield from reader.fetch(self._at.at(since)))):
            verified = yield from reader.verify(start, self._entry, seeded, self._child())
            self._seeds |= self._values(verified, seeded)
        self._lines |= {c: lines[c] for c in matching if c in self._seeds or c not in seeded}

    def _opened(self, rows: list[AncestorWrite], channels: Collection[str]) -> dict[str, _Line]:
        """Open the writes, and return no line at all if one of them needs a closer look."""
        lines: dict[str, _Line] = {channel: [] for channel in channels}
        opener, tenants = self._reader.parts.opener, (None, self._summary.tenant)
        rows = sorted(rows, key=_line_order)
        for (checkpoint_id, channel), group in groupby(rows, key=_line_order):
            at, writes = self._at.at(checkpoint_id), []
            for _, row_id, _, tag, data, siblings in group:
                write = opener.write(at, str(row_id), channel, Encoded(tag, data))
                if write.header and siblings < sum(b - a for a, b in write.header.slots):
                    return {}
                if write.content.key.tenant not in tenants:
                    return {}
                writes.append(write)
            lines.setdefault(channel, []).append((checkpoint_id, sorted(writes, key=write_order)))
        return {channel: lines[channel] for channel in channels}

    def _walk(self, unseeded: set[str]) -> Steps[None]:
        """Follow the sealed parent links, and put each ancestor to the gate with its child."""
        reader, lines = self._reader, {channel: _Line() for channel in unseeded}
        child = yield from self._start_of_walk(unseeded)
        pages, walked = _Pages(reader), set()
        while child and (parent_id := _parent_of(child)) and unseeded and parent_id not in walked:
            walked.add(parent_id)
            unverified = yield from pages.parent(child.opened.unverified, parent_id)
            if unverified is None:
                self._check_without_parent(child, unseeded)
                break
            parent = yield from reader.verify(unverified, self._entry, unseeded, self._child(child))
            for channel in unseeded:
                own = [write for write in parent.complete.writes if write.channel == channel]
                lines[channel].append((parent_id, own))
            self._seeds |= self._values(parent, unseeded)
            digests = child.opened.header.delta_digests if child.opened.header else {}
            begun = {channel for channel, digest in digests.items() if digest.since == parent_id}
            unseeded, child = unseeded.difference(self._seeds, begun), parent
        for channel, line in lines.items():
            line.reverse()
            self._lines[channel] = line
            # A run that goes on from here can then require just what it has loaded.
            if line and all(write.header for _, writes in line for write in writes):
                start = deltas.begun_at(line[0][0], is_seeded=channel in self._seeds)
                self._summary.delta_digests[channel] = _summed(start, line)

    def _start_of_walk(self, channels: set[str]) -> Steps[VerifiedCheckpoint | None]:
        """Fetch the checkpoint again. It has to be the one that was loaded, not another version."""
        summary, at = self._summary, self._at
        if (unverified := (yield from self._reader.fetch(at))) is None:
            gate.check_without_parent(channels.intersection(summary.versions), was_pruned=False)
            return None
        verified = yield from self._reader.verify(unverified, None, (), self._child())
        header = verified.opened.header
        found = (header.parent, header.required_writes, header.revision) if header else None
        if summary.is_sealed and found != (
            summary.parent,
            summary.required_writes,
            summary.revision,
        ):
            raise TamperError("A checkpoint changed while its DeltaChannel was being rebuilt")
        return verified

    def _child(self, verified: VerifiedCheckpoint | None = None) -> Child:
        """Return what an ancestor is held to: the loaded checkpoint's tenant, and its child."""
        if verified is None or verified.opened.header is None:
            return Child(self._summary.tenant, ())
        needs = gate.needs_of(verified.opened.header, verified.opened.at.checkpoint_id)
        return Child(self._summary.tenant, needs.parent_writes)

    def _values(self, verified: VerifiedCheckpoint, channels: Collection[str]) -> dict[str, Any]:
        if verified.opened.header and verified.opened.header.channels.isdisjoint(channels):
            return {}
        compact = decoding.compact_values(self._reader, verified, channels)
        values = decoding.decode(self._reader, verified, compact, []).checkpoint["channel_values"]
        return {name: values[name] for name in channels if name in values}

    def _check_without_parent(self, orphan: VerifiedCheckpoint, channels: set[str]) -> None:
        if orphan.opened.header is None:
            return
        row, at = decoding.decode(self._reader, orphan, {}, []), orphan.opened.at
        was_pruned = not orphan.opened.unverified_parent and DELTA_COUNTERS not in row.metadata
        try:
            needed = channels.intersection(row.checkpoint["channel_versions"])
            gate.check_without_parent(needed, was_pruned=was_pruned)
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id) from None

    def _decoded(self, channel: str) -> DeltaChannelHistory:
        history: DeltaChannelHistory = {"writes": []}
        decode = self._reader.parts.serializers.decode
        for checkpoint_id, writes in self._lines[channel]:
            try:
                history["writes"] += [(w.task_id, channel, decode(w.content)) for w in writes]
            except SealpointError as error:
                raise error.locate(self._at.thread_id, checkpoint_id, channel) from None
        if channel in self._seeds:
            history["seed"] = self._seeds[channel]
        return history


class _Pages:
    """Fetches ancestors a page at a time, where the saver can, within a bound on memory."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._page: dict[str, CheckpointTuple] = {}
        self._size = _FIRST_PAGE

    def parent(
        self, child: UnverifiedCheckpoint, parent_id: str
    ) -> Steps[UnverifiedCheckpoint | None]:
        reader, at = self._reader, child.at.at(parent_id)
        parts = (child.body, *child.values.values(), *(content for *_, content in child.writes))
        row_bytes = sum(len(part.data or "") for part in parts if type(part) is Encoded)
        size = min(self._size, _PAGE_BYTES // (row_bytes + 1))
        if parent_id not in self._page and reader.backend.lists_by_id and size > 1:
            where, before = reader.routed(at.at(None)), reader.returned(child.at, {})
            listing = Collect(reader.inner.view, "list", where, before=before, limit=size)
            rows, failures = yield from reader.inner.read(listing)
            self._page = {} if failures else {named_in(row.config)[1]: row for row in rows}
            self._size = min(2 * self._size, _LARGEST_PAGE)
        if row := self._page.pop(parent_id, None):
            return reader.unverified(row, at, [])
        return (yield from reader.fetch(at))


def _parent_of(verified: VerifiedCheckpoint) -> str | None:
    opened = verified.opened
    return opened.header.parent if opened.header else opened.unverified_parent


def _line_order(row: AncestorWrite) -> tuple[str, str]:
    return str(row.checkpoint_id), str(row.channel)


def _summed(digest: DeltaDigest, line: _Line) -> DeltaDigest:
    digest = deltas.begun_at(digest.since, is_seeded=digest.is_seeded)
    for checkpoint_id, writes in line:
        digest = deltas.extended(digest, checkpoint_id, writes)
    return digest
