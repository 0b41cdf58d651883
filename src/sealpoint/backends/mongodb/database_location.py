"""The way to name a MongoDB database: its URL."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealpoint.backends.database import Database

DESCRIPTION = "a MongoDB URL"
EXTRA = "mongodb"


def is_own(location: str) -> bool:
    return bool(re.match(r"mongodb(\+srv)?://", location.strip(), re.IGNORECASE))


def label(location: str) -> str:
    return "mongodb"


def connect(location: str, *, writable: bool, create: bool) -> "Database":
    from sealpoint.backends.mongodb.database import MongoDatabase

    scheme, _, rest = location.strip().partition("://")
    return MongoDatabase(f"{scheme.lower()}://{rest}", create=create)
