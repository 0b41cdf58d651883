"""Reads from a checkpoint's namespace and metadata how its subgraph was called."""

from typing import Any

from sealpoint.seal.rows import Address

ROOT = ""
"""The namespace of the outer graph."""


def callers_of(at: Address, metadata: dict[Any, Any]) -> list[Address]:
    """Return the checkpoints of the graphs around a subgraph's, from the outermost on."""
    parents = metadata.get("parents")
    if type(parents) is not dict:
        return []
    # After a replay of a subgraph's checkpoint, the map also names that and what is inside it.
    around = [
        Address(at.thread_id, namespace, checkpoint_id)
        for namespace, checkpoint_id in parents.items()
        if type(namespace) is type(checkpoint_id) is str and _encloses(namespace, at.namespace)
    ]
    return sorted(around, key=lambda caller: _nearness(caller.namespace, at.namespace))


def _encloses(outer: str, inner: str) -> bool:
    if outer == ROOT:
        return inner != ROOT
    # The namespace of a subgraph that keeps its state has no task ids, not even the outer ones.
    without_ids = "|".join(part.partition(":")[0] for part in outer.split("|"))
    for prefix in f"{outer}|", f"{without_ids}|":
        if inner.startswith(prefix):
            # A number alone is a node's later call of a graph, which is beside the first.
            return not inner.removeprefix(prefix).isdecimal()
    return False


def _nearness(outer: str, inner: str) -> tuple[int, bool]:
    return (0 if outer == ROOT else outer.count("|") + 1), inner.startswith(outer)
