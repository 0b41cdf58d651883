"""Dropping old keys, once no store needs them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from langgraph.store.base import BaseStore

from sealpoint.admin.items import operations as items
from sealpoint.admin.items.stores import rows_of_store
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress
from sealpoint.admin.selection import rows_of
from sealpoint.admin.thread.reading import claimed_record
from sealpoint.backends.database import Database
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.keyring import Keyring, looks_like_tenant_key
from sealpoint.keys.tenants.provider import TenantKeys
from sealpoint.seal.record import key_id_of


def records_needing_old_keys(
    keys: Keyring,
    stores: Iterable[Location | BaseStore],
    progress: Progress | None = None,
    tenant_keys: TenantKeys | None = None,
) -> Counter[str]:
    """For each key that `keys.retire()` would drop, how many records name it, authentic or not.

    If `keys` are the root of `tenant_keys`, the entries of its key store count as records.
    """
    own = {key.id for key in keys.keys}
    old = own - {key.id for key in keys.retire().keys}
    needed = Counter[str]() if tenant_keys is None else tenant_keys.root_keys_in_use()
    # A key that is dropped is gone for good, so the wrong store must not pass for an all-clear.
    if old and tenant_keys is not None and own.isdisjoint(needed):
        raise _unrelated("No entry of the tenants' key store is wrapped")
    for location in stores:
        in_use = _keys_in_use(location, progress)
        has_tenants = any(map(looks_like_tenant_key, in_use.keys() - own))
        if old and has_tenants and tenant_keys is None:
            raise ConfigError(
                "The store has tenants, whose keys these keys may still wrap",
                "Add --keys app:keys, the application's TenantKeys, so that they are checked too. "
                "If it has none, such a record is forged: see `sealpoint repair`.",
            )
        if old and not has_tenants and own.isdisjoint(in_use):
            raise _unrelated("No record in the store is sealed")
        needed.update(in_use)
    return Counter({key_id: count for key_id, count in needed.items() if key_id in old})


def _unrelated(what: str) -> ConfigError:
    return ConfigError(
        f"{what} with any of these keys", "Check that the store and the key file belong together."
    )


def _keys_in_use(location: Location | BaseStore, progress: Progress | None) -> Counter[str]:
    if isinstance(location, BaseStore):
        return items.keys_in_use(rows_of_store(location))
    with open_database(location) as database:
        beside = database.items()
        in_items = items.keys_in_use(beside) if beside else Counter()
        return in_items + _keys_in_threads(database, progress)


def _keys_in_threads(database: Database, progress: Progress | None) -> Counter[str]:
    in_use: Counter[str] = Counter()
    with database.transaction():
        for _, rows in rows_of(database, database.threads(), progress, are_all=True):
            for row in rows:
                with suppress(SealpointError):  # No key opens a record that is so damaged.
                    if (record := claimed_record(database, row)) is not None:
                        in_use[key_id_of(record)] += 1
    return in_use
