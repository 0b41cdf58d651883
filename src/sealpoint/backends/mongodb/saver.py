"""How `MongoDBSaver` stores things. This module needs no driver."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sealpoint.backends.base import Backend, reads_as_its_class_does
from sealpoint.seal.rows import Address

_IDENTIFIERS = ("thread_id", "checkpoint_ns", "checkpoint_id")


@dataclass
class _Addresses:
    collection: Any
    query: dict[str, Any]
    limit: int
    order: int = -1

    def make(self) -> Any:
        order = [("checkpoint_id", self.order)]
        found = self.collection.find(self.query, _IDENTIFIERS, sort=order, limit=self.limit)
        return [tuple(map(document.get, _IDENTIFIERS)) for document in found]

    async def amake(self) -> Any:
        return await asyncio.to_thread(self.make)


class MongoDBBackend(Backend):
    savers = ("langgraph.checkpoint.mongodb.saver.MongoDBSaver",)
    # A document may have 16 MiB, of which the identifiers take a little.
    largest_record = 2**24 - 2**14

    def has_ttl(self, saver: Any) -> bool:
        return saver.ttl is not None

    def addresses(
        self, saver: Any, thread_id: Any, before: str | None, limit: int | None
    ) -> _Addresses | None:
        if not reads_as_its_class_does(saver, self):
            return None
        query: dict[str, Any] = {} if thread_id is None else {"thread_id": str(thread_id)}
        query |= {} if before is None else {"checkpoint_id": {"$lt": str(before)}}
        return _Addresses(saver.checkpoint_collection, query, limit or 0)

    def existing(self, saver: Any, at: Address, ids: Sequence[str]) -> _Addresses | None:
        if not reads_as_its_class_does(saver, self):
            return None
        query = {"thread_id": {"$eq": at.thread_id}, "checkpoint_ns": {"$eq": at.namespace}}
        return _Addresses(saver.checkpoint_collection, {**query, "checkpoint_id": {"$in": ids}}, 0)

    def lacking(self, saver: Any, key: str, limit: int) -> _Addresses | None:
        if not reads_as_its_class_does(saver, self):
            return None
        query = {f"metadata.{key}": {"$exists": False}}
        return _Addresses(saver.checkpoint_collection, query, limit, order=1)


MONGODB = MongoDBBackend()
