"""`verify`: authenticates every record of a store as a load would, and asks its witness."""

from collections.abc import Iterable, Mapping, Sequence

from langgraph.store.base import BaseStore

from sealpoint.admin.application import required_keys, settings_of
from sealpoint.admin.items.stores import Beside, NamedStore
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress, Report, VerifyReport
from sealpoint.admin.selection import Selection, rows_of
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Row
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits

_MOST_REREADINGS = 5


def verify(
    store: Location | BaseStore,
    keys: KeyProvider | None = None,
    *,
    witness: BaseStore | None = None,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> VerifyReport:
    """Report each record that is not authentic, and the number under each key.

    With a `witness`, also each thread that is behind what the witness has seen, or is gone.
    """
    keys, witness, limits = settings_of(store, keys, witness, limits)
    report, keys = VerifyReport(), required_keys(keys)
    selection = Selection.of(thread, tenant, where)
    if isinstance(store, BaseStore):
        return NamedStore(store, keys, progress=progress, selection=selection).verify(witness)
    with open_database(store) as database:
        reader = RowReader(database, keys, limits)
        snapshot = WitnessSnapshot(witness, reader, selection.threads)
        with database.transaction():
            chosen = selection.chosen(reader, snapshot, in_doubt=True)
            for thread_id, rows in rows_of(
                database, chosen, progress, are_all=selection.is_everything
            ):
                verified = _verified(reader, thread_id, rows, report)
                for alarm in snapshot.rollbacks(thread_id, verified):
                    report.add_thread_error(alarm.error, thread_id, alarm.graph_namespace)
                report.witnessed_threads += thread_id in snapshot.threads
        for namespace, alarms in snapshot.damaged.items():
            for alarm in alarms:
                report.add_thread_error(alarm.error, f"(witness item {'.'.join(namespace)})")
        if snapshot.unmatched and selection.is_everything:
            report.notes.append(
                f"{len(snapshot.unmatched):,} of the witness's threads were NOT checked: they are "
                "gone, or the saver finds them by a config key that a command cannot pass."
            )
        reader.check_keys(report)
        Beside(database, selection, report).verify(keys)
    return report


def _verified(
    reader: RowReader, thread_id: str, rows: Iterable[Row], report: Report
) -> VerifiedThread:
    """Verify a thread, and add what it finds to the report.

    A store without transactions gives no snapshot, so a deletion that is under way looks like
    tampering. There a thread is read until it is clean, or shows the same faults twice.
    """
    if reader.database.has_transactions:
        return verify_thread(reader, thread_id, report, rows=rows)
    verified = verify_thread(reader, thread_id, found := Report(), rows=rows)
    for _ in range(_MOST_REREADINGS):
        if not found.counts["tampered"]:
            break
        before, found = found, Report()
        verified = verify_thread(reader, thread_id, found)
        if found.findings == before.findings:
            break
    report.absorb(found)
    report.rows += found.rows
    return verified
