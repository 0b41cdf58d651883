"""`verify`, `seal`, `rotate` and `unseal` on the items of a long-term store.

A rewrite changes one row's value at a time, and only if the application has not changed it since it
was read. So it is safe to kill, and times, TTLs and vectors stay as they are.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sealpoint.admin.reports import NoTenant, Progress, Report, RewriteReport, VerifyReport
from sealpoint.admin.thread.reading import check_keys_open_something
from sealpoint.backends.database import Busy
from sealpoint.backends.items import ItemRow, ItemRows
from sealpoint.errors import (
    ConfigError,
    EncodeError,
    SealpointError,
    UnknownKeyError,
    UnsealedError,
)
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import root_of, tenant_finder
from sealpoint.seal import items
from sealpoint.seal.items import ItemHeader
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Encoded
from sealpoint.text import describe
from sealpoint.wrappers.store.sealed import checked_fields
from sealpoint.wrappers.store.sealing import ItemSealing

_Conversion = Callable[[ItemRow, Record[ItemHeader] | None], dict[str, Any] | None]
"""The new value for a row, given its record if it is sealed."""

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
                self._judged(row, report)
            except UnsealedError as error:
                report.add_error(error, row)
        report.items = count
        return report

    def seal(self, searchable: Collection[str] = ()) -> RewriteReport:
        """Seal every unsealed item. That vouches for whatever it holds."""
        check_keys_open_something(self.verify())
        known = self._fields_seen if self.searchable is None else self.searchable
        fields = checked_fields({*known, *searchable})

        def convert(row: ItemRow, record: Record[ItemHeader] | None) -> dict[str, Any] | None:
            if record:
                return None
            header = ItemHeader(searchable=fields, tenant=self._tenant_of(row))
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

        def convert(row: ItemRow, record: Record[ItemHeader] | None) -> dict[str, Any] | None:
            if not record:
                raise UnsealedError("An item is not sealed")
            old = record.header
            known = old.searchable if self.searchable is None else self.searchable
            fields = checked_fields({*known, *searchable})
            tenant = self._tenant_of(row) or record.key.tenant or old.tenant
            key = self._writing_key(tenant, has_key=record.key.tenant is not None)
            if (key.id, fields, tenant) == (record.key.id, old.searchable, old.tenant):
                return None
            header = old.model_copy(update={"searchable": fields, "tenant": tenant})
            return self._sealed(row, key, header, record.body)

        return self._rewrite(convert)

    def unseal(self, *, accept_unsealed: bool = False) -> RewriteReport:
        """Store each item as the plain store reads it."""

        def convert(row: ItemRow, record: Record[ItemHeader] | None) -> dict[str, Any] | None:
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

    def _chosen(self) -> Iterator[ItemRow]:
        for done, row in enumerate(application_rows(self.rows), start=1):
            if self.progress and not done % _BATCH:
                self.progress(done, done + _BATCH)
            if self.tenant is None or self.tenant == self._claimed_tenant(row):
                yield row

    def _judged(self, row: ItemRow, report: Report) -> Record[ItemHeader] | None:
        """None if the row fails, which is then reported. Raises `UnsealedError` if it is plain."""
        try:
            record = self.sealing.opened(row.namespace, row.key, row.value)
        except (ConfigError, UnsealedError):
            raise
        except SealpointError as error:
            report.add_error(error, row)
            return None
        report.keys[record.key.id] += 1
        self._fields_seen.update(record.header.searchable)
        return record

    def _rewrite(self, convert: _Conversion) -> RewriteReport:
        """A row that the application wrote meanwhile may still be due, so it goes round again."""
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

    def _changes(self, convert: _Conversion, report: Report) -> Iterator[tuple[ItemRow, Any]]:
        for row in self._chosen():
            try:
                if (record := self._judged(row, report)) is None:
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

    def _replace(self, batch: list[tuple[ItemRow, Any]]) -> int:
        try:
            with _reporting():
                return self.rows.replace(batch)
        except Busy:
            time.sleep(0.05)
            return sum(self._replace([change]) for change in batch) if len(batch) > 1 else 0

    def _sealed(self, row: ItemRow, key: Key, header: ItemHeader, body: Encoded) -> dict[str, Any]:
        value = self.sealing.values.decoded(body) if header.searchable else {}
        return self.sealing.sealed(key, row.namespace, row.key, header, value, body, {})

    def _writing_key(self, tenant: str | None, *, has_key: bool = False) -> Key:
        keys = self.sealing.keys
        if tenant is None:
            return (root_of(keys) or keys).writing_key()
        if self.dry_run and tenant_finder(keys) and not has_key:
            return Key.generate(tenant)  # Asking for a new tenant's key would store one.
        return keys.writing_key(tenant)

    def _tenant_of(self, row: ItemRow) -> str | None:
        with suppress(Exception):  # The application's function expects its own namespaces.
            return self.sealing.tenant(row.namespace) if self.sealing.tenant_of else None
        return None

    def _claimed_tenant(self, row: ItemRow) -> str | None:
        if self.sealing.tenant_of:
            return self._tenant_of(row)
        key_id = _claimed_key_id(row)
        with suppress(UnknownKeyError):
            return key_id and self.sealing.keys.key(key_id).tenant
        return None


def application_rows(rows: ItemRows) -> Iterator[ItemRow]:
    with _reporting():
        yield from (row for row in rows if not items.is_own_entry(row.namespace, row.value))


def keys_in_use(rows: ItemRows) -> Counter[str]:
    """How many items name each key, authentic or not."""
    return Counter(filter(None, map(_claimed_key_id, application_rows(rows))))


def _claimed_key_id(row: ItemRow) -> str | None:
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
            "Check that it is open, reachable and set up. What was done so far is sound.",
        ) from None
