"""The rules for a checkpoint's writes: which of them are complete, and so count.

One `put_writes` stores a task's writes, each in a *slot*, and each write's header names all those
slots. A store keeps the first write in each slot. So where only some arrived, the task's next
*attempt* is stored under another *row id*, the task id that a row has, and the two cannot mix.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sealpoint.errors import TamperError
from sealpoint.seal.headers import WriteHeader

_ATTEMPT_MARK = "~attempt~"

WriteSlot = tuple[str, int]
"""A write's row id and slot."""


class Write(NamedTuple):
    row_id: str
    channel: str
    header: WriteHeader | None
    """None if it has no seal."""
    content: Any
    """Whatever the caller needs with it."""

    @property
    def task_id(self) -> str:
        return split_row_id(self.row_id)[0]


@dataclass
class CompleteWrites:
    writes: list[Write] = field(default_factory=list)
    """In the order in which LangGraph applies them."""
    next_attempts: dict[str, int] = field(default_factory=dict)
    """The attempt that a task's next writes belong to, where that is not the first."""


def row_id(task_id: str, attempt: int) -> str:
    return f"{task_id}{_ATTEMPT_MARK}{attempt}" if attempt else task_id


def split_row_id(stored: str) -> tuple[str, int]:
    """Return the task id and the attempt."""
    task_id, mark, attempt = stored.rpartition(_ATTEMPT_MARK)
    is_marked = mark and attempt.isdecimal() and len(attempt) < 10
    return (task_id, int(attempt)) if is_marked else (stored, 0)


def is_special(write: Write) -> bool:
    """Tell an error, an interrupt or an answer from a task's result."""
    return bool(write.header and write.header.slot < 0)


def write_order(write: Write) -> tuple[str, str, int]:
    return (write.header.path, write.task_id, write.header.slot) if write.header else ("", "", 0)


def write_headers(
    slots: Sequence[int], path: str, *, is_atomic: bool, trusted: bool = False
) -> list[WriteHeader]:
    """Return a header for each slot. They name ranges, so n writes do not store n squared."""
    ranges: list[tuple[int, int]] = []
    for slot in sorted(set(slots)):
        start = ranges.pop()[0] if ranges and ranges[-1][1] == slot else slot
        ranges.append((start, slot + 1))
    shared = os.urandom(8) if len(slots) > 1 else None
    atomic_id, run = (shared, None) if is_atomic else (None, shared)
    return [
        WriteHeader(slot=slot, slots=ranges, path=path, id=atomic_id, run=run, trusted=trusted)
        for slot in slots
    ]


def complete_writes(
    writes: Sequence[Write], required: Collection[WriteSlot] = (), *, in_order: bool = True
) -> CompleteWrites:
    """Pick the writes of a checkpoint that count, and raise if no accident explains the rest.

    `required` are those that a child requires. `in_order` says that the store takes a task's
    writes in their order, so that only the last ones can be missing by accident.
    """
    if not required and _is_one_complete_task(writes):
        return CompleteWrites(list(writes))
    rows: dict[str, list[Write]] = {stored: [] for stored, _ in required}
    for write in writes:
        rows.setdefault(write.row_id, []).append(write)
    required_slots: dict[str, set[int]] = defaultdict(set)
    for stored, slot in required:
        required_slots[stored].add(slot)
    required_tasks = {split_row_id(stored)[0] for stored in required_slots}

    result, by_task = CompleteWrites(), dict[str, list[Write]]()
    for stored in sorted(rows, key=split_row_id):
        task_id, attempt = split_row_id(stored)
        complete = _complete_in_attempt(rows[stored], required_slots.get(stored, ()), in_order)
        if len(complete) < len(rows[stored]):
            attempt += 1
        if attempt:
            result.next_attempts[task_id] = attempt
        if task_id in required_tasks and stored not in required_slots:
            complete = list(filter(is_special, complete))  # The required attempt's results stand.
        by_task[task_id] = _with_later_attempt(by_task.get(task_id, []), complete)
    result.writes = _in_applied_order([w for each in by_task.values() for w in each], writes)
    return result


