"""LangGraph's long-term store in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from sealpoint.backends.items import ItemBackend, Lookup, UnverifiedItem, index_pattern
from sealpoint.seal.items import INDEX_KEY


class _Matching:
    """Equal to each index entry that is looked up, since this store's filters only use `==`."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self._match = index_pattern(lookups).match

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and self._match(other) is not None


class _MemoryRows:
    def __init__(self, store: Any) -> None:
        self._items = store._data

    def __iter__(self) -> Iterator[UnverifiedItem]:
        for namespace, items in list(self._items.items()):
            for key, item in list(items.items()):
                yield UnverifiedItem(namespace, key, item.value, item)

    def replace(self, changes: Sequence[tuple[UnverifiedItem, dict[str, Any]]]) -> int:
        """Change the items in place. A `put` makes a new object, so this overwrites nothing."""
        for row, value in changes:
            row.handle.value = value
        return sum(self._items[row.namespace].get(row.key) is row.handle for row, _ in changes)

    def can_hold(self, value: dict[str, Any]) -> bool:
        return True

    def erase_old_bytes(self) -> None:
        return None


class MemoryItems(ItemBackend):
    stores = ("langgraph.store.memory.InMemoryStore",)
    lists_empty_namespaces = True
    refresh_may_add_ttl = False

    def filters(self, lookups: Sequence[Lookup], is_semantic: bool) -> list[dict[str, Any] | None]:
        return [{INDEX_KEY: _Matching(lookups)}]

    def rows(self, store: Any) -> _MemoryRows:
        return _MemoryRows(store)


MEMORY_ITEMS = MemoryItems()
