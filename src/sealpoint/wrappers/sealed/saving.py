"""The order of a save: verify what it builds on, store it, and only then tell the witness."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from sealpoint._langgraph import TranscriptRef, TranscriptWrite
from sealpoint.errors import ConfigError, RollbackError, SealpointError, TamperError
from sealpoint.keys.keyring import Key
from sealpoint.seal import gate, witness
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, ValueLayout
from sealpoint.seal.witness import WitnessEntry
from sealpoint.seal.writes import is_special, row_id
from sealpoint.steps import Steps
from sealpoint.wrappers.refusals import DELTA_IS_LOST, parent_is_gone
from sealpoint.wrappers.sealed import decoding, writing
from sealpoint.wrappers.sealed.cache import CacheEntry, CheckpointSummary
from sealpoint.wrappers.sealed.placement import NO_PARENT, Placement
from sealpoint.wrappers.sealed.reading import Reader
from sealpoint.wrappers.sealed.writing import Base, NewCheckpoint

_TRANSCRIPTS = frozenset({TranscriptWrite, TranscriptRef})
_JUST_MADE = timedelta(seconds=5)
_MOST_TRIES = 3


def save_checkpoint(reader: Reader, key: Key, new: NewCheckpoint) -> Steps[None]:
    if not _TRANSCRIPTS.isdisjoint(map(type, new.checkpoint["channel_values"].values())):
        raise ConfigError(
            "Transcripts cannot be sealed: their entries are stored outside the checkpoint",
            "Use an ordinary channel or a DeltaChannel.",
        )
    if new.parent.checkpoint_id == new.at.checkpoint_id:
        new = yield from _under_its_parent(reader, new)
    for _ in range(_MOST_TRIES):
        base = yield from _base_of(reader, new)
        if base.is_stored and reader.backend.layout is ValueLayout.UNKNOWN:
            # Such a saver may keep an edited value though its version is the same, so we do too.
            new = replace(new, new_versions=new.checkpoint["channel_versions"])
        placed = yield from writing.put_checkpoint(reader, key, new, base)
        if (shared := _shared_with(new, placed)) and not (
            yield from _exist(reader, new.parent, shared)
        ):
            # A prune has taken them during the run. This worker has every value, so it needs none.
            # It asks only after storing, since from then on a prune sees what it needs.
            segments = {**base.segments, **placed.owned_segments}
            alone = Base(segments=segments, revision=base.revision, may_be_old=base.may_be_old)
            yield from writing.put_checkpoint(reader, key, new, alone)
        if reader.parts.witness is None:
            return
        entry = yield from tell_witness(reader, key, new.at)
        is_outrun = entry and entry.refuses(new.at.checkpoint_id, base.revision)
        if not (is_outrun and (yield from _is_behind_witness(reader, new.at))):
            return


def _under_its_parent(reader: Reader, new: NewCheckpoint) -> Steps[NewCheckpoint]:
    """Give a checkpoint that is stored again under its own config the parent that it had."""
    verified = yield from reader.read(new.at, ())
    link = verified.opened.unverified_parent if verified else None
    return replace(new, parent=new.at.at(None if link == new.at.checkpoint_id else link))


def _base_of(reader: Reader, new: NewCheckpoint) -> Steps[Base]:
    """Verify what a checkpoint replaces and builds on, where the cache does not have it."""
    at, own_witness = new.at, reader.parts.witness
    cached_parent = reader.cache.entry(reader.name(new.parent))
    may_be_stored = not _is_made_by_a_run(reader, new, cached_parent)
    entry = None
    if own_witness:
        entry = own_witness.last_read(at, reader.scope)
        if entry is None or may_be_stored or at.checkpoint_id <= entry.at.checkpoint_id:
            entry, _ = yield from own_witness.read(at, reader.scope)
        may_be_stored = may_be_stored or at.checkpoint_id <= entry.at.checkpoint_id
    is_stored, old = (yield from _stored_header(reader, at)) if may_be_stored else (False, None)

    # A copy is stored under its original's parent, which it never loads.
    began_empty = cached_parent.was_absent and new.metadata.get("source") != "fork"
    parent = cached_parent.summary
    # A worker has no more of a `DeltaChannel` than its newest writes, so it asks beforehand.
    if new.parent.checkpoint_id and (parent is None or new.replayed):
        parent = yield from _stored_parent(reader, new.parent, parent)
        if parent is None and new.replayed:
            raise parent_is_gone(TamperError, DELTA_IS_LOST, new.parent)
        # LangGraph starts from an empty state if a load does not find its checkpoint.
        is_witnessed = entry and (entry.at.checkpoint_id or entry.deletion)
        if parent is None and began_empty and is_witnessed and not is_stored:
            raise parent_is_gone(RollbackError, "the thread would lose its state", new.parent)
    is_extended = parent and parent.is_compact and reader.parts.options.compact
    return Base(
        parent=parent or NO_PARENT,
        compact_values=(yield from _compact_values(reader, new.parent)) if is_extended else {},
        segments=old.segments if old else {},
        revision=entry.next_revision(at.checkpoint_id, old.revision if old else 0) if entry else 0,
        is_stored=is_stored,
        may_be_old=may_be_stored,
    )


def _is_made_by_a_run(reader: Reader, new: NewCheckpoint, parent: CacheEntry) -> bool:
    """Tell a checkpoint that is surely new from one that a script may be storing again.

    LangGraph stores a checkpoint once, as soon as it is made, after it has met its parent.
    """
    has_met_parent = not parent.summary.was_stored_again if parent.summary else parent.was_absent
    if new.is_copy or not has_met_parent or reader.cache.entry(reader.name(new.at)).summary:
        return False
    try:
        return datetime.now(UTC) - datetime.fromisoformat(new.checkpoint["ts"]) <= _JUST_MADE
    except (KeyError, TypeError, ValueError):
        return False


def _stored_header(reader: Reader, at: Address) -> Steps[tuple[bool, CheckpointHeader | None]]:
    """Return whether the store has an authentic row that a checkpoint replaces, and its header."""
    try:
        replaced = yield from reader.open_record(at)
    except TamperError:
        return False, None  # Storing it again is one way to mend it.
    if replaced is None and reader.cache.entry(reader.name(at)).summary:
        reader.cache.add_absence(reader.name(at))  # Another worker has deleted it.
    return (True, replaced.header) if replaced else (False, None)


def _stored_parent(
    reader: Reader, at: Address, cached: CheckpointSummary | None
) -> Steps[CheckpointSummary | None]:
    """Return a parent's summary if it is stored. Unless it is cached, it goes through the gate."""
    if cached is not None:
        return cached if (yield from _exist(reader, at, [at.checkpoint_id])) else None
    yield from decoding.read_and_load(reader, at)
    return reader.cache.entry(reader.name(at)).summary


