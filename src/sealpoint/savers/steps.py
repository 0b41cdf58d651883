"""Logic written once for sync and async savers: it yields the calls that it needs made."""

import asyncio
import time
from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

from sealpoint.savers.backends import AnySaver

T = TypeVar("T")


class Call:
    """A saver's method by its sync name, or "sleep". `list` is read to its end."""

    def __init__(self, method: str, *args: Any, **kwargs: Any) -> None:
        self.method, self.args, self.kwargs = method, args, kwargs

    def make(self, saver: AnySaver) -> Any:
        if self.method == "sleep":
            return time.sleep(*self.args)
        result = getattr(saver, self.method)(*self.args, **self.kwargs)
        return list(result) if self.method == "list" else result

    async def amake(self, saver: AnySaver) -> Any:
        if self.method == "sleep":
            return await asyncio.sleep(*self.args)
        result = getattr(saver, f"a{self.method}")(*self.args, **self.kwargs)
        return [row async for row in result] if self.method == "list" else await result


Steps: TypeAlias = Generator[Call, Any, T]


def run(steps: Steps[T], saver: AnySaver) -> T:
    try:
        call = next(steps)
        while True:
            try:
                result = call.make(saver)
            except Exception as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        outcome: T = done.value
        return outcome


async def arun(steps: Steps[T], saver: AnySaver) -> T:
    try:
        call = next(steps)
        while True:
            try:
                result = await call.amake(saver)
            except Exception as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        outcome: T = done.value
        return outcome
