"""Opening the store that a command is given: by its file or URL, or through its saver."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.admin.application import saver_of
from sealpoint.backends import locations
from sealpoint.backends.base import Backend
from sealpoint.backends.database import Database
from sealpoint.backends.generic.database import SaverDatabase, refuse_rewriting
from sealpoint.backends.generic.loading import Loader, Runner, asked
from sealpoint.backends.known import backend_around
from sealpoint.errors import ConfigError
from sealpoint.importing import shared_event_loop
from sealpoint.steps import Steps, arun, run
from sealpoint.wrappers.inner import Inner
from sealpoint.wrappers.policy import cipher_of, decrypted, own_settings
from sealpoint.wrappers.takeover import Wrapper, holdings_of

T = TypeVar("T")
Location: TypeAlias = locations.Location | BaseCheckpointSaver[Any] | Runnable[Any, Any]
"""A path, a URL, a saver, or a compiled graph that has one."""


@contextmanager
def open_database(location: Location, *, writable: bool = False) -> Iterator[Database]:
    """`writable` asks to change rows in place, which cannot be done through a saver."""
    if not isinstance(location := saver_of(location), BaseCheckpointSaver):
        opening = locations.open_database(location, writable=writable)
    elif writable:
        refuse_rewriting()
    else:
        opening = open_saver(location)
    with opening as database:
        yield database


def check_rewritable(location: Location) -> None:
    if isinstance(location, BaseCheckpointSaver):
        refuse_rewriting()


def open_for_upkeep(
    location: Location, *, dry_run: bool, create: bool = False
) -> AbstractContextManager[Database]:
    """For a command that looks at `can_change_rows`, and otherwise works on whole threads."""
    if isinstance(location := saver_of(location), BaseCheckpointSaver):
        return open_saver(location)
    return locations.open_database(location, writable=not dry_run, create=create and not dry_run)


@contextmanager
def open_saver(saver: Any) -> Iterator[SaverDatabase]:
    """It may be protected or sealed already: only the savers inside it are used."""
    saver = saver.original if isinstance(saver, Wrapper) else saver
    leaves = holdings_of(saver, through_wrappers=True).leaves
    backend = backend_around(saver, leaves)
    with ExitStack() as opened:
        holders = [_driven(leaf, backend, opened) for leaf in leaves]
        is_bare = leaves == [saver]
        outermost = holders[0] if is_bare else (_inner(saver, backend).view, holders[0][1])
        yield SaverDatabase(Loader(outermost, holders, backend), backend, list(map(id, leaves)))


def _inner(saver: Any, backend: Backend) -> Inner:
    own_settings(saver, is_sealed=True)
    return Inner(
        saver, lambda _, own: backend.sealed_serde(own, partial(decrypted, cipher_of(own)))
    )


def _driven(saver: Any, backend: Backend, opened: ExitStack) -> tuple[Any, Runner]:
    """A view of a saver that is shown to build nothing, and what runs steps on it."""
    inner, loop = _inner(saver, backend), getattr(saver, "loop", None)
    is_async = isinstance(loop, asyncio.AbstractEventLoop)

    def runner(steps: Callable[[], Steps[T]]) -> T:
        nonlocal is_async
        if not is_async:
            try:
                return run(steps())
            except NotImplementedError:
                is_async = True
        if not isinstance(loop, asyncio.AbstractEventLoop):
            return portal().call(arun, steps())
        if not loop.is_running() or loop is asyncio._get_running_loop():
            raise ConfigError(
                f"This {type(saver).__name__} needs its event loop, which is not free to run",
                "Name a function that opens the saver. From async code, use asyncio.to_thread.",
            )
        return asyncio.run_coroutine_threadsafe(arun(steps()), loop).result()

    portal = cache(lambda: opened.enter_context(shared_event_loop()))
    asked(saver, runner, lambda: inner.checked(None), "be opened")
    return inner.view, runner
