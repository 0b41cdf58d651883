"""The items of a key store that the root key authenticates: wrapped keys, and proofs of erasure."""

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
from sealpoint.keys.secret import Secret
from sealpoint.text import printable

KEY, ERASURE = "keys", "erasures"

_VERSION = 1
_NONCE_SIZE = 12


class UnverifiedEntry(NamedTuple):
    """An item of the key store. Nothing in `value` is believed until `unwrap` has returned."""

    kind: str
    key_id: str
    value: Any

    def claimed(self, name: str) -> str:
        found = self.value.get(name) if isinstance(self.value, dict) else None
        return found if isinstance(found, str) else ""


def label_of(tenant: str) -> str:
    """Return what the key store calls a tenant. It fits any store, and outlives a rotation."""
    return hashlib.sha256(b"sealpoint/1 tenant" + tenant.encode()).hexdigest()


def wrap_key(root: Key, key: Key, label: str) -> UnverifiedEntry:
    plain = Secret(ormsgpack.packb([bytes(key._secret), key.created, key.tenant]))
    return wrap(root, KEY, key.id, label, plain)


def unwrap_key(root: KeyProvider, item: UnverifiedEntry) -> Key:
    return Key(*ormsgpack.unpackb(bytes(unwrap(root, item))))


def wrap(root: Key, kind: str, key_id: str, label: str, plain: bytes) -> UnverifiedEntry:
    nonce = os.urandom(_NONCE_SIZE)
    sealed = nonce + _cipher(root).encrypt(nonce, plain, _address(kind, key_id, label))
    wrapped = base64.b64encode(sealed).decode()
    value = {"version": _VERSION, "tenant": label, "root": root.id, "wrapped": wrapped}
    return UnverifiedEntry(kind, key_id, value)


def unwrap(root: KeyProvider, item: UnverifiedEntry) -> Secret:
    quoted = printable(item.key_id, limit=32)
    try:
        cipher = _cipher(root.key(item.claimed("root")))
        sealed = base64.b64decode(item.claimed("wrapped"), validate=True)
        address = _address(item.kind, item.key_id, item.claimed("tenant"))
        return Secret(cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], address))
    except UnknownKeyError:
        problem = (
            f"The key store's entry for {quoted} needs the root key "
            f"{printable(item.claimed('root'), limit=32)}, which is not in the keyring"
        )
        fix = "Load the current key file. If no such key was ever made, the entry was forged."
    except (InvalidTag, ValueError):
        problem = f"The key store's entry for {quoted} fails authentication"
        fix = "Restore it from the key store's backup. If no accident explains it, it was forged."
    raise UnknownKeyError(problem, fix, item.key_id)


def _cipher(root: Key) -> AESGCM:
    return AESGCM(root.derive(b"sealpoint/1 tenant keys", 32))


def _address(kind: str, key_id: str, label: str) -> bytes:
    return f"sealpoint/{_VERSION} {kind} {key_id} {label}".encode()
