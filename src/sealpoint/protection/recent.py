"""Small caches that many threads may share."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

K = TypeVar("K")
V = TypeVar("V")

_MOST_WRAPPERS = 32


class Recent(Generic[K, V]):
    """A table that drops the entry which was used longest ago."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._entries: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)


class WrapperCache(Generic[V]):
    """One wrapper for each saver, cache or store, since a wrapper learns from each call.

    A wrapper keeps its original alive, and a host may bring a new one to each run. So only the
    most recent are kept.
    """

    def __init__(self, wrap: Callable[[Any], V]) -> None:
        self._wrap, self._lock = wrap, threading.Lock()
        self._recent: Recent[int, tuple[object, V]] = Recent(_MOST_WRAPPERS)
        self._made: WeakValueDictionary[int, V] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the wrappers out of a deep copy of a graph."""
        return WrapperCache, (self._wrap,)

    def __call__(self, original: Any) -> V:
        """Return the wrapper of a saver, a cache or a store. One that was made here is its own."""
        with self._lock:
            if (made := self._made.get(id(original))) is not None:
                return made
            if (entry := self._recent.get(id(original))) is None:
                entry = original, self._wrap(original)
                self._recent.put(id(original), entry)
                self._made[id(entry[1])] = entry[1]
            return entry[1]
