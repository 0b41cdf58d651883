"""Sealing a saver of which nothing is known: it is handed an ordinary checkpoint of plain data.

Each record is `[text]`. The list keeps a saver from inlining it, and text survives where bytes may
not. The checkpoint's own record is the value of a reserved channel.
"""

import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from sealpoint.backends.base import Backend, cannot_be_sealed, with_byte_arrays_kept
from sealpoint.backends.generic import redis
from sealpoint.backends.generic.inert import InertSerde, as_encoded, holds_encoded
from sealpoint.backends.generic.marks import (
    MARK,
    RECORD_CHANNEL,
    has_record_channel,
    is_sealed_value,
)
from sealpoint.codec.tags import SEALED
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout

_TTL_ATTRIBUTES = ("ttl", "ttl_seconds", "default_ttl")
_EXACT_IN_JSON = 53
_DEFERRED = "DeferredCheckpointSaver"


class GenericBackend(Backend):
    is_generic = True
    layout = ValueLayout.UNKNOWN
    writes_in_order = False
    replaces_writes = False
    lists_by_id = False
    filters_metadata = False
    matches_exactly = False

    def __init__(self, *, counts_versions: bool = False) -> None:
        self._counts_versions = counts_versions
        """The saver's own versions are integers, so it may have no column for text."""

    def check_sealable(self, saver: Any) -> None:
        names = [cls.__name__ for cls in type(saver).__mro__]
        if any("Shallow" in name for name in names):
            raise cannot_be_sealed(
                saver,
                "it keeps one row for each channel, and overwrites it",
                "Use the saver of the same package that keeps history, whose name has no "
                "'Shallow'.",
            )
        if _DEFERRED in names:
            raise cannot_be_sealed(
                saver,
                "it drops checkpoints that later ones need",
                f"Seal the saver inside it: {_DEFERRED}(sealpoint.SealedSaver(saver, keys)), and "
                "call protect(graph) without keys.",
            )

    def has_ttl(self, saver: Any) -> bool:
        """Look for a TTL on the saver, in a dict of its settings, and on its helper objects."""
        own = getattr(saver, "__dict__", {})
        tables = [
            own,
            *(v if type(v) is dict else getattr(v, "__dict__", {}) for v in own.values()),
        ]
        found = [getattr(saver, name, None) for name in _TTL_ATTRIBUTES]
        return any(found + [table.get(name) for table in tables for name in _TTL_ATTRIBUTES])

    def is_own_serializer(self, serde: object) -> bool:
        return redis.is_its_serializer(serde)

    def sealed_serde(self, own: Any, decrypt: Callable[[Encoded], Encoded]) -> SerializerProtocol:
        return redis.Serde(own) if redis.is_its_serializer(own) else InertSerde(decrypt)

    def cleartext_checkpoint_of(
        self, checkpoint: Any, row_versions: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the cleartext with its versions as text, which a saver may turn them into."""
        as_text = {name: str(version) for name, version in row_versions.items()}
        return cleartext.cleartext_checkpoint_of(checkpoint, as_text)

    def sealed_for_saver(
        self, sealed: UnverifiedCheckpoint, fresh: Collection[str]
    ) -> tuple[Any, Any]:
        assert sealed.cleartext is not None
        # A saver keeps the first row of a version, so each `put` needs one of its own.
        versions = {**sealed.cleartext["channel_versions"], RECORD_CHANNEL: self.row_version()}
        if self._counts_versions:
            versions = {n: int(v) if v.isdecimal() else v for n, v in versions.items()}
        records = {**sealed.values, RECORD_CHANNEL: sealed.body}
        checkpoint = {
            **sealed.cleartext,
            "channel_values": {
                name: self.write_for_saver(record) for name, record in records.items()
            },
            "channel_versions": versions,
            "versions_seen": {},
            "updated_channels": None,
        }
        return checkpoint, {name: versions[name] for name in (*fresh, RECORD_CHANNEL)}

    def row_version(self, version: Any = None) -> Any:
        """Return a random version. The graph's own may be numbers, which two forks both use."""
        if self._counts_versions:
            return str(secrets.randbits(_EXACT_IN_JSON))
        return f"{1:032}.{secrets.randbits(96)}"

    def write_for_saver(self, record: Encoded) -> Any:
        return [MARK + cleartext.as_text(record.data)]

    def stored(self, row: CheckpointTuple, at: Address) -> UnverifiedCheckpoint:
        # One of a wrapper's savers may have stored it whole, before there were others.
        whole = cast("Any", row.checkpoint)
        stored = Backend().stored(row, at) if type(whole) is Encoded else super().stored(row, at)
        is_sealed = has_record_channel(row.checkpoint)
        as_stored = _as_stored if is_sealed else _as_unsealed
        stored.values = {name: as_stored(value) for name, value in stored.values.items()}
        stored.writes = [
            (task, channel, _as_stored(value)) for task, channel, value in stored.writes
        ]
        if is_sealed:
            versions = dict(row.checkpoint["channel_versions"])
            versions.pop(RECORD_CHANNEL, None)
            stored.cleartext = self.cleartext_checkpoint_of(row.checkpoint, versions)
            stored.values.update(dict.fromkeys(versions.keys() - stored.values.keys(), _CUT_SHORT))
            body = stored.values.pop(RECORD_CHANNEL, None)
            stored.body = body if type(body) is Encoded and body.tag == SEALED else _CUT_SHORT
        return stored

    def plain_for_saver(self, checkpoint: Any, new_versions: Any) -> tuple[Any, Any]:
        return with_byte_arrays_kept(checkpoint), new_versions


# Stands for a record that is missing.
_CUT_SHORT = Encoded(SEALED, b"")


def _as_stored(value: Any) -> Any:
    if is_sealed_value(value):
        return Encoded(SEALED, cleartext.from_text(value[0][len(MARK) :]))
    return _as_unsealed(value)


def _as_unsealed(value: Any) -> Any:
    return as_encoded(value) if holds_encoded(value) else value


GENERIC = GenericBackend()
GENERIC_WITH_INTEGERS = GenericBackend(counts_versions=True)
