"""The file that `repair` saves rows to before it removes them: one line of JSON for each."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sealpoint.backends.database import TABLE_NAMES, Row
from sealpoint.errors import ConfigError
from sealpoint.seal.cleartext import as_text
from sealpoint.text import printable

_START = b'{"table": '


class RemovedFile:
    """A private file that is only added to, so a run that was killed can be repeated with it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.expanduser(path)
        with self._opened() as file:
            file.seek(0)
            if not _START.startswith(file.read(len(_START))):
                raise ConfigError(
                    f"{printable(self._path)} exists, and is not a file of removed rows",
                    "Give --removed the name of a new file.",
                )
            self._make_private(file.fileno())

    def _make_private(self, descriptor: int) -> None:
        """Take away the rights of others. The rows may be unsealed, and the file may be old."""
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != _own_user(status):
            raise ConfigError(
                f"{printable(self._path)} is not a regular file of your own",
                "Give --removed the name of a new file.",
            )
        if status.st_mode & 0o077 and hasattr(os, "fchmod"):
            os.fchmod(descriptor, 0o600)

    def save(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Add entries, and return once they are on the disk."""
        with self._opened() as file:
            self._make_private(file.fileno())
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


def _own_user(status: os.stat_result) -> int:
    return os.geteuid() if hasattr(os, "geteuid") else status.st_uid  # Windows has no user ids.


def entry_of(row: Row) -> dict[str, Any]:
    return {"table": TABLE_NAMES[type(row)], **row._asdict()}


def _spelled(field: object) -> dict[str, str]:
    return {"base64": as_text(field)} if isinstance(field, bytes) else {"repr": repr(field)}
