"""Telling a damaged row from a caller's mistake, an outage, or a fault in a wrapper.

A saver raises the same errors for all of them. So a read that has failed is tried again: where
there are no rows, and then without the application's own code. Only what fails on the rows alone
is damage.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from sealpoint.backends.base import Backend
from sealpoint.backends.known import without_own_code
from sealpoint.errors import ConfigError
from sealpoint.steps import Call, Effect, Steps
from sealpoint.wrappers.configs import named_in, with_keys, with_thread
from sealpoint.wrappers.evidence import PROBE

_BEFORE_ANY_ID = "00000000-0000-0000-0000-000000000000"


def check_is_damage(
    error: Exception, read: Effect, backend: Backend, leaves: Sequence[Any], *, is_sealed: bool
) -> Steps[None]:
    """Raise the error of a read again, unless a stored row has caused it.

    `leaves` are the views of the savers that hold the rows.
    """
    if not backend.is_damage(error):
        raise error
    if backend.names_a_row(error) or not isinstance(read, Call):
        return
    if type((yield _where_no_rows_are(read))) is type(error):
        raise error
    has_row = False
    for saver in map(without_own_code, leaves):
        if saver is None:
            continue
        if saver is read.target:
            return
        outcome = yield Attempt(saver, read.method, *read.args, **read.kwargs)
        if isinstance(outcome, Exception) and backend.is_damage(outcome):
            return
        has_row |= bool(outcome) and not isinstance(outcome, Exception)
    if is_sealed and has_row:
        raise ConfigError(
            f"{type(read.target).__name__} raised {type(error).__name__} on a row that is not "
            "damaged. Under a seal it sees only sealed records",
            "If it looks into checkpoints, seal the saver inside it: "
            "Wrapper(sealpoint.SealedSaver(saver, keys)), and call protect(graph) without keys.",
        ) from error
    raise error


class Attempt(Call):
    """A read that returns its exception. Of a listing it returns only the last row."""

    def make(self) -> Any:
        try:
            found = super().make()
            return next(iter(deque(found, maxlen=1)), None) if self.method == "list" else found
        except Exception as error:
            return error

    async def amake(self) -> Any:
        try:
            if self.method != "list":
                return await super().amake()
            last = None
            async for row in self.target.alist(*self.args, **self.kwargs):
                last = row
            return last
        except NotImplementedError:  # An async wrapper may hold a sync saver.
            return await asyncio.to_thread(self.make)
        except Exception as error:
            return error


def _where_no_rows_are(read: Call) -> Attempt:
    """Return the same read for a thread that does not exist, or from before all checkpoints."""
    args, kwargs = list(read.args), dict(read.kwargs)
    config = args[0] if args else kwargs["config"]
    if (thread_id := named_in(config)[0]) is None:
        before = kwargs.get("before")
        if read.method == "list" and (before is None or type(named_in(before)[1]) is str):
            kwargs["before"] = with_keys(before, {"checkpoint_id": _BEFORE_ANY_ID})
    elif args:
        args[0] = with_thread(config, _unused_like(thread_id))
    else:
        kwargs["config"] = with_thread(config, _unused_like(thread_id))
    return Attempt(read.target, read.method, *args, **kwargs)


def _unused_like(thread_id: object) -> object:
    """Return an id that has no rows, and keeps whatever a saver may dislike in this one."""
    if isinstance(thread_id, str):
        return f"{thread_id}-{PROBE}"
    if isinstance(thread_id, int):
        return secrets.randbits(53)
    return uuid4() if isinstance(thread_id, UUID) else thread_id
