"""What both savers share: each method of LangGraph's API, sync and async, over one set of steps.

A wrapper is transparent. Arguments and attributes that it does not know are the saver's.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import cache
from typing import Any, Protocol, Self, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from sealpoint._langgraph import DeltaChannelHistory
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import SealpointError
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps, arun, astream, run, stream
from sealpoint.wrappers import arguments, pauses
from sealpoint.wrappers.configs import named_in, with_keys
from sealpoint.wrappers.inner import Inner
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.policy import check_takes_allowlist, cipher_of, protections_of
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.takeover import Wrapper, holdings_of

T = TypeVar("T")
AnySaver = BaseCheckpointSaver[Any]
Histories = Mapping[str, DeltaChannelHistory]
Extra = Mapping[str, Any]
"""The arguments of a call that only the application's saver knows."""

_OPTIONAL_METHODS = ("prune", "copy_thread", "delete_for_runs", "get_transcript")
_USUAL_QUERY = ("filter", "before", "limit")


class Operations(Protocol):
    """What a wrapper does for each call."""

    inner: Inner
    writing: JsonPlusSerializer

    def prepare(self, config: RunnableConfig | None) -> Steps[None]:
        """Raise unless the saver can be used. It comes before each of the other operations."""

    def get_tuple(self, config: RunnableConfig, extra: Extra) -> Steps[CheckpointTuple | None]: ...

    def search(self, config: RunnableConfig | None, query: Extra, extra: Extra) -> Steps[None]:
        """Emit each tuple of a listing."""

    def history(
        self, config: RunnableConfig, channels: Sequence[str], extra: Extra
    ) -> Steps[Histories]: ...

    def transcript(self, config: RunnableConfig, ref: Any, extra: Extra) -> Steps[Any]: ...

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Any,
        metadata: Any,
        new_versions: Any,
        extra: Extra,
    ) -> Steps[RunnableConfig]: ...

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, path: str, extra: Extra
    ) -> Steps[None]: ...

    def delete_thread(self, thread_id: str, extra: Extra) -> Steps[Any]: ...

    def delete_for_runs(self, run_ids: Sequence[str], extra: Extra) -> Steps[Any]: ...

    def prune(self, thread_ids: Sequence[str], strategy: str, extra: Extra) -> Steps[Any]: ...

    def copy_thread(self, source: str, target: str, extra: Extra) -> Steps[Any]: ...


