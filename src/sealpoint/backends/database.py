"""A checkpoint store's own database, read and written row by row, with no saver in between."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

from langgraph.checkpoint.serde.base import CipherProtocol

from sealpoint.backends.base import Backend
from sealpoint.backends.items import ItemRows
from sealpoint.backends.opaque import plain
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError
from sealpoint.jsontext import load_plain
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint


class CheckpointRow(NamedTuple):
    """Like the other rows, it is as stored and unverified: any field may hold anything."""

    thread_id: str
    namespace: str
    checkpoint_id: str
    parent: str | None
    tag: Any
    data: Any
    metadata: Any
    """In the database's own form. See `Database.metadata_of`."""

    @property
    def at(self) -> Address:
        return Address(self.thread_id, self.namespace, self.checkpoint_id)


class ValueRow(NamedTuple):
    thread_id: str
    namespace: str
    channel: str
    version: str
    tag: Any
    data: Any


class WriteRow(NamedTuple):
    thread_id: str
    namespace: str
    checkpoint_id: str
    task_id: str
    slot: int
    task_path: str
    channel: str
    tag: Any
    data: Any

    @property
    def at(self) -> Address:
        return Address(self.thread_id, self.namespace, self.checkpoint_id)


Row: TypeAlias = CheckpointRow | ValueRow | WriteRow
TABLE_NAMES = {CheckpointRow: "checkpoints", ValueRow: "values", WriteRow: "writes"}
KEY_SIZES = {CheckpointRow: 3, ValueRow: 4, WriteRow: 5}
"""How many of a row's first fields identify it."""


def key_of(row: Row) -> tuple[Any, ...]:
    return row[: KEY_SIZES[type(row)]]


def size_of(value: Any) -> int:
    """Return how many bytes a row takes, or a list or a dict in one."""
    size = 0
    for part in value.items() if type(value) is dict else value:
        if type(part) in (str, bytes):
            size += len(part)
        elif isinstance(part, dict | list | tuple):
            size += size_of(part)
    return size


class NewCheckpoint(NamedTuple):
    """A checkpoint to add, laid out as the backend stores it, with its metadata encoded if it has
    no seal.
    """

    stored: UnverifiedCheckpoint
    fresh: dict[str, Any]
    """The version of each of its values that has yet to get a row."""
    snapshots: list[str]
    """The channels whose values are snapshots of a `DeltaChannel`."""


class NoTables(ConfigError):
    """There is no checkpoint store at a location, though one could be made there."""


class Busy(ConfigError):
    """The work met the application's. What it left loads, and it can be tried again."""

    def __init__(self, problem: str = "The store is locked, and the wait for it timed out") -> None:
        super().__init__(problem, "Run the command again when the store is less busy.")


class Unreached(SealpointError):
    """Part of a store could not be listed, and so was not looked at."""


