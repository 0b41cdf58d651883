"""Calling an application's saver or store from a command, whether it is sync or async."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, TypeVar

from langgraph.store.base import BaseStore

from sealpoint.backends.known_connections import can_use_any_loop, loop_of
from sealpoint.errors import ConfigError
from sealpoint.importing import shared_event_loop
from sealpoint.steps import Steps, arun, run

T = TypeVar("T")


class Caller:
    """Runs steps on a saver or a store: directly if it is sync, and otherwise on an event loop."""

    def __init__(self, saver: object, opened: ExitStack, *, witness: object = None) -> None:
        """`witness` is a store that the steps also call."""
        self._saver, self._opened = saver, opened
        self._loop = loop_of(saver)
        self._is_async = self._loop is not None or any(map(_is_async_only, (saver, witness)))

    def __call__(self, steps: Callable[[], Steps[T]]) -> T:
        if not self._is_async:
            try:
                return run(steps())
            except NotImplementedError:
                self._is_async = True
        return self.wait(lambda: arun(steps()))

    def wait(self, function: Callable[[], Awaitable[T]]) -> T:
        """Run an async function on the saver's own loop if that is free, or else on ours."""

        async def call() -> T:
            return await function()

        loop = self._loop
        if loop and loop.is_running() and loop is not asyncio._get_running_loop():
            return asyncio.run_coroutine_threadsafe(call(), loop).result()
        if loop and not can_use_any_loop(self._saver):
            raise ConfigError(
                f"This {type(self._saver).__name__} needs its event loop, which is not free to run",
                "Name a function that opens the saver. From async code, use asyncio.to_thread.",
            )
        result: T = self._portal.call(call)
        return result

    @cached_property
    def _portal(self) -> Any:
        return self._opened.enter_context(shared_event_loop())


def _is_async_only(store: object) -> bool:
    """Say whether it is a store that refuses sync calls. Any other failure shows in its use."""
    if isinstance(store, BaseStore) and loop_of(store) is None:
        with suppress(Exception):
            try:
                store.batch([])
            except NotImplementedError:
                return True
    return False
