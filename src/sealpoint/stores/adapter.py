"""How a store is called, if it needs no help. The adapters of those that do derive from this."""

import copy
from collections.abc import Sequence
from typing import Any

from langgraph.store.base import BaseStore, Item, Op, SearchOp

from sealpoint.steps import Steps
from sealpoint.stores.batch import Batch
from sealpoint.stores.reserved import OwnOperations

Namespace = tuple[str, ...]

_FIRST_LIMIT = 1000
_GROWTH = 8


class Unfit(Exception):
    """The store works, but lacks something that is needed. The message says what."""

    def __init__(
        self,
        lack: str,
        fix: str = "Use one of the stores that docs/savers.md lists, with no wrapper around it.",
    ) -> None:
        super().__init__(lack)
        self.fix = fix


class Adapter:
    goes_round_batch = False
    """It does not call the store's `batch`, so it cannot serve a subclass that overrides that."""

    def __init__(self, store: BaseStore) -> None:
        self.store: Any = store

    def check_fit(self) -> Steps[None]:
        """Raise `Unfit` for a lack that no probe would show."""
        yield from ()

    def copy_of_store(self) -> Any:
        """Return a shallow copy, less any method that was wrapped on the instance.

        Such a method would call the original, and so miss what is changed in the copy.
        """
        view = copy.copy(self.store)
        for name in vars(self.store):
            if callable(getattr(type(view), name, None)):
                delattr(view, name)
        return view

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
