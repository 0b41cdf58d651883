"""Which adapter a store has, and whether it is one of those that are tested."""

from importlib import import_module

from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore

from sealpoint.steps import Steps
from sealpoint.stores.adapter import Adapter, Unfit
from sealpoint.stores.layers import layers_of

# By the package that defines the store. An adapter is imported only for a store that needs it.
_ADAPTERS = {
    "langgraph.store.memory": "adapter.Adapter",
    "langgraph.store.sqlite": "adapter.Adapter",
    "langgraph.store.postgres": "adapter.Adapter",
    "langgraph.store.mongodb": "mongodb.MongoDBAdapter",
    "langgraph_checkpoint_aws.store.dynamodb": "dynamodb.DynamoDBAdapter",
    "langgraph_checkpoint_aws.store.valkey": "valkey.ValkeyAdapter",
}


def adapter_for(store: BaseStore) -> Adapter:
    packages = filter(None, (_package_of(cls.__module__) for cls in type(store).__mro__))
    module, name = _ADAPTERS.get(next(packages, ""), "adapter.Adapter").split(".")
    adapter: Adapter = getattr(import_module(f"{__package__}.{module}"), name)(store)
    return Adapter(store) if adapter.goes_round_batch and not is_known(store) else adapter


def check_fit(store: BaseStore) -> Steps[None]:
    """Raise `Unfit` if the store, or one that it wraps, has a lack that no probe would show."""
    for layer in layers_of(store):
        if any(cls.__module__.startswith("langgraph.store.redis") for cls in type(layer).__mro__):
            raise Unfit(
                "Redis's store deletes an item before it stores the new value, so a reader can "
                "miss it and a crash can lose it"
            )
        yield from adapter_for(layer).check_fit()


def is_known(store: BaseStore) -> bool:
    """Return whether the store's calls are those of a tested class, with no override."""
    batch, abatch = type(store).batch, type(store).abatch
    methods = [abatch] if batch is AsyncBatchedBaseStore.batch else [batch, abatch]
    return all(_package_of(getattr(method, "__module__", None) or "") for method in methods)


def _package_of(module: str) -> str | None:
    return next((name for name in _ADAPTERS if f"{module}.".startswith(f"{name}.")), None)
