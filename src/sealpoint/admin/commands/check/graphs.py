"""Finding which of today's graphs would go on from a checkpoint."""

from collections.abc import Iterable
from functools import lru_cache

from langgraph.checkpoint.base import Checkpoint
from langgraph.pregel import Pregel

from sealpoint.admin.thread.upcoming import EDGE, WaitingStep
from sealpoint.policy.derive import AnyGraph, unbound
from sealpoint.policy.reach import Reach


def path_of(namespace: str) -> tuple[str, ...]:
    """Return the names of the nodes, and of any tasks, that lead to a subgraph's namespace."""
    names = (part.partition(":")[0] for part in namespace.split("|"))
    # A number counts the calls that one node makes.
    return tuple(name for name in names if name and not name.isdecimal())


class Graphs:
    """The graphs that share a saver, and the subgraphs inside them."""

    def __init__(self, roots: list[AnyGraph]) -> None:
        self._roots = roots
        self._at = lru_cache(maxsize=1000)(self._find)

    def owner(
        self, namespace: str, checkpoint: Checkpoint, waiting: list[WaitingStep]
    ) -> AnyGraph | None:
        """Return the graph that a checkpoint belongs to, or None if it fits none that is known.

        Nothing in a checkpoint names its graph, so it goes by the names of channels and nodes.
        """
        candidates, is_certain = self._at(path_of(namespace))
        if len(candidates) == 1 and is_certain and namespace:
            return candidates[0]
        fitting = [graph for graph in candidates if _fits(graph, checkpoint, is_certain)]
        channels = checkpoint["channel_versions"].keys()
        nodes = _own([*checkpoint["versions_seen"], *(step.node for step in waiting)])

        def unknown_names(graph: AnyGraph) -> int:
            return len(channels - graph.channels.keys()) + len(nodes - graph.nodes.keys())

        return min(fitting, key=unknown_names, default=None)

    def has_path(self, namespace: str) -> bool:
        """Say whether today's code still has the node that a namespace begins with."""
        path = path_of(namespace)
        return not (path and self._roots) or any(path[0] in root.nodes for root in self._roots)

    def _find(self, path: tuple[str, ...]) -> tuple[list[AnyGraph], bool]:
        """Return the graphs that may run at a path, and whether no other can."""
        if not path:
            return self._roots, True
        parents, is_certain = self._at(path[:-1])
        nodes = [parent.nodes[path[-1]].bound for parent in parents if path[-1] in parent.nodes]
        if not nodes:  # The name is a task's, whose graphs were found with its node's.
            return ([] if is_certain else parents), False
        is_certain = is_certain and all(isinstance(unbound(node), Pregel) for node in nodes)
        reached = (found for node in nodes for found in Reach().explore(node))
        return list({id(g): g for g in reached if isinstance(g, Pregel)}.values()), is_certain


def _fits(graph: AnyGraph, checkpoint: Checkpoint, is_certain: bool) -> bool:
    """Say whether a checkpoint may be a graph's, from before any change to it.

    A node's code may call a graph that cannot be found, so that takes more in common.
    """
    fields = _own(name for name in checkpoint["channel_versions"] if not EDGE.fullmatch(name))
    ran = _own(checkpoint["versions_seen"])
    shares_field, shares_node = bool(fields & graph.channels.keys()), bool(ran & graph.nodes.keys())
    if is_certain:
        return shares_field or shares_node or not fields
    return (shares_field or not fields) and (shares_node or not ran)


def _own(names: Iterable[str]) -> set[str]:
    """Leave out the names that LangGraph gives every graph."""
    return {name for name in names if not name.startswith("__")}
