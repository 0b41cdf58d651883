"""Turning what the store returns into items, and what becomes of those that are refused."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from langgraph.store.base import GetOp, Item

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.seal import items
from sealpoint.seal.items import Indexing
from sealpoint.wrappers.store.sealing import ItemSealing, name_item


class Opened(NamedTuple):
    value: Callable[[], dict[str, Any]]
    """Decodes it, which an item that is only counted can do without."""
    indexing: Indexing | None


class Reader:
    def __init__(self, sealing: ItemSealing, accept_unsealed: bool) -> None:
        self.sealing, self.accept_unsealed = sealing, accept_unsealed

    def item(self, op: GetOp, row: Item) -> Item:
        """It must open at the place that was asked for, whichever the row claims."""
        value = row.value
        try:
            if not self._is_accepted_plain(value):
                record = self.sealing.opened(op.namespace, op.key, value)
                value = self.sealing.values.decoded(record.body)
        except SealpointError as error:
            name_item(error, op.namespace, op.key)
            raise
        return Item(
            value=value,
            key=op.key,
            namespace=op.namespace,
            created_at=row.created_at,
            updated_at=row.updated_at,
        )

    def judged(self, row: Item) -> Opened | SealpointError | None:
        """A row that a search came upon. None if it is not an item at all."""
        if items.is_own_entry(row.namespace, row.value):
            return None
        if self._is_accepted_plain(row.value):
            return Opened(lambda: row.value, None)
        try:
            record = self.sealing.opened(row.namespace, row.key, row.value)
        except ConfigError:
            raise  # The keys cannot be reached, which says nothing of this item.
        except SealpointError as refusal:
            name_item(refusal, row.namespace, row.key)
            return refusal
        indexing = items.indexing_of(record, row.value)
        return Opened(partial(self.sealing.values.decoded, record.body), indexing)

    def _is_accepted_plain(self, stored: object) -> bool:
        return self.accept_unsealed and isinstance(stored, dict) and not items.looks_sealed(stored)
