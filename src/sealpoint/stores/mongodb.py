"""`MongoDBStore`, which may read from a secondary, and cannot skip its vector index."""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import Op

from sealpoint.steps import Steps
from sealpoint.stores.adapter import Adapter, Unfit
from sealpoint.stores.batch import Batch, Blocking


class MongoDBAdapter(Adapter):
    def check_fit(self) -> Steps[None]:
        """Look for a TTL index, which any store on the same collection may have made."""
        indexes = yield Blocking(lambda: list(self.store.collection.list_indexes()))
        if any("expireAfterSeconds" in index for index in indexes):
            raise Unfit(
                "its collection has a TTL index, which would delete these items too",
                "Drop that index, or copy the items to a collection of their own.",
            )

    def send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        results: list[Any] = yield Batch(self._view(), operations)
        return results

    def _view(self) -> Any:
        """Return the store, or a copy that has no index and waits for the primary."""
        from pymongo import ReadPreference, WriteConcern

        collection = self.store.collection
        is_acknowledged = collection.write_concern.acknowledged
        reads_primary = collection.read_preference == ReadPreference.PRIMARY
        if is_acknowledged and reads_primary and not self.store.index_config:
            return self.store
        view = self.copy_of_store()
        view.index_config = {}  # With one, a put with `index=False` fails.
        view.collection = collection.with_options(
            read_preference=ReadPreference.PRIMARY,
            write_concern=None if is_acknowledged else WriteConcern(w=1),
        )
        return view
