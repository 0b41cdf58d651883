"""Deleting, pruning and copying through a sealed saver, without losing what is kept."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from sealpoint.errors import ConfigError
from sealpoint.seal import links, segments
from sealpoint.seal.checkpoints import OpenedCheckpoint, RowSealer
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, arrived_whole
from sealpoint.steps import Effect, Steps
from sealpoint.wrappers.protected import PlainOperations
from sealpoint.wrappers.sealed.listing import Listing
from sealpoint.wrappers.sealed.reading import Hosted, Reader
from sealpoint.wrappers.sealed.tenants import Tenants
from sealpoint.wrappers.sealed.witness import Witness
from sealpoint.wrappers.sealed.writing import Writer


class _Entry(NamedTuple):
    """One checkpoint of a thread, and what it needs of the others."""

    at: Address
    run_id: Any
    hosts: set[str]
    needed_parent: str | None
    counts_on: list[tuple[str, int]]


_Leaving = Callable[[list[_Entry]], Collection[str]]
"""Which of one namespace's checkpoints, given oldest first, are about to be deleted."""


class Upkeep:
    def __init__(
        self, reader: Reader, writer: Writer, tenants: Tenants, witness: Witness | None
    ) -> None:
        self._reader, self._writer, self._tenants, self._witness = reader, writer, tenants, witness
        self._inner = reader.inner

    def delete_threads(self, thread_ids: Sequence[str], call: Effect) -> Steps[None]:
        if self._witness:
            for thread_id in thread_ids:
                items = yield from self._witness.items(thread_id)
                yield from self._witness.forget(thread_id, items)
        try:
            yield call
        finally:
            self._reader.recall.forget(thread_ids)

    def prune(self, thread_ids: Sequence[str], strategy: str) -> Steps[None]:
        call = self._inner.call("prune", thread_ids, strategy=strategy)
        if isinstance(thread_ids, str):
            raise ConfigError("prune takes a list of thread ids", f"Write [{thread_ids!r}].")
        if strategy == "delete":
            return self.delete_threads(thread_ids, call)
        return self._trim(thread_ids, lambda line: [e.at.checkpoint_id for e in line[:-1]], call)

    def delete_for_runs(self, run_ids: Sequence[str]) -> Steps[None]:
        runs, threads = set(map(str, run_ids)), set[Any]()

        def note(opened: OpenedCheckpoint, _began: int) -> Steps[bool]:
            if str(self._reader.metadata(opened).get("run_id")) in runs:
                threads.add(opened.stored.at.thread_id)
            yield from ()
            return True

        filters = [{"run_id": run} for run in runs] if self._inner.backend.filters_metadata else []
        for wanted in filters or [{}]:
            yield from Listing(self._reader, None, wanted, only=()).each(note)
        yield from self._trim(
            list(threads),
            lambda line: [entry.at.checkpoint_id for entry in line if str(entry.run_id) in runs],
            self._inner.call("delete_for_runs", run_ids),
        )
        self._reader.recall.forget()

    def _trim(self, thread_ids: Sequence[str], leaving: _Leaving, call: Effect) -> Steps[None]:
        """Have the saver delete some checkpoints, once the others no longer need them."""
        lines = []
        for thread_id in thread_ids:
            lines += [(line, set(leaving(line))) for line in (yield from self._lines(thread_id))]
        for line, gone in lines:
            if any(e.needed_parent in gone and e.at.checkpoint_id not in gone for e in line):
                raise NotImplementedError(
                    "The saver would delete checkpoints that a DeltaChannel is rebuilt from. "
                    "`sealpoint prune` keeps those."
                )
        for line, gone in lines:
            yield from self._rehome(line, gone)
        watched: list[Address] = []
        try:
            for thread_id in thread_ids:
                yield from self._unwatch(thread_id, watched)
            yield call
        except Exception:
            yield from self._watch_again(thread_ids, watched)
            raise
        yield from self._watch_again(thread_ids, watched)

    def _lines(self, thread_id: str) -> Steps[list[list[_Entry]]]:
        """A thread's checkpoints, oldest first, for each namespace."""
        by_namespace: dict[str, list[_Entry]] = defaultdict(list)

        def note(opened: OpenedCheckpoint, _began: int) -> Steps[bool]:
            at, metadata = opened.stored.at, self._reader.metadata(opened)
            header = opened.record and opened.record.header
            parent = header.parent if header else opened.stored.parent
            by_namespace[at.namespace].append(
                _Entry(
                    at,
                    metadata.get("run_id"),
                    segments.hosts(header) if header else set(),
                    parent if metadata.get(DELTA_COUNTERS) else None,
                    header.required_writes if header else [],
                )
            )
            yield from ()
            return True

        config: Any = {"configurable": {"thread_id": thread_id}}
        yield from Listing(self._reader, config, only=()).each(note)
        return [sorted(line, key=lambda e: e.at.checkpoint_id) for line in by_namespace.values()]

    def _rehome(self, line: list[_Entry], gone: set[str]) -> Steps[None]:
        """Store each kept checkpoint again, with the segments that it had from those leaving."""
        kept = [entry for entry in line if entry.at.checkpoint_id not in gone]
        affected = [entry for entry in kept if entry.hosts & gone]
        if affected and affected[-1] is not kept[-1]:
            affected.append(kept[-1])  # Some savers take the last one stored for the newest.
        moved: dict[bytes, str] = {}
        for entry in affected:
            opened = yield from self._reader.fetch(None, entry.at, ())
            if opened is None or opened.record is None:
                continue
            hosted: Hosted = {}
            yield from self._reader.hosted(None, entry.at, entry.hosts & gone, hosted)
            record, stored = opened.record, opened.stored
            header = segments.rehomed(
                record.header, entry.at.checkpoint_id, gone, partial(_held, hosted), moved
            )
            key = yield from self._tenants.writing_key(None, entry.at)
            sealer = RowSealer(self._reader.sealer, key, entry.at, record.was_compressed)
            body = sealer.checkpoint(header, record.body, stored.metadata, stored.cleartext)
            yield from self._writer.store(None, replace(stored, body=body), ())
            again = yield from self._reader.fetch(None, entry.at, ())
            if again and again.record and segments.hosts(again.record.header) & gone:
                raise ConfigError(
                    "Nothing was deleted: this saver cannot store a checkpoint again, and a "
                    "compact one that is kept needs the older ones",
                    "Use `sealpoint prune`, or `sealpoint copy` to a new store.",
                ).locate(entry.at.thread_id)

    def _unwatch(self, thread_id: str, watched: list[Address]) -> Steps[None]:
        """Check the thread first, or watching it anew would pass a rollback off as the truth."""
        if self._witness is None:
            return
        items = yield from self._witness.items(thread_id)
        seen = []
        for item in items:
            seen.append(sighting := (yield from self._witness.opened(item)))
            yield from self._witness.check_store(None, sighting.at, sighting)
        watched += [sighting.at.at(None) for sighting in seen]
        yield from self._witness.forget(thread_id, items)

    def _watch_again(self, thread_ids: Sequence[str], watched: list[Address]) -> Steps[None]:
        self._reader.recall.forget(thread_ids)
        for at in watched:
            newest = yield from self._reader.fetch(None, at, ())
            if newest and self._witness:
                at, recall = newest.stored.at, self._reader.recall
                recall.note_read(at, arrived_whole(newest.writes), {}, recall.now())
                yield from self._witness.note(at, (yield from self._tenants.writing_key(None, at)))
        self._reader.recall.forget(thread_ids)

    def copy_thread(self, source: str, target: str, plain: PlainOperations | None) -> Steps[None]:
        """Every record is bound to its thread, so a copy is sealed anew, or written by `plain`."""
        reader, witness = self._reader, self._witness
        owner = yield from self._tenants.owner(None, Address(source, "", None))
        if (yield from self._tenants.owner(None, Address(target, "", None))) not in (None, owner):
            raise ConfigError("The target thread belongs to another tenant").locate(target)
        for line in (yield from self._lines(source)):
            key = yield from self._tenants.writing_key(None, line[0].at)
            if witness and (sighting := (yield from witness.sighting(line[0].at))):
                yield from witness.check_store(None, sighting.at, sighting)
            counted_on: dict[str | None, list[tuple[str, int]]] = defaultdict(list)
            for entry in line:
                counted_on[entry.needed_parent] += entry.counts_on
            hosted: Hosted = {}
            for entry in line:
                opened = yield from reader.fetch(None, entry.at)
                if opened is None:
                    raise links.missing_ancestor().locate(source, entry.at.checkpoint_id)
                made = reader.settled(opened, counted_on[entry.at.checkpoint_id]).made
                compact = yield from reader.compact_values(None, opened, hosted)
                row, at = reader.decode(opened, compact, made), entry.at._replace(thread_id=target)
                parent = at.at(opened.stored.parent)
                calls = _calls(made, row.pending_writes or [])
                if plain:
                    yield from _put_plain(plain, parent, row, calls)
                    continue
                yield from self._writer.put(None, parent, key, row.checkpoint, {**row.metadata}, ())
                for task_id, path, writes in calls:
                    yield from self._writer.put_writes(None, at, key, writes, task_id, path)
            if witness and not plain:
                yield from witness.note(line[-1].at._replace(thread_id=target), key)


