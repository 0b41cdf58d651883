"""The documents of a `MongoDBSaver`. Imported only when such a store is opened."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from bson.errors import BSONError
from bson.int64 import Int64
from pymongo import MongoClient, ReadPreference, errors

from sealpoint.backends.database import (
    KEY_SIZES,
    Busy,
    CheckpointRow,
    Database,
    NoTables,
    Row,
    WriteRow,
    key_of,
)
from sealpoint.backends.mongodb import database_metadata as metadata_form
from sealpoint.backends.mongodb.items import (
    DEFAULT_COLLECTION,
    ItemDocuments,
    other_item_collections,
)
from sealpoint.backends.mongodb.saver import MONGODB
from sealpoint.backends.urls import ESCAPING, has_stray_at
from sealpoint.errors import ConfigError, LimitError
from sealpoint.seal.rows import Address, Encoded
from sealpoint.text import is_utf8, printable

_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id")
_FIELDS: dict[type[Row], tuple[str, ...]] = {
    CheckpointRow: (*_ADDRESS, "parent_checkpoint_id", "type", "checkpoint", "metadata"),
    WriteRow: (*_ADDRESS, "task_id", "idx", "task_path", "channel", "type", "value"),
}
# These are MongoDBSaver's own arguments and defaults.
_DEFAULT_NAMES = {
    "db_name": "checkpointing_db",
    "checkpoint_collection_name": "checkpoints",
    "writes_collection_name": "checkpoint_writes",
}
_LARGEST_UPDATE = 15 * 1024 * 1024


class MongoDatabase(Database):
    backend = MONGODB
    has_transactions = False
    after_sealing = (
        "Old plain text may stay in the collections' files until you run `compact` on each. The "
        "journal, the oplog and backups keep their copies."
    )

    def __init__(self, url: str, *, create: bool = False) -> None:
        url, names = _split_names(url)
        self._client = _client(url)
        try:
            with self.transaction():
                self._find_collections(names, create)
        except BaseException:
            self._client.close()
            raise

    def _find_collections(self, given: dict[str, str], create: bool) -> None:
        name, checkpoints, writes = {**_DEFAULT_NAMES, **given}.values()
        name = name if "db_name" in given else self._client.get_default_database(name).name
        database = self._client.get_database(name, read_preference=ReadPreference.PRIMARY)
        self._collections = {CheckpointRow: database[checkpoints], WriteRow: database[writes]}
        found = database.list_collection_names(authorizedCollections=True, nameOnly=True)
        if create and checkpoints != writes:
            for kind, collection in self._collections.items():
                if collection.name not in found:  # With the saver's own index.
                    keys = zip(_FIELDS[kind][: KEY_SIZES[kind]], (1, 1, -1, 1, 1), strict=False)
                    collection.create_index(list(keys), unique=True)
        elif checkpoints == writes or not {checkpoints, writes} <= set(found):
            raise NoTables(
                f"The MongoDB database '{printable(name)}' does not have LangGraph's collections",
                "Write mongodb://HOST/DATABASE. To name other collections, add "
                "?checkpoint_collection_name=NAME&writes_collection_name=NAME.",
            )

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        try:
            yield
        except errors.DuplicateKeyError:
            raise Busy("Another process kept changing the same documents") from None
        except errors.DocumentTooLarge:
            raise LimitError("A document would be over the 16 MiB that MongoDB takes") from None
        except errors.ConnectionFailure as error:
            cause = printable(str(error).partition(", Timeout")[0], 400)
            raise ConfigError(
                f"Cannot connect to MongoDB: {cause}", "Check the URL and the server."
            ) from None
        except (errors.PyMongoError, BSONError) as error:
            # Its message may quote a stored value.
            details = getattr(error, "details", None) or {}
            raise ConfigError(
                f"MongoDB failed with {printable(details.get('codeName', type(error).__name__))}",
                "Check the user's rights and password. A user of the admin database needs "
                "?authSource=admin in the URL.",
            ) from None

    def items(self) -> ItemDocuments | None:
        database = self._collections[CheckpointRow].database
        with self.transaction():
            found = database.list_collection_names(authorizedCollections=True, nameOnly=True)
        return ItemDocuments(database[DEFAULT_COLLECTION]) if DEFAULT_COLLECTION in found else None

    def other_items(self) -> list[ItemDocuments]:
        with self.transaction():
            return other_item_collections(self._collections[CheckpointRow].database)

    def threads(self) -> list[str]:
        # `distinct` would put them all in one document, which has a limit.
        grouping = [{"$group": {"_id": "$thread_id"}}]
        found = {
            repr(group["_id"]): group["_id"]
            for collection in self._collections.values()
            for group in collection.aggregate(grouping, allowDiskUse=True)
        }
        return [_identifier(found[key]) for key in sorted(found)]

    def newest(self, thread_id: str | None = None) -> Iterator[Address]:
        namespace = {"thread": "$thread_id", "namespace": "$checkpoint_ns"}
        stages: list[dict[str, Any]] = [
            {"$match": {} if thread_id is None else _matching(CheckpointRow, [thread_id])},
            {"$group": {"_id": namespace, "newest": {"$max": "$checkpoint_id"}}},
            {"$sort": {"_id": 1}},
        ]
        checkpoints = self._collections[CheckpointRow]
        with checkpoints.aggregate(stages, allowDiskUse=True, batchSize=500) as groups:
            for group in groups:
                found = *map(group["_id"].get, namespace), group["newest"]
                yield Address._make(map(_identifier, found))

    def count(self, thread_id: str | None = None) -> int:
        query = {} if thread_id is None else _matching(WriteRow, [thread_id])
        return sum(each.count_documents(query) for each in self._collections.values())

    def _find(self, kind: type[Row], key: Any, *directions: int) -> Iterator[Any]:
        """Stream the rows under a key. `directions` follow the saver's index, to spare a sort."""
        if any(type(part) is str and not is_utf8(part) for part in key):
            return
        order = list(zip(_FIELDS[kind], directions, strict=False)) or None
        with self._collections[kind].find(_matching(kind, key), sort=order) as documents:
            for document in documents:
                document.setdefault("task_path", "")
                fields = [document.get(name) for name in _FIELDS[kind]]
                size = KEY_SIZES[kind]
                yield kind._make([*map(_identifier, fields[:size]), *fields[size:]])

    def checkpoints(self, thread_id: str, *, newest_first: bool = False) -> Iterator[CheckpointRow]:
        sign = 1 if newest_first else -1
        return self._find(CheckpointRow, [thread_id], sign, sign, -sign)

    def writes(self, thread_id: str) -> Iterator[WriteRow]:
        return self._find(WriteRow, [thread_id], 1, 1, -1, 1, 1)

    def checkpoint(self, at: Address) -> CheckpointRow | None:
        return next(self._find(CheckpointRow, at), None)

    def find(self, row: Row) -> Row | None:
        return next(self._find(type(row), key_of(row)), None)

    def checkpoint_stamps(self, thread_id: str) -> dict[tuple[Any, ...], object]:
        """Return each document's size, since the saver keeps no version of it."""
        wanted = {**dict.fromkeys(_ADDRESS, 1), "size": {"$bsonSize": "$$ROOT"}}
        found = self._collections[CheckpointRow].find(_matching(CheckpointRow, [thread_id]), wanted)
        return {
            tuple(_identifier(each.get(name)) for name in _ADDRESS): each["size"] for each in found
        }

    def put(self, row: Row) -> None:
        query = _matching(type(row), key_of(row))
        self._collections[type(row)].update_one(query, {"$set": _content(row)}, upsert=True)

    def replace(self, old: Row, new: Row) -> None:
        kind = type(old)
        query = {**_matching(kind, key_of(old)), "type": {"$eq": old.tag}}
        payload = _FIELDS[kind][kind._fields.index("data")]
        if len(old.data or b"") + len(new.data) < _LARGEST_UPDATE:
            query[payload] = {"$eq": old.data}
        else:  # The old bytes and the new do not fit in one request.
            query["$expr"] = {"$eq": [{"$binarySize": f"${payload}"}, len(old.data)]}
        if not self._collections[kind].update_one(query, {"$set": _content(new)}).matched_count:
            raise Busy("Another process kept changing the same documents")

    def delete(self, row: Row) -> None:
        self._collections[type(row)].delete_one(_matching(type(row), key_of(row)))

    def delete_thread(self, thread_id: str) -> None:
        """Delete the checkpoints first, in one command, which the server finishes after a kill."""
        for kind, collection in self._collections.items():
            collection.delete_many(_matching(kind, [thread_id]))

    @property
    def version_type(self) -> type:
        return int

    @property
    def identity(self) -> object:
        collection = self._collections[CheckpointRow]
        with self.transaction():
            hello = self._client.admin.command("hello")
        server = hello.get("setName") or hello.get("topologyVersion", {}).get("processId")
        return hello.get("hosts"), server or self._client.nodes, collection.full_name

    def cleartext_metadata(self, row: CheckpointRow) -> Any:
        return metadata_form.cleartext(row.metadata)

    def metadata_of(self, row: CheckpointRow, decrypt: Callable[[Encoded], Encoded]) -> Encoded:
        return metadata_form.joined(row.metadata, decrypt)

    def metadata_column(self, metadata: Encoded) -> Any:
        return metadata_form.split(metadata)

    def close(self) -> None:
        self._client.close()


