"""A node cache under the allowlist and, with keys, the seal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace

from sealpoint.codec.events import logger
from sealpoint.errors import SealpointError, TamperError, UnknownKeyError
from sealpoint.savers import backends
from sealpoint.savers.coder import Coder
from sealpoint.savers.opaque import OpaqueSerde, Raw
from sealpoint.savers.sealing import Sealing
from sealpoint.seal import places

_Entries = Mapping[FullKey, tuple[Any, int | None]]


class ProtectedCache(BaseCache[Any]):
    def __init__(self, cache: BaseCache[Any], coder: Coder, sealing: Sealing | None) -> None:
        self.original, self.coder, self.sealing = cache, coder, sealing
        self.serde = coder.serde
        self.inner = backends.with_serializer(cache, OpaqueSerde())

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._loaded(self.inner.get(keys))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._loaded(await self.inner.aget(keys))

    def set(self, pairs: _Entries) -> None:
        self.inner.set(self._encoded(pairs))
        self.coder.serializer.warn_of_unlisted()

    async def aset(self, pairs: _Entries) -> None:
        await self.inner.aset(self._encoded(pairs))
        self.coder.serializer.warn_of_unlisted()

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self.inner.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self.inner.aclear(namespaces)

    def _encoded(self, pairs: _Entries) -> _Entries:
        return {key: (self._encode(key, value, ttl), ttl) for key, (value, ttl) in pairs.items()}

    def _encode(self, key: FullKey, value: Any, ttl: int | None) -> Raw:
        if self.sealing is None:
            return Raw(*self.coder.dumps(value))
        # Sealed, so that the store cannot keep an entry alive.
        facts = {"expires": None if ttl is None else time.time() + ttl}
        return self.sealing.seal_value(places.of_cache_entry(*key), value, facts)

    def _loaded(self, entries: dict[FullKey, Any]) -> dict[FullKey, Any]:
        values = {}
        for key, raw in entries.items():
            try:
                if self.sealing is None:
                    values[key] = self.coder.loads(raw.tag, raw.data)
                    continue
                piece = self.sealing.open(places.of_cache_entry(*key), raw)
                expires = (piece.facts or {}).get("expires")
                if expires is None or time.time() < expires:
                    values[key] = self.sealing.load(piece)
            except UnknownKeyError as error:
                # `rotate` does not reach caches, and a miss only makes the node run again.
                if self.coder.serializer.registry.first_time(error.key_id):
                    logger.warning("Ignoring cache entries under the unknown key %s.", error.key_id)
            except SealpointError as error:
                error.problem += ", in the node cache"
                if isinstance(error, TamperError):
                    error.fix = (
                        "If the entry is from before sealing, call "
                        "graph.clear_cache(). Otherwise treat the cache as compromised."
                    )
                raise
        return values
