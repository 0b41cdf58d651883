"""Choosing the key that seals a record. A thread belongs to the tenant whose key sealed it."""

from typing import NamedTuple

from sealpoint.errors import TenantError
from sealpoint.keys.keyring import Key, Keyring
from sealpoint.keys.provider import root_of
from sealpoint.seal import gate
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.sealed.reading import Reader


class Ownership(NamedTuple):
    """Who has a thread that exists, and with which of their keys, if it is sealed with one."""

    tenant: str | None
    key_id: str | None


def writing_key(reader: Reader, at: Address) -> Steps[Key]:
    """Return the key for a record at a checkpoint, or for its child."""
    keys = reader.parts.options.keys
    if type(keys) is Keyring:  # It has its keys at hand.
        return keys.writing
    if reader.parts.tenant_of is None:
        key: Key = yield WithKeys(keys.writing_key, None)
    else:
        key = yield _key_for(reader, (yield from ownership(reader, at)))
    return key


def _key_for(reader: Reader, owned: Ownership | None) -> WithKeys:
    keys, owner = reader.parts.options.keys, owned.tenant if owned else None
    gate.check_tenant(owner, reader.tenant)
    if owned and owned.key_id:
        # After an erasure the tenant would get a new key, and a run that was under way would
        # carry the erased state over to it. So a thread stays with the key that it has.
        return WithKeys(keys.key, owned.key_id)
    if tenant := owner or reader.tenant:
        return WithKeys(keys.writing_key, tenant)
    if owned and (root := root_of(keys)):  # It is from before there were tenants.
        return WithKeys(root.writing_key, None)
    raise TenantError(
        "A new thread needs a tenant, and the config names none",
        "Pass the config that the tenant_of of your TenantKeys finds a tenant in.",
    )


def ownership(reader: Reader, at: Address) -> Steps[Ownership | None]:
    """Return whose the thread is, or None for a new thread."""
    if summary := reader.cache.ownership(reader.name(at)):
        return Ownership(summary.tenant, summary.tenant_key_id)
    owned = None
    for namespace in dict.fromkeys(("", at.namespace)):
        if unverified := (yield from reader.fetch(Address(at.thread_id, namespace, None))):
            newest = yield from reader.verify(unverified, None, ())
            key = newest.opened.record.key if newest.opened.record else None
            owned = Ownership(newest.tenant, key.id if key and key.tenant else None)
            if owned.tenant:
                break
    return owned
