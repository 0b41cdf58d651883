"""What some well-known savers need besides their API. All of them share the one sealed layout."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from sealpoint.seal.rows import Address
from sealpoint.steps import Steps

_AWS = "langgraph_checkpoint_aws.checkpoint"


class Quirks(NamedTuple):
    overrides: type | None = None
    """Methods that replace the saver's own, whenever sealpoint calls it."""
    addresses: Callable[[Any, str | None], Steps[list[Address]]] | None = None
    """Finds the checkpoints of a thread, or of all, where its `list` does not."""
    scope_keys: tuple[str, ...] = ()
    """The config keys, besides the identifiers, that it finds its rows by."""
    after_decoding: Callable[[CheckpointTuple], None] | None = None
    """Makes the changes to a loaded checkpoint that the saver cannot make under a seal."""


def quirks_of(saver: object) -> Quirks:
    return with_quirks(type(saver))[1]


def with_quirks(cls: type) -> tuple[type, Quirks]:
    """Return the well-known class that a saver's class is or extends, and what that needs."""
    for each in cls.__mro__:
        if quirks := _quirks_named(f"{each.__module__}.{each.__name__}"):
            return each, quirks
    return cls, Quirks()


@cache
def _quirks_named(name: str) -> Quirks | None:
    """Return the quirks of one class. Only its own module is imported."""
    match name.removeprefix(f"{_AWS}.").removeprefix("langgraph.checkpoint."):
        case "valkey.saver.ValkeySaver" | "valkey.async_saver.AsyncValkeySaver":
            from sealpoint.backends.generic import valkey

            reads = valkey.AsyncReads if "Async" in name else valkey.SyncReads
            return Quirks(reads, valkey.addresses)
        case "dynamodb.saver.DynamoDBSaver":
            from sealpoint.backends.generic import dynamodb

            return Quirks(addresses=dynamodb.addresses)
        case "agentcore.saver.AgentCoreMemorySaver":
            from sealpoint.backends.generic import agentcore

            return Quirks(scope_keys=("actor_id",), after_decoding=agentcore.after_decoding)
        case "valkey.agentcore.saver.AgentCoreValkeySaver":
            return Quirks(scope_keys=("actor_id",))
        case "redis.RedisSaver" | "redis.aio.AsyncRedisSaver":
            from sealpoint.backends.generic import redis

            return Quirks(redis.Overrides, redis.addresses)
        case "mysql.BaseSyncMySQLSaver" | "mysql.aio_base.BaseAsyncMySQLSaver":
            from sealpoint.backends.generic import mysql

            return Quirks(mysql.AsyncOverrides if "Async" in name else mysql.SyncOverrides)
    return None
