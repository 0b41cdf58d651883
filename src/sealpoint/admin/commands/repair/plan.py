"""Works out which rows `repair` removes: those that fail, and those that need them."""

from collections import defaultdict
from typing import Any

from sealpoint.admin.reports import Report
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.removal import Removal, lines_of
from sealpoint.admin.thread.subgraphs import callers_of
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.backends.database import Row, WriteRow, key_of
from sealpoint.codec.tags import SEALED
from sealpoint.seal.rows import Address


def removal_of_faults(
    reader: RowReader, thread_id: str, verified: VerifiedThread, *, accept_unsealed: bool
) -> Removal:
    """Return the removal. Its `thread` is verified as if the writes that fail had gone already."""
    damaged = {at for at, writes in verified.writes.items() if writes.failed}
    tasks = {(at, row_id) for at in damaged for row_id in verified.writes[at].failed}
    dropped: dict[tuple[Any, ...], WriteRow] = {}
    # A planted row goes alone. Only if its task's other rows then fail do they follow.
    failing = _unopened_writes(verified, accept_unsealed) or _incomplete_writes(verified, tasks)
    while failing:
        dropped |= {key_of(row): row for row in failing}
        rest = (row for row in reader.database.rows(thread_id) if key_of(row) not in dropped)
        verified = verify_thread(
            reader, thread_id, Report(), accept_unsealed=accept_unsealed, rows=rest
        )
        failing = _incomplete_writes(verified, tasks)
    leaving = _lost_checkpoints(verified, damaged)
    leaving |= _subgraphs_of_undone_steps(reader, verified, leaving, accept_unsealed)
    also: list[Row] = [*reversed(dropped.values())]
    also += (verified.values[key] for key in verified.failed_values)
    return Removal(reader, verified, leaving, also, is_repair=True)


def _unopened_writes(verified: VerifiedThread, accept_unsealed: bool) -> list[WriteRow]:
    return [
        write.content
        for writes in verified.writes.values()
        for write in writes.stored
        if write.header is None and (write.content.tag == SEALED or not accept_unsealed)
    ]


def _incomplete_writes(verified: VerifiedThread, tasks: set[tuple[Address, str]]) -> list[WriteRow]:
    """Return the remaining rows of these tasks that fail or do not count."""
    found = []
    for at, writes in verified.writes.items():
        complete = {id(write) for write in writes.complete if write.row_id not in writes.failed}
        found += [
            w.content for w in writes.stored if (at, w.row_id) in tasks and id(w) not in complete
        ]
    return found


def _lost_checkpoints(verified: VerifiedThread, damaged: set[Address]) -> set[Address]:
    """Return the checkpoints that cannot be loaded.

    An owning checkpoint that opens still gives its segments, whatever else it lacks.
    """
    checkpoints, lost = verified.checkpoints, []
    replaying: dict[Address | None, list[Address]] = defaultdict(list)
    for at, each in checkpoints.items():
        # Unless it names the writes that it requires, any that was damaged may be one of them.
        names_writes = each.header and (each.header.required_writes or each.header.delta_digests)
        owners = [checkpoints.get(owner) for owner in each.segment_owners]
        if (
            not each.has_valid_rows
            or not all(owner and owner.header for owner in owners)
            or (each.replays and each.parent in damaged and not names_writes)
        ):
            lost.append(at)
        elif each.replays:
            replaying[each.parent].append(at)
    for at in lost:  # It grows on the way.
        lost += replaying.pop(at, ())
    return set(lost)


def undone(verified: VerifiedThread, leaving: set[Address]) -> set[Address]:
    """Return those of `leaving` that are newer than all that stay in their namespace."""
    found = set()
    for line in lines_of(verified.checkpoints).values():
        while line and line[-1] in leaving:
            found.add(line.pop())
    return found


def _subgraphs_of_undone_steps(
    reader: RowReader, verified: VerifiedThread, leaving: set[Address], accept_unsealed: bool
) -> set[Address]:
    """Return what subgraphs saved during the undone steps, or they would be ahead of the graph."""
    if not (steps := undone(verified, leaving)):
        return set()
    found = set()
    thread_id = next(iter(steps)).thread_id
    for opened, metadata in reader.metadata(thread_id, accept_unsealed=accept_unsealed):
        assert opened.stored
        at = opened.stored.at
        if at in verified.checkpoints and not steps.isdisjoint(callers_of(at, metadata)):
            found.add(at)
    # What was built on them goes too, so that no checkpoint that stays lacks an ancestor.
    for line in lines_of(verified.checkpoints).values():
        found.update(at for at in line if verified.checkpoints[at].parent in found)
    return found