def _put_plain(
    plain: PlainOperations, parent: Address, row: CheckpointTuple, calls: list[Any]
) -> Steps[None]:
    versions = row.checkpoint["channel_versions"]
    stored = yield from plain.put(parent.config, row.checkpoint, row.metadata, versions)
    for task_id, path, writes in calls:
        yield from plain.put_writes(stored, writes, task_id, path)


def _held(hosted: Hosted, name: bytes, host: str | None) -> bytes | None:
    return hosted[str(host)].get(name)


def _calls(made: list[Write], decoded: list[Any]) -> list[tuple[str, str, list[Any]]]:
    """A checkpoint's writes as one call for each task, with every write in the slot it had."""
    by_task: dict[str, list[tuple[Write, Any]]] = defaultdict(list)
    for write, (_, _, value) in zip(made, decoded, strict=True):
        by_task[write.task_id].append((write, value))
    found = []
    for task_id, pairs in by_task.items():
        special = [(w.channel, value) for w, value in pairs if w.channel in WRITES_IDX_MAP]
        regular: list[tuple[str, Any]] = []
        path = ""
        for write, value in pairs:
            path = write.header.path if write.header else path
            if write.channel not in WRITES_IDX_MAP:
                # A gap is where a special write stood; repeating it changes nothing.
                gap = write.header.slot - len(regular) if write.header else 0
                regular += [*special[:1] * gap, (write.channel, value)]
        found.append((task_id, path, [*regular, *special]))
    return found
