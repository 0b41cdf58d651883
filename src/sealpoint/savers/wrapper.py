"""What both saver wrappers share: passing calls on, and reporting a damaged row."""

import inspect
import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.codec.kinds.scalars import byte_array_record
from sealpoint.errors import CorruptDataError, SealpointError
from sealpoint.savers.backends import AnySaver
from sealpoint.savers.coder import Coder
from sealpoint.seal.layout import DELTA_COUNTERS

_OPTIONAL_METHODS = ("prune", "copy_thread", "delete_for_runs", "get_transcript")
# What a saver's own parsing raises on a row that it did not write.
_PARSING_ERRORS = (
    *(LookupError, TypeError, AttributeError, RecursionError),
    *(json.JSONDecodeError, UnicodeDecodeError),
)


class SaverWrapper(BaseCheckpointSaver[Any]):
    """Works on `inner`, a copy of the application's saver with its serializer replaced."""

    original: AnySaver
    inner: AnySaver
    coder: Coder

    def __new__(cls, saver: object = None, *_args: Any, **_kwargs: Any) -> Self:
        # Callers tell what a saver can do by which methods its class overrides.
        if saver is not None and "_lacks" not in vars(cls):
            cls = _lacking(cls, frozenset(_lacking_methods(type(saver))))  # type: ignore[arg-type]
        return super().__new__(cls)

    def __getattr__(self, name: str) -> Any:
        """The saver's own additions, such as `setup` and `conn`."""
        if name == "inner" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def config_specs(self) -> list[Any]:
        return self.inner.config_specs

    def with_coder(self, coder: Coder) -> Self:
        raise NotImplementedError

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        serializer = self.coder.serializer.with_msgpack_allowlist(extra_allowlist)
        if serializer is self.coder.serializer:
            return self
        return self.with_coder(replace(self.coder, serializer=serializer))

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def delete_thread(self, thread_id: str) -> None:
        self.inner.delete_thread(thread_id)
        self._rows_deleted()

    async def adelete_thread(self, thread_id: str) -> None:
        await self.inner.adelete_thread(thread_id)
        self._rows_deleted()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.inner.delete_for_runs(run_ids)
        self._rows_deleted()

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self.inner.adelete_for_runs(run_ids)
        self._rows_deleted()

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self.inner.prune(thread_ids, strategy=strategy)
        self._rows_deleted()

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self.inner.aprune(thread_ids, strategy=strategy)
        self._rows_deleted()

    def _rows_deleted(self) -> None:
        """For a wrapper that remembers what is stored."""

    def _path_argument(self, task_path: str) -> tuple[str, ...]:
        return (task_path,) if _takes_task_path(type(self.inner)) else ()  # type: ignore[arg-type]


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


@cache
def _takes_task_path(cls: type[AnySaver]) -> bool:
    methods = (cls.put_writes, cls.aput_writes)
    return all("task_path" in inspect.signature(method).parameters for method in methods)


def address(config: RunnableConfig | None) -> tuple[Any, Any]:
    """The thread and checkpoint that a config names, for an error's location."""
    configurable = (config or {}).get("configurable", {})
    return configurable.get("thread_id"), configurable.get("checkpoint_id")


@contextmanager
def reading(
    config: RunnableConfig | None, damaged: type[SealpointError] = CorruptDataError
) -> Iterator[None]:
    """Locate our errors, and turn a saver's failure to parse a row into one of them."""
    try:
        yield
    except SealpointError as error:
        raise error.locate(*address(config)) from None
    except Exception as error:
        # Without a thread id, the fault is in the caller's config.
        if not _is_about_a_row(error) or (config is not None and address(config)[0] is None):
            raise
        problem = f"A stored row is damaged: reading it raised {type(error).__name__}"
        raise damaged(problem).locate(*address(config)) from None


def _is_about_a_row(error: Exception) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("Could not decode", "malformed JSON"))
    # Postgres's JSON functions, or its cast to bytea, on a value of the wrong form.
    if getattr(error, "sqlstate", None) in ("22023", "22P02"):
        return True
    if type(error) is ValueError:
        return "values to unpack" in str(error) or "integer string conversion" in str(error)
    return isinstance(error, _PARSING_ERRORS)


def check_shape(checkpoint: Any, metadata: Any) -> None:
    tables = ("channel_values", "channel_versions", "versions_seen")
    if not (
        isinstance(checkpoint, dict)
        and isinstance(metadata, dict)
        and {"v", "id", "ts"} <= checkpoint.keys()
        and all(isinstance(checkpoint.get(table), dict) for table in tables)
    ):
        raise CorruptDataError("A stored record is not a checkpoint")


def keeping_byte_arrays(checkpoint: Any) -> Any:
    """In a checkpoint that is stored whole, msgpack would turn a channel's bytearray into bytes."""
    values = checkpoint["channel_values"]
    if bytearray not in map(type, values.values()):
        return checkpoint
    kept = {k: byte_array_record(v) if type(v) is bytearray else v for k, v in values.items()}
    return {**checkpoint, "channel_values": kept}


def as_stock_returns(metadata: Mapping[str, Any]) -> Any:
    """LangGraph's delta counters are tuples that every stock saver gives back as lists."""
    counters = metadata.get(DELTA_COUNTERS)
    if not isinstance(counters, dict):
        return metadata
    return {**metadata, DELTA_COUNTERS: {name: list(pair) for name, pair in counters.items()}}
