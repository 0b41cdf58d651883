"""The options of sealing, checked once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.errors import ConfigError
from sealpoint.keys.provider import KeyProvider, checked_provider

_SWITCHES = ("accept_unsealed", "compress", "compact", "trust_sealed", "seal_writes")


@dataclass(frozen=True)
class SealOptions:
    keys: KeyProvider
    accept_unsealed: bool = False
    searchable: frozenset[str] = frozenset()
    compress: bool = False
    compact: bool = False
    trust_sealed: bool = False
    seal_writes: bool = True
    witness: BaseStore | None = None

    @property
    def reads_unsealed(self) -> bool:
        """A worker that writes plain rows has to read them."""
        return self.accept_unsealed or not self.seal_writes


def parse_seal_options(keys: object, **given: Any) -> SealOptions | None:
    """None without keys, which each of the other options needs."""
    given["searchable"] = parse_searchable(given.get("searchable", ()))
    # A string from the environment, such as "false", would count as true.
    if wrong := [name for name in _SWITCHES if type(given.get(name, True)) is not bool]:
        raise ConfigError(f"{' and '.join(wrong)} must be True or False")
    if not isinstance(given.get("witness"), BaseStore | None):
        raise ConfigError(
            f"witness must be a LangGraph BaseStore, not a {type(given['witness']).__name__}",
            "A store's from_conn_string() has to be entered with `with`.",
        )
    if keys is not None:
        return SealOptions(checked_provider(keys), **given)
    if used := [name for name, value in given.items() if value != getattr(SealOptions, name)]:
        raise ConfigError(
            f"{' and '.join(used)} can be set only for sealed records",
            "Pass keys=sealpoint.Keyring.from_env() too.",
        )
    return None


def parse_searchable(keys: object) -> frozenset[str]:
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [None]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError("searchable takes a list of metadata keys", 'Write searchable=["key"].')
    return frozenset(map(str, names))
