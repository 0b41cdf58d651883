"""Finding the database, the schema and the role behind a Postgres saver or store."""

import re
from functools import partial
from typing import Any

from psycopg.conninfo import make_conninfo

from sealpoint.backends.connection import Connection, Wait
from sealpoint.backends.postgres.database import PostgresDatabase

# What a session has SET is in no connection string. The rest is left to the server, since a
# connection pooler may refuse it as an option.
_SESSION = """
    SELECT pg_postmaster_start_time() AS started, current_database() AS name,
        (SELECT setting FROM pg_settings WHERE name = 'search_path' AND source = 'session')
            AS search_path,
        nullif(current_setting('role'), 'none') AS role"""


def connection_of(owner: Any, wait: Wait) -> Connection:
    """Ask through the owner's own cursor, which is a pool's if it has one."""

    async def ask() -> Connection:
        async with owner._cursor() as cursor:
            await cursor.execute(_SESSION)
            return _connection(cursor.connection.info, await cursor.fetchone())

    if hasattr(owner, "loop"):
        found: Connection = wait(ask)
        return found
    with owner._cursor() as cursor:
        cursor.execute(_SESSION)
        return _connection(cursor.connection.info, cursor.fetchone())


def _connection(info: Any, session: dict[str, Any]) -> Connection:
    parameters = {**info.get_parameters(), "dbname": info.dbname, "password": info.password or None}
    options = [parameters.get("options", "")]
    for name in ("search_path", "role"):
        if session[name] is not None:
            options.append("-c" + re.sub(r"[\\\s]", r"\\\g<0>", f"{name}={session[name]}"))
    parameters["options"] = " ".join(options).strip() or None
    connect = partial(PostgresDatabase, make_conninfo(**parameters))
    return Connection((session["started"], session["name"]), connect)
