"""A saver under the allowlist, whose rows stock LangGraph still reads."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from sealpoint.codec import tags
from sealpoint.errors import EncodeError, LimitError, SealpointError
from sealpoint.savers import backends, pauses
from sealpoint.savers.backends import AnySaver
from sealpoint.savers.coder import Coder, one_error
from sealpoint.savers.wrapper import (
    SaverWrapper,
    address,
    as_stock_returns,
    check_shape,
    keeping_byte_arrays,
    reading,
)
from sealpoint.seal.layout import RECORD_KEY, survives_jsonb

_Failures = list[tuple[dict[str, Any], SealpointError]]
_failures: ContextVar[_Failures] = ContextVar("sealpoint_failures")


@dataclass(frozen=True)
class _Carried:
    """Keeps Postgres from inlining a scalar that JSONB would change or refuse."""

    value: Any


class _WatchedSerde:
    """Lets a saver finish reading past a failure, so that one error can list every blocked type."""

    def __init__(self, coder: Coder) -> None:
        self._coder = coder
        self.was_used = False

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        self.was_used = True
        return self._coder.dumps(obj.value if type(obj) is _Carried else obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        self.was_used = True
        try:
            return self._coder.loads(*data)
        except SealpointError as error:
            failures = _failures.get(None)
            if failures is None:
                raise
            # It has what savers look for in a checkpoint, and never leaves the wrapper.
            stand_in: dict[str, Any] = {"channel_versions": {}, "channel_values": {}}
            failures.append((stand_in, error))
            return stand_in


class ProtectedSaver(SaverWrapper):
    def __init__(self, saver: AnySaver, coder: Coder) -> None:
        self.original, self.coder, self.serde = saver, coder, coder.serde
        self._watched = _WatchedSerde(coder)
        self.inner = backends.with_serializer(saver, self._watched)
        found = {backends.backend_of(store) for store in (saver, *backends.delegates_of(saver))}
        self._inlines_scalars = backends.POSTGRES in found
        self._stores_whole = bool(found & {backends.SQLITE, backends.MONGODB})
        self._is_known = found != {None}

    def with_coder(self, coder: Coder) -> Self:
        return type(self)(self.original, coder)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        pauses.forget(config)
        with self._loading(config) as loaded:
            loaded.append(row := self.inner.get_tuple(config))
        return row

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        pauses.forget(config)
        with self._loading(config) as loaded:
            loaded.append(row := await self.inner.aget_tuple(config))
        return row

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        rows = iter(self.inner.list(config, **query))
        try:
            while True:
                with self._loading(config) as loaded:
                    loaded.append(row := next(rows, None))
                if row is None:
                    return
                yield row
        finally:
            # A saver holds its lock until its generator ends.
            getattr(rows, "close", tuple)()

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        rows = aiter(self.inner.alist(config, **query))
        try:
            while True:
                with self._loading(config) as loaded:
                    loaded.append(row := await anext(rows, None))
                if row is None:
                    return
                yield row
        finally:
            if close := getattr(rows, "aclose", None):
                await close()

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        with self._loading(config):
            return self.inner.get_delta_channel_history(config=config, channels=channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        with self._loading(config):
            return await self.inner.aget_delta_channel_history(config=config, channels=channels)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        with self._loading(config):
            return self.inner.get_transcript(config=config, ref=ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        with self._loading(config):
            return await self.inner.aget_transcript(config=config, ref=ref)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        with self._storing(config, checkpoint["channel_values"].items(), checkpoint["id"]):
            return self.inner.put(config, *self._carrying(checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        with self._storing(config, checkpoint["channel_values"].items(), checkpoint["id"]):
            return await self.inner.aput(
                config, *self._carrying(checkpoint, metadata, new_versions)
            )

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        with self._storing(config, writes, task_id=task_id):
            self.inner.put_writes(config, writes, task_id, *self._path_argument(task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        with self._storing(config, writes, task_id=task_id):
            await self.inner.aput_writes(config, writes, task_id, *self._path_argument(task_path))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.inner.copy_thread(source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self.inner.acopy_thread(source_thread_id, target_thread_id)

    def _carrying(
        self, checkpoint: Checkpoint, metadata: CheckpointMetadata, new_versions: ChannelVersions
    ) -> tuple[Checkpoint, CheckpointMetadata, ChannelVersions]:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        if self._inlines_scalars and (
            carried := {
                channel: _Carried(value)
                for channel, value in values.items()
                if isinstance(value, str | int | float)
                and not survives_jsonb(value)
                and channel in versions
            }
        ):
            checkpoint = {**checkpoint, "channel_values": {**values, **carried}}
            # An unchanged one may have been inline so far, with no row of its own.
            new_versions = {**{channel: versions[channel] for channel in carried}, **new_versions}
        elif self._stores_whole:
            checkpoint = keeping_byte_arrays(checkpoint)
        return checkpoint, as_stock_returns(metadata), new_versions

    @contextmanager
    def _storing(
        self,
        config: RunnableConfig,
        values: Iterable[tuple[str, Any]],
        checkpoint_id: Any = None,
        task_id: str = "",
    ) -> Iterator[None]:
        try:
            yield
            pauses.raise_kept(task_id, values)
            self._check_guarded(values)
            self.coder.serializer.warn_of_unlisted()
        except pauses.FAILURES as error:
            if isinstance(error, EncodeError | LimitError):
                error.locate(address(config)[0], checkpoint_id or address(config)[1])
                if error.channel is None:
                    error.locate(channel=next((c for c, v in values if not self._encodes(v)), None))
            pauses.keep(config, error)
            raise

    def _encodes(self, value: Any) -> bool:
        try:
            self.coder.serializer.dumps_quietly(value)
        except SealpointError:
            return False
        return True

    @contextmanager
    def _loading(self, config: RunnableConfig | None) -> Iterator[Any]:
        """The caller adds the tuple that it read, to be checked and to locate any failure."""
        failures: _Failures = []
        loaded: Any = []
        token = _failures.set(failures)
        with reading(config):
            try:
                yield loaded
            except Exception:
                if not failures:
                    raise
            finally:
                _failures.reset(token)
            row = loaded[0] if loaded else None
            if failures:
                raise self._located(failures, row)
        if row is not None:
            with reading(row.config):
                if isinstance(row.checkpoint, dict) and RECORD_KEY in row.checkpoint:
                    raise tags.unreadable(tags.SEALED)
                check_shape(row.checkpoint, row.metadata)
                self._check_guarded(row.checkpoint["channel_values"].items())

    def _located(self, failures: _Failures, row: CheckpointTuple | None) -> SealpointError:
        channels = {}
        if row is not None:
            values = row.checkpoint.get("channel_values", {})
            channels = {id(value): channel for channel, value in values.items()}
            channels |= {id(value): channel for _, channel, value in row.pending_writes or ()}
        for stand_in, error in failures:
            error.locate(*address(row.config if row else None), channels.get(id(stand_in)))
        return one_error([error for _, error in failures], self.coder)

    def _check_guarded(self, values: Iterable[tuple[str, Any]]) -> None:
        """A saver of someone else's may turn out to serialize in its own way."""
        if self._is_known or self._watched.was_used:
            return
        if not all(survives_jsonb(value) for _, value in values):
            raise backends.unguarded(self.original)