class SaverWrapper(BaseCheckpointSaver[Any], Wrapper):
    original: AnySaver
    early_wrapper: "SaverWrapper | None" = None
    """Only for a saver from `protect_saver`: its stand-in until its graphs are loaded."""
    _serializer: JsonPlusSerializer
    _operations: Operations
    _supplied: frozenset[str] = frozenset()
    """Optional methods that the wrapper has even where the saver has not."""
    _withheld: frozenset[str] = frozenset()
    """Methods of the saver that would go past the wrapper."""

    def __new__(cls, saver: object = None, *_args: Any, **_kwargs: Any) -> Self:
        # Callers tell what a saver can do by which methods its class overrides.
        if saver is not None and "_lacks" not in vars(cls):
            lacks = frozenset(_lacking_methods(type(saver))) - cls._supplied
            has = frozenset(name for name in _CONTEXT_METHODS if hasattr(type(saver), name))
            cls = _like_saver(cls, lacks, has)  # type: ignore[arg-type]
        return super().__new__(cls)

    def _attach(
        self, serializer: JsonPlusSerializer, operations: Operations, protection: Protection
    ) -> None:
        self.original, self.protection = operations.inner.original, protection
        self._serializer = serializer
        self._widened: dict[int, Self] = {}
        self._serde: tuple[object, SerializerProtocol] | None = None
        self._operations = operations  # From here on, a new attribute is the saver's.

    def __getattr__(self, name: str) -> Any:
        """Return one of the saver's own attributes, such as `setup` or `conn`."""
        if name == "_operations" or name.startswith("__") or name in self._withheld:
            raise AttributeError(name)
        return getattr(self._operations.inner.view, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_savers(name, value):
            setattr(self._operations.inner.view, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
        else:
            delattr(self.original, name)

    def __dir__(self) -> Collection[str]:
        return {*super().__dir__(), *dir(self.original)} - self._withheld

    def _is_savers(self, name: str, value: object) -> bool:
        """Tell whether an attribute is set on the saver. A wrapped method stays out here."""
        if "_operations" not in vars(self) or name in vars(self) or hasattr(type(self), name):
            return False
        if name in getattr(self.original, "__dict__", ()):
            return True
        if hasattr(type(self.original), name):
            return not inspect.isroutine(getattr(type(self.original), name))
        is_subclass = not type(self).__module__.startswith("sealpoint.")
        return not (is_subclass or callable(value))

    @property
    def serde(self) -> SerializerProtocol:
        """A serializer for the application's own use, under the same protection."""
        if self._serde is None or self._serde[0] is not self.original.serde:
            self._serde = self.original.serde, self._new_serde()
        return self._serde[1]

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        if serde is not self.serde:
            check_takes_allowlist(self.original, serde)
            self.original.serde = serde

    def _new_serde(self) -> SerializerProtocol:
        ciphers = (cipher_of(serde) for serde, _ in holdings_of(self.original).serializers)
        cipher = next(filter(None, ciphers), None)
        if seal := protections_of(self)[0].seal:  # It may be inside the application's wrapper.
            from sealpoint.wrappers.sealed.serde import SealedSerde

            return SealedSerde(self._serializer, seal, cipher)
        return EncryptedSerializer(cipher, self._serializer) if cipher else self._serializer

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

    def _extra(self, method: str, usual: int, args: Sequence[Any], kwargs: Extra) -> Extra:
        return arguments.by_name(self.original, method, usual, args, kwargs)

    def _logged(self, config: RunnableConfig | None, begin: Callable[[], Steps[T]]) -> Steps[T]:
        """Prepare and make an operation, and log it if it is refused."""
        try:
            yield from self._operations.prepare(config)
            return (yield from begin())
        except SealpointError as error:
            log_refusal(error.locate(*named_in(config)))
            raise error from None

    def _get_tuple(self, config: RunnableConfig, extra: Extra) -> Steps[CheckpointTuple | None]:
        _check_names_thread(config)
        pauses.forget(config)
        return self._logged(config, lambda: self._operations.get_tuple(config, extra))

    def get_tuple(self, config: RunnableConfig, *args: Any, **kw: Any) -> CheckpointTuple | None:
        return run(self._get_tuple(config, self._extra("get_tuple", 1, args, kw)))

    async def aget_tuple(
        self, config: RunnableConfig, *args: Any, **kw: Any
    ) -> CheckpointTuple | None:
        return await arun(self._get_tuple(config, self._extra("aget_tuple", 1, args, kw)))

    def _search(self, method: str, config: RunnableConfig | None, given: Extra) -> Steps[None]:
        if config is not None:
            arguments.check_config(config)
        arguments.check_query(**given)
        query = {name: value for name, value in given.items() if name in _USUAL_QUERY}
        if isinstance(before := named_in(query.get("before"))[1], UUID):  # Savers compare text.
            query["before"] = with_keys(query["before"], {"checkpoint_id": str(before)})
        extra = self._extra(method, 1, (), {n: v for n, v in given.items() if n not in query})
        return self._logged(config, lambda: self._operations.search(config, query, extra))

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        yield from stream(self._search("list", config, query))

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async with aclosing(astream(self._search("alist", config, query))) as rows:
            async for row in rows:
                yield row

    def _history(
        self, config: RunnableConfig, channels: Sequence[str], extra: Extra
    ) -> Steps[Histories]:
        _check_names_thread(config)
        arguments.check_channels(channels)
        return self._logged(config, lambda: self._operations.history(config, channels, extra))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str], **kw: Any
    ) -> Histories:
        extra = self._extra("get_delta_channel_history", 0, (), kw)
        return run(self._history(config, channels, extra))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str], **kw: Any
    ) -> Histories:
        extra = self._extra("aget_delta_channel_history", 0, (), kw)
        return await arun(self._history(config, channels, extra))

    def _transcript(self, config: RunnableConfig, ref: Any, extra: Extra) -> Steps[Any]:
        _check_names_thread(config)
        return self._logged(config, lambda: self._operations.transcript(config, ref, extra))

    def get_transcript(self, *, config: RunnableConfig, ref: Any, **extra: Any) -> Any:
        return run(self._transcript(config, ref, extra))

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any, **extra: Any) -> Any:
        return await arun(self._transcript(config, ref, extra))

    def _saving(
        self, config: RunnableConfig, begin: Callable[[], Steps[T]], values: Any, task_id: str = ""
    ) -> Steps[T]:
        """Make a write, and keep its failure from being lost in a subgraph's pause."""
        arguments.check_config(config)
        try:
            with JsonPlusSerializer.storing(values):
                result = yield from self._logged(config, begin)
            pauses.raise_kept(task_id, values)
            self._operations.writing.warn_of_unlisted()
        except pauses.FAILURES as error:
            pauses.keep(config, error)
            raise
        return result

    def _put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, versions: Any, extra: Extra
    ) -> Steps[RunnableConfig]:
        def steps() -> "Steps[RunnableConfig]":  # Quoted, or each call would build the type.
            operations = self._operations
            try:
                values = operations.writing.as_declared(checkpoint["channel_values"])
                handed = {**checkpoint, "channel_values": values}, _as_stock_returns(metadata)
                return (yield from operations.put(config, *handed, versions, extra))
            except SealpointError as error:
                raise error.locate(checkpoint_id=checkpoint["id"]) from None

        arguments.check_checkpoint(checkpoint)
        return self._saving(config, steps, checkpoint["channel_values"].items())

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        *args: Any,
        **kw: Any,
    ) -> RunnableConfig:
        extra = self._extra("put", 4, args, kw)
        return run(self._put(config, checkpoint, metadata, new_versions, extra))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        *args: Any,
        **kw: Any,
    ) -> RunnableConfig:
        extra = self._extra("aput", 4, args, kw)
        return await arun(self._put(config, checkpoint, metadata, new_versions, extra))

    def _put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, path: str, extra: Extra
    ) -> Steps[None]:
        def steps() -> "Steps[None]":
            handed = self._operations.writing.writes_as_declared(writes)
            return self._operations.put_writes(config, handed, task_id, path, extra)

        return self._saving(config, steps, writes, task_id)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
        *args: Any,
        **kw: Any,
    ) -> None:
        extra = self._extra("put_writes", 4 if args else 3, args, kw)
        run(self._put_writes(config, writes, task_id, task_path, extra))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
        *args: Any,
        **kw: Any,
    ) -> None:
        extra = self._extra("aput_writes", 4 if args else 3, args, kw)
        await arun(self._put_writes(config, writes, task_id, task_path, extra))

    def _on_threads(self, extra: Extra, operation: Callable[..., Steps[T]], *args: Any) -> Steps[T]:
        """Make an operation that has no config. Its further arguments stand in for one."""
        config: RunnableConfig | None = {"configurable": dict(extra)} if extra else None
        return self._logged(config, lambda: operation(*args, extra))

    # These return what the saver does, which may be a count.

    def delete_thread(self, thread_id: str, *args: Any, **kw: Any) -> Any:
        return run(
            self._operations.delete_thread(thread_id, self._extra("delete_thread", 1, args, kw))
        )

    async def adelete_thread(self, thread_id: str, *args: Any, **kw: Any) -> Any:
        extra = self._extra("adelete_thread", 1, args, kw)
        return await arun(self._operations.delete_thread(thread_id, extra))

    def delete_for_runs(self, run_ids: Sequence[str], *args: Any, **kw: Any) -> Any:
        extra = self._extra("delete_for_runs", 1, args, kw)
        return run(self._on_threads(extra, self._operations.delete_for_runs, run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str], *args: Any, **kw: Any) -> Any:
        extra = self._extra("adelete_for_runs", 1, args, kw)
        return await arun(self._on_threads(extra, self._operations.delete_for_runs, run_ids))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", **kw: Any) -> Any:
        extra = self._extra("prune", 1, (), kw)
        return run(self._on_threads(extra, self._operations.prune, thread_ids, strategy))

    async def aprune(
        self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", **kw: Any
    ) -> Any:
        extra = self._extra("aprune", 1, (), kw)
        return await arun(self._on_threads(extra, self._operations.prune, thread_ids, strategy))

    def copy_thread(
        self, source_thread_id: str, target_thread_id: str, *args: Any, **kw: Any
    ) -> Any:
        extra, ids = self._extra("copy_thread", 2, args, kw), (source_thread_id, target_thread_id)
        return run(self._on_threads(extra, self._operations.copy_thread, *ids))

    async def acopy_thread(
        self, source_thread_id: str, target_thread_id: str, *args: Any, **kw: Any
    ) -> Any:
        extra, ids = self._extra("acopy_thread", 2, args, kw), (source_thread_id, target_thread_id)
        return await arun(self._on_threads(extra, self._operations.copy_thread, *ids))


