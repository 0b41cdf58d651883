"""From what an operator types to an open store."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeAlias

from sealpoint.errors import ConfigError
from sealpoint.stores.rows import Store
from sealpoint.stores.sqlite import SqliteStore

Location: TypeAlias = str | os.PathLike[str]

_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_POSTGRES_KEYWORDS = re.compile(r"(^|\s)(host|hostaddr|dbname|user|password|service)\s*=")


def sqlite_path(location: Location) -> Path | None:
    """The file that a location names; None if it is a server's address."""
    text = os.fspath(location).removeprefix("sqlite:///")
    if os.path.exists(text) or not re.search(r":/|:.*@|=", text[2:]):
        return Path(text).expanduser()
    return None


@contextmanager
def open_store(location: Location, *, writable: bool = False) -> Iterator[Store]:
    with closing(_connect(location, writable)) as store:
        yield store


def _connect(location: Location, writable: bool) -> Store:
    if not isinstance(location, str | os.PathLike):
        raise ConfigError(
            f"A store cannot be opened from this {type(location).__name__}",
            "Give a SQLite file's path or a Postgres URL.",
        )
    if path := sqlite_path(location):
        return SqliteStore(path, writable=writable)
    url = os.fspath(location).strip()
    if not (_POSTGRES_SCHEME.match(url) or _POSTGRES_KEYWORDS.search(url)):
        # Not quoted: it may hold a password.
        raise ConfigError(
            "The store is neither a file that exists nor a postgresql:// URL",
            "These commands work on SQLite and Postgres.",
        )
    try:
        from sealpoint.stores.postgres import PostgresStore
    except ImportError:
        raise ConfigError(
            "Postgres support is not installed", "Install sealpoint with its [postgres] extra."
        ) from None
    return PostgresStore(_POSTGRES_SCHEME.sub("postgresql://", url, count=1), writable=writable)