def _compact_values(reader: Reader, parent: Address) -> Steps[dict[str, CompactValue]]:
    """Return the parent's values that a child may extend."""
    if values := reader.cache.compact_values(reader.name(parent)):
        return values
    with suppress(SealpointError):  # The child can do without, which is better than losing it.
        if verified := (yield from reader.read(parent)):
            return decoding.compact_values(reader, verified)
    return {}


def _shared_with(new: NewCheckpoint, placed: Placement) -> Collection[str]:
    """Return the checkpoints whose rows a new one names, and that a prune may have taken."""
    if placed.shares_rows:  # A value row goes only with the last checkpoint that needs it.
        return [new.parent.checkpoint_id]
    return placed.segment_owners if placed.compact else ()


def _exist(reader: Reader, parent: Address, ids: Collection[str]) -> Steps[bool]:
    """Tell whether the store has some checkpoints: a parent, or those that it needs."""
    query = reader.backend.existing(reader.inner.view, parent, list(ids))
    if (found := (yield query) if query else None) is not None:
        return len(found) == len(ids)
    # One load in place of several: a prune leaves what the checkpoints that it keeps name.
    try:
        opened = yield from reader.open_record(parent)
    except TamperError:
        return False
    if opened is None:
        return False
    named = (
        gate.needs_of(opened.header, parent.checkpoint_id).segment_owners
        if opened.header
        else set()
    )
    return named.union([parent.checkpoint_id]).issuperset(ids)


