"""The keys that open a store, one of which also seals."""

import base64
import binascii
import json
import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sealpoint.errors import ConfigError, UnknownKeyError
from sealpoint.jsontext import parse_json
from sealpoint.text import decode_saved, printable

ENVIRONMENT_VARIABLE = "SEALPOINT_KEYS"
KEY_ID_SIZE = 8

_FILE_VERSION = 1
_SECRET_SIZE = 32
_LARGEST_FILE = 1024 * 1024
_MAKE_ONE = "`sealpoint keys new FILE` makes a key file."


class Key:
    """A secret. Its id is derived from it, so a damaged secret cannot pass for the right one."""

    __slots__ = ("__weakref__", "_secret", "created", "id", "tenant")

    def __init__(self, secret: bytes, created: str, tenant: str | None = None) -> None:
        self.tenant = tenant
        self._secret = secret
        self.created = created
        self.id = self.derive(b"sealpoint/1 key id", KEY_ID_SIZE).hex()

    @classmethod
    def generate(cls) -> Self:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(secrets.token_bytes(_SECRET_SIZE), now)

    def derive(self, purpose: bytes, size: int) -> bytes:
        return HKDF(SHA256(), size, salt=None, info=purpose).derive(self._secret)

    def _entry(self) -> dict[str, str]:
        secret = base64.b64encode(self._secret).decode()
        return {"id": self.id, "created": self.created, "secret": secret}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and secrets.compare_digest(self._secret, other._secret)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Key({self.id})"


@dataclass(frozen=True)
class Keyring:
    """Keys from oldest to newest. It never changes: `add`, `promote` and `retire` make another."""

    keys: Sequence[Key]
    writing: Key

    @classmethod
    def generate(cls) -> Self:
        key = Key.generate()
        return cls((key,), key)

    @classmethod
    def from_env(cls) -> Self:
        """Read SEALPOINT_KEYS, which holds a key file's path or its text."""
        value = os.environ.get(ENVIRONMENT_VARIABLE, "").replace("\ufeff", "").strip()
        if not value:
            raise ConfigError(
                f"{ENVIRONMENT_VARIABLE} is not set",
                f"Set it to a key file's path or its text. {_MAKE_ONE}",
            )
        if value.startswith("{"):
            return cls._parse(value, ENVIRONMENT_VARIABLE)
        # The value is not quoted: it may be a mangled key rather than a path.
        return cls._load(value, f"the key file that {ENVIRONMENT_VARIABLE} names")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        text = os.fspath(path)
        could_be_secret = any(sign in text for sign in ("{", "=", "@"))
        return cls._load(text, "the key file" if could_be_secret else printable(text))

    @classmethod
    def _load(cls, path: str, source: str) -> Self:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                data = file.read(_LARGEST_FILE)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it is not a path"
        else:
            return cls._parse(data, source)
        raise ConfigError(
            f"Cannot read {source}: {reason}",
            "Check the path. A key file's text is taken only as it is, without quotes or base64.",
        )

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        return cls._parse(text, "the text")

    @classmethod
    def _parse(cls, text: str | bytes, source: str) -> Self:
        found = _read_document(decode_saved(text) if isinstance(text, bytes) else text)
        if isinstance(found, str):
            raise ConfigError(
                f"There is no usable keyring in {source}: {found}",
                "Supply the whole key file, unchanged.",
            )
        return cls(*found)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write the key file atomically, readable by its owner alone."""
        entries = [key._entry() for key in self.keys]
        document = {"sealpoint_keys": _FILE_VERSION, "writing": self.writing.id, "keys": entries}
        target = Path(os.path.realpath(os.path.expanduser(path)))
        try:
            _write_atomically(target, json.dumps(document, indent=2) + "\n", overwrite)
        except FileExistsError:
            raise ConfigError(
                f"{printable(path)} already exists, and overwriting it would lose its keys",
                "`sealpoint keys add` adds a key to it.",
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot write {printable(path)}: {error.strerror}") from None

    def writing_key(self, tenant: str | None = None) -> Key:
        return self.writing

    def key(self, key_id: str) -> Key:
        for key in self.keys:
            if key.id == key_id:
                return key
        raise UnknownKeyError(
            f"A record needs the key {key_id}, which is not in the keyring",
            "Load the current key file. If no such key was ever made, the record was forged.",
            key_id,
        )

    def add(self) -> Self:
        """With a new key that only reads, so that every worker has it before any record does."""
        return type(self)((*self.keys, Key.generate()), self.writing)

    def promote(self) -> Self:
        """With the newest key as the writing key."""
        return type(self)(self.keys, self.keys[-1])

    def retire(self) -> Self:
        """Without the keys that are older than the writing key."""
        return type(self)(self.keys[self.keys.index(self.writing) :], self.writing)


def _read_document(text: object) -> tuple[tuple[Key, ...], Key] | str:
    """The keys and the writing key, or what is wrong. A raised error would hold the text."""
    if not isinstance(text, str):
        return "it is not text"
    try:
        document = parse_json(text.strip("\ufeff\x1a \t\r\n\xa0"))
    except (ValueError, RecursionError):
        return "it is not a key file's JSON"
    match document:
        case {"sealpoint_keys": 1, "writing": str(writing), "keys": list(entries)}:
            keys = {}
            for number, entry in enumerate(entries, start=1):
                key = _read_key(entry)
                if key is None or key.id in keys:
                    return f"key {number} is damaged or repeated"
                keys[key.id] = key
            if writing not in keys:
                return "its writing key is not among its keys"
            return tuple(keys.values()), keys[writing]
        case {"sealpoint_keys": int(version)} if version > _FILE_VERSION:
            return "a newer sealpoint wrote it"
    return "it does not have a key file's fields"


def _read_key(entry: Any) -> Key | None:
    match entry:
        case {"id": str(key_id), "created": str(created), "secret": str(encoded)}:
            with suppress(binascii.Error, ValueError):
                secret = base64.b64decode(encoded, validate=True)
                if len(secret) == _SECRET_SIZE and (key := Key(secret, created)).id == key_id:
                    return key
    return None


def _write_atomically(target: Path, text: str, overwrite: bool) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if overwrite:
            # An operator's `sudo` must not take the file away from the application's user.
            with suppress(OSError, AttributeError):
                os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
            os.replace(temporary, target)
        else:
            os.link(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    with suppress(OSError):  # Windows cannot open a directory.
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
