"""Finds and loads every checkpoint of some savers, and says what could not be reached."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

from sealpoint.backends.base import Backend
from sealpoint.backends.database import Unreached
from sealpoint.backends.generic.quirks import quirks_of
from sealpoint.backends.known import backend_of, without_own_code
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError
from sealpoint.seal.rows import Address, UnverifiedCheckpoint
from sealpoint.steps import Call, Effect, Reading, Steps
from sealpoint.text import describe

T = TypeVar("T")
Loaded = UnverifiedCheckpoint | SealpointError

# In place of a checkpoint's id, for a fault that is in no one checkpoint.
_NO_ID = "(none)"


class Runner(Protocol):
    def __call__(self, steps: Callable[[], Steps[T]], /) -> T: ...


class Loader:
    """Reads threads through a saver's API.

    `inner` are the savers inside `saver` that store rows, each with what runs its steps. They are
    read one by one, since a wrapper may pick among them by what only a run passes.
    """

    def __init__(
        self, saver: tuple[Any, Runner], inner: Sequence[tuple[Any, Runner]], backend: Backend
    ) -> None:
        self._saver, self._run = saver
        self._inner = [_InnerSaver(*each_saver, backend) for each_saver in inner]
        self.keeps_parent_links = all(without_own_code(each) is not None for each, _ in inner)

    def threads(self) -> list[str]:
        return sorted({thread for each_saver in self._inner for thread in each_saver.catalogue})

    @property
    def first_version(self) -> Any:
        return self._saver.get_next_version(None, None)

    def count(self) -> int:
        return sum(
            len(found) for each_saver in self._inner for found in each_saver.catalogue.values()
        )

    def thread(self, thread_id: str) -> Iterator[tuple[Address, Loaded]]:
        for each_saver in self._inner:
            yield from each_saver.thread(thread_id)

    def write(self, call: Callable[[Any], Effect], what: str = "store a checkpoint") -> None:
        def steps() -> Steps[None]:
            yield call(self._saver)

        asked(self._saver, self._run, steps, what)
        for each_saver in self._inner:
            vars(each_saver).pop("catalogue", None)


class _InnerSaver:
    def __init__(self, saver: Any, run: Runner, backend: Backend) -> None:
        self._saver, self._run, self._backend = saver, run, backend
        self._addresses = quirks_of(saver).addresses
        self._is_known = self._addresses is not None or not backend_of(saver).is_generic

    @cached_property
    def catalogue(self) -> dict[str, list[Address]]:
        advice = "If it cannot list its threads, name each one with --thread."
        found = asked(self._saver, self._run, lambda: self._listed(None), "list threads", advice)
        if not found and not self._is_known:
            raise ConfigError(
                f"{type(self._saver).__name__} lists no threads, which may not mean that it has "
                "none",
                advice,
            )
        by_thread = defaultdict(list)
        for at in found:
            by_thread[at.thread_id].append(at)
        return dict(by_thread)

    @cached_property
    def _lists_namespaces(self) -> bool:
        """Whether it lists all namespaces. One that cannot list all threads may not."""
        try:
            return self._is_known or bool(self._run(lambda: self._listed(None, limit=1)))
        except Exception:
            return False

    def _listed(self, thread_id: str | None, **query: Any) -> Steps[list[Address]]:
        if self._addresses:
            found = yield from self._addresses(self._saver, thread_id)
        else:
            config = None if thread_id is None else {"configurable": {"thread_id": thread_id}}
            rows, found = Reading(self._saver, "list", config, **query), []
            while (row := (yield rows)) is not None:
                found.append(Address(*Address.of(row.config).as_text))
        return [at for at in found if thread_id in (None, at.thread_id)]

    def _list(self, thread_id: str) -> list[Address]:
        return asked(self._saver, self._run, lambda: self._listed(thread_id), "list a thread")

    def thread(self, thread_id: str) -> Iterator[tuple[Address, Loaded]]:
        is_listed = "catalogue" in vars(self)
        found = self.catalogue.get(thread_id, []) if is_listed else self._list(thread_id)
        lines = self._lines(found)
        for namespace in sorted(lines):
            yield from self._line(Address(thread_id, namespace, None), lines[namespace])
        if lines.keys() == {""} and not (is_listed or self._lists_namespaces):
            problem = f"{type(self._saver).__name__} may have left out the thread's subgraphs"
            yield Address(thread_id, "", _NO_ID), Unreached(problem)

    def _line(self, line: Address, ids: set[str]) -> Iterator[tuple[Address, Loaded]]:
        """Yield each checkpoint by its id, then what a run would go on from if that differs."""
        newest = self._load(line)
        if _id_of(newest) not in {*ids, ""}:  # The thread has gone on since it was listed.
            ids = self._lines(self._list(line.thread_id))[line.namespace]
        loaded = {each: self._load(line.at(each)) for each in sorted(ids)}
        if gone := {each for each, found in loaded.items() if found is None}:
            for each in gone & self._lines(self._list(line.thread_id))[line.namespace]:
                lost = CorruptDataError("The store has a checkpoint that its saver does not find")
                loaded[each] = self._load(line.at(each)) or lost
        present = {each: found for each, found in loaded.items() if found}
        yield from ((line.at(each), found) for each, found in present.items())
        if isinstance(newest, UnverifiedCheckpoint) and _differs(
            newest, present.get(_id_of(newest))
        ):
            yield newest.at, newest
        highest = max(present, default="")
        if isinstance(present.get(highest), SealpointError):
            return
        if _id_of(newest) < highest:
            newest = self._load(line)
        if isinstance(newest, SealpointError):
            yield line.at(_NO_ID), newest
        elif _id_of(newest) < highest and self._load(line.at(highest)):
            problem = "A run would not go on from the newest checkpoint that is stored"
            yield line.at(_NO_ID), CorruptDataError(problem)

    @staticmethod
    def _lines(found: list[Address]) -> dict[str, set[str]]:
        """Return the checkpoint ids in each namespace."""
        lines: dict[str, set[str]] = defaultdict(set)
        for at in found:
            lines[at.namespace].update(filter(None, [at.checkpoint_id]))
        return lines

    def _load(self, wanted: Address) -> Loaded | None:
        def steps() -> Steps[Loaded | None]:
            try:
                row = yield Call(self._saver, "get_tuple", wanted.config)
                if row is None:
                    return None
                claimed = Address.of(row.config)
                at = wanted.at(wanted.checkpoint_id or claimed.checkpoint_id)
                if claimed.as_text != at.as_text or type(at.checkpoint_id) is not str:
                    return CorruptDataError("The saver answered with a row of another location")
                published = without_own_code(self._saver)
                if not row.parent_config and published not in (None, self._saver):
                    # A subclass may leave out the link that the store has.
                    with suppress(NotImplementedError):  # It may also be async only.
                        whole = yield Call(published, "get_tuple", at.config)
                        row = row._replace(parent_config=whole and whole.parent_config)
                return self._backend.stored(row, at)
            except ConfigError:
                raise
            except SealpointError as error:
                return error
            except Exception as error:
                if not self._backend.is_damage(error):
                    raise
                return CorruptDataError(f"Reading the row raised {type(error).__name__}")

        return asked(self._saver, self._run, steps, "load a checkpoint")


def _id_of(found: Loaded | None) -> str:
    return str(found.at.checkpoint_id) if isinstance(found, UnverifiedCheckpoint) else ""


def _differs(newest: UnverifiedCheckpoint, by_id: Loaded | None) -> bool:
    """Return whether two loads differ, but for writes, which a live thread adds at any time."""
    if isinstance(by_id, UnverifiedCheckpoint):
        return replace(by_id, writes=[]) != replace(newest, writes=[])
    return by_id is None


def asked(
    saver: Any,
    run: Runner,
    steps: Callable[[], Steps[T]],
    what: str,
    fix: str = "Check its connection, and that its setup() has run.",
) -> T:
    try:
        return run(steps)
    except ConfigError:
        raise
    except Exception as error:
        problem = f"{type(saver).__name__} could not {what}: it raised {describe(error)}"
        raise ConfigError(problem, fix) from None