def _enter(wrapper: Any) -> Any:
    wrapper.original.__enter__()
    return wrapper


async def _aenter(wrapper: Any) -> Any:
    await wrapper.original.__aenter__()
    return wrapper


_CONTEXT_METHODS = {
    "__enter__": _enter,
    "__aenter__": _aenter,
    "__exit__": lambda wrapper, *error: wrapper.original.__exit__(*error),
    "__aexit__": lambda wrapper, *error: wrapper.original.__aexit__(*error),
}


def _lacking_methods(cls: type) -> Iterator[str]:
    for name in _OPTIONAL_METHODS:
        for variant in (name, f"a{name}"):
            default = getattr(BaseCheckpointSaver, variant, None)
            if default is not None and getattr(cls, variant, default) is default:
                yield variant


@cache
def _like_saver(cls: type, lacks: frozenset[str], has: frozenset[str]) -> Any:
    """Return a subclass that has the optional methods which the saver has, and no others."""
    members = {name: getattr(BaseCheckpointSaver, name) for name in lacks}
    members |= {name: _CONTEXT_METHODS[name] for name in has}
    return type(cls.__name__, (cls,), {**members, "_lacks": lacks, "__module__": cls.__module__})


def _check_names_thread(config: RunnableConfig) -> None:
    arguments.check_config(config)
    Address.of(config)


def _as_stock_returns(metadata: Mapping[str, Any]) -> Any:
    """Return metadata with lists for LangGraph's delta counters, as every stock saver does."""
    counters = metadata.get(DELTA_COUNTERS)
    if not isinstance(counters, dict):
        return metadata
    return {**metadata, DELTA_COUNTERS: {name: list(pair) for name, pair in counters.items()}}
