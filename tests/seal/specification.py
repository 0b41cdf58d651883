"""docs/sealed-format.md, implemented from the page alone: it shares no code with sealpoint."""

import hashlib

import ormsgpack
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def joined(*parts):
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return b"".join(len(part).to_bytes(4, "big") + part for part in encoded)


def key_id(secret):
    return HKDF(SHA256(), 8, None, b"sealpoint/1 key id").derive(secret)


def scope_and_address(kind, parts):
    if kind == "cache":
        namespace, key = parts
        return (joined(kind, key, *namespace),) * 2
    if kind == "checkpoint":
        parts = [*parts[:3], ormsgpack.packb(parts[3:], option=ormsgpack.OPT_SORT_KEYS)]
    return joined("thread", parts[0]), joined(kind, *parts)


def seal(secret, nonce, kind, parts, plain, encoding=0):
    scope, address = scope_and_address(kind, parts)
    info = b"sealpoint/1 subkey" + hashlib.sha256(scope).digest()
    prefix = bytes([1, encoding]) + key_id(secret)
    cipher = AESGCM(HKDF(SHA256(), 32, None, info).derive(secret))
    return prefix + nonce + cipher.encrypt(nonce, plain, b"sealpoint/1" + prefix + address)
