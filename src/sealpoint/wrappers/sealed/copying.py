"""`copy_thread`. Every record is bound to its thread, so a copy is sealed anew."""

from collections import defaultdict
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from sealpoint.errors import TenantError
from sealpoint.seal import gate
from sealpoint.seal.rows import Address
from sealpoint.seal.writes import Write, WriteSlot
from sealpoint.steps import Steps
from sealpoint.wrappers.protected import PlainOperations
from sealpoint.wrappers.sealed import decoding, saving, tenants
from sealpoint.wrappers.sealed.cache import Child
from sealpoint.wrappers.sealed.reading import Reader
from sealpoint.wrappers.sealed.survey import Surveyed, survey
from sealpoint.wrappers.sealed.writing import NewCheckpoint

_TaskWrites = tuple[str, str, list[tuple[str, Any]]]
"""A task's id, its path, and its channels and values."""


def copy_thread(
    reader: Reader, source: str, target: str, plain: PlainOperations | None
) -> Steps[None]:
    """Copy a thread that wholly passes the gate. With `plain`, the copy has no seal."""
    lines = yield from survey(reader, source)
    owner = gate.sole_tenant(each.tenant for line in lines for each in line if each.tenant)
    owned = yield from tenants.ownership(reader, Address(target, "", None))
    if owned and owned.tenant not in (None, owner):
        raise TenantError("The target thread belongs to another tenant").locate(target)
    for line in lines:
        yield from _copy_namespace(reader, line, target, plain)


def _copy_namespace(
    reader: Reader, line: list[Surveyed], target: str, plain: PlainOperations | None
) -> Steps[None]:
    key = yield from tenants.writing_key(reader, line[0].at)
    required: dict[str | None, list[WriteSlot]] = defaultdict(list)
    for each in line:
        required[each.needed_parent] += each.parent_writes
    for each in line:
        child = Child(each.tenant, required[each.at.checkpoint_id])
        if (verified := (yield from reader.read(each.at, child=child))) is None:
            raise gate.missing_ancestor().locate(each.at.thread_id, each.at.checkpoint_id)
        writes = verified.complete.writes
        row = decoding.decode(reader, verified, decoding.compact_values(reader, verified), writes)
        at = each.at._replace(thread_id=target)
        parent, tasks = at.at(verified.opened.unverified_parent), _by_task(writes, row)
        if plain:
            yield from _put_plain(plain, reader.returned(parent, {}), row, tasks)
            continue
        new = NewCheckpoint(parent, row.checkpoint, {**row.metadata}, (), is_copy=True)
        yield from saving.save_checkpoint(reader, key, new)
        for task_id, path, values in tasks:
            yield from saving.save_writes(reader, key, at, values, task_id, path)


def _put_plain(
    plain: PlainOperations, parent: RunnableConfig, row: CheckpointTuple, tasks: list[_TaskWrites]
) -> Steps[None]:
    versions = row.checkpoint["channel_versions"]
    stored = yield from plain.put(parent, row.checkpoint, row.metadata, versions, {})
    for task_id, path, values in tasks:
        yield from plain.put_writes(stored, values, task_id, path, {})


def _by_task(writes: list[Write], row: CheckpointTuple) -> list[_TaskWrites]:
    """Return a checkpoint's writes for one `put_writes` a task, each in the slot that it had."""
    by_task: dict[str, list[tuple[Write, Any]]] = defaultdict(list)
    for write, (_, _, value) in zip(writes, row.pending_writes or [], strict=True):
        by_task[write.task_id].append((write, value))
    found = []
    for task_id, pairs in by_task.items():
        special = [(w.channel, value) for w, value in pairs if w.channel in WRITES_IDX_MAP]
        regular: list[tuple[str, Any]] = []
        path = ""
        for write, value in pairs:
            path = write.header.path if write.header else path
            if write.channel not in WRITES_IDX_MAP:
                # A gap is where a special write stood; repeating it changes nothing.
                gap = write.header.slot - len(regular) if write.header else 0
                regular += [*special[:1] * gap, (write.channel, value)]
        found.append((task_id, path, [*regular, *special]))
    return found
