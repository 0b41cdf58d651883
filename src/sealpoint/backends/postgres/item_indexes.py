"""Making the indexes for searchable fields, beside an application that writes and other workers."""

from collections.abc import Sequence
from typing import Any

from psycopg import errors

from sealpoint.backends.item_table import Query
from sealpoint.seal.items import INDEX_KEY, token_key
from sealpoint.steps import Steps
from sealpoint.stores.batch import Sleep

_INDEXES = """SELECT wanted, indexrelid::regclass::text, indisvalid
    FROM unnest(%s::text[]) AS wanted, pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE indrelid = 'store'::regclass AND relname = wanted::name"""
_MAY_CREATE = """SELECT pg_has_role(relowner, 'USAGE') AS owns,
        has_schema_privilege(relnamespace, 'CREATE') AS creates, NOT pg_is_in_recovery() AS writes
    FROM pg_class WHERE oid = 'store'::regclass"""
# One lock for each table. The first number is arbitrary: "seal" in ASCII.
_LOCK = "(1936023916, 'store'::regclass::oid::int)"
_POLL_SECONDS = 0.1


def add_indexes(fields: Sequence[str], is_piped: bool, cursor: Any) -> Steps[str | None]:
    """Make the indexes that are missing, or return how to have them made."""
    wanted = {INDEX_KEY: f"value->>'{INDEX_KEY}'"}
    wanted |= {name: f"value->'{name}'" for name in map(token_key, fields)}
    while (yield from _missing(cursor, wanted)):
        if not all((yield Query(cursor, _MAY_CREATE))[0]):
            return "Run SealedStore.setup() once as the owner of the table."
        # Only outside a transaction can an index be built without blocking writes.
        connection = cursor.connection
        if is_piped or not connection.autocommit or connection.info.transaction_status:
            return "Run SealedStore.setup() once with autocommit, and not in pipeline mode."
        # A build waits for every statement under way, so one that waited for the lock would
        # deadlock with it.
        if (yield Query(cursor, f"SELECT pg_try_advisory_lock{_LOCK}"))[0][0]:
            try:
                yield from _build_and_unlock(cursor, wanted)
            except (errors.QueryCanceled, errors.LockNotAvailable, errors.DeadlockDetected):
                return "Run SealedStore.setup() once with no statement_timeout or lock_timeout."
            break
        yield Sleep(_POLL_SECONDS)
    return None


def _missing(cursor: Any, wanted: dict[str, str]) -> Steps[dict[str, str | None]]:
    """Return each index that is not usable, with the quoted name of a build that did not finish."""
    rows = yield Query(cursor, _INDEXES, [list(wanted)])
    unfinished = {name: quoted for name, quoted, is_valid in rows if not is_valid}
    valid = {name for name, _, is_valid in rows if is_valid}
    return {name: unfinished.get(name) for name in wanted if name not in valid}


def _build_and_unlock(cursor: Any, wanted: dict[str, str]) -> Steps[None]:
    unlock = Query(cursor, f"SELECT pg_advisory_unlock{_LOCK}")
    try:
        for name, unfinished in (yield from _missing(cursor, wanted)).items():
            if unfinished:
                yield Query(
                    cursor, f"DROP INDEX CONCURRENTLY IF EXISTS {unfinished}".replace("%", "%%")
                )
            create = f'CREATE INDEX CONCURRENTLY IF NOT EXISTS "{name}" ON store (({wanted[name]}))'
            yield Query(cursor, create)
    except Exception:
        if not cursor.connection.closed:
            yield unlock
        raise
    yield unlock
