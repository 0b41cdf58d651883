"""What a sealed saver does for each of LangGraph's calls."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_metadata

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import ConfigError, TamperError
from sealpoint.seal import gate
from sealpoint.seal.rows import Address
from sealpoint.steps import Emit, Steps
from sealpoint.wrappers.arguments import names_no_thread
from sealpoint.wrappers.configs import named_in, with_keys
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.saver import AnySaver, Extra, Histories
from sealpoint.wrappers.sealed import decoding, saving, tenants
from sealpoint.wrappers.sealed.cache import CheckpointSummary
from sealpoint.wrappers.sealed.history import History
from sealpoint.wrappers.sealed.parts import Parts
from sealpoint.wrappers.sealed.reading import Reader, VerifiedCheckpoint
from sealpoint.wrappers.sealed.writing import NewCheckpoint
from sealpoint.wrappers.serializers import Serializers

if TYPE_CHECKING:
    from sealpoint.wrappers.protected import PlainOperations


class SealedOperations:
    """Code that few workers need, such as that for listing or deleting, is imported on use."""

    def __init__(
        self, saver: AnySaver, listed: JsonPlusSerializer, options: SealOptions, is_protected: bool
    ) -> None:
        serializers = Serializers(
            listed, trust_sealed=options.trust_sealed, is_protected=is_protected
        )
        self._parts = Parts(saver, options, serializers)
        self.inner = self._parts.inner
        self._plain = None
        if not options.seal_writes:
            from sealpoint.wrappers.protected import PlainOperations

            self._plain = PlainOperations(saver, listed)
        self.writing = serializers.writing if options.seal_writes else listed

    def prepare(self, config: RunnableConfig | None) -> Steps[None]:
        yield from self.inner.checked(config)
        if self._parts.scope_keys:
            yield from self._parts.scope_keys.learn(config)

    def get_tuple(self, config: RunnableConfig, extra: Extra) -> Steps[CheckpointTuple | None]:
        reader, asked = Reader(self._parts, config, {"get_tuple": extra}), Address.of(config)
        began = reader.cache.now()
        verified = yield from reader.read(asked)
        verified = yield from _checked_against_children(reader, asked, verified)
        if verified is None:
            reader.cache.add_absence(reader.name(asked))
            return None
        row = decoding.load(reader, verified, began)
        echoes = asked.checkpoint_id and reader.backend.echoes_config
        return row._replace(config=config) if echoes else row

    def search(self, config: RunnableConfig | None, query: Extra, extra: Extra) -> Steps[None]:
        from sealpoint.wrappers.sealed.listing import Listing

        reader, scope_keys = Reader(self._parts, config, {"list": extra}), self._parts.scope_keys
        if config is not None and named_in(config)[0] is None:
            is_tenants = reader.tenant is not None and "thread_id" not in config["configurable"]
            if not (is_tenants or (scope_keys and scope_keys.is_named_in(config))):
                raise names_no_thread()

        def emit(reader: Reader, verified: VerifiedCheckpoint, began: int) -> Steps[bool]:
            row = decoding.load(reader, verified, began, may_be_extended=False)
            yield Emit(row)
            return True

        return Listing(reader, (config or {}).get("configurable", {}), **query).each(emit)

    def history(
        self, config: RunnableConfig, channels: Sequence[str], extra: Extra
    ) -> Steps[Histories]:
        if not channels:
            return {}
        reader, at = Reader(self._parts, config), Address.of(config)
        _refuse_unused(extra, reader)
        summary = reader.cache.entry(reader.name(at)).summary
        # A load asks for the history at once, and has only just read the witness.
        is_checked = not self._parts.witness or reader.cache.take_witnessed(reader.name(at))
        if summary is None or not is_checked:
            began = reader.cache.now()
            if (verified := (yield from reader.read(at))) is None:
                yield from _check_never_loaded(reader, at, summary, channels)
                return {channel: {"writes": []} for channel in channels}
            row = decoding.load(reader, verified, began)
            at = verified.opened.at
            reader.cache.take_witnessed(reader.name(at))
            summary = reader.cache.entry(reader.name(at)).summary or decoding.summary(
                reader, verified, row
            )
        gate.check_tenant(summary.tenant, reader.tenant)
        try:
            return (yield from History(reader, at, summary).of(channels))
        except TamperError:
            yield from _check_not_deleted(reader, at)
            raise

    def versions_at(self, config: RunnableConfig) -> dict[str, Any]:
        """Return the channel versions of a checkpoint, if it is cached."""
        reader = Reader(self._parts, config)
        summary = reader.cache.entry(reader.name(Address.of(config))).summary
        return summary.versions if summary else {}

    def transcript(self, config: RunnableConfig, ref: Any, extra: Extra) -> Steps[Any]:
        raise NotImplementedError("Transcripts cannot be sealed")

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Any,
        metadata: Any,
        new_versions: Any,
        extra: Extra,
    ) -> Steps[RunnableConfig]:
        reader, parent = Reader(self._parts, config, {"put": extra}), Address.of(config)
        if self._plain:
            new = NewCheckpoint(parent, checkpoint, metadata, new_versions)
            return (yield from _put_plain(self._plain, reader, config, new))
        key = yield from tenants.writing_key(reader, parent)
        metadata = get_checkpoint_metadata(config, metadata)
        new = NewCheckpoint(parent, checkpoint, metadata, new_versions)
        yield from saving.save_checkpoint(reader, key, new)
        return reader.returned(new.at, reader.savers_keys)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, path: str, extra: Extra
    ) -> Steps[None]:
        if self._plain:
            return (yield from self._plain.put_writes(config, writes, task_id, path, extra))
        reader, at = Reader(self._parts, config, {"put_writes": extra}), Address.of(config)
        key = yield from tenants.writing_key(reader, at)
        return (yield from saving.save_writes(reader, key, at, writes, task_id, path))

    def delete_thread(self, thread_id: str, extra: Extra) -> Steps[Any]:
        from sealpoint.wrappers.sealed.deleting import delete_threads

        if extra:
            yield from self.prepare(with_keys(None, extra))
        call = self.inner.call("delete_thread", thread_id, **extra)
        return (yield from delete_threads(self._reader_for(extra), [thread_id], call))

    def delete_for_runs(self, run_ids: Sequence[str], extra: Extra) -> Steps[Any]:
        from sealpoint.wrappers.sealed.deleting import delete_for_runs

        call = self.inner.call("delete_for_runs", run_ids, **extra)
        return delete_for_runs(self._reader_for(extra), run_ids, call)

    def prune(self, thread_ids: Sequence[str], strategy: str, extra: Extra) -> Steps[Any]:
        from sealpoint.wrappers.sealed.deleting import prune

        call = self.inner.call("prune", thread_ids, strategy=strategy, **extra)
        return prune(self._reader_for(extra), thread_ids, strategy, call)

    def copy_thread(self, source: str, target: str, extra: Extra) -> Steps[None]:
        from sealpoint.wrappers.sealed.copying import copy_thread

        _refuse_unused(extra, reader := self._reader_for(extra))
        return copy_thread(reader, source, target, self._plain)

    def _reader_for(self, extra: Extra) -> Reader:
        """Return a reader for a call that has no config, in the scope that its arguments name."""
        return Reader(self._parts, None, scoped_by=with_keys(None, extra))


def _refuse_unused(extra: Extra, reader: Reader) -> None:
    """Raise at an argument for one of the saver's methods that a seal takes the place of."""
    if unused := extra.keys() - reader.keys.keys():
        raise ConfigError(
            f"The argument {min(unused)!r} cannot reach the saver: under a seal, sealpoint does "
            "this call's work itself",
            "Leave it out.",
        )


