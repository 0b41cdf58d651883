"""Opening the store that a command is given: a file, a URL, a saver, or a graph's saver."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeAlias

from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.admin.application import saver_of
from sealpoint.admin.loops import Caller
from sealpoint.backends import locations
from sealpoint.backends.base import Backend, reads_as_its_class_does
from sealpoint.backends.database import Database, NoTables
from sealpoint.backends.generic.database import SaverDatabase, refuse_rewriting
from sealpoint.backends.generic.loading import Loader, asked
from sealpoint.backends.known import backend_around, backend_of
from sealpoint.backends.known_connections import connection_of
from sealpoint.seal.rows import Address
from sealpoint.steps import Call, Steps
from sealpoint.wrappers.inner import Inner
from sealpoint.wrappers.policy import cipher_of, decrypted, own_settings
from sealpoint.wrappers.takeover import Wrapper, holdings_of

Location: TypeAlias = locations.Location | BaseCheckpointSaver[Any] | Runnable[Any, Any]
"""A path, a URL, a saver, or a compiled graph that has one."""


@contextmanager
def open_database(location: Location, *, writable: bool = False) -> Iterator[Database]:
    """Open a store to read it or, with `writable`, to change its rows in place."""
    with _open(location, changes_rows=writable, writable=writable) as database:
        if writable and not database.can_change_rows:
            refuse_rewriting()
        yield database


def check_rewritable(location: Location) -> None:
    """Refuse a store whose rows cannot be changed in place, without asking for the right to."""
    with _open(location, changes_rows=True, writable=False) as database:
        if not database.can_change_rows:
            refuse_rewriting()


def open_for_upkeep(
    location: Location, *, dry_run: bool, create: bool = False
) -> AbstractContextManager[Database]:
    """Open a store for a command that works on whole threads where it cannot change rows."""
    return _open(location, changes_rows=True, writable=not dry_run, create=create and not dry_run)


@contextmanager
def _open(
    location: Location, *, changes_rows: bool, writable: bool, create: bool = False
) -> Iterator[Database]:
    store = saver_of(location)
    with ExitStack() as opened:
        if not isinstance(store, BaseCheckpointSaver):
            opening = locations.open_database(store, writable=writable, create=create)
            yield opened.enter_context(opening)
            return
        savers = Savers(store, opened)
        try:
            database = savers.own_database(changes_rows, writable=writable, create=create)
        except NoTables:  # The saver makes its tables itself, or says why it cannot.
            database = None
        yield database or savers.through_api()


class Savers:
    """The application's own savers behind one that is named, which may be protected or sealed."""

    def __init__(self, saver: Any, opened: ExitStack) -> None:
        self._outermost = saver.original if isinstance(saver, Wrapper) else saver
        self._holdings = holdings_of(self._outermost, through_wrappers=True)
        self._leaves = self._holdings.leaves
        self._backend = backend_around(self._outermost, self._leaves)
        self._opened = opened
        self._callers = [Caller(leaf, opened) for leaf in self._leaves]

    def own_database(
        self, changes_rows: bool = False, *, writable: bool = False, create: bool = False
    ) -> Database | None:
        """Open the saver's database as its path or URL would. None if only its API will do.

        A wrapper or a subclass may keep threads in a way of its own. So it is read through its
        API, and its rows are changed only if it finds one where the database has it.
        """
        leaf, *others = self._leaves
        is_stock = leaf is self._outermost and reads_as_its_class_does(leaf, backend_of(leaf))
        if others or not (is_stock or changes_rows):
            return None
        if create and (not is_stock or self._backend.has_ttl(leaf)):
            return None  # Only the saver adds what its wrapper or its TTL needs to a new row.
        if (connect := connection_of(leaf, self._callers[0].wait).connect) is None:
            return None
        database = self._opened.enter_context(closing(connect(writable=writable, create=create)))
        ciphers = (cipher_of(serde) for serde, _ in self._holdings.serializers)
        database.cipher = next(filter(None, ciphers), None)
        return database if is_stock or self._finds_a_row_of(database) else None

    def through_api(self) -> SaverDatabase:
        """Open the savers by their own API, under a serializer that builds nothing."""
        holders = [
            (_checked_view(leaf, self._backend, call), call)
            for leaf, call in zip(self._leaves, self._callers, strict=True)
        ]
        outermost = holders[0]
        if self._leaves != [self._outermost]:
            outermost = _inner(self._outermost, self._backend).view, self._callers[0]
        loader = Loader(outermost, holders, self._backend)
        return SaverDatabase(loader, self._backend, list(map(id, self._leaves)))

    def _finds_a_row_of(self, database: Database) -> bool:
        with database.transaction():
            at = next(iter(database.newest()), None)
        view = _inner(self._outermost, self._backend).view

        def load(at: Address) -> Steps[bool]:
            row = yield Call(view, "get_tuple", at.config)
            return row is not None and Address.of(row.config).as_text == at.as_text

        try:
            return at is None or self._callers[0](partial(load, at))
        except Exception:  # Whatever it needs to find a row, the database alone does not say.
            return False


def _inner(saver: Any, backend: Backend) -> Inner:
    own_settings(saver, is_sealed=True)
    return Inner(
        saver, lambda _, own: backend.sealed_serde(own, partial(decrypted, cipher_of(own)))
    )


def _checked_view(saver: Any, backend: Backend, call: Caller) -> Any:
    """Return a view of a saver, once it is shown to read through our serializer."""
    inner = _inner(saver, backend)
    asked(saver, call, lambda: inner.checked(None), "be opened")
    return inner.view
