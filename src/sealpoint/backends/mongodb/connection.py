"""Finding the collections behind a MongoDB saver or store."""

from typing import Any

from sealpoint.backends.connection import Connection, Wait
from sealpoint.backends.mongodb.database import MongoDatabase


class _SaversDatabase(MongoDatabase):
    """Uses the saver's own client, whose credentials and options no URL need be able to say."""

    def __init__(self, saver: Any, *, create: bool) -> None:
        checkpoints, writes = saver.checkpoint_collection, saver.writes_collection
        self._client = checkpoints.database.client
        names = {
            "db_name": checkpoints.database.name,
            "checkpoint_collection_name": checkpoints.name,
            "writes_collection_name": writes.name,
        }
        with self.transaction():
            self._find_collections(names, create)

    def close(self) -> None:
        """The client is the application's to close."""


def connection_of(owner: Any, wait: Wait) -> Connection:
    is_saver = hasattr(owner, "checkpoint_collection")
    database = (owner.checkpoint_collection if is_saver else owner.collection).database
    hello = database.client.admin.command("hello")
    process = hello.get("topologyVersion", {}).get("processId") or database.client.nodes
    server = sorted(hello.get("hosts", ())) or process

    def connect(*, writable: bool, create: bool) -> MongoDatabase:
        return _SaversDatabase(owner, create=create)

    return Connection((server, database.name), connect if is_saver else None)
