"""Deleting and pruning through a sealed saver, without losing what is kept."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from sealpoint.errors import ConfigError, SealpointError, TamperError
from sealpoint.seal import gate, segments, witness
from sealpoint.seal.checkpoints import RowSealer
from sealpoint.seal.rows import Address, is_stateful
from sealpoint.seal.witness import WitnessEntry
from sealpoint.steps import Effect, Steps
from sealpoint.wrappers.sealed import tenants, writing
from sealpoint.wrappers.sealed.listing import Listing
from sealpoint.wrappers.sealed.reading import Reader, VerifiedCheckpoint
from sealpoint.wrappers.sealed.survey import Surveyed, survey

_Leaving = Callable[[list[Surveyed]], Collection[str]]
"""Returns which of one namespace's checkpoints, given oldest first, are about to be deleted."""
_Line = tuple[list[Surveyed], set[str]]
"""A namespace's checkpoints, and the ids of those that are about to be deleted."""


def delete_threads(reader: Reader, thread_ids: Sequence[str], deletion: Effect) -> Steps[Any]:
    """Have the saver delete threads, and the witness remember that.

    The entries go first and the markers come last, so a reader or a crash meets no alarm between.
    """
    own_witness, known = reader.parts.witness, dict[str, list[WitnessEntry]]()
    try:
        for thread_id in thread_ids:
            if own_witness:
                newest = yield from _newest_entry(reader, Address(thread_id, "", None))
                known[thread_id] = yield from own_witness.forget(thread_id, reader.scope)
                known[thread_id] += [newest] if newest else []
        result = yield deletion
    except Exception:
        with suppress(SealpointError):
            yield from _put_back(reader, [entry for each in known.values() for entry in each])
        raise
    finally:
        reader.cache.forget(thread_ids)
    for thread_id, deleted in known.items():
        assert own_witness is not None
        # A run may have stored more meanwhile, before its rows went or after.
        meanwhile = yield from own_witness.forget(thread_id, reader.scope)
        for entry in meanwhile:
            if not (yield from _is_stored(reader, entry)):
                deleted.append(entry)
        yield from own_witness.remember_deletion(thread_id, reader.scope, deleted)
        yield from _put_back(reader, meanwhile)
    return result


def _newest_entry(reader: Reader, at: Address) -> Steps[WitnessEntry | None]:
    """Return an entry for the newest checkpoint, which the witness may not have been told of."""
    with suppress(TamperError):  # A damaged thread can be deleted too.
        if opened := (yield from reader.open_record(at)):
            return witness.entry_of(opened.at, opened.header.revision if opened.header else 0, ())
    return None


def prune(reader: Reader, thread_ids: Sequence[str], strategy: str, call: Effect) -> Steps[Any]:
    if isinstance(thread_ids, str):
        raise ConfigError("prune takes a list of thread ids", f"Write [{thread_ids!r}].")
    if strategy == "delete":
        return delete_threads(reader, thread_ids, call)
    return _trim(reader, thread_ids, lambda line: [e.at.checkpoint_id for e in line[:-1]], call)


def delete_for_runs(reader: Reader, run_ids: Sequence[str], call: Effect) -> Steps[Any]:
    runs, threads = set(map(str, run_ids)), set[Any]()

    def note(reader: Reader, verified: VerifiedCheckpoint, _began: int) -> Steps[bool]:
        if str(reader.metadata(verified.opened).get("run_id")) in runs:
            threads.add(verified.opened.at.thread_id)
        yield from ()
        return True

    def leaving(line: list[Surveyed]) -> list[str]:
        return [each.at.checkpoint_id for each in line if str(each.run_id) in runs]

    filters = [{"run_id": run} for run in runs] if reader.backend.filters_metadata else []
    for wanted in filters or [{}]:
        yield from Listing(reader, {}, wanted, only=()).each(note)
    result = yield from _trim(reader, list(threads), leaving, call)
    reader.cache.forget()
    return result


def _trim(reader: Reader, thread_ids: Sequence[str], leaving: _Leaving, call: Effect) -> Steps[Any]:
    """Have the saver delete some checkpoints, once the others no longer need them."""
    lines = []
    for thread_id in thread_ids:
        lines += [(line, set(leaving(line))) for line in (yield from survey(reader, thread_id))]
    for line, gone in lines:
        if any(e.needed_parent in gone and e.at.checkpoint_id not in gone for e in line):
            raise NotImplementedError(
                "The saver would delete checkpoints that a DeltaChannel is rebuilt from. "
                "`sealpoint prune` keeps those."
            )
    for line, gone in lines:
        yield from _move_segments(reader, line, gone)
    lowered: list[_Lowered] = []
    try:
        for line, gone in _with_subgraph_calls(lines) if reader.parts.witness else ():
            if line[-1].at.checkpoint_id in gone:
                lowered.append((yield from _lower_entry(reader, line, gone)))
        result = yield call
    except Exception:
        with suppress(SealpointError):
            yield from _put_back(reader, [each.before for each in lowered])
        raise
    finally:
        reader.cache.forget(thread_ids)
    for each in lowered:
        yield from _remember_trimming(reader, each)
    return result


