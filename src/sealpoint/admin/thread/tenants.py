"""Whose a thread is, and so which key a command seals it with."""

from contextlib import suppress

from sealpoint.admin.reports import NoTenant, RewriteReport
from sealpoint.admin.thread.reading import RowReader
from sealpoint.errors import UnknownKeyError
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import KeyProvider, tenant_finder
from sealpoint.keys.tenants.provider import TenantKeys


def tenant_of_thread(reader: RowReader, thread_id: str) -> str | None:
    """The tenant whose key first sealed it, or else the only one that its metadata names."""
    find = reader.keys and tenant_finder(reader.keys)
    if not find:
        return None
    named: set[str | None] = set()
    for opened, metadata in reader.sound_checkpoints(thread_id):
        if opened.record and opened.record.key.tenant is not None:
            return opened.record.key.tenant
        config = {"configurable": {**metadata, "thread_id": thread_id}, "metadata": metadata}
        with suppress(Exception):  # The application's function expects the config of a live call.
            named.add(find(config))
    named.discard(None)
    return named.pop() if len(named) == 1 else None


def sealing_key(reader: RowReader, thread_id: str, *, dry_run: bool = False) -> Key:
    """The key for a thread's new records. Raises `NoTenant` if that takes one, and it has none."""
    keys = reader.opener.sealer.keys
    if (tenant := tenant_of_thread(reader, thread_id)) is not None:
        # Asking for a new tenant's key would store one.
        return Key.generate(tenant) if dry_run else keys.writing_key(tenant)
    if tenant_finder(keys):
        raise no_tenant()
    return keys.writing_key()


def rewrap(keys: KeyProvider, report: RewriteReport) -> None:
    """Move the tenants' keys, if there are any, under the root's writing key."""
    if isinstance(keys, TenantKeys):
        try:
            report.rewrapped_keys = keys.rewrap()
        except UnknownKeyError as error:
            report.add_thread_error(error, "(the tenants' key store)")


def no_tenant() -> NoTenant:
    return NoTenant("tenant_of finds no tenant, or several, in the thread's id and metadata")
