"""LangGraph's long-term store on MongoDB."""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.store.base import ListNamespacesOp, PutOp

from sealpoint.backends.items import (
    ItemBackend,
    Lookup,
    Path,
    UnverifiedItem,
    index_pattern,
    store_cannot_be_sealed,
)
from sealpoint.seal.items import INDEX_KEY

DEFAULT_COLLECTION = "persistent-store"
_FIELDS = ("namespace", "key", "value", "created_at", "updated_at")


class ItemDocuments:
    def __init__(self, collection: Any) -> None:
        self._collection = collection

    def __iter__(self) -> Iterator[UnverifiedItem]:
        fields = ["namespace", "key", "value"]
        with self._collection.find({}, fields, sort=[("_id", 1)], batch_size=200) as documents:
            for document in documents:
                namespace, key, value = map(document.get, fields)
                if type(namespace) is list and all(type(part) is str for part in (*namespace, key)):
                    yield UnverifiedItem(tuple(namespace), key, value, document["_id"])
                else:
                    yield UnverifiedItem((str(namespace),), str(key), None, document["_id"])

    def replace(self, changes: Sequence[tuple[UnverifiedItem, dict[str, Any]]]) -> int:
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


def other_item_collections(database: Any) -> list[ItemDocuments]:
    """Return each long-term store in a database that is not in the default collection."""
    listed = database.list_collections(authorizedCollections=True, nameOnly=True)
    names = [each["name"] for each in listed if each.get("type") == "collection"]
    return [
        ItemDocuments(database[name])
        for name in sorted(names)
        if name != DEFAULT_COLLECTION
        and not name.startswith("system.")
        and _is_store(database[name])
    ]


def _is_store(collection: Any) -> bool:
    """Return whether a collection has the store's index or, as after a restore, its documents."""
    indexed = (list(index["key"]) for index in collection.list_indexes())
    if any(fields in (["namespace_str", "key"], ["namespace", "key"]) for fields in indexed):
        return True
    return {"namespace", "key", "value"} <= (collection.find_one() or {}).keys()


class MongoDBItems(ItemBackend):
    stores = ("langgraph.store.mongodb.base.MongoDBStore",)
    dotted_filters = True

    def is_wildcard(self, label: str) -> bool:
        return label == "*" or label.startswith("$")  # The latter would name a document's field.

    def is_no_limit(self, limit: int) -> bool:
        return limit == 0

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
        """Return a pattern, since the store refuses operators. A vector search takes neither."""
        return [None if is_semantic else {INDEX_KEY: index_pattern(lookups)}]

    def refreshes_on_search(self, store: Any) -> bool:
        return False

    def namespaces(self, op: ListNamespacesOp) -> ListNamespacesOp:
        """Lift the limit, which in this store counts items and not namespaces."""
        return op._replace(limit=0)

    def is_damage(self, error: Exception) -> bool:
        """Count a missing field as damage too: the store takes a document's for granted."""
        is_missing = type(error) is KeyError and error.args[:1] in [(name,) for name in _FIELDS]
        return is_missing or super().is_damage(error)

    def rows(self, store: Any) -> ItemDocuments:
        return ItemDocuments(store.collection)


MONGODB_ITEMS = MongoDBItems()
