"""The long-term stores of `langgraph-checkpoint-aws`, whose items are searched by opening them."""

from typing import Any

from sealpoint.backends.items import ItemBackend


class ValkeyItems(ItemBackend):
    stores = ("langgraph_checkpoint_aws.store.valkey.base.BaseValkeyStore",)
    separator = "/"
    joins_keys = True
    pattern_characters = "[\\"


class DynamoDBItems(ItemBackend):
    stores = ("langgraph_checkpoint_aws.store.dynamodb.base.DynamoDBStore",)
    separator = ":"
    matches_prefixes = False

    def prepare(self, store: Any) -> None:
        """Have a search read past DynamoDB's page of 1 MB, which sealed items fill sooner."""
        from sealpoint.stores.dynamodb import PagingClient

        if not isinstance(store.client, PagingClient):
            store.client = PagingClient(store.client)


VALKEY_ITEMS = ValkeyItems()
DYNAMODB_ITEMS = DynamoDBItems()
