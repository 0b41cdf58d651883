"""How `MongoDBSaver` stores things. This module needs no driver."""

from typing import Any

from sealpoint.backends.base import Backend, raised_in


class MongoDBBackend(Backend):
    savers = ("langgraph.checkpoint.mongodb.saver.MongoDBSaver",)
    # A document may have 16 MiB, of which the identifiers take a little.
    largest_record = 2**24 - 2**14

    def has_ttl(self, saver: Any) -> bool:
        return saver.ttl is not None

    def is_damage(self, error: Exception) -> bool:
        is_about_the_call = any(name.startswith("_validate") for _, name in raised_in(error))
        return not is_about_the_call and super().is_damage(error)


MONGODB = MongoDBBackend()