def fully_arrived(writes: Iterable[Write]) -> list[Write]:
    """Return the sealed writes that lack no sibling, whatever else may be wrong with them."""
    sealed = [(write, tuple(write.header.slots), write.header) for write in writes if write.header]
    filled: dict[str, set[int]] = defaultdict(set)
    for write, _, header in sealed:
        filled[write.row_id].add(header.slot)
    groups = {(write.row_id, slots) for write, slots, _ in sealed}
    full = {
        (stored, slots) for stored, slots in groups if _are_filled(slots, filled[stored], False)
    }
    return [write for write, slots, _ in sealed if (write.row_id, slots) in full]


def check_columns(header: WriteHeader, slot: object, path: object) -> None:
    """Raise unless a row's own index and task path are the sealed ones.

    A load goes by the sealed order. Stock goes by these columns, as does a store's next write.
    """
    # Replacing a special write leaves the path of the one before it. Older savers store no path.
    if slot != header.slot or (header.slot >= 0 and path not in (header.path, "")):
        raise TamperError("The index or task path of a sealed write was changed")


def _is_one_complete_task(writes: Sequence[Write]) -> bool:
    """Tell the usual case, which needs no sorting out: one task's first attempt, in its order."""
    if not writes or (first := writes[0].header) is None or _ATTEMPT_MARK in writes[0].row_id:
        return False
    shared = writes[0].row_id, [(0, len(writes))], first.id, first.run, first.path
    for slot, (stored, _, header, _) in enumerate(writes):
        if header is None or header.slot != slot:
            return False
        if (stored, header.slots, header.id, header.run, header.path) != shared:
            return False
    return True


def _complete_in_attempt(
    rows: list[Write], required: Collection[int], in_order: bool
) -> list[Write]:
    """Of the rows under one row id, return those whose siblings all arrived."""
    headers = [write.header for write in rows if write.header]
    if len(headers) < len(rows):
        return rows  # An unsealed row does not say which slot it fills.
    filled = {header.slot for header in headers}
    if len(filled) < len(headers):
        raise TamperError("A sealed write was duplicated")
    groups = {tuple(header.slots) for header in headers}
    full = {slots for slots in groups if _are_filled(slots, filled, in_order)}
    counting = {header.slot for header in headers if tuple(header.slots) in full}
    interleaved = _interleaved(headers)
    if not required:  # Otherwise a later checkpoint was built on just these rows.
        counting -= interleaved
    if not counting.issuperset(required):
        raise TamperError("A write that a DeltaChannel is rebuilt from is missing")
    return [write for write, header in zip(rows, headers, strict=True) if header.slot in counting]


def _are_filled(ranges: Iterable[tuple[int, int]], filled: set[int], in_order: bool) -> bool:
    is_full = True
    for start, stop in ranges:
        gap = next((slot for slot in range(start, stop) if slot not in filled), None)
        if gap is not None and in_order and 0 <= gap < max(filled):
            raise TamperError("One of a task's sealed writes is missing")
        is_full &= gap is None
    return is_full


def _interleaved(headers: list[WriteHeader]) -> set[int]:
    """Return the slots of results that are from two runs. Special writes replace one another."""
    siblings: dict[tuple[tuple[int, int], ...], list[WriteHeader]] = defaultdict(list)
    for header in headers:
        if header.slot >= 0:
            siblings[tuple((max(0, a), b) for a, b in header.slots if b > 0)].append(header)
    mixed: set[int] = set()
    for group in siblings.values():
        if len({header.id for header in group}) > 1:
            raise TamperError("A task's sealed writes are from two different runs of it")
        if len({header.run for header in group}) > 1:
            mixed.update(header.slot for header in group)
    return mixed


def _with_later_attempt(earlier: list[Write], later: list[Write]) -> list[Write]:
    """Let a later attempt replace a task's results. Its special writes stay with the first."""
    if not all(map(is_special, later)):
        earlier = list(filter(is_special, earlier))
    taken = {write.channel for write in earlier if is_special(write)}
    return earlier + [write for write in later if write.channel not in taken]


def _in_applied_order(complete: list[Write], stored: Sequence[Write]) -> list[Write]:
    if all(write.header for write in stored):
        return sorted(complete, key=write_order)
    # An unsealed row does not say where it sorts, so the store's own order has to do.
    kept = set(map(id, complete))
    return [write for write in stored if id(write) in kept]
