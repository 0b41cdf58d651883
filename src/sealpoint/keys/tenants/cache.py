"""The cache in front of the key store: of a bounded size, and for a bounded time."""

import os
import threading
import time
import weakref
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")

SWEEP_EVERY_SECONDS = 5.0

_caches: "weakref.WeakSet[ExpiringCache[object]]" = weakref.WeakSet()


class ExpiringCache(Generic[T]):
    """Gives a value for `fresh_for` seconds. Lets go of it after `kept_for`, even when idle."""

    def __init__(self, capacity: int, fresh_for: float, kept_for: float) -> None:
        self._capacity = capacity
        self._fresh_for = fresh_for
        self._kept_for = kept_for
        self._start_afresh()
        _caches.add(self)  # type: ignore[arg-type]

    def _start_afresh(self) -> None:
        self._entries: OrderedDict[str, tuple[T, float]] = OrderedDict()
        self._lock = threading.Lock()
        self._is_swept = False

    def get(self, name: str) -> T | None:
        entry = self._entries.get(name)
        if entry is None or time.monotonic() - entry[1] >= self._fresh_for:
            return None
        return entry[0]

    def put(self, name: str, value: T, asked_at: float) -> None:
        """Keep a value. Its age counts from when the store was asked, not from the answer."""
        with self._lock:
            self._entries[name] = value, asked_at
            self._entries.move_to_end(name)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
            if not self._is_swept:
                sweeper = threading.Thread(
                    target=_sweep_while_needed,
                    args=(weakref.ref(self),),
                    name="sealpoint-forget-keys",
                    daemon=True,
                )
                sweeper.start()
                self._is_swept = True

    def drop(self, name: str) -> None:
        with self._lock:
            self._entries.pop(name, None)

    def sweep(self) -> bool:
        """Drop what is too old, and say whether anything is left."""
        with self._lock:
            oldest = time.monotonic() - self._kept_for
            for name in [name for name, entry in self._entries.items() if entry[1] <= oldest]:
                del self._entries[name]
            self._is_swept = bool(self._entries)
            return self._is_swept


def _sweep_while_needed(cache: "weakref.ref[ExpiringCache[T]]") -> None:
    while True:
        time.sleep(SWEEP_EVERY_SECONDS)
        if (alive := cache()) is None or not alive.sweep():
            return
        del alive


def _after_fork() -> None:
    """Empty the caches, since a child process has no thread that would drop their keys."""
    for cache in _caches:
        cache._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
