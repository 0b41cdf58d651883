"""Turning what the store returns into items, and what becomes of those that are refused."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from langgraph.store.base import GetOp, Item

from sealpoint.errors import ConfigError, SealpointError, is_erased
from sealpoint.seal import items
from sealpoint.seal.items import Indexing
from sealpoint.wrappers.store.sealing import ItemSealing, Namespace, at_item, name_item


class OpenedItem(NamedTuple):
    namespace: Namespace
    key: str
    value: Callable[[], dict[str, Any]]
    """Decodes it, which an item that is only counted can do without."""
    indexing: Indexing | None


class Reader:
    """With `is_own`, it reads for a witness or a key store, and gives their entries as they are."""

    def __init__(
        self, sealing: ItemSealing, *, accept_unsealed: bool = False, is_own: bool = False
    ) -> None:
        self.sealing, self.accept_unsealed, self._is_own = sealing, accept_unsealed, is_own

    def item(self, op: GetOp, row: Item) -> Item:
        """Return the item for a `get`. It must open under the name that was asked for."""
        with at_item(op.namespace, op.key):
            value = self._opened(op.namespace, op.key, row.value).value()
        return Item(
            value=value,
            key=op.key,
            namespace=op.namespace,
            created_at=row.created_at,
            updated_at=row.updated_at,
        )

    def found(
        self, row: Item, names: Iterable[tuple[Namespace, str]]
    ) -> OpenedItem | SealpointError | None:
        """Return a row of a search, opened under one of `names`, or the error that refuses it.

        None is for a row that is passed over: a witness's, a key store's or an erased tenant's.
        """
        if not self._is_own and items.is_own_entry(row.namespace, row.value):
            return None
        refusals: list[SealpointError] = []
        for namespace, key in names:
            try:
                return self._opened(namespace, key, row.value)
            except ConfigError:
                raise  # The keys cannot be reached, which says nothing of this item.
            except SealpointError as refusal:
                refusals.append(refusal)
        if any(map(is_erased, refusals)):
            return None
        name_item(refusals[0], row.namespace, row.key)
        return refusals[0]

    def _opened(self, namespace: Namespace, key: str, stored: Any) -> OpenedItem:
        if self._is_own:
            is_plain = items.is_own_entry(namespace, stored)
        else:
            is_plain = self.accept_unsealed and not items.looks_sealed(stored)
        if is_plain and isinstance(stored, dict):
            return OpenedItem(namespace, key, lambda: stored, None)
        record = self.sealing.opened(namespace, key, stored)
        decode = partial(self.sealing.values.decoded, record.body)
        return OpenedItem(namespace, key, decode, items.indexing_of(record, stored))
