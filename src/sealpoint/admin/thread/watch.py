"""Notices what the application has stored in a thread since a command began to read it."""

from collections.abc import Callable, Iterable
from typing import Any

from sealpoint.backends.database import Busy, CheckpointRow, Database, Row, key_of
from sealpoint.seal.rows import Address


class Watch:
    """Says whether a command's plan for a thread is outdated. Make it before the thread is read."""

    def __init__(self, database: Database, thread_id: str) -> None:
        self.thread_id = thread_id
        self.tolerates: Callable[[CheckpointRow], bool] = lambda row: False
        """Whether the plan still holds with this new checkpoint. They come oldest first."""
        self._stamps = database.checkpoint_stamps(thread_id)
        self._fingerprints: dict[tuple[Any, ...], set[int]] = {}

    def is_outdated(self, database: Database, replaced: Iterable[Address] = ()) -> bool:
        """Return whether a checkpoint was stored again, or a new one that is not tolerated.

        `replaced` are those that the command itself has changed since it last asked.
        """
        stamps = database.checkpoint_stamps(self.thread_id)
        self._stamps.update((at, stamps[at]) for at in replaced if at in stamps)
        for at, stamp in sorted(stamps.items() - self._stamps.items(), key=_checkpoint_id):
            if at in self._stamps:
                return True
            row = database.checkpoint(Address(*at))
            if row is not None and not self.tolerates(row):
                return True
            self._stamps[at] = stamp
        return False

    def check(self, database: Database, replaced: Iterable[Address] = ()) -> None:
        """Raise `Busy` if the plan is outdated."""
        if self.is_outdated(database, replaced):
            raise self.outdated()

    def note_faulty(self, row: Row) -> None:
        """Remember a row that is to be deleted for what it holds."""
        self._fingerprints.setdefault(key_of(row), set()).add(_fingerprint(row))

    def check_rows(self, database: Database, rows: Iterable[Row]) -> None:
        """Raise `Busy` if one of these rows was noted as faulty, and has been replaced since."""
        for row in rows if self._fingerprints else ():
            noted = self._fingerprints.get(key_of(row))
            if noted and (now := database.find(row)) and _fingerprint(now) not in noted:
                raise self.outdated()

    def outdated(self) -> Busy:
        return Busy("The application kept changing a thread while the command worked on it")


def _checkpoint_id(stamped: tuple[tuple[Any, ...], object]) -> str:
    return str(stamped[0][2])


def _fingerprint(row: Row) -> int:
    return hash(tuple(field if type(field) is bytes else repr(field) for field in row))
