"""Holding what was derived or read under a key, for only as long as its provider holds the key."""

import weakref
from typing import Generic, TypeVar

from sealpoint.keys.keyring import Key

K = TypeVar("K")
V = TypeVar("V")


class PerKey(Generic[K, V]):
    """A dict for each key. A `WeakKeyDictionary` would compare secrets at every lookup."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[weakref.ref[Key], dict[K, V]]] = {}

    def of(self, key: Key) -> dict[K, V]:
        number, held = id(key), self._held
        if number not in held:
            held.setdefault(number, (weakref.ref(key, lambda _: held.pop(number, None)), {}))
        return held[number][1]
