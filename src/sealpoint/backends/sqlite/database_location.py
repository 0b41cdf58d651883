"""The ways to name a SQLite file: a path, a `file:` URI, or SQLAlchemy's URL."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from sealpoint.errors import ConfigError

if TYPE_CHECKING:
    from sealpoint.backends.database import Database

DESCRIPTION = "a SQLite file"
EXTRA = ""

_SQLALCHEMY = re.compile(r"sqlite3?(\+\w+)?://(/|$)", re.IGNORECASE)
_URL = re.compile(r"(sqlite3?(\+\w+)?|file):", re.IGNORECASE)


def is_own(location: str) -> bool:
    could_be_a_server = re.search(r":/|:.*@|=", location[2:])
    return not could_be_a_server or bool(_URL.match(location.strip())) or os.path.exists(location)


def label(location: str) -> str:
    return _path(location).as_posix()


def connect(location: str, *, writable: bool, create: bool) -> "Database":
    from sealpoint.backends.sqlite.database import SqliteDatabase

    return SqliteDatabase(_path(location), writable=writable, create=create)


def _path(location: str) -> Path:
    if os.path.exists(location):
        return Path(location)
    text = location.strip()
    if scheme := _SQLALCHEMY.match(text):
        text = text[scheme.end() :].partition("?")[0]
    if text.lower().startswith("file:") and urlsplit(text).netloc in ("", "localhost"):
        text = re.sub(r"^/(?=[A-Za-z]:/)", "", unquote(urlsplit(text).path))
    elif _URL.match(text):
        raise ConfigError(
            "The SQLite URL names a host, or lacks a slash",
            "Write sqlite:///relative/path, sqlite:////absolute/path, or just the path.",
        )
    if text in ("", ":memory:"):
        raise ConfigError(
            "A SQLite database in memory cannot be reached from another process", "Give a file."
        )
    return Path(os.path.expanduser(text))
