"""Sealing one item, and verifying one: the same code for a `SealedStore` and the commands."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sealpoint.errors import (
    CorruptDataError,
    SealpointError,
    TamperError,
    TenantError,
    UnknownKeyError,
    UnsealedError,
    is_erased,
)
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import (
    KeyProvider,
    checked_tenant,
    erased_key_belonged_to,
    tenant_finder,
)
from sealpoint.seal import items
from sealpoint.seal.items import ItemHeader
from sealpoint.seal.record import Record, Sealer
from sealpoint.seal.rows import Encoded
from sealpoint.text import printable
from sealpoint.wrappers.store.values import Values

Namespace = tuple[str, ...]
TenantOf = Callable[[Namespace], str | None]

_PUT_AGAIN = "Put the item again, delete it, or restore it from a backup."
_TAMPERED = (
    "Damage to the store can cause this, and so can an edit by hand. If nothing of the kind "
    f"explains it, treat the store as compromised. {_PUT_AGAIN} `sealpoint verify` lists every "
    "such item."
)
_UNSEALED = (
    "If it was written before sealing was adopted, or not through the SealedStore, check it and "
    "run `sealpoint seal` on the store. Otherwise it was planted: treat the store as compromised, "
    "and delete the item."
)


class ItemSealing:
    def __init__(self, keys: KeyProvider, tenant_of: TenantOf | None) -> None:
        self.keys, self.tenant_of = keys, tenant_of
        self._sealer = Sealer(keys)
        self.values = Values()

    def tenant(self, namespace: Namespace) -> str | None:
        """Return the tenant whose key seals a new item."""
        tenant = self.tenant_of(namespace) if self.tenant_of else None
        if tenant is None and tenant_finder(self.keys):
            raise TenantError(
                "tenant_of finds no tenant in the namespace, so there is no key to seal it with",
                'Have it give shared namespaces a tenant of their own, such as "shared".',
            )
        return None if tenant is None else checked_tenant(tenant)

    def tenant_if_any(self, namespace: Namespace) -> str | None:
        """Return the tenant of a namespace that comes from the store, and so may have any shape."""
        with suppress(Exception):  # The application's function expects its own namespaces.
            return self.tenant(namespace) if self.tenant_of else None
        return None

    def sealed(
        self,
        key: Key,
        namespace: Namespace,
        name: str,
        header: ItemHeader,
        value: Mapping[str, Any],
        body: Encoded,
        stand_ins: Mapping[str, Any],
    ) -> dict[str, Any]:
        cleartext = {**stand_ins, **items.index(key, header.searchable, value)}
        return items.sealed(self._sealer, key, namespace, name, header, body, cleartext)

    def opened(self, namespace: Namespace, name: str, stored: Any) -> Record[ItemHeader]:
        """Return a stored item's record, if it is authentic, and under its own tenant's key."""
        if not isinstance(stored, dict):
            raise damaged()
        if not items.looks_sealed(stored):
            raise UnsealedError("An item is not sealed")
        try:
            record = items.opened(self._sealer, namespace, name, stored)
        except UnknownKeyError as error:
            if error.erased and self.tenant_of:
                self.check_erasure(error, self.tenant_if_any(namespace))
            raise
        owner = record.key.tenant
        if owner is not None and self.tenant_of and owner != self.tenant_of(namespace):
            raise TamperError("An item is sealed with the key of another tenant")
        return record

    def check_erasure(self, error: UnknownKeyError, tenant: str | None) -> None:
        """Raise `TamperError` unless the erased key that an item names was this tenant's."""
        if tenant is None or not erased_key_belonged_to(self.keys, error.key_id, tenant):
            raise TamperError("An item names an erased key of another tenant") from None


def damaged() -> CorruptDataError:
    return CorruptDataError(
        "A row of the long-term store is damaged",
        f"{_PUT_AGAIN} `sealpoint verify` lists every such item.",
    )


def name_item(error: SealpointError, namespace: Namespace, name: str) -> None:
    """Make an error name the item, and give advice that suits one."""
    error.problem += f" (item {printable(repr(name))} in {printable(namespace)})"
    if is_erased(error):
        error.fix = "The item is unreadable for good. Delete it, or put a new one."
    elif isinstance(error, UnsealedError):
        error.fix = _UNSEALED
    else:
        error.fix = error.fix.replace(TamperError.FIX, _TAMPERED)


@contextmanager
def at_item(namespace: Namespace, name: str) -> Iterator[None]:
    try:
        yield
    except SealpointError as error:
        name_item(error, namespace, name)
        raise