def save_writes(
    reader: Reader, key: Key, at: Address, writes: Sequence[tuple[str, Any]], task: str, path: str
) -> Steps[None]:
    if reader.parts.witness is None:
        has_results = max(writing.slots_of(writes), default=-1) >= 0
        stored_as = _row_id(reader, at, task, None) if has_results else task
        return (yield from writing.put_writes(reader, key, at, writes, stored_as, path, {}))
    for _ in range(_MOST_TRIES):
        if (yield from _save_witnessed_writes(reader, key, at, writes, task, path)):
            break
    return None


def _save_witnessed_writes(
    reader: Reader, key: Key, at: Address, writes: Sequence[tuple[str, Any]], task: str, path: str
) -> Steps[bool]:
    """Store writes and tell the witness. Return False if they have to be stored again."""
    assert reader.parts.witness is not None
    slots, name = writing.slots_of(writes), reader.name(at)
    replaces = max(slots, default=0) < 0
    entry = None if replaces else reader.parts.witness.last_read(at, reader.scope)
    if entry is None:
        entry, _ = yield from reader.parts.witness.read(at, reader.scope)
    stored_as = task if replaces else _row_id(reader, at, task, entry)
    cached = reader.cache.entry(name).revisions
    revisions = {
        slot: entry.next_write_revision(
            at.checkpoint_id, (stored_as, slot), cached.get((stored_as, slot), 0)
        )
        for slot in slots
        if slot < 0
    }
    yield from writing.put_writes(reader, key, at, writes, stored_as, path, revisions)

    is_unknown = reader.cache.entry(name).summary is None
    # A saver of which nothing is known may keep the first special write, as it does the others.
    is_in_doubt = replaces and max(revisions.values()) > 1 and not reader.backend.replaces_writes
    if is_in_doubt or (is_unknown and at.checkpoint_id == entry.at.checkpoint_id):
        yield from decoding.read_and_load(reader, at)
    told = yield from tell_witness(reader, key, at)
    if not (told and replaces and told.at.checkpoint_id == at.checkpoint_id):
        return True
    is_outrun = any(told.special.get((stored_as, s), 0) > own for s, own in revisions.items())
    return not (is_outrun and (yield from _is_behind_witness(reader, at)))


def _row_id(reader: Reader, at: Address, task_id: str, entry: WitnessEntry | None) -> str:
    """Return the row id for a task's results, such that they mix with no earlier run's."""
    name = reader.name(at)
    attempt = reader.cache.entry(name).next_attempts.get(task_id, 0)
    first = reader.cache.entry(name).first_attempt
    if entry and (first := first or entry.first_attempt(at.checkpoint_id)) > attempt:
        results = (write for write in reader.cache.writes(name) if not is_special(write))
        if all(write.task_id != task_id for write in results):
            attempt = first
    return row_id(task_id, attempt)


def tell_witness(reader: Reader, key: Key, at: Address) -> Steps[WitnessEntry | None]:
    """Tell the witness what is stored at a checkpoint, and return what it then knows."""
    own_witness, name = reader.parts.witness, reader.name(at)
    # If the checkpoint itself is still on its way, its writes are told along with it.
    if own_witness is None or (summary := reader.cache.entry(name).summary) is None:
        return None
    news = witness.entry_of(at, summary.revision, reader.cache.writes(name))
    known = own_witness.last_read(at, reader.scope)
    if known is None or witness.merged(known, news) != known:
        yield from own_witness.tell(news, reader.scope, key)
    return own_witness.last_read(at, reader.scope)


def _is_behind_witness(reader: Reader, at: Address) -> Steps[bool]:
    """Two workers that replace one row may reach the store and the witness in different orders."""
    try:
        yield from reader.read(at, ())
    except RollbackError:
        return True
    return False
