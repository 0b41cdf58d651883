"""Logic written once for sync and async callers: it yields the effects that it needs made."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Protocol, TypeAlias, TypeVar

from sealpoint.keys.provider import off_loop

T = TypeVar("T")


class Effect(Protocol):
    def make(self) -> Any: ...

    async def amake(self) -> Any: ...


class Call:
    """A method by its sync name. The async one has an `a` in front, as everywhere in LangGraph."""

    __slots__ = ("args", "kwargs", "method", "target")

    def __init__(self, target: Any, method: str, /, *args: Any, **kwargs: Any) -> None:
        self.target, self.method, self.args, self.kwargs = target, method, args, kwargs

    def make(self) -> Any:
        return getattr(self.target, self.method)(*self.args, **self.kwargs)

    async def amake(self) -> Any:
        return await getattr(self.target, f"a{self.method}")(*self.args, **self.kwargs)


class Collect(Call):
    """A method that yields, read to its end."""

    def make(self) -> Any:
        return list(super().make())

    async def amake(self) -> Any:
        rows = getattr(self.target, f"a{self.method}")(*self.args, **self.kwargs)
        return [row async for row in rows]


class WithKeys:
    """Work that may have to wait for a key. It may be begun twice, so it changes nothing."""

    __slots__ = ("args", "work")

    def __init__(self, work: Callable[..., Any], *args: Any) -> None:
        self.work, self.args = work, args

    def make(self) -> Any:
        return self.work(*self.args)

    async def amake(self) -> Any:
        return await off_loop(self.work, *self.args)


class Emit:
    """An item for the caller of `stream` or `astream`."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def make(self) -> None:
        pass

    async def amake(self) -> None:
        pass


Steps: TypeAlias = Generator[Effect, Any, T]


def _advance(steps: Steps[Any]) -> Any:
    """Make effects up to the next item, which is returned, or to the end."""
    try:
        effect = next(steps)
        while type(effect) is not Emit:
            try:
                result = effect.make()
            except Exception as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(result)
    except StopIteration as done:
        return done.value
    return effect


async def _aadvance(steps: Steps[Any]) -> Any:
    try:
        effect = next(steps)
        while type(effect) is not Emit:
            try:
                result = await effect.amake()
            except Exception as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(result)
    except StopIteration as done:
        return done.value
    return effect


def run(steps: Steps[T]) -> T:
    with closing(steps):
        result: T = _advance(steps)
        return result


async def arun(steps: Steps[T]) -> T:
    with closing(steps):
        result: T = await _aadvance(steps)
        return result


def stream(steps: Steps[None]) -> Iterator[Any]:
    with closing(steps):
        while emitted := _advance(steps):
            yield emitted.item


async def astream(steps: Steps[None]) -> AsyncIterator[Any]:
    with closing(steps):
        while emitted := await _aadvance(steps):
            yield emitted.item
