"""The client through which sealpoint keeps items of its own in a `BaseStore`.

A witness and a key store need four things of a store:

1. A read sees the last write.
2. "Absent" is an answer only while the store works.
3. A listing has every item under its prefix.
4. Names and values come back as they went in.

A known store has them, or gets them from its adapter. Any other is probed, and then holds a canary
item that is read with every batch.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, SearchOp

from sealpoint.errors import ConfigError, SealpointError, UnavailableError
from sealpoint.steps import Steps
from sealpoint.stores.batch import Batch
from sealpoint.text import describe

RETRY_SECONDS = 3.0
"""A call that fails is tried again for this long."""

ItemName = tuple[tuple[str, ...], str]
"""An item's namespace and key."""

_FIRST_DELAY = 0.05
_FIRST_LIMIT = 1000
_GROWTH = 8


class StoreClient:
    """`role` is what messages call the store: "witness" or "key store"."""

    def __init__(self, store: BaseStore, role: str) -> None:
        if not isinstance(store, BaseStore):
            raise ConfigError(
                f"The {role} must be a LangGraph BaseStore, not a {type(store).__name__}",
                "Give an open store: a store's from_conn_string() has to be entered with `with`.",
            )
        self.store, self.role = store, role

    def get(self, names: Sequence[ItemName]) -> Steps[list[Any]]:
        """Return each item's unverified value, or None if it is absent, in one round trip."""
        found = yield from self._send([GetOp(*name, refresh_ttl=False) for name in names])
        return [None if item is None else item.value for item in found]

    def put(self, values: Mapping[ItemName, dict[str, Any]]) -> Steps[None]:
        """Store items, in no particular order."""
        yield from self._send([PutOp(*name, value, index=False) for name, value in values.items()])

    def delete(self, names: Sequence[ItemName]) -> Steps[None]:
        yield from self._send([PutOp(*name, None) for name in names])

    def items(
        self, prefix: tuple[str, ...], where: dict[str, str] | None = None
    ) -> Steps[list[Item]]:
        """Return every item under a prefix whose value has the fields in `where`."""
        limit = _FIRST_LIMIT
        while True:
            (found,) = yield from self._send([SearchOp(prefix, where, limit, refresh_ttl=False)])
            if len(found) < limit:
                return [item for item in found if tuple(item.namespace[: len(prefix)]) == prefix]
            limit *= _GROWTH

    def _send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        if not operations:
            return []
        deadline, delay = time.monotonic() + RETRY_SECONDS, _FIRST_DELAY
        while True:
            try:
                results: list[Any] = yield Batch(self.store, operations)
                return results
            except SealpointError:
                raise
            except Exception as error:
                failure = describe(error)
            if (left := deadline - time.monotonic()) <= 0:
                raise UnavailableError(
                    f"The {self.role} cannot be reached: it raised {failure}",
                    "Check its connection, and that its setup() has run.",
                )
            yield _Sleep(min(delay, left))
            delay *= 2


class _Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def make(self) -> None:
        time.sleep(self._seconds)

    async def amake(self) -> None:
        await asyncio.sleep(self._seconds)
