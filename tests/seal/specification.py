"""docs/formats.md, implemented from the page alone: it shares no code with sealpoint."""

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


def seal(secret, nonce, kind, parts, plain, encoding=0, version=1):
    scope, address = scope_and_address(kind, parts)
    info = b"sealpoint/1 subkey" + hashlib.sha256(scope).digest()
    prefix = bytes([version, encoding]) + key_id(secret)
    cipher = AESGCM(HKDF(SHA256(), 32, None, info).derive(secret))
    return prefix + nonce + cipher.encrypt(nonce, plain, b"sealpoint/1" + prefix + address)


def segment_name(segment):
    return hashlib.sha256(segment).digest()[:16]


def assemble(layout, segments):
    head, named, pieces = layout
    by_name = {segment_name(segment): segment for segment in segments}
    return head + b"".join(by_name[named[n][0]][start:stop] for n, start, stop in pieces)


def delta_digest(line):
    """`line` has checkpoint ids from the oldest on, each with its writes' row ids and slots."""
    digest = b""
    for checkpoint_id, writes in line:
        digest = hashlib.sha256(ormsgpack.packb([digest, checkpoint_id, writes])).digest()[:16]
    return digest
