"""What sealing asks of a source of keys."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from sealpoint.blocking import before_slow_call
from sealpoint.errors import ConfigError
from sealpoint.keys.keyring import Key, Keyring


@runtime_checkable
class KeyProvider(Protocol):
    """A source of keys. Either method may be slow, and may be called from any thread."""

    def writing_key(self, tenant: str | None = None) -> Key:
        """The key that seals new records. A provider without tenants ignores `tenant`."""

    def key(self, key_id: str) -> Key:
        """The key with this id, or `UnknownKeyError`. The store picks the id, so it may be any."""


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
        """A provider may offer more than the protocol, such as `tenant_of`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._provider, name)


def checked_provider(keys: object) -> KeyProvider:
    """A `keys=` argument, ready for use under `off_loop`."""
    if isinstance(keys, type) or not isinstance(keys, KeyProvider):
        raise ConfigError(
            f"keys must be a sealpoint.Keyring or another KeyProvider, not a {type(keys).__name__}",
            "Use Keyring.from_env() or Keyring.load(path).",
        )
    is_ours = type(keys).__module__.startswith(Keyring.__module__.rpartition(".")[0])
    return keys if is_ours else _ForeignKeys(keys)


def tenant_finder(keys: KeyProvider) -> Callable[[Any], str | None] | None:
    """The function from a config to its tenant, if the provider has keys for each tenant."""
    return getattr(keys, "tenant_of", None)


def is_gone(keys: KeyProvider, tenant: str | None) -> bool:
    """Whether the tenant was erased, so that asking for its writing key would make a new one."""
    if tenant is None or not hasattr(keys, "is_gone"):
        return False
    return bool(keys.is_gone(tenant))


def root_of(keys: KeyProvider) -> KeyProvider | None:
    """The keys that belong to no tenant, if there are any."""
    return getattr(keys, "root", None) if tenant_finder(keys) else keys


def listed_keys(keys: KeyProvider, tenant: str | None = None) -> Sequence[Key] | None:
    """Every key that may have sealed this tenant's records; None if the provider cannot say."""
    if isinstance(keys, _ForeignKeys):
        before_slow_call()
    keys_of: Callable[[str | None], Sequence[Key]] | None = getattr(keys, "keys_of", None)
    return None if keys_of is None else keys_of(tenant)
