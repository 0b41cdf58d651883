"""Effects for `steps`: a batch of operations on a `BaseStore`, a blocking call, and a pause."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore


class Batch:
    """Operations for a store, which finishes what it has begun if their caller is cancelled.

    A cancelled `abatch` can leave a connection inside a transaction, which fails every later call.
    With `must_finish`, the list of operations is kept alive until the store has made them.
    """

    __slots__ = ("must_finish", "operations", "store")

    def __init__(
        self, store: BaseStore, operations: Sequence[Op], *, must_finish: bool = False
    ) -> None:
        self.store, self.operations, self.must_finish = store, operations, must_finish

    def make(self) -> list[Any]:
        return self.store.batch(self.operations)

    async def amake(self) -> list[Any]:
        return await (asyncio.shield(self._amake()) if self.must_finish else self._amake())

    async def _amake(self) -> list[Any]:
        store = self.store
        if isinstance(store, AsyncBatchedBaseStore) and store._loop is asyncio.get_running_loop():
            # The queue merges concurrent calls, and finishes a batch whose caller is cancelled.
            if len(self.operations) == 1:
                return [await _through_queue(store, self.operations[0])]
            return await asyncio.gather(*(_through_queue(store, op) for op in self.operations))
        try:
            made = store.abatch(self.operations)
            return await (made if type(store) is InMemoryStore else asyncio.shield(made))
        except NotImplementedError:  # A store that is sync only, under an async caller.
            return await asyncio.to_thread(self.make)


class Blocking:
    """A call that waits for the network, so an async caller makes it on another thread."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.make = work

    async def amake(self) -> Any:
        return await asyncio.to_thread(self.make)


class Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def make(self) -> None:
        time.sleep(self._seconds)

    async def amake(self) -> None:
        await asyncio.sleep(self._seconds)


def _through_queue(store: AsyncBatchedBaseStore, op: Op) -> Awaitable[Any]:
    if isinstance(op, GetOp):
        return store.aget(op.namespace, op.key, refresh_ttl=op.refresh_ttl)
    if isinstance(op, PutOp):
        if op.value is None:
            return store.adelete(op.namespace, op.key)
        return store.aput(op.namespace, op.key, op.value, op.index, ttl=op.ttl)
    if isinstance(op, SearchOp):
        return store.asearch(
            op.namespace_prefix,
            query=op.query,
            filter=op.filter,
            limit=op.limit,
            offset=op.offset,
            refresh_ttl=op.refresh_ttl,
        )
    # The queue's method takes fewer kinds of condition than the operation can have.
    return asyncio.shield(_only_result(store, op))


async def _only_result(store: BaseStore, op: Op) -> Any:
    (result,) = await store.abatch([op])
    return result
