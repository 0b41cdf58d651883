"""Checks a store's threads against a witness, and keeps that right as commands change them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, Item

from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.errors import RollbackError, SealpointError, TamperError, UnknownKeyError
from sealpoint.seal import gate, witness, witness_items
from sealpoint.seal.rows import Address, Scope
from sealpoint.seal.witness import Deletion, WitnessEntry
from sealpoint.seal.witness_items import ENTRIES, MARKERS, SCOPED_ENTRIES, ItemName
from sealpoint.seal.writes import Write
from sealpoint.steps import run
from sealpoint.stores.client import StoreClient

SHORTEST_MARKER_LIFE = timedelta(days=365)
"""A deletion is remembered at least this long, which is longer than most backups are kept."""


class Alarm(NamedTuple):
    error: SealpointError
    item: ItemName
    """The witness's item that raised it."""
    thread_id: str | None = None
    """None for a damaged item, which does not say whose it is."""
    graph_namespace: str = ""


class WitnessSnapshot:
    """What a witness knew when this was made, which has to be before the store is read.

    Without a witness it knows nothing, and changes nothing.
    """

    def __init__(
        self, witness: BaseStore | None, reader: RowReader, only: Sequence[str] = ()
    ) -> None:
        self._client = None if witness is None else StoreClient(witness, role="witness")
        self._reader = reader
        self._entries: dict[str, dict[str, WitnessEntry]] = defaultdict(dict)
        self._markers: dict[ItemName, Any] = {}
        self.damaged: dict[tuple[str, ...], list[Alarm]] = defaultdict(list)
        """The entries that do not open, by their namespace in the witness."""
        self._scopes: dict[str, Scope] = {}
        self.unmatched: dict[tuple[str, ...], list[Item]] = defaultdict(list)
        """The entries with a scope that no thread has turned out to have, by their namespace."""
        if self._client is not None:
            self._read(self._client, set(only))

    def _read(self, client: StoreClient, only: set[str]) -> None:
        for prefix in [witness_items.namespace_of(each) for each in only] or [ENTRIES]:
            self._add(run(client.items(prefix, nested=not only)), ())
        for item in run(client.items(SCOPED_ENTRIES, nested=True)):
            self.unmatched[tuple(item.namespace)].append(item)
        if names := [witness_items.marker_name(each) for each in only]:
            self._markers = dict(zip(names, run(client.get(names)), strict=True))
        else:
            self._markers = {
                (MARKERS, item.key): item.value for item in run(client.items(MARKERS, nested=False))
            }

    def _add(self, items: Iterable[Item], scope: Scope) -> None:
        for item in items:
            name = tuple(item.namespace), item.key
            try:
                entry = self._opened(name, item.value, scope)
            except TamperError as error:
                self.damaged[name[0]].append(Alarm(error, name))
            else:
                self._entries[entry.at.thread_id][entry.at.namespace] = entry

    def _opened(self, name: ItemName, value: Any, scope: Scope) -> WitnessEntry:
        return witness_items.opened_entry(self._reader.opener.sealer, name, value, scope)

    def _learn_scope(self, thread_id: str, verified: VerifiedThread) -> None:
        """Switch to a thread's scoped entries, if its sealed checkpoints name a scope.

        A command passes no config key, so it is the scope that the saver takes by default.
        """
        headers = (each.header for each in verified.checkpoints.values())
        scope = next((tuple(header.scope) for header in headers if header and header.scope), ())
        if self._client is None or not scope or thread_id in self._scopes:
            return
        self._scopes[thread_id] = scope
        self._entries.pop(thread_id, None)
        self._add(self.unmatched.pop(self._namespace(thread_id), ()), scope)
        if (marker := self._marker_name(thread_id)) not in self._markers:
            self._markers[marker] = self.value_of(marker)

    def _namespace(self, thread_id: str) -> tuple[str, ...]:
        return witness_items.namespace_of(thread_id, self._scopes.get(thread_id, ()))

    def _entry_name(self, at: Address) -> ItemName:
        return witness_items.entry_name(at, self._scopes.get(at.thread_id, ()))

    def _marker_name(self, thread_id: str) -> ItemName:
        return witness_items.marker_name(thread_id, self._scopes.get(thread_id, ()))

    @property
    def threads(self) -> Collection[str]:
        """Those that the witness has an entry of."""
        return self._entries.keys()

    def knows(self, thread_id: str) -> bool:
        """Return whether the witness has an entry of a thread, even a damaged one."""
        return thread_id in self._entries or self._namespace(thread_id) in self.damaged

    def entry(self, thread_id: str, namespace: str) -> WitnessEntry:
        """Return the entry that a worker would read. Its id is empty if the witness has none."""
        entries = self._entries.get(thread_id, {})
        if namespace in entries:
            return entries[namespace]
        at = Address(thread_id, namespace, "")
        if "" in entries:
            return witness.unseen(at, entries[""])
        return WitnessEntry(at, deletion=self._deletion(thread_id))

    def _deletion(self, thread_id: str) -> Deletion | None:
        marker = self._markers and self._markers.get(self._marker_name(thread_id))
        return witness_items.opened_marker(thread_id, marker) if marker else None

    def tenant(self, thread_id: str) -> str | None:
        """Return the tenant under whose key the witness last saw a thread, unless it is erased."""
        for entry in self._entries.get(thread_id, {}).values():
            with suppress(UnknownKeyError):
                if tenant := self._reader.opener.sealer.keys.key(entry.key_id or "").tenant:
                    return tenant
        return None

    def rollbacks(self, thread_id: str, verified: VerifiedThread) -> Iterator[Alarm]:
        """Yield an alarm for each namespace that a worker would refuse on the witness's word."""
        if self._client is None:
            return
        self._learn_scope(thread_id, verified)
        by_namespace: dict[str, list[Address]] = {n: [] for n in self._entries.get(thread_id, ())}
        for at in verified.checkpoints:
            if type(at.checkpoint_id) is str and type(at.namespace) is str:
                by_namespace.setdefault(at.namespace, []).append(at)
        for namespace, addresses in by_namespace.items():
            try:
                entry = self.entry(thread_id, namespace)
            except TamperError as error:
                yield Alarm(error, self._marker_name(thread_id), thread_id)
                return
            if refusal := self._refusal(entry, verified, addresses):
                yield Alarm(refusal, self._entry_name(entry.at), thread_id, namespace)

    def _refusal(
        self, entry: WitnessEntry, verified: VerifiedThread, line: list[Address]
    ) -> TamperError | None:
        keys = self._reader.opener.sealer.keys
        # With a tenant, its other rows have shown a false erasure already.
        erased_keys = () if verified.tenant else verified.erased_keys
        if any(gate.is_false_erasure(keys, each, entry) for each in erased_keys):
            return gate.false_erasure().locate(entry.at.thread_id)
        # A row that does not open cannot stand for a newer one. It has a finding of its own.
        opened = [at for at in line if verified.checkpoints[at].has_opened]
        ids = [at.checkpoint_id for at in (*opened, *{entry.at}.intersection(line))]
        try:
            for at in opened:
                if at != entry.at:
                    writes = verified.writes[at].stored if at in verified.writes else []
                    witness.check(entry, at, verified.checkpoints[at].header, writes)
        except RollbackError as error:
            return error
        try:
            witness.check_newest(entry, max(ids, default=None))
            if entry.at in opened:
                header = verified.checkpoints[entry.at].header
                witness.check(entry, entry.at, header, _standing_writes(verified, entry))
        except RollbackError as error:
            # The application may have deleted the thread since, and even begun it again.
            return error if self._is_unchanged(entry) else None
        return None

    def _is_unchanged(self, entry: WitnessEntry) -> bool:
        name = self._entry_name(entry.at)
        if (value := self.value_of(name)) is None:
            return False
        with suppress(TamperError):
            return self._opened(name, value, self._scopes.get(entry.at.thread_id, ())) == entry
        return True

    def alarms(self, thread_id: str, verified: VerifiedThread) -> list[Alarm]:
        """Return all that would make a load of the thread fail."""
        rollbacks = list(self.rollbacks(thread_id, verified))
        namespace = self._namespace(thread_id) if self.damaged else ()
        return [*self.damaged.get(namespace, ()), *rollbacks]

    def check(self, thread_id: str, verified: VerifiedThread) -> None:
        """Raise the first of a thread's alarms, if it has any."""
        for alarm in self.alarms(thread_id, verified):
            raise alarm.error

    def value_of(self, name: ItemName) -> Any:
        """Return what the witness has in an item now."""
        assert self._client is not None
        return run(self._client.get([name]))[0]

    def forget(self, thread_id: str, namespaces: Iterable[str]) -> None:
        """Remove entries. Call it before their rows go, so that a crash leaves the store ahead."""
        names = [self._entry_name(Address(thread_id, each, None)) for each in namespaces]
        if self._client is not None and names:
            run(self._client.delete(names))

    def remember_deletion(self, thread_id: str, deleted: VerifiedThread) -> None:
        """Leave a marker for a thread. Call it once its rows are gone."""
        if self._client is None:
            return
        known = list(self._entries.get(thread_id, {}).values())
        with suppress(TamperError):
            known.append(
                WitnessEntry(Address(thread_id, "", ""), deletion=self._deletion(thread_id))
            )
        for at, each in deleted.checkpoints.items():
            if each.header:
                known.append(witness.entry_of(at, each.header.revision, ()))
        if deletion := witness.deletion_of(known):
            marker = witness_items.marker(thread_id, deletion)
            run(self._client.put({self._marker_name(thread_id): marker}))

    def drop_old_markers(self, older_than: timedelta) -> None:
        """Forget the deletions that are older than this, and than `SHORTEST_MARKER_LIFE`."""
        oldest = time.time() - max(older_than, SHORTEST_MARKER_LIFE).total_seconds()
        times = {name: (value or {}).get("time") for name, value in self._markers.items()}
        old = [name for name, made in times.items() if type(made) is int and made < oldest]
        old = [name for name in old if self.value_of(name) == self._markers[name]]
        if self._client is not None and old:
            run(self._client.delete(old))

    def accept(self, alarms: Sequence[Alarm], verified: VerifiedThread) -> None:
        """Have the witness take a thread as it is, in place of what raised the alarms."""
        assert self._client is not None
        newest = {at.namespace: at for at in sorted(verified.checkpoints, key=lambda at: at[2])}
        items = {self._entry_name(at): self._accepted(at, verified) for at in newest.values()}
        sealed = {name: item for name, item in items.items() if item}
        dropped = {*items, *(alarm.item for alarm in alarms)} - sealed.keys()
        thread_id = next((at.thread_id for at in newest.values()), alarms[0].thread_id)
        if thread_id is not None and newest and self._is_restored(thread_id, verified):
            dropped.add(self._marker_name(thread_id))
        if dropped:
            run(self._client.delete(list(dropped)))
        if sealed:
            run(self._client.put(sealed))
        if thread_id is not None and not newest:
            self.remember_deletion(thread_id, verified)
        for alarm in alarms:
            self.damaged.pop(alarm.item[0], None)

    def _is_restored(self, thread_id: str, verified: VerifiedThread) -> bool:
        try:
            return _covers_any(self._deletion(thread_id), verified)
        except TamperError:
            return True

    def _accepted(self, at: Address, verified: VerifiedThread) -> dict[str, str] | None:
        """Return the item for a namespace's newest checkpoint, or None if that has no seal."""
        row = self._reader.database.checkpoint(at)
        record = row and self._reader.open(row, accept_unsealed=True).record
        if not record:
            return None
        known = WitnessEntry(at.at(""))
        with suppress(TamperError):
            known = self.entry(at.thread_id, at.namespace)
        writes = verified.writes[at].complete if at in verified.writes else []
        stored = witness.entry_of(at, record.header.revision, writes)
        # What it knows of older checkpoints holds, as far as the store still agrees with it.
        revisions = {
            each.checkpoint_id: header.revision
            for each in map(at.at, known.revisions)
            if each in verified.checkpoints and (header := verified.checkpoints[each].header)
        }
        deletion = None if _covers_any(known.deletion, verified) else known.deletion
        stored = replace(stored, revisions=revisions | stored.revisions, deletion=deletion)
        entry = witness.accepted([known, *self._entries.get(at.thread_id, {}).values()], stored)
        return witness_items.sealed_entry(self._reader.opener.sealer, record.key, entry)


def _covers_any(deletion: Deletion | None, verified: VerifiedThread) -> bool:
    return deletion is not None and any(
        deletion.covers(at.checkpoint_id, each.header.revision if each.header else 0)
        for at, each in verified.checkpoints.items()
    )


def _standing_writes(verified: VerifiedThread, entry: WitnessEntry) -> list[Write]:
    """Return the writes at an entry's checkpoint. One that does not open stands only for itself."""
    writes = verified.writes.get(entry.at)

    def is_expected(write: Write) -> bool:
        slot = write.content.slot
        is_result = type(slot) is int and 0 <= slot <= entry.finished.get(write.row_id, -1)
        return is_result or (write.row_id, slot) in entry.special

    if writes is None:
        return []
    return [w for w in writes.stored if w.header or w.row_id not in writes.failed or is_expected(w)]
