"""Holding a store's threads to what a witness has seen of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from langgraph.store.base import BaseStore, Item

from sealpoint.admin.reports import VerifyReport
from sealpoint.admin.threads import JudgedThread
from sealpoint.errors import ConfigError, RollbackError, SealpointError
from sealpoint.seal import sightings
from sealpoint.seal.record import Sealer
from sealpoint.seal.sightings import Sighting
from sealpoint.text import describe

_FIRST_LIMIT = 1000


class WitnessCheck:
    """It reads the witness when it is made, which has to be before the store is read."""

    def __init__(
        self,
        witness: BaseStore | None,
        sealer: Sealer,
        report: VerifyReport,
        only: Sequence[str] = (),
    ) -> None:
        if witness is not None and not isinstance(witness, BaseStore):
            raise ConfigError(
                f"A witness must be a LangGraph BaseStore, not a {type(witness).__name__}",
                "Give the store that the application passes as witness=.",
            )
        self._witness, self._report = witness, report
        self._seen: dict[str, list[Sighting]] = defaultdict(list)
        prefixes = list(map(sightings.namespace_of, set(only))) or [sightings.ROOT]
        for item in (
            i for prefix in prefixes if witness is not None for i in items_under(witness, prefix)
        ):
            try:
                sighting = sightings.opened(sealer, item.namespace, item.key, item.value)
            except ConfigError:
                raise
            except SealpointError as error:
                report.add_thread_error(error, f"(witness item {'.'.join(item.namespace)})")
            else:
                self._seen[sighting.at.thread_id].append(sighting)

    @property
    def threads(self) -> Collection[str]:
        """Those that the witness has seen, and that are yet to be held to it."""
        return self._seen.keys()

    def hold(self, thread_id: str, judged: JudgedThread) -> None:
        if not (seen := self._seen.pop(thread_id, None)):
            return
        self._report.witnessed_threads += 1
        ids = [at for at in judged.checkpoints if type(at.checkpoint_id) is str]
        newest = {at.namespace: at for at in sorted(ids, key=lambda at: at.checkpoint_id)}
        for sighting in seen:
            at = newest.get(sighting.at.namespace)
            writes = judged.writes.get(at) if at else None
            try:
                sightings.check(sighting, at and at.checkpoint_id, writes.stored if writes else ())
            except RollbackError as error:
                if self._still_stands(sighting):
                    self._report.add_thread_error(error, thread_id, sighting.at.namespace)

    def _still_stands(self, sighting: Sighting) -> bool:
        """The application may have deleted the thread, and told the witness, in the meantime."""
        with _asking_the_witness():
            assert self._witness is not None
            return self._witness.get(*sightings.item_of(sighting.at), refresh_ttl=False) is not None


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
            f"The witness cannot be read: it raised {describe(error)}", "Check its connection."
        ) from None
