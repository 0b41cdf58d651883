"""Making the wrappers that give savers and caches a graph's settings.

A worker loads only the wrappers that it uses, so each is imported where it is made.
"""

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from sealpoint.codec.events import logger
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.settings import Entry, Settings
from sealpoint.errors import ConfigError
from sealpoint.policy.names import name_of
from sealpoint.protection.recent import WrapperCache
from sealpoint.wrappers.options import Protection, SealOptions
from sealpoint.wrappers.policy import joined_with_own, protection_of
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.takeover import Wrapper

if TYPE_CHECKING:
    from sealpoint.wrappers.cache import ProtectedCache


class Wiring:
    """The settings of one call of `protect`, and the wrappers that enforce them."""

    def __init__(self, settings: Settings, options: SealOptions | None, root: Any = None) -> None:
        """`root` is the graph or saver that is being protected. If it is sealed, it stays so."""
        earlier = _seal_of(root)
        saver = getattr(root, "checkpointer", root)
        # A seal that is inside the application's own wrapper stays there.
        is_inside = isinstance(saver, BaseCheckpointSaver) and own_seal(saver) is None
        self.settings = settings
        self.options = _on_top_of(options, earlier) if options else None if is_inside else earlier
        self._cache_options = self.options or earlier
        self.cache = WrapperCache(self._new_cache)
        self._has_warned_of_store = False

    @property
    def protection(self) -> Protection:
        return Protection(self.settings, self.options)

    def saver(
        self, saver: BaseCheckpointSaver[Any], options: SealOptions | None = None
    ) -> SaverWrapper:
        options = options or self.options or own_seal(saver)
        settings = self._settings_with_own(saver, is_sealed=options is not None)
        return wrapper_for(saver, Protection(settings, options))

    def _new_cache(self, cache: BaseCache[Any]) -> "ProtectedCache":
        from sealpoint.wrappers.cache import ProtectedCache

        settings = self._settings_with_own(cache, is_sealed=False)
        serializer = JsonPlusSerializer.from_settings(settings)
        return ProtectedCache(_original(cache), serializer, self._cache_options or _seal_of(cache))

    def _settings_with_own(self, store: object, *, is_sealed: bool) -> Settings:
        settings = joined_with_own(self.settings, store, is_sealed=is_sealed)
        return preferring(settings, self.settings.allowed)

    def warn_of_plain_store(self, store: object) -> None:
        """Log once that the keys do not reach a long-term store."""
        if self.options is None or self._has_warned_of_store:
            return
        if isinstance(store, BaseStore) and not is_sealed_store(store):
            self._has_warned_of_store = True
            logger.warning(
                "The graph's long-term store, %s, is not sealed: whoever holds its database can "
                "read and change its items. Wrap it in sealpoint.SealedStore(store, keys).",
                type(store).__name__,
            )


def wrapper_for(saver: BaseCheckpointSaver[Any], protection: Protection) -> SaverWrapper:
    """Return a saver under just these settings, in place of any that it has."""
    serializer = JsonPlusSerializer.from_settings(protection.allowlist)
    if protection.seal is None:
        from sealpoint.wrappers.protected import ProtectedSaver

        return ProtectedSaver(_original(saver), serializer)
    from sealpoint.wrappers.sealed.saver import SealedSaver

    return SealedSaver.using(_original(saver), serializer, protection.seal, protection.is_protected)


def preferring(settings: Settings, entries: Iterable[Entry]) -> Settings:
    """Return the settings without any other class that has the name of one of `entries`."""
    classes = {entry for entry in entries if isinstance(entry, type)}
    names = set(map(name_of, classes))
    others = (entry for entry in settings.allowed - classes if isinstance(entry, type))
    return replace(settings, allowed=settings.allowed - {c for c in others if name_of(c) in names})


def own_seal(store: object) -> SealOptions | None:
    """Return the options of a sealed saver or cache. A wrapper around one has none."""
    return store.protection.seal if isinstance(store, Wrapper) else None


def is_sealed_store(store: object) -> bool:
    """Tell a `SealedStore` without importing it: none exists before its module is loaded."""
    module = sys.modules.get("sealpoint.wrappers.store")
    return isinstance(store, getattr(module, "SealedStore", ()))


def _seal_of(protected: object) -> SealOptions | None:
    protection = protection_of(protected)
    return protection.seal if protection else None


def _original(store: Any) -> Any:
    return store.original if isinstance(store, Wrapper) else store


def _on_top_of(given: SealOptions, earlier: SealOptions | None) -> SealOptions:
    """Return the options for a saver that is sealed anew, so that it loses nothing by omission."""
    if earlier is None:
        return given
    from sealpoint.keys.provider import tenant_finder

    if tenant_finder(earlier.keys) and not tenant_finder(given.keys):
        raise ConfigError(
            "The saver is sealed with keys for each tenant, and these keys have no tenants",
            "Leave out keys=, or pass the TenantKeys.",
        )
    return replace(given, witness=earlier.witness) if given.witness is None else given
