"""Calling a saver's own client, which may be sync or async."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any


class Ask:
    """An effect. If the answer is an iterator, it is read to its end."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._call = partial(function, *args, **kwargs)

    def make(self) -> Any:
        answer = self._call()
        return list(answer) if isinstance(answer, Iterator) else answer

    async def amake(self) -> Any:
        answer = self.make()
        if isinstance(answer, AsyncIterator):
            return [item async for item in answer]
        return await answer if inspect.isawaitable(answer) else answer


def as_text(answer: str | bytes) -> str:
    return answer if isinstance(answer, str) else answer.decode(errors="replace")


def key_pattern(prefix: str) -> str:
    """Return the SCAN pattern for the keys that begin with a text."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
