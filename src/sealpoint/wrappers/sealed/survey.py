"""Going over a thread's checkpoints, to learn what each needs of the others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sealpoint.seal import gate
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import WriteSlot
from sealpoint.steps import Steps
from sealpoint.wrappers.sealed.listing import Listing
from sealpoint.wrappers.sealed.reading import Reader, VerifiedCheckpoint


class Surveyed(NamedTuple):
    """One checkpoint of a thread, which has passed the gate."""

    at: Address
    run_id: Any
    called_from: str | None
    """In a subgraph, the outer graph's checkpoint whose step called it."""
    tenant: str | None
    revision: int
    segment_owners: set[str]
    needed_parent: str | None
    parent_writes: Sequence[WriteSlot]


def survey(reader: Reader, thread_id: str) -> Steps[list[list[Surveyed]]]:
    """Return a thread's checkpoints, oldest first, for each namespace. Raise if any fails."""
    by_namespace: dict[str, list[Surveyed]] = defaultdict(list)

    def note(reader: Reader, verified: VerifiedCheckpoint, _began: int) -> Steps[bool]:
        opened, metadata = verified.opened, reader.metadata(verified.opened)
        # Without its body, every channel that has a counter is taken to be replayed.
        replayed = metadata.get(DELTA_COUNTERS) or ()
        needs = gate.Needs({}, set(), opened.unverified_parent if replayed else None, ())
        if opened.header:
            needs = gate.needs_of(opened.header, opened.at.checkpoint_id, replayed)
        revision = opened.header.revision if opened.header else 0
        run_id, caller = metadata.get("run_id"), (metadata.get("parents") or {}).get("")
        by_namespace[opened.at.namespace].append(
            Surveyed(opened.at, run_id, caller, verified.tenant, revision, *needs[1:])
        )
        yield from ()
        return True

    yield from Listing(reader, {"thread_id": thread_id}, only=()).each(note)
    return [sorted(line, key=lambda each: each.at.checkpoint_id) for line in by_namespace.values()]
