"""Where tenants' keys lie in a `BaseStore`.

A `BaseStore` has no compare-and-set. So each key has an item of its own, and workers that race
make one each; and an erasure has an item of its own too, which no late write of the key undoes.
"""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp

from sealpoint.blocking import before_slow_call
from sealpoint.errors import ConfigError
from sealpoint.keys.tenants.wrapping import ERASURE, KEY, Item
from sealpoint.text import describe, is_utf8

_TOP = "sealpoint"
_WRITING = "writing"
NAMESPACES = tuple((_TOP, kind) for kind in (KEY, ERASURE, _WRITING))


class KeyStore:
    def __init__(self, store: BaseStore) -> None:
        if not isinstance(store, BaseStore):
            raise ConfigError(
                f"key_store must be a LangGraph BaseStore, not a {type(store).__name__}",
                "Give an open store: a store's from_conn_string() has to be entered with `with`.",
            )
        # Some stores apply their default even to an item that was put with no TTL.
        if (store.ttl_config or {}).get("default_ttl"):
            raise ConfigError(
                "The key store has a default TTL, and a key that expired would lose its data",
                "Give TenantKeys a store of its own, without a TTL.",
            )
        self._store = store

    def key_and_erasure(self, key_id: str) -> tuple[Item | None, Item | None]:
        kinds = KEY, ERASURE
        found = self._run([GetOp((_TOP, kind), key_id, refresh_ttl=False) for kind in kinds])
        key, erasure = (
            None if item is None else Item(kind, key_id, item.value)
            for kind, item in zip(kinds, found, strict=True)
        )
        return key, erasure

    def items(self, kind: str, label: str | None = None) -> list[Item]:
        """Asks again with a larger limit: pages by offset skip items while others write."""
        where, limit = None if label is None else {"tenant": label}, 1000
        while True:
            (found,) = self._run([SearchOp((_TOP, kind), where, limit, refresh_ttl=False)])
            if len(found) < limit:
                return [
                    Item(kind, item.key, item.value)
                    for item in found
                    if tuple(item.namespace) == (_TOP, kind)
                ]
            limit *= 16

    def put(self, item: Item) -> None:
        self._run([PutOp((_TOP, item.kind), item.key_id, item.value, index=False)])

    def delete_key(self, key_id: str) -> None:
        self._run([PutOp((_TOP, KEY), key_id, None)])

    def writing_id(self, label: str) -> str | None:
        """A hint only: the key itself says whose it is."""
        (found,) = self._run([GetOp((_TOP, _WRITING), label, refresh_ttl=False)])
        key_id = Item(_WRITING, label, found.value).claimed("key") if found else ""
        return key_id if key_id.isalnum() and is_utf8(key_id) else None

    def set_writing_id(self, label: str, key_id: str | None) -> None:
        value = None if key_id is None else {"key": key_id}
        self._run([PutOp((_TOP, _WRITING), label, value, index=False)])

    def _run(self, operations: Sequence[Op]) -> list[Any]:
        before_slow_call()
        try:
            return self._store.batch(operations)
        except Exception as error:
            raise ConfigError(
                f"The key store failed with {describe(error)}",
                "Check that it is open, reachable and set up. An async store serves sync calls "
                "only from outside its event loop.",
            ) from error
