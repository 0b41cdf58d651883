"""How `PostgresSaver` and `AsyncPostgresSaver` store things. This module needs no driver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint._langgraph import DeltaSnapshot
from sealpoint.backends.opaque import OpaqueSerde, Wrapped, plain
from sealpoint.backends.queries import Dialect, Query, QueryingBackend
from sealpoint.seal.cleartext import survives_json
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout, record_in

# The saver gathers an old checkpoint's pending sends into a list, through the serializer.
_GATHERED = "sealpoint-gathered"
# Its JSON functions, or its cast to bytea, on a value of the wrong form.
_BAD_DATA_STATES = ("22023", "22P02")


class _Serde(OpaqueSerde):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if type(obj) is list and obj and type(obj[0]) is Encoded:
            return _GATHERED, ormsgpack.packb(list(map(list, obj)))
        return super().dumps_typed(obj.value if type(obj) is DeltaSnapshot else obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == _GATHERED:
            return [Encoded(*send) for send in plain(Encoded("msgpack", data[1]))]
        return super().loads_typed(data)


@dataclass
class _Query:
    """Runs on the saver's own connection. Gives None where it cannot be made."""

    saver: Any
    query: Query

    def make(self) -> Any:
        from psycopg.rows import tuple_row

        if hasattr(self.saver, "loop"):  # An async saver that is called from another thread.
            return None
        with self.saver._cursor() as cursor:
            cursor.row_factory = tuple_row
            return cursor.execute(*self.query).fetchall()

    async def amake(self) -> Any:
        from psycopg.rows import tuple_row

        if not hasattr(self.saver, "loop"):
            return None
        async with self.saver._cursor() as cursor:
            cursor.row_factory = tuple_row
            return await (await cursor.execute(*self.query)).fetchall()


class PostgresBackend(QueryingBackend):
    savers = (
        "langgraph.checkpoint.postgres.PostgresSaver",
        "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver",
    )
    layout = ValueLayout.ROWS
    dialect = Dialect("checkpoint_writes", "blob", "%({})s", "metadata -> CAST(%(key)s AS TEXT)")
    json_metadata = True
    json_checkpoint = True
    dropped_metadata = ("writes",)
    atomic_writes = True

    def sealed_serde(self, own: Any, decrypt: Callable[[Encoded], Encoded]) -> OpaqueSerde:
        return _Serde(decrypt)

    def snapshot_for_saver(self, record: Encoded) -> Any:
        """Mark a snapshot as one, so that the saver knows which threads it may not prune."""
        return DeltaSnapshot(record)

    def stored(self, row: CheckpointTuple, at: Address) -> UnverifiedCheckpoint:
        stored = super().stored(row, at)
        for name, value in stored.values.items():
            if type(value) is DeltaSnapshot and record_in(value.value):  # As a wrapper has kept it.
                stored.values[name] = value.value
        return stored

    def plain_for_saver(self, checkpoint: Any, new_versions: Any) -> tuple[Any, Any]:
        """Wrap the scalars that JSONB would change or refuse, since the saver inlines scalars."""
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        wrapped = {
            channel: Wrapped(value)
            for channel, value in values.items()
            if isinstance(value, str | int | float)
            and not survives_json(value)
            and channel in versions
        }
        if not wrapped:
            return checkpoint, new_versions
        # An unchanged one may have been inline so far, with no row of its own.
        new_versions = {**{channel: versions[channel] for channel in wrapped}, **new_versions}
        return {**checkpoint, "channel_values": {**values, **wrapped}}, new_versions

    def matches(self, metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
        return _contains(metadata, wanted)

    def running(self, saver: Any, query: Query) -> _Query | None:
        return _Query(saver, query) if hasattr(saver, "_cursor") else None

    def is_damage(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in _BAD_DATA_STATES or super().is_damage(error)


def _contains(stored: Any, wanted: Any) -> bool:
    """Tell whether one value contains another, as JSONB's `@>` does."""
    if isinstance(wanted, Mapping):
        return isinstance(stored, Mapping) and all(
            key in stored and _contains(stored[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list | tuple):
        return isinstance(stored, list) and all(
            any(_contains(item, value) for item in stored) for value in wanted
        )
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)


POSTGRES = PostgresBackend()
