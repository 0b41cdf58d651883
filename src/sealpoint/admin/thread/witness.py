"""Holding a store's threads to what a witness has seen of them, and keeping that right."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, Item

from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import VerifiedThread
from sealpoint.errors import ConfigError, RollbackError, SealpointError
from sealpoint.seal import witness as sightings
from sealpoint.seal.rows import Address
from sealpoint.seal.witness import WitnessEntry
from sealpoint.text import describe

_FIRST_LIMIT = 1000


class Alarm(NamedTuple):
    error: SealpointError
    namespace: tuple[str, ...]
    key: str
    """With `namespace`, where the witness has the item."""
    graph_namespace: str = ""


class WitnessSnapshot:
    """It reads the witness when it is made, which has to be before the store is read."""

    def __init__(
        self, witness: BaseStore | None, reader: RowReader, only: Sequence[str] = ()
    ) -> None:
        if witness is not None and not isinstance(witness, BaseStore):
            raise ConfigError(
                f"A witness must be a LangGraph BaseStore, not a {type(witness).__name__}",
                "Give the store that the application passes as witness=.",
            )
        self._witness, self._reader = witness, reader
        self._seen: dict[str, list[WitnessEntry]] = defaultdict(list)
        self.damaged: dict[tuple[str, ...], list[Alarm]] = defaultdict(list)
        """The items that do not open, by their namespace."""
        if witness is not None:
            for prefix in list(map(sightings.namespace_of, set(only))) or [sightings.ROOT]:
                for item in items_under(witness, prefix):
                    self._see(item)

    def _see(self, item: Item) -> None:
        namespace = tuple(item.namespace)
        try:
            sighting = sightings.opened(self._reader.opener.sealer, namespace, item.key, item.value)
        except ConfigError:
            raise
        except SealpointError as error:
            self.damaged[namespace].append(Alarm(error, namespace, item.key))
        else:
            self._seen[sighting.at.thread_id].append(sighting)

    @property
    def threads(self) -> Collection[str]:
        """Those that the witness has seen."""
        return self._seen.keys()

    def rollbacks(self, thread_id: str, verified: VerifiedThread) -> Iterator[Alarm]:
        newest = _newest(verified) if thread_id in self._seen else {}
        for sighting in self._seen.get(thread_id, ()):
            at = newest.get(sighting.at.namespace)
            writes = verified.writes.get(at) if at else None
            try:
                sightings.check(sighting, at and at.checkpoint_id, writes.stored if writes else ())
            except RollbackError as error:
                alarm = Alarm(error, *sightings.item_of(sighting.at), sighting.at.namespace)
                # The application may have deleted the thread, and told the witness, since.
                if self.value_of(alarm) is not None:
                    yield alarm

    def alarms(self, thread_id: str, verified: VerifiedThread) -> list[Alarm]:
        """All that would make a load of the thread fail."""
        damaged = self.damaged.get(sightings.namespace_of(thread_id), ()) if self.damaged else ()
        return [*damaged, *self.rollbacks(thread_id, verified)]

    def hold(self, thread_id: str, verified: VerifiedThread) -> None:
        for alarm in self.alarms(thread_id, verified):
            raise alarm.error

    def value_of(self, alarm: Alarm) -> Any:
        assert self._witness is not None
        with _asking_the_witness():
            item = self._witness.get(alarm.namespace, alarm.key, refresh_ttl=False)
        return None if item is None else item.value

    def forget(self, thread_id: str, namespaces: Iterable[str]) -> None:
        """Call before their rows are deleted, so that a crash leaves the store ahead."""
        for namespace in namespaces if self._witness is not None else ():
            self._put(*sightings.item_of(Address(thread_id, namespace, None)), None)

    def accept(self, alarms: Iterable[Alarm], verified: VerifiedThread) -> None:
        """Have the witness see the thread as it is judged, in place of what raised the alarms."""
        newest = {sightings.item_of(at): at for at in _newest(verified).values()}
        for alarm in alarms:
            at, value = newest.get((alarm.namespace, alarm.key)), None
            row = self._reader.database.checkpoint(at) if at else None
            if row and (record := self._reader.open(row).record):
                made = verified.writes[row.at].made if row.at in verified.writes else []
                sighting = WitnessEntry(row.at, sightings.finished_in(made))
                value = sightings.sealed(self._reader.opener.sealer, record.key, sighting)
            self._put(alarm.namespace, alarm.key, value)
            self.damaged.pop(alarm.namespace, None)

    def _put(self, namespace: tuple[str, ...], key: str, value: dict[str, str] | None) -> None:
        assert self._witness is not None
        with _asking_the_witness():
            if value is None:
                self._witness.delete(namespace, key)
            else:
                self._witness.put(namespace, key, value, index=False)


def _newest(verified: VerifiedThread) -> dict[str, Address]:
    ids = [at for at in verified.checkpoints if type(at.checkpoint_id) is str]
    return {at.namespace: at for at in sorted(ids, key=lambda at: at.checkpoint_id)}


def items_under(witness: BaseStore, prefix: tuple[str, ...]) -> Sequence[Item]:
    """In one search with a growing limit: pages would shift as the application writes."""
    limit = _FIRST_LIMIT
    with _asking_the_witness():
        while len(items := witness.search(prefix, limit=limit, refresh_ttl=False)) >= limit:
            limit *= 8
    return items


@contextmanager
def _asking_the_witness() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ConfigError(
            f"The witness cannot be reached: it raised {describe(error)}", "Check its connection."
        ) from None
