"""Stores a copied thread in the target, in an order that a rerun can pick up."""

from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

from sealpoint.admin.commands.copy.reading import Contents, SourceThread
from sealpoint.admin.commands.copy.writing import Sealing, TargetThread
from sealpoint.backends.database import Busy, Database, NewCheckpoint, WriteRow, size_of

Piece: TypeAlias = NewCheckpoint | list[WriteRow]
"""A checkpoint with its values, or one task's writes."""

_MOST_PREPARED = 64 * 1024 * 1024


def pieces_of(source: SourceThread, target: Database, sealing: Sealing | None) -> Iterator[Piece]:
    """Return a thread as the target stores it, in the order to add it in."""
    thread = TargetThread(source, target, sealing)
    # With the writes first, a copy that is cut short is an earlier state of the thread.
    if _takes_writes_first(target):
        return chain(thread.tasks(), thread.checkpoints())
    return chain(thread.checkpoints(), thread.tasks())


def count_of(piece: Piece) -> int:
    """Return the number of checkpoints and writes in a piece."""
    return 1 if isinstance(piece, NewCheckpoint) else len(piece)


def store_thread(
    target: Database, thread_id: str, pieces: Iterator[Piece], *, replaces: bool
) -> int:
    """Add a thread in one transaction, and return the number of its checkpoints and writes."""
    prepared = _prepared(pieces) if target.has_write_lock else []
    writer, count = target.writer, 0
    with writer.transaction(write=True):
        if replaces:
            writer.delete_thread(thread_id)
        elif writer.has_transactions and writer.count(thread_id):
            raise Busy("The application kept using a thread while it was copied")
        for piece in chain(prepared, pieces):
            count += count_of(piece)
            if isinstance(piece, NewCheckpoint):
                writer.add(piece)
            else:
                writer.add_task_writes(piece)
    return count


def _prepared(pieces: Iterator[Piece]) -> list[Piece]:
    """Take as many pieces as fit in memory, so that they are not made under the write lock."""
    prepared, size = [], 0
    for piece in pieces:
        prepared.append(piece)
        size += size_of(piece.stored.body if isinstance(piece, NewCheckpoint) else piece)
        if size > _MOST_PREPARED:
            break
    return prepared


def _takes_writes_first(target: Database) -> bool:
    return target.can_change_rows


def is_unfinished_copy(target: Database, theirs: Contents, ours: Contents) -> bool:
    """Return whether the target's thread is the source's, cut short as a copy can be."""
    if target.has_transactions or theirs == ours or not all(map(set.issubset, theirs, ours)):
        return False
    if _takes_writes_first(target):
        return not theirs.checkpoints or theirs.writes == ours.writes
    return not theirs.writes or theirs.checkpoints == ours.checkpoints
