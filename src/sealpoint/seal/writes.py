"""The rules for a checkpoint's writes. A *call* is what one `put_writes` stored for one task.

A store keeps the first write in each slot. So when only part of a call arrived, the task's next
*attempt* is stored under another row id, and the two cannot mix.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sealpoint.errors import TamperError
from sealpoint.seal.headers import WriteHeader

_ATTEMPT_MARK = "~attempt~"


class Write(NamedTuple):
    row_id: str
    """The task id that its row has."""
    channel: str
    header: WriteHeader | None
    """None if it has no seal."""
    content: Any
    """Whatever the caller needs with it."""

    @property
    def task_id(self) -> str:
        return split_row_id(self.row_id)[0]


def row_id(task_id: str, attempt: int) -> str:
    return f"{task_id}{_ATTEMPT_MARK}{attempt}" if attempt else task_id


def split_row_id(stored: str) -> tuple[str, int]:
    task_id, mark, attempt = stored.rpartition(_ATTEMPT_MARK)
    is_marked = mark and attempt.isdecimal() and len(attempt) < 10
    return (task_id, int(attempt)) if is_marked else (stored, 0)


def write_headers(
    slots: Sequence[int], path: str, *, is_atomic: bool, trusted: bool = False
) -> list[WriteHeader]:
    """A header for each slot. Slots are sealed as runs, so n writes do not store n squared."""
    runs: list[tuple[int, int]] = []
    for slot in sorted(set(slots)):
        start = runs.pop()[0] if runs and runs[-1][1] == slot else slot
        runs.append((start, slot + 1))
    shared = os.urandom(8) if len(slots) > 1 else None
    call_id, run = (shared, None) if is_atomic else (None, shared)
    return [
        WriteHeader(slot=slot, slots=runs, path=path, id=call_id, run=run, trusted=trusted)
        for slot in slots
    ]


@dataclass
class CompleteWrites:
    made: list[Write] = field(default_factory=list)
    """The writes that count, in the order in which LangGraph applies them."""
    attempts: dict[str, int] = field(default_factory=dict)
    """The attempt that a task's next call belongs to, where that is not the first."""


def settle(
    writes: Sequence[Write], counted_on: Collection[tuple[str, int]] = (), *, in_order: bool = True
) -> CompleteWrites:
    """Judge all the writes of one checkpoint, and leave out the calls that were not made.

    `counted_on` is a child's `counts_on`. `in_order` says that the store takes a call's rows in
    their order, so that only the last ones can be missing by accident.
    """
    if not counted_on and _is_one_whole_call(writes):
        return CompleteWrites(list(writes), {})
    by_row_id: dict[str, list[Write]] = defaultdict(list)
    for write in writes:
        by_row_id[write.row_id].append(write)
    needed: dict[str, list[int]] = defaultdict(list)
    for stored, slot in counted_on:
        needed[stored].append(slot)
    if not needed.keys() <= by_row_id.keys():
        raise _missing_counted_on()
    settled, by_task = CompleteWrites(), dict[str, list[Write]]()
    pinned = {split_row_id(stored)[0] for stored in needed}
    for stored in sorted(by_row_id, key=split_row_id):
        rows = by_row_id[stored]
        made = _made(rows, needed.get(stored, ()), in_order)
        task_id, attempt = split_row_id(stored)
        if attempt := attempt + (len(made) < len(rows)):
            settled.attempts[task_id] = attempt
        if task_id in pinned and stored not in needed:
            made = list(filter(is_special, made))  # The attempt that a child counts on stands.
        by_task[task_id] = _merged(by_task[task_id], made) if task_id in by_task else made
    settled.made = [write for made in by_task.values() for write in made]
    # An unsealed row does not say where it sorts, so the store's own order has to do.
    if all(write.header for write in writes):
        settled.made.sort(key=write_order)
    else:
        kept = set(map(id, settled.made))
        settled.made = [write for write in writes if id(write) in kept]
    return settled


