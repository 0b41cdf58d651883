"""The client through which sealpoint keeps items of its own in a `BaseStore`.

A witness and a key store need four things of a store:

1. A read sees the last write.
2. "Absent" is an answer only while the store works.
3. A listing has every item under its prefix.
4. Names and values come back as they went in.

A known store has them, or gets them from its adapter. Any other is probed once, and is then given
a canary: an item that is read with every call, and whose absence tells of an outage. A store that
is unfit still gives the items that it has, but is not believed that one is absent.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp
from langgraph.store.memory import InMemoryStore

from sealpoint.errors import ConfigError, SealpointError, UnavailableError
from sealpoint.steps import Steps
from sealpoint.stores.adapter import Namespace, Unfit
from sealpoint.stores.batch import Sleep
from sealpoint.stores.known import adapter_for, check_fit, is_known
from sealpoint.stores.probe import NoAnswer, careful_listing, probe
from sealpoint.stores.reserved import PROBE
from sealpoint.text import describe

T = TypeVar("T")

RETRY_SECONDS = 3.0
"""A call that fails is tried again for this long."""

ItemName = tuple[Namespace, str]
"""An item's namespace and key."""

_FIRST_DELAY = 0.05
_left_unused: ContextVar[tuple[BaseStore, ...]] = ContextVar("sealpoint_left_unused", default=())


@contextmanager
def leaving_unused(store: BaseStore) -> Iterator[None]:
    """Have `get` give no canary to a store that has just passed `check` without one."""
    token = _left_unused.set((*_left_unused.get(), store))
    try:
        yield
    finally:
        _left_unused.reset(token)


