"""Holding what was derived or read under a key, for only as long as its provider holds the key."""

import weakref
from typing import Generic, TypeVar

from sealpoint.keys.keyring import Key

K = TypeVar("K")
V = TypeVar("V")


class PerKey(Generic[K, V]):
    """A dict for each key. A `WeakKeyDictionary` would compare secrets at every lookup."""

    def __init__(self) -> None:
        self._by_key: dict[int, tuple[weakref.ref[Key], dict[K, V]]] = {}

    def of(self, key: Key) -> dict[K, V]:
        number, by_key = id(key), self._by_key
        if number not in by_key:
            by_key.setdefault(number, (weakref.ref(key, lambda _: by_key.pop(number, None)), {}))
        return by_key[number][1]
