"""A store that is reached through a saver's own API, with a serializer that builds nothing.

Its rows are what loads find, in the shape of a database's. One thread at a time is kept in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from langgraph.checkpoint.base import WRITES_IDX_MAP

from sealpoint.backends import recoding
from sealpoint.backends.base import Backend
from sealpoint.backends.database import (
    CheckpointRow,
    Database,
    NewCheckpoint,
    Row,
    Unreached,
    ValueRow,
    WriteRow,
)
from sealpoint.backends.generic.inert import as_encoded, can_be_spliced
from sealpoint.backends.generic.loading import Loader
from sealpoint.backends.opaque import plain, with_leaves
from sealpoint.backends.splicing import entries_of
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError, TamperError
from sealpoint.jsontext import load_plain
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, record_in
from sealpoint.steps import Call

R = TypeVar("R", bound=Row)

# A row with one of these tags stands for what could not be read. Its data says why.
_FAULTS: dict[str, type[SealpointError]] = {
    "(unreached)": Unreached,
    "(tampered)": TamperError,
    "(damaged)": SealpointError,
}


class SaverDatabase(Database):
    has_transactions = False
    has_write_columns = False
    can_change_rows = False

    def __init__(self, loader: Loader, backend: Backend, identity: object) -> None:
        self._loader, self.backend, self._identity = loader, backend, identity
        self.keeps_parent_links = loader.keeps_parent_links
        self._cached: tuple[str, list[Row]] | None = None
        self._by_key: dict[tuple[Any, ...], Any] = {}

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        self._cached = None
        yield

    def close(self) -> None:
        """The saver is the application's to close."""

    def threads(self) -> list[str]:
        return self._loader.threads()

    def count(self, thread_id: str | None = None) -> int:
        """Count a thread's rows. For the store it is a lower bound, or it would be read twice."""
        return self._loader.count() if thread_id is None else len(self._rows(thread_id))

    def rows(self, thread_id: str) -> Iterator[Row]:
        """Stream each checkpoint after its own values: two may each have a copy of one."""
        return iter(self._rows(thread_id))

    def checkpoints(self, thread_id: str, *, newest_first: bool = False) -> Iterator[CheckpointRow]:
        rows = self._table(thread_id, CheckpointRow)
        return reversed(rows) if newest_first else iter(rows)

    def values(self, thread_id: str) -> Iterator[ValueRow]:
        return iter(self._table(thread_id, ValueRow))

    def writes(self, thread_id: str) -> Iterator[WriteRow]:
        return iter(self._table(thread_id, WriteRow))

    def checkpoint(self, at: Address) -> CheckpointRow | None:
        self._rows(at.thread_id)
        return self._by_key.get(tuple(at))

    def value(self, thread_id: str, namespace: str, channel: str, version: str) -> ValueRow | None:
        self._rows(thread_id)
        return self._by_key.get((thread_id, namespace, channel, version))

    def stored(self, row: CheckpointRow) -> UnverifiedCheckpoint:
        if row.tag in _FAULTS:
            raise _FAULTS[row.tag](row.data.decode(errors="replace"))
        if row.tag == "msgpack":
            return UnverifiedCheckpoint(row.at, row.parent, Encoded(*row[4:6]), row.metadata)
        return super().stored(row)

    def metadata_of(self, row: CheckpointRow, decrypt: Callable[[Encoded], Encoded]) -> Encoded:
        if type(row.metadata) is Encoded:
            return row.metadata
        return super().metadata_of(row, decrypt)

    def _table(self, thread_id: str, kind: type[R]) -> list[R]:
        return [row for row in self._rows(thread_id) if isinstance(row, kind)]

    def _rows(self, thread_id: str) -> list[Row]:
        if self._cached is None or self._cached[0] != thread_id:
            self._cached, self._by_key = None, {}
            rows: dict[Row, None] = {}  # Checkpoints share values.
            for at, found in self._loader.thread(thread_id):
                rows.update(dict.fromkeys(self._rows_or_fault(at, found)))
            self._by_key = {r[:4] if type(r) is ValueRow else r[:3]: r for r in rows if _is_kept(r)}
            self._cached = thread_id, list(rows)
        return self._cached[1]

    def _rows_or_fault(
        self, at: Address, found: UnverifiedCheckpoint | SealpointError
    ) -> list[Row]:
        if isinstance(found, UnverifiedCheckpoint):
            try:
                rows = [*self._checkpoint_rows(found), *_write_rows(found)]
                hash(tuple(rows))
                return rows
            except (CorruptDataError, LookupError, TypeError, ValueError, RecursionError):
                found = CorruptDataError("The row is not a checkpoint")
        tag = next(tag for tag, kind in _FAULTS.items() if isinstance(found, kind))
        return [CheckpointRow(*at, None, tag, found.problem.encode(errors="replace"), None)]

    def _checkpoint_rows(self, stored: UnverifiedCheckpoint) -> Iterator[Row]:
        body, values = stored.body, {name: _encoded(v) for name, v in stored.values.items()}
        if record_in(body) is not None:
            versions = stored.cleartext["channel_versions"] if stored.cleartext else {}
            # What the cleartext does not name stays in the row, where it is found to be planted.
            inline: dict[str, Any] = dict.fromkeys(values.keys() - versions.keys())
            row = self.sealed_row(replace(stored, values=inline))
        else:
            inline = {name: value for name, value in values.items() if can_be_spliced(value)}
            versions = body["channel_versions"] if type(body) is dict else {}
            body = as_encoded({**body, "channel_values": inline} if type(body) is dict else body)
            row = CheckpointRow(*stored.at, stored.parent, *body, _encoded(stored.metadata))
        for name in values.keys() - inline.keys():
            yield ValueRow(*stored.at[:2], name, str(versions.get(name)), *values[name])
        yield row

    def add_checkpoint(
        self, stored: UnverifiedCheckpoint, fresh: Collection[str] | None = None
    ) -> None:
        """Store a new checkpoint, after its parent.

        One that is sealed is laid out as `backend` says. Of one that is not, `body` is msgpack or a
        dict, `values` has any that are not in it, and `metadata` is plain data. `fresh` names
        the values that no earlier checkpoint has stored under their versions; by default, all.
        """
        if record_in(stored.body) is not None:
            handed = self.backend.sealed_for_saver(
                stored, stored.values if fresh is None else fresh
            )
        else:
            handed = self._plain_for_saver(stored, fresh)
        where, (checkpoint, versions) = stored.at.at(stored.parent).config, handed
        self._cached = None
        metadata = with_leaves(stored.metadata, plain)
        self._loader.write(lambda saver: Call(saver, "put", where, checkpoint, metadata, versions))

    def _plain_for_saver(
        self, stored: UnverifiedCheckpoint, fresh: Collection[str] | None
    ) -> tuple[Any, Any]:
        parts = _entries(as_encoded(stored.body))
        values = _entries(parts.pop("channel_values", as_encoded({}))) | stored.values
        checkpoint = {name: plain(value) for name, value in parts.items()}
        # A saver's own JSON can change a scalar, so only those that survive it are decoded.
        checkpoint["channel_values"] = {
            name: scalar if cleartext.can_be_cleartext(scalar := plain(value)) else value
            for name, value in values.items()
        }
        if not self.backend.layout.has_value_rows:
            whole = replace(stored, body=as_encoded(checkpoint), cleartext=None)
            return self.backend.sealed_for_saver(whole, ())
        versions = checkpoint["channel_versions"]
        return checkpoint, {n: v for n, v in versions.items() if fresh is None or n in fresh}

    def add_writes(
        self, at: Address, task_id: str, path: str, writes: Sequence[tuple[str, Encoded]]
    ) -> None:
        """Store a task's writes, after their checkpoint: channels, each with its value."""
        handed = [
            (channel, self.backend.write_for_saver(value) if value.tag == SEALED else plain(value))
            for channel, value in writes
        ]
        self._cached = None
        self._loader.write(
            lambda saver: Call(saver, "put_writes", at.config, handed, task_id, path)
        )

    def add(self, new: NewCheckpoint) -> None:
        marked = {
            n: self.backend.snapshot_for_saver(new.stored.values[n])
            for n in new.snapshots
            if n in new.stored.values
        }
        stored = replace(new.stored, values=new.stored.values | marked)
        if record_in(stored.body) is not None:
            return self.add_checkpoint(stored, new.fresh)
        return self.add_checkpoint(replace(stored, metadata=recoding.plain_data(stored.metadata)))

    def add_task_writes(self, rows: Sequence[WriteRow]) -> None:
        """Add the special writes last, since a saver numbers the others as they come."""
        rows = sorted(rows, key=lambda row: (row.slot < 0, row.slot))
        writes = [(row.channel, Encoded(row.tag, row.data)) for row in rows]
        self.add_writes(rows[0].at, rows[0].task_id, rows[0].task_path, writes)

    def delete_thread(self, thread_id: str) -> None:
        self._cached = None
        self._loader.write(lambda saver: Call(saver, "delete_thread", thread_id), "delete a thread")

    @property
    def version_type(self) -> type:
        return type(self._loader.first_version)

    @property
    def identity(self) -> object:
        return self._identity

    def put(self, row: Row) -> None:
        refuse_rewriting()

    def replace(self, old: Row, new: Row) -> None:
        refuse_rewriting()

    def delete(self, row: Row) -> None:
        refuse_rewriting()


