"""Keeping keys out of the local variables that an error tracker sends away with a traceback."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Secret(bytes):
    """Bytes that do not show when they are printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "<secret>"

    __str__ = __repr__


def hides_locals(function: Callable[P, T]) -> Callable[P, T]:
    """Clear the local variables of every frame that an error leaves behind in this function.

    It is for work in which a key cannot stay a `Secret`: a key file's text, or a KMS's client.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        callers_error = sys.exception()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear_frames(error, {id(callers_error)})
            raise

    return call


def _clear_frames(error: BaseException | None, skipped: set[int]) -> None:
    if error is None or id(error) in skipped:
        return
    skipped.add(id(error))
    traceback.clear_frames(error.__traceback__)
    _clear_frames(error.__cause__, skipped)
    _clear_frames(error.__context__, skipped)
