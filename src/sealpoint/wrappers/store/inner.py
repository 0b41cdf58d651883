"""Taking over the store that is under the seal."""

from collections.abc import Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, Op, PutOp, SearchItem, SearchOp

from sealpoint.backends.items import Path, store_cannot_be_sealed
from sealpoint.backends.known_items import OTHER_ITEMS, item_backend_of
from sealpoint.errors import ConfigError, UnsealedError
from sealpoint.steps import Steps
from sealpoint.stores.batch import Batch
from sealpoint.stores.known import is_known
from sealpoint.stores.layers import attributes_of, layers_of, stores_in
from sealpoint.stores.probe import later_pages
from sealpoint.wrappers.store.sealing import damaged
from sealpoint.wrappers.store.semantic import Revealing, RevealingBatch, is_from_embeddings


class _InertSerializer:
    """Stands in for a store's serializer, and loads nothing: a sealed item is plain JSON."""

    def __init__(self, own: Any) -> None:
        self.dumps_typed = own.dumps_typed

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        raise UnsealedError("An item is not sealed, and holds objects", "Put it again.")


class InnerStore:
    """The store under the seal. If it is a wrapper, its backend is that of the store inside."""

    def __init__(self, store: BaseStore) -> None:
        self.store = store
        self.layers = layers_of(store)
        for layer in self.layers:
            item_backend_of(layer).check_sealable(layer)
        innermost = [layer for layer in self.layers if not any(stores_in(layer))]
        self.core = innermost[0] if len(innermost) == 1 else store
        self.backend = item_backend_of(self.core) if len(innermost) == 1 else OTHER_ITEMS
        self.is_known = is_known(store)
        self.embeds = self._has_index()
        for layer in self.layers:
            item_backend_of(layer).prepare(layer)
            for name, attribute in attributes_of(layer):
                if hasattr(type(attribute), "loads_typed") and not isinstance(
                    attribute, _InertSerializer
                ):
                    setattr(layer, name, _InertSerializer(attribute))
                elif isinstance(attribute, Embeddings) and not isinstance(attribute, Revealing):
                    setattr(layer, name, Revealing(attribute))

    def _has_index(self) -> bool:
        embedding = [
            layer
            for layer in self.layers
            if any(isinstance(attribute, Embeddings) for _, attribute in attributes_of(layer))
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
        """Refuse a query to a store that ranks by itself, since it would rank the sealed text."""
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
        must_finish = isinstance(ops, RevealingBatch) and ops.has_texts
        try:
            results: list[Any] = yield Batch(self.store, ops, must_finish=must_finish)
        except Exception as error:
            is_read = not isinstance(ops[0], PutOp)
            if is_read and not is_from_embeddings(error) and self.backend.is_damage(error):
                raise damaged() from None  # The store's own error may quote the row.
            raise
        return results

    def search(self, ops: Sequence[SearchOp], *, in_full: bool) -> Steps[list[list[SearchItem]]]:
        """Return the answer to each search.

        A wrapper, or a store that is not known, may end a page before the limit.
        `in_full` reads on past that.
        """
        self.backend.check_searches(self.core)
        # Copies, since a store's queue gives one list to all the callers that ask the same.
        answers = list(map(list, (yield from self.batch(ops))))
        if in_full and not self.is_known:
            for op, answer in zip(ops, answers, strict=True):
                answer += yield from later_pages(self.batch, op, answer)
        return answers
