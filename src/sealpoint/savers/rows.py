"""Sealing a checkpoint and its writes for a saver, and authenticating what the saver returns."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from sealpoint._langgraph import DeltaSnapshot, TranscriptRef, TranscriptWrite
from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError, EncodeError, LimitError, SealpointError, UnsealedError
from sealpoint.savers.backends import Backend
from sealpoint.savers.coder import one_error
from sealpoint.savers.opaque import Raw, RawCheckpoint, with_raws_read
from sealpoint.savers.sealing import Piece, Sealing
from sealpoint.savers.wrapper import check_shape, keeping_byte_arrays
from sealpoint.seal import layout, places
from sealpoint.seal.sealer import Contents

_TRANSCRIPTS = frozenset({TranscriptWrite, TranscriptRef})


class Address(NamedTuple):
    thread_id: Any
    namespace: str
    checkpoint_id: Any

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        given = config["configurable"]
        return cls(given["thread_id"], given.get("checkpoint_ns", ""), given.get("checkpoint_id"))

    def at(self, checkpoint_id: str | None) -> "Address":
        return Address(self.thread_id, self.namespace, checkpoint_id)

    @property
    def config(self) -> RunnableConfig:
        """Identifiers alone: a saver would copy the rest of a config into readable metadata."""
        given = {"thread_id": self.thread_id, "checkpoint_ns": self.namespace}
        if self.checkpoint_id:
            given["checkpoint_id"] = self.checkpoint_id
        return {"configurable": given}


class Write(NamedTuple):
    task_id: str
    channel: str
    piece: Piece


@dataclass
class Authentic:
    """A checkpoint and its writes, authenticated and still encoded."""

    row: CheckpointTuple
    address: Address
    body: Piece | dict[str, Any]
    """A dict only for an unsealed checkpoint that the saver has parsed itself."""
    facts: dict[str, Any] | None
    values: dict[str, Piece]
    writes: list[Write]

    @property
    def shown_parent(self) -> str | None:
        link = self.row.parent_config
        return link["configurable"]["checkpoint_id"] if link else None

    @property
    def parent(self) -> str | None:
        return self.facts["parent"] if self.facts else self.shown_parent


class SealedCheckpoint(NamedTuple):
    checkpoint: Any
    metadata: dict[str, Any]
    new_versions: dict[str, Any]
    stored_apart: dict[str, Any]
    """The version of each channel that now has a row of its own."""


class Rows:
    def __init__(self, sealing: Sealing, backend: Backend) -> None:
        self._sealing = sealing
        self._backend = backend
        self._dumps = sealing.coder.serializer.dumps_quietly

    def seal_checkpoint(
        self,
        parent: Address,
        checkpoint: Any,
        metadata: Mapping[str, Any],
        new_versions: Collection[str],
        already_stored: Mapping[str, Any],
    ) -> SealedCheckpoint:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        if not _TRANSCRIPTS.isdisjoint(map(type, values.values())):
            raise ConfigError(
                "Transcripts cannot be sealed: their entries are stored outside the checkpoint",
                "Use an ordinary channel or a DeltaChannel.",
            )
        outline, stored, fresh = None, {}, {}
        if self._backend.stores_values_apart:
            outline = layout.outline_of(checkpoint)
            held = {name: value for name, value in values.items() if layout.survives_jsonb(value)}
            checkpoint = {**checkpoint, "channel_values": held}
            for name, version in versions.items():
                is_stored = name not in new_versions and already_stored.get(name) == version
                if name not in held and (is_stored or name in values):
                    stored[name] = version
                    if not is_stored:
                        fresh[name] = self._seal_value(parent, name, version, values[name])
        else:
            checkpoint = keeping_byte_arrays(checkpoint)
        shown = layout.shown_metadata(metadata, self._sealing.options.searchable)
        facts = layout.checkpoint_facts(
            parent.checkpoint_id or None,
            self._encoded(metadata, self._backend.has_json_metadata),
            checkpoint["channel_values"],
            stored,
        )
        place = places.of_checkpoint(*parent.at(checkpoint["id"]), shown, outline)
        body = self._encoded(checkpoint, self._backend.has_json_checkpoint)
        record = self._sealing.sealer.seal(place, Contents(*body, facts))
        if outline is None:
            return SealedCheckpoint(
                RawCheckpoint(checkpoint["id"], Raw(SEALED, record)), shown, {}, {}
            )
        new = {name: versions[name] for name in fresh}
        return SealedCheckpoint(layout.with_record(outline, record, fresh), shown, new, stored)

    def _encoded(self, value: Any, as_json: bool) -> tuple[str, bytes]:
        """As the saver itself would keep it, so that `unseal` has only to move bytes."""
        if not as_json:
            return self._dumps(value)
        try:
            return layout.PLAIN_JSON, layout.dump_plain(value)
        except (TypeError, ValueError):
            raise EncodeError(
                "This saver keeps checkpoint metadata as JSON, and some of it is not JSON",
                "Keep only text, numbers, lists and dicts in metadata.",
            ) from None

    def _seal_value(self, at: Address, channel: str, version: Any, value: Any) -> Any:
        place = places.of_value(at.thread_id, at.namespace, channel, version)
        try:
            raw = self._sealing.seal_value(place, value, {})
        except SealpointError as error:
            raise error.locate(channel=channel) from None
        # Postgres marks snapshots, to know which threads it may not prune.
        return DeltaSnapshot(raw) if type(value) is DeltaSnapshot else raw

    def seal_writes(
        self, at: Address, writes: Iterable[tuple[str, Any]], task_id: str, task_path: str
    ) -> list[tuple[str, Raw]]:
        slotted = [(WRITES_IDX_MAP.get(name, n), name, v) for n, (name, v) in enumerate(writes)]
        facts = layout.write_facts(0, [slot for slot, _, _ in slotted], task_path)
        if self._backend.stores_calls_atomically and len(slotted) > 1:
            facts["id"] = os.urandom(8)
        sealed = []
        for slot, channel, value in slotted:
            place = places.of_write(*at, task_id, channel)
            try:
                raw = self._sealing.seal_value(place, value, facts | {"slot": slot})
                self._check_size(raw)
            except SealpointError as error:
                raise error.locate(channel=channel) from None
            sealed.append((channel, raw))
        return sealed

    def _check_size(self, raw: Raw) -> None:
        """Refused up front: a call that the store took only part of would look tampered with."""
        largest = self._backend.largest_record
        if largest and len(raw.data) > largest:
            raise LimitError(
                f"A write is over the {largest:,} bytes that this store takes in one record",
                "Keep large values outside the state, or pass compress=True.",
            )

    def authenticate(
        self, row: CheckpointTuple, at: Address, only: Collection[str] | None = None
    ) -> Authentic:
        """With `only`, other channels' values are checked to be there, and not opened."""
        body, facts = self._open_checkpoint(row, at)
        values = {}
        if self._backend.stores_values_apart:
            stored, versions = row.checkpoint["channel_values"], row.checkpoint["channel_versions"]
            for channel in facts["apart"] if facts else ():
                if type(stored.get(channel)) is not Raw:
                    raise layout.missing_value().locate(channel=channel)
            for channel, raw in stored.items():
                if (facts or type(raw) is Raw) and (only is None or channel in only):
                    place = places.of_value(*at[:2], channel, versions.get(channel))
                    values[channel] = self._open(place, raw, channel)
        return Authentic(row, at, body, facts, values, self._open_writes(row, at))

    def _open_checkpoint(self, row: CheckpointTuple, at: Address) -> tuple[Any, Any]:
        stored: Any = row.checkpoint
        if not self._backend.stores_values_apart:
            if stored.tag != SEALED:
                return self._sealing.accept(stored), None
            outline, record = None, stored.data
        elif layout.RECORD_KEY in stored:
            outline, record = layout.split_outline(stored)
        elif self._sealing.options.accept_unsealed:
            return stored, None
        else:
            raise UnsealedError
        try:
            shown = with_raws_read(row.metadata, lambda raw: raw.plain)
        except SealpointError:
            shown = None  # It then fails authentication, like any other edit.
        contents = self._sealing.sealer.open(places.of_checkpoint(*at, shown, outline), record)
        return Piece(*contents), contents.facts

    def _open(self, place: places.Place, raw: object, channel: str) -> Piece:
        try:
            return self._sealing.open(place, raw)
        except SealpointError as error:
            raise error.locate(channel=channel) from None

    def _open_writes(self, row: CheckpointTuple, at: Address) -> list[Write]:
        writes = [
            Write(task, channel, self._open(places.of_write(*at, task, channel), raw, channel))
            for task, channel, raw in row.pending_writes or ()
        ]
        # An unsealed row does not say which slot it fills, nor where it sorts.
        unsealed = {write.task_id for write in writes if write.piece.facts is None}
        sealed: list[tuple[str, Any]] = [
            (write.task_id, write.piece.facts) for write in writes if write.task_id not in unsealed
        ]
        layout.check_calls(sealed)
        if unsealed:
            return writes
        order = [(facts["path"], task, facts["slot"]) for task, facts in sealed]
        return [write for _, write in sorted(zip(order, writes, strict=True))]

    def metadata(self, found: Authentic) -> Any:
        if found.facts:
            tag, data = found.facts["metadata"]
            return self._sealing.load(Piece(tag, data, found.facts))
        return with_raws_read(
            found.row.metadata, lambda raw: self._sealing.load(self._sealing.accept(raw))
        )

    def decode(self, found: Authentic) -> CheckpointTuple:
        errors: list[SealpointError] = []

        def load(piece: Piece, channel: str | None = None) -> Any:
            try:
                return self._sealing.load(piece)
            except SealpointError as error:
                errors.append(error.locate(channel=channel))
                return None

        checkpoint: Any = load(found.body) if isinstance(found.body, Piece) else dict(found.body)
        held = found.facts["held"] if found.facts else ()
        apart = {
            name: load(value, name) for name, value in found.values.items() if name not in held
        }
        writes = [(task, channel, load(piece, channel)) for task, channel, piece in found.writes]
        if errors:
            raise one_error(errors, self._sealing.coder)
        metadata = self.metadata(found)
        check_shape(checkpoint, metadata)
        if apart:
            checkpoint["channel_values"] = {**checkpoint["channel_values"], **apart}
        return found.row._replace(checkpoint=checkpoint, metadata=metadata, pending_writes=writes)
