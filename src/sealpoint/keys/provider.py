"""What sealing asks of a source of keys."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from sealpoint.blocking import before_slow_call
from sealpoint.errors import ConfigError, TenantError
from sealpoint.keys.keyring import Key, Keyring
from sealpoint.text import is_utf8

LONGEST_NAME = 1000


@runtime_checkable
class KeyProvider(Protocol):
    """A source of keys. Either method may be slow, and may be called from any thread.

    To write one, parse your secret with `Keyring.parse`, and return what that keyring's two methods
    do. Both are called for every record, though never on an event loop, so cache what is slow. The
    store picks `key_id`, so bound what an unknown one can cost.
    """

    def writing_key(self, tenant: str | None = None) -> Key:
        """Return the key that seals new records. A provider without tenants ignores `tenant`."""

    def key(self, key_id: str) -> Key:
        """Return the key with this id, or raise `UnknownKeyError`. The store picks the id."""


class _ForeignKeys:
    """An application's own provider, any call of which may be slow."""

    def __init__(self, provider: KeyProvider) -> None:
        self._provider = provider

    def writing_key(self, tenant: str | None = None) -> Key:
        before_slow_call()
        return self._checked(self._provider.writing_key(tenant))

    def key(self, key_id: str) -> Key:
        before_slow_call()
        return self._checked(self._provider.key(key_id))

    def _checked(self, key: object) -> Key:
        if not isinstance(key, Key):
            raise ConfigError(
                f"{type(self._provider).__name__} gave a {type(key).__name__} in place of a key",
                "Return what a Keyring's writing_key() or key() returns.",
            )
        return key

    def __getattr__(self, name: str) -> Any:
        """Pass on what the provider offers beyond the protocol, such as `tenant_of`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._provider, name)


def checked_provider(keys: object) -> KeyProvider:
    """Return a `keys=` argument, ready for use under `off_loop`."""
    if isinstance(keys, type) or not isinstance(keys, KeyProvider):
        raise ConfigError(
            f"keys must be a sealpoint.Keyring or another KeyProvider, not a {type(keys).__name__}",
            "Use Keyring.from_env() or Keyring.load(path).",
        )
    is_ours = type(keys).__module__.startswith(Keyring.__module__.rpartition(".")[0])
    return keys if is_ours else _ForeignKeys(keys)


def tenant_finder(keys: KeyProvider) -> Callable[[Any], str | None] | None:
    """Return the function from a config to its tenant, if the provider has keys for each tenant."""
    return getattr(keys, "tenant_of", None)


def is_gone(keys: KeyProvider, tenant: str | None) -> bool:
    """Return whether the tenant was erased, so that asking for its key would make a new one."""
    if tenant is None or not hasattr(keys, "is_gone"):
        return False
    return bool(keys.is_gone(tenant))


def erased_key_belonged_to(keys: KeyProvider, key_id: str, tenant: str) -> bool:
    """Return whether the proof of a key's erasure names this tenant.

    A record's key id is not authenticated, and nothing under an erased key can be. So call this
    before believing an `UnknownKeyError` that says `erased`. It may wait for the key store.
    """
    if isinstance(keys, _ForeignKeys):
        before_slow_call()
    belonged_to = getattr(keys, "erased_key_belonged_to", None)
    # An application's own provider may keep no proofs. Its word is then all that there is.
    return belonged_to is None or bool(belonged_to(key_id, tenant))


def root_of(keys: KeyProvider) -> KeyProvider | None:
    """Return the keys that belong to no tenant, if there are any."""
    return getattr(keys, "root", None) if tenant_finder(keys) else keys


def checked_tenant(tenant: object) -> str:
    """Return a tenant's name as plain text. No error quotes it, as it may be a person's."""
    if not isinstance(tenant, str):
        raise ConfigError(
            f"A tenant's name must be text, not a {type(tenant).__name__}",
            "Convert it with str(), and give None where there is no tenant.",
        )
    if not (0 < len(tenant) <= LONGEST_NAME and is_utf8(tenant)):
        raise TenantError(
            f"A tenant's name must be 1 to {LONGEST_NAME:,} characters of valid text",
            "Give None where there is no tenant.",
        )
    return str.__str__(tenant)  # `str()` of an enum's member may be its name, not its value.


def listed_keys(keys: KeyProvider, tenant: str | None = None) -> Sequence[Key] | None:
    """Return each key that may have sealed a tenant's records, or None if that is not known."""
    if isinstance(keys, _ForeignKeys):
        before_slow_call()
    keys_of: Callable[[str | None], Sequence[Key]] | None = getattr(keys, "keys_of", None)
    return None if keys_of is None else keys_of(tenant)
