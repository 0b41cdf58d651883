"""What a worker remembers of the checkpoints that it has just read or written.

It spares queries, and is bounded in bytes. What has been forgotten is read again, or stored again.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary, ref

from sealpoint.keys.keyring import Key
from sealpoint.seal.calls import Write, split_row_id
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader, Trail
from sealpoint.seal.stored import Address

MOST_BYTES = 64 * 1024 * 1024
# Generous estimates of what Python's own objects take.
_ENTRY_BYTES, _ITEM_BYTES = 2000, 800

_Name = tuple[str, str, str | None]


@dataclass(frozen=True, slots=True)
class Facts:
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
    trails: dict[str, Trail] = field(default_factory=dict)
    tenant_key_id: str | None = None
    """The key that sealed it, if that is a tenant's."""


def facts_of(
    header: CheckpointHeader, versions: dict[str, Any], outline: Any, key: Key, tenant: str | None
) -> Facts:
    rows = {name: outline["channel_versions"][name] for name in header.apart}
    return Facts(
        *(True, header.parent, dict(versions), header.channels, rows, tenant),
        *(header.trusted, bool(header.compact), dict(header.trails)),
        tenant_key_id=key.id if key.tenant else None,
    )


@dataclass(slots=True)
class Known:
    facts: Facts | None = None
    """None until the checkpoint is known to be stored: its writes may be stored before it."""
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)
    """The sealed results that are stored at it, by row id and slot. Each content is a time."""
    has_unsealed_writes: bool = False
    attempts: dict[str, int] = field(default_factory=dict)
    needed_by: tuple[Address, list[tuple[str, int]]] | None = None
    """A child that was loaded and rebuilds a `DeltaChannel` from it, and what that counts on."""
    key: "ref[Key] | None" = None
    size: int = 0


class Recall:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: OrderedDict[_Name, Known] = OrderedDict()
        # Plain text, so it goes when a provider forgets the key that it was sealed under.
        self._values: WeakKeyDictionary[Key, dict[_Name, dict[str, CompactValue]]]
        self._values = WeakKeyDictionary()
        self.size = 0
        self.now = count().__next__

    def known(self, at: Address) -> Known:
        return self._known.get(at.as_text) or Known()

    def ownership(self, at: Address) -> Facts | None:
        """The facts of this checkpoint, or else another of its thread, if they name a tenant."""
        facts = self.known(at).facts
        return facts if facts and facts.tenant else self.known(_whole_thread(at.thread_id)).facts

    def note_no_owner(self, thread_id: object) -> None:
        with self._lock:
            if (name := _whole_thread(thread_id).as_text) in self._known:
                self._drop(name)

    def compact_values(self, at: Address) -> dict[str, CompactValue] | None:
        with self._lock:
            return self._values_beside(self.known(at)).get(at.as_text)

    def results(self, at: Address) -> list[Write]:
        with self._lock:
            return list(self.known(at).writes.values())

    def note_checkpoint(self, at: Address, facts: Facts) -> None:
        with self._lock:
            self._entry(at).facts = facts
            self._weigh(at)
            if facts.tenant is not None:
                self._entry(whole := _whole_thread(at.thread_id)).facts = facts
                self._weigh(whole)

    def note_values(self, at: Address, key: Key, values: dict[str, CompactValue]) -> None:
        """A run goes on from its newest checkpoint, so those of the parent are dropped."""
        with self._lock:
            entry = self._entry(at)
            parent = at.at(entry.facts.parent if entry.facts else None)
            for each in (parent, at):
                if self._values_beside(self.known(each)).pop(each.as_text, None) is not None:
                    self._weigh(each)
            if sum(len(value.data) for value in values.values()) < MOST_BYTES // 2:
                self._entry(at).key = ref(key)
                self._values.setdefault(key, {})[at.as_text] = values
            self._weigh(at)

    def note_read(
        self, at: Address, made: list[Write], attempts: dict[str, int], began: int
    ) -> None:
        """The store is right about what it held when the read `began`."""
        with self._lock:
            entry = self._entry(at)
            later = {name: write for name, write in entry.writes.items() if write.content > began}
            entry.writes = _results(made, began) | later
            entry.has_unsealed_writes = not all(write.header for write in made)
            entry.attempts = attempts
            self._weigh(at)

    def note_call(self, at: Address, writes: list[Write]) -> None:
        with self._lock:
            entry, results = self._entry(at), _results(writes, self.now())
            task_id, attempt = split_row_id(writes[0].row_id)
            if attempt:
                entry.writes = {
                    name: write
                    for name, write in entry.writes.items()
                    if write.task_id != task_id or write.row_id == writes[0].row_id
                }
            for name, write in results.items():
                entry.writes.setdefault(name, write)  # As the store does.
            self._weigh(at)

    def note_need(self, parent: Address, child: Address, counts_on: list[tuple[str, int]]) -> None:
        with self._lock:
            self._entry(parent).needed_by = child, counts_on
            self._weigh(parent)

    def forget(self, thread_ids: Iterable[object] | None = None) -> None:
        """Forget some threads, or all."""
        threads = None if thread_ids is None else set(map(str, thread_ids))
        with self._lock:
            for name in [name for name in self._known if threads is None or name[0] in threads]:
                self._drop(name)

    def _entry(self, at: Address) -> Known:
        name = at.as_text
        if name in self._known:
            self._known.move_to_end(name)
        else:
            self._known[name] = Known()
        return self._known[name]

    def _values_beside(self, entry: Known) -> dict[_Name, dict[str, CompactValue]]:
        key = entry.key and entry.key()
        return self._values.get(key, {}) if key else {}

    def _weigh(self, at: Address) -> None:
        name = at.as_text
        entry = self._known[name]
        items = len(entry.writes) + len(entry.attempts) + len(name[0] + name[1]) // _ITEM_BYTES
        items += len(entry.facts.versions) if entry.facts else 0
        items += len(entry.needed_by[1]) if entry.needed_by else 0
        size = _ENTRY_BYTES + items * _ITEM_BYTES
        for value in self._values_beside(entry).get(name, {}).values() if entry.key else ():
            size += len(value.data) + len(value.layout.pieces) * _ITEM_BYTES
        self.size, entry.size = self.size + size - entry.size, size
        while self.size > MOST_BYTES:
            self._drop(next(iter(self._known)))

    def _drop(self, name: _Name) -> None:
        entry = self._known.pop(name)
        self._values_beside(entry).pop(name, None)
        self.size -= entry.size


def _whole_thread(thread_id: object) -> Address:
    """No checkpoint has this address, so what is known of the thread is kept under it."""
    return Address(thread_id, "\0", None)


def _results(writes: list[Write], time: int) -> dict[tuple[str, int], Write]:
    return {
        (write.row_id, write.header.slot): Write(write.row_id, write.channel, write.header, time)
        for write in writes
        if write.header and write.header.slot >= 0
    }
