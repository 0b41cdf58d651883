"""Authenticating every record of a store, as a load would, and holding it to its witness."""

from collections.abc import Mapping, Sequence

from langgraph.store.base import BaseStore

from sealpoint.admin.application import required_keys, settings_of
from sealpoint.admin.items.stores import Beside, NamedStore
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress, VerifyReport
from sealpoint.admin.selection import Selection, rows_of
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import VerifiedThread, verify_thread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits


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
        seen = WitnessSnapshot(witness, reader, selection.threads)
        unchecked = set(seen.threads)
        for namespace, alarms in seen.damaged.items():
            for alarm in alarms:
                report.add_thread_error(alarm.error, f"(witness item {'.'.join(namespace)})")

        def check_witness(thread_id: str, verified: VerifiedThread) -> None:
            report.witnessed_threads += thread_id in unchecked
            unchecked.discard(thread_id)
            for alarm in seen.rollbacks(thread_id, verified):
                report.add_thread_error(alarm.error, thread_id, alarm.graph_namespace)

        with database.transaction():
            chosen = selection.chosen(reader, seen.threads)
            for thread_id, rows in rows_of(
                database, chosen, progress, are_all=selection.is_everything
            ):
                check_witness(thread_id, verify_thread(reader, thread_id, report, rows=rows))
        reader.check_keys(report)
        Beside(database, selection, report).verify(keys)
    # A thread that is gone has no metadata, so only its id or the witness can select it.
    for thread_id in sorted(unchecked) if selection.is_everything else ():
        check_witness(thread_id, VerifiedThread())
    return report
