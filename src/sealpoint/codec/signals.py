"""Letting through what a signal handler raises, such as the timeout of a task queue.

A handler runs in the middle of whatever the main thread is doing, so its exception could be lost
in ormsgpack, or be taken for a fault in the data.
"""

import opcode
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

Hook = TypeVar("Hook", bound=Callable[..., Any])


def unsignalled(hook: Hook) -> Hook:
    """Keep Python from running signal handlers on entering a function.

    ormsgpack drops whatever a hook raises, and no `try` covers a function's first instruction.
    That instruction looks for signals unless its argument says that a `yield from` is resuming.
    """
    resume, code = opcode.opmap["RESUME"], hook.__code__
    patched = code.co_code.replace(bytes([resume, 0]), bytes([resume, 2]), 1)
    hook.__code__ = code.replace(co_code=patched)
    return hook


def is_from_signal(error: BaseException) -> bool:
    """Return whether a signal handler raised it: only one is given the frame it interrupts."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        argument is outer or (type(argument) is tuple and any(a is outer for a in argument[:4]))
        for outer, inner in pairwise(frames)
        for argument in inner.f_locals.values()
    )


def pass_on(error: BaseException) -> None:
    """Raise a caught exception again, unless data or the application's classes caused it."""
    if not isinstance(error, Exception) or is_from_signal(error):
        raise error


@contextmanager
def tolerating() -> Iterator[None]:
    """Ignore a failure of the application's code, but not what a signal handler raises."""
    try:
        yield
    except Exception as error:
        pass_on(error)
