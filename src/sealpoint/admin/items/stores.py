"""The two ways that a command meets items: in a store that is named, or beside checkpoints."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from langgraph.store.base import BaseStore

from sealpoint.admin.items.operations import Items, application_rows
from sealpoint.admin.reports import ItemFinding, Progress, Report, RewriteReport, VerifyReport
from sealpoint.admin.selection import EVERYTHING, Selection
from sealpoint.admin.thread import tenants
from sealpoint.admin.thread.reading import check_keys_open_something
from sealpoint.backends.database import Database
from sealpoint.backends.items import ItemRows
from sealpoint.backends.known_items import item_backend_of
from sealpoint.errors import ConfigError, UnknownKeyError
from sealpoint.keys.provider import KeyProvider, root_of, tenant_finder
from sealpoint.seal.items import looks_sealed
from sealpoint.wrappers.store import SealedStore
from sealpoint.wrappers.store.sealing import ItemSealing

_HOLDS = "The database also holds a long-term store"
_TO_SEAL = "give the application a SealedStore, and name it: `sealpoint seal app:store`."
_USE_ITS_KEYS = "Leave out --keys, so that the SealedStore's own are used."


def rows_of_store(store: BaseStore) -> ItemRows:
    plain = store.store if isinstance(store, SealedStore) else store
    return item_backend_of(plain).rows(plain)


def own_keys(store: object) -> KeyProvider | None:
    return store.keys if isinstance(store, SealedStore) else None


@dataclass
class NamedStore:
    """A store that a command is given. A `SealedStore` brings `searchable` and `tenant_of`."""

    store: BaseStore
    keys: KeyProvider
    dry_run: bool = False
    progress: Progress | None = None
    selection: Selection = EVERYTHING

    def verify(self, witness: object = None) -> VerifyReport:
        if witness is not None:
            raise ConfigError("A witness covers threads, not items", "Leave out --witness.")
        check_keys_open_something(report := self._items().verify())
        return report

    def seal(
        self, *, force: bool = False, searchable: Collection[str] = (), compress: bool = False
    ) -> RewriteReport:
        """Seal the plain items. There is nothing to `force`, since a bad item stops no other."""
        if compress:
            raise ConfigError("Items are not compressed", "Leave out --compress.")
        items, own = self._items(), own_keys(self.store)
        if own and own is not self.keys and (root := root_of(self.keys)):
            try:
                own.key(root.writing_key().id)
            except UnknownKeyError:
                raise ConfigError(
                    "The SealedStore does not have the key that would seal its items", _USE_ITS_KEYS
                ) from None
        return items.seal(searchable)

    def rotate(self, *, searchable: Collection[str] = ()) -> RewriteReport:
        check_keys_open_something(report := self._items().rotate(searchable))
        if self.selection.is_everything and not self.dry_run:
            tenants.rewrap(self.keys, report)
        return report

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        check_keys_open_something(report := self._items().unseal(accept_unsealed=accept_unsealed))
        return report

    def _items(self) -> Items:
        if self.selection.threads or self.selection.where:
            raise ConfigError("A long-term store has no threads", "Leave out --thread and --where.")
        sealed = self.store if isinstance(self.store, SealedStore) else None
        if sealed and tenant_finder(sealed.keys) and not tenant_finder(self.keys):
            raise ConfigError(
                "The store has keys for each tenant, and these keys are not those", _USE_ITS_KEYS
            )
        sealing = ItemSealing(self.keys, sealed.tenant_of if sealed else None)
        fields, tenant = sealed.searchable if sealed else None, self.selection.tenant
        items = Items(
            rows_of_store(self.store), sealing, fields, tenant, self.dry_run, self.progress
        )
        if tenant is not None and items.is_empty():
            raise ConfigError(
                "No item in the store is that tenant's",
                "Check the spelling, and name the application's SealedStore.",
            )
        return items


@dataclass
class Beside:
    """The long-term store that a checkpoint database may hold too.

    Nothing there says whether the application reads it through a `SealedStore`. So what is sealed
    is verified and rotated, but no item is sealed or unsealed. Each method adds to the `report` of
    the same work on the threads.
    """

    database: Database
    selection: Selection
    report: Report
    _failure: ConfigError | None = None

    def verify(self, keys: KeyProvider) -> None:
        self._follow(Items.verify, keys, dry_run=True)
        if self._failure:
            detail = f"{_HOLDS}, which could not be read. Run this as a role that may read it"
            self.report.add_finding(
                ItemFinding("unreached", detail, "store", "", "", None, None, "")
            )

    def rotate(self, keys: KeyProvider, *, dry_run: bool) -> None:
        self._follow(Items.rotate, keys, dry_run)

    def seal(self) -> None:
        if self._has(sealed=False):
            self.report.notes.append(f"{_HOLDS}, whose items were NOT sealed. For that, {_TO_SEAL}")

    def unseal(self) -> None:
        if self._has(sealed=True):
            self.report.notes.append(
                f"{_HOLDS}, whose items were NOT unsealed and still need the keys. For that, name "
                "the application's store: `sealpoint unseal app:store`."
            )

    def _follow(self, work: Callable[[Items], Report], keys: KeyProvider, dry_run: bool) -> None:
        if (has_sealed := self._has(sealed=True)) and (rows := self.database.items()):
            part = work(Items(rows, ItemSealing(keys, None), None, self.selection.tenant, dry_run))
            self.report.absorb(part)
            self.report.items = part.items
        elif has_sealed is False and self._has(sealed=False):
            self.report.notes.append(f"{_HOLDS}, of which no item is sealed. For that, {_TO_SEAL}")

    def _has(self, *, sealed: bool) -> bool | None:
        """Return whether there is such an item, or None if they are not read."""
        if self.selection.threads or self.selection.where or not (rows := self.database.items()):
            return None
        try:
            return any(looks_sealed(row.value) is sealed for row in application_rows(rows))
        except ConfigError as error:  # A role may have rights on the checkpoints alone.
            self._failure = error
            self.report.notes.append(f"{_HOLDS}, which could NOT be read. {error.problem}.")
            return None
