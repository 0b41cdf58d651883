"""The checkpoint cache: what a worker remembers of the checkpoints that it has read or written.

It spares queries, and is bounded in bytes. What has been forgotten is read again, or stored again.
Only checkpoints that have passed the gate, or that this worker has sealed, get into it.
"""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from weakref import ref

from sealpoint.keys.keyring import Key
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader, DeltaDigest
from sealpoint.seal.perkey import PerKey
from sealpoint.seal.rows import Scope
from sealpoint.seal.writes import CompleteWrites, Write, WriteSlot, is_special, split_row_id

MOST_BYTES = 64 * 1024 * 1024
# Each entry is more work for Python's collector, and few are of use for long.
_MOST_ENTRIES = 4096
_MOST_CHILDREN = 8
_WITNESSED_SECONDS = 1.0
# Generous estimates of what Python's own objects take.
_ENTRY_BYTES, _ITEM_BYTES = 2000, 800

Name = tuple[Scope, str, str, str | None]
"""A checkpoint's scope, thread, namespace and id."""


@dataclass(slots=True)
class CheckpointSummary:
    """What a child needs to know of a stored checkpoint. It holds no stored value."""

    is_sealed: bool
    parent: str | None
    versions: dict[str, Any]
    valued: Collection[str]
    """The channels that have a value."""
    rows: dict[str, Any]
    """For each channel whose value has a row of its own, that row's version."""
    tenant: str | None = None
    trusted: bool = False
    is_compact: bool = False
    delta_digests: dict[str, DeltaDigest] = field(default_factory=dict)
    required_writes: Sequence[WriteSlot] = ()
    revision: int = 0
    tenant_key_id: str | None = None
    """The key that sealed it, if that is a tenant's."""
    was_stored_again: bool = False


def summary_of(
    header: CheckpointHeader, versions: dict[str, Any], cleartext: Any, key: Key, tenant: str | None
) -> CheckpointSummary:
    return CheckpointSummary(
        is_sealed=True,
        parent=header.parent,
        versions=dict(versions),
        valued=header.channels,
        rows={name: cleartext["channel_versions"][name] for name in header.in_rows},
        tenant=tenant,
        trusted=header.trusted,
        is_compact=bool(header.compact),
        delta_digests=dict(header.delta_digests),
        required_writes=header.required_writes,
        revision=header.revision,
        tenant_key_id=key.id if key.tenant else None,
    )


class Child(NamedTuple):
    """A checkpoint that was loaded, and that rebuilds a `DeltaChannel` from its parent."""

    tenant: str | None
    required_writes: Sequence[WriteSlot]


class _CachedWrite(NamedTuple):
    write: Write
    """It has no content."""
    learnt: int
    """The cache's `now()` at which it was known to be stored."""


@dataclass(slots=True)
class CacheEntry:
    summary: CheckpointSummary | None = None
    """None until the checkpoint is known to be stored: its writes may be stored before it."""
    writes: dict[WriteSlot, _CachedWrite] = field(default_factory=dict)
    """The sealed writes that are stored at it."""
    vanished: list[Write] = field(default_factory=list)
    """Results of tasks that a later read did not find. A run may still have them in memory."""
    has_unsealed_writes: bool = False
    next_attempts: dict[str, int] = field(default_factory=dict)
    revisions: dict[WriteSlot, int] = field(default_factory=dict)
    """The highest revision that each special write may have in the store."""
    children: dict[str, Child] = field(default_factory=dict)
    was_absent: bool = False
    """A load has found no such checkpoint."""
    first_attempt: int = 0
    """For the tasks that have no results at it, if the witness has passed it."""
    witnessed_until: float = 0.0
    """It has just passed the gate, and LangGraph is about to ask for its delta history."""
    key: "ref[Key] | None" = None
    value_bytes: int = 0
    size: int = 0


_NOTHING = CacheEntry()


class CheckpointCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Name, CacheEntry] = OrderedDict()
        # Plain text, so it goes when a provider forgets the key that it was sealed under.
        self._values: PerKey[Name, dict[str, CompactValue]] = PerKey()
        self.size = 0
        self.now = count().__next__

    def entry(self, name: Name) -> CacheEntry:
        return self._entries.get(name, _NOTHING)

    def ownership(self, name: Name) -> CheckpointSummary | None:
        """Return this checkpoint's summary, or another of its thread, if it names a tenant."""
        summary = self.entry(name).summary
        return summary if summary and summary.tenant else self.entry(_whole_thread(name)).summary

    def compact_values(self, name: Name) -> dict[str, CompactValue] | None:
        return self._values_beside(self.entry(name)).get(name)

    def writes(self, name: Name, *, with_vanished: bool = False) -> list[Write]:
        with self._lock:
            entry = self.entry(name)
            return _writes_in(entry.writes) + (entry.vanished if with_vanished else [])

    def add_checkpoint(
        self,
        name: Name,
        summary: CheckpointSummary,
        key: Key | None = None,
        values: dict[str, CompactValue] | None = None,
    ) -> None:
        """Remember a checkpoint and, if a child is to extend them, its compact `values`."""
        with self._lock:
            entry = self._touch(name)
            entry.summary, entry.was_absent = summary, False
            self._drop_values(name, entry)
            if key and values:
                self._keep_values(name, entry, key, values)
            self._weigh(name, entry)
            if summary.tenant is not None:
                thread = self._touch(_whole_thread(name))
                thread.summary = summary
                self._weigh(_whole_thread(name), thread)

    def add_read_writes(self, name: Name, found: CompleteWrites, began: int) -> None:
        """Remember the writes that a read found. It is right about the time when it `began`."""
        with self._lock:
            entry = self._touch(name)
            stored_since = {slot: w for slot, w in entry.writes.items() if w.learnt > began}
            known_before = entry.vanished + _writes_in(entry.writes)
            entry.writes = _by_slot(found.writes, began) | stored_since
            entry.vanished = _vanished(known_before, found.writes + _writes_in(stored_since))
            entry.has_unsealed_writes = not all(write.header for write in found.writes)
            entry.next_attempts = found.next_attempts
            _raise_revisions(entry, found.writes)
            self._weigh(name, entry)

    def add_stored_writes(self, name: Name, writes: list[Write]) -> None:
        """Remember the writes that one task has just stored, as a store keeps them."""
        with self._lock:
            entry = self._touch(name)
            _raise_revisions(entry, writes)
            if results := [write for write in writes if not is_special(write)]:
                # Beside results, most stores ignore a special write whose slot is taken.
                self._add_results(entry, results)
            else:
                entry.writes |= _by_slot(writes, self.now())
            self._weigh(name, entry)

    def add_child(self, parent: Name, child_id: str, child: Child) -> None:
        with self._lock:
            entry = self._touch(parent)
            children = [*entry.children.items(), (child_id, child)]
            entry.children = dict(children[-_MOST_CHILDREN:])
            self._weigh(parent, entry)

    def add_witnessed(self, name: Name, *, is_passed: bool) -> None:
        """Remember that a checkpoint has just been checked against the witness."""
        with self._lock:
            if (entry := self._entries.get(name)) is not None:
                entry.witnessed_until = time.monotonic() + _WITNESSED_SECONDS
                if is_passed and not entry.first_attempt:
                    # The witness no longer knows which tasks ran here, and their rows may have
                    # been hidden. Under a number of their own, new results cannot mix with those.
                    entry.first_attempt = 1000 + secrets.randbelow(10**8)

    def take_witnessed(self, name: Name) -> bool:
        """Tell, only once, whether a checkpoint has just been checked against the witness."""
        with self._lock:
            if (entry := self._entries.get(name)) is None:
                return False
            deadline, entry.witnessed_until = entry.witnessed_until, 0.0
            return time.monotonic() < deadline

    def add_absence(self, name: Name) -> None:
        """Remember that a load has found no such checkpoint or, without an id, none at all."""
        with self._lock:
            # Its thread may be gone too, and that id any tenant's.
            if (name[3] or not name[2]) and _whole_thread(name) in self._entries:
                self._drop(_whole_thread(name))
            if self.entry(name).summary:
                self._drop(name)
            entry = self._touch(name)
            entry.was_absent = True
            self._weigh(name, entry)

    def forget(self, thread_ids: Iterable[object] | None = None) -> None:
        """Forget some threads, or all."""
        threads = None if thread_ids is None else set(map(str, thread_ids))
        with self._lock:
            for name in [name for name in self._entries if threads is None or name[1] in threads]:
                self._drop(name)

    def _add_results(self, entry: CacheEntry, results: list[Write]) -> None:
        row_id = results[0].row_id
        task_id, attempt = split_row_id(row_id)
        if attempt:  # It replaces the results of the earlier attempts.
            entry.next_attempts = {**entry.next_attempts, task_id: attempt}
            entry.writes = {
                slot: each
                for slot, each in entry.writes.items()
                if each.write.task_id != task_id or slot[0] == row_id or is_special(each.write)
            }
        if entry.vanished:
            entry.vanished = [write for write in entry.vanished if write.task_id != task_id]
        for slot, each in _by_slot(results, self.now()).items():
            entry.writes.setdefault(slot, each)

    def _keep_values(
        self, name: Name, entry: CacheEntry, key: Key, values: dict[str, CompactValue]
    ) -> None:
        # A run goes on from its newest checkpoint, so the parent's have served.
        parent = (*name[:3], entry.summary.parent if entry.summary else None)
        if parent in self._entries:
            self._drop_values(parent, self._entries[parent])
        if (size := sum(map(_bytes_of, values.values()))) < MOST_BYTES // 2:
            self._values.of(key)[name] = values
            entry.key, entry.value_bytes = ref(key), size

    def _touch(self, name: Name) -> CacheEntry:
        entry = self._entries.get(name)
        if entry is None:
            entry = self._entries[name] = CacheEntry()
        self._entries.move_to_end(name)
        return entry

    def _values_beside(self, entry: CacheEntry) -> dict[Name, dict[str, CompactValue]]:
        key = entry.key and entry.key()
        return self._values.of(key) if key else {}

    def _weigh(self, name: Name, entry: CacheEntry) -> None:
        items = len(entry.writes) + len(entry.vanished) + len(entry.next_attempts)
        if entry.summary:
            items += len(entry.summary.versions) + len(entry.summary.required_writes)
        for child in entry.children.values():
            items += len(child.required_writes)
        size = _ENTRY_BYTES + len(name[1]) + len(name[2]) + items * _ITEM_BYTES + entry.value_bytes
        self.size, entry.size = self.size + size - entry.size, size
        while self.size > MOST_BYTES or len(self._entries) > _MOST_ENTRIES:
            self._drop(next(iter(self._entries)))

    def _drop_values(self, name: Name, entry: CacheEntry) -> None:
        if entry.key is not None:
            self._values_beside(entry).pop(name, None)
            self.size, entry.size = self.size - entry.value_bytes, entry.size - entry.value_bytes
            entry.key, entry.value_bytes = None, 0

    def _drop(self, name: Name) -> None:
        entry = self._entries.pop(name)
        self._drop_values(name, entry)
        self.size -= entry.size


