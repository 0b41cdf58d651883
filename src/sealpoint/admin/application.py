"""Taking a command's settings from the protected graph or saver that is named as its store."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from sealpoint.errors import ConfigError
from sealpoint.keys.comparing import key_weaknesses
from sealpoint.keys.provider import KeyProvider, checked_provider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.text import printable
from sealpoint.wrappers.options import Protection, SealOptions
from sealpoint.wrappers.policy import protection_of
from sealpoint.wrappers.store import SealedStore


class CommandSettings(NamedTuple):
    keys: KeyProvider | None
    witness: BaseStore | None
    limits: Limits


@dataclass(frozen=True)
class Application:
    """What the application has set for a store. A path, a URL or a plain saver has set nothing.

    Each method joins one setting with the option that a command was given, and raises
    `ConfigError` if the option contradicts it.
    """

    protection: Protection | None = None

    @classmethod
    def of(cls, store: object) -> "Application":
        return cls(protection_of(saver_of(store)))

    @property
    def seal(self) -> SealOptions | None:
        return self.protection.seal if self.protection else None

    @property
    def reads_unsealed(self) -> bool:
        """Whether it has keys, and still loads rows that have no seal."""
        return bool(self.seal and self.seal.reads_unsealed)

    @property
    def has_no_keys(self) -> bool:
        """Whether it is protected without keys, so that plain rows are what it writes."""
        return self.protection is not None and self.seal is None

    @property
    def compresses(self) -> bool:
        return bool(self.seal and self.seal.compress)

    def keys(self, given: KeyProvider | None) -> KeyProvider | None:
        if self.seal is None:
            return given
        own, named = self.seal.keys, self.seal.keys if given is None else checked_provider(given)
        if key_weaknesses(named, own) or key_weaknesses(own, named):
            raise ConfigError(
                "The keys that were given are not those of the protected graph or saver",
                "Leave out --keys, or name the store by its file or URL.",
            )
        return own

    def witness(self, given: BaseStore | None) -> BaseStore | None:
        own = self.seal.witness if self.seal else None
        if own is not None and given is not None and given is not own:
            raise ConfigError(
                "The witness that was given is not that of the protected graph or saver",
                "Leave out --witness, or name the store by its file or URL.",
            )
        return given if own is None else own

    def limits(self, given: Limits) -> Limits:
        if self.protection is None:
            return given
        own = self.protection.allowlist.limits
        changed = dict(asdict(given).items() - asdict(DEFAULT_LIMITS).items())
        for name, figure in changed.items():
            if figure > getattr(own, name):
                raise ConfigError(
                    f"The limit {name} is above that of the protected graph or saver "
                    f"({getattr(own, name):,})",
                    "Leave out --limit, or raise it in the application's limits=.",
                )
        return replace(own, **changed)

    def searchable(self, given: Collection[str]) -> frozenset[str]:
        if self.seal is None:
            return frozenset(given)
        if extra := set(given) - self.seal.searchable:
            raise ConfigError(
                f"The protected graph or saver keeps the metadata key '{printable(min(extra))}' "
                "encrypted",
                "Leave out --searchable, or add the key to the application's searchable=.",
            )
        return self.seal.searchable

    def check_reads_sealed(self) -> None:
        """Refuse to seal the rows of an application that could no longer load them."""
        if self.has_no_keys:
            raise ConfigError(
                "The protected graph or saver has no keys, so it could not load sealed rows",
                "Give it keys= and accept_unsealed=True first, or name the store by its file or "
                "URL.",
            )

    def check_reads_plain(self) -> None:
        """Refuse to store plain rows for an application that would take them for planted ones."""
        if self.seal is not None and not self.reads_unsealed:
            raise ConfigError(
                "The protected graph or saver loads only sealed rows",
                "Give it seal_writes=False first, or name the store by its file or URL.",
            )


def settings_of(
    store: object,
    keys: KeyProvider | None = None,
    witness: BaseStore | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> CommandSettings:
    """Return the keys, witness and limits for a command: the store's own, or else these."""
    application = Application.of(store)
    if keys is None and isinstance(store, SealedStore):
        keys = store.keys
    return CommandSettings(
        application.keys(keys), application.witness(witness), application.limits(limits)
    )


def required_keys(keys: KeyProvider | None) -> KeyProvider:
    if keys is None:
        raise ConfigError(
            "No keys were given",
            "Pass --keys FILE, set SEALPOINT_KEYS, or name a graph that has keys as the store.",
        )
    return checked_provider(keys)


def graph_of(store: object) -> "Pregel[Any, Any, Any, Any] | None":
    """Return the compiled graph that `store` is, also behind `with_retry` and its like."""
    while isinstance(store, RunnableBindingBase):
        store = store.bound
    return store if isinstance(store, Pregel) else None


def saver_of(store: Any) -> Any:
    """Return a graph's saver. Any other store is returned as it is."""
    if (graph := graph_of(store)) is None:
        return store
    if not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise ConfigError(
            "The graph has no checkpointer, so it names no store",
            "Name the saver that its host uses, a function that opens the graph with its saver, "
            "or the database's file or URL.",
        )
    return graph.checkpointer
