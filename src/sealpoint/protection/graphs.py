"""`protect`: wires the allowlist and the seal into a copy of a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from sealpoint.codec import settings as parse
from sealpoint.codec.events import logger
from sealpoint.codec.kinds.base import Upgrade
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.serializer import NOTHING
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.allowed import import_classes
from sealpoint.policy.derive import AnyGraph, Derivation, derive
from sealpoint.policy.names import TypeName, TypeSpec, each_spec, parse_name
from sealpoint.protection.wiring import G, Wiring, settings_given
from sealpoint.wrappers.options import parse_seal_options


def allowlist(graph: AnyGraph | StateGraph[Any, Any, Any, Any]) -> frozenset[TypeName]:
    """The types that a graph declares, beyond the safe set, and LangChain's messages.

    For a protected graph, also those that `protect` was told to allow.
    """
    return frozenset(reasons_for(derive(graph)))


def reasons_for(derivation: Derivation) -> dict[TypeName, str]:
    """Each name on a graph's allowlist, and what brought it in."""
    added: dict[TypeName, str] = {}
    for settings in settings_given(derivation):
        added |= {parse_name(entry): "passed to protect" for entry in settings.allowed}
        added |= {parse_name(codec.cls): "its Codec" for codec in settings.codecs}
    return added | derivation.reasons


def protect(
    graph: G,
    *,
    allow: Iterable[TypeSpec] = (),
    renames: Mapping[Any, TypeSpec] = NOTHING,
    upgrades: Mapping[Any, Upgrade] = NOTHING,
    codecs: Iterable[Codec[Any]] = (),
    mode: Literal["enforce", "report"] = "enforce",
    on_blocked: Literal["raise", "data"] = "raise",
    limits: Limits = DEFAULT_LIMITS,
    keys: KeyProvider | None = None,
    accept_unsealed: bool = False,
    searchable: Iterable[str] = (),
    compress: bool = False,
    compact: bool = False,
    witness: BaseStore | None = None,
    trust_sealed: bool = False,
    seal_writes: bool = True,
) -> G:
    """A copy of a compiled graph that rebuilds only the types that it declares.

    With `keys`, every record is also encrypted and authenticated. docs/api.md has each argument.
    """
    if not isinstance(graph, Pregel) or not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise ConfigError(
            "protect takes a compiled graph with a checkpointer",
            "Pass builder.compile(checkpointer=saver). Of nested graphs, protect the outermost.",
        )
    if mode not in ("enforce", "report"):
        raise ConfigError('mode must be "enforce" or "report"')
    options = parse_seal_options(
        keys,
        accept_unsealed=accept_unsealed,
        searchable=searchable,
        compress=compress,
        compact=compact,
        witness=witness,
        trust_sealed=trust_sealed,
        seal_writes=seal_writes,
    )
    derivation = derive(graph)
    declared = derivation.declared
    settings = Settings(
        builds_everything=mode == "report",
        reports=mode == "report",
        may_import=False,
        on_blocked=on_blocked,
        renames=parse.parse_renames(renames, declared.classes),
        upgrades=parse.parse_upgrades(upgrades, declared.classes),
        codecs=parse.parse_codecs(codecs),
        limits=limits,
    )
    named = [*each_spec(allow, "allow"), *settings.renames.values()]
    for cls in [cls for spec in named for cls in import_classes(spec, "allow", declared.classes)]:
        declared.add_class(cls, "allow=")
    settings = replace(settings, allowed=frozenset(declared.classes))
    wiring = Wiring(settings, options, derivation)
    protected = wiring.graph(graph)
    wiring.warn_of_uncovered()
    if mode == "report":
        logger.warning(
            'mode="report" rebuilds, and so imports and calls, whatever the store names. It only '
            'logs what mode="enforce" would block.'
        )
    return protected
