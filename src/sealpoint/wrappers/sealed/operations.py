"""What a sealed saver does for each call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_metadata

from sealpoint.backends.known import backend_of
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import ConfigError, RollbackError, TamperError, UnknownKeyError
from sealpoint.seal import deltas, links
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.rows import Address
from sealpoint.steps import Emit, Steps
from sealpoint.wrappers.inner import Inner, named_in
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import cipher_of, decrypted
from sealpoint.wrappers.protected import PlainOperations
from sealpoint.wrappers.saver import AnySaver, Histories
from sealpoint.wrappers.sealed.cache import CheckpointSummary
from sealpoint.wrappers.sealed.history import History
from sealpoint.wrappers.sealed.listing import Listing
from sealpoint.wrappers.sealed.reading import Hosted, Reader
from sealpoint.wrappers.sealed.tenants import Tenants
from sealpoint.wrappers.sealed.upkeep import Upkeep
from sealpoint.wrappers.sealed.witness import Witness, check_newest
from sealpoint.wrappers.sealed.writing import Writer
from sealpoint.wrappers.serializers import Serializers


class SealedOperations:
    def __init__(
        self, saver: AnySaver, listed: JsonPlusSerializer, options: SealOptions, is_protected: bool
    ) -> None:
        serializers = Serializers(
            listed, trust_sealed=options.trust_sealed, is_protected=is_protected
        )
        self.inner = Inner(
            saver,
            lambda backend, own: backend.sealed_serde(own, partial(decrypted, cipher_of(own))),
        )
        for each in self.inner.savers:
            backend_of(each).check_sealable(each)
        for leaf in self.inner.leaves if options.compact else ():
            _check_has_no_ttl(leaf)
        self._reader = reader = Reader(self.inner, options, serializers)
        self._recall, self._tenants, self._writer = reader.recall, Tenants(reader), Writer(reader)
        self._witness = None
        if options.witness is not None:
            self._witness = Witness(options.witness, reader)
        self._upkeep = Upkeep(reader, self._writer, self._tenants, self._witness)
        self._plain = None if options.seal_writes else PlainOperations(saver, listed)
        self.writing = serializers.writing if options.seal_writes else listed

    def get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        try:
            return (yield from self._get_tuple(config))
        except (RollbackError, UnknownKeyError):
            raise
        except TamperError:
            pass
        # A load may take several queries, and a prune or a deletion may have come between them.
        return (yield from self._get_tuple(config))

    def _get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        reader, asked, began = self._reader, Address.of(config), self._recall.now()
        need = self._recall.known(asked).needed_by
        sighting = (yield from self._witness.sighting(asked)) if self._witness else None
        opened = yield from reader.fetch(config, asked)
        if opened and reader.tenant_of:
            self._tenants.check(config, reader.owner(opened))
        if self._witness and sighting:
            is_as_new = opened and opened.stored.at.checkpoint_id >= sighting.at.checkpoint_id
            if asked.checkpoint_id and not is_as_new:
                yield from self._witness.check_store(config, asked, sighting)
            else:
                check_newest(sighting, opened)
        # A host may walk a DeltaChannel's ancestors itself, and would stop at a gap in silence.
        if need and not self._has(opened, need[1]) and not (yield from reader.row(config, need[0])):
            need = None
        if opened is None:
            if need:
                raise links.missing_ancestor()
            if asked.checkpoint_id or not asked.namespace:
                self._recall.note_no_owner(asked)
            return None
        row = yield from reader.load(config, opened, began, need[1] if need else ())
        self._note_need(opened, row)
        echoes = asked.checkpoint_id and reader.backend.echoes_config
        return row._replace(config=config) if echoes else row

    def _has(self, opened: OpenedCheckpoint | None, counted_on: list[tuple[str, int]]) -> bool:
        return opened is not None and {row_id for row_id, _ in counted_on}.issubset(
            write.row_id for write in opened.writes
        )

    def _note_need(self, opened: OpenedCheckpoint, row: CheckpointTuple) -> None:
        if opened.record is None or (header := opened.record.header).parent is None:
            return
        versions, at = row.checkpoint["channel_versions"], opened.stored.at
        if replayed := deltas.replayed(row.metadata, versions, header.channels):
            if opened.stored.parent is None:
                raise links.missing_ancestor().locate(at.thread_id, at.checkpoint_id, replayed[0])
            self._recall.note_need(at.at(header.parent), at, header.required_writes)

    def search(self, config: RunnableConfig | None, query: dict[str, Any]) -> Steps[None]:
        reader, hosted = self._reader, dict[tuple[str, str], Hosted]()
        if self._witness and config and named_in(config)[0] is not None:
            at = Address.of(config).at(None)
            if sighting := (yield from self._witness.sighting(at)):
                yield from self._witness.check_store(config, at, sighting)

        def emit(opened: OpenedCheckpoint, began: int) -> Steps[bool]:
            nonlocal hosted
            if not self._tenants.may_see(config, reader.owner(opened)):
                return False
            line = opened.stored.at.as_text[:2]
            hosted = {line: hosted.get(line, {})}
            row = yield from reader.load(config, opened, began, hosted=hosted[line])
            self._note_need(opened, row)
            yield Emit(row)
            return True

        yield from Listing(reader, config, **query).each(emit)

    def history(self, config: RunnableConfig, channels: Sequence[str]) -> Steps[Histories]:
        at = Address.of(config)
        facts = self._recall.known(at).facts
        if channels and facts is None and (row := (yield from self._reader.reload(config, at))):
            at = Address.of(row.config)
            facts = self._recall.known(at).facts or CheckpointSummary(False, None, {}, (), {})
        if not channels or facts is None:
            return {channel: {"writes": []} for channel in channels}
        self._tenants.check(config, facts.tenant)
        return (yield from History(self._reader, config, at, facts).of(channels))

    def versions_at(self, config: RunnableConfig) -> dict[str, Any]:
        """The channel versions of a checkpoint, if it is remembered."""
        facts = self._recall.known(Address.of(config)).facts
        return facts.versions if facts else {}

    def transcript(self, config: RunnableConfig, ref: Any) -> Steps[Any]:
        raise NotImplementedError("Transcripts cannot be sealed")

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Steps[RunnableConfig]:
        parent = Address.of(config)
        if self._plain:
            return (yield from self._put_plain(config, checkpoint, metadata, new_versions))
        key = yield from self._tenants.writing_key(config, parent)
        metadata = get_checkpoint_metadata(config, metadata)
        stored = yield from self._writer.put(
            config, parent, key, checkpoint, metadata, new_versions
        )
        if self._witness:
            yield from self._witness.note(parent.at(checkpoint["id"]), key)
        return stored

    def _put_plain(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Steps[RunnableConfig]:
        assert self._plain is not None
        parent, versions = Address.of(config), checkpoint["channel_versions"]
        facts = self._recall.known(parent).facts
        # An unchanged value of a sealed parent may have no row that a plain checkpoint can name.
        if facts is None or facts.is_sealed:
            unchanged = {
                name: v for name, v in versions.items() if name in checkpoint["channel_values"]
            }
            new_versions = {**unchanged, **new_versions}
        stored = yield from self._plain.put(config, checkpoint, metadata, new_versions)
        valued = set(checkpoint["channel_values"])
        owner = (facts and facts.tenant) or None
        plain = CheckpointSummary(False, parent.checkpoint_id, dict(versions), valued, {}, owner)
        self._recall.note_checkpoint(parent.at(checkpoint["id"]), plain)
        return stored

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> Steps[None]:
        if self._plain:
            return (yield from self._plain.put_writes(config, writes, task_id, path))
        at = Address.of(config)
        key = yield from self._tenants.writing_key(config, at)
        has_results = yield from self._writer.put_writes(config, at, key, writes, task_id, path)
        if not (self._witness and has_results):
            return None
        if self._recall.known(at).facts is None and self._witness.may_be_newest(at):
            yield from self._reader.reload(config, at)
        # If the checkpoint itself is still on its way, its own sighting will have these.
        if self._recall.known(at).facts:
            yield from self._witness.note(at, key)
        return None

    def delete_thread(self, thread_id: str) -> Steps[None]:
        return self._upkeep.delete_threads([thread_id], self.inner.call("delete_thread", thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> Steps[None]:
        return self._upkeep.delete_for_runs(run_ids)

    def prune(self, thread_ids: Sequence[str], strategy: str) -> Steps[None]:
        return self._upkeep.prune(thread_ids, strategy)

    def copy_thread(self, source: str, target: str) -> Steps[None]:
        return self._upkeep.copy_thread(source, target, self._plain)


def _check_has_no_ttl(saver: object) -> None:
    if backend_of(saver).has_ttl(saver):
        raise ConfigError(
            f"compact=True cannot be used with the TTL of this {type(saver).__name__}: a "
            "checkpoint needs older ones, which would expire first",
            "Drop the TTL and run `sealpoint prune --older-than`, or leave compact off.",
        )
