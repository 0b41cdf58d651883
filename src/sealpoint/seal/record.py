"""Sealing and opening one record with AES-256-GCM."""

import os
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import ormsgpack
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256, Hash

from sealpoint.codec.tags import SEALED
from sealpoint.errors import CorruptDataError, TamperError
from sealpoint.keys.keyring import KEY_ID_SIZE, Key
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import compression
from sealpoint.seal.headers import CheckpointHeader, Header
from sealpoint.seal.locations import Location
from sealpoint.seal.perkey import PerKey
from sealpoint.seal.rows import Encoded

H = TypeVar("H", bound=Header)

_VERSIONS = (1, 2)
_PLAIN, _ZSTD = 0, 1
_PREFIX_SIZE = 2 + KEY_ID_SIZE
_NONCE_END = _PREFIX_SIZE + 12
_SMALLEST = _NONCE_END + 16
_DOMAIN = b"sealpoint/1"
_MOST_CIPHERS, _MOST_FOR_A_TENANT = 1024, 8

_ciphers: PerKey[bytes, AESGCM] = PerKey()


class Record(NamedTuple, Generic[H]):
    """A sealed record that has been authenticated. Its body is still encoded."""

    header: H
    body: Encoded
    key: Key
    was_compressed: bool
    """All of it was, and not only a checkpoint's version tables."""


def key_id_of(record: object) -> str:
    """Return the key that a record claims to be sealed with. Nothing is authenticated."""
    if not isinstance(record, bytes) or len(record) < _SMALLEST:
        raise TamperError("A sealed record is cut short")
    if record[0] not in _VERSIONS:
        raise TamperError(
            "A sealed record has an unknown format version",
            f"If a newer sealpoint wrote it, upgrade. {TamperError.FIX}",
        )
    return record[2:_PREFIX_SIZE].hex()


def may_use_segments(record: bytes) -> bool:
    """Tell it by the format version that a record claims. Nothing is authenticated."""
    return record[:1] != bytes(_VERSIONS[:1])


def digest(*parts: bytes) -> bytes:
    hashed = Hash(SHA256())
    for part in parts:
        hashed.update(part)
    return hashed.finalize()


@dataclass(frozen=True)
class Sealer:
    """Opens records with any of a provider's keys, and seals them with the key that it is given."""

    keys: KeyProvider
    limits: Limits = DEFAULT_LIMITS

    def seal(
        self, key: Key, location: Location, header: Header, body: Encoded, *, compress: bool = False
    ) -> Encoded:
        packed = ormsgpack.packb(header.stored(body.tag), tuple, ormsgpack.OPT_NON_STR_KEYS)
        plain = b"".join((len(packed).to_bytes(4), packed, body.data))
        frame = self._compressed(plain, header, body, compress)
        prefix = bytes((header.format_version, _ZSTD if frame else _PLAIN)) + bytes.fromhex(key.id)
        nonce, associated = os.urandom(12), _DOMAIN + prefix + location.address
        sealed = _cipher(key, location.scope).encrypt(nonce, frame or plain, associated)
        return Encoded(SEALED, b"".join((prefix, nonce, sealed)))

    def open(self, location: Location, record: bytes, kind: type[H]) -> Record[H]:
        key = self.keys.key(key_id_of(record))
        try:
            plain = _cipher(key, location.scope).decrypt(
                record[_PREFIX_SIZE:_NONCE_END],
                memoryview(record)[_NONCE_END:],
                _DOMAIN + record[:_PREFIX_SIZE] + location.address,
            )
        except InvalidTag:
            raise TamperError(
                "A sealed record fails authentication: it was changed, forged or moved"
            ) from None
        is_compressed = False
        try:
            if record[1] != _PLAIN:
                frame, plain = plain, compression.expanded(plain, self.limits)
                is_compressed = compression.is_whole(frame)
            end = 4 + int.from_bytes(plain[:4])
            fields = ormsgpack.unpackb(plain[4:end], option=ormsgpack.OPT_NON_STR_KEYS)
            if end <= len(plain) and type(fields) is dict and type(fields.get("tag")) is str:
                body = Encoded(fields.pop("tag"), plain[end:])
                return Record(kind.from_stored(fields), body, key, is_compressed)
        except (ValueError, zstandard.ZstdError):
            pass
        raise misshapen()

    def _compressed(self, plain: bytes, header: Header, body: Encoded, whole: bool) -> bytes | None:
        if len(plain) > self.limits.max_decompressed_bytes:
            return None  # It could not be expanded again.
        if whole:
            return compression.whole(plain)
        return compression.version_tables(plain, body) if type(header) is CheckpointHeader else None


def _cipher(key: Key, scope: bytes) -> AESGCM:
    known = _ciphers.of(key)
    if (cipher := known.get(scope)) is None:
        if len(known) >= (_MOST_FOR_A_TENANT if key.tenant else _MOST_CIPHERS):
            known.clear()
        # OpenSSL bounds HKDF's info, and nothing bounds a thread id.
        cipher = known[scope] = AESGCM(key.derive(b"sealpoint/1 subkey" + digest(scope), 32))
    return cipher


def misshapen() -> CorruptDataError:
    return CorruptDataError("A sealed record is authentic, but does not follow the format")
