"""Sealing and opening one record with AES-256-GCM."""

import os
from functools import lru_cache, partial
from typing import Any, NamedTuple

import ormsgpack
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256, Hash

from sealpoint.errors import ConfigError, CorruptDataError, TamperError, UnknownKeyError
from sealpoint.keys.keyring import KEY_ID_SIZE, Key, Keyring
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal.places import Place

_VERSION = 1
_PLAIN, _ZSTD = 0, 1
_PREFIX_SIZE = 2 + KEY_ID_SIZE
_NONCE_END = _PREFIX_SIZE + 12
_SMALLEST = _NONCE_END + 16
_DOMAIN = b"sealpoint/1"
# Below this, zstd's frame costs more than it saves.
_WORTH_COMPRESSING = 200
_ZSTD_LEVEL = 3
_CHUNK = 1024 * 1024


class Contents(NamedTuple):
    """What a record holds: an encoded value, and facts about it that the store may not edit."""

    tag: str
    data: bytes
    facts: dict[str, Any]


def key_id_of(record: object) -> str:
    """The key that a record claims to be sealed with. Nothing is authenticated."""
    if not isinstance(record, bytes) or len(record) < _SMALLEST:
        raise TamperError("A sealed record is cut short")
    if record[0] != _VERSION:
        raise TamperError(
            "A sealed record has an unknown format version",
            "If a newer sealpoint wrote it, upgrade. Otherwise treat the store as compromised.",
        )
    return record[2:_PREFIX_SIZE].hex()


def is_compressed(record: bytes) -> bool:
    return record[1] == _ZSTD


class Sealer:
    def __init__(
        self, keys: Keyring, *, compress: bool = False, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        if not isinstance(keys, Keyring):
            raise ConfigError(
                f"keys must be a sealpoint.Keyring, not a {type(keys).__name__}",
                "Use Keyring.from_env() or Keyring.load(path).",
            )
        self.keyring = keys
        self._keys = {key.id: key for key in keys.keys}
        self._writing_id = bytes.fromhex(keys.writing.id)
        self._compress = compress
        self._limits = limits
        self._cipher = lru_cache(maxsize=1024)(partial(_cipher, self._keys))

    def seal(self, place: Place, contents: Contents, *, compress: bool = False) -> bytes:
        header = ormsgpack.packb({"tag": contents.tag, **contents.facts})
        plain = b"".join((len(header).to_bytes(4), header, contents.data))
        encoding = _PLAIN
        # A record too large to be expanded again is left as it is.
        if (compress or self._compress) and (
            _WORTH_COMPRESSING < len(plain) <= self._limits.max_decompressed_bytes
        ):
            smaller = zstandard.compress(plain, _ZSTD_LEVEL)
            if len(smaller) < len(plain):
                plain, encoding = smaller, _ZSTD
        prefix = bytes((_VERSION, encoding)) + self._writing_id
        nonce = os.urandom(12)
        cipher = self._cipher(self.keyring.writing.id, place.scope)
        sealed = cipher.encrypt(nonce, plain, _DOMAIN + prefix + place.address)
        return b"".join((prefix, nonce, sealed))

    def open(self, place: Place, record: bytes) -> Contents:
        key_id = key_id_of(record)
        if key_id not in self._keys:
            raise UnknownKeyError(
                f"A record needs the key {key_id}, which is not in the keyring",
                "Load the current key file. If no such key was ever made, the record was forged.",
                key_id,
            )
        try:
            plain = self._cipher(key_id, place.scope).decrypt(
                record[_PREFIX_SIZE:_NONCE_END],
                memoryview(record)[_NONCE_END:],
                _DOMAIN + record[:_PREFIX_SIZE] + place.address,
            )
        except InvalidTag:
            raise TamperError(
                "A sealed record fails authentication: it was changed, forged or moved"
            ) from None
        return _split(plain if record[1] == _PLAIN else self._expand(plain))

    def _expand(self, compressed: bytes) -> bytes:
        limit = self._limits.max_decompressed_bytes
        chunks, size = [], 0
        try:
            size = max(0, zstandard.frame_content_size(compressed))
            if size <= limit:
                size = 0
                with zstandard.ZstdDecompressor().stream_reader(compressed) as reader:
                    while size <= limit and (chunk := reader.read(_CHUNK)):
                        chunks.append(chunk)
                        size += len(chunk)
        except zstandard.ZstdError:
            raise _misshapen() from None
        if size > limit:
            raise self._limits.exceeded("max_decompressed_bytes", "A compressed record")
        return b"".join(chunks)


def _cipher(keys: dict[str, Key], key_id: str, scope: bytes) -> AESGCM:
    digest = Hash(SHA256())
    digest.update(scope)  # OpenSSL bounds HKDF's info, and nothing bounds a thread id.
    return AESGCM(keys[key_id].derive(b"sealpoint/1 subkey" + digest.finalize(), 32))


def _split(plain: bytes) -> Contents:
    end = 4 + int.from_bytes(plain[:4])
    try:
        facts = ormsgpack.unpackb(plain[4:end])
    except ValueError:
        raise _misshapen() from None
    if end > len(plain) or type(facts) is not dict or type(facts.get("tag")) is not str:
        raise _misshapen()
    return Contents(facts.pop("tag"), plain[end:], facts)


def _misshapen() -> CorruptDataError:
    return CorruptDataError("A sealed record is authentic, but does not follow the format")
