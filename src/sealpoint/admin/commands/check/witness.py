"""Finding the steps that a worker took without telling the witness."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile

from langgraph.store.base import BaseStore

from sealpoint.admin.commands.check.report import CheckReport, Problem
from sealpoint.admin.commands.check.threads import each_thread
from sealpoint.admin.commands.prune.survey import time_in_id
from sealpoint.admin.commands.threads import is_paused
from sealpoint.admin.thread.namespaces import newest_by_namespace, still_in_use
from sealpoint.admin.thread.reading import RowReader
from sealpoint.errors import TamperError
from sealpoint.seal import witness_items
from sealpoint.seal.rows import Address
from sealpoint.steps import run
from sealpoint.stores.client import StoreClient

GRACE_SECONDS = 1.0
"""A worker tells the witness after the store has answered, and gets this long to do so."""

_BATCH = 200
_UNWITNESSED = Problem(
    "unwitnessed",
    "The thread took a step that the witness has not seen, so a rollback of it would pass",
    "Give every worker the same witness=. A worker that died just after a step also leaves this. "
    "The thread's next step clears it: for a finished one, call graph.update_state(config, None).",
)


class WitnessChecker:
    """A thread from before the witness began is no finding, though the witness does not know it."""

    def __init__(self, witness: BaseStore, reader: RowReader, report: CheckReport) -> None:
        self._client = StoreClient(witness, "witness")
        self._reader, self._report = reader, report
        self._last_reported: str | None = None

    def check(self, thread_ids: list[str] | None) -> None:
        unknown, newest_unknown = 0, ""
        for at, seen in self._entries(self._in_use(thread_ids)):
            if seen is None:
                unknown += not at.namespace
                newest_unknown = max(newest_unknown, at.checkpoint_id)
        first_seen = self._first_seen() if newest_unknown else None
        for at, seen in self._entries(self._in_use(thread_ids)):
            since = first_seen if seen is None else seen
            if since is not None and at.checkpoint_id > since and self._stays_unseen(at):
                unknown -= seen is None and not at.namespace
                self._add(at)
        if unknown > 0:
            self._report.notes.append(
                f"The witness will know {unknown:,} of the threads only from their next step on."
            )

    def _in_use(self, thread_ids: list[str] | None) -> Iterator[Address]:
        for addresses in each_thread(self._reader.database, thread_ids):
            yield from still_in_use(newest_by_namespace(addresses))

    def _entries(self, addresses: Iterable[Address]) -> Iterator[tuple[Address, str | None]]:
        """Yield each address with the newest checkpoint that the witness has seen there."""
        sealer, remaining = self._reader.opener.sealer, iter(addresses)
        while batch := list(islice(remaining, _BATCH)):
            names = [witness_items.entry_name(at) for at in batch]
            for at, name, item in zip(batch, names, run(self._client.get(names)), strict=True):
                try:
                    entry = item and witness_items.opened_entry(sealer, name, item)
                except TamperError:
                    continue  # The thread's load has reported it.
                yield at, (entry.at.checkpoint_id or None) if entry else None

    def _first_seen(self) -> str | None:
        """Return the oldest checkpoint id that the witness is known to have been told of."""
        first = None
        for at, seen in self._entries(self._in_use(None)):
            if seen is not None and not at.namespace:
                first = min(first or seen, seen)
                first = self._first_with_revision(at.thread_id, before=first) or first
        return first

    def _first_with_revision(self, thread_id: str, *, before: str) -> str | None:
        """Return a thread's first witnessed step. An entry has only the last, so read the rows."""
        rows = self._reader.database.checkpoints(thread_id)
        older = takewhile(lambda row: not row.namespace and str(row.checkpoint_id) < before, rows)
        for opened in self._reader.open_each(older):
            if opened.record and opened.stored and opened.record.header.revision:
                return str(opened.stored.at.checkpoint_id)
        return None

    def _stays_unseen(self, at: Address) -> bool:
        """Say whether a checkpoint is authentic, and a live worker's call is not on its way."""
        row = self._reader.database.checkpoint(at)
        record = next((each.record for each in self._reader.open_each([row] if row else [])), None)
        if record is None:
            return False  # Its load has reported it, or its tenant is erased.
        age = (datetime.now(UTC) - made).total_seconds() if (made := time_in_id(at)) else -1
        if 0 <= age < GRACE_SECONDS:
            time.sleep(GRACE_SECONDS - age)
        is_seen = any(seen and seen >= at.checkpoint_id for _, seen in self._entries([at]))
        (deletion,) = run(self._client.get([witness_items.marker_name(at.thread_id)]))
        return not is_seen and not (deletion and _covers(deletion, at))

    def _add(self, at: Address) -> None:
        if at.thread_id != self._last_reported:
            self._last_reported = at.thread_id
            paused = is_paused(self._reader, at.thread_id)
            self._report.add(_UNWITNESSED, at.thread_id, at.namespace, paused=paused)


def _covers(marker: object, at: Address) -> bool:
    """Say whether the thread was deleted since it was listed."""
    try:
        return str(at.checkpoint_id) <= witness_items.opened_marker(at.thread_id, marker).up_to
    except TamperError:
        return False
