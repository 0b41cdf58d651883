"""Getting at the encoded value in a row, through a seal or LangGraph's encryption."""

import os
from functools import cached_property
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from sealpoint.codec.tags import SEALED
from sealpoint.errors import ConfigError, CorruptDataError, TamperError, UnknownKeyError
from sealpoint.keys.keyring import Keyring
from sealpoint.limits import Limits
from sealpoint.seal import layout, places
from sealpoint.seal.sealer import Contents, Sealer, is_compressed, key_id_of
from sealpoint.seal.stored import Encoded
from sealpoint.stores.reports import Report, Unopened
from sealpoint.stores.rows import CheckpointRow, Row, ValueRow
from sealpoint.wrappers.policy import decrypted

_AES_VARIABLE = "LANGGRAPH_AES_KEY"


class Opened(NamedTuple):
    contents: Contents
    key_id: str | None = None
    """None if the row has no seal."""
    was_compressed: bool = False


def sealed_record(row: Row) -> bytes | None:
    """The sealed record in a row, if it claims to hold one."""
    if row.tag == layout.PLAIN_JSON and isinstance(row, CheckpointRow):
        document = _document(row)
        return None if document is None else layout.split_outline(document)[1]
    if row.tag != SEALED:
        return None
    if type(row.data) is not bytes:
        raise TamperError("A sealed record is not bytes")
    return row.data


def _document(row: CheckpointRow) -> dict[str, Any] | None:
    """A Postgres checkpoint's JSON, if it is a sealed one's."""
    if row.tag != layout.PLAIN_JSON or type(row.data) is not bytes:
        return None
    document = layout.load_plain(row.data) if b'"sealpoint"' in row.data else None
    return document if isinstance(document, dict) and layout.RECORD_KEY in document else None


def place_of(row: Row) -> places.Place:
    if isinstance(row, ValueRow):
        return places.of_value(row.thread_id, row.namespace, row.channel, row.version)
    at = row.thread_id, row.namespace, row.checkpoint_id
    if not isinstance(row, CheckpointRow):
        return places.of_write(*at, row.task_id, row.channel)
    outline = None
    if document := _document(row):
        outline = layout.split_outline(document)[0]
        inline = document.get("channel_values", {})
        # Postgres marks a delta snapshot with `true`, which its row then replaces.
        if not isinstance(inline, dict) or not inline.keys() <= set(row.channels_apart or ()):
            raise TamperError("A value was planted in the readable part of a sealed record")
    return places.of_checkpoint(*at, layout.load_shown(row.metadata), outline)


def metadata_of(row: CheckpointRow, opened: Opened) -> tuple[str, bytes]:
    if opened.key_id is None:
        return layout.PLAIN_JSON, b"{}" if row.metadata is None else row.metadata
    tag, data = opened.contents.facts["metadata"]
    return tag, data


class RowReader:
    def __init__(self, keys: Keyring | None, limits: Limits) -> None:
        self.sealer = None if keys is None else Sealer(keys, limits=limits)
        self.sealed_rows = 0
        self._decrypted = self._undecrypted = 0

    def open(self, row: Row) -> Opened:
        if (record := sealed_record(row)) is not None:
            return self._unseal(row, record)
        try:
            (row.thread_id + row.namespace + getattr(row, "checkpoint_id", "") + row.tag).encode()
        except (TypeError, AttributeError, UnicodeError):
            raise CorruptDataError("A row's identifiers or type tag are not text") from None
        if type(row.data) is not bytes and row.data is not None:
            raise CorruptDataError("A stored record is not bytes")
        tag, data = row.tag, row.data or b""
        if "+" in tag:
            tag, data = self._decrypt(tag, data)
        return Opened(Contents(tag, data, {}))

    def _unseal(self, row: Row, record: bytes) -> Opened:
        self.sealed_rows += 1
        if self.sealer is None:
            raise Unopened("The record is sealed, and no keys were given (--keys)")
        contents = self.sealer.open(place_of(row), record)
        return Opened(contents, key_id_of(record), is_compressed(record))

    def _decrypt(self, tag: str, data: bytes) -> tuple[str, bytes]:
        self._undecrypted += 1
        if self._cipher is None:
            raise Unopened(f"The record is encrypted, and {_AES_VARIABLE} is not set")
        plain = decrypted(self._cipher, Encoded(tag, data))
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

    def check_keys(self, report: Report) -> None:
        """Keys that open nothing are the wrong keys, and no finding about the store."""
        if report.missing_keys and not report.keys and not report.counts["tampered"]:
            key_id = report.missing_keys.most_common(1)[0][0]
            raise UnknownKeyError(
                f"These keys open nothing in the store, which needs the key {key_id}",
                "Check that this is the store's key file.",
                key_id,
            )
        if self._undecrypted and not self._decrypted and self._cipher and not report.keys:
            raise ConfigError(f"{_AES_VARIABLE} decrypts nothing in the store", "Check the key.")
