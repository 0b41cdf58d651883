"""Finding the stores inside a store that wraps others."""

from collections.abc import Iterator
from typing import Any

from langgraph.store.base import BaseStore


def layers_of(store: BaseStore) -> list[BaseStore]:
    """Return the store, and then each store that it holds, at any depth."""
    layers = [store]
    for layer in layers:
        for inner in stores_in(layer):
            if all(inner is not other for other in layers):
                layers.append(inner)
    return layers


def stores_in(store: BaseStore) -> Iterator[BaseStore]:
    """Yield the stores in a store's own attributes, also those in a list, a tuple or a dict."""
    for _, attribute in attributes_of(store):
        among = attribute if isinstance(attribute, list | tuple) else [attribute]
        # A dict that begins with anything else may be all of the store's data.
        if isinstance(attribute, dict) and isinstance(next(iter(attribute.values()), 0), BaseStore):
            among = list(attribute.values())
        yield from (each for each in among if isinstance(each, BaseStore))


def attributes_of(store: object) -> list[tuple[str, Any]]:
    """Return a store's attributes, also those in slots, where LangGraph's stores keep them."""
    state = object.__getstate__(store)
    parts = state if isinstance(state, tuple) else (state,)
    return [entry for part in parts if isinstance(part, dict) for entry in list(part.items())]
