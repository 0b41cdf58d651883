"""Sealing a checkpoint or a task's writes, and handing them to the saver."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, get_checkpoint_metadata

from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import ConfigError, EncodeError, LimitError
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, deltas
from sealpoint.seal.checkpoints import RowSealer
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader, DeltaDigest
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint
from sealpoint.seal.writes import Write, WriteSlot, is_special, write_headers
from sealpoint.steps import Steps
from sealpoint.wrappers.configs import further_keys
from sealpoint.wrappers.sealed.cache import CheckpointSummary, summary_of
from sealpoint.wrappers.sealed.placement import NO_PARENT, Placement, encode_channel
from sealpoint.wrappers.sealed.reading import Reader


@dataclass(slots=True)
class NewCheckpoint:
    """The arguments of a `put`."""

    parent: Address
    checkpoint: Any
    metadata: dict[str, Any]
    new_versions: Any
    is_copy: bool = False
    at: Address = field(init=False)
    replayed: list[str] = field(init=False)
    """The `DeltaChannel`s that it has no value of."""

    def __post_init__(self) -> None:
        versions, values = self.checkpoint["channel_versions"], self.checkpoint["channel_values"]
        self.parent = self.parent.at(self.parent.as_text[2])
        self.at = self.parent.at(self.checkpoint["id"])
        self.replayed = deltas.replayed(self.metadata, versions, values)


def _check_text(what: str, *names: Any) -> None:
    """Refuse what would be sealed in a header, and make a load take the record for damaged."""
    try:
        "".join(names)
    except TypeError:
        raise ConfigError(f"{what} must be text", "Convert it with str().") from None


class Base(NamedTuple):
    """What a new checkpoint builds on. With the defaults it shares no row with another."""

    parent: CheckpointSummary = NO_PARENT
    compact_values: Mapping[str, CompactValue] = {}
    """The parent's."""
    segments: Mapping[bytes, bytes] = {}
    """Those of the row that it replaces, which later checkpoints may need."""
    revision: int = 0
    is_stored: bool = False
    """The store has the checkpoint already."""
    may_be_old: bool = False
    """It may have been made some time ago, and not by a run that is at work."""


def put_checkpoint(reader: Reader, key: Key, new: NewCheckpoint, base: Base) -> Steps[Placement]:
    """Seal a checkpoint, store it, and cache it."""
    parts, backend, checkpoint = reader.parts, reader.backend, new.checkpoint
    _check_text("A channel's name", *checkpoint["channel_values"])
    sealer = RowSealer(parts.sealer, key, new.at, parts.options.compress)
    placed = Placement(parts, sealer, base.parent, base.compact_values)
    placed.place(checkpoint, new.new_versions)

    metadata = {k: v for k, v in new.metadata.items() if k not in backend.dropped_metadata}
    required_writes, digests = _delta_needs(reader, new)
    header = CheckpointHeader(
        parent=new.parent.checkpoint_id,
        metadata=_encoded(reader, metadata, as_json=backend.json_metadata),
        inline=list(placed.inline),
        in_rows=placed.in_rows,
        required_writes=required_writes,
        delta_digests=digests,
        compact={name: value.layout for name, value in placed.compact.items()},
        segments={**base.segments, **placed.owned_segments},
        revision=base.revision,
        copied=base.revision > 0 and base.may_be_old,
        scope=list(reader.scope),
        trusted=parts.serializers.trusts,
    )
    body, readable = {**checkpoint, "channel_values": placed.inline}, None
    if backend.layout.has_value_rows:
        readable = backend.cleartext_checkpoint_of(body, placed.row_versions)
    else:
        body = backend.plain_for_saver(body, {})[0]
    searchable = with_scope(
        reader, cleartext.cleartext_metadata(metadata, parts.options.searchable)
    )
    encoded = _encoded(reader, body, as_json=backend.json_checkpoint)
    record = _within_size(reader, sealer.checkpoint(header, encoded, searchable, readable))

    rows = UnverifiedCheckpoint(new.at, header.parent, record, searchable, readable, placed.records)
    reader.savers_keys = yield from store(reader, rows, placed.new_rows)
    summary = summary_of(header, checkpoint["channel_versions"], readable, key, key.tenant)
    summary.was_stored_again = base.is_stored
    reader.cache.add_checkpoint(reader.name(new.at), summary, key, placed.compact)
    return placed