def arrived_whole(writes: Iterable[Write]) -> list[Write]:
    """The sealed writes whose calls lack no row, whatever else may be wrong with them."""
    sealed = [(write, write.header) for write in writes if write.header]
    filled: dict[str, set[int]] = defaultdict(set)
    for write, header in sealed:
        filled[write.row_id].add(header.slot)
    calls = {(write.row_id, tuple(header.slots)) for write, header in sealed}
    whole = {(stored, call) for stored, call in calls if _arrived(call, filled[stored], False)}
    return [write for write, header in sealed if (write.row_id, tuple(header.slots)) in whole]


def is_special(write: Write) -> bool:
    """An error, an interrupt or an answer, as opposed to a task's result."""
    return bool(write.header and write.header.slot < 0)


def write_order(write: Write) -> tuple[str, str, int]:
    return (write.header.path, write.task_id, write.header.slot) if write.header else ("", "", 0)


def _is_one_whole_call(writes: Sequence[Write]) -> bool:
    """The usual case, which needs no sorting out: one task's first attempt, in its order."""
    if not writes or (first := writes[0].header) is None or _ATTEMPT_MARK in writes[0].row_id:
        return False
    shared = writes[0].row_id, [(0, len(writes))], first.id, first.run, first.path
    for slot, (stored, _, header, _) in enumerate(writes):
        if header is None or header.slot != slot:
            return False
        if (stored, header.slots, header.id, header.run, header.path) != shared:
            return False
    return True


def _made(rows: list[Write], needed: Collection[int], in_order: bool) -> list[Write]:
    """Of the rows under one row id, those whose calls arrived whole."""
    headers = [write.header for write in rows if write.header]
    if len(headers) < len(rows):
        return rows  # An unsealed row does not say which slot it fills.
    filled = {header.slot for header in headers}
    if len(filled) < len(headers):
        raise TamperError("A sealed write was duplicated")
    calls = {tuple(header.slots) for header in headers}
    whole = {call for call in calls if _arrived(call, filled, in_order)}
    mixed = _interleaved(headers)
    made = [
        write
        for write, header in zip(rows, headers, strict=True)
        # Two runs that interleaved are what a later checkpoint has counted on, if any has.
        if tuple(header.slots) in whole and (needed or header.slot not in mixed)
    ]
    if needed and not {write.header.slot for write in made if write.header}.issuperset(needed):
        raise _missing_counted_on()
    return made


def _arrived(call: Iterable[tuple[int, int]], filled: set[int], in_order: bool) -> bool:
    is_whole = True
    for start, stop in call:
        gap = next((slot for slot in range(start, stop) if slot not in filled), None)
        if gap is not None and in_order and 0 <= gap < max(filled):
            raise TamperError("One of a task's sealed writes is missing")
        is_whole &= gap is None
    return is_whole


def _interleaved(headers: list[WriteHeader]) -> set[int]:
    """The slots of calls whose rows are from two runs. Special writes replace one another."""
    alike: dict[tuple[tuple[int, int], ...], list[WriteHeader]] = defaultdict(list)
    for header in headers:
        if header.slot >= 0:
            alike[tuple((max(0, a), b) for a, b in header.slots if b > 0)].append(header)
    mixed: set[int] = set()
    for group in alike.values():
        if len({header.id for header in group}) > 1:
            raise TamperError("A task's sealed writes are from two different runs of it")
        if len({header.run for header in group}) > 1:
            mixed.update(header.slot for header in group)
    return mixed


def _merged(earlier: list[Write], later: list[Write]) -> list[Write]:
    """A later attempt replaces a task's results. Its special writes stay with the first."""
    if not all(map(is_special, later)):
        earlier = list(filter(is_special, earlier))
    taken = {write.channel for write in earlier if is_special(write)}
    return earlier + [write for write in later if write.channel not in taken]


def _missing_counted_on() -> TamperError:
    return TamperError("A write that a DeltaChannel is rebuilt from is missing")


def check_cells(header: WriteHeader, slot: object, path: object) -> None:
    """A load goes by the sealed order. Stock goes by these cells, as does a store's next write."""
    # Replacing a special write leaves the path of the one before it.
    if slot != header.slot or (header.slot >= 0 and path != header.path):
        raise TamperError("The index or task path of a sealed write was changed")
