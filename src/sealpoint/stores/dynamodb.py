"""`DynamoDBStore`, which reads from any replica, ends a page at 1 MB and matches no prefix."""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import Item, Op

from sealpoint.steps import Steps
from sealpoint.stores.adapter import Adapter, Namespace
from sealpoint.stores.batch import Batch, Blocking


class PagingClient:
    """A boto3 client whose `query` reads on past the end of a page, up to its `Limit`."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        if name == "_client":  # While it is being copied.
            raise AttributeError(name)
        return getattr(self._client, name)

    def query(self, **request: Any) -> dict[str, Any]:
        limit = request.get("Limit")
        page = self._client.query(**request)
        items = page.get("Items", [])
        while limit and len(items) < limit and "LastEvaluatedKey" in page:
            request.update(ExclusiveStartKey=page["LastEvaluatedKey"], Limit=limit - len(items))
            page = self._client.query(**request)
            items += page.get("Items", [])
        return {**page, "Items": items, "Count": len(items)}


class _ConsistentClient(PagingClient):
    def get_item(self, **request: Any) -> Any:
        return self._client.get_item(**{**request, "ConsistentRead": True})

    def query(self, **request: Any) -> dict[str, Any]:
        return super().query(**{**request, "ConsistentRead": True})


class DynamoDBAdapter(Adapter):
    def send(self, operations: Sequence[Op]) -> Steps[list[Any]]:
        view = self.copy_of_store()
        view.client = _ConsistentClient(self.store.client)
        view._embeddings = None  # It embeds even a put with `index=False`.
        results: list[Any] = yield Batch(view, operations)
        return results

    def listing(
        self, prefix: Namespace, where: dict[str, str] | None, nested: bool
    ) -> Steps[list[Item]]:
        # The store applies a filter after the limit, so a filtered page says nothing of the rest.
        if not nested:
            return (yield from super().listing(prefix, None, nested))
        found: list[Item] = yield Blocking(lambda: self._scan(prefix))
        return found

    def _scan(self, prefix: Namespace) -> list[Item]:
        store = self.store
        pages = store.client.get_paginator("scan").paginate(
            TableName=store.table_name,
            ConsistentRead=True,
            FilterExpression="begins_with(PK, :prefix)",
            ExpressionAttributeValues={":prefix": {"S": ":".join(prefix)}},
        )
        rows = (row for page in pages for row in page["Items"])
        return [store._map_to_item(store._deserialize_item(row)) for row in rows]
