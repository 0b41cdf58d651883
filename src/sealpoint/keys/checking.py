"""Trying the services behind a key provider, for `sealpoint check`. Nothing is left behind."""

from langgraph.store.base import BaseStore

from sealpoint.keys.keyfile import KeyFile
from sealpoint.keys.keyring import Keyring
from sealpoint.keys.provider import KeyProvider, root_of


def key_store_of(keys: KeyProvider) -> BaseStore | None:
    """Return the store that has the tenants' keys, if there is one."""
    store = getattr(keys, "key_store", None)
    return store if isinstance(store, BaseStore) else None


def keyring_of(keys: KeyProvider) -> Keyring | None:
    """Return the keyring behind a provider or its root. An application's own shows none."""
    root = root_of(keys)
    if isinstance(root, KeyFile):
        return root.keyring
    return root if isinstance(root, Keyring) else None
