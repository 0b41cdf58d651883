"""Authenticating every record of a store, as a load would."""

from collections.abc import Iterable
from typing import Any

from sealpoint.errors import SealpointError, TamperError, UnsealedError
from sealpoint.keys.keyring import Keyring
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import layout
from sealpoint.seal.sealer import Sealer
from sealpoint.stores.opening import Location, open_store
from sealpoint.stores.reading import RowReader, sealed_record
from sealpoint.stores.reports import Report, VerifyReport
from sealpoint.stores.rows import CheckpointRow, Progress, Row, Store, WriteRow


def verify(
    store: Location,
    keys: Keyring,
    *,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> VerifyReport:
    """Report each record that is not authentic, and the number under each key."""
    Sealer(keys)  # Refuses anything but a keyring.
    report, reader = VerifyReport(), RowReader(keys, limits)
    with open_store(store) as opened, opened.transaction():
        check_rows(opened, opened.rows(progress=progress), reader, report)
    reader.check_keys(report)
    return report


def check_rows(store: Store, rows: Iterable[Row], reader: RowReader, report: Report) -> None:
    task = _TaskWrites(report)
    for row in rows:
        report.rows += 1
        facts = None
        try:
            if sealed_record(row) is None:
                raise UnsealedError
            contents, key_id, _ = reader.open(row)
            facts = contents.facts
            if isinstance(row, CheckpointRow):
                _check_links(store, row, facts)
            elif isinstance(row, WriteRow):
                _check_order(row, facts)
            report.keys[str(key_id)] += 1
        except SealpointError as error:
            report.add_error(error, row)
        if isinstance(row, WriteRow):
            task.add(row, facts)
    task.finish()


def _check_links(store: Store, row: CheckpointRow, facts: dict[str, Any]) -> None:
    parent = facts["parent"]
    was_cleared = layout.check_parent(parent, row.parent)
    if was_cleared and store.has_checkpoint(row.thread_id, row.namespace, parent):
        raise layout.changed_parent()
    for channel in facts["apart"]:
        if channel not in (row.channels_apart or ()):
            raise layout.missing_value().locate(channel=channel)
    if parent and not row.has_parent_row and _replays_ancestors(row):
        raise layout.missing_ancestor()


def _check_order(row: WriteRow, facts: dict[str, Any]) -> None:
    """A load goes by the sealed order, but after `unseal` stock goes by these cells."""
    # Replacing a special write leaves the path of the one before it.
    if row.slot != facts["slot"] or (row.slot >= 0 and row.task_path != facts["path"]):
        raise TamperError("The index or task path of a sealed write was changed")


def _replays_ancestors(row: CheckpointRow) -> bool:
    counters = layout.load_plain(row.metadata).get(layout.DELTA_COUNTERS) or {}
    return any(updates for updates, _ in counters.values())


class _TaskWrites:
    """Gathers the writes of one task at one checkpoint, which arrive together."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._first: WriteRow | None = None
        self._facts: list[Any] = []

    def add(self, row: WriteRow, facts: dict[str, Any] | None) -> None:
        if self._first is None or task_of(self._first) != task_of(row):
            self.finish()
            self._first = row
        self._facts.append(facts)

    def finish(self) -> None:
        # A row that has failed already is reported, and says nothing of its slot.
        if self._first is not None and None not in self._facts:
            try:
                layout.check_calls(("", facts) for facts in self._facts)
            except SealpointError as error:
                self._report.add_error(error, self._first)
        self._first, self._facts = None, []


def task_of(row: WriteRow) -> tuple[str, str, str, str]:
    return row.thread_id, row.namespace, row.checkpoint_id, row.task_id