class _Misshapen:
    """An identifier that is an array or a document, made hashable like those of other stores."""

    def __init__(self, stored: Any) -> None:
        self.stored = stored

    def __repr__(self) -> str:
        return repr(self.stored)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Misshapen and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


def _identifier(stored: Any) -> Any:
    if type(stored) is Int64:
        return int(stored)
    return stored if stored is None or type(stored) in (str, int) else _Misshapen(stored)


def _matching(kind: type[Row], key: Any) -> dict[str, Any]:
    """Return the query for a key. With `$eq`, a stored identifier is never an operator."""
    fields = (part.stored if type(part) is _Misshapen else part for part in key)
    return {name: {"$eq": part} for name, part in zip(_FIELDS[kind], fields, strict=False)}


def _content(row: Row) -> dict[str, Any]:
    size = KEY_SIZES[type(row)]
    return dict(zip(_FIELDS[type(row)][size:], row[size:], strict=True))


def _split_names(url: str) -> tuple[str, dict[str, str]]:
    """Return the URL as the driver knows it, and the names that its options give."""
    base, _, query = url.partition("?")
    options = [option.partition("=") for option in query.split("&") if option]
    names = {name: unquote(value) for name, _, value in options if name in _DEFAULT_NAMES}
    rest = "&".join("".join(option) for option in options if option[0] not in names)
    return f"{base}?{rest}" if rest else base, names


def _client(url: str) -> MongoClient[Any]:
    timeout: Any = (
        {} if "serverselectiontimeoutms" in url.lower() else {"serverSelectionTimeoutMS": 10_000}
    )
    try:
        # The driver only warns of an option that it cannot use, and quotes it.
        with warnings.catch_warnings(action="error", category=UserWarning):
            if not has_stray_at(url):
                return MongoClient(url, **timeout)
    except (errors.PyMongoError, ValueError, OSError, UserWarning):
        pass
    raise ConfigError(
        "Cannot connect to MongoDB: the URL is malformed, has an unusable option, or names a "
        "cluster that does not resolve",
        ESCAPING,
    )
