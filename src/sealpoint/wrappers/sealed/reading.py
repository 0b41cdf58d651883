"""Fetching a checkpoint, authenticating it, and only then decoding it."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import TASKS

from sealpoint.backends.opaque import with_leaves
from sealpoint.errors import SealpointError, TamperError
from sealpoint.keys.provider import tenant_finder
from sealpoint.seal import links, segments
from sealpoint.seal import writes as calls
from sealpoint.seal.checkpoints import OpenedCheckpoint, Opener
from sealpoint.seal.compaction import CompactValue
from sealpoint.seal.record import Record, Sealer
from sealpoint.seal.rows import Address, Encoded, UnverifiedCheckpoint, ValueLayout
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.inner import Inner, check_shape, errors_in, routed
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.refusals import one_error
from sealpoint.wrappers.sealed.cache import CheckpointCache, CheckpointSummary, summary_of
from sealpoint.wrappers.serializers import Serializers

Hosted = dict[str, dict[bytes, bytes]]
"""The segments that each of some checkpoints holds."""


class Reader:
    def __init__(self, inner: Inner, options: SealOptions, serializers: Serializers) -> None:
        self.inner, self.options, self.serializers = inner, options, serializers
        self.backend = inner.backend
        self.sealer = Sealer(options.keys, serializers.listed.settings.limits)
        self.opener = Opener(self.sealer, options.reads_unsealed)
        self.recall = CheckpointCache()
        self.tenant_of = tenant_finder(options.keys)

    def row(self, config: RunnableConfig | None, at: Address) -> Steps[UnverifiedCheckpoint | None]:
        """What the store has at an address. Nothing is authenticated."""
        row = None
        with self.inner.reading() as failures:
            row = yield self.inner.call("get_tuple", routed(config, at))
        if row is not None:
            return self.stored(row, at, failures)
        if failures:
            raise self.one_error(failures).locate(at.thread_id, at.checkpoint_id)
        return None

    def stored(
        self, row: CheckpointTuple, asked: Address, failures: list[SealpointError]
    ) -> UnverifiedCheckpoint:
        """A row as the checkpoint that was asked for, whichever the row says that it is."""
        claimed = Address.of(row.config)
        at = asked.at(asked.checkpoint_id or claimed.checkpoint_id)
        if failures:
            raise self.one_error([*errors_in(row), *failures]).locate(
                at.thread_id, at.checkpoint_id
            )
        if claimed.as_text != at.as_text or type(at.checkpoint_id) is not str:
            raise TamperError(
                "The store answered with a row of another thread, namespace or checkpoint",
                "If it matches ids without regard to case, use ids that differ by more than case. "
                "Otherwise treat it as compromised.",
            )
        with self.inner.reading() as failures:
            stored = self.backend.stored(row, at)
        if failures:
            raise failures[0].locate(at.thread_id, at.checkpoint_id)
        self.inner.check_read_through_us()
        return stored

    def one_error(self, errors: list[SealpointError]) -> SealpointError:
        return one_error(errors, self.serializers.listed.registry.allowlist)

    def fetch(
        self, config: RunnableConfig | None, at: Address, only: Collection[str] | None = None
    ) -> Steps[OpenedCheckpoint | None]:
        stored = yield from self.row(config, at)
        return (yield from self.authenticate(config, stored, only)) if stored else None

    def authenticate(
        self,
        config: RunnableConfig | None,
        stored: UnverifiedCheckpoint,
        only: Collection[str] | None = None,
    ) -> Steps[OpenedCheckpoint]:
        try:
            opened: OpenedCheckpoint = yield WithKeys(self.opener.checkpoint, stored, only)
            cleared = opened.record and links.cleared_parent(opened.record.header, stored.parent)
            if cleared and (yield from self.row(config, stored.at.at(cleared))):
                raise links.changed_parent()
        except SealpointError as error:
            raise error.locate(stored.at.thread_id, stored.at.checkpoint_id) from None
        return opened

    def owner(self, opened: OpenedCheckpoint) -> str | None:
        """The tenant that a checkpoint belongs to: its key's, the one it names, or its writes'."""
        if self.tenant_of is None:
            return None
        if opened.record and opened.record.key.tenant is not None:
            return opened.record.key.tenant
        metadata = self.metadata(opened)
        configurable = {**metadata, "thread_id": opened.stored.at.thread_id}
        with suppress(LookupError):
            named = self.tenant_of({"configurable": configurable, "metadata": metadata})
            if named is not None:
                return named
        keys = (write.content.key for write in opened.writes if type(write.content) is Record)
        return next((key.tenant for key in keys if key.tenant is not None), None)

    def settled(
        self, opened: OpenedCheckpoint, counted_on: Collection[tuple[str, int]] = ()
    ) -> calls.CompleteWrites:
        try:
            return calls.settle(opened.writes, counted_on, in_order=self.backend.writes_in_order)
        except SealpointError as error:
            at = opened.stored.at
            raise error.locate(at.thread_id, at.checkpoint_id) from None

    def hosted(
        self, config: RunnableConfig | None, at: Address, hosts: Collection[str], hosted: Hosted
    ) -> Steps[None]:
        """Add the segments of these checkpoints to `hosted`."""
        for host in hosts:
            if host not in hosted:
                stored = yield from self.row(config, at.at(host))
                record = stored and (yield WithKeys(self.opener.head, stored))
                hosted[host] = record.header.segments if record else {}

    def compact_values(
        self,
        config: RunnableConfig | None,
        opened: OpenedCheckpoint,
        hosted: Hosted | None = None,
        only: Collection[str] | None = None,
    ) -> Steps[dict[str, CompactValue]]:
        """`hosted` carries segments over to the next checkpoint of a history."""
        if opened.record is None or not opened.record.header.compact:
            return {}
        header, at = opened.record.header, opened.stored.at
        hosted, hosts = {} if hosted is None else hosted, segments.hosts(header, only)
        for unused in hosted.keys() - hosts:
            del hosted[unused]
        hosted[at.checkpoint_id] = header.segments
        yield from self.hosted(config, at, hosts, hosted)

        def find(name: bytes, host: str | None) -> bytes | None:
            if host is not None:
                return hosted[host].get(name)
            row = opened.values[segments.row_name(name)]
            return row.body.data if type(row) is Record else None

        values = {}
        for channel, layout in header.compact.items():
            try:
                if only is None or channel in only:
                    values[channel] = CompactValue(
                        layout, *segments.assemble(layout, find, self.sealer.limits)
                    )
            except SealpointError as error:
                raise error.locate(at.thread_id, at.checkpoint_id, channel) from None
        return values

    def metadata(self, opened: OpenedCheckpoint) -> Any:
        if record := opened.record:
            return self.serializers.decode(record._replace(body=Encoded(*record.header.metadata)))
        return with_leaves(opened.stored.metadata, self.serializers.decode)

    def decode(
        self, opened: OpenedCheckpoint, compact: dict[str, CompactValue], writes: list[calls.Write]
    ) -> CheckpointTuple:
        errors: list[SealpointError] = []
        record, at = opened.record, opened.stored.at

        def load(content: Any, channel: str | None = None) -> Any:
            try:
                return self.serializers.decode(content)
            except SealpointError as error:
                errors.append(error.locate(at.thread_id, at.checkpoint_id, channel))
                return None

        checkpoint = load(record or opened.stored.body)
        rows = {n: v for n, v in opened.values.items() if not record or n in record.header.in_rows}
        values = {name: load(content, name) for name, content in rows.items()}
        for name, value in compact.items() if record else ():
            values[name] = load(
                record and record._replace(body=Encoded("msgpack", value.data)), name
            )
        pending = [(w.task_id, w.channel, load(w.content, w.channel)) for w in writes]
        if errors:
            raise self.one_error(errors)
        try:
            check_shape(checkpoint, metadata := self.metadata(opened))
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id) from None
        checkpoint = checkpoint | {"channel_values": checkpoint["channel_values"] | values}
        parent = at.at(opened.stored.parent).config if opened.stored.parent else None
        return CheckpointTuple(at.config, checkpoint, metadata, parent, pending)

    def load(
        self,
        config: RunnableConfig | None,
        opened: OpenedCheckpoint,
        began: int,
        counted_on: Collection[tuple[str, int]] = (),
        hosted: Hosted | None = None,
    ) -> Steps[CheckpointTuple]:
        """Decode a checkpoint, and remember what a run that goes on from it will need.

        `began` is `recall.now()` from before the row was fetched.
        """
        at, settled = opened.stored.at, self.settled(opened, counted_on)
        compact = yield from self.compact_values(config, opened, hosted)
        row = self.decode(opened, compact, settled.made)
        key = opened.record and opened.record.key
        extends = self.options.compact and hosted is None
        self.recall.note_checkpoint(at, self._facts(opened, row), key, compact if extends else None)
        self.recall.note_read(at, settled.made, settled.attempts, began)
        return row

    def reload(self, config: RunnableConfig | None, at: Address) -> Steps[CheckpointTuple | None]:
        began = self.recall.now()
        opened = yield from self.fetch(config, at)
        return (yield from self.load(config, opened, began)) if opened else None

    def _facts(self, opened: OpenedCheckpoint, row: CheckpointTuple) -> CheckpointSummary:
        stored, owner = opened.stored, self.owner(opened)
        versions = row.checkpoint["channel_versions"]
        if opened.record:
            return summary_of(
                opened.record.header, versions, stored.cleartext, opened.record.key, owner
            )
        # A saver may make up an old checkpoint's pending sends as it loads; they have no row.
        rows = {
            name: versions.get(name)
            for name, cell in stored.values.items()
            if type(cell) is Encoded
            and name != TASKS
            and self.backend.layout is not ValueLayout.UNKNOWN
        }
        valued = set(row.checkpoint["channel_values"])
        return CheckpointSummary(False, stored.parent, dict(versions), valued, rows, owner)
