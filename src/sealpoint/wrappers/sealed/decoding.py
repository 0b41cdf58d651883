"""Building the values of a checkpoint that has passed the gate."""

from collections.abc import Collection
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import TASKS

from sealpoint.errors import SealpointError
from sealpoint.seal import deltas, gate, segments
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.rows import Address, Encoded, ValueLayout
from sealpoint.seal.writes import Write
from sealpoint.steps import Steps
from sealpoint.wrappers.inner import check_shape
from sealpoint.wrappers.sealed.cache import CheckpointSummary, Child, summary_of
from sealpoint.wrappers.sealed.reading import Reader, VerifiedCheckpoint


def load(
    reader: Reader, verified: VerifiedCheckpoint, began: int, *, may_be_extended: bool = True
) -> CheckpointTuple:
    """Decode a checkpoint, and cache what a run that goes on from it will need.

    `began` is the cache's `now()` from before the row was fetched.
    """
    opened, name = verified.opened, reader.name(verified.opened.at)
    compact = compact_values(reader, verified)
    row = decode(reader, verified, compact, verified.complete.writes)
    _expect_parent(reader, verified, row)
    kept = compact if may_be_extended and reader.parts.options.compact else None
    key = opened.record.key if opened.record else None
    reader.cache.add_checkpoint(name, summary(reader, verified, row), key, kept)
    reader.cache.add_read_writes(name, verified.complete, began)
    if witness := reader.parts.witness:
        entry = witness.last_read(opened.at, reader.scope)
        is_passed = entry is not None and opened.at.checkpoint_id < entry.at.checkpoint_id
        reader.cache.add_witnessed(name, is_passed=is_passed)
    for change in reader.parts.after_decoding:
        change(row)
    return row


def compact_values(
    reader: Reader, verified: VerifiedCheckpoint, only: Collection[str] | None = None
) -> dict[str, CompactValue]:
    """Put a checkpoint's compact values together from their segments, still encoded."""
    opened, values = verified.opened, {}
    if opened.header is None or not opened.header.compact:
        return {}
    for channel, layout in opened.header.compact.items():
        try:
            if only is None or channel in only:
                data, sizes = segments.assemble(
                    layout, verified.segment, reader.parts.sealer.limits
                )
                values[channel] = CompactValue(layout, data, sizes)
        except SealpointError as error:
            raise error.locate(opened.at.thread_id, opened.at.checkpoint_id, channel) from None
    return values


def decode(
    reader: Reader,
    verified: VerifiedCheckpoint,
    compact: dict[str, CompactValue],
    writes: list[Write],
) -> CheckpointTuple:
    """Build a checkpoint's values under the allowlist. One error lists every blocked type."""
    opened, errors = verified.opened, list[SealpointError]()
    record, at = opened.record, opened.at

    def built(content: Any, channel: str | None = None) -> Any:
        try:
            return reader.parts.serializers.decode(content)
        except SealpointError as error:
            errors.append(error.locate(at.thread_id, at.checkpoint_id, channel))
            return None

    contents = opened.values
    if record:
        contents = {n: value for n, value in contents.items() if n in record.header.in_rows}
        for name, value in compact.items():
            contents[name] = record._replace(body=Encoded("msgpack", value.data))
    checkpoint = built(record or opened.unverified.body)
    values = {name: built(content, name) for name, content in contents.items()}
    pending = [(w.task_id, w.channel, built(w.content, w.channel)) for w in writes]
    if errors:
        raise reader.one_error(errors)
    try:
        check_shape(checkpoint, metadata := reader.metadata(opened))
    except SealpointError as error:
        raise error.locate(at.thread_id, at.checkpoint_id) from None
    checkpoint = checkpoint | {"channel_values": checkpoint["channel_values"] | values}
    (keys, parents_keys), link = opened.unverified.savers_keys, opened.unverified_parent
    parent = reader.returned(at.at(link), parents_keys) if link else None
    return CheckpointTuple(reader.returned(at, keys), checkpoint, metadata, parent, pending)


def _expect_parent(reader: Reader, verified: VerifiedCheckpoint, row: CheckpointTuple) -> None:
    """Remember what a checkpoint needs of its parent.

    A host may walk a `DeltaChannel`'s ancestors itself, and would stop at a gap in silence.
    """
    opened, at = verified.opened, verified.opened.at
    if opened.header is None:
        return
    versions = row.checkpoint["channel_versions"]
    if not (replayed := deltas.replayed(row.metadata, versions, opened.header.channels)):
        return
    needs = gate.needs_of(opened.header, at.checkpoint_id, replayed)
    if needs.parent and not opened.unverified_parent:
        raise gate.missing_ancestor().locate(at.thread_id, at.checkpoint_id, replayed[0])
    if needs.parent:
        child = Child(verified.tenant, needs.parent_writes)
        reader.cache.add_child(reader.name(at.at(needs.parent)), at.checkpoint_id, child)


def summary(
    reader: Reader, verified: VerifiedCheckpoint, row: CheckpointTuple
) -> CheckpointSummary:
    record, unverified = verified.opened.record, verified.opened.unverified
    versions = row.checkpoint["channel_versions"]
    if record:
        return summary_of(
            record.header, versions, unverified.cleartext, record.key, verified.tenant
        )
    rows = {}
    if reader.backend.layout is not ValueLayout.UNKNOWN:
        # A saver may make up an old checkpoint's pending sends as it loads; they have no row.
        names = (name for name, value in unverified.values.items() if type(value) is Encoded)
        rows = {name: versions.get(name) for name in names if name != TASKS}
    valued = set(row.checkpoint["channel_values"])
    return CheckpointSummary(
        False, unverified.parent, dict(versions), valued, rows, verified.tenant
    )


def read_and_load(reader: Reader, at: Address) -> Steps[CheckpointTuple | None]:
    """Read, verify and decode a checkpoint, and so bring its cache entry up to date."""
    began = reader.cache.now()
    verified = yield from reader.read(at)
    return load(reader, verified, began) if verified else None
