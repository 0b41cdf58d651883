"""How a store is called, if it needs no help. The adapters of those that do derive from this."""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import BaseStore, Item, Op, SearchOp

from sealpoint.steps import Steps
from sealpoint.stores.batch import Batch
from sealpoint.stores.reserved import OwnOperations

Namespace = tuple[str, ...]

_FIRST_LIMIT = 1000
_GROWTH = 8


class Adapter:
    goes_round_batch = False
    """It does not call the store's `batch`, so it cannot serve a subclass that overrides that."""

    def __init__(self, store: BaseStore) -> None:
        self.store: Any = store

    def send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        """Make gets and puts in one round trip. A get sees the last write, and a failure raises."""
        results: list[Any] = yield Batch(self.store, OwnOperations(operations))
        return results

    def listing(
        self, prefix: Namespace, where: dict[str, str] | None, nested: bool
    ) -> Steps[list[Item]]:
        """Return at least the items in a namespace, and if `nested`, those below it.

        It asks again with a larger limit, since pages by offset skip items while others write.
        """
        limit = _FIRST_LIMIT
        while True:
            (found,) = yield from self.send([SearchOp(prefix, where, limit, refresh_ttl=False)])
            if len(found) < limit:
                return list(found)
            limit *= _GROWTH
