"""What some well-known savers need besides their API. All of them share the one sealed layout."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from sealpoint.backends.generic import dynamodb, mysql, redis, valkey
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps


class Quirks(NamedTuple):
    overrides: type | None = None
    """Methods that replace the saver's own, whenever sealpoint calls it."""
    addresses: Callable[[Any, str | None], Steps[list[Address]]] | None = None
    """Finds the checkpoints of a thread, or of all, where its `list` does not."""


_AWS = "langgraph_checkpoint_aws.checkpoint"
_BY_SAVER = {
    f"{_AWS}.valkey.saver.ValkeySaver": Quirks(valkey.SyncReads, valkey.addresses),
    f"{_AWS}.valkey.async_saver.AsyncValkeySaver": Quirks(valkey.AsyncReads, valkey.addresses),
    f"{_AWS}.dynamodb.saver.DynamoDBSaver": Quirks(None, dynamodb.addresses),
    "langgraph.checkpoint.redis.RedisSaver": Quirks(redis.Overrides, redis.addresses),
    "langgraph.checkpoint.redis.aio.AsyncRedisSaver": Quirks(redis.Overrides, redis.addresses),
    "langgraph.checkpoint.mysql.BaseSyncMySQLSaver": Quirks(mysql.SyncOverrides),
    "langgraph.checkpoint.mysql.aio_base.BaseAsyncMySQLSaver": Quirks(mysql.AsyncOverrides),
}


def _known(cls: type) -> tuple[type, Quirks]:
    named = ((each, _BY_SAVER.get(f"{each.__module__}.{each.__name__}")) for each in cls.__mro__)
    return next(((each, quirks) for each, quirks in named if quirks), (cls, Quirks()))


def quirks_of(saver: object) -> Quirks:
    return _known(type(saver))[1]


def bases_for(cls: type) -> tuple[type, ...]:
    """Those of a subclass that has the overrides, beneath any of the application's own."""
    known, quirks = _known(cls)
    if quirks.overrides is None:
        return (cls,)
    overridden = _overridden(known, quirks.overrides)
    return (overridden,) if cls is known else (cls, overridden)


@cache
def _overridden(known: type, overrides: type) -> type:
    return type(known)(known.__name__, (overrides, known), {"__slots__": ()})
