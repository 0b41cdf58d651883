"""Which of a thread's namespaces a resume may still load, as far as their ids tell."""

from collections.abc import Iterable

from sealpoint.seal.rows import Address, is_stateful


def newest_by_namespace(addresses: Iterable[Address]) -> dict[str, Address]:
    """Return each namespace's newest checkpoint, the outer ones first. Damaged ids are left out."""
    named = (at for at in addresses if all(type(part) is str for part in at))
    return {at.namespace: at for at in sorted(named)}


def still_in_use(newest: dict[str, Address]) -> list[Address]:
    """Return the outer graph's checkpoint, and those of the subgraphs that may go on.

    A subgraph that was compiled with `checkpointer=True` has no task id, and lasts from run to run.
    """
    return [at for name, at in newest.items() if is_stateful(name) or is_running(at, newest)]


def is_running(at: Address, newest: dict[str, Address]) -> bool:
    """Say whether a namespace has gone on since each graph around it took its last step.

    A subgraph's run belongs to one step of its parent, so it is over once the parent has a newer
    checkpoint.
    """
    while parent := _parent_of(at.namespace, newest):
        if at.checkpoint_id <= parent.checkpoint_id:
            return False
        at = parent
    return True


def _parent_of(namespace: str, newest: dict[str, Address]) -> Address | None:
    parts = namespace.split("|") if namespace else []
    if parts and parts[-1].isdecimal():  # A node's later call of a graph, beside its first.
        parts.pop()
    while parts:
        parts.pop()
        lasting = "|".join(part.partition(":")[0] for part in parts)
        if parent := newest.get("|".join(parts)) or newest.get(lasting):
            return parent
    return None
