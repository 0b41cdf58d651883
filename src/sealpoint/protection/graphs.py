"""`protect`: wires the allowlist and the seal into a copy of a graph."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from sealpoint.codec.kinds.base import Upgrade
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.serializer import NOTHING
from sealpoint.errors import ConfigError
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.derive import AnyGraph, Derivation, derive
from sealpoint.policy.names import TypeName, TypeSpec, parse_name
from sealpoint.protection.guard import G, guarded
from sealpoint.protection.options import Options
from sealpoint.protection.uncovered import warn_of_uncovered
from sealpoint.protection.wiring import Wiring
from sealpoint.wrappers.policy import settings_given

if TYPE_CHECKING:
    from sealpoint.keys.provider import KeyProvider


def allowlist(graph: AnyGraph | StateGraph[Any, Any, Any, Any]) -> frozenset[TypeName]:
    """Return the types that a graph declares beyond the safe set, and LangChain's messages.

    For a protected graph, also those that `protect` was told to allow.
    """
    return frozenset(reasons_for(derive(graph)))


def reasons_for(derivation: Derivation) -> dict[TypeName, str]:
    """Return each name on a graph's allowlist, and what brought it in."""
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
    keys: "KeyProvider | None" = None,
    accept_unsealed: bool = False,
    searchable: Iterable[str] = (),
    compress: bool = False,
    compact: bool = False,
    witness: BaseStore | None = None,
    trust_sealed: bool = False,
    seal_writes: bool = True,
    hosted: bool = False,
) -> G:
    """Return a copy of a compiled graph that rebuilds only the types that it declares.

    With `keys`, every record is also encrypted and authenticated. With `hosted`, so it is in
    whichever saver a host brings. docs/api.md has each argument.
    """
    options = Options.among(locals())
    if type(hosted) is not bool:
        raise ConfigError("hosted must be True or False")
    has_saver = isinstance(getattr(graph, "checkpointer", None), BaseCheckpointSaver)
    if not isinstance(graph, Pregel) or not (has_saver or hosted):
        raise ConfigError(
            f"protect takes a compiled graph{'' if hosted else ' with a checkpointer'}",
            "Pass builder.compile(checkpointer=saver), or builder.compile() and hosted=True if a "
            "host brings the saver. Of nested graphs, protect the outermost.",
        )
    derivation = derive(graph)
    wiring = Wiring(options.settings_for(derivation), options.seal, graph)
    protected = guarded(graph, wiring, is_hosted=hosted)
    warn_of_uncovered(derivation, wiring, graph)
    options.warn_of_mode()
    return protected