class StoreClient:
    """`role` is "witness" or "key store". Only a witness is listed by prefix."""

    def __init__(self, store: BaseStore, role: str) -> None:
        if not isinstance(store, BaseStore):
            raise ConfigError(
                f"The {role} must be a LangGraph BaseStore, not a {type(store).__name__}",
                "Give an open store: a store's from_conn_string() has to be entered with `with`.",
            )
        self.store, self.role = store, role
        self._adapter = adapter_for(store)
        self._canary = None if is_known(store) else _canary_of(store, role)
        self._has_seen_canary = self._has_seen_items = self._is_probing = self._is_fit = False
        self._unfit: str | None = None

    def get(self, names: Sequence[ItemName]) -> Steps[list[Any]]:
        """Return each item's unverified value, or None if it is absent, in one round trip."""
        gets = [GetOp(*name, refresh_ttl=False) for name in names]
        found = (yield from self._retrying(lambda: self._read(gets))) if gets else []
        return [None if item is None else item.value for item in found]

    def put(self, values: Mapping[ItemName, dict[str, Any]]) -> Steps[None]:
        """Store items, in no particular order."""
        puts = [PutOp(*name, value, index=False) for name, value in values.items()]
        if puts:
            yield from self._retrying(lambda: self._write(puts))

    def delete(self, names: Sequence[ItemName]) -> Steps[None]:
        deletions = [PutOp(*name, None) for name in names]
        if deletions:
            yield from self._retrying(lambda: self._write(deletions))

    def items(
        self, prefix: Namespace, where: dict[str, str] | None = None, *, nested: bool = True
    ) -> Steps[list[Item]]:
        """Return every item under a prefix whose value has the fields in `where`.

        Without `nested`, only those right in that namespace, which some stores find much faster.
        """
        found = yield from self._retrying(lambda: self._listing(prefix, where, nested))
        depth = len(prefix) if nested else None
        return [
            item
            for item in found
            if tuple(item.namespace[:depth]) == prefix and _has_fields(item.value, where or {})
        ]

    def check(self) -> Steps[bool]:
        """Raise unless the store can serve in its role now. Return whether it lacks its canary.

        It only reads, but for the probe of an unknown store that has had none, which is deleted.
        """
        return self._retrying(self._check)

    def _check(self) -> Steps[bool]:
        read = self._canary or GetOp(PROBE, "check", refresh_ttl=False)
        if isinstance(self.store, InMemoryStore) and not self._canary:
            return False  # It cannot fail, and a read would leave an empty namespace in it.
        (canary,) = yield from self._adapter.send([read])
        yield from self._check_fit()
        if lacks_canary := self._canary is not None and canary is None:
            yield from self._probe()
        return lacks_canary

    def _check_fit(self) -> Steps[None]:
        if not self._is_fit:
            yield from check_fit(self.store)
            self._is_fit = True

    def _read(self, gets: Sequence[Op]) -> Steps[list[Any]]:
        is_left_unused = any(each is self.store for each in _left_unused.get())
        found = yield from (self._adapter.send if is_left_unused else self._send)(gets)
        if not any(found):
            yield from self._check_fit()
        return found

    def _send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        if self._canary is None:
            return (yield from self._adapter.send(operations))
        results, has_canary = yield from self._send_with(self._canary, operations)
        if not has_canary:
            # A store from before the probe goes on serving the threads and keys that it has.
            if any(results) and not self._has_seen_canary:
                self._has_seen_items = True
                return results
            yield from self._admit(self._canary)
            results, has_canary = yield from self._send_with(self._canary, operations)
            if not has_canary:
                raise NoAnswer("it does not give back an item that must be there")
        self._has_seen_canary = True
        return results

    def _send_with(self, canary: GetOp, operations: Sequence[Op]) -> Steps[tuple[list[Any], bool]]:
        """Return the results, and whether the canary was found in the same round trip.

        Reads have it before them too, since a store that makes them one by one may recover midway.
        """
        before = [canary] if operations and isinstance(operations[0], GetOp) else []
        answers = yield from self._adapter.send([*before, *operations, canary])
        return answers[len(before) : -1], all(answers[: len(before)]) and answers[-1] is not None

    def _write(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        if self._canary and not self._has_seen_canary:
            if self._has_seen_items:
                return (yield from self._adapter.send(operations))
            yield from self._send([])
        return (yield from self._send(operations))

    def _listing(
        self, prefix: Namespace, where: dict[str, str] | None, nested: bool
    ) -> Steps[list[Item]]:
        yield from self._check_fit()
        if self._canary is None:
            return (yield from self._adapter.listing(prefix, where, nested))
        yield from self._send([])
        found = yield from careful_listing(self._adapter, prefix, where, nested)
        # A search that failed in silence gave no items, and an outage may have begun during it.
        is_working = (yield from self._adapter.send([self._canary]))[0]
        if is_working and not found:
            listed = yield from self._adapter.listing(PROBE, None, False)
            is_working = any(item.key == self._canary.key for item in listed)
        if not is_working:
            raise NoAnswer("it does not give back an item that must be there")
        return found

    def _admit(self, canary: GetOp) -> Steps[None]:
        """Probe the store, and give it its canary. Concurrent calls wait for one probe."""
        yield from self._check_fit()
        patience = time.monotonic() + RETRY_SECONDS
        while self._is_probing and time.monotonic() < patience:
            yield Sleep(_FIRST_DELAY)
        if self._unfit:
            raise Unfit(self._unfit)
        if not self._has_seen_canary:
            self._is_probing = True
            try:
                yield from self._probe()
            except Unfit as lack:
                self._unfit = str(lack)
                raise
            finally:
                self._is_probing = False
        yield from self._adapter.send([PutOp(*canary[:2], {"probed": "yes"}, index=False)])
        self._has_seen_canary = True

    def _probe(self) -> Steps[None]:
        return probe(self._adapter, nested=self.role == "witness")

    def _retrying(self, attempt: Callable[[], Steps[T]]) -> Steps[T]:
        deadline, delay = None, _FIRST_DELAY
        while True:
            try:
                return (yield from attempt())
            except SealpointError:
                raise
            except Exception as error:
                failure = self._explained(error)
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            left = deadline - time.monotonic()
            if left <= 0 or not isinstance(failure, UnavailableError):
                raise failure from None  # A driver's message may quote an item.
            yield Sleep(min(delay, left))
            delay *= 2

    def _explained(self, error: Exception) -> ConfigError:
        name = type(self.store).__name__
        if isinstance(error, Unfit):
            return ConfigError(f"{name} cannot be a {self.role}: {error}", error.fix)
        if isinstance(error, NotImplementedError | asyncio.InvalidStateError):
            return ConfigError(
                f"The {self.role}, a {name}, does not take this call: it raised {describe(error)}",
                "Give a store that takes sync calls. An async store serves them only from "
                "outside its event loop, if at all.",
            )
        cause = error if isinstance(error, NoAnswer) else f"it raised {describe(error)}"
        fix = "Check that it is open and reachable, and that its setup() has run."
        if type(error).__module__ == "sqlite3":
            fix += " Its connection needs check_same_thread=False and isolation_level=None."
        return UnavailableError(f"The {self.role} cannot be reached: {cause}", fix)


def _canary_of(store: BaseStore, role: str) -> GetOp:
    """Return the read of a store's canary. A probe speaks only for one class in one role."""
    subject = f"{type(store).__module__}.{type(store).__qualname__} {role}"
    return GetOp(PROBE, hashlib.sha256(subject.encode()).hexdigest()[:32], refresh_ttl=False)


def _has_fields(value: object, fields: dict[str, str]) -> bool:
    return not fields or (isinstance(value, dict) and fields.items() <= value.items())
