"""A store's rows as they are. Any cell may hold anything."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias


@dataclass(slots=True)
class CheckpointRow:
    table: ClassVar[str] = "checkpoints"
    thread_id: str
    namespace: str
    checkpoint_id: str
    parent: str | None
    tag: Any
    data: Any
    metadata: Any
    has_parent_row: bool
    channels_apart: list[str] | None = None
    """The channels that have a row at this checkpoint's versions, if the store has such rows."""


@dataclass(slots=True)
class ValueRow:
    table: ClassVar[str] = "values"
    thread_id: str
    namespace: str
    channel: str
    version: str
    tag: Any
    data: Any


@dataclass(slots=True)
class WriteRow:
    table: ClassVar[str] = "writes"
    thread_id: str
    namespace: str
    checkpoint_id: str
    task_id: str
    slot: int
    task_path: str
    channel: str
    tag: Any
    data: Any


Row: TypeAlias = CheckpointRow | ValueRow | WriteRow
Progress: TypeAlias = Callable[[int, int], None]
"""Called with how much is done, and how much there is."""


class Busy(Exception):
    """A transaction met the application's; it was rolled back and can be tried again."""


class Store(ABC):
    """Rows stream in the order of their keys. Each method needs a `transaction` around it."""

    stores_values_apart: bool

    @abstractmethod
    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """One consistent view of the store."""

    @abstractmethod
    def threads(self) -> list[str]: ...

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def checkpoints(self, thread_id: str | None = None) -> Iterator[CheckpointRow]: ...

    @abstractmethod
    def writes(self, thread_id: str | None = None) -> Iterator[WriteRow]: ...

    def values(self, thread_id: str | None = None) -> Iterator[ValueRow]:
        return iter(())

    @abstractmethod
    def has_checkpoint(self, thread_id: str, namespace: str, checkpoint_id: str) -> bool: ...

    @abstractmethod
    def update(self, row: Row) -> None:
        """Store a row's tag, data and metadata under its key."""

    @abstractmethod
    def erase_old_bytes(self) -> bool:
        """Remove what rewriting has left behind in the files. False if some may remain."""

    def has_node_cache(self) -> bool:
        return False

    @abstractmethod
    def close(self) -> None: ...

    def rows(self, thread_id: str | None = None, progress: Progress | None = None) -> Iterator[Row]:
        total = self.count() if progress else 0
        done = 0
        for table in (self.checkpoints, self.values, self.writes):
            for row in table(thread_id):
                yield row
                done += 1
                if progress and not done % 200:
                    progress(done, total)
