"""The keys that open a store, one of which also seals."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Self

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sealpoint.errors import ConfigError, UnknownKeyError
from sealpoint.keys.document import Document, Entry, read_document, write_document
from sealpoint.keys.files import quotable, read_file, write_file
from sealpoint.keys.secret import Secret, hides_locals
from sealpoint.text import decode_saved, printable

if TYPE_CHECKING:
    from sealpoint.keys.kms.client import Kms

ENVIRONMENT_VARIABLE = "SEALPOINT_KEYS"
KEY_ID_SIZE = 8

_SECRET_SIZE = 32
# So that a command which was given only the root can tell that a store has tenants.
_TENANT_MARK = "7e4a"
_MAKE_ONE = "`sealpoint keys new FILE` makes a key file."


def looks_like_tenant_key(key_id: str) -> bool:
    """Return whether an id has a tenant's mark, as one root key's in 65,536 has too."""
    return key_id.startswith(_TENANT_MARK)


class Key:
    """A secret. Its id is derived from it, so a damaged secret cannot pass for the right one."""

    __slots__ = ("__weakref__", "_secret", "created", "id", "tenant")

    def __init__(self, secret: bytes, created: str, tenant: str | None = None) -> None:
        self.tenant = tenant
        self._secret = secret = Secret(secret)
        self.created = created
        mark = "" if tenant is None else _TENANT_MARK
        self.id = mark + self.derive(b"sealpoint/1 key id", KEY_ID_SIZE).hex()[len(mark) :]

    @classmethod
    def generate(cls, tenant: str | None = None) -> Self:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(secrets.token_bytes(_SECRET_SIZE), now, tenant)

    def derive(self, purpose: bytes, size: int) -> Secret:
        return Secret(HKDF(SHA256(), size, salt=None, info=purpose).derive(self._secret))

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
    kms: str | None = field(default=None, compare=False)
    """The URI of the KMS key that wraps the secrets in this keyring's file."""
    _wrapped: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def generate(cls) -> Self:
        key = Key.generate()
        return cls((key,), key)

    @classmethod
    @hides_locals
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
        source = f"the key file that {ENVIRONMENT_VARIABLE} names"
        return cls._parse(read_file(value, source), source)

    @classmethod
    @hides_locals
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls._parse(read_file(path, quotable(path)), quotable(path))

    @classmethod
    @hides_locals
    def parse(cls, text: str | bytes) -> Self:
        return cls._parse(text, "the text")

    @classmethod
    @hides_locals
    def _parse(cls, text: str | bytes, source: str, earlier: "Keyring | None" = None) -> Self:
        """Read a key file's text. Keys of an `earlier` reading are reused, not unwrapped again."""
        document = read_document(decode_saved(text) if isinstance(text, bytes) else text)
        if isinstance(document, str):
            raise _unusable(source, document)
        known = {key.id: key for key in earlier.keys} if earlier else {}
        unwrapped = earlier._wrapped if earlier and earlier.kms == document.kms else {}
        client = _connect(document.kms) if document.kms else None
        keys = {}
        for number, (key_id, created, data) in enumerate(document.entries, start=1):
            if unwrapped.get(key_id) == data:
                data = known[key_id]._secret
            elif client:
                data = client.unwrap(data, key_id)
            if len(data) != _SECRET_SIZE or (key := Key(data, created)).id != key_id:
                raise _unusable(source, f"key {number} is damaged or repeated")
            keys[key_id] = known.get(key_id, key)
        wrapped = {entry.id: entry.data for entry in document.entries if client}
        return cls(tuple(keys.values()), keys[document.writing], document.kms, wrapped)

    @hides_locals
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write the key file atomically. A new file is readable by its owner alone."""
        data = self._wrap_missing(self.kms) if self.kms else {k.id: k._secret for k in self.keys}
        entries = [Entry(key.id, key.created, data[key.id]) for key in self.keys]
        text = write_document(Document(entries, self.writing.id, self.kms))
        write_file(path, text, overwrite=overwrite, is_secret=not self.kms)

    def _wrap_missing(self, uri: str) -> dict[str, bytes]:
        client, wrapped = _connect(uri), dict(self._wrapped)
        for key in self.keys:
            if key.id not in wrapped:
                wrapped[key.id] = client.wrap(key._secret, key.id)
                # A role may be allowed to encrypt and not to decrypt; its file would be useless.
                if client.unwrap(wrapped[key.id], key.id) != key._secret:
                    raise ConfigError(f"{printable(uri)} did not give back the key that it wrapped")
        return wrapped

    @hides_locals
    def check_kms(self) -> None:
        """Raise unless the KMS, if there is one, would unwrap these keys for a new worker."""
        if self.kms:
            client = _connect(self.kms)
            for key_id, wrapped in self._wrapped.items():
                client.unwrap(wrapped, key_id)

    def wrap(self, kms_uri: str | None) -> Self:
        """Return the same keys, for `save` to wrap with this KMS key or, for None, leave bare."""
        if kms_uri is not None:
            _connect(kms_uri)  # Refuses what is no URI.
        return replace(self, kms=kms_uri, _wrapped={})

    def writing_key(self, tenant: str | None = None) -> Key:
        return self.writing

    def key(self, key_id: str) -> Key:
        for key in self.keys:
            if key.id == key_id:
                return key
        raise UnknownKeyError(
            f"A record needs the key {key_id}, which is not in the keyring",
            "That looks like a tenant's key: give the application's TenantKeys, not only its root."
            if looks_like_tenant_key(key_id)
            else "Load the current key file. If no such key was ever made, the record was forged.",
            key_id,
        )

    def keys_of(self, tenant: str | None = None) -> Sequence[Key]:
        return self.keys

    def add(self) -> Self:
        """Return the keyring with a new key that only reads, for every worker to get first."""
        return replace(self, keys=(*self.keys, Key.generate()))

    def promote(self) -> Self:
        """Return the keyring with the newest key as the writing key."""
        return replace(self, writing=self.keys[-1])

    def retire(self) -> Self:
        """Return the keyring without the keys that are older than the writing key."""
        return replace(self, keys=self.keys[self.keys.index(self.writing) :])


def _connect(uri: str) -> "Kms":
    from sealpoint.keys import kms  # Most key files have no KMS.

    return kms.connect(uri)


def _unusable(source: str, reason: str) -> ConfigError:
    return ConfigError(
        f"There is no usable keyring in {source}: {reason}", "Supply the whole key file, unchanged."
    )
