"""Logic written once for sync and async callers: it yields the effects that it needs made."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Protocol, TypeAlias, TypeVar

from sealpoint.blocking import off_loop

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


class Reading(Call):
    """A method that yields. Each time that it is made, it gives the next item, or None.

    `stream` and `astream` close it as they end, since a saver may hold its lock until then.
    """

    __slots__ = ("items",)

    def make(self) -> Any:
        if not hasattr(self, "items"):
            self.items = iter(super().make())
        return next(self.items, None)

    async def amake(self) -> Any:
        if not hasattr(self, "items"):
            self.items = aiter(getattr(self.target, f"a{self.method}")(*self.args, **self.kwargs))
        return await anext(self.items, None)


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


def _advance(steps: Steps[Any], begun: set[Any] | None = None) -> Any:
    """Make effects up to the next `Emit`, which is returned, or up to the result."""
    try:
        effect = next(steps)
        while type(effect) is not Emit:
            if begun is not None and type(effect) is Reading:
                begun.add(effect)
            try:
                result = effect.make()
            except Exception as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(result)
    except StopIteration as done:
        return done.value
    return effect


async def _aadvance(steps: Steps[Any], begun: set[Any] | None = None) -> Any:
    try:
        effect = next(steps)
        while type(effect) is not Emit:
            if begun is not None and type(effect) is Reading:
                begun.add(effect)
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
    try:
        result: T = _advance(steps)
        return result
    finally:
        steps.close()


async def arun(steps: Steps[T]) -> T:
    try:
        result: T = await _aadvance(steps)
        return result
    finally:
        steps.close()


def stream(steps: Steps[None]) -> Iterator[Any]:
    begun: set[Any] = set()
    try:
        while emitted := _advance(steps, begun):
            yield emitted.item
    finally:
        steps.close()
        for close in _closers(begun, "close"):
            close()


async def astream(steps: Steps[None]) -> AsyncGenerator[Any, None]:
    begun: set[Any] = set()
    try:
        while emitted := await _aadvance(steps, begun):
            yield emitted.item
    finally:
        steps.close()
        for close in _closers(begun, "aclose"):
            await close()


def _closers(begun: set[Any], name: str) -> Iterator[Callable[[], Any]]:
    return filter(None, (getattr(getattr(each, "items", None), name, None) for each in begun))
