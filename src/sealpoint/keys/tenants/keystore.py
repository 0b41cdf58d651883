"""Where tenants' keys lie in a `BaseStore`.

A `BaseStore` has no compare-and-set. So each key has an item of its own, and workers that race
make one each; and an erasure has an item of its own too, which no late write of the key undoes.
"""

from typing import TypeVar

from langgraph.store.base import BaseStore

from sealpoint.blocking import before_slow_call
from sealpoint.errors import ConfigError
from sealpoint.keys.tenants.wrapping import ERASURE, KEY, UnverifiedEntry
from sealpoint.steps import Steps, run
from sealpoint.stores.client import StoreClient
from sealpoint.stores.reserved import ROOT
from sealpoint.text import is_utf8

T = TypeVar("T")

_WRITING = "writing"


class KeyStore:
    def __init__(self, store: BaseStore) -> None:
        self._client = StoreClient(store, "key store")
        # Some stores apply their default even to an item that was put with no TTL.
        if (store.ttl_config or {}).get("default_ttl"):
            raise ConfigError(
                "The key store has a default TTL, and a key that expired would lose its data",
                "Give TenantKeys a store of its own, without a TTL.",
            )

    def key_and_erasure(self, key_id: str) -> tuple[UnverifiedEntry | None, UnverifiedEntry | None]:
        kinds = KEY, ERASURE
        values = _run(self._client.get([((ROOT, kind), key_id) for kind in kinds]))
        key, erasure = (
            None if value is None else UnverifiedEntry(kind, key_id, value)
            for kind, value in zip(kinds, values, strict=True)
        )
        return key, erasure

    def items(self, kind: str, label: str | None = None) -> list[UnverifiedEntry]:
        """Return every entry of a kind, or every one that claims a tenant's label."""
        where = None if label is None else {"tenant": label}
        found = _run(self._client.items((ROOT, kind), where, nested=False))
        return [UnverifiedEntry(kind, item.key, item.value) for item in found]

    def put(self, item: UnverifiedEntry) -> None:
        _run(self._client.put({((ROOT, item.kind), item.key_id): item.value}))

    def delete_key(self, key_id: str) -> None:
        """Delete a key, and see that it is gone: some stores only log a deletion that fails."""
        _run(self._client.delete([((ROOT, KEY), key_id)]))
        if self.key_and_erasure(key_id)[0] is not None:
            raise ConfigError(
                "The key store still has a key that was just deleted",
                "Check that this process may delete its items, and run this again.",
            )

    def writing_id(self, label: str) -> str | None:
        """Return the id of a tenant's writing key. It is only a hint: a key says whose it is."""
        (value,) = _run(self._client.get([((ROOT, _WRITING), label)]))
        key_id = UnverifiedEntry(_WRITING, label, value).claimed("key")
        return key_id if key_id.isalnum() and is_utf8(key_id) else None

    def set_writing_id(self, label: str, key_id: str | None) -> None:
        name = (ROOT, _WRITING), label
        if key_id is None:
            _run(self._client.delete([name]))
        else:
            _run(self._client.put({name: {"key": key_id}}))


def _run(steps: Steps[T]) -> T:
    before_slow_call()
    return run(steps)
