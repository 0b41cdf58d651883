"""Taking over the store that is under the seal."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, Op, PutOp

from sealpoint.backends.items import Path, store_cannot_be_sealed
from sealpoint.backends.known_items import OTHER_ITEMS, item_backend_of
from sealpoint.errors import ConfigError, UnsealedError
from sealpoint.steps import Call, Steps
from sealpoint.wrappers.store.sealing import damaged
from sealpoint.wrappers.store.semantic import Revealing


class _InertSerializer:
    """A sealed item is plain JSON, so a row that needs the store's serializer is not one."""

    def __init__(self, own: Any) -> None:
        self.dumps_typed = own.dumps_typed

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        raise UnsealedError("An item is not sealed, and holds objects", "Put it again.")


class InnerStore:
    """`store` may be an application's wrapper. What is known, is known of the store inside that."""

    def __init__(self, store: BaseStore) -> None:
        self.store = store
        self.layers = _layers(store, [])
        for layer in self.layers:
            item_backend_of(layer).check_sealable(layer)
        innermost = [layer for layer in self.layers if not any(_stores_in(layer))]
        self.core = innermost[0] if len(innermost) == 1 else store
        self.backend = item_backend_of(self.core) if len(innermost) == 1 else OTHER_ITEMS
        self.embeds = self._has_index()
        for layer in self.layers:
            for name, held in _attributes(layer):
                if hasattr(type(held), "loads_typed") and not isinstance(held, _InertSerializer):
                    setattr(layer, name, _InertSerializer(held))
                elif isinstance(held, Embeddings) and not isinstance(held, Revealing):
                    setattr(layer, name, Revealing(held))

    def _has_index(self) -> bool:
        embedding = [
            layer
            for layer in self.layers
            if any(isinstance(held, Embeddings) for _, held in _attributes(layer))
        ]
        if embedding and (
            self.core not in embedding
            or self.backend.embedded_paths(self.core, PutOp((), "", {})) is None
        ):
            raise store_cannot_be_sealed(
                self.store,
                "there is no telling which texts its semantic index embeds",
                "Make it without an index, or use one of LangGraph's own stores.",
            )
        return bool(embedding)

    def check_takes_queries(self) -> None:
        """A store that ranks by itself, or on its server, would rank the sealed text."""
        has_no_index = not getattr(self.core, "index_config", True)
        if not (self.embeds or has_no_index):
            raise ConfigError(
                f"{type(self.core).__name__} cannot answer a query over sealed items",
                "Search by filter alone, or use one of LangGraph's own stores.",
            )

    def embedded_paths(self, put: PutOp) -> list[Path]:
        if not self.embeds or put.index is False:
            return []
        return self.backend.embedded_paths(self.core, put) or []

    def batch(self, ops: Sequence[Op]) -> Steps[list[Any]]:
        try:
            results: list[Any] = yield Call(self.store, "batch", ops)
        except Exception as error:
            if self.backend.is_damage(error):
                raise damaged() from None  # The store's own error may quote the row.
            raise
        return results


def _layers(store: BaseStore, found: list[BaseStore]) -> list[BaseStore]:
    if all(store is not other for other in found):
        found.append(store)
        for held in _stores_in(store):
            _layers(held, found)
    return found


def _stores_in(store: BaseStore) -> Iterator[BaseStore]:
    for _, held in _attributes(store):
        if isinstance(held, dict):
            held = (
                list(held.values()) if isinstance(next(iter(held.values()), 0), BaseStore) else ()
            )
        among = held if isinstance(held, list | tuple) else [held]
        yield from (each for each in among if isinstance(each, BaseStore))


def _attributes(store: object) -> list[tuple[str, Any]]:
    """LangGraph's stores keep theirs in slots."""
    state = object.__getstate__(store)
    parts = state if isinstance(state, tuple) else (state,)
    return [entry for part in parts if isinstance(part, dict) for entry in part.items()]
