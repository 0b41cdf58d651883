"""Sealing a checkpoint or a task's writes, and handing them to the saver."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP

from sealpoint._langgraph import DeltaSnapshot, TranscriptRef, TranscriptWrite
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import ConfigError, EncodeError, LimitError, SealpointError, TamperError
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, compaction, deltas, segments
from sealpoint.seal import writes as calls
from sealpoint.seal.checkpoints import RowSealer
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader, DeltaDigest, Header
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout
from sealpoint.steps import Steps
from sealpoint.wrappers.inner import routed
from sealpoint.wrappers.sealed.cache import CheckpointSummary, summary_of
from sealpoint.wrappers.sealed.reading import Hosted, Reader

_TRANSCRIPTS = frozenset({TranscriptWrite, TranscriptRef})
_JUST_MADE = timedelta(seconds=5)
_UNKNOWN = CheckpointSummary(False, None, {}, (), {})


@dataclass
class _Placement:
    """Where each of a checkpoint's values goes."""

    held: dict[str, Any] = field(default_factory=dict)
    apart: list[str] = field(default_factory=list)
    compact: dict[str, CompactValue] = field(default_factory=dict)
    segments: dict[bytes, bytes] = field(default_factory=dict)
    """Those that the checkpoint itself holds."""
    row_versions: dict[str, Any] = field(default_factory=dict)
    cells: dict[str, Any] = field(default_factory=dict)
    fresh: list[str] = field(default_factory=list)


