"""Finding the steps that a worker took without telling the witness."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.admin.commands.check.report import CheckReport, Problem
from sealpoint.admin.commands.check.threads import each_thread
from sealpoint.admin.commands.prune.survey import time_in_id
from sealpoint.admin.commands.threads import is_paused
from sealpoint.admin.loops import Caller
from sealpoint.admin.thread.namespaces import newest_by_namespace, still_in_use
from sealpoint.admin.thread.reading import RowReader
from sealpoint.errors import TamperError
from sealpoint.seal import witness_items
from sealpoint.seal.rows import Address
from sealpoint.seal.witness import WitnessEntry
from sealpoint.seal.witness_items import ItemName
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

    def __init__(
        self, witness: BaseStore, opened: ExitStack, reader: RowReader, report: CheckReport
    ) -> None:
        self._client, self._call = StoreClient(witness, "witness"), Caller(witness, opened)
        self._reader, self._report = reader, report
        self._last_reported: str | None = None

    def check(self, thread_ids: list[str] | None) -> None:
        unknown, lacks_entries, is_behind = 0, False, False
        for at, entry in self._entries(self._in_use(thread_ids)):
            unknown += entry is None and not at.namespace
            lacks_entries |= entry is None
            is_behind |= not _has_seen(entry, at)
        began = self._began() if lacks_entries else None
        for at, entry in self._entries(self._in_use(thread_ids) if is_behind else ()):
            since = entry.at.checkpoint_id if entry else began
            if since is not None and at.checkpoint_id > since and self._stays_unseen(at):
                unknown -= entry is None and not at.namespace
                self._add(at)
        if unknown > 0:
            self._report.notes.append(
                f"The witness will know {unknown:,} of the threads only from their next step on."
            )

    def _in_use(self, thread_ids: list[str] | None) -> Iterator[Address]:
        for addresses in each_thread(self._reader.database, thread_ids):
            yield from still_in_use(newest_by_namespace(addresses))

    def _get(self, names: list[ItemName]) -> list[Any]:
        return self._call(lambda: self._client.get(names))

    def _entries(
        self, addresses: Iterable[Address]
    ) -> Iterator[tuple[Address, WitnessEntry | None]]:
        """Yield each address with the witness's entry, if that has seen a checkpoint there."""
        sealer, remaining = self._reader.opener.sealer, iter(addresses)
        while batch := list(islice(remaining, _BATCH)):
            names = [witness_items.entry_name(at) for at in batch]
            for at, name, item in zip(batch, names, self._get(names), strict=True):
                try:
                    entry = witness_items.opened_entry(sealer, name, item) if item else None
                except TamperError:
                    continue  # The thread's load has reported it.
                yield at, entry if entry and entry.at.checkpoint_id else None

    def _began(self) -> str | None:
        """Return the id of the oldest checkpoint that a run with the witness is known to have made.

        An entry may be of an older one: a copy, one that `repair` accepted, or one with writes, at
        which a paused thread was answered.
        """
        first = None
        for at, entry in self._entries(self._in_use(None)):
            if entry is not None and not at.namespace:
                first = self._first_witnessed(entry, before=first) or first
        return first

    def _first_witnessed(self, entry: WitnessEntry, *, before: str | None) -> str | None:
        """Return a thread's first witnessed step. An entry has only the last, so read the rows."""
        rows = self._reader.database.checkpoints(entry.at.thread_id)
        outer = takewhile(lambda row: not row.namespace, rows)
        older = takewhile(lambda row: before is None or str(row.checkpoint_id) < before, outer)
        # The rows of 0.2.0 have no revision, and so only the entry speaks for them.
        told = None if entry.finished or entry.special or entry.repair else entry.at.checkpoint_id
        for opened in self._reader.open_each(older):
            if opened.record and opened.stored and not (header := opened.record.header).copied:
                checkpoint_id = str(opened.stored.at.checkpoint_id)
                if header.revision or checkpoint_id == told:
                    return checkpoint_id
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
        is_seen = any(_has_seen(entry, at) for _, entry in self._entries([at]))
        (deletion,) = self._get([witness_items.marker_name(at.thread_id)])
        return not is_seen and not (deletion and _covers(deletion, at))

    def _add(self, at: Address) -> None:
        if at.thread_id != self._last_reported:
            self._last_reported = at.thread_id
            paused = is_paused(self._reader, at.thread_id)
            self._report.add(_UNWITNESSED, at.thread_id, at.namespace, paused=paused)


def _has_seen(entry: WitnessEntry | None, at: Address) -> bool:
    return entry is not None and entry.at.checkpoint_id >= at.checkpoint_id


def _covers(marker: object, at: Address) -> bool:
    """Say whether the thread was deleted since it was listed."""
    try:
        return str(at.checkpoint_id) <= witness_items.opened_marker(at.thread_id, marker).up_to
    except TamperError:
        return False
