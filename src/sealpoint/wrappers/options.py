"""All that a protected saver or cache enforces, as one object that can be compared."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from langgraph.store.base import BaseStore

from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError
from sealpoint.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from sealpoint.keys.provider import KeyProvider

_SWITCHES = ("accept_unsealed", "compress", "compact", "trust_sealed", "seal_writes")


@dataclass(frozen=True)
class SealOptions:
    """The arguments of `protect` that need keys."""

    keys: "KeyProvider"
    accept_unsealed: bool = False
    searchable: frozenset[str] = frozenset()
    compress: bool = False
    compact: bool = False
    trust_sealed: bool = False
    seal_writes: bool = True
    witness: BaseStore | None = None

    @property
    def reads_unsealed(self) -> bool:
        """Whether rows without a seal load. A worker that writes such rows has to read them."""
        return self.accept_unsealed or not self.seal_writes


@dataclass(frozen=True)
class Protection:
    """The settings of an allowlist, and those of a seal if there is one."""

    allowlist: Settings
    seal: SealOptions | None = None
    is_protected: bool = True
    """False for a `SealedSaver` on its own, whose allowlist no graph has declared."""

    def weaknesses(self, required: "Protection") -> list[str]:
        """Return each way in which this is less strict than `required`, to follow "it".

        The classes on the two lists are not compared: a parent's or a host's saver lists those of
        all its graphs. Nor are `searchable`, `compress` and `compact`, which let nothing in.
        """
        found = _allowlist_weaknesses(self.allowlist, required.allowlist)
        if required.is_protected and not self.is_protected:
            found.append("is not protected")
        if required.seal is None:
            return found
        if self.seal is None:
            return [*found, "is not sealed"]
        return found + _seal_weaknesses(self.seal, required.seal)


def _allowlist_weaknesses(own: Settings, required: Settings) -> list[str]:
    found = []
    if own.reports and not required.builds_everything:
        found.append('has mode="report"')
    if (
        own.on_blocked == "data"
        and required.on_blocked == "raise"
        and not required.builds_everything
    ):
        found.append('has on_blocked="data"')
    for name in (field.name for field in fields(Limits)):
        # A limit that was left at its default is for the parent or the host to set.
        limit = getattr(required.limits, name)
        if limit != getattr(DEFAULT_LIMITS, name) and getattr(own.limits, name) > limit:
            found.append(f"has a higher Limits.{name}")
    return found


def _seal_weaknesses(own: SealOptions, required: SealOptions) -> list[str]:
    from sealpoint.keys.comparing import key_weaknesses

    found = key_weaknesses(own.keys, required.keys)
    if required.witness is not None and own.witness is not required.witness:
        found.append("has no witness" if own.witness is None else "has another witness object")
    if own.accept_unsealed and not required.reads_unsealed:
        found.append("has accept_unsealed=True")
    if required.seal_writes and not own.seal_writes:
        found.append("has seal_writes=False")
    if own.trust_sealed and not required.trust_sealed:
        found.append("has trust_sealed=True")
    return found


def parse_seal_options(keys: object, **given: Any) -> SealOptions | None:
    """Check the options of sealing. Return None without keys, which each of the others needs."""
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
        from sealpoint.keys.provider import checked_provider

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
