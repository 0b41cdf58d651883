"""Sealing a saver of which nothing is known: it is handed an ordinary checkpoint of plain data.

Each record is `[text]`. The list keeps a saver from inlining it, and text survives where bytes may
not. The checkpoint's own record is the value of a reserved channel.
"""

import os
from collections.abc import Callable, Collection
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from sealpoint.backends.base import Backend, cannot_be_sealed
from sealpoint.backends.opaque import OpaqueSerde, plain
from sealpoint.codec.tags import SEALED
from sealpoint.errors import UnsealedError
from sealpoint.seal import shown
from sealpoint.seal.stored import Address, Encoded, StoredCheckpoint

_RECORD_CHANNEL = "__sealpoint__"
_MARK = "sealpoint:"
_TTL_ATTRIBUTES = ("ttl", "ttl_seconds", "ttl_config")


class _InertSerde(OpaqueSerde):
    """Gives a saver the plain data that it may need to look into, and refuses all else."""

    def __init__(self, decrypt: Callable[[Encoded], Encoded], allowlisting: Any) -> None:
        super().__init__(decrypt)
        self._allowlisting = allowlisting

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = plain(super().loads_typed(data))
        if type(value) is not Encoded:
            return value
        if self._allowlisting is None:
            raise UnsealedError
        return self._allowlisting.loads_typed(value)


def _cell(value: Any) -> Any:
    match value:
        case [str(text)] if text.startswith(_MARK):
            return Encoded(SEALED, shown.from_text(text[len(_MARK) :]))
    return value


class GenericBackend(Backend):
    values_apart = True
    needs_every_value = True
    calls_in_order = False
    lists_by_id = False
    filters_metadata = False
    matches_exactly = False

    def check_sealable(self, saver: Any) -> None:
        if any("Shallow" in cls.__name__ for cls in type(saver).__mro__):
            raise cannot_be_sealed(
                saver,
                "it keeps one row for each channel, and overwrites it",
                "Use the saver that keeps history, and trim that with `sealpoint prune`.",
            )

    def has_ttl(self, saver: Any) -> bool:
        return any(getattr(saver, name, None) for name in _TTL_ATTRIBUTES)

    def sealed_serde(
        self, own: Any, decrypt: Callable[[Encoded], Encoded], allowlisting: Any
    ) -> OpaqueSerde:
        return _InertSerde(decrypt, allowlisting)

    def sealed_for_saver(self, sealed: StoredCheckpoint, fresh: Collection[str]) -> tuple[Any, Any]:
        assert sealed.outline is not None
        # A saver keeps the first row of a version, so each `put` needs one of its own.
        versions = {**sealed.outline["channel_versions"], _RECORD_CHANNEL: self.row_version()}
        cells = {**sealed.values, _RECORD_CHANNEL: sealed.body}
        checkpoint = {
            **sealed.outline,
            "channel_values": {name: self.write_for_saver(cell) for name, cell in cells.items()},
            "channel_versions": versions,
            "versions_seen": {},
            "updated_channels": None,
        }
        return checkpoint, {name: versions[name] for name in (*fresh, _RECORD_CHANNEL)}

    def row_version(self, version: Any = None) -> Any:
        """The graph's own versions may be numbers, which two branches of a thread both use."""
        return f"{1:032}.{int.from_bytes(os.urandom(12))}"

    def write_for_saver(self, cell: Encoded) -> Any:
        return [_MARK + shown.as_text(cell.data)]

    def stored(self, row: CheckpointTuple, at: Address) -> StoredCheckpoint:
        stored = super().stored(row, at)
        stored.values = {name: _cell(value) for name, value in stored.values.items()}
        stored.writes = [(task, channel, _cell(value)) for task, channel, value in stored.writes]
        if self.looks_sealed(row.checkpoint):
            versions = dict(row.checkpoint["channel_versions"])
            versions.pop(_RECORD_CHANNEL, None)
            stored.outline = shown.outline_of({**row.checkpoint, "channel_versions": versions}, {})
            # A record that is missing is one that is cut short.
            stored.body = stored.values.pop(_RECORD_CHANNEL, Encoded(SEALED, b""))
        return stored

    def plain_for_saver(self, checkpoint: Any, new_versions: Any) -> tuple[Any, Any]:
        return checkpoint, new_versions

    def looks_sealed(self, checkpoint: Any) -> bool:
        tables = ("channel_values", "channel_versions")
        return super().looks_sealed(checkpoint) or (
            isinstance(checkpoint, dict)
            and any(_RECORD_CHANNEL in (checkpoint.get(table) or ()) for table in tables)
        )


GENERIC = GenericBackend()