def _with_subgraph_calls(lines: list[_Line]) -> Iterator[_Line]:
    """Count all of a subgraph's call as leaving with its caller, since some savers delete it so."""
    callers = {(line[0].at.thread_id, each) for line, gone in lines for each in gone}
    for line, gone in lines:
        at, caller = line[-1].at, line[-1].called_from
        goes_whole = (at.thread_id, caller) in callers and not is_stateful(at.namespace)
        yield line, {each.at.checkpoint_id for each in line} if goes_whole else gone


class _Lowered(NamedTuple):
    """The entry of a namespace whose newest checkpoints are deleted."""

    before: WitnessEntry
    after: WitnessEntry | None


def _lower_entry(reader: Reader, line: list[Surveyed], gone: set[str]) -> Steps[_Lowered]:
    """Take an entry back to the newest checkpoint that stays, before the others go."""
    assert reader.parts.witness is not None
    known, _ = yield from reader.parts.witness.read(line[-1].at, reader.scope)
    before = witness.merged(known, witness.entry_of(line[-1].at, line[-1].revision, ()))
    kept = [each.at for each in line if each.at.checkpoint_id not in gone]
    if not kept:
        yield from reader.parts.witness.remove(before.at, reader.scope)
        return _Lowered(before, None)
    after = replace(before, at=kept[-1], finished={}, unnamed=0, special={})
    key = yield from tenants.writing_key(reader, after.at)
    yield from reader.parts.witness.overwrite(after, reader.scope, key)
    return _Lowered(before, after)


def _remember_trimming(reader: Reader, lowered: _Lowered) -> Steps[None]:
    """Have the witness refuse the deleted checkpoints, if the saver has in fact deleted them."""
    assert reader.parts.witness is not None
    before, after = lowered
    if (yield from reader.fetch(before.at)):
        yield from _put_back(reader, [before])
    elif after is not None:
        key = yield from tenants.writing_key(reader, after.at)
        yield from reader.parts.witness.tell(witness.accepted([before], after), reader.scope, key)
    elif not before.at.namespace:
        thread_id = before.at.thread_id
        yield from reader.parts.witness.remember_deletion(thread_id, reader.scope, [before])


def _move_segments(reader: Reader, line: list[Surveyed], gone: set[str]) -> Steps[None]:
    """Store each kept checkpoint again, with the segments that it had from those leaving."""
    kept = [each for each in line if each.at.checkpoint_id not in gone]
    affected = [each for each in kept if each.segment_owners & gone]
    if affected and affected[-1] is not kept[-1]:
        affected.append(kept[-1])  # Some savers take the last one stored for the newest.
    moved: dict[bytes, str] = {}
    for at in (each.at for each in affected):
        verified = yield from reader.read(at, ())
        if verified is None or (record := verified.opened.record) is None:
            continue
        header = segments.rehomed(record.header, at.checkpoint_id, gone, verified.segment, moved)
        key, rows = (yield from tenants.writing_key(reader, at)), verified.opened.unverified
        sealer = RowSealer(reader.parts.sealer, key, at, record.was_compressed)
        metadata = writing.with_scope(reader, rows.metadata)
        body = sealer.checkpoint(header, record.body, metadata, rows.cleartext)
        yield from writing.store(reader, replace(rows, body=body, metadata=metadata), ())
        again = yield from reader.open_record(at)
        if (
            again
            and again.header
            and gate.needs_of(again.header, at.checkpoint_id).segment_owners & gone
        ):
            raise ConfigError(
                "Nothing was deleted: this saver cannot store a checkpoint again, and a "
                "compact one that is kept needs the older ones",
                "Use `sealpoint prune`, or `sealpoint copy` to a new store.",
            ).locate(at.thread_id)


def _put_back(reader: Reader, entries: list[WitnessEntry]) -> Steps[None]:
    """Give the witness back those entries whose rows have not been deleted after all."""
    for entry in entries:
        if reader.parts.witness and (yield from _is_stored(reader, entry)):
            key = yield from tenants.writing_key(reader, entry.at)
            yield from reader.parts.witness.tell(entry, reader.scope, key)


def _is_stored(reader: Reader, entry: WitnessEntry) -> Steps[bool]:
    try:
        yield from reader.check_newest(entry)
    except TamperError:
        return False
    return True