def refuse_rewriting() -> NoReturn:
    raise ConfigError(
        "Rows cannot be changed in place through a saver's API: most savers keep the first write, "
        "and some would take an old checkpoint for the newest",
        "Use `sealpoint copy` to a new store, or name the store by its file or URL if it has one.",
    )


def _is_kept(row: Row) -> bool:
    return type(row) is not WriteRow


def _entries(value: Encoded) -> dict[str, Any]:
    if value.tag == PLAIN_JSON:
        value = as_encoded(load_plain(value.data))
    if (entries := entries_of(value.data) if value.tag == "msgpack" else None) is None:
        raise CorruptDataError("The row is not a checkpoint")
    return {name: Encoded("msgpack", data) for name, data in entries.items()}


def _encoded(value: Any) -> Encoded:
    with suppress(CorruptDataError):
        return as_encoded(value)
    return Encoded("json", cleartext.dump_plain(value))


def _write_rows(stored: UnverifiedCheckpoint) -> Iterator[WriteRow]:
    """Yield a checkpoint's writes. A saver tells no slot or path, so both follow its order."""
    by_task: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for task_id, channel, value in stored.writes:
        by_task[task_id].append((channel, value))
    for rank, (task_id, writes) in enumerate(by_task.items()):
        slots = iter(range(len(writes)))
        for channel, value in writes:
            slot = WRITES_IDX_MAP[channel] if channel in WRITES_IDX_MAP else next(slots)
            yield WriteRow(*stored.at, task_id, slot, f"{rank:010}", channel, *_encoded(value))
