"""An item of a long-term store: its record, and the tokens that a store can find it by.

docs/formats.md specifies the format.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from sealpoint.errors import TamperError
from sealpoint.keys.keyring import Key
from sealpoint.seal.cleartext import RECORD_KEY, as_text, from_text
from sealpoint.seal.headers import Header
from sealpoint.seal.locations import Location
from sealpoint.seal.record import Record, Sealer, key_id_of
from sealpoint.seal.rows import Encoded
from sealpoint.stores.reserved import ROOT

INDEX_KEY = "sealpoint_index"
"""Holds the item's mark, and then all its tokens."""
MARK_SIZE, TOKEN_SIZE = 32, 20
MOST_SEARCHABLE = 32

_KIND = b"\0\0\0\4item"
_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


@dataclass(slots=True, kw_only=True)
class ItemHeader(Header):
    searchable: list[str] = field(default_factory=list)
    """The fields that have tokens, in the order of those."""
    tenant: str | None = None
    """Whose it is, for a command that has the keys but not the application's `tenant_of`."""


class Indexing(NamedTuple):
    """What items have in common whose tokens can be compared."""

    mark: str
    key_id: str
    fields: tuple[str, ...]


def sealed(
    sealer: Sealer,
    key: Key,
    namespace: tuple[str, ...],
    name: str,
    header: ItemHeader,
    body: Encoded,
    cleartext: dict[str, Any],
) -> dict[str, Any]:
    """Return the value that a store is handed. `cleartext` is all of it that stays readable."""
    record = sealer.seal(key, _location(namespace, name, cleartext), header, body)
    return {RECORD_KEY: as_text(record.data), **cleartext}


def opened(
    sealer: Sealer, namespace: tuple[str, ...], name: str, stored: Mapping[str, Any]
) -> Record[ItemHeader]:
    cleartext = dict(stored)
    record = from_text(cleartext.pop(RECORD_KEY, None))
    return sealer.open(_location(namespace, name, cleartext), record, ItemHeader)


def looks_sealed(stored: object) -> bool:
    return isinstance(stored, dict) and (RECORD_KEY in stored or INDEX_KEY in stored)


def is_own_entry(namespace: tuple[str, ...], stored: object) -> bool:
    """Return whether a row is a witness's or a key store's, which protect their own entries."""
    return namespace[:1] == (ROOT,) and not (isinstance(stored, dict) and INDEX_KEY in stored)


def claimed_key_id(stored: Mapping[str, Any]) -> str:
    return key_id_of(from_text(stored.get(RECORD_KEY)))


def _location(namespace: tuple[str, ...], name: str, cleartext: Mapping[str, Any]) -> Location:
    try:
        scope, rest = _canonical(namespace), _canonical([name, cleartext])
    except (TypeError, ValueError, RecursionError):
        raise TamperError("The readable part of a sealed item was changed") from None
    return Location(_KIND + scope.encode(), _KIND + (scope + rest).encode())


def indexing_of(record: Record[ItemHeader], stored: Mapping[str, Any]) -> Indexing:
    return Indexing(stored[INDEX_KEY][:MARK_SIZE], record.key.id, tuple(record.header.searchable))


def index(key: Key, fields: Iterable[str], value: Mapping[str, Any]) -> dict[str, str]:
    """Return the entries that a store finds an item by."""
    found = tokens(key, {field: value.get(field) for field in fields})
    return {
        INDEX_KEY: _mark(key, list(found)) + "".join(found.values()),
        **{token_key(field): token for field, token in found.items()},
    }


def tokens(key: Key, values: Mapping[str, Any]) -> dict[str, str]:
    """Return, for each field, digits that are the same for values that are equal."""
    secret = key.derive(b"sealpoint/1 search", 32) if values else b""
    return {
        field: _digits(secret, _canonical([field, _compared(value)]), TOKEN_SIZE)
        for field, value in values.items()
    }


def has_own_token(value: object) -> bool:
    """Return whether a token stands for just this value. Lists, dicts and objects share one."""
    return value is None or isinstance(value, str | int | float)


def token_key(field: str) -> str:
    """Return the name of a field's token, in characters that every store's filter takes."""
    return "sealpoint_by_" + re.sub("[^A-Za-z0-9_]", lambda char: f"-{ord(char[0]):x}-", field)


def _compared(value: Any) -> Any:
    """Return what a token is made of. As for `==`, 1, 1.0, True and Decimal(1) are one value."""
    if value is None or isinstance(value, str):
        return value
    try:
        return [(float(value) + 0.0).hex()]
    except (TypeError, ValueError, OverflowError):
        return []


def _mark(key: Key, fields: list[str]) -> str:
    """Return the mark of an indexing. It rises with a newer key, and with one more field."""
    made = re.sub("[^0-9]", "", key.created)[:14].ljust(14, "0")
    return f"{made}{len(fields):02}{_digits(key.id.encode(), _canonical(fields), 16)}"


def _digits(secret: bytes, text: str, count: int) -> str:
    """Return a keyed hash in decimal digits, which every collation puts in the same order."""
    code = HMAC(secret, SHA256())
    code.update(text.encode())
    return f"{int.from_bytes(code.finalize()) % 10**count:0{count}}"
