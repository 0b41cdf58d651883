"""Finding the file behind a SQLite saver or store."""

from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sealpoint.backends.connection import Connection, Wait
from sealpoint.backends.sqlite.database import SqliteDatabase

_FILES = "PRAGMA database_list"


def connection_of(owner: Any, wait: Wait) -> Connection:
    """Ask the connection itself. A saver's own cursor would first create its tables."""
    connection = owner.conn
    if not hasattr(connection, "execute_fetchall"):
        with getattr(owner, "lock", nullcontext()):
            files = connection.execute(_FILES).fetchall()
    elif connection._connection is None:
        # A load starts aiosqlite's thread. Nobody closes it, and it must let the process end.
        with suppress(RuntimeError):  # It has been closed.
            getattr(connection, "_thread", connection).daemon = True
        with closing(connection._connector()) as own:
            files = own.execute(_FILES).fetchall()
    else:
        files = wait(lambda: connection.execute_fetchall(_FILES))
    main = files[0]
    if not (file := main["file"] if isinstance(main, dict) else main[2]):
        return Connection(id(connection), is_in_memory=True)
    path = Path(file).resolve()
    return Connection(path, partial(SqliteDatabase, path))
