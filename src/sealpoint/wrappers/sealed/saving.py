"""The order of a save: verify what it builds on, store it, and only then tell the witness."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from sealpoint._langgraph import TranscriptRef, TranscriptWrite
from sealpoint.errors import ConfigError, RollbackError, SealpointError, TamperError
from sealpoint.keys.keyring import Key
from sealpoint.seal import gate, witness
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.rows import Address, ValueLayout
from sealpoint.seal.witness import WitnessEntry
from sealpoint.seal.writes import is_special, row_id
from sealpoint.steps import Steps
from sealpoint.wrappers.sealed import decoding, writing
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
            new = new._replace(new_versions=new.checkpoint["channel_versions"])
        placed = yield from writing.put_checkpoint(reader, key, new, base)
        if not (yield from _shared_rows_exist(reader, new, placed)):
            # A prune has taken them during the run. This worker has every value, so it needs none.
            alone = Base(
                segments={**base.segments, **placed.owned_segments}, revision=base.revision
            )
            yield from writing.put_checkpoint(reader, key, new, alone)
        entry = yield from tell_witness(reader, key, new.at)
        is_outrun = entry and entry.refuses(new.at.checkpoint_id, base.revision)
        if not (is_outrun and (yield from _is_behind_witness(reader, new.at))):
            return


def _under_its_parent(reader: Reader, new: NewCheckpoint) -> Steps[NewCheckpoint]:
    """Give a checkpoint that is stored again under its own config the parent that it had."""
    verified = yield from reader.read(new.at, ())
    link = verified.opened.unverified_parent if verified else None
    return new._replace(parent=new.at.at(None if link == new.at.checkpoint_id else link))


def _base_of(reader: Reader, new: NewCheckpoint) -> Steps[Base]:
    """Verify what a checkpoint builds on or replaces, where the cache does not have it."""
    at, cache, own_witness = new.at, reader.cache, reader.parts.witness
    entry = own_witness.last_read(at, reader.scope) if own_witness else None
    may_be_stored = _may_be_stored(reader, new, entry)
    if own_witness and (may_be_stored or entry is None):
        entry, _ = yield from own_witness.read(at, reader.scope)
        may_be_stored = may_be_stored or at.checkpoint_id <= entry.at.checkpoint_id
    replaced = None
    if may_be_stored:
        with suppress(TamperError):  # Storing it again is one way to mend it.
            replaced = yield from reader.open_record(at)
            if replaced is None and cache.entry(reader.name(at)).summary:
                cache.add_absence(reader.name(at))  # Another worker has deleted it.
    old = replaced.header if replaced else None

    parent_name = reader.name(new.parent)
    began_empty = cache.entry(parent_name).was_absent
    if new.parent.checkpoint_id and not (yield from _has_parent(reader, new)):
        if new.replayed:
            raise _parent_is_gone(TamperError, "its DeltaChannel could not be rebuilt", new)
        is_witnessed = entry and (entry.at.checkpoint_id or entry.deletion)
        # LangGraph starts from an empty state if a load does not find its checkpoint.
        if is_witnessed and not replaced and began_empty:
            raise _parent_is_gone(RollbackError, "the thread would lose its state", new)
    return Base(
        parent=cache.entry(parent_name).summary or NO_PARENT,
        compact_values=(yield from _compact_values(reader, new.parent)),
        segments=old.segments if old else {},
        revision=entry.next_revision(at.checkpoint_id, old.revision if old else 0) if entry else 0,
        is_stored=replaced is not None,
    )


def _may_be_stored(reader: Reader, new: NewCheckpoint, entry: WitnessEntry | None) -> bool:
    """LangGraph stores a checkpoint once, after it has loaded or stored its parent.

    Scripts store one again, and this says whether to look for the row that it would replace.
    """
    if reader.cache.entry(reader.name(new.at)).summary:
        return True
    parent = reader.cache.entry(reader.name(new.parent))
    if parent.summary.was_stored_again if parent.summary else not parent.was_absent:
        return True
    if entry and new.at.checkpoint_id <= entry.at.checkpoint_id:
        return True
    with suppress(KeyError, TypeError, ValueError):
        return datetime.now(UTC) - datetime.fromisoformat(new.checkpoint["ts"]) > _JUST_MADE
    return True


def _has_parent(reader: Reader, new: NewCheckpoint) -> Steps[bool]:
    """Tell whether the parent is there, and put it through the gate unless it is cached."""
    if reader.cache.entry(reader.name(new.parent)).summary is None:
        return (yield from decoding.read_and_load(reader, new.parent)) is not None
    # A worker has no more of a `DeltaChannel` than its newest writes, so it asks beforehand.
    return not new.replayed or (yield from _exist(reader, new.parent, [new.parent.checkpoint_id]))


def _parent_is_gone(kind: type[TamperError], outcome: str, new: NewCheckpoint) -> TamperError:
    return kind(
        f"The checkpoint that this run goes on from is gone, so {outcome}",
        "Nothing was stored. A prune or a deletion may have taken it: run again without a "
        "checkpoint_id, to go on from the thread's newest checkpoint.",
    ).locate(new.parent.thread_id, new.parent.checkpoint_id)


def _compact_values(reader: Reader, parent: Address) -> Steps[dict[str, CompactValue]]:
    """Return the parent's values that a child may extend."""
    name = reader.name(parent)
    summary = reader.cache.entry(name).summary
    if not (reader.parts.options.compact and summary and summary.is_compact):
        return {}
    if values := reader.cache.compact_values(name):
        return values
    with suppress(SealpointError):  # The child can do without, which is better than losing it.
        if verified := (yield from reader.read(parent)):
            return decoding.compact_values(reader, verified)
    return {}


def _shared_rows_exist(reader: Reader, new: NewCheckpoint, placed: Placement) -> Steps[bool]:
    """Tell whether a checkpoint's rows are all there. Ask after storing it: then prune sees it."""
    if placed.shares_rows:  # A value row goes only with the last checkpoint that needs it.
        return (yield from _exist(reader, new.parent, [new.parent.checkpoint_id]))
    owners = placed.segment_owners
    return not owners or (yield from _exist(reader, new.parent, owners))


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