def with_scope(reader: Reader, metadata: Any) -> Any:
    """Return cleartext metadata with the scope's keys, which a saver would copy into it."""
    if not reader.keys:
        return metadata
    return get_checkpoint_metadata({"configurable": reader.keys}, metadata)


def store(
    reader: Reader, sealed: UnverifiedCheckpoint, new_rows: Collection[str]
) -> Steps[dict[str, Any]]:
    """Hand a sealed checkpoint to the saver. Return the further keys of the saver's config."""
    checkpoint, new_versions = reader.backend.sealed_for_saver(sealed, new_rows)
    config, extra = reader.routed(sealed.at.at(sealed.parent)), reader.extra.get("put", {})
    call = reader.inner.call("put", config, checkpoint, sealed.metadata, new_versions, **extra)
    return further_keys((yield from reader.inner.put(call)))


def _delta_needs(
    reader: Reader, new: NewCheckpoint
) -> tuple[list[WriteSlot], dict[str, DeltaDigest]]:
    """Return the writes that a checkpoint requires at its parent, and its delta digests."""
    if not (replayed := new.replayed):
        return [], {}
    entry = reader.cache.entry(name := reader.name(new.parent))
    if (parent := entry.summary) is None:
        return [], {}
    # A step ends only when each of its tasks has a result, so it has used any that vanished.
    writes = reader.cache.writes(name, with_vanished=new.metadata.get("source") == "loop")
    writes = [write for write in writes if write.channel in replayed and not is_special(write)]
    digests, parent_id = {}, new.parent.checkpoint_id
    for channel in () if entry.has_unsealed_writes else replayed:
        so_far = parent.delta_digests.get(channel)
        if channel in parent.valued or channel not in parent.versions:
            so_far = deltas.begun_at(parent_id, is_seeded=channel in parent.valued)
        if so_far is not None:
            own = (write for write in writes if write.channel == channel)
            digests[channel] = deltas.extended(so_far, parent_id, own)
    return [(write.row_id, write.header.slot) for write in writes if write.header], digests


def slots_of(writes: Sequence[tuple[str, Any]]) -> list[int]:
    return [WRITES_IDX_MAP.get(channel, n) for n, (channel, _) in enumerate(writes)]


def put_writes(
    reader: Reader,
    key: Key,
    at: Address,
    writes: Sequence[tuple[str, Any]],
    row_id: str,
    path: str,
    revisions: Mapping[int, int],
) -> Steps[None]:
    """Seal a task's writes, store them, and cache them. `revisions` are by special slot."""
    parts, backend = reader.parts, reader.backend
    _check_text("A task's path", path)
    headers = write_headers(
        slots_of(writes), path, is_atomic=backend.atomic_writes, trusted=parts.serializers.trusts
    )
    sealer = RowSealer(parts.sealer, key, at, parts.options.compress)
    for_saver, stored = [], []
    for (channel, value), header in zip(writes, headers, strict=True):
        if header.slot in revisions:
            header.revision = revisions[header.slot]
        record = sealer.write(row_id, channel, header, encode_channel(parts, channel, value))
        for_saver.append((channel, backend.write_for_saver(_within_size(reader, record, channel))))
        stored.append(Write(row_id, channel, header, None))
    extra = reader.extra.get("put_writes", {})
    yield from reader.inner.put_writes(reader.routed(at), for_saver, row_id, path, extra)
    reader.cache.add_stored_writes(reader.name(at), stored)


def _encoded(reader: Reader, value: Any, *, as_json: bool) -> Encoded:
    """Encode as the saver itself would, so that `unseal` has only to move bytes."""
    if not as_json:
        return reader.parts.serializers.encode(value)
    try:
        return Encoded(PLAIN_JSON, cleartext.dump_plain(value))
    except (TypeError, ValueError):
        raise EncodeError(
            "This saver keeps checkpoint metadata as JSON, and some of it is not JSON",
            "Keep only text, numbers, lists and dicts in metadata.",
        ) from None


def _within_size(reader: Reader, record: Encoded, channel: str | None = None) -> Encoded:
    """Refuse a large record up front, so that the store takes none of its siblings."""
    largest = reader.backend.largest_record
    if largest and len(record.data) > largest:
        raise LimitError(
            f"A value is over the {largest:,} bytes that this store takes in one record",
            "Keep large values outside the state, or pass compress=True.",
        ).locate(channel=channel)
    return record
