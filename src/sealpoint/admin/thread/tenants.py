"""Finds whose a thread is, and so which key a command seals it with."""

from collections.abc import Iterable

from sealpoint.admin.reports import NoTenant, RewriteReport
from sealpoint.admin.thread.reading import RowReader, claimed_record
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.errors import ConfigError, SealpointError, UnknownKeyError, is_erased
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import KeyProvider, tenant_finder
from sealpoint.keys.tenants.provider import TenantKeys
from sealpoint.seal import gate
from sealpoint.seal.record import key_id_of


def check_can_be_unsealed(verified: VerifiedThread) -> None:
    """Raise for a thread of two tenants. Unsealed, it would show each what the other wrote."""
    if len(verified.tenants) > 1:
        raise SealpointError(
            "The thread has records of two tenants, which only their keys keep apart",
            "Delete the thread, or leave it sealed.",
        )


def tenant_of_thread(reader: RowReader, thread_id: str, *, accept_unsealed: bool) -> str | None:
    """Return the tenant whose key sealed a thread, or else the only one that its metadata names.

    Unsealed checkpoints are asked last, so one that was planted cannot overrule a sealed one.
    """
    if not (tenant_of := reader.keys and tenant_finder(reader.keys)):
        return None
    in_sealed: set[str] = set()
    in_unsealed: set[str] = set()
    for opened, metadata in reader.metadata(thread_id, accept_unsealed=accept_unsealed):
        if opened.record and opened.record.key.tenant is not None:
            return opened.record.key.tenant
        found = gate.named_tenant(tenant_of, thread_id, metadata, None)
        (in_sealed if opened.record else in_unsealed).update(found)
    # Where no checkpoint opens, a value or a write may still say whose it is.
    for rows in reader.database.values, reader.database.writes:
        for opened in reader.open_each(rows(thread_id)):
            if opened.record and opened.record.key.tenant is not None:
                return opened.record.key.tenant
    named = in_sealed or in_unsealed
    return named.pop() if len(named) == 1 else None


def may_belong_to(reader: RowReader, thread_id: str, tenant: str) -> bool:
    """Return whether a thread in which nothing opens may be a tenant's.

    It goes by the keys that the rows claim, so it may decide what is reported, and nothing else.
    """
    claimed = set(_claimed_tenants(reader, thread_id))
    return tenant in claimed or not claimed


def _claimed_tenants(reader: RowReader, thread_id: str) -> Iterable[str | None]:
    """Yield the tenant of each key that a row names. An erased key's is None."""
    for row in reader.database.rows(thread_id):
        try:
            key = reader.opener.sealer.keys.key(key_id_of(claimed_record(reader.database, row)))
        except ConfigError:
            raise
        except SealpointError as error:
            if is_erased(error):
                yield None
        except TypeError:
            continue
        else:
            if key.tenant is not None:
                yield key.tenant


def sealing_key(
    reader: RowReader, thread_id: str, *, accept_unsealed: bool, dry_run: bool = False
) -> Key:
    """Return the key for a thread's new records. Raise `NoTenant` if it needs one, and has none."""
    keys = reader.opener.sealer.keys
    tenant = tenant_of_thread(reader, thread_id, accept_unsealed=accept_unsealed)
    if tenant is not None:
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
