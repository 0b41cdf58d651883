"""Deciding where each of a checkpoint's values goes: inline, in its own row, or in segments."""

from collections.abc import Collection, Mapping
from typing import Any

from sealpoint._langgraph import DeltaSnapshot
from sealpoint.errors import SealpointError
from sealpoint.seal import cleartext, compaction, segments
from sealpoint.seal.checkpoints import RowSealer
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import Header
from sealpoint.seal.rows import Encoded, ValueLayout
from sealpoint.wrappers.sealed.cache import CheckpointSummary
from sealpoint.wrappers.sealed.parts import Parts

NO_PARENT = CheckpointSummary(False, None, {}, (), {})


class Placement:
    """One checkpoint's values, laid out. What is unchanged since its parent is not stored again."""

    def __init__(
        self,
        parts: Parts,
        sealer: RowSealer,
        parent: CheckpointSummary,
        parents_values: Mapping[str, CompactValue],
    ) -> None:
        self._parts, self._backend, self._sealer = parts, parts.inner.backend, sealer
        self._layout, self._parent, self._old = self._backend.layout, parent, parents_values
        if self._layout is ValueLayout.UNKNOWN:
            # The parent may be from before the saver had a wrapper, and have segments in rows.
            self._old = {n: v for n, v in self._old.items() if not _has_segment_rows(v)}
        self.inline: dict[str, Any] = {}
        self.in_rows: list[str] = []
        self.compact: dict[str, CompactValue] = {}
        self.owned_segments: dict[bytes, bytes] = {}
        self.row_versions: dict[str, Any] = {}
        """The version of each value row that the checkpoint needs."""
        self.records: dict[str, Any] = {}
        """What the saver is handed for those rows."""
        self.new_rows: list[str] = []

    def place(self, checkpoint: Any, new_versions: Collection[str]) -> None:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        if self._layout is ValueLayout.INLINE:
            for name, value in values.items():
                self._place_without_rows(name, value)
            return
        old_versions = self._parent.versions
        unchanged = {n for n, v in versions.items() if old_versions.get(n) == v} - {*new_versions}
        for name, value in values.items():
            if cleartext.can_be_inline(value):
                self.inline[name] = value
            elif name in versions:  # Otherwise no row could be found for it, even without a seal.
                self._place_with_rows(name, value, versions[name], name in unchanged)
        if self._layout is ValueLayout.ROWS:
            # The saver itself would find such a row by its version, though it is given no value.
            for name in unchanged.intersection(self._parent.rows).difference(values):
                self._keep_parents_row(name)
            for value in self.compact.values():
                names = (segments.row_name(name) for name, _ in value.layout.segments)
                self.row_versions |= dict.fromkeys(names, segments.ROW_VERSION)

    @property
    def shares_rows(self) -> bool:
        """Whether it names rows that an earlier checkpoint stored."""
        return self._layout is ValueLayout.ROWS and len(self.row_versions) > len(self.new_rows)

    @property
    def segment_owners(self) -> set[str]:
        """The earlier checkpoints that hold its segments."""
        owners = {owner for v in self.compact.values() for _, owner in v.layout.segments if owner}
        return owners - {self._sealer.at.checkpoint_id}

    def _place_without_rows(self, name: str, value: Any) -> None:
        if self._may_compact(value):
            encoded = encode_channel(self._parts, name, value)
            if compaction.is_compactable(encoded):
                self._compact(name, encoded)
                return
        self.inline[name] = value

    def _place_with_rows(self, name: str, value: Any, version: Any, is_unchanged: bool) -> None:
        if is_unchanged and name in self._parent.rows:
            self._keep_parents_row(name)
            if self._layout is ValueLayout.UNKNOWN:
                self._seal_row(name, value, encode_channel(self._parts, name, value))
        elif is_unchanged and name in self._old and self._is_trusted_alike:
            self.compact[name] = self._old[name]
        else:
            encoded = encode_channel(self._parts, name, value)
            if self._may_compact(value) and compaction.is_compactable(encoded):
                self._compact(name, encoded)
                return
            self.in_rows.append(name)
            self.row_versions[name] = self._backend.row_version(version)
            self.new_rows.append(name)
            self._seal_row(name, value, encoded)

    @property
    def _is_trusted_alike(self) -> bool:
        return self._parent.trusted == self._parts.serializers.trusts

    def _may_compact(self, value: Any) -> bool:
        return self._parts.options.compact and type(value) in (list, dict)

    def _keep_parents_row(self, name: str) -> None:
        self.in_rows.append(name)
        self.row_versions[name] = self._parent.rows[name]

    def _seal_row(self, name: str, value: Any, encoded: Encoded) -> None:
        record = self._sealed(name, self.row_versions[name], encoded)
        is_snapshot = type(value) is DeltaSnapshot
        self.records[name] = self._backend.snapshot_for_saver(record) if is_snapshot else record

    def _compact(self, channel: str, encoded: Encoded) -> None:
        owner = None if self._layout is ValueLayout.ROWS else self._sealer.at.checkpoint_id
        old = self._old.get(channel)
        self.compact[channel], new_segments = compaction.compacted(encoded.data, old, owner)
        if owner is not None:
            self.owned_segments |= new_segments
            return
        for name, segment in new_segments.items():
            row, body = segments.row_name(name), Encoded(segments.TAG, segment)
            self.records[row] = self._sealed(row, segments.ROW_VERSION, body)
            self.new_rows.append(row)

    def _sealed(self, name: str, version: Any, body: Encoded) -> Encoded:
        header = _TRUSTED if self._parts.serializers.trusts else _ORDINARY
        return self._sealer.value(name, version, header, body)


_TRUSTED, _ORDINARY = Header(trusted=True), Header()


def _has_segment_rows(value: CompactValue) -> bool:
    return any(owner is None for _, owner in value.layout.segments)


def encode_channel(parts: Parts, channel: str, value: Any) -> Encoded:
    try:
        return parts.serializers.encode(value)
    except SealpointError as error:
        raise error.locate(channel=channel) from None
