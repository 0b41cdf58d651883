"""`ValkeyStore` and `AsyncValkeyStore`, which answer as if they were empty when they are down.

So their client is called directly. The store still says how an item is laid out.
"""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.store.base import GetOp, Item, Op, PutOp

from sealpoint.steps import Steps
from sealpoint.stores.adapter import Adapter, Namespace

_KEY_PREFIX = "langgraph:"
_PAGE = 1000


class ValkeyAdapter(Adapter):
    goes_round_batch = True

    def send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        answers = yield _Request(self.store.client, lambda: self._pipeline(operations).execute())
        return [
            self.store._handle_get_core(op, answer) if isinstance(op, GetOp) else None
            for op, answer in zip(operations, answers, strict=True)
        ]

    def _pipeline(self, operations: Sequence[Op]) -> Any:
        pipeline = self.store.client.pipeline(transaction=False)
        for op in operations:
            assert isinstance(op, GetOp | PutOp)
            name = self.store._build_key(op.namespace, op.key)
            if isinstance(op, GetOp):
                pipeline.hgetall(name)
            elif op.value is None:
                pipeline.delete(name)
            else:
                pipeline.hset(name, mapping=self.store._handle_put_core(op)[1])
        return pipeline

    def listing(
        self, prefix: Namespace, where: dict[str, str] | None, nested: bool
    ) -> Steps[list[Item]]:
        names = yield _Scan(self.store.client, self.store._build_key(prefix, "*"))
        gets = [_get_of(name) for name in sorted(set(names))]
        found: list[Item] = []
        for start in range(0, len(gets), _PAGE):
            found += filter(None, (yield from self.send(gets[start : start + _PAGE])))
        return found


def _get_of(name: bytes | str) -> GetOp:
    text = name.decode(errors="replace") if isinstance(name, bytes) else name
    *namespace, key = text.removeprefix(_KEY_PREFIX).split("/")
    return GetOp(tuple(namespace), key, refresh_ttl=False)


class _Request:
    """A call on the client, which may be sync or async under either class of store."""

    def __init__(self, client: Any, call: Callable[[], Any]) -> None:
        self._is_async = inspect.iscoroutinefunction(client.execute_command)
        self._call = call

    def make(self) -> Any:
        if self._is_async:
            raise NotImplementedError
        return self._call()

    async def amake(self) -> Any:
        return await (self._call() if self._is_async else asyncio.to_thread(self._call))


class _Scan(_Request):
    def __init__(self, client: Any, pattern: str) -> None:
        def scan() -> Any:
            names = client.scan_iter(match=pattern, count=_PAGE)
            return _collected(names) if self._is_async else list(names)

        super().__init__(client, scan)


async def _collected(names: Any) -> list[Any]:
    return [name async for name in names]
