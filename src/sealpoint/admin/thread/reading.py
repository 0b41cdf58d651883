"""Opens a row's seal, or LangGraph's encryption, and seals a row again."""

import os
from collections.abc import Iterable, Iterator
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
    """The encoded value in a row."""

    body: Encoded
    record: Record[Any] | None
    """None if the row has no seal. Nothing in it is authenticated then."""
    stored: UnverifiedCheckpoint | None = None
    """Only a checkpoint has this, and metadata."""
    metadata: Encoded = _NO_METADATA


class RowReader:
    """Opens rows. A `ConfigError` that it raises is about the keys, and any other about the row."""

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

    def open(self, row: Row, *, accept_unsealed: bool = False) -> Opened:
        """Authenticate a row, and return what it holds."""
        _check_field_types(row)
        if isinstance(row, CheckpointRow):
            return self._checkpoint(row, accept_unsealed)
        if row.tag != SEALED:
            return Opened(self._accepted(Encoded(row.tag, row.data or b""), accept_unsealed), None)
        self.sealed_rows += 1
        kind = WriteHeader if type(row) is WriteRow else Header
        record = self.opener.sealer.open(_location_of(row), row.data or b"", kind)
        self._opened += 1
        return Opened(record.body, record)

    def _checkpoint(self, row: CheckpointRow, accept_unsealed: bool) -> Opened:
        stored = self.database.stored(row if row.data else row._replace(data=b""))
        self.sealed_rows += (is_sealed := stored.body.tag == SEALED)
        if is_sealed and (record := self.opener.checkpoint_record(stored)):
            self._opened += 1
            return Opened(record.body, record, stored, Encoded(*record.header.metadata))
        body = self._accepted(stored.body, accept_unsealed)
        return Opened(body, None, stored, self.database.metadata_of(row, self._decrypt))

    def sealed(self, row: Row, opened: Opened, header: Header, key: Key, compress: bool) -> Row:
        """Return the row with `opened` sealed in it. A checkpoint's cleartext is `stored`'s."""
        seal = self.opener.sealer.seal
        if not isinstance(row, CheckpointRow):
            tag, data = seal(key, _location_of(row), header, opened.body, compress=compress)
            return row._replace(tag=tag, data=data)
        assert opened.stored and isinstance(header, CheckpointHeader)
        stored = opened.stored
        location = locations.of_checkpoint(*row.at, stored.metadata, stored.cleartext)
        body = seal(key, location, header, opened.body, compress=compress)
        return self.database.sealed_row(
            UnverifiedCheckpoint(
                row.at, row.parent, body, stored.metadata, stored.cleartext, stored.values
            )
        )

    def inert(self, value: Encoded) -> Any:
        """Return the value with a `Node` in place of every object."""
        try:
            return inert.parse_tagged(*value, self.limits)
        except ConfigError as error:  # A tag that asks for keys, inside what keys have opened.
            raise CorruptDataError(error.problem) from None

    def mapping(self, value: Encoded) -> dict[Any, Any]:
        """Return a checkpoint or its metadata as `inert` does."""
        if type(found := self.inert(value)) is not dict:
            raise not_a_checkpoint()
        return found

    def open_each(self, rows: Iterable[Row], *, accept_unsealed: bool = False) -> Iterator[Opened]:
        """Yield what the rows hold, and pass over those that do not open."""
        for row in rows:
            try:
                yield self.open(row, accept_unsealed=accept_unsealed)
            except ConfigError:
                raise
            except SealpointError:
                continue

    def metadata(
        self, thread_id: str, *, accept_unsealed: bool = False
    ) -> Iterator[tuple[Opened, dict[Any, Any]]]:
        """Yield each checkpoint of a thread that opens, oldest first, with its metadata."""
        rows = self.database.checkpoints(thread_id)
        for opened in self.open_each(rows, accept_unsealed=accept_unsealed):
            try:
                yield opened, self.mapping(opened.metadata)
            except SealpointError:
                continue

    def is_sealed(self, thread_id: str) -> bool:
        """Return whether any row of a thread looks sealed."""
        return any(claims_seal(self.database, row) for row in self.database.rows(thread_id))

    def _accepted(self, unverified: Encoded, accept_unsealed: bool) -> Encoded:
        if not accept_unsealed:
            raise UnsealedError
        return self._decrypt(unverified)

    def _decrypt(self, unverified: Encoded) -> Encoded:
        if "+" not in unverified.tag:
            return unverified
        self._undecrypted += 1
        if self._cipher is None:
            raise Unopened(f"The record is encrypted, and {_AES_VARIABLE} is not set")
        plain = decrypted(self._cipher, unverified)
        self._undecrypted -= 1
        self._decrypted += 1
        return plain

    @cached_property
    def _cipher(self) -> CipherProtocol | None:
        if self.database.cipher or not os.environ.get(_AES_VARIABLE):
            return self.database.cipher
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
        """Raise if the keys opened nothing: then they are at fault, and not the store."""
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
    """Return the sealed record that a row claims to hold. Nothing is authenticated."""
    if isinstance(row, CheckpointRow) and database.backend.layout.has_value_rows:
        return record_in(database.stored(row).body)
    return record_in(Encoded(row.tag, row.data or b""))


def claims_seal(database: Database, row: Row) -> bool:
    """Return whether a row looks sealed. It serves only to be stricter with the other rows."""
    try:
        return claimed_record(database, row) is not None
    except (SealpointError, TypeError):
        return True


def versions_and_values(checkpoint: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return a checkpoint's table of versions, and its inline values."""
    if type(checkpoint) is dict:
        versions, inline = checkpoint.get("channel_versions"), checkpoint.get("channel_values", {})
        if type(versions) is dict and type(inline) is dict:
            return versions, inline
    raise not_a_checkpoint()


def not_a_checkpoint() -> CorruptDataError:
    return CorruptDataError("The row is not a checkpoint")


def _location_of(row: ValueRow | WriteRow) -> locations.Location:
    if isinstance(row, ValueRow):
        return locations.of_value(*row[:4])
    return locations.of_write(*row[:4], row.channel)


def _check_field_types(row: Row) -> None:
    if isinstance(row, WriteRow):
        texts: tuple[Any, ...] = (*row[:4], row.task_path or "", row.channel, row.tag)
    else:
        texts = (
            *row[:3],
            (row.parent or "") if isinstance(row, CheckpointRow) else row[3],
            row.tag,
        )
    try:
        "".join(texts).encode()
    except (TypeError, UnicodeError):
        raise CorruptDataError("A row's identifiers or type tag are not text") from None
    if type(row.data) is not bytes and row.data is not None:
        raise CorruptDataError("A stored record is not bytes")