class Writer:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._recall, self._options = reader, reader.recall, reader.options
        self._inner, self._backend = reader.inner, reader.backend
        self._encode, self._trusted = reader.serializers.encode, reader.serializers.trusts
        self._value_header = Header(trusted=self._trusted)

    def put(
        self,
        config: RunnableConfig | None,
        parent: Address,
        key: Key,
        checkpoint: Any,
        metadata: dict[str, Any],
        new_versions: Collection[str],
    ) -> Steps[RunnableConfig]:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        if not _TRANSCRIPTS.isdisjoint(map(type, values.values())):
            raise ConfigError(
                "Transcripts cannot be sealed: their entries are stored outside the checkpoint",
                "Use an ordinary channel or a DeltaChannel.",
            )
        at, backend = parent.at(checkpoint["id"]), self._backend
        replayed = deltas.replayed(metadata, versions, values)
        old: dict[str, CompactValue] = {}
        if parent.checkpoint_id and (replayed or self._options.compact):
            # Without its parent a child stands alone, which is better than losing the child too.
            with suppress(SealpointError):
                old = yield from self._recall_parent(config, parent)
        sealer = RowSealer(self._reader.sealer, key, at, self._options.compress)
        before = self._recall.known(parent).facts or _UNKNOWN
        placed = self._placed(sealer, before, old, checkpoint, new_versions)
        for name in backend.dropped_metadata:
            metadata.pop(name, None)
        header = CheckpointHeader(
            parent=parent.checkpoint_id,
            metadata=self._encoded(metadata, backend.json_metadata),
            inline=list(placed.held),
            in_rows=placed.apart,
            trusted=self._trusted,
        )
        if replayed:
            header.required_writes, header.delta_digests = self._vouched(parent, replayed, metadata)
        if placed.compact:
            header.compact = {name: value.layout for name, value in placed.compact.items()}
            header.segments = placed.segments
        if backend.layout is not ValueLayout.ROWS and self._may_be_stored(at, checkpoint):
            header.segments = (yield from self._segments_at(config, at)) | placed.segments
        body = {**checkpoint, "channel_values": placed.held}
        if not backend.layout.has_value_rows:
            body = backend.plain_for_saver(body, {})[0]
        outline = (
            backend.cleartext_checkpoint_of(body, placed.row_versions)
            if backend.layout.has_value_rows
            else None
        )
        readable = cleartext.cleartext_metadata(metadata, self._options.searchable)
        encoded = self._encoded(body, backend.json_checkpoint)
        record = self._sized(sealer.checkpoint(header, encoded, readable, outline))
        sealed = UnverifiedCheckpoint(
            at, parent.checkpoint_id, record, readable, outline, placed.cells
        )
        stored = yield from self.store(config, sealed, placed.fresh)
        facts = summary_of(header, versions, outline, key, key.tenant)
        self._recall.note_checkpoint(at, facts, key, placed.compact)
        return stored

    def store(
        self, config: RunnableConfig | None, sealed: UnverifiedCheckpoint, fresh: Collection[str]
    ) -> Steps[RunnableConfig]:
        checkpoint, new_versions = self._backend.sealed_for_saver(sealed, fresh)
        where = routed(config, sealed.at.at(sealed.parent))
        yield self._inner.call("put", where, checkpoint, sealed.metadata, new_versions)
        return sealed.at.config

    def _may_be_stored(self, at: Address, checkpoint: Any) -> bool:
        """LangGraph stores a checkpoint once, as soon as it is made. Scripts store one again."""
        with suppress(KeyError, TypeError, ValueError):
            age = datetime.now(UTC) - datetime.fromisoformat(checkpoint["ts"])
            return age > _JUST_MADE or self._recall.known(at).facts is not None
        return True

    def _segments_at(self, config: RunnableConfig | None, at: Address) -> Steps[dict[bytes, bytes]]:
        """Those of the row that is about to be replaced. Later checkpoints may need them."""
        hosted: Hosted = {}
        with suppress(TamperError):
            yield from self._reader.hosted(config, at, [at.checkpoint_id], hosted)
        return hosted.get(at.checkpoint_id, {})

    def _recall_parent(
        self, config: RunnableConfig | None, parent: Address
    ) -> Steps[dict[str, CompactValue]]:
        """Read what is not remembered of the parent. Returns the values that a child may extend."""
        if self._recall.known(parent).facts is None:
            yield from self._reader.reload(config, parent)
        facts = self._recall.known(parent).facts
        if not (self._options.compact and facts and facts.is_compact):
            return {}
        if values := self._recall.compact_values(parent):
            return values
        opened = yield from self._reader.fetch(config, parent)
        return (yield from self._reader.compact_values(config, opened)) if opened else {}

    def _placed(
        self,
        sealer: RowSealer,
        before: CheckpointSummary,
        old: dict[str, CompactValue],
        checkpoint: Any,
        new_versions: Collection[str],
    ) -> _Placement:
        backend, placed = self._backend, _Placement()
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        if not (backend.layout.has_value_rows or self._options.compact):
            placed.held = values
            return placed
        if (
            backend.layout is ValueLayout.UNKNOWN
        ):  # The parent may be from before the saver had a wrapper.
            old = {n: v for n, v in old.items() if all(host for _, host in v.layout.segments)}

        def is_unchanged(name: str) -> bool:
            return name not in new_versions and before.versions.get(name) == versions[name]

        for name in before.rows.keys() & versions.keys() - values.keys():
            if is_unchanged(name) and backend.layout is not ValueLayout.UNKNOWN:
                placed.apart.append(name)  # As the saver itself would find it.
        for name, value in values.items():
            could_compact = self._options.compact and type(value) in (list, dict)
            if not (backend.layout.has_value_rows or could_compact) or cleartext.can_be_inline(
                value
            ):
                placed.held[name] = value
                continue
            if backend.layout.has_value_rows and name not in versions:
                continue  # No row could be found for it, with or without a seal.
            is_kept = backend.layout.has_value_rows and is_unchanged(name)
            has_row = is_kept and name in before.rows
            if has_row and backend.layout is not ValueLayout.UNKNOWN:
                placed.apart.append(name)
            elif is_kept and name in old and before.trusted == self._trusted:
                placed.compact[name] = old[name]
            else:
                encoded = self._encoded_channel(name, value)
                if could_compact and not has_row and compaction.is_compactable(encoded):
                    self._compact(sealer, placed, name, encoded, old.get(name))
                elif not backend.layout.has_value_rows:
                    placed.held[name] = value
                else:
                    version = before.rows[name] if has_row else backend.row_version(versions[name])
                    cell = sealer.value(name, version, self._value_header, encoded)
                    is_snapshot = type(value) is DeltaSnapshot
                    placed.cells[name] = backend.snapshot_for_saver(cell) if is_snapshot else cell
                    placed.row_versions[name] = version
                    placed.apart.append(name)
                    placed.fresh += [] if has_row else [name]
        for value in placed.compact.values() if backend.layout is ValueLayout.ROWS else ():
            names = (segments.row_name(name) for name, _ in value.layout.segments)
            placed.row_versions |= dict.fromkeys(names, segments.ROW_VERSION)
        return placed

    def _compact(
        self,
        sealer: RowSealer,
        placed: _Placement,
        channel: str,
        encoded: Encoded,
        old: CompactValue | None,
    ) -> None:
        host = None if self._backend.layout is ValueLayout.ROWS else sealer.at.checkpoint_id
        placed.compact[channel], made = compaction.compacted(encoded.data, old, host)
        if host is not None:
            placed.segments |= made
            return
        for name, segment in made.items():
            row, body = segments.row_name(name), Encoded(segments.TAG, segment)
            placed.cells[row] = sealer.value(row, segments.ROW_VERSION, self._value_header, body)
            placed.fresh.append(row)

    def _vouched(
        self, parent: Address, channels: list[str], metadata: dict[str, Any]
    ) -> tuple[list[tuple[str, int]], dict[str, DeltaDigest]]:
        known, found = self._recall.known(parent), {}
        if known.facts is None:
            return [], {}
        # A step ends only when each of its tasks has a result, so it has used any that vanished.
        results = self._recall.results(parent, with_vanished=metadata.get("source") == "loop")
        results = [write for write in results if write.channel in channels]
        for channel in () if known.has_unsealed_writes else channels:
            trail = known.facts.trails.get(channel)
            is_seeded = channel in known.facts.valued
            if is_seeded or channel not in known.facts.versions:
                trail = deltas.begun_at(parent.checkpoint_id, is_seeded=is_seeded)
            if trail is not None:
                own = (write for write in results if write.channel == channel)
                found[channel] = deltas.extended(trail, parent.checkpoint_id, own)
        return [(write.row_id, write.header.slot) for write in results if write.header], found

    def _encoded(self, value: Any, as_json: bool) -> Encoded:
        """As the saver itself would keep it, so that `unseal` has only to move bytes."""
        if not as_json:
            return self._encode(value)
        try:
            return Encoded(PLAIN_JSON, cleartext.dump_plain(value))
        except (TypeError, ValueError):
            raise EncodeError(
                "This saver keeps checkpoint metadata as JSON, and some of it is not JSON",
                "Keep only text, numbers, lists and dicts in metadata.",
            ) from None

    def _encoded_channel(self, channel: str, value: Any) -> Encoded:
        try:
            return self._encode(value)
        except SealpointError as error:
            raise error.locate(channel=channel) from None

    def _sized(self, cell: Encoded, channel: str | None = None) -> Encoded:
        """Refused up front, so that the store takes no part of the call."""
        largest = self._backend.largest_record
        if largest and len(cell.data) > largest:
            raise LimitError(
                f"A value is over the {largest:,} bytes that this store takes in one record",
                "Keep large values outside the state, or pass compress=True.",
            ).locate(channel=channel)
        return cell

    def put_writes(
        self,
        config: RunnableConfig | None,
        at: Address,
        key: Key,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        path: str,
    ) -> Steps[bool]:
        """Returns whether the call had results, as opposed to special writes alone."""
        slots = [WRITES_IDX_MAP.get(channel, n) for n, (channel, _) in enumerate(writes)]
        has_results = max(slots, default=-1) >= 0
        attempt = self._recall.known(at).attempts.get(task_id, 0) if has_results else 0
        row_id = calls.row_id(task_id, attempt)
        headers = calls.write_headers(
            slots, path, is_atomic=self._backend.atomic_writes, trusted=self._trusted
        )
        sealer = RowSealer(self._reader.sealer, key, at, self._options.compress)
        handed, noted = [], []
        for (channel, value), header in zip(writes, headers, strict=True):
            cell = sealer.write(row_id, channel, header, self._encoded_channel(channel, value))
            handed.append((channel, self._backend.write_for_saver(self._sized(cell, channel))))
            noted.append(calls.Write(row_id, channel, header, None))
        yield self._inner.put_writes(routed(config, at), handed, row_id, path)
        if has_results:
            self._recall.note_call(at, noted)
        return has_results
