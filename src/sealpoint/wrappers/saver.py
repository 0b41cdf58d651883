"""What both savers share: each method of LangGraph's API, sync and async, over one set of steps."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import cache
from typing import Any, Protocol, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from sealpoint._langgraph import DeltaChannelHistory
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps, arun, astream, run, stream
from sealpoint.wrappers import pauses
from sealpoint.wrappers.inner import Inner, named_in
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.policy import cipher_of
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.takeover import Wrapper, holdings_of

T = TypeVar("T")
AnySaver = BaseCheckpointSaver[Any]
Histories = Mapping[str, DeltaChannelHistory]

_OPTIONAL_METHODS = ("prune", "copy_thread", "delete_for_runs", "get_transcript")


class Operations(Protocol):
    """What a wrapper does for each call."""

    inner: Inner
    writing: JsonPlusSerializer

    def get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]: ...

    def search(self, config: RunnableConfig | None, query: dict[str, Any]) -> Steps[None]:
        """Emits each tuple."""

    def history(self, config: RunnableConfig, channels: Sequence[str]) -> Steps[Histories]: ...

    def transcript(self, config: RunnableConfig, ref: Any) -> Steps[Any]: ...

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Steps[RunnableConfig]: ...

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> Steps[None]: ...

    def delete_thread(self, thread_id: str) -> Steps[None]: ...

    def delete_for_runs(self, run_ids: Sequence[str]) -> Steps[None]: ...

    def prune(self, thread_ids: Sequence[str], strategy: str) -> Steps[None]: ...

    def copy_thread(self, source: str, target: str) -> Steps[None]: ...


class SaverWrapper(BaseCheckpointSaver[Any], Wrapper):
    original: AnySaver
    _serializer: JsonPlusSerializer
    _operations: Operations
    early_wrapper: "SaverWrapper | None" = None
    """Only for a saver from `protect_saver`: its stand-in until its graphs are loaded."""
    _supplied: frozenset[str] = frozenset()
    """Optional methods that the wrapper has even where the saver has not."""

    def __new__(cls, saver: object = None, *_args: Any, **_kwargs: Any) -> Self:
        # Callers tell what a saver can do by which methods its class overrides.
        if saver is not None and "_lacks" not in vars(cls):
            lacks = frozenset(_lacking_methods(type(saver))) - cls._supplied
            cls = _lacking(cls, lacks)  # type: ignore[arg-type]
        return super().__new__(cls)

    def _attach(
        self, serializer: JsonPlusSerializer, operations: Operations, protection: Protection
    ) -> None:
        self.original, self._operations = operations.inner.original, operations
        self._serializer, self.protection = serializer, protection
        ciphers = (cipher_of(serde) for serde, _ in holdings_of(self.original).serializers)
        cipher = next(filter(None, ciphers), None)
        self.serde = EncryptedSerializer(cipher, serializer) if cipher else serializer
        self._widened: dict[int, Self] = {}

    def __getattr__(self, name: str) -> Any:
        """The saver's own additions, such as `setup` and `conn`."""
        if name == "_operations" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._operations.inner.view, name)

    @property
    def config_specs(self) -> list[Any]:
        return self.original.config_specs

    def _with_serializer(self, serializer: JsonPlusSerializer) -> Self:
        raise NotImplementedError

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        serializer = self._serializer.with_msgpack_allowlist(extra_allowlist)
        if serializer is self._serializer:
            return self
        # LangGraph asks again at each run of a subgraph.
        if id(serializer) not in self._widened:
            self._widened = {id(serializer): self._with_serializer(serializer)}
        return self._widened[id(serializer)]

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.original.get_next_version(current, channel)

    def _guarded(self, config: RunnableConfig | None, steps: Steps[T]) -> Steps[T]:
        try:
            yield from self._operations.inner.checked(config)
            return (yield from steps)
        except SealpointError as error:
            log_refusal(error.locate(*named_in(config)))
            raise error from None

    def _get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        pauses.forget(config)
        Address.of(config)
        return self._guarded(config, self._operations.get_tuple(config))

    def _search(self, config: RunnableConfig | None, query: dict[str, Any]) -> Steps[None]:
        _check_query(**query)
        return self._guarded(config, self._operations.search(config, query))

    def _saving(
        self, config: RunnableConfig, steps: Steps[T], values: Any, task_id: str = ""
    ) -> Steps[T]:
        try:
            with JsonPlusSerializer.storing(values):
                result = yield from self._guarded(config, steps)
            pauses.raise_kept(task_id, values)
            self._operations.writing.warn_of_unlisted()
        except pauses.FAILURES as error:
            pauses.keep(config, error)
            raise
        return result

    def _put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Steps[RunnableConfig]:
        try:
            values = self._operations.writing.as_declared(checkpoint["channel_values"])
            checkpoint, metadata = (
                {**checkpoint, "channel_values": values},
                _as_stock_returns(metadata),
            )
            return (yield from self._operations.put(config, checkpoint, metadata, new_versions))
        except SealpointError as error:
            raise error.locate(checkpoint_id=checkpoint["id"]) from None

    def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> Steps[None]:
        writes = self._operations.writing.writes_as_declared(writes)
        yield from self._operations.put_writes(config, writes, task_id, path)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run(self._get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await arun(self._get_tuple(config))

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        yield from stream(self._search(config, query))

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async with aclosing(astream(self._search(config, query))) as rows:
            async for row in rows:
                yield row

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Histories:
        return run(self._guarded(config, self._operations.history(config, channels)))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Histories:
        return await arun(self._guarded(config, self._operations.history(config, channels)))

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return run(self._guarded(config, self._operations.transcript(config, ref)))

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await arun(self._guarded(config, self._operations.transcript(config, ref)))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        steps = self._put(config, checkpoint, metadata, new_versions)
        return run(self._saving(config, steps, checkpoint["channel_values"].items()))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        steps = self._put(config, checkpoint, metadata, new_versions)
        return await arun(self._saving(config, steps, checkpoint["channel_values"].items()))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        steps = self._put_writes(config, writes, task_id, task_path)
        run(self._saving(config, steps, writes, task_id))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        steps = self._put_writes(config, writes, task_id, task_path)
        await arun(self._saving(config, steps, writes, task_id))

    def delete_thread(self, thread_id: str) -> None:
        run(self._operations.delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await arun(self._operations.delete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        run(self._guarded(None, self._operations.delete_for_runs(run_ids)))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await arun(self._guarded(None, self._operations.delete_for_runs(run_ids)))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run(self._guarded(None, self._operations.prune(thread_ids, strategy)))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await arun(self._guarded(None, self._operations.prune(thread_ids, strategy)))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run(self._guarded(None, self._operations.copy_thread(source_thread_id, target_thread_id)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        steps = self._operations.copy_thread(source_thread_id, target_thread_id)
        await arun(self._guarded(None, steps))


def _lacking_methods(cls: type) -> Iterator[str]:
    for name in _OPTIONAL_METHODS:
        for variant in (name, f"a{name}"):
            default = getattr(BaseCheckpointSaver, variant, None)
            if default is not None and getattr(cls, variant, default) is default:
                yield variant


@cache
def _lacking(cls: type, names: frozenset[str]) -> Any:
    members = {name: getattr(BaseCheckpointSaver, name) for name in names}
    return type(cls.__name__, (cls,), {**members, "_lacks": names, "__module__": cls.__module__})


def _check_query(filter: Any = None, before: Any = None, limit: Any = None, **_: Any) -> None:
    """Inside a saver, a caller's mistake would fail just as a damaged row does."""
    if not (
        isinstance(filter, Mapping | None)
        and all(isinstance(key, str) for key in filter or ())
        and (before is None or (isinstance(before, Mapping) and "configurable" in before))
        and isinstance(limit, int | None)
    ):
        raise ConfigError(
            "list takes a dict with text keys as filter, a checkpoint's config as before, and a "
            "whole number as limit"
        )


def _as_stock_returns(metadata: Mapping[str, Any]) -> Any:
    """LangGraph's delta counters are tuples that every stock saver gives back as lists."""
    counters = metadata.get(DELTA_COUNTERS)
    if not isinstance(counters, dict):
        return metadata
    return {**metadata, DELTA_COUNTERS: {name: list(pair) for name, pair in counters.items()}}
