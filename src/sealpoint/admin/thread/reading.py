"""Getting at the encoded value in a row, through a seal or LangGraph's encryption, and back."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from sealpoint.admin.reports import Report, Unopened
from sealpoint.backends.database import CheckpointRow, Database, Row, ValueRow, WriteRow
from sealpoint.codec import inert
from sealpoint.codec.tags import SEALED
from sealpoint.errors import (
    ConfigError,
    CorruptDataError,
    SealpointError,
    UnknownKeyError,
    UnsealedError,
)
from sealpoint.keys.keyring import Key, looks_like_tenant_key
from sealpoint.keys.provider import KeyProvider, checked_provider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import locations
from sealpoint.seal.checkpoints import Opener
from sealpoint.seal.headers import CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import Record, Sealer
from sealpoint.seal.rows import Encoded, UnverifiedCheckpoint, record_in
from sealpoint.wrappers.policy import decrypted

_AES_VARIABLE = "LANGGRAPH_AES_KEY"
_NO_METADATA = Encoded("null", b"")


class Opened(NamedTuple):
    body: Encoded
    record: Record[Any] | None
    """None if the row has no seal."""
    stored: UnverifiedCheckpoint | None = None
    """Only a checkpoint has this, and metadata."""
    metadata: Encoded = _NO_METADATA


class RowReader:
    """A `ConfigError` that it raises is about the keys. Any other error is about the row."""

    def __init__(
        self, database: Database, keys: KeyProvider | None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        self.database, self.limits = database, limits
        self.keys = None if keys is None else checked_provider(keys)
        self._opener = None if self.keys is None else Opener(Sealer(self.keys, limits))
        self.sealed_rows = 0
        self._opened = self._decrypted = self._undecrypted = 0

    @property
    def opener(self) -> Opener:
        if self._opener is None:
            raise Unopened("The record is sealed, and no keys were given (--keys)")
        return self._opener

    def open(self, row: Row, *, accept_unsealed: bool = True) -> Opened:
        _check_cells(row)
        if isinstance(row, CheckpointRow):
            return self._checkpoint(row, accept_unsealed)
        cell = Encoded(row.tag, row.data or b"")
        if cell.tag != SEALED:
            return Opened(self._accepted(cell, accept_unsealed), None)
        self.sealed_rows += 1
        kind = WriteHeader if type(row) is WriteRow else Header
        record = self.opener.sealer.open(_place_of(row), cell.data, kind)
        self._opened += 1
        return Opened(record.body, record)

    def _checkpoint(self, row: CheckpointRow, accept_unsealed: bool) -> Opened:
        stored = self.database.stored(row if row.data else row._replace(data=b""))
        self.sealed_rows += (is_sealed := stored.body.tag == SEALED)
        if is_sealed and (record := self.opener.head(stored)):
            self._opened += 1
            return Opened(record.body, record, stored, Encoded(*record.header.metadata))
        body = self._accepted(stored.body, accept_unsealed)
        return Opened(body, None, stored, self.database.metadata_of(row, self._decrypt))

    def sealed(self, row: Row, opened: Opened, header: Header, key: Key, compress: bool) -> Row:
        """The row with what was opened sealed in it. A checkpoint shows what `stored` has."""
        seal = self.opener.sealer.seal
        if not isinstance(row, CheckpointRow):
            tag, data = seal(key, _place_of(row), header, opened.body, compress=compress)
            return row._replace(tag=tag, data=data)
        assert opened.stored and isinstance(header, CheckpointHeader)
        shown, outline, inline = (
            opened.stored.metadata,
            opened.stored.cleartext,
            opened.stored.values,
        )
        place = locations.of_checkpoint(*row.at, shown, outline)
        body = seal(key, place, header, opened.body, compress=compress)
        stored = UnverifiedCheckpoint(row.at, row.parent, body, shown, outline, inline)
        return self.database.sealed_row(stored)

    def inert(self, value: Encoded) -> Any:
        """The value, with a `Node` in place of every object."""
        try:
            return inert.parse_tagged(*value, self.limits)
        except ConfigError as error:  # A tag that asks for keys, inside what keys have opened.
            raise CorruptDataError(error.problem) from None

    def mapping(self, value: Encoded) -> dict[Any, Any]:
        """The same, for a checkpoint or its metadata."""
        if type(found := self.inert(value)) is not dict:
            raise not_a_checkpoint()
        return found

    def sound_checkpoints(self, thread_id: str) -> Iterator[tuple[Opened, dict[Any, Any]]]:
        """Those of a thread that can be opened, oldest first, each with its metadata."""
        for row in self.database.checkpoints(thread_id):
            try:
                opened = self.open(row)
                metadata = self.mapping(opened.metadata)
            except ConfigError:
                raise
            except SealpointError:
                continue
            yield opened, metadata

    def _accepted(self, cell: Encoded, accept_unsealed: bool) -> Encoded:
        if not accept_unsealed:
            raise UnsealedError
        return self._decrypt(cell)

    def _decrypt(self, cell: Encoded) -> Encoded:
        if "+" not in cell.tag:
            return cell
        self._undecrypted += 1
        if self._cipher is None:
            raise Unopened(f"The record is encrypted, and {_AES_VARIABLE} is not set")
        plain = decrypted(self._cipher, cell)
        self._undecrypted -= 1
        self._decrypted += 1
        return plain

    @cached_property
    def _cipher(self) -> CipherProtocol | None:
        if not os.environ.get(_AES_VARIABLE):
            return None
        try:
            return EncryptedSerializer.from_pycryptodome_aes().cipher
        except ImportError:
            raise ConfigError(
                "LangGraph's encrypted records need pycryptodome", "Run `pip install pycryptodome`."
            ) from None
        except ValueError:
            raise ConfigError(f"{_AES_VARIABLE} must be 16, 24 or 32 bytes long") from None

    def check_has_cipher(self) -> None:
        if self._undecrypted and self._cipher is None:
            raise ConfigError(
                f"Records are encrypted, and {_AES_VARIABLE} is not set",
                "Set it to the key that the application uses.",
            )

    def check_keys(self, report: Report) -> None:
        """Keys that open nothing are the wrong keys, and no finding about the store."""
        if self._opened or report.erased:
            return
        check_keys_open_something(report)
        if self._undecrypted and not self._decrypted and self._cipher:
            raise ConfigError(f"{_AES_VARIABLE} decrypts nothing in the store", "Check the key.")


def check_keys_open_something(report: Report) -> None:
    if report.keys or report.erased:
        return
    if report.missing_keys and not report.counts["tampered"]:
        key_id = report.missing_keys.most_common(1)[0][0]
        is_tenants = looks_like_tenant_key(key_id)
        raise UnknownKeyError(
            f"These keys open nothing in the store, which needs the key {key_id}",
            "That looks like a tenant's: pass the application's TenantKeys, as --keys app:keys."
            if is_tenants
            else "Check that this is the store's key file.",
            key_id,
        )


def claimed_record(database: Database, row: Row) -> bytes | None:
    """The sealed record that a row claims to hold. Nothing is authenticated."""
    if isinstance(row, CheckpointRow) and database.backend.layout.has_value_rows:
        return record_in(database.stored(row).body)
    return record_in(Encoded(row.tag, row.data or b""))


def not_a_checkpoint() -> CorruptDataError:
    return CorruptDataError("The row is not a checkpoint")


def _place_of(row: ValueRow | WriteRow) -> locations.Location:
    if isinstance(row, ValueRow):
        return locations.of_value(*row[:4])
    return locations.of_write(*row[:4], row.channel)


def _check_cells(row: Row) -> None:
    fourth = (row.parent or "") if isinstance(row, CheckpointRow) else row[3]
    try:
        "".join((*row[:3], fourth, getattr(row, "channel", ""), row.tag)).encode()
    except (TypeError, UnicodeError):
        raise CorruptDataError("A row's identifiers or type tag are not text") from None
    if type(row.data) is not bytes and row.data is not None:
        raise CorruptDataError("A stored record is not bytes")
