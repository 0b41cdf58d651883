"""A saver whose store can neither read nor forge state."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from sealpoint.errors import ConfigError
from sealpoint.keys.keyring import Keyring
from sealpoint.savers import backends
from sealpoint.savers.backends import AnySaver
from sealpoint.savers.coder import Coder
from sealpoint.savers.opaque import OpaqueSerde
from sealpoint.savers.operations import Operations
from sealpoint.savers.sealing import Sealing, SealOptions, parse_searchable
from sealpoint.savers.steps import arun, run
from sealpoint.savers.wrapper import SaverWrapper


class SealedSaver(SaverWrapper):
    """Encrypts and authenticates every record of one of LangGraph's own savers.

    `protect(graph, keys=...)` makes one, and derives the allowlist as well. On its own, it keeps
    the allowlist settings of the saver's serializer.
    """

    def __init__(
        self,
        saver: AnySaver,
        keys: Keyring,
        *,
        accept_unsealed: bool = False,
        searchable: Iterable[str] = (),
        compress: bool = False,
    ) -> None:
        options = SealOptions(keys, accept_unsealed, parse_searchable(searchable), compress)
        if isinstance(saver, SaverWrapper):
            coder, saver = saver.coder, saver.original
        else:
            _backend(saver)
            coder = Coder.taken_from(saver)
        self._attach(saver, Sealing(options, coder, is_protected=False))

    @classmethod
    def using(cls, saver: AnySaver, sealing: Sealing) -> Self:
        sealed = cls.__new__(cls, saver)
        sealed._attach(saver, sealing)
        return sealed

    def _attach(self, saver: AnySaver, sealing: Sealing) -> None:
        self.original, self.sealing = saver, sealing
        self.coder, self.serde = sealing.coder, sealing.coder.serde
        self._operations = Operations(sealing, _backend(saver))
        self.inner = backends.with_serializer(saver, OpaqueSerde(sealing.coder.cipher))

    def with_coder(self, coder: Coder) -> Self:
        sealing = Sealing(self.sealing.options, coder, is_protected=self.sealing.is_protected)
        return self.using(self.original, sealing)

    def _rows_deleted(self) -> None:
        self._operations.stored_apart.clear()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run(self._operations.get_tuple(config), self.inner)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await arun(self._operations.get_tuple(config), self.inner)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for found in run(self._operations.search(config, filter, before, limit), self.inner):
            yield self._operations.decode(found)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for found in await arun(self._operations.search(config, filter, before, limit), self.inner):
            yield self._operations.decode(found)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run(self._operations.put(config, checkpoint, metadata, new_versions), self.inner)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        steps = self._operations.put(config, checkpoint, metadata, new_versions)
        return await arun(steps, self.inner)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        run(self._operations.put_writes(config, writes, task_id, task_path), self.inner)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await arun(self._operations.put_writes(config, writes, task_id, task_path), self.inner)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return run(self._operations.delta_history(config, channels), self.inner)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await arun(self._operations.delta_history(config, channels), self.inner)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run(self._operations.copy_thread(source_thread_id, target_thread_id), self.inner)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await arun(self._operations.copy_thread(source_thread_id, target_thread_id), self.inner)


def _backend(saver: object) -> backends.Backend:
    if backend := backends.backend_of(saver):
        return backend
    if not isinstance(saver, BaseCheckpointSaver):
        raise ConfigError(
            f"SealedSaver takes a saver first, not this {type(saver).__name__}",
            "Write SealedSaver(saver, keys). A saver's from_conn_string() has to be entered with "
            "`with`.",
        )
    raise ConfigError(
        f"{type(saver).__name__} cannot be sealed: its storage is not known to keep to the seal",
        "Use LangGraph's in-memory, SQLite, Postgres or MongoDB saver, or a subclass of one.",
    )
