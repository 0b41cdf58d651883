"""`verify`, `seal`, `rotate` and `unseal` on the items of a long-term store.

A rewrite changes one row's value at a time, and only if the application has not changed it since it
was read. So it is safe to kill, and times, TTLs and vectors stay as they are.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from sealpoint.admin.reports import NoTenant, Progress, Report, RewriteReport, VerifyReport
from sealpoint.admin.thread.reading import check_keys_open_something
from sealpoint.backends.database import Busy
from sealpoint.backends.items import ItemRows, UnverifiedItem
from sealpoint.errors import (
    ConfigError,
    CorruptDataError,
    EncodeError,
    SealpointError,
    TamperError,
    UnknownKeyError,
    UnsealedError,
)
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import root_of, tenant_finder
from sealpoint.keys.tenants.wrapping import ERASURE, KEY, UnverifiedEntry
from sealpoint.seal import items
from sealpoint.seal.items import ItemHeader
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Encoded
from sealpoint.text import describe
from sealpoint.wrappers.store.sealed import checked_fields
from sealpoint.wrappers.store.sealing import ItemSealing, Namespace

_Conversion = Callable[[UnverifiedItem, Record[ItemHeader] | None], dict[str, Any] | None]
"""Returns the new value for a row, given its record if it is sealed."""

_BATCH, _MOST_PASSES = 100, 5


@dataclass
class Items:
    rows: ItemRows
    sealing: ItemSealing
    searchable: Collection[str] | None = None
    """The application's own list, if it is known. Otherwise each item keeps the one it has."""
    tenant: str | None = None
    """Only this tenant's items."""
    dry_run: bool = False
    progress: Progress | None = None
    _fields_seen: set[str] = field(default_factory=set)

    def verify(self) -> VerifyReport:
        report, count = VerifyReport(), 0
        for row in self._chosen():
            count += 1
            try:
                self._verified(row, report)
            except UnsealedError as error:
                report.add_error(error, row)
        report.items = count
        return report

    def seal(self, searchable: Collection[str] = ()) -> RewriteReport:
        """Seal every unsealed item. Whatever it holds is authentic from then on."""
        check_keys_open_something(self.verify())
        known = self._fields_seen if self.searchable is None else self.searchable
        fields = checked_fields({*known, *searchable})

        def convert(
            row: UnverifiedItem, record: Record[ItemHeader] | None
        ) -> dict[str, Any] | None:
            if record:
                return None
            header = ItemHeader(searchable=fields, tenant=self.sealing.tenant_if_any(row.namespace))
            if header.tenant is None and tenant_finder(self.sealing.keys):
                raise NoTenant("tenant_of finds no tenant in the namespace")
            body = self.sealing.values.encoded(row.value)
            return self._sealed(row, self._writing_key(header.tenant), header, body)

        report = self._rewrite(convert)
        if not self.dry_run and (report.items or report.keys):
            with _reporting():
                report.left_to_do = self.rows.erase_old_bytes() or ""
        return report

    def rotate(self, searchable: Collection[str] = ()) -> RewriteReport:
        """Reseal each item under its writing key, with a token for each searchable field."""

        def convert(
            row: UnverifiedItem, record: Record[ItemHeader] | None
        ) -> dict[str, Any] | None:
            if not record:
                raise UnsealedError("An item is not sealed")
            old = record.header
            known = old.searchable if self.searchable is None else self.searchable
            fields = checked_fields({*known, *searchable})
            tenant = self.sealing.tenant_if_any(row.namespace) or record.key.tenant or old.tenant
            key = self._writing_key(tenant, has_key=record.key.tenant is not None)
            if (key.id, fields, tenant) == (record.key.id, old.searchable, old.tenant):
                return None
            header = replace(old, searchable=fields, tenant=tenant)
            return self._sealed(row, key, header, record.body)

        return self._rewrite(convert)

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store each item as the plain store reads it."""

        def convert(
            row: UnverifiedItem, record: Record[ItemHeader] | None
        ) -> dict[str, Any] | None:
            if not record:
                return None
            value = self.sealing.values.decoded(record.body)
            if items.looks_sealed(value) or not self.rows.can_hold(value):
                raise EncodeError(
                    "Without a seal the store would change this value. Put it again as plain JSON"
                )
            return value

        found = self.verify()
        if found.keys and found.counts["unsealed"] and not accept_unsealed:
            # Once its neighbours are plain too, a planted item can no longer be told apart.
            (report := RewriteReport(items=0)).absorb(found)
            return report
        return self._rewrite(convert)

    def is_empty(self) -> bool:
        return next(self._chosen(), None) is None

    def _chosen(self) -> Iterator[UnverifiedItem]:
        for done, row in enumerate(application_rows(self.rows), start=1):
            if self.progress and not done % _BATCH:
                self.progress(done, done + _BATCH)
            if self.tenant is None or self.tenant == self._claimed_tenant(row):
                yield row

    def _verified(self, row: UnverifiedItem, report: Report) -> Record[ItemHeader] | None:
        """Return a row's record, or report its failure. Raise `UnsealedError` if it is plain."""
        try:
            record = self.sealing.opened(row.namespace, row.key, row.value)
        except (ConfigError, UnsealedError):
            raise
        except SealpointError as error:
            report.add_error(self._unless_false_erasure(error, row), row)
            return None
        report.keys[record.key.id] += 1
        self._fields_seen.update(record.header.searchable)
        return record

    def _unless_false_erasure(self, error: SealpointError, row: UnverifiedItem) -> SealpointError:
        """Return the error, or a `TamperError` if the erased key cannot have sealed this row.

        Without the application's `tenant_of`, only a namespace's other items say whose it is.
        """
        if isinstance(error, UnknownKeyError) and error.erased and not self.sealing.tenant_of:
            try:
                if (tenant := self._tenants.get(row.namespace)) is not None:
                    self.sealing.check_erasure(error, tenant)
            except TamperError as refusal:
                return refusal
        return error

    @cached_property
    def _tenants(self) -> dict[Namespace, str]:
        """The tenant of each namespace that has an authentic item under a tenant's key."""
        tenants: dict[Namespace, str] = {}
        for row in application_rows(self.rows):
            if row.namespace not in tenants:
                with suppress(TamperError, CorruptDataError):
                    record = self.sealing.opened(row.namespace, row.key, row.value)
                    if record.key.tenant is not None:
                        tenants[row.namespace] = record.key.tenant
        return tenants

    def _rewrite(self, convert: _Conversion) -> RewriteReport:
        """Convert every row, and go round again if the application changed one meanwhile."""
        done = 0
        for _ in range(_MOST_PASSES):
            report, missed = RewriteReport(), 0
            changes = self._changes(convert, report)
            while batch := list(islice(changes, _BATCH)):
                made = len(batch) if self.dry_run else self._replace(batch)
                done, missed = done + made, missed + len(batch) - made
            if not missed:
                report.items = done
                return report
        raise Busy("The application kept changing the same items")

    def _changes(
        self, convert: _Conversion, report: Report
    ) -> Iterator[tuple[UnverifiedItem, Any]]:
        for row in self._chosen():
            try:
                if (record := self._verified(row, report)) is None:
                    continue
            except UnsealedError:
                record = None
            try:
                value = convert(row, record)
            except ConfigError:
                raise
            except SealpointError as error:
                report.add_error(error, row)
            else:
                yield from () if value is None else [(row, value)]

    def _replace(self, batch: list[tuple[UnverifiedItem, Any]]) -> int:
        try:
            with _reporting():
                return self.rows.replace(batch)
        except Busy:
            time.sleep(0.05)
            return sum(self._replace([change]) for change in batch) if len(batch) > 1 else 0

    def _sealed(
        self, row: UnverifiedItem, key: Key, header: ItemHeader, body: Encoded
    ) -> dict[str, Any]:
        value = self.sealing.values.decoded(body) if header.searchable else {}
        return self.sealing.sealed(key, row.namespace, row.key, header, value, body, {})

    def _writing_key(self, tenant: str | None, *, has_key: bool = False) -> Key:
        keys = self.sealing.keys
        if tenant is None:
            return (root_of(keys) or keys).writing_key()
        if self.dry_run and tenant_finder(keys) and not has_key:
            return Key.generate(tenant)  # Asking for a new tenant's key would store one.
        return keys.writing_key(tenant)

    def _claimed_tenant(self, row: UnverifiedItem) -> str | None:
        if self.sealing.tenant_of:
            return self.sealing.tenant_if_any(row.namespace)
        key_id = _claimed_key_id(row)
        with suppress(UnknownKeyError):
            return key_id and self.sealing.keys.key(key_id).tenant
        return None


