"""The ways to name a Postgres database: a URL, SQLAlchemy's too, or libpq's keywords."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealpoint.backends.database import Database

DESCRIPTION = "a Postgres URL"
EXTRA = "postgres"

_SCHEME = re.compile(r"^postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_KEYWORDS = re.compile(r"(^|\s)(host|hostaddr|dbname|user|password|service)\s*=")


def is_own(location: str) -> bool:
    return bool(_SCHEME.match(location.strip()) or _KEYWORDS.search(location))


def label(location: str) -> str:
    return "postgres"


def connect(location: str, *, writable: bool, create: bool) -> "Database":
    from sealpoint.backends.postgres.database import PostgresDatabase

    return PostgresDatabase(
        _SCHEME.sub("postgresql://", location.strip()), writable=writable, create=create
    )
