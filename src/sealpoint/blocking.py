"""Keeping the slow calls of a key provider off an event loop."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_is_on_loop: ContextVar[bool] = ContextVar("sealpoint_on_loop", default=False)


class _WouldBlock(BaseException):
    """Not an `Exception`, so that no handler between the provider and `off_loop` takes it."""


def before_slow_call() -> None:
    """Send work that is under `off_loop` to a thread.

    Call it before waiting on a file, a store or a KMS, and before changing anything.
    """
    if _is_on_loop.get():
        raise _WouldBlock


async def off_loop(work: Callable[..., T], *arguments: Any) -> T:
    """Do `work` at once if its keys are at hand. Otherwise do it again, on another thread."""
    token = _is_on_loop.set(True)
    try:
        return work(*arguments)
    except _WouldBlock:
        pass
    finally:
        _is_on_loop.reset(token)
    return await asyncio.to_thread(work, *arguments)
