"""The items of a key store that the root key vouches for: wrapped keys, and proofs of erasure."""

import base64
import hashlib
import os
from typing import Any, NamedTuple

import ormsgpack
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sealpoint.errors import UnknownKeyError
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import KeyProvider
from sealpoint.text import printable

KEY, ERASURE = "keys", "erasures"

_VERSION = 1
_NONCE_SIZE = 12


class Item(NamedTuple):
    """Nothing in `value` is trusted until `unwrap` has returned."""

    kind: str
    key_id: str
    value: Any

    def claimed(self, name: str) -> str:
        found = self.value.get(name) if isinstance(self.value, dict) else None
        return found if isinstance(found, str) else ""


def label_of(tenant: str) -> str:
    """What the key store calls a tenant. It fits any store, and outlives a rotation."""
    return hashlib.sha256(b"sealpoint/1 tenant" + tenant.encode()).hexdigest()


def wrap_key(root: Key, key: Key, label: str) -> Item:
    return wrap(root, KEY, key.id, label, ormsgpack.packb([key._secret, key.created, key.tenant]))


def unwrap_key(root: KeyProvider, item: Item) -> Key:
    return Key(*ormsgpack.unpackb(unwrap(root, item)))


def wrap(root: Key, kind: str, key_id: str, label: str, plain: bytes) -> Item:
    nonce = os.urandom(_NONCE_SIZE)
    sealed = nonce + _cipher(root).encrypt(nonce, plain, _address(kind, key_id, label))
    wrapped = base64.b64encode(sealed).decode()
    value = {"version": _VERSION, "tenant": label, "root": root.id, "wrapped": wrapped}
    return Item(kind, key_id, value)


def unwrap(root: KeyProvider, item: Item) -> bytes:
    shown = printable(item.key_id, limit=32)
    try:
        cipher = _cipher(root.key(item.claimed("root")))
        sealed = base64.b64decode(item.claimed("wrapped"), validate=True)
        address = _address(item.kind, item.key_id, item.claimed("tenant"))
        return cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], address)
    except UnknownKeyError:
        problem = (
            f"The key store's entry for {shown} needs the root key "
            f"{printable(item.claimed('root'), limit=32)}, which is not in the keyring"
        )
        fix = "Load the current key file. If no such key was ever made, the entry was forged."
    except (InvalidTag, ValueError):
        problem = f"The key store's entry for {shown} fails authentication"
        fix = "Restore it from the key store's backup. If no accident explains it, it was forged."
    raise UnknownKeyError(problem, fix, item.key_id)


def _cipher(root: Key) -> AESGCM:
    return AESGCM(root.derive(b"sealpoint/1 tenant keys", 32))


def _address(kind: str, key_id: str, label: str) -> bytes:
    return f"sealpoint/{_VERSION} {kind} {key_id} {label}".encode()
