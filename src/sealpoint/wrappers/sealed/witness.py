"""A worker's calls to the witness: a `BaseStore` elsewhere that knows each thread's latest rows."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import BaseStore

from sealpoint.errors import TamperError
from sealpoint.keys.keyring import Key
from sealpoint.seal import witness, witness_items
from sealpoint.seal.record import Sealer
from sealpoint.seal.rows import Address, Scope
from sealpoint.seal.witness import Deletion, WitnessEntry
from sealpoint.seal.witness_items import ItemName
from sealpoint.steps import Steps, WithKeys
from sealpoint.stores.client import StoreClient

_MOST_NAMESPACES = 10_000


@dataclass(slots=True)
class _Namespace:
    """What this worker knows of one entry. One call at a time writes it, for all that wait."""

    known: WitnessEntry | None = None
    unwritten: WitnessEntry | None = None
    is_being_written: bool = False


class Witness:
    def __init__(self, store: BaseStore, sealer: Sealer) -> None:
        self._client, self._sealer = StoreClient(store, role="witness"), sealer
        self._lock = threading.Lock()
        self._namespaces: OrderedDict[tuple[Scope, str, str], _Namespace] = OrderedDict()

    def read(self, at: Address, scope: Scope) -> Steps[tuple[WitnessEntry, WitnessEntry]]:
        """Return the entries of a namespace and of its outer graph. Read them before the store.

        A thread that exists takes one round trip. For any other, a second finds its deletion.
        """
        addresses = [Address(at.thread_id, name, "") for name in dict.fromkeys((at.namespace, ""))]
        names = [witness_items.entry_name(each, scope) for each in addresses]
        items = yield from self._client.get(names)
        found: list[WitnessEntry | None] = []
        for name, item in zip(names, items, strict=True):
            found.append(
                None if item is None else (yield from self._opened(at.thread_id, name, item, scope))
            )
        outer = found[-1]
        if outer is None:
            # A subgraph's first entry may be written before that of its outer graph.
            deletion = (
                found[0].deletion if found[0] else (yield from self._deletion(at.thread_id, scope))
            )
            outer = WitnessEntry(addresses[-1], deletion=deletion)
        entry = self._namespace(at, scope).known = found[0] or witness.unseen(at, outer)
        return entry, outer

    def last_read(self, at: Address, scope: Scope) -> WitnessEntry | None:
        """Return the entry of a namespace as this worker last saw it, with no round trip."""
        return self._namespace(at, scope).known

    def tell(self, news: WitnessEntry, scope: Scope, key: Key) -> Steps[None]:
        """Add to an entry what has just been stored. Call it after the store has answered."""
        namespace = self._namespace(news.at, scope)
        with self._lock:
            waiting = namespace.unwritten
            namespace.unwritten = witness.merged(waiting, news) if waiting else news
            if namespace.is_being_written:
                return
            namespace.is_being_written = True
        try:
            while unwritten := self._take_unwritten(namespace):
                yield from self._add(unwritten, scope, key)
        except BaseException:
            namespace.is_being_written = False
            raise

    def _take_unwritten(self, namespace: _Namespace) -> WitnessEntry | None:
        with self._lock:
            unwritten, namespace.unwritten = namespace.unwritten, None
            namespace.is_being_written = unwritten is not None
            return unwritten

    def _add(self, news: WitnessEntry, scope: Scope, key: Key) -> Steps[None]:
        # Another worker may have written the entry since this one read it.
        known, _ = yield from self.read(news.at, scope)
        newest = news.at.checkpoint_id
        if known.deletion and known.deletion.covers(newest, news.revisions.get(newest, 1)):
            return  # Its thread was deleted during the run.
        if (entry := witness.merged(known, news)) != known:
            yield from self.overwrite(entry, scope, key)

    def overwrite(self, entry: WitnessEntry, scope: Scope, key: Key) -> Steps[None]:
        """Store an entry over whatever the witness has, which only a deletion may call for."""
        item = witness_items.sealed_entry(self._sealer, key, entry)
        yield from self._client.put({witness_items.entry_name(entry.at, scope): item})
        self._namespace(entry.at, scope).known = replace(entry, key_id=key.id)

    def remove(self, at: Address, scope: Scope) -> Steps[None]:
        """Remove the entry of one namespace, whose rows are about to be deleted."""
        yield from self._client.delete([witness_items.entry_name(at, scope)])
        self._namespace(at, scope).known = None

    def entries(self, thread_id: object, scope: Scope) -> Steps[list[WitnessEntry]]:
        """Return the entry of every namespace of a thread that has one."""
        found = []
        for name, item in (yield from self._items(thread_id, scope)):
            found.append((yield from self._opened(thread_id, name, item, scope)))
        return found

    def forget(self, thread_id: object, scope: Scope) -> Steps[list[WitnessEntry]]:
        """Remove a thread's entries, and return those that open.

        Call it before rows are deleted, so that a crash or a reader finds the store ahead.
        """
        items, found = (yield from self._items(thread_id, scope)), []
        for name, item in items:
            try:
                found.append((yield from self._opened(thread_id, name, item, scope)))
            except TamperError:
                continue  # Deleting the thread is one way to be rid of a damaged entry.
        with self._lock:
            for each in [each for each in self._namespaces if each[:2] == (scope, str(thread_id))]:
                self._namespaces.pop(each).unwritten = None
        if items:
            yield from self._client.delete([name for name, _ in items])
        return found

    def remember_deletion(
        self, thread_id: object, scope: Scope, deleted: list[WitnessEntry]
    ) -> Steps[None]:
        """Leave a marker that covers what some entries knew. Call it once the rows are gone."""
        try:
            earlier = yield from self._deletion(thread_id, scope)
        except TamperError:
            earlier = None
        # With nothing to go by, an earlier try may have got as far as deleting the rows.
        up_to = "" if deleted else empty_checkpoint()["id"]
        before = WitnessEntry(Address(thread_id, "", up_to), deletion=earlier)
        if deletion := witness.deletion_of([before, *deleted]):
            item = witness_items.marker(thread_id, deletion)
            yield from self._client.put({witness_items.marker_name(thread_id, scope): item})

    def _deletion(self, thread_id: object, scope: Scope) -> Steps[Deletion | None]:
        (item,) = yield from self._client.get([witness_items.marker_name(thread_id, scope)])
        return None if item is None else witness_items.opened_marker(thread_id, item)

    def _items(self, thread_id: object, scope: Scope) -> Steps[list[tuple[ItemName, Any]]]:
        items = yield from self._client.items(
            witness_items.namespace_of(thread_id, scope), nested=False
        )
        return [((tuple(item.namespace), item.key), item.value) for item in items]

    def _opened(
        self, thread_id: object, name: ItemName, item: Any, scope: Scope
    ) -> Steps[WitnessEntry]:
        entry: WitnessEntry = yield WithKeys(
            witness_items.opened_entry, self._sealer, name, item, scope
        )
        # The caller may name its thread by a number, and a saver tell that from its text.
        return (
            entry
            if type(thread_id) is str
            else replace(entry, at=entry.at._replace(thread_id=thread_id))
        )

    def _namespace(self, at: Address, scope: Scope) -> _Namespace:
        name = scope, str(at.thread_id), at.namespace
        with self._lock:
            namespace = self._namespaces[name] = self._namespaces.get(name) or _Namespace()
            self._namespaces.move_to_end(name)
            if len(self._namespaces) > _MOST_NAMESPACES:
                self._namespaces.popitem(last=False)
        return namespace