def _checked_against_children(
    reader: Reader, at: Address, verified: VerifiedCheckpoint | None
) -> Steps[VerifiedCheckpoint | None]:
    """Hold a checkpoint to the children that this worker has loaded, if those still exist.

    A host may walk a `DeltaChannel`'s ancestors itself, by one `get_tuple` after another.
    """
    for child_id, child in reader.cache.entry(reader.name(at)).children.items():
        try:
            if verified is None:
                raise gate.missing_ancestor()
            verified = reader.through_gate(verified.opened, verified.related, None, child)
        except TamperError:
            if (yield from reader.fetch(at.at(child_id))):
                raise
    return verified


def _check_never_loaded(
    reader: Reader, at: Address, summary: CheckpointSummary | None, channels: Sequence[str]
) -> Steps[None]:
    """Raise if a checkpoint is gone since it was loaded: an empty history would be wrong."""
    if summary and not summary.versions.keys().isdisjoint(channels):
        yield from _check_not_deleted(reader, at)
        raise gate.missing_ancestor()


def _check_not_deleted(reader: Reader, at: Address) -> Steps[None]:
    """Raise an error that is no alarm, if the witness knows that the thread has been deleted."""
    if reader.parts.witness:
        entry, _ = yield from reader.parts.witness.read(at, reader.scope)
        # Its entries go first, and its marker comes last.
        is_forgotten = not entry.at.checkpoint_id or entry.deletion
        if is_forgotten and not (yield from reader.fetch(at)):
            raise ConfigError(
                "The thread was deleted while it was being loaded", "Load it again."
            ) from None


def _put_plain(
    plain: "PlainOperations", reader: Reader, config: RunnableConfig, new: NewCheckpoint
) -> Steps[RunnableConfig]:
    """Store a checkpoint with no seal, under `seal_writes=False`."""
    values, versions = new.checkpoint["channel_values"], new.checkpoint["channel_versions"]
    parent, new_versions = reader.cache.entry(reader.name(new.parent)).summary, new.new_versions
    # An unchanged value of a sealed parent may have no row that a plain checkpoint can name.
    if parent is None or parent.is_sealed:
        new_versions = {name: v for name, v in versions.items() if name in values} | new_versions
    stored = yield from plain.put(
        config, new.checkpoint, new.metadata, new_versions, reader.extra["put"]
    )
    tenant = parent.tenant if parent else None
    summary = CheckpointSummary(
        False, new.parent.checkpoint_id, dict(versions), set(values), {}, tenant
    )
    reader.cache.add_checkpoint(reader.name(new.at), summary)
    return stored
