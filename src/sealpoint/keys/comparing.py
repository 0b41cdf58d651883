"""Telling whether one source of keys may stand in for another."""

from sealpoint.keys.provider import KeyProvider, listed_keys, root_of, tenant_finder


def key_weaknesses(own: KeyProvider, required: KeyProvider) -> list[str]:
    """Return why `own` accepts or seals what `required` would not, to follow "it".

    Two objects that were made from one key file are alike.
    """
    if own is required:
        return []
    if tenant_finder(required) and not tenant_finder(own):
        return ["has no keys for each tenant"]
    own_root, required_root = root_of(own), root_of(required)
    if own_root is None or required_root is None:
        return ["has another key provider"]
    if own_root is required_root or _key_ids(own_root) <= _key_ids(required_root):
        return []
    return ["has other keys"]


def _key_ids(keys: KeyProvider) -> set[str]:
    """Return the ids of all keys that a provider can list, or else that of its writing key."""
    return {key.id for key in listed_keys(keys) or [keys.writing_key(None)]}