class Database(ABC):
    """The raw rows of a store. Reading and writing need a `transaction` around them."""

    backend: Backend
    has_transactions = True
    """Without them each change counts at once, so their order has to be safe at every step."""
    has_write_lock = False
    """No other connection can write during a write transaction."""
    has_write_columns = True
    """Its rows have a write's own slot and task path."""
    can_change_rows = True
    """`put`, `replace` and `delete` work."""
    keeps_parent_links = True
    """A row names its parent. A saver of the application's own need not see to that."""
    cipher: CipherProtocol | None = None
    """That of the saver's `EncryptedSerializer`, if the store was named by such a saver."""
    after_sealing = ""
    """What the operator has left to do, since `erase_old_bytes` cannot."""

    @abstractmethod
    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """Give one view of the store, where it has that, and turn the driver's errors into ours."""

    @property
    def writer(self) -> "Database":
        """The same store, for transactions that commit while this one keeps its view."""
        return self

    @abstractmethod
    def threads(self) -> list[str]:
        """Return every thread id in any row."""

    def newest(self, thread_id: str | None = None) -> Iterator[Address]:
        """Yield the newest checkpoint of each namespace, in one thread or thread after thread."""
        for each in self.threads() if thread_id is None else [thread_id]:
            yield from {row.namespace: row.at for row in self.checkpoints(each)}.values()

    @abstractmethod
    def count(self, thread_id: str | None = None) -> int:
        """Return the number of rows in a thread, or in all."""

    @abstractmethod
    def checkpoints(self, thread_id: str, *, newest_first: bool = False) -> Iterator[CheckpointRow]:
        """Stream a thread's checkpoints by namespace, each in the order of its ids."""

    @abstractmethod
    def writes(self, thread_id: str) -> Iterator[WriteRow]:
        """Stream a thread's writes by checkpoint and task, each in the order of its slots."""

    def values(self, thread_id: str) -> Iterator[ValueRow]:
        return iter(())

    def rows(self, thread_id: str) -> Iterator[Row]:
        """Stream a thread's rows. Writes come last, so a live store has those that are required."""
        return chain.from_iterable(
            table(thread_id) for table in (self.values, self.checkpoints, self.writes)
        )

    def rows_by_thread(self, thread_ids: list[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        """Stream the `rows` of many threads, in any order. Finish one before the next."""
        return ((thread_id, self.rows(thread_id)) for thread_id in thread_ids)

    @abstractmethod
    def checkpoint(self, at: Address) -> CheckpointRow | None: ...

    def value(self, thread_id: str, namespace: str, channel: str, version: str) -> ValueRow | None:
        return None

    def find(self, row: Row) -> Row | None:
        """Return the stored row that has this one's key."""
        rows = self.rows(row.thread_id)
        return next((one for one in rows if key_of(one) == key_of(row)), None)

    def checkpoint_stamps(self, thread_id: str) -> dict[tuple[Any, ...], object]:
        """Return for each checkpoint's address something that changes when it is stored again."""
        return {row.at: length_hint(row.data) for row in self.checkpoints(thread_id)}

    @abstractmethod
    def put(self, row: Row) -> None:
        """Store a whole row, over any that has its key."""

    @abstractmethod
    def replace(self, old: Row, new: Row) -> None:
        """Change a row that was read, keeping its key. `Busy` if another has changed it since."""

    @abstractmethod
    def delete(self, row: Row) -> None:
        """Remove the row that has this one's key."""

    @abstractmethod
    def delete_thread(self, thread_id: str) -> None: ...

    def add(self, new: NewCheckpoint) -> None:
        """Add a checkpoint, after the rows of its values."""
        stored, marks = new.stored, dict.fromkeys(new.snapshots, True)
        for name, version in new.fresh.items():
            self.put(ValueRow(*stored.at[:2], name, str(version), *stored.values[name]))
        if stored.body.tag == SEALED:
            return self.put(self.sealed_row(replace(stored, values=marks)))
        tag, data = stored.body
        if marks:  # The saver keeps `true` beside the row of a snapshot, for its `prune` to see.
            checkpoint = load_plain(data)
            checkpoint["channel_values"] |= marks
            data = cleartext.dump_plain(checkpoint)
        metadata = self.metadata_column(stored.metadata)
        return self.put(CheckpointRow(*stored.at, stored.parent, tag, data, metadata))

    def add_task_writes(self, rows: Sequence[WriteRow]) -> None:
        """Add one task's writes at one checkpoint."""
        for row in rows:
            self.put(row)

    @property
    def version_type(self) -> type:
        """What its saver counts the versions of channels in."""
        return str

    @property
    @abstractmethod
    def identity(self) -> object:
        """Equal for two locations that lead to one store, as far as that can be told."""

    @abstractmethod
    def close(self) -> None: ...

    def erase_old_bytes(self) -> bool:
        """Remove what rewriting has left behind in the files. False if trying later may help."""
        return True

    def items(self) -> ItemRows | None:
        """Return the long-term store in the same database. Use it outside any `transaction`."""
        return None

    def other_items(self) -> Sequence[ItemRows]:
        """Return the long-term stores in the database's other schemas or collections."""
        return []

    def has_node_cache(self) -> bool:
        return False

    def stored(self, row: CheckpointRow) -> UnverifiedCheckpoint:
        """Return a row as `seal.checkpoints.Opener` takes it, without its values and writes.

        The body and the metadata of a checkpoint that has no seal are left as they are.
        """
        stored = UnverifiedCheckpoint(row.at, row.parent or None, Encoded(*row[4:6]), row.metadata)
        if self.backend.layout.has_value_rows and f'"{cleartext.RECORD_KEY}"'.encode() in row.data:
            document = load_plain(row.data)
            if type(document) is dict and cleartext.RECORD_KEY in document:
                stored.cleartext, record = cleartext.split_cleartext_checkpoint(document)
                stored.body = Encoded(SEALED, record)
                stored.values = document.get("channel_values") or {}
                if type(stored.values) is not dict:
                    raise cleartext.changed_metadata()
        if stored.body.tag == SEALED:
            stored.metadata = self.cleartext_metadata(row)
        return stored

    def sealed_row(self, stored: UnverifiedCheckpoint) -> CheckpointRow:
        """Return the row of a sealed checkpoint. It is the reverse of `stored`."""
        body = stored.body
        if stored.cleartext is not None:
            document = cleartext.with_record(stored.cleartext, body.data, stored.values)
            body = Encoded(PLAIN_JSON, cleartext.dump_plain(document))
        metadata = self.metadata_column(Encoded(PLAIN_JSON, cleartext.dump_plain(stored.metadata)))
        return CheckpointRow(*stored.at, stored.parent, body.tag, body.data, metadata)

    def cleartext_metadata(self, row: CheckpointRow) -> Any:
        """Return the metadata that a sealed checkpoint leaves readable."""
        return cleartext.load_cleartext(row.metadata)

    def metadata_of(self, row: CheckpointRow, decrypt: Callable[[Encoded], Encoded]) -> Encoded:
        """Return all the metadata of a checkpoint that has no seal, as a header would hold it."""
        return Encoded(PLAIN_JSON, b"{}" if row.metadata is None else row.metadata)

    def metadata_column(self, metadata: Encoded) -> Any:
        """Return metadata in the database's own form. It is the reverse of `metadata_of`."""
        if metadata.tag == PLAIN_JSON:
            return metadata.data
        try:
            return cleartext.dump_plain(dict(plain(metadata)))
        except (TypeError, ValueError):
            raise CorruptDataError("A checkpoint's metadata cannot be stored as JSON") from None
