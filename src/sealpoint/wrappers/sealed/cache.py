"""What a worker remembers of the checkpoints that it has just read or written.

It spares queries, and is bounded in bytes. What has been forgotten is read again, or stored again.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import ref

from sealpoint.keys.keyring import Key
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader, DeltaDigest
from sealpoint.seal.perkey import PerKey
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, is_special, split_row_id

MOST_BYTES = 64 * 1024 * 1024
# Each entry is more work for Python's collector, and few are of use for long.
_MOST_ENTRIES = 4096
# Generous estimates of what Python's own objects take.
_ENTRY_BYTES, _ITEM_BYTES = 2000, 800

_Name = tuple[str, str, str | None]


@dataclass(slots=True)
class CheckpointSummary:
    """What a child needs to know of a stored checkpoint. It holds no stored value."""

    is_sealed: bool
    parent: str | None
    versions: dict[str, Any]
    valued: Collection[str]
    rows: dict[str, Any]
    """For each channel whose value has a row of its own, that row's version."""
    tenant: str | None = None
    trusted: bool = False
    is_compact: bool = False
    trails: dict[str, DeltaDigest] = field(default_factory=dict)
    tenant_key_id: str | None = None
    """The key that sealed it, if that is a tenant's."""


def summary_of(
    header: CheckpointHeader, versions: dict[str, Any], outline: Any, key: Key, tenant: str | None
) -> CheckpointSummary:
    rows = {name: outline["channel_versions"][name] for name in header.in_rows}
    return CheckpointSummary(
        *(True, header.parent, dict(versions), header.channels, rows, tenant),
        *(header.trusted, bool(header.compact), dict(header.delta_digests)),
        tenant_key_id=key.id if key.tenant else None,
    )


@dataclass(slots=True)
class Known:
    facts: CheckpointSummary | None = None
    """None until the checkpoint is known to be stored: its writes may be stored before it."""
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)
    """The sealed results that are stored at it, by row id and slot. Each content is a time."""
    vanished: list[Write] = field(default_factory=list)
    """Results of tasks that a later read did not find. A run may still have them in memory."""
    has_unsealed_writes: bool = False
    attempts: dict[str, int] = field(default_factory=dict)
    needed_by: tuple[Address, list[tuple[str, int]]] | None = None
    """A child that was loaded and rebuilds a `DeltaChannel` from it, and what that counts on."""
    key: "ref[Key] | None" = None
    value_bytes: int = 0
    size: int = 0


_NOTHING = Known()


class CheckpointCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: OrderedDict[_Name, Known] = OrderedDict()
        # Plain text, so it goes when a provider forgets the key that it was sealed under.
        self._values: PerKey[_Name, dict[str, CompactValue]] = PerKey()
        self.size = 0
        self.now = count().__next__

    def known(self, at: Address) -> Known:
        return self._known.get(at.as_text, _NOTHING)

    def ownership(self, at: Address) -> CheckpointSummary | None:
        """The facts of this checkpoint, or else another of its thread, if they name a tenant."""
        facts = self.known(at).facts
        if facts and facts.tenant:
            return facts
        return self._known.get(_whole_thread(at.thread_id), _NOTHING).facts

    def compact_values(self, at: Address) -> dict[str, CompactValue] | None:
        name = at.as_text
        return self._values_beside(self._known.get(name, _NOTHING)).get(name)

    def results(self, at: Address, *, with_vanished: bool = False) -> list[Write]:
        with self._lock:
            known = self.known(at)
            return [*known.writes.values(), *(known.vanished if with_vanished else ())]

    def note_checkpoint(
        self,
        at: Address,
        facts: CheckpointSummary,
        key: Key | None = None,
        values: dict[str, CompactValue] | None = None,
    ) -> None:
        """`values` are its compact ones, sealed under `key`, if a child is to extend them."""
        name = at.as_text
        with self._lock:
            entry = self._entry(name)
            entry.facts = facts
            # A run goes on from its newest checkpoint, so the parent's have served.
            parent = self._known.get(before := (*name[:2], facts.parent)) if values else None
            if parent and parent.key:
                self._drop_values(before, parent)
            size = sum(map(_bytes_of, values.values())) if values else 0
            if key and values and size < MOST_BYTES // 2:
                self._drop_values(name, entry)
                self._values.of(key)[name] = values
                entry.key, entry.value_bytes = ref(key), size
            self._weigh(name, entry)
            if facts.tenant is not None:
                (entry := self._entry(name := _whole_thread(at.thread_id))).facts = facts
                self._weigh(name, entry)

    def note_no_owner(self, absent: Address) -> None:
        """A checkpoint is not there, so its thread may be gone, and its id another tenant's."""
        with self._lock:
            for name in _whole_thread(absent.thread_id), absent.as_text:
                if (facts := self._known.get(name, _NOTHING).facts) and facts.tenant:
                    self._drop(name)

    def note_read(
        self, at: Address, made: list[Write], attempts: dict[str, int], began: int
    ) -> None:
        """The store is right about what it held when the read `began`."""
        with self._lock:
            entry = self._entry(name := at.as_text)
            later = {slot: write for slot, write in entry.writes.items() if write.content > began}
            earlier = [*entry.vanished, *entry.writes.values()]
            entry.writes = _results(made, began) | later
            if earlier:
                # A write with no path is an input or an update, which a run does not make again.
                found = {w.task_id for w in (*made, *later.values()) if not is_special(w)}
                entry.vanished = [
                    w for w in earlier if w.header and w.header.path and w.task_id not in found
                ]
            entry.has_unsealed_writes = not all(write.header for write in made)
            entry.attempts = attempts
            self._weigh(name, entry)

    def note_call(self, at: Address, writes: list[Write]) -> None:
        with self._lock:
            entry, row_id = self._entry(name := at.as_text), writes[0].row_id
            if entry.attempts and split_row_id(row_id)[1]:
                entry.writes = {
                    slot: write
                    for slot, write in entry.writes.items()
                    if write.task_id != writes[0].task_id or write.row_id == row_id
                }
            if entry.vanished:
                entry.vanished = [w for w in entry.vanished if w.task_id != writes[0].task_id]
            for slot, write in _results(writes, self.now()).items():
                entry.writes.setdefault(slot, write)  # As the store does.
            self._weigh(name, entry)

    def note_need(self, parent: Address, child: Address, counts_on: list[tuple[str, int]]) -> None:
        with self._lock:
            (entry := self._entry(name := parent.as_text)).needed_by = child, counts_on
            self._weigh(name, entry)

    def forget(self, thread_ids: Iterable[object] | None = None) -> None:
        """Forget some threads, or all."""
        threads = None if thread_ids is None else set(map(str, thread_ids))
        with self._lock:
            for name in [name for name in self._known if threads is None or name[0] in threads]:
                self._drop(name)

    def _entry(self, name: _Name) -> Known:
        entry = self._known.get(name)
        if entry is None:
            entry = self._known[name] = Known()
        self._known.move_to_end(name)
        return entry

    def _values_beside(self, entry: Known) -> dict[_Name, dict[str, CompactValue]]:
        key = entry.key and entry.key()
        return self._values.of(key) if key else {}

    def _weigh(self, name: _Name, entry: Known) -> None:
        items = len(entry.writes) + len(entry.vanished) + len(entry.attempts)
        items += len(entry.facts.versions) if entry.facts else 0
        items += len(entry.needed_by[1]) if entry.needed_by else 0
        size = _ENTRY_BYTES + len(name[0]) + len(name[1]) + items * _ITEM_BYTES + entry.value_bytes
        self.size, entry.size = self.size + size - entry.size, size
        while self.size > MOST_BYTES or len(self._known) > _MOST_ENTRIES:
            self._drop(next(iter(self._known)))

    def _drop_values(self, name: _Name, entry: Known) -> None:
        self._values_beside(entry).pop(name, None)
        self.size, entry.size = self.size - entry.value_bytes, entry.size - entry.value_bytes
        entry.key, entry.value_bytes = None, 0

    def _drop(self, name: _Name) -> None:
        entry = self._known.pop(name)
        self._drop_values(name, entry)
        self.size -= entry.size


def _bytes_of(value: CompactValue) -> int:
    return len(value.data) + len(value.layout.pieces) * _ITEM_BYTES


def _whole_thread(thread_id: object) -> _Name:
    """No checkpoint has this name, so what is known of the thread is kept under it."""
    return str(thread_id), "\0", None


def _results(writes: list[Write], time: int) -> dict[tuple[str, int], Write]:
    return {
        (write.row_id, write.header.slot): Write(write.row_id, write.channel, write.header, time)
        for write in writes
        if write.header and write.header.slot >= 0
    }