def application_rows(rows: ItemRows) -> Iterator[UnverifiedItem]:
    with _reporting():
        yield from (row for row in rows if not items.is_own_entry(row.namespace, row.value))


def keys_in_use(rows: ItemRows) -> tuple[Counter[str], Counter[str]]:
    """Count the items that name each key, and then a key store's entries, authentic or not."""
    in_items, in_entries = Counter[str](), Counter[str]()
    with _reporting():
        for row in rows:
            if not items.is_own_entry(row.namespace, row.value):
                in_items.update(filter(None, [_claimed_key_id(row)]))
            elif row.namespace[1:] in ((KEY,), (ERASURE,)):
                entry = UnverifiedEntry(row.namespace[1], row.key, row.value)
                in_entries[entry.claimed("root")] += 1
    return in_items, in_entries


def _claimed_key_id(row: UnverifiedItem) -> str | None:
    with suppress(SealpointError):  # No key opens a record that is so damaged.
        return items.claimed_key_id(row.value) if isinstance(row.value, dict) else None
    return None


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except SealpointError:
        raise
    except Exception as error:
        # A driver's message may quote a stored value.
        raise ConfigError(
            f"The long-term store failed with {describe(error)}",
            "Check that it is open, reachable and set up. What was done so far stands.",
        ) from None
