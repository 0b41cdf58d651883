"""The file that `repair` saves rows to before it removes them: one line of JSON for each."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sealpoint.backends.database import TABLE_NAMES, Row
from sealpoint.errors import ConfigError
from sealpoint.seal.cleartext import as_text
from sealpoint.text import printable

_START = b'{"table": '


class RemovedFile:
    """It only ever adds to the file, so a run that was killed can be repeated with the same one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.expanduser(path)
        with self._opened() as file:
            file.seek(0)
            if not _START.startswith(file.read(len(_START))):
                raise ConfigError(
                    f"{printable(self._path)} exists, and is not a file of removed rows",
                    "Give --removed the name of a new file.",
                )

    def save(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Returns once they are on the disk."""
        with self._opened() as file:
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in b"\n":  # A line that a kill has cut short.
                file.write(b"\n")
            for entry in entries:
                file.write(json.dumps(entry, default=_spelled).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with open(self._path, "a+b", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                yield file
        except OSError as error:
            raise ConfigError(
                f"Cannot write {printable(self._path)}: {error.strerror}",
                "No row is removed before it has been saved there.",
            ) from None


def entry_of(row: Row) -> dict[str, Any]:
    return {"table": TABLE_NAMES[type(row)], **row._asdict()}


def _spelled(cell: object) -> dict[str, str]:
    return {"base64": as_text(cell)} if isinstance(cell, bytes) else {"repr": repr(cell)}
