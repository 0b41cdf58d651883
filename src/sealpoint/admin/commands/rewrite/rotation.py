"""Reseals a verified thread. Each record keeps its header, whole."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain

from sealpoint.admin.changes import Change
from sealpoint.admin.reports import NoTenant, RewriteReport
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.admin.thread.rereading import SecondPass
from sealpoint.backends.database import Row
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import root_of
from sealpoint.seal import cleartext


def key_for(
    reader: RowReader, thread_id: str, owner: str | None, report: RewriteReport, *, dry_run: bool
) -> Key:
    """Return the writing key of a thread's owner, of the tenant that it names, or of the root."""
    keys = reader.opener.sealer.keys
    if owner is not None:
        return keys.writing_key(owner)
    # What is left of an erased tenant's thread must not give that tenant a new key.
    if not report.erased:
        with suppress(NoTenant):
            return tenants.sealing_key(reader, thread_id, accept_unsealed=False, dry_run=dry_run)
        report.threads_without_tenant = 1
    if (root := root_of(keys)) is None:
        raise tenants.no_tenant()
    return root.writing_key()


def resealed(
    reader: RowReader, rows: SecondPass, key: Key, searchable: Collection[str]
) -> Iterator[Change]:
    """Yield each row that is not yet under the key, or gains readable metadata, sealed anew."""
    for row, opened in chain[tuple[Row, Opened | None]](
        rows.values(), rows.checkpoints(), rows.writes()
    ):
        if not (opened and (record := opened.record)):
            continue
        # A record that another tenant sealed is not handed over to this one.
        is_due = record.key.id != key.id and record.key.tenant in (None, key.tenant)
        if _make_searchable(reader, opened, searchable) or is_due:
            own = key if is_due else record.key
            yield Change(row, reader.sealed(row, opened, record.header, own, record.was_compressed))


def _make_searchable(reader: RowReader, opened: Opened, searchable: Collection[str]) -> bool:
    """Add these keys to what a checkpoint leaves readable. Return whether it gained any."""
    if not (searchable and opened.stored):
        return False
    before, metadata = opened.stored.metadata, reader.mapping(opened.metadata)
    opened.stored.metadata = cleartext.cleartext_metadata(metadata, searchable) | before
    return len(opened.stored.metadata) > len(before)