def _bytes_of(value: CompactValue) -> int:
    return len(value.data) + len(value.layout.pieces) * _ITEM_BYTES


def _whole_thread(name: Name) -> Name:
    """No checkpoint has this name, so what is known of the thread is kept under it."""
    return name[0], name[1], "\0", None


def _by_slot(writes: list[Write], learnt: int) -> dict[WriteSlot, _CachedWrite]:
    return {
        (row_id, header.slot): _CachedWrite(Write(row_id, channel, header, None), learnt)
        for row_id, channel, header, _ in writes
        if header
    }


def _writes_in(cached: dict[WriteSlot, _CachedWrite]) -> list[Write]:
    return [each.write for each in cached.values()]


def _vanished(known_before: list[Write], found: list[Write]) -> list[Write]:
    finished = {write.task_id for write in found if not is_special(write)} if known_before else ()
    # A write with no path is an input or an update, which a run does not make again.
    return [
        write
        for write in known_before
        if write.header and write.header.path and not is_special(write)
        if write.task_id not in finished
    ]


def _raise_revisions(entry: CacheEntry, writes: list[Write]) -> None:
    for row_id, _, header, _ in writes:
        if header and header.revision > entry.revisions.get((row_id, header.slot), 0):
            entry.revisions[row_id, header.slot] = header.revision
