"""Goes over a thread's rows a second time, once it has been verified."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.backends.database import CheckpointRow, Row, ValueRow, WriteRow
from sealpoint.errors import UnknownKeyError, UnsealedError

_MOST_BYTES, _ROW_OVERHEAD = 16 * 1024 * 1024, 2000


class SecondPass:
    """Gives each row with what its seal holds, or with None if it has no seal, or its key is gone.

    A small thread comes from memory, and a large one is read and opened again.
    """

    def __init__(self, reader: RowReader, thread_id: str) -> None:
        self._reader, self._thread_id = reader, thread_id
        self._kept: list[tuple[Row, Opened | None]] = []
        # Without a transaction, a row may have changed by the time that it is replaced.
        self._bytes_left = _MOST_BYTES if reader.database.has_transactions else -1

    def keep(self, row: Row, opened: Opened | None) -> None:
        """Keep a row, while the thread is small. It is the `seen` of `verify_thread`."""
        self._bytes_left -= _ROW_OVERHEAD
        if opened and opened.record and opened.record.was_compressed and opened.stored:
            self._bytes_left -= sum(map(len, opened.record.header.segments.values()))
        if type(row.data) is bytes:
            self._bytes_left -= 2 * len(row.data) + (len(opened.body.data) if opened else 0)
        if self._bytes_left < 0:
            self._kept.clear()
        else:
            self._kept.append((row, opened))

    def values(self) -> Iterable[tuple[ValueRow, Opened | None]]:
        return self._of(ValueRow, self._reader.database.values)

    def writes(self) -> Iterable[tuple[WriteRow, Opened | None]]:
        return self._of(WriteRow, self._reader.database.writes)

    def checkpoints(self) -> Iterable[tuple[CheckpointRow, Opened | None]]:
        """Return them newest first."""
        read = partial(self._reader.database.checkpoints, newest_first=True)
        return self._of(CheckpointRow, read, step=-1)

    def _of(
        self, kind: type[Row], read: Callable[[str], Iterator[Row]], step: int = 1
    ) -> Iterable[Any]:
        if self._bytes_left < 0:
            return ((row, self._open(row)) for row in read(self._thread_id))
        return [pair for pair in self._kept[::step] if type(pair[0]) is kind]

    def _open(self, row: Row) -> Opened | None:
        with suppress(UnsealedError, UnknownKeyError):  # The verification has reported it.
            return self._reader.open(row, accept_unsealed=False)
        return None
