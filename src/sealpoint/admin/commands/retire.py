"""Dropping old keys, once no store needs them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from sealpoint.admin.application import Application, graph_of, saver_of
from sealpoint.admin.items import operations as items
from sealpoint.admin.items.stores import rows_of_store
from sealpoint.admin.loops import Caller
from sealpoint.admin.opening import Location, open_database
from sealpoint.admin.reports import Progress
from sealpoint.admin.selection import rows_of
from sealpoint.admin.thread.reading import claimed_record
from sealpoint.backends.database import Database, NoTables
from sealpoint.backends.items import ItemRows
from sealpoint.backends.known_connections import connection_of
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.checking import key_store_of
from sealpoint.keys.keyring import Keyring, looks_like_tenant_key
from sealpoint.keys.tenants.provider import TenantKeys
from sealpoint.policy.derive import derive
from sealpoint.seal.record import key_id_of
from sealpoint.stores.layers import layers_of
from sealpoint.wrappers.store import SealedStore
from sealpoint.wrappers.takeover import Wrapper, holdings_of


@dataclass
class _KeysInUse:
    """How many records name each key, authentic or not."""

    named: Counter[str] = field(default_factory=Counter)
    """In the store that was named, and in the long-term store that it has by default."""
    nearby: Counter[str] = field(default_factory=Counter)
    """In the database's other schemas or collections, which may be another application's."""
    wrapping: Counter[str] = field(default_factory=Counter)
    """The root keys of a key store that lies among those items."""

    def add_items(self, rows: ItemRows, *, is_nearby: bool = False) -> None:
        in_items, in_entries = items.keys_in_use(rows)
        (self.nearby if is_nearby else self.named).update(in_items)
        self.wrapping.update(in_entries)


def records_needing_old_keys(
    keys: Keyring,
    stores: Iterable[Location | BaseStore],
    progress: Progress | None = None,
    tenant_keys: TenantKeys | None = None,
) -> Counter[str]:
    """Count the records that name each key that `keys.retire()` would drop, authentic or not.

    If `keys` are the root of `tenant_keys`, the entries of its key store count as records. A key
    that is dropped is gone for good, so the wrong store must not pass for an all-clear.
    """
    own = {key.id for key in keys.keys}
    old = own - {key.id for key in keys.retire().keys}
    if not old:
        return Counter()
    in_records, in_key_stores = Counter[str](), Counter[str]()
    for store in stores:
        is_related = False
        for part in store, *_sealed_stores_of(store):
            in_use = _keys_in_use(part, progress)
            provider = tenant_keys or _tenant_keys_of(part)
            in_key_stores |= _needed_by_tenants(provider, in_use, own) | in_use.wrapping
            in_records += in_use.named + in_use.nearby
            is_related |= not own.isdisjoint(in_use.named + in_use.wrapping)
            is_related |= bool(_tenant_key_ids(in_use.named, own))
        if not is_related:
            raise _unrelated("No record in the store is sealed")
    needed = in_records + in_key_stores
    return Counter({key_id: count for key_id, count in needed.items() if key_id in old})


def _sealed_stores_of(store: Location | BaseStore) -> list[SealedStore]:
    """Return each `SealedStore` that a graph or a saver uses, in any role or behind a wrapper."""
    graphs = derive(graph).graphs.values() if (graph := graph_of(store)) else ()
    used: list[object] = [each.store for each in graphs]
    if seal := Application.of(store).seal:
        used += seal.witness, key_store_of(seal.keys)
    layers = (layer for each in used if isinstance(each, BaseStore) for layer in layers_of(each))
    return list({id(layer): layer for layer in layers if isinstance(layer, SealedStore)}.values())


def _tenant_keys_of(store: Location | BaseStore) -> TenantKeys | None:
    """Return the `TenantKeys` that a protected graph or saver, or a `SealedStore`, has."""
    seal = store if isinstance(store, SealedStore) else Application.of(store).seal
    return seal.keys if seal and isinstance(seal.keys, TenantKeys) else None


def _needed_by_tenants(
    tenant_keys: TenantKeys | None, in_use: _KeysInUse, own: set[str]
) -> Counter[str]:
    """Count the entries of the key store that each root key wraps."""
    key_ids = _tenant_key_ids(in_use.named + in_use.nearby, own)
    if tenant_keys is None:
        if key_ids:
            raise ConfigError(
                "The store has tenants, whose keys these keys may still wrap",
                "Add --keys app:keys, the application's TenantKeys, so that they are checked too. "
                "If it has none, such a record is forged: see `sealpoint repair`.",
            )
        return Counter()
    roots = tenant_keys.root_keys_of(key_ids)
    if own.isdisjoint(roots.values()):
        raise _unrelated("No entry of the tenants' key store is wrapped")
    if missing := _tenant_key_ids(in_use.named, own) - {key_id for _, key_id in roots}:
        raise ConfigError(
            f"A record needs the key {min(missing)}, which is not in the tenants' key store",
            "Check that this is the right key store. If it is, see `sealpoint repair`.",
        )
    return Counter(roots.values())


def _tenant_key_ids(key_ids: Iterable[str], own: set[str]) -> set[str]:
    return set(filter(looks_like_tenant_key, key_ids)) - own


def _unrelated(what: str) -> ConfigError:
    return ConfigError(
        f"{what} with any of these keys", "Check that the store and the key file belong together."
    )


def _keys_in_use(store: Location | BaseStore, progress: Progress | None) -> _KeysInUse:
    in_use = _KeysInUse()
    if isinstance(store, BaseStore):
        in_use.add_items(rows_of_store(store))
        return in_use
    with open_database(store) as database, _databases_under(store, database) as databases:
        in_use.named += _keys_in_threads(database, progress)
        for each in databases:
            if beside := each.items():
                in_use.add_items(beside)
            for rows in each.other_items():
                in_use.add_items(rows, is_nearby=True)
    return in_use


@contextmanager
def _databases_under(store: Location, opened: Database) -> Iterator[list[Database]]:
    """Yield the databases that a store's threads are in. A saver's API shows no items."""
    saver = saver_of(store)
    if opened.can_change_rows or not isinstance(saver, BaseCheckpointSaver):
        yield [opened]
        return
    outermost = saver.original if isinstance(saver, Wrapper) else saver
    with ExitStack() as stack:
        databases = []
        for leaf in holdings_of(outermost, through_wrappers=True).leaves:
            if connect := connection_of(leaf, Caller(leaf, stack).wait).connect:
                with suppress(NoTables):
                    database = connect(writable=False, create=False)
                    databases.append(stack.enter_context(closing(database)))
        yield databases


def _keys_in_threads(database: Database, progress: Progress | None) -> Counter[str]:
    in_use: Counter[str] = Counter()
    with database.transaction():
        for _, rows in rows_of(database, database.threads(), progress, are_all=True):
            for row in rows:
                with suppress(SealpointError):  # No key opens a record that is so damaged.
                    if (record := claimed_record(database, row)) is not None:
                        in_use[key_id_of(record)] += 1
    return in_use
