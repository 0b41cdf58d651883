"""Keeping a witness: a `BaseStore` elsewhere that has each thread's newest checkpoint."""

import asyncio
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.keyring import Key
from sealpoint.seal import witness as sightings
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.rows import Address
from sealpoint.seal.witness import WitnessEntry
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.sealed.reading import Reader

_MOST_WATCHED = 10_000
_FIRST_PAGE = 100


@dataclass
class _Batch:
    store: BaseStore
    operations: list[Op]

    def make(self) -> Any:
        return self.store.batch(self.operations)

    async def amake(self) -> Any:
        try:
            return await self.store.abatch(self.operations)
        except NotImplementedError:  # A store that is sync only, beside an async saver.
            return await asyncio.to_thread(self.make)


@dataclass(slots=True)
class _Watch:
    """One namespace of a thread. One call at a time writes it, so sightings arrive in order."""

    newest: str = ""
    unwritten: tuple[Address, Key] | None = None
    is_being_written: bool = False


class Witness:
    def __init__(self, store: BaseStore, reader: Reader) -> None:
        self._store, self._reader = store, reader
        self._sealer, self._recall = reader.sealer, reader.recall
        self._lock = threading.Lock()
        self._watches: OrderedDict[tuple[str, str], _Watch] = OrderedDict()

    def sighting(self, at: Address) -> Steps[WitnessEntry | None]:
        """Read this before the store."""
        where = sightings.item_of(at)
        (item,) = yield from self._batch([GetOp(*where, refresh_ttl=False)])
        seen: WitnessEntry | None = None
        if item is not None:
            seen = yield WithKeys(sightings.opened, self._sealer, *where, item.value)
        with self._lock:
            watch = self._watch(at)
            watch.newest = max(watch.newest, seen.at.checkpoint_id if seen else "")
        return seen

    def check_store(
        self, config: RunnableConfig | None, at: Address, sighting: WitnessEntry
    ) -> Steps[None]:
        """Fetch the newest checkpoint in the namespace of `at`, and hold it to a sighting."""
        check_newest(sighting, (yield from self._reader.fetch(config, at.at(None), ())))

    def may_be_newest(self, at: Address) -> bool:
        """False for a checkpoint that has been passed, or that is still on its way to the store."""
        watch = self._watches.get(at.as_text[:2])
        return watch is None or watch.newest == at.checkpoint_id

    def note(self, at: Address, key: Key) -> Steps[None]:
        """Call once a checkpoint is stored, and again whenever a task's results at it are."""
        with self._lock:
            watch = self._watch(at)
            if at.checkpoint_id < watch.newest:
                return
            watch.newest, watch.unwritten = at.checkpoint_id, (at, key)
            if watch.is_being_written:
                return
            watch.is_being_written = True
        try:
            while latest := self._next_to_write(watch):
                at, key = latest
                seen = WitnessEntry(at, sightings.finished_in(self._recall.results(at)))
                value = sightings.sealed(self._sealer, key, seen)
                yield from self._batch([PutOp(*sightings.item_of(at), value, index=False)])
        except BaseException:
            watch.is_being_written = False
            raise

    def _next_to_write(self, watch: _Watch) -> tuple[Address, Key] | None:
        with self._lock:
            latest, watch.unwritten = watch.unwritten, None
            watch.is_being_written = latest is not None
            return latest

    def items(self, thread_id: object) -> Steps[list[Any]]:
        """All that the witness has of a thread, not yet opened."""
        size, namespace = _FIRST_PAGE, sightings.namespace_of(thread_id)
        while True:
            (found,) = yield from self._batch([SearchOp(namespace, limit=size, refresh_ttl=False)])
            if len(found) < size:
                return list(found)
            size *= 4

    def opened(self, item: Any) -> Steps[WitnessEntry]:
        arguments = self._sealer, item.namespace, item.key, item.value
        seen: WitnessEntry = yield WithKeys(sightings.opened, *arguments)
        return seen

    def forget(self, thread_id: object, items: list[Any]) -> Steps[None]:
        """Call before rows are deleted, so that a crash leaves the store ahead."""
        with self._lock:
            for name in [name for name in self._watches if name[0] == str(thread_id)]:
                self._watches.pop(name).unwritten = None
        if items:
            yield from self._batch([PutOp(tuple(item.namespace), item.key, None) for item in items])

    def _watch(self, at: Address) -> _Watch:
        name = at.as_text[:2]
        watch = self._watches[name] = self._watches.get(name) or _Watch()
        self._watches.move_to_end(name)
        if len(self._watches) > _MOST_WATCHED:
            self._watches.popitem(last=False)
        return watch

    def _batch(self, operations: list[Op]) -> Steps[list[Any]]:
        try:
            results: list[Any] = yield _Batch(self._store, operations)
        except SealpointError:
            raise
        except Exception as error:
            raise ConfigError(
                f"The witness cannot be reached: it raised {type(error).__name__}",
                "Check its connection, and that its setup() has run. No thread is loaded or "
                "saved unchecked.",
            ) from None
        return results


def check_newest(sighting: WitnessEntry, newest: OpenedCheckpoint | None) -> None:
    found = newest.stored.at.checkpoint_id if newest else None
    sightings.check(sighting, found, newest.writes if newest else ())
