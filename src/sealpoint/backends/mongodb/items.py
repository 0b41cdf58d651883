"""LangGraph's long-term store on MongoDB."""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.store.base import ListNamespacesOp, PutOp

from sealpoint.backends.base import raised_in
from sealpoint.backends.items import (
    ItemBackend,
    ItemRow,
    Lookup,
    Path,
    index_pattern,
    store_cannot_be_sealed,
)
from sealpoint.seal.items import INDEX_KEY

DEFAULT_COLLECTION = "persistent-store"


class ItemDocuments:
    def __init__(self, collection: Any) -> None:
        self._collection = collection

    def __iter__(self) -> Iterator[ItemRow]:
        fields = ["namespace", "key", "value"]
        with self._collection.find({}, fields, sort=[("_id", 1)], batch_size=200) as documents:
            for document in documents:
                namespace, key, value = map(document.get, fields)
                if type(namespace) is list and all(type(part) is str for part in (*namespace, key)):
                    yield ItemRow(tuple(namespace), key, value, document["_id"])
                else:
                    yield ItemRow((str(namespace),), str(key), None, document["_id"])

    def replace(self, changes: Sequence[tuple[ItemRow, dict[str, Any]]]) -> int:
        return sum(
            self._collection.update_one(
                {"_id": {"$eq": row.handle}, "value": {"$eq": row.value}},
                {"$set": {"value": value}},
            ).matched_count
            for row, value in changes
        )

    def can_hold(self, value: dict[str, Any]) -> bool:
        import bson

        options = self._collection.codec_options
        try:
            return bool(bson.decode(bson.encode(value, codec_options=options), options) == value)
        except (bson.errors.BSONError, OverflowError, ValueError):
            return False

    def erase_old_bytes(self) -> str | None:
        return (
            "Old plain text may stay in the collection's files until you run `compact` on it. The "
            "journal, the oplog and backups keep their copies."
        )


class MongoDBItems(ItemBackend):
    stores = ("langgraph.store.mongodb.base.MongoDBStore",)
    dotted_filters = True

    def check_sealable(self, store: Any) -> None:
        if getattr(store, "_is_autoembedding", False) or getattr(store, "_rerank_config", None):
            raise store_cannot_be_sealed(
                store,
                "automatic embeddings and reranking need the items' text in the database",
                "Give it an Embeddings that runs in the application, and no rerank_config.",
            )

    def embedded_paths(self, store: Any, put: PutOp) -> list[Path] | None:
        return [store.index_field] if put.index is None else list(put.index or ())

    def filters(self, lookups: Sequence[Lookup], is_semantic: bool) -> list[dict[str, Any] | None]:
        """The store refuses operators but takes a pattern, which a vector search does not."""
        return [None if is_semantic else {INDEX_KEY: index_pattern(lookups)}]

    def refreshes_on_search(self, store: Any) -> bool:
        return False

    def namespaces(self, op: ListNamespacesOp) -> ListNamespacesOp:
        """The store's limit counts items, not namespaces. 0 lifts it."""
        return op._replace(limit=0)

    def is_damage(self, error: Exception) -> bool:
        """The store takes a document's fields for granted."""
        return super().is_damage(error) or (
            type(error) is KeyError
            and error.args[0] in ("namespace", "key", "value", "created_at", "updated_at")
            and raised_in(error)[-1][0].startswith("langgraph.store.")
        )

    def rows(self, store: Any) -> ItemDocuments:
        return ItemDocuments(store.collection)


MONGODB_ITEMS = MongoDBItems()
