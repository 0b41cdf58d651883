"""What a sealed saver does for each call, as steps that run on a sync or an async saver."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from sealpoint.errors import SealpointError, TamperError
from sealpoint.savers import filters, pauses
from sealpoint.savers.backends import Backend
from sealpoint.savers.opaque import GATHERED
from sealpoint.savers.rows import Address, Authentic, Rows
from sealpoint.savers.sealing import Piece, Sealing
from sealpoint.savers.steps import Call, Steps
from sealpoint.savers.wrapper import address, as_stock_returns, reading
from sealpoint.seal import layout

# The in-memory and MongoDB savers do not store a call's writes at once.
_REREAD_DELAYS = (0.0, 0.02, 0.2)
_FIRST_PAGE, _LARGEST_PAGE = 16, 256
_MOST_REMEMBERED = 10_000


class Operations:
    def __init__(self, sealing: Sealing, backend: Backend) -> None:
        self._sealing = sealing
        self._backend = backend
        self._rows = Rows(sealing, backend)
        self.stored_apart: dict[tuple[str, str], dict[str, Any]] = {}
        """For each thread and namespace, the channel versions last seen to have a row.

        An unchanged value that is not in here is stored again, since a checkpoint may not vouch
        for a row that is missing.
        """

    def _remember(self, at: Address, versions: dict[str, Any]) -> None:
        if self._backend.stores_values_apart:
            if len(self.stored_apart) > _MOST_REMEMBERED:
                self.stored_apart.clear()
            self.stored_apart[str(at.thread_id), at.namespace] = versions

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Collection[str]
    ) -> Steps[RunnableConfig]:
        at = Address.of(config)
        known = self.stored_apart.get((str(at.thread_id), at.namespace), {})
        metadata = as_stock_returns(get_checkpoint_metadata(config, metadata))
        try:
            sealed = self._rows.seal_checkpoint(at, checkpoint, metadata, new_versions, known)
            stored: RunnableConfig = yield Call("put", at.config, *sealed[:3])
            self._remember(at, sealed.stored_apart)
            self._sealing.coder.serializer.warn_of_unlisted()
        except pauses.FAILURES as error:
            raise _failed_save(error, config, checkpoint["id"]) from None
        return stored

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> Steps[None]:
        at = Address.of(config)
        try:
            sealed = self._rows.seal_writes(at, writes, task_id, path)
            yield Call("put_writes", at.config, sealed, task_id, path)
            pauses.raise_kept(task_id, writes)
            self._sealing.coder.serializer.warn_of_unlisted()
        except pauses.FAILURES as error:
            raise _failed_save(error, config, at.checkpoint_id) from None

    def get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        pauses.forget(config)
        found = yield from self._fetch(config)
        if found is None:
            return None
        if found.values:
            versions = found.row.checkpoint["channel_versions"]
            # Postgres makes up an old checkpoint's pending sends as it loads; they have no row.
            stored = (name for name, piece in found.values.items() if piece.tag != GATHERED)
            self._remember(found.address, {name: versions.get(name) for name in stored})
        return self.decode(found)

    def decode(self, found: Authentic) -> CheckpointTuple:
        with reading(found.address.config):
            return self._rows.decode(found)

    def _fetch(
        self, config: RunnableConfig, only: Collection[str] | None = None
    ) -> Steps[Authentic | None]:
        asked = Address.of(config)
        with reading(config, TamperError):
            row = yield Call("get_tuple", config)
        if row is None:
            return None
        at = asked.at(asked.checkpoint_id or Address.of(row.config).checkpoint_id)
        return (yield from self._authenticate(row, at, only))

    def _authenticate(
        self, row: CheckpointTuple, at: Address, only: Collection[str] | None = None
    ) -> Steps[Authentic]:
        with reading(at.config, TamperError):
            for delay in (*_REREAD_DELAYS, None):
                try:
                    found = self._rows.authenticate(row, at, only)
                    break
                except layout.IncompleteCall as error:
                    if delay is None:
                        raise TamperError(error.problem) from None
                yield Call("sleep", delay)
                row = (yield Call("get_tuple", at.config)) or row
            was_cleared = layout.check_parent(found.parent, found.shown_parent)
            if was_cleared and (yield Call("get_tuple", at.at(found.parent).config)):
                raise layout.changed_parent()
        return found

    def search(
        self,
        config: RunnableConfig | None,
        wanted: Mapping[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Steps[list[Authentic]]:
        # Rows from before a key was made searchable do not show it. Within one thread it costs
        # little to find those too; across all threads, the store's index is the point.
        searchable = self._sealing.options.searchable if address(config)[0] is None else ()
        by_store, left = filters.split(wanted or {}, self._backend, searchable)
        with reading(config, TamperError):
            rows = yield Call(
                "list",
                config,
                filter=by_store or None,
                before=before,
                limit=None if left else limit,
            )
        matching: list[Authentic] = []
        for row in rows:
            if left and limit is not None and len(matching) >= limit:
                break
            found = yield from self._authenticate(row, Address.of(row.config))
            with reading(row.config):
                metadata = self._rows.metadata(found) if wanted else {}
                if found.facts and not filters.matches(metadata, by_store, self._backend):
                    raise layout.changed_metadata()
                if filters.matches(metadata, left, self._backend):
                    matching.append(found)
        return matching

    def delta_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Steps[Mapping[str, DeltaChannelHistory]]:
        """Walk the sealed parent links. The saver's own walk returns nothing to authenticate."""
        history: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        unseeded = set(channels)
        child = (yield from self._fetch(config, ())) if channels else None
        page: dict[str, CheckpointTuple] = {}
        size, walked = _FIRST_PAGE, set()
        while child and child.parent and unseeded and child.parent not in walked:
            walked.add(child.parent)
            at = child.address.at(child.parent)
            with reading(at.config, TamperError):
                if child.parent not in page:
                    earlier = Call(
                        "list", at.at(None).config, before=child.address.config, limit=size
                    )
                    page = {Address.of(row.config).checkpoint_id: row for row in (yield earlier)}
                    size = min(2 * size, _LARGEST_PAGE)
                row = page.get(child.parent) or (yield Call("get_tuple", at.config))
            if row is None:
                self._check_not_needed(child, unseeded)
                break
            child = yield from self._authenticate(row, at, unseeded)
            for task_id, channel, piece in reversed(child.writes):
                if channel in unseeded:
                    value = self._load(piece, at, channel)
                    history[channel]["writes"].append((task_id, channel, value))
            for channel, seed in self._seeds(child, unseeded).items():
                history[channel]["seed"] = seed
                unseeded.remove(channel)
        for entry in history.values():
            entry["writes"].reverse()
        return history

    def _load(self, piece: Piece, at: Address, channel: str) -> Any:
        try:
            return self._sealing.load(piece)
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id, channel) from None

    def _seeds(self, found: Authentic, channels: set[str]) -> dict[str, Any]:
        if found.facts and not found.values and channels.isdisjoint(found.facts["held"]):
            return {}
        found.writes = []
        values = self.decode(found).checkpoint["channel_values"]
        return {name: values[name] for name in channels if name in values}

    def _check_not_needed(self, orphan: Authentic, channels: set[str]) -> None:
        if orphan.facts is None:
            return
        decoded = self.decode(orphan)
        needed = channels & decoded.checkpoint["channel_versions"].keys()
        if orphan.shown_parent is None and layout.DELTA_COUNTERS not in decoded.metadata:
            return  # Pruned. LangGraph also asks for the history of other empty channels.
        if needed:
            thread_id, _, checkpoint_id = orphan.address
            raise layout.missing_ancestor().locate(thread_id, checkpoint_id, min(needed))

    def copy_thread(self, source: str, target: str) -> Steps[None]:
        """Every record is bound to its thread, so a copy has to be sealed anew."""
        everything = yield from self.search({"configurable": {"thread_id": source}}, {}, None, None)
        for found in sorted(everything, key=lambda found: found.address[1:]):
            row = self.decode(found)
            at = found.address._replace(thread_id=target)
            yield from self.put(at.at(found.shown_parent).config, row.checkpoint, row.metadata, ())
            for task_id, path, writes in _calls(found, row):
                yield from self.put_writes(at.config, writes, task_id, path)


def _failed_save(error: Exception, config: RunnableConfig, checkpoint_id: str) -> Exception:
    if isinstance(error, SealpointError):
        error.locate(address(config)[0], checkpoint_id)
    pauses.keep(config, error)
    return error


def _calls(found: Authentic, row: CheckpointTuple) -> Iterator[tuple[str, str, list[Any]]]:
    """A checkpoint's writes as one call for each task, with every write in the slot it had."""
    decoded = zip(found.writes, row.pending_writes or (), strict=True)
    by_task = sorted(decoded, key=lambda pair: pair[0].task_id)
    for task_id, group in groupby(by_task, key=lambda pair: pair[0].task_id):
        special: list[tuple[str, Any]] = []
        regular: list[tuple[str, Any]] = []
        path = ""
        for (_, channel, piece), (_, _, value) in group:
            facts = piece.facts or {}
            path = facts.get("path", path)
            if channel in WRITES_IDX_MAP:
                special.append((channel, value))
                continue
            # A gap is where a special write stood; repeating it changes nothing.
            while special and len(regular) < facts.get("slot", 0):
                regular.append(special[0])
            regular.append((channel, value))
        yield task_id, path, [*regular, *special]
