"""`RedisSaver` keeps JSON of its own, from which it builds any class that a row names.

Its marks for LangGraph's types are turned into envelopes, so that the allowlist covers a whole row.
"""

import json
from base64 import b64decode
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from sealpoint.backends.generic.asking import Ask, as_text, key_pattern
from sealpoint.backends.generic.inert import InertSerde, as_encoded
from sealpoint.errors import ConfigError, CorruptDataError
from sealpoint.jsontext import parse_json
from sealpoint.seal.rows import Address, Encoded
from sealpoint.steps import Steps

_SERIALIZER = "langgraph.checkpoint.redis.jsonplus_redis.JsonPlusRedisSerializer"
_ROOT_NAMESPACE = "__empty__"


def is_its_serializer(serde: object) -> bool:
    return f"{type(serde).__module__}.{type(serde).__name__}" == _SERIALIZER


class Serde(InertSerde):
    """Dumps as the saver's own serializer does, and builds nothing."""

    def __init__(self, own: Any) -> None:
        super().__init__(lambda stored: stored)
        self.own = own

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if _has_encoded(obj):
            raise ConfigError(
                "Redis's saver cannot take objects that another saver has encoded",
                "Pass keys, so that they are sealed.",
            )
        return self.own.dumps_typed(obj)  # type: ignore[no-any-return]

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _from_json(data[1]) if data[0] == "json" else super().loads_typed(data)


class _Index:
    """Marks each checkpoint as having writes. A `put` would hide those that came before it."""

    def __init__(self, index: Any) -> None:
        self._index = index

    def load(self, documents: Any, **options: Any) -> Any:
        return self._index.load([{**each, "has_writes": True} for each in documents], **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._index, name)


class Overrides:
    """Sends every stored value through the serializer, and builds none beside it."""

    __slots__ = ()

    @property
    def checkpoints_index(self) -> _Index:
        return _Index(vars(self)["checkpoints_index"])

    @checkpoints_index.setter
    def checkpoints_index(self, index: Any) -> None:
        vars(self)["checkpoints_index"] = index

    def _msgpack_to_redis_json(self: Any, checkpoint: Any) -> Any:
        """Convert an unsealed checkpoint with bytes, which the saver dumps and loads again."""
        own = self.serde.own
        whole = own.loads_typed(as_encoded(checkpoint))  # It has not been in the store.
        stand_in = SimpleNamespace(serde=own, _encode_blob=self._encode_blob)
        return super()._msgpack_to_redis_json.__func__(stand_in, whole)  # type: ignore[misc]

    def _recursive_deserialize(self, value: Any) -> Any:
        return value

    def _load_checkpoint(self: Any, checkpoint: Any, values: Any, sends: Any) -> Any:
        values = {
            name: self.serde.loads_typed(("json", json.dumps(value).encode()))
            for name, value in values.items()
        }
        loaded = super()._load_checkpoint(checkpoint, values, sends)  # type: ignore[misc]
        loaded.pop("type", None)
        if loaded.get("v", 0) >= 4:  # The sends are in a channel.
            del loaded["pending_sends"]
        return loaded

    def _load_pending_writes_with_registry_check(self: Any, *where: str, **flags: Any) -> Any:
        """Load the writes even of a checkpoint that is marked as having none. See `_Index`."""
        flags["checkpoint_has_writes"] = True
        return super()._load_pending_writes_with_registry_check(*where, **flags)  # type: ignore[misc]


def _has_encoded(value: Any) -> bool:
    return any(map(_has_encoded, value.values())) if type(value) is dict else type(value) is Encoded


def _from_json(data: bytes) -> Any:
    """Return plain data, or the JSON still encoded if it names a class."""
    has_objects = False

    def translate(value: dict[str, Any]) -> Any:
        nonlocal has_objects
        if value.keys() == {"__delta_snapshot__", "value"} and value["__delta_snapshot__"] is True:
            return value["value"]  # The channel takes a bare value for a snapshot.
        value = _envelope_for(value) or value
        has_objects |= value.get("type") == "constructor" and "lc" in value
        return value

    try:
        value = parse_json(data, object_hook=translate)
        return Encoded("json", json.dumps(value).encode()) if has_objects else value
    except (ValueError, TypeError, RecursionError):
        raise CorruptDataError("A stored record is not valid JSON") from None


def _envelope_for(value: dict[str, Any]) -> dict[str, Any] | None:
    envelope = {"lc": 2, "type": "constructor"}
    match value:
        case {"__interrupt__": True, "value": _}:
            fields = {name: value[name] for name in ("value", "id") if name in value}
            return {**envelope, "id": ["langgraph", "types", "Interrupt"], "kwargs": fields}
        case {"__send__": True, "node": node, "arg": arg, **rest} if not rest:
            return {**envelope, "id": ["langgraph", "types", "Send"], "args": [node, arg]}
        case {"__bytes__": str(text), **rest} if not rest:
            with suppress(ValueError):
                digits = b64decode(text).hex()
                return {**envelope, "id": ["builtins", "bytes"], "args": [digits]}
    return None


def addresses(saver: Any, thread_id: str | None) -> Steps[list[Address]]:
    """Find checkpoints by their keys. Its `list` goes by an index, and stops at 10,000 rows."""
    prefix, client, found = f"{saver._checkpoint_prefix}:", saver._redis, []
    pattern = key_pattern(prefix if thread_id is None else f"{prefix}{thread_id}:")
    for key in (yield Ask(client.scan_iter, pattern, count=1000)):
        line, _, checkpoint_id = as_text(key).removeprefix(prefix).rpartition(":")
        # Both a thread's id and a namespace may have colons.
        match (yield Ask(client.json().get, key, "$.thread_id")):
            case [str(thread)] if line.startswith(f"{thread}:"):
                pass
            case _:
                thread = line.partition(":")[0]
        namespace = line[len(thread) + 1 :]
        found.append(Address(thread, namespace * (namespace != _ROOT_NAMESPACE), checkpoint_id))
    return found
