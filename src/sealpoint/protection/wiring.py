"""Making the wrappers that give a saver or a cache one policy."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from sealpoint.codec.events import logger
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.settings import Entry, Settings
from sealpoint.policy.names import name_of
from sealpoint.protection.recent import Covers
from sealpoint.wrappers.cache import ProtectedCache
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import HOSTING, joined_with_own
from sealpoint.wrappers.protected import ProtectedSaver
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.sealed.saver import SealedSaver
from sealpoint.wrappers.store import SealedStore
from sealpoint.wrappers.takeover import Wrapper, holdings_of


class Wiring:
    def __init__(self, settings: Settings, options: SealOptions | None, root: Any = None) -> None:
        """A `root` graph that is sealed already stays so."""
        saver, hosting = getattr(root, "checkpointer", None), getattr(root, HOSTING, None)
        self.settings = settings
        self.options = options or own_options(saver) or getattr(hosting, "options", None)
        self._cache_options = self.options or seal_options(saver)
        self.cache = Covers(self._new_cache)
        self._has_noted_store = False

    def saver(
        self, saver: BaseCheckpointSaver[Any], options: SealOptions | None = None
    ) -> SaverWrapper:
        options = options or self.options or own_options(saver)
        original, serializer = self._taken_over(saver, is_sealed=options is not None)
        if options is None:
            return ProtectedSaver(original, serializer)
        return SealedSaver.using(original, serializer, options)

    def _new_cache(self, cache: BaseCache[Any]) -> ProtectedCache:
        options = self._cache_options or seal_options(cache)
        return ProtectedCache(*self._taken_over(cache, is_sealed=False), options)

    def _taken_over(self, store: Any, *, is_sealed: bool) -> tuple[Any, JsonPlusSerializer]:
        """The application's own saver or cache, and a serializer with its settings and ours."""
        settings = joined_with_own(self.settings, store, is_sealed=is_sealed)
        settings = preferring(settings, self.settings.allowed)
        original = store.original if isinstance(store, Wrapper) else store
        return original, JsonPlusSerializer.from_settings(settings)

    def note_store(self, store: object) -> None:
        """Log once that keys do not reach a long-term store."""
        is_plain = isinstance(store, BaseStore) and not isinstance(store, SealedStore)
        if self.options and is_plain and not self._has_noted_store:
            self._has_noted_store = True
            logger.warning(
                "The graph's long-term store, %s, is not sealed: whoever holds its database can "
                "read and change its items. Wrap it in sealpoint.SealedStore(store, keys).",
                type(store).__name__,
            )


def preferring(settings: Settings, entries: Iterable[Entry]) -> Settings:
    """Without the classes that have the name of one of these, and are not among them."""
    classes = {entry for entry in entries if isinstance(entry, type)}
    names = set(map(name_of, classes))
    others = (entry for entry in settings.allowed - classes if isinstance(entry, type))
    return replace(settings, allowed=settings.allowed - {c for c in others if name_of(c) in names})


def own_options(store: object) -> SealOptions | None:
    return store.options if isinstance(store, SealedSaver | ProtectedCache) else None


def seal_options(store: object) -> SealOptions | None:
    """Also those of the seals inside an application's wrapper, if all that it holds is sealed."""
    held = holdings_of(store.original if isinstance(store, ProtectedSaver) else store)
    found = [own_options(wrapper) for wrapper in held.wrappers]
    return found[0] if found and all(found) and not held.leaves else None
