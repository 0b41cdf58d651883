"""Decides whether a command that has keys believes a thread's unsealed rows."""

from collections.abc import Iterator

from sealpoint.admin.application import Application
from sealpoint.admin.reports import Report
from sealpoint.admin.thread.verified import VerifiedThread
from sealpoint.backends.database import Row
from sealpoint.codec.tags import SEALED
from sealpoint.errors import UnsealedError


def unsealed_setting(application: Application, *, accept_unsealed: bool) -> bool | None:
    """Return whether a command believes unsealed rows, or None if nothing has said so."""
    if accept_unsealed:
        return True
    return application.reads_unsealed if application.seal else None


def report_unsealed_rows(
    verified: VerifiedThread, report: Report, *, accept_unsealed: bool | None, is_witnessed: bool
) -> None:
    """Report the unsealed rows of a thread that was verified with them, unless they are accepted.

    `report` has the findings of that verification alone. With `accept_unsealed=None` they are
    accepted only in a thread that has never been sealed, as far as the store and witness show.
    """
    if accept_unsealed is None:
        accept_unsealed = not (is_witnessed or report.keys or report.erased)
    if not accept_unsealed:
        for row in _unsealed_rows(verified):
            report.add_error(UnsealedError(), row)


def _unsealed_rows(verified: VerifiedThread) -> Iterator[Row]:
    yield from (row for row in verified.values.values() if row.tag != SEALED)
    for checkpoint in verified.checkpoints.values():
        if checkpoint.has_unsealed_value or (checkpoint.has_opened and checkpoint.header is None):
            yield checkpoint.row
    for writes in verified.writes.values():
        yield from (write.content for write in writes.stored if write.content.tag != SEALED)
