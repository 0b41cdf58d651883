"""What a witness knows of a thread, and the rules that it holds a store to.

The witness is written after the store and read before it, so a store may be ahead, never behind.
A row that is honestly replaced gets a higher *revision*, and the witness keeps the highest. A row
without one was written with no witness, or by 0.2.0, and cannot be dated.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from sealpoint.errors import RollbackError
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, WriteSlot, fully_arrived, split_row_id

_K = TypeVar("_K")


class Deletion(NamedTuple):
    """A thread was deleted: its checkpoints up to an id are gone, unless they are stored anew."""

    up_to: str
    revision: int
    """The highest that any of them had."""

    def covers(self, checkpoint_id: str, revision: int) -> bool:
        return checkpoint_id <= self.up_to and revision <= self.revision


class Repair(NamedTuple):
    """The witness was told to accept the store as it was, after which steps run again."""

    checkpoint_id: str
    """The newest checkpoint that was accepted."""
    discarded_up_to: str
    """The newest that the witness had seen by then."""
    revision: int
    """The highest revision or attempt that it had seen. New ones begin above it."""

    def covers(self, checkpoint_id: str, revision: int) -> bool:
        is_discarded = self.checkpoint_id < checkpoint_id <= self.discarded_up_to
        return is_discarded and revision <= self.revision


@dataclass(frozen=True, slots=True)
class WitnessEntry:
    """What the witness knows of one namespace of a thread."""

    at: Address
    """The newest checkpoint. Its id is empty if the witness has seen none."""
    finished: dict[str, int] = field(default_factory=dict)
    """By row id, the last slot of tasks whose results are stored at that checkpoint."""
    unnamed: int = 0
    """How many more such tasks there are."""
    special: dict[WriteSlot, int] = field(default_factory=dict)
    """The revision of each answer, interrupt and error that is stored at that checkpoint."""
    revisions: dict[str, int] = field(default_factory=dict)
    """By id, the revision of each checkpoint that was stored again."""
    deletion: Deletion | None = None
    repair: Repair | None = None
    key_id: str | None = field(default=None, compare=False)
    """The key that the thread was last written under."""

    def next_revision(self, checkpoint_id: str, stored: int = 0) -> int:
        """Return the revision for a checkpoint that is about to replace one of `stored`."""
        return max(stored, self.revisions.get(checkpoint_id, 0), self._used(checkpoint_id)) + 1

    def next_write_revision(self, checkpoint_id: str, slot: WriteSlot, stored: int = 0) -> int:
        """Return the revision for a special write that is about to replace one of `stored`."""
        seen = self.special.get(slot, 0) if checkpoint_id == self.at.checkpoint_id else 0
        return max(stored, seen, self._used(checkpoint_id)) + 1

    def first_attempt(self, checkpoint_id: str) -> int:
        """Return the attempt for a task that has no results, and may once have had some."""
        used = self._used(checkpoint_id)
        return used + 1 if used else 0

    def _used(self, checkpoint_id: str) -> int:
        """Return the highest number that a deleted or discarded row here may have had."""
        used = 0
        if self.deletion and checkpoint_id <= self.deletion.up_to:
            used = self.deletion.revision
        if self.repair and checkpoint_id <= self.repair.discarded_up_to:
            used = max(used, self.repair.revision)
        return used

    def refuses(self, checkpoint_id: str, revision: int) -> bool:
        """Tell whether a checkpoint was deleted, discarded or replaced."""
        if self.deletion and self.deletion.covers(checkpoint_id, revision):
            return True
        if self.repair and self.repair.covers(checkpoint_id, revision):
            return True
        return _is_outdated(revision, self.revisions.get(checkpoint_id, 0))

    @property
    def highest_number(self) -> int:
        """The highest revision or attempt that it knows of."""
        return max(
            1,
            *self.special.values(),
            *self.revisions.values(),
            *(split_row_id(row_id)[1] for row_id in self.finished),
            self.deletion.revision if self.deletion else 0,
            self.repair.revision if self.repair else 0,
        )


def entry_of(at: Address, revision: int, writes: Iterable[Write]) -> WitnessEntry:
    """Return the entry that says that a checkpoint and these writes at it are stored."""
    finished: dict[str, int] = {}
    special: dict[WriteSlot, int] = {}
    for row_id, _, header, _ in writes:
        if header and header.slot >= 0:
            finished[row_id] = max(header.slot, finished.get(row_id, 0))
        elif header and header.revision:
            special[row_id, header.slot] = header.revision
    revisions = {at.checkpoint_id: revision} if revision > 1 else {}
    return WitnessEntry(at, finished, 0, special, revisions)


def unseen(at: Address, outer: WitnessEntry) -> WitnessEntry:
    """Return what its outer graph's entry says of a subgraph's namespace that has none."""
    return WitnessEntry(at.at(""), deletion=outer.deletion, repair=outer.repair)


def merged(known: WitnessEntry, news: WitnessEntry) -> WitnessEntry:
    """Return all that two entries know, so that an entry never moves back."""
    revisions = _highest_of(known.revisions, news.revisions)
    deletion = max(filter(None, (known.deletion, news.deletion)), default=None)
    repair = max(filter(None, (known.repair, news.repair)), key=lambda r: r[1:], default=None)
    if known.at.checkpoint_id != news.at.checkpoint_id:
        newer = known if known.at.checkpoint_id > news.at.checkpoint_id else news
        return replace(newer, revisions=revisions, deletion=deletion, repair=repair)
    finished = _highest_of(known.finished, news.finished)
    count = max(len(each.finished) + each.unnamed for each in (known, news))
    special = _highest_of(known.special, news.special)
    unnamed = max(0, count - len(finished))
    return WitnessEntry(known.at, finished, unnamed, special, revisions, deletion, repair)


def _highest_of(one: dict[_K, int], other: dict[_K, int]) -> dict[_K, int]:
    return one | {key: number for key, number in other.items() if number >= one.get(key, number)}


def accepted(known: Iterable[WitnessEntry], stored: WitnessEntry) -> WitnessEntry:
    """Return the entry that takes a namespace as it is, in place of what is known of its thread."""
    seen = deletion_of([*known, stored])
    assert seen is not None
    return replace(stored, repair=Repair(stored.at.checkpoint_id, *seen))


def deletion_of(entries: Iterable[WitnessEntry]) -> Deletion | None:
    """Return the deletion that covers all that some entries of a thread know of."""
    up_to, revision = "", 0
    for entry in entries:
        up_to = max(up_to, entry.at.checkpoint_id, entry.deletion.up_to if entry.deletion else "")
        up_to = max(up_to, entry.repair.discarded_up_to if entry.repair else "")
        revision = max(revision, entry.highest_number)
    return Deletion(up_to, revision) if up_to else None


def check_newest(entry: WitnessEntry, newest_id: str | None) -> None:
    """Raise if the store's newest checkpoint in the namespace is older than the witness's."""
    if newest_id is None and entry.at.checkpoint_id:
        thread_id = entry.at.thread_id
        raise RollbackError(
            "The witness has seen this thread, and the store no longer has it",
            "If it was deleted on purpose, by SQL or by a TTL, tell the witness: call "
            "graph.checkpointer.delete_thread(thread_id), or await its adelete_thread. "
            f"Otherwise: {RollbackError.FIX}",
        ).locate(thread_id, entry.at.checkpoint_id)
    if newest_id is not None and newest_id < entry.at.checkpoint_id:
        raise RollbackError(
            "The store's newest checkpoint is older than the one that the witness has seen"
        ).locate(entry.at.thread_id, entry.at.checkpoint_id)


def check(
    entry: WitnessEntry, at: Address, header: CheckpointHeader | None, writes: Sequence[Write]
) -> None:
    """Raise if the witness knows that a checkpoint or a write at it is not the latest version."""
    checkpoint_id, revision = at.checkpoint_id, header.revision if header else 0
    is_newest = checkpoint_id == entry.at.checkpoint_id
    if entry.deletion and entry.deletion.covers(checkpoint_id, revision):
        problem = "The thread was deleted, and the store has its checkpoints again"
    elif header and entry.refuses(checkpoint_id, revision):
        problem = "The store has a checkpoint again that was replaced or discarded"
    elif entry.deletion and _has_deleted_writes(entry.deletion, checkpoint_id, writes):
        problem = "The thread was deleted, and the store has its writes again"
    elif is_newest and _lacks_results(entry, writes):
        problem = "The store lacks the writes of a task that the witness has seen finish"
    elif is_newest and _lacks_special_writes(entry, writes):
        problem = "The store lacks the latest answer, interrupt or error that the witness has seen"
    else:
        return
    raise RollbackError(problem).locate(at.thread_id, checkpoint_id)


def _has_deleted_writes(deletion: Deletion, checkpoint_id: str, writes: Sequence[Write]) -> bool:
    """At a checkpoint that was stored anew, each new write has a higher revision or attempt."""
    return checkpoint_id <= deletion.up_to and any(
        max(write.header.revision, split_row_id(write.row_id)[1]) <= deletion.revision
        for write in writes
        if write.header
    )


def _is_outdated(revision: int, seen: int) -> bool:
    return 0 < revision < seen


def _lacks_results(entry: WitnessEntry, writes: Sequence[Write]) -> bool:
    if not entry.finished:
        return False
    # A load leaves out a task's writes if any of them is lost, so those are not there.
    arrived = [(w.row_id, w.header.slot) for w in fully_arrived(writes) if w.header]
    present = {(row_id, slot) for row_id, slot in arrived if slot >= 0}
    unsealed = {write.row_id for write in writes if write.header is None}
    if any(pair not in present and pair[0] not in unsealed for pair in entry.finished.items()):
        return True
    return len({row_id for row_id, _ in present} | unsealed) < len(entry.finished) + entry.unnamed


def _lacks_special_writes(entry: WitnessEntry, writes: Sequence[Write]) -> bool:
    present = {(w.row_id, w.header.slot): w.header.revision for w in writes if w.header}
    unsealed = {write.row_id for write in writes if write.header is None}
    return any(
        _is_outdated(present[slot], seen) if slot in present else slot[0] not in unsealed
        for slot, seen in entry.special.items()
    )
