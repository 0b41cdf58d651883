"""Saying what protection cannot reach."""

import warnings
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from sealpoint.codec.serializer import settings_of
from sealpoint.errors import ProtectionWarning
from sealpoint.policy.derive import AnyGraph, Derivation, unbound
from sealpoint.protection.wiring import Wiring
from sealpoint.wrappers.policy import protection_of


def warn_of_uncovered(derivation: Derivation, wiring: Wiring, root: AnyGraph) -> None:
    """Warn of each store, saver and cache in a graph that `protect` cannot reach."""
    for graph in derivation.graphs.values():
        wiring.warn_of_plain_store(graph.store)
    pending = [(node, graph) for node, graph in derivation.called if graph is not root]
    for node, graph in pending:
        children = (unbound(child.bound) for child in graph.nodes.values())
        pending += [(node, child) for child in children if isinstance(child, Pregel)]
    for node, what in {
        (node, what): None
        for node, graph in pending
        for what in ("checkpointer", "cache")
        if is_exposed(getattr(graph, what), wiring)
    }:
        warnings.warn(
            f"Node '{node}' calls a graph with a {what} of its own, which protect cannot "
            "replace from outside the node's code. Protect that graph too, or add it to its "
            "parent as a node.",
            ProtectionWarning,
            stacklevel=3,
        )


def is_exposed(store: Any, wiring: Wiring) -> bool:
    """Tell whether a saver or a cache lacks the allowlist, or the seal that the graph has."""
    if not isinstance(store, BaseCheckpointSaver | BaseCache):
        return False
    protection = protection_of(store)
    if wiring.options:
        return protection is None or protection.seal is None
    if protection and protection.is_protected:
        return False
    settings = settings_of(store.serde)
    is_ours = hasattr(store.serde, "settings")
    return not (is_ours and settings and settings == settings.strict())
