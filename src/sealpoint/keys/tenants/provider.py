"""The key provider that gives each tenant keys of its own, and can erase them."""

import logging
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.blocking import before_slow_call
from sealpoint.errors import (
    ConfigError,
    TamperError,
    TenantError,
    UnavailableError,
    UnknownKeyError,
)
from sealpoint.keys.budget import Budget
from sealpoint.keys.keyring import Key, looks_like_tenant_key
from sealpoint.keys.provider import (
    KeyProvider,
    checked_provider,
    checked_tenant,
    listed_keys,
    tenant_finder,
)
from sealpoint.keys.tenants.cache import ExpiringCache
from sealpoint.keys.tenants.keystore import KeyStore
from sealpoint.keys.tenants.wrapping import (
    ERASURE,
    KEY,
    UnverifiedEntry,
    label_of,
    unwrap,
    unwrap_key,
    wrap,
    wrap_key,
)
from sealpoint.text import is_utf8

FRESH_SECONDS = 30.0
"""A key is used for this long before the key store is asked again."""
KEPT_SECONDS = 45.0
"""With the wait for the next sweep, this is within the minute that erasure promises."""
CAPACITY = 16_384

_log = logging.getLogger("sealpoint")


class _NotInConfig(TenantError, LookupError):
    """A mistake in a call. In a config that was made up from stored metadata, it means none."""


