"""A node cache under the allowlist and, with keys, the seal."""

import copy
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.cache.base import BaseCache, FullKey, Namespace

from sealpoint.backends.opaque import OpaqueSerde
from sealpoint.codec import tags
from sealpoint.codec.events import logger
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import SealpointError, TamperError, UnknownKeyError
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import KeyProvider, is_gone, tenant_finder
from sealpoint.seal import locations
from sealpoint.seal.checkpoints import Opener
from sealpoint.seal.headers import CacheHeader
from sealpoint.seal.record import Record, Sealer, digest
from sealpoint.seal.rows import Encoded
from sealpoint.steps import Call, Steps, WithKeys, arun, run
from sealpoint.wrappers import evidence
from sealpoint.wrappers.allowlisting import AllowlistingSerde
from sealpoint.wrappers.options import Protection, SealOptions
from sealpoint.wrappers.policy import cipher_of, decrypted
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.serializers import Serializers
from sealpoint.wrappers.takeover import Takeover, Wrapper, holdings_of

_Entries = Mapping[FullKey, tuple[Any, int | None]]


class _Serde(OpaqueSerde):
    """Reads nothing, since a cache may swallow errors. Writes a value that comes unsealed."""

    def __init__(self, own: Any, serializer: JsonPlusSerializer) -> None:
        super().__init__(partial(decrypted, cipher_of(own)))
        self._plain = AllowlistingSerde(serializer, cipher_of(own))

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return obj if type(obj) is Encoded else self._plain.dumps_typed(obj)


class ProtectedCache(BaseCache[Any], Wrapper):
    def __init__(
        self, cache: BaseCache[Any], serializer: JsonPlusSerializer, options: SealOptions | None
    ) -> None:
        self.original, self.serde = cache, serializer
        if options:
            from sealpoint.wrappers.sealed.serde import SealedSerde

            self.serde = SealedSerde(serializer, options, None)
        self.protection = Protection(serializer.settings, options)
        self._options, self._limits = options, serializer.settings.limits
        trust_sealed = bool(options and options.trust_sealed and options.seal_writes)
        self._serializers = Serializers(serializer, trust_sealed=trust_sealed, is_protected=True)
        self._takeover = Takeover(cache, lambda own: _Serde(own, serializer))
        leaves = holdings_of(cache, through_wrappers=True).leaves
        self._unproven = [c for c in leaves if not type(c).__module__.startswith("langgraph.")]
        self._tenant_of = tenant_finder(options.keys) if options else None
        self._tenant: str | None = None

    def for_run(self, config: RunnableConfig) -> Self:
        """Return a cache that knows a run's tenant, since a cache's own calls have no config."""
        if self._tenant_of is None:
            return self
        bound = copy.copy(self)
        bound._tenant = self._tenant_of(config)
        return bound

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return run(self._get(keys))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return await arun(self._get(keys))

    def set(self, pairs: _Entries) -> None:
        run(self._set(pairs))

    async def aset(self, pairs: _Entries) -> None:
        await arun(self._set(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._takeover.view.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._takeover.view.aclear(namespaces)

    def _is_usable(self) -> Steps[bool]:
        """Check the cache, and tell whether this run has a key. One without a tenant has none."""
        self._takeover.check()
        for leaf in list(self._unproven):
            probe: _Entries = {((evidence.PROBE,), evidence.PROBE): ([0], 1)}
            if not (yield from evidence.uses_serializer(leaf, partial(_set_on, probe))):
                raise evidence.unguarded(leaf, is_sealed=self._options is not None)
            with suppress(ValueError):
                self._unproven.remove(leaf)
        return self._tenant_of is None or self._tenant is not None

    def _stored_key(self, key: FullKey) -> FullKey:
        if self._tenant is None:
            return key
        tenant = digest(self._tenant.encode("utf-8", "surrogatepass"))[:16].hex()
        return key[0], f"{key[1]}-{tenant}"

    def _get(self, keys: Sequence[FullKey]) -> Steps[dict[FullKey, Any]]:
        if not keys or not (yield from self._is_usable()):
            return {}
        asked = {self._stored_key(key): key for key in keys}
        try:
            found = yield Call(self._takeover.view, "get", list(asked))
            values = {}
            for stored in filter(found.__contains__, asked):
                if (content := (yield WithKeys(self._open, stored, found[stored]))) is not None:
                    values[asked[stored]] = self._serializers.decode(content)
        except SealpointError as error:
            error.problem += ", in the node cache"
            if isinstance(error, TamperError):
                error.fix = (
                    "If the entry is from before sealing, call graph.clear_cache(). Otherwise "
                    "treat the cache as compromised."
                )
            log_refusal(error)
            raise
        return values

    def _open(self, key: FullKey, unverified: Any) -> Record[CacheHeader] | Encoded | None:
        """Return an entry that may be decoded, or None for a miss."""
        if type(unverified) is not Encoded:
            raise evidence.unguarded(self.original, is_sealed=self._options is not None)
        if self._options is None:
            if unverified.tag == tags.SEALED:
                raise tags.unreadable(unverified.tag)
            return unverified
        opener = Opener(Sealer(self._options.keys, self._limits), self._options.reads_unsealed)
        try:
            record = opener.record(locations.of_cache_entry(*key), unverified, CacheHeader)
        except UnknownKeyError as error:
            # `rotate` does not reach caches, and a miss only makes the node run again.
            if not error.erased and self._serializers.listed.registry.first_time(error.key_id):
                logger.warning("Ignoring cache entries under the unknown key %s.", error.key_id)
            return None
        if record is None:
            return unverified
        expires = record.header.expires
        return record if expires is None or time.time() < expires else None

    def _set(self, pairs: _Entries) -> Steps[None]:
        if not (yield from self._is_usable()):
            return
        entries, options = {self._stored_key(k): pair for k, pair in pairs.items()}, self._options
        if options and options.seal_writes:
            if (key := (yield WithKeys(self._writing_key, options.keys))) is None:
                return
            sealer = Sealer(options.keys, self._limits)
            for name, (value, ttl) in entries.items():
                # Sealed, so that the store cannot keep an entry alive.
                expires = None if ttl is None else time.time() + ttl
                header = CacheHeader(expires=expires, trusted=self._serializers.trusts)
                location, body = locations.of_cache_entry(*name), self._serializers.encode(value)
                entries[name] = (
                    sealer.seal(key, location, header, body, compress=options.compress),
                    ttl,
                )
        yield Call(self._takeover.view, "set", entries)
        self._serializers.writing.warn_of_unlisted()

    def _writing_key(self, keys: KeyProvider) -> Key | None:
        """Return the tenant's key, or None after its erasure, which a run must not undo."""
        return None if is_gone(keys, self._tenant) else keys.writing_key(self._tenant)


def _set_on(entries: _Entries, cache: Any) -> Call:
    return Call(cache, "set", entries)
