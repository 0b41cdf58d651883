"""The long-term stores of `langgraph-checkpoint-aws`, whose items are searched by opening them."""

import inspect
from typing import Any

from sealpoint.backends.items import ItemBackend
from sealpoint.errors import ConfigError


class _AwsItems(ItemBackend):
    def refreshes_on_search(self, store: Any) -> bool:
        return bool(store.ttl_config)


class ValkeyItems(_AwsItems):
    stores = ("langgraph_checkpoint_aws.store.valkey.base.BaseValkeyStore",)
    separator = "/"
    joins_keys = True
    pattern_characters = "[\\"

    def check_searches(self, store: Any) -> None:
        if inspect.iscoroutinefunction(store.client.execute_command):
            raise ConfigError(
                f"{type(store).__name__}'s search finds nothing on a valkey.asyncio client",
                "Open it with from_conn_string(), which gives it a client that it can search with.",
            )


class DynamoDBItems(_AwsItems):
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