class TenantKeys:
    """Random keys for each tenant, wrapped by `root` and kept in `key_store`.

    `tenant_of(config)` gives the tenant that a call names, or None.

    A worker uses a key for 30 seconds before it asks the key store again, and remembers at most
    16,384 keys. After 200 lookups that find nothing, it slows to 100 a second. Workers that race on
    a new tenant make a key each, and both stay valid. The key store may be sync or async.
    """

    def __init__(
        self, root: KeyProvider, key_store: BaseStore, tenant_of: Callable[[Any], str | None]
    ) -> None:
        self.root = checked_provider(root)
        if tenant_finder(self.root):
            raise ConfigError("The root of TenantKeys cannot have tenants", "Give a KeyFile.")
        if not callable(tenant_of):
            raise ConfigError(
                f"tenant_of must be a function, not a {type(tenant_of).__name__}",
                'Write lambda config: config["configurable"].get("tenant").',
            )
        self._tenant_of = tenant_of
        self.key_store = key_store
        self._store = KeyStore(key_store)
        self._by_id: ExpiringCache[Key] = ExpiringCache(CAPACITY, FRESH_SECONDS, KEPT_SECONDS)
        self._by_tenant: ExpiringCache[Key] = ExpiringCache(CAPACITY, FRESH_SECONDS, KEPT_SECONDS)
        # Separate from the keys, so that made-up ids cannot push those out. A key is stored before
        # it seals anything, so remembering that an id is unknown never hides a new one.
        self._refusals: ExpiringCache[tuple[str, str, str, bool]] = ExpiringCache(4096, 2.0, 2.0)
        self._erased_labels: ExpiringCache[str] = ExpiringCache(4096, FRESH_SECONDS, KEPT_SECONDS)
        self._alive: weakref.WeakValueDictionary[str, Key] = weakref.WeakValueDictionary()
        self._misses = Budget(burst=200, per_second=100)
        self._erased_at = float("-inf")
        self._last_outage = float("-inf"), "", ""
        """When a call last gave up on the key store, and its error's problem and fix."""
        self._lock = threading.Lock()  # Never held while the key store works.
        self._tenant_locks = [threading.Lock() for _ in range(64)]

    def tenant_of(self, config: Any) -> str | None:
        """Return the tenant that the application's function finds in a config."""
        try:
            tenant = self._tenant_of(config)
        except KeyError as error:
            raise _NotInConfig(
                "tenant_of raised a KeyError",
                "Have it return None for a config that names no tenant: use .get().",
            ) from error
        return None if tenant is None else checked_tenant(tenant)

    def writing_key(self, tenant: str | None = None) -> Key:
        """Return the key that seals this tenant's records. A tenant that has none gets one."""
        if tenant is None:
            raise TenantError(
                "New data names no tenant, so there is no key to seal it with",
                "Put the tenant in the call's config, where tenant_of looks for it.",
            )
        if key := self._by_tenant.get(tenant):
            return key
        before_slow_call()
        tenant, waiting_since = checked_tenant(tenant), time.monotonic()
        with self._tenant_locks[hash(tenant) % len(self._tenant_locks)]:
            if key := self._by_tenant.get(tenant):
                return key
            # Otherwise each waiting call would sit out the retries again, one after another.
            failed_at, problem, fix = self._last_outage
            if failed_at > waiting_since:
                raise UnavailableError(problem, fix)
            asked_at = time.monotonic()
            try:
                key = self._stored_writing_key(tenant) or self._new_key(tenant)
            except UnavailableError as error:
                self._last_outage = time.monotonic(), error.problem, error.fix
                raise
            return self._remember(key, asked_at, writes_for=tenant)

    def is_gone(self, tenant: str) -> bool:
        """Return whether the tenant was erased, and has not come back."""
        if self._by_tenant.get(tenant):
            return False
        asked_at = time.monotonic()
        if key := self._stored_writing_key(tenant):
            self._remember(key, asked_at, writes_for=tenant)
            return False
        return any(map(self._is_proof, self._items_of(tenant, ERASURE)))

    def key(self, key_id: str) -> Key:
        """Return a tenant's key, or one of the root's, which sealed data from before tenants."""
        if key := self._by_id.get(key_id):
            return key
        if not looks_like_tenant_key(key_id):
            return self.root.key(key_id)
        if refusal := self._refusals.get(key_id):
            raise UnknownKeyError(*refusal)
        before_slow_call()
        # To wait, and not to refuse: this id may be one that another worker has just made.
        if delay := self._misses.delay():
            time.sleep(delay)
        asked_at = time.monotonic()
        try:
            return self._remember(self._fetch(key_id) or self._marked_root_key(key_id), asked_at)
        except UnknownKeyError as error:
            self._by_id.drop(key_id)
            self._refusals.put(key_id, (error.problem, error.fix, key_id, error.erased), asked_at)
            if not error.erased:
                with self._lock:
                    self._misses.spend()
            raise

    def keys_of(self, tenant: str | None = None) -> Sequence[Key]:
        """Return the root's keys and this tenant's. It makes none, and always asks the store."""
        keys = list(listed_keys(self.root) or [self.root.writing_key()])
        for item in [] if tenant is None else self._items_of(tenant, KEY):
            with suppress(UnknownKeyError):
                if (key := self.key(item.key_id)).tenant == tenant:
                    keys.append(key)
        return keys

    def erased_key_belonged_to(self, key_id: str, tenant: str) -> bool:
        """Return whether there is an authentic proof that this tenant's key was erased."""
        if (label := self._erased_labels.get(key_id)) is None:
            asked_at = time.monotonic()
            _, erasure = self._store.key_and_erasure(key_id)
            if erasure is None or not self._is_proof(erasure):
                return False
            label = erasure.claimed("tenant")  # The proof authenticates it.
            self._erased_labels.put(key_id, label, asked_at)
        return is_utf8(tenant) and label == label_of(tenant)

    def erase(self, tenant: str) -> list[str]:
        """Destroy the tenant's keys, for good. Returns the ids of all that it has ever lost."""
        tenant = checked_tenant(tenant)
        label, unopened = label_of(tenant), []
        for item in self._keys_to_erase(tenant):
            try:
                unwrap(self.root, item)  # The store must not get another's key to pass as erased.
            except UnknownKeyError as error:
                unopened.append(error)
                continue
            self._store.put(wrap(self.root.writing_key(), ERASURE, item.key_id, label, b""))
            self._store.delete_key(item.key_id)
            self._forget(item.key_id, tenant)
        if unopened:
            raise ConfigError(
                f"The erasure is not complete. {unopened[0].problem}",
                "Run it again with the current key file, or delete that entry by hand.",
            )
        self._store.set_writing_id(label, None)
        erased = [item.key_id for item in self._items_of(tenant, ERASURE) if self._is_proof(item)]
        for key_id in erased:  # Another process may have erased them first.
            self._forget(key_id, tenant)
        return sorted(erased)

    def _keys_to_erase(self, tenant: str) -> list[UnverifiedEntry]:
        """Return the tenant's keys. The one in use is fetched by name, whatever a listing says."""
        label = label_of(tenant)
        found = {item.key_id: item for item in self._items_of(tenant, KEY)}
        if (key_id := self._store.writing_id(label)) and key_id not in found:
            item, _ = self._store.key_and_erasure(key_id)
            if item and item.claimed("tenant") == label:
                found[key_id] = item
        return list(found.values())

    def rewrap(self) -> int:
        """Wrap each entry of the key store under the root's writing key, and count those moved.

        An erased key that was put back is deleted. Raises `UnknownKeyError`, when it has done the
        rest, if an entry cannot be opened.
        """
        root, moved, unopened = self.root.writing_key(), 0, []
        items = list(self._all_items())
        erased = {item.key_id for item in items if item.kind == ERASURE}
        for item in items:
            try:
                if item.claimed("root") != root.id:
                    moved += self._rewrap_item(item, root)
                elif item.key_id in erased:
                    self._delete_if_erased(item)
            except UnknownKeyError as error:
                unopened.append(error)
        if unopened:
            raise unopened[0]
        return moved

    def _rewrap_item(self, item: UnverifiedEntry, root: Key) -> bool:
        if self._delete_if_erased(item):
            return False
        plain = unwrap(self.root, item)
        self._store.put(wrap(root, item.kind, item.key_id, item.claimed("tenant"), plain))
        # A store has no compare-and-set, so an erasure may have come just before that write.
        if not self._delete_if_erased(item):
            return True
        _log.warning(
            "The key %s was erased while it was being rewrapped. It is deleted, but the key "
            "store's logs may hold it under the new root key. Rotate the root once more.",
            item.key_id,
        )
        return False

    def _delete_if_erased(self, item: UnverifiedEntry) -> bool:
        """Delete a key that has a proof of erasure. Raise if it has one that cannot be opened."""
        erasure = self._store.key_and_erasure(item.key_id)[1] if item.kind == KEY else None
        if erasure is None:
            return False
        unwrap(self.root, erasure)
        self._store.delete_key(item.key_id)
        return True

    def root_keys_in_use(self) -> Counter[str]:
        """Count the entries of the key store that name each root key, authentic or not."""
        return Counter(self.root_keys_of().values())

    def root_keys_of(self, key_ids: Iterable[str] = ()) -> dict[tuple[str, str], str]:
        """Return the root key that each entry names, by the entry's kind and key id.

        The entries for `key_ids` are fetched by name if the store's listing leaves them out.
        """
        items = list(self._all_items())
        for key_id in set(key_ids).difference(item.key_id for item in items):
            items += filter(None, self._store.key_and_erasure(key_id))
        return {(item.kind, item.key_id): item.claimed("root") for item in items}

    def _all_items(self) -> Iterator[UnverifiedEntry]:
        for kind in KEY, ERASURE:
            yield from self._store.items(kind)

    def _items_of(self, tenant: str, kind: str) -> list[UnverifiedEntry]:
        label = label_of(tenant)
        return [item for item in self._store.items(kind, label) if item.claimed("tenant") == label]

    def _fetch(self, key_id: str) -> Key | None:
        key, erasure = self._store.key_and_erasure(key_id)
        if self._is_proof(erasure):
            raise UnknownKeyError(
                f"A record needs the key {key_id}, which was erased with its tenant",
                "The record is unreadable for good. Delete it, or use a new thread.",
                key_id,
                erased=True,
            )
        return key and unwrap_key(self.root, key)

    def _is_proof(self, erasure: UnverifiedEntry | None) -> bool:
        with suppress(UnknownKeyError):
            return erasure is not None and unwrap(self.root, erasure) == b""
        return False

    def _marked_root_key(self, key_id: str) -> Key:
        with suppress(UnknownKeyError):
            return self.root.key(key_id)
        raise UnknownKeyError(
            f"A record needs the key {key_id}, which is not in the key store",
            "Check that this is the right key store, and that no restore took it back in time. "
            "If no such key was ever made, the record was forged.",
            key_id,
        )

    def _stored_writing_key(self, tenant: str) -> Key | None:
        if not (key_id := self._store.writing_id(label_of(tenant))):
            return None
        try:
            key = self._fetch(key_id)
        except UnknownKeyError as error:
            if error.erased:
                return None
            raise  # A worker with the wrong root must not give the tenant a key that others lack.
        if key is None:
            _log.warning("A tenant's key is missing from the key store, so it gets a new one.")
        elif key.tenant != tenant:
            raise TamperError(
                f"The key store offers the key {key.id} for a tenant that it does not belong to",
                "Treat the key store as compromised.",
            )
        return key

    def _new_key(self, tenant: str) -> Key:
        key, label = Key.generate(tenant), label_of(tenant)
        while self._store.key_and_erasure(key.id) != (None, None):  # An id has only 48 free bits.
            key = Key.generate(tenant)
        self._store.put(wrap_key(self.root.writing_key(), key, label))
        self._store.set_writing_id(label, key.id)
        return key

    def _remember(self, key: Key, asked_at: float, writes_for: str | None = None) -> Key:
        with self._lock:
            # What wrappers derive from a key lives as long as the object, so it stays the same.
            key = self._alive.setdefault(key.id, key)
            if asked_at > self._erased_at:
                self._by_id.put(key.id, key, asked_at)
                if writes_for is not None:
                    self._by_tenant.put(writes_for, key, asked_at)
        return key

    def _forget(self, key_id: str, tenant: str) -> None:
        with self._lock:
            self._erased_at = time.monotonic()
            self._by_id.drop(key_id)
            self._by_tenant.drop(tenant)
            self._refusals.drop(key_id)
