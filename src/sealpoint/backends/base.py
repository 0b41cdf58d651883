"""What a backend says of its savers: how they store things, and how their tuples are shaped."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from sealpoint.backends.opaque import OpaqueSerde, plain, with_leaves
from sealpoint.codec.kinds.scalars import byte_array_record
from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout, record_in
from sealpoint.steps import Effect

# What a saver's own parsing raises on a row that it did not write.
PARSING_ERRORS = (LookupError, TypeError, AttributeError, RecursionError, ValueError)


class AncestorWrite(NamedTuple):
    """A row of the query that `Backend.ancestor_writes` makes."""

    checkpoint_id: str
    row_id: str | None
    """None in the one row that only says that the ancestor exists."""
    channel: str
    tag: str
    data: bytes
    siblings: int
    """How many rows its task has there, itself included."""


class Backend:
    """How one database's savers store things. By default, each checkpoint whole, by `serde`."""

    savers: tuple[str, ...] = ()
    """Its saver classes, by name, because most of their packages are optional."""

    is_generic = False
    """It serves any saver, through the API that all of them have."""
    layout = ValueLayout.INLINE
    json_metadata = False
    json_checkpoint = False
    dropped_metadata: tuple[str, ...] = ()
    atomic_writes = False
    """It stores all of a task's writes or none, so those of two runs never interleave."""
    writes_in_order = True
    replaces_writes = True
    """A later answer, interrupt or error of a task takes the place of the earlier one."""
    largest_record: int | None = None
    lists_by_id = True
    """`list` gives the highest checkpoint ids first, across threads too, and heeds `before`."""
    sorts_whole_rows = False
    """Outside one namespace, `list` reads every row to find the newest. `addresses` does not."""
    filters_metadata = True
    echoes_config = False
    """Asked for a checkpoint by its id, it answers with the caller's own config."""
    matches_exactly = True
    """It answers only with rows whose identifiers are those asked for."""

    def check_protectable(self, saver: Any) -> None:
        """Raise `ConfigError` if this saver can build what no serializer sees."""

    def check_sealable(self, saver: Any) -> None:
        """Raise `ConfigError` if this saver cannot keep to the seal."""

    def has_ttl(self, saver: Any) -> bool:
        return False

    def is_own_serializer(self, serde: object) -> bool:
        """Tell whether `sealed_serde` can stand in for a serializer that is not LangGraph's."""
        return False

    def sealed_serde(self, own: Any, decrypt: Callable[[Encoded], Encoded]) -> SerializerProtocol:
        """Return what stands in for the saver's serializer under a seal. It builds nothing."""
        return OpaqueSerde(decrypt)

    def cleartext_checkpoint_of(
        self, checkpoint: Any, row_versions: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return what stays readable of a checkpoint whose values have rows of their own."""
        return cleartext.cleartext_checkpoint_of(checkpoint, row_versions)

    def sealed_for_saver(
        self, sealed: UnverifiedCheckpoint, fresh: Collection[str]
    ) -> tuple[Any, Any]:
        """Return the checkpoint and the new versions to `put`. `fresh` names the new rows."""
        if sealed.cleartext is None:
            empty: dict[str, Any] = {"channel_values": {}, "channel_versions": {}}
            return {"id": sealed.at.checkpoint_id, **empty, cleartext.RECORD_KEY: sealed.body}, {}
        versions = sealed.cleartext["channel_versions"]
        checkpoint = cleartext.with_record(sealed.cleartext, sealed.body.data, sealed.values)
        return checkpoint, {name: versions[name] for name in fresh}

    def row_version(self, version: Any) -> Any:
        """Return the version that a new row of a channel value is stored under."""
        return version

    def snapshot_for_saver(self, record: Encoded) -> Any:
        """Return what a saver is handed for the sealed value of a delta snapshot."""
        return record

    def write_for_saver(self, record: Encoded) -> Any:
        return record

    def stored(self, row: CheckpointTuple, at: Address) -> UnverifiedCheckpoint:
        """Return what a saver has loaded through `sealed_serde`, as a checkpoint at an address."""
        link = row.parent_config
        parent = link["configurable"]["checkpoint_id"] if link else None
        body: Any = row.checkpoint
        stored = UnverifiedCheckpoint(
            at, parent, body, row.metadata, writes=row.pending_writes or []
        )
        if self.layout.has_value_rows:
            stored.values = dict(body["channel_values"])
            if cleartext.RECORD_KEY in body:
                stored.cleartext, record = cleartext.split_cleartext_checkpoint(body)
                stored.body = Encoded(SEALED, record)
        elif type(body) is dict and record_in(body.get(cleartext.RECORD_KEY)):
            stored.body = body[cleartext.RECORD_KEY]  # A wrapper has kept what it was handed.
        if record_in(stored.body) is not None:
            stored.metadata = with_leaves(stored.metadata, plain)
        return stored

    def plain_for_saver(self, checkpoint: Any, new_versions: Any) -> tuple[Any, Any]:
        """Return an unsealed checkpoint and its new versions, such that each value stays exact."""
        if self.layout.has_value_rows:
            return checkpoint, new_versions
        return with_byte_arrays_kept(checkpoint), new_versions

    def matches(self, metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
        """Tell whether metadata matches a `list(filter=...)`, as the saver itself would."""
        return all(at_path(metadata, key) == value for key, value in wanted.items())

    def addresses(
        self, saver: Any, thread_id: Any, before: str | None, limit: int | None
    ) -> Effect | None:
        """Return one query, if the database has one, for the newest checkpoints' identifiers.

        It covers one thread, or all. By it, a listing gets past a row that the saver cannot parse.
        """
        return None

    def existing(self, saver: Any, at: Address, ids: Sequence[str]) -> Effect | None:
        """Return one query, if the database has one, for those of some checkpoints that exist."""
        return None

    def ancestor_writes(
        self, saver: Any, parent: Address, since: str, channels: Sequence[str]
    ) -> Effect | None:
        """Return one query, if the database has one, for some channels' writes at ancestors.

        They run from `parent` back to `since`. The result has the fields of `AncestorWrite`.
        """
        return None

    def lacking(self, saver: Any, key: str, limit: int) -> Effect | None:
        """Return one query, if the database has one, for the oldest checkpoints' identifiers.

        It takes those whose cleartext metadata lacks a key.
        """
        return None

    def is_damage(self, error: Exception) -> bool:
        """Tell whether the saver or its driver raises such an error on a damaged row.

        A caller's mistake may raise the same, so a wrapper tries the call without the row.
        """
        return isinstance(error, PARSING_ERRORS)

    def names_a_row(self, error: Exception) -> bool:
        """Tell whether nothing but a damaged row raises such an error."""
        return False


def with_byte_arrays_kept(checkpoint: Any) -> Any:
    """Return a checkpoint whose bytearray channels msgpack will not turn into bytes."""
    values = checkpoint["channel_values"]
    if bytearray not in map(type, values.values()):
        return checkpoint
    kept = {k: byte_array_record(v) if type(v) is bytearray else v for k, v in values.items()}
    return {**checkpoint, "channel_values": kept}


def reads_as_its_class_does(saver: Any, backend: Backend) -> bool:
    """Tell whether a query finds what the saver does. A subclass may have a way of its own."""
    for cls in type(saver).__mro__:
        if f"{cls.__module__}.{cls.__name__}" in backend.savers:
            return True
        if not {"get_tuple", "aget_tuple"}.isdisjoint(vars(cls)):
            break
    return False


def cannot_be_sealed(saver: object, why: str, fix: str) -> ConfigError:
    return ConfigError(f"{type(saver).__name__} cannot be sealed: {why}", fix)


def at_path(metadata: Any, path: str) -> Any:
    """Return the value that a filter's key names, which may be a dotted path."""
    if path in metadata:
        return metadata[path]
    for key in path.split("."):
        metadata = metadata.get(key) if isinstance(metadata, Mapping) else None
    return metadata
