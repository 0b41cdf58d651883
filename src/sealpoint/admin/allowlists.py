"""The allowlist that `scan` and `show` compare stored names with."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.admin.application import Application, graph_of
from sealpoint.codec.settings import Settings, parse_entries
from sealpoint.codec.survey import Surveyor
from sealpoint.errors import ConfigError
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.names import TypeName, TypeSpec, parse_name
from sealpoint.wrappers.policy import enforced_settings


def allowlist_for(
    store: object, graph: object, allow: Iterable[TypeSpec], limits: Limits
) -> Settings:
    """Return what loads of the store and of `graph` enforce, with `allow` besides.

    `graph` is a graph, a protected saver, a list of those, or None.
    """
    given = Settings(
        allowed=parse_entries(allow, "allow"), limits=Application.of(store).limits(limits)
    )
    enforced = [_enforced_by(source) for source in sources_of(store, graph)]
    trusts = bool(enforced) and all(each.trusts for each in enforced)
    return replace(reduce(Settings.including, enforced, given), trusts=trusts)


def sources_of(store: object, graph: object) -> list[object]:
    """Return the graphs and savers whose loads a command is to go by."""
    sources = list(graph) if isinstance(graph, list | tuple) else [graph] * (graph is not None)
    return [*sources, store] if has_allowlist(store) else sources


def has_allowlist(store: object) -> bool:
    """Say whether a store brings an allowlist: it is a graph, or a saver that `protect` made."""
    if graph_of(store) is not None:
        return True
    protection = Application.of(store).protection
    return protection is not None and protection.is_protected


def beyond_own(store: object, graph: object, allow: Iterable[TypeSpec]) -> set[TypeName]:
    """Return the names that `graph` and `allow` add to the allowlist that a store brings."""
    if not has_allowlist(store):
        return set()
    own = allowlist_for(store, None, (), DEFAULT_LIMITS).allowed
    widened = allowlist_for(store, graph, allow, DEFAULT_LIMITS).allowed
    status_of = Surveyor(Settings(allowed=own)).status
    return {name for name in map(parse_name, widened - own) if status_of(name) == "blocked"}


def _enforced_by(source: object) -> Settings:
    if not isinstance(source, BaseCheckpointSaver):
        return enforced_settings(graph_of(source) or source)
    application = Application.of(source)
    if application.protection is None or not application.protection.is_protected:
        raise ConfigError(
            f"This {type(source).__name__} is not protected, so it has no allowlist",
            "Name the graph, or a saver from protect_saver(saver, graphs).",
        )
    trusts = bool(application.seal and application.seal.trust_sealed)
    return replace(application.protection.allowlist, trusts=trusts)
