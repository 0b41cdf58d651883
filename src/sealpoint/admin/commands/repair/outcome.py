"""Tells what a repair does to a thread: where it goes on, and which steps run again."""

from collections import Counter
from dataclasses import dataclass

from sealpoint.admin.commands.repair.plan import undone
from sealpoint.admin.reports import Finding
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.removal import Removal, lines_of
from sealpoint.admin.thread.subgraphs import ROOT
from sealpoint.admin.thread.upcoming import Upcoming, upcoming
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.backends.database import key_of
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write


@dataclass
class RepairedThread:
    thread_id: str
    faults: list[Finding]
    rows: int
    """The number that were removed."""
    checkpoints: int
    checkpoint_id: str | None
    """The newest that is left. None if the thread is now empty."""
    went_back: bool
    """Its newest state is not the one that the store had."""
    next: list[str]
    """The steps that `invoke(None, config)` goes on with."""
    run_again: list[str]
    """The steps that had finished, and whose results are gone. `__start__` is an input."""
    witness_reset: bool
    """The witness had seen more than is left, and now accepts that."""
    unapplied: list[str]
    """Finished steps whose results no checkpoint holds yet. LangGraph drops them on new input."""


def outcome_of(
    thread_id: str, before: VerifiedThread, removal: Removal, faults: list[Finding], is_reset: bool
) -> RepairedThread:
    """Return the account of a removal. `is_reset` says that the witness had to accept it."""
    after = removal.thread
    lines = lines_of(after.checkpoints.keys() - removal.leaving)
    newest = lines[ROOT][-1] if ROOT in lines else None
    undone_steps = undone(after, removal.leaving)
    affected = undone_steps.union(line[-1] for line in lines.values())
    run_again = _lost_results(before, removal, affected)
    waiting, finished = _next_steps(removal, newest) if newest else ([], [])
    return RepairedThread(
        thread_id,
        faults,
        rows=len(removal.rows),
        checkpoints=len(removal.leaving),
        checkpoint_id=newest.checkpoint_id if newest else None,
        went_back=bool(undone_steps or run_again),
        next=waiting,
        run_again=run_again,
        witness_reset=is_reset,
        unapplied=finished,
    )


def _lost_results(before: VerifiedThread, removal: Removal, addresses: set[Address]) -> list[str]:
    """Return the steps that had finished at these checkpoints, and whose results go."""
    going, names = set(map(key_of, removal.rows)), list[str]()
    for line in lines_of(addresses).values():
        for at in line:
            stored = before.writes[at].stored if at in before.writes else []
            kept = _finished([w for w in stored if key_of(w.content) not in going])
            if lost := [path for task, path in _finished(stored).items() if task not in kept]:
                names += map(_upcoming(removal.reader, removal.thread, at).name_at, lost)
    return names


def _next_steps(removal: Removal, at: Address) -> tuple[list[str], list[str]]:
    """Return the steps of a checkpoint that have yet to run, and those that have finished."""
    coming, writes = _upcoming(removal.reader, removal.thread, at), removal.thread.writes.get(at)
    finished = list(map(coming.name_at, _finished(writes.complete if writes else []).values()))
    return list((Counter(coming.names) - Counter(finished)).elements()), finished


def _finished(writes: list[Write]) -> dict[str, str]:
    """Return the path of each task that has stored a result."""
    return {
        write.task_id: write.header.path if write.header else str(write.content.task_path)
        for write in writes
        if type(write.content.slot) is int and write.content.slot >= 0
    }


def _upcoming(reader: RowReader, thread: VerifiedThread, at: Address) -> Upcoming:
    try:
        if thread.checkpoints[at].has_valid_rows:
            return upcoming(reader, thread.checkpoints[at])
    except ConfigError:
        raise
    except SealpointError:
        pass  # A segment that it needs may be what was lost.
    return Upcoming([], [])
