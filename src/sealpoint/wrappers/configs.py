"""Reading a caller's config, and making the one that a saver is handed."""

from collections.abc import Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from sealpoint.seal.rows import Address

IDENTIFIERS = frozenset({"thread_id", "checkpoint_ns", "checkpoint_id"})


def named_in(config: RunnableConfig | None) -> tuple[Any, Any]:
    """Return the thread and the checkpoint that a config names, or None for either."""
    configurable = (config or {}).get("configurable", {})
    return configurable.get("thread_id"), configurable.get("checkpoint_id")


def further_keys(config: RunnableConfig | None) -> dict[str, Any]:
    """Return the items of a config's `configurable` that are not identifiers."""
    configurable = (config or {}).get("configurable", {})
    return {key: value for key, value in configurable.items() if key not in IDENTIFIERS}


def with_keys(config: RunnableConfig | None, keys: Mapping[str, Any]) -> RunnableConfig:
    """Return a config with these items in its `configurable`."""
    config = config or {}
    return {**config, "configurable": {**config.get("configurable", {}), **keys}}


class _Unlisted(dict[str, Any]):
    """A dict with further keys that can be looked up, and are not among its items."""

    __slots__ = ("unlisted",)
    unlisted: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        return self.unlisted[key]

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or key in self.unlisted

    def get(self, key: str, default: Any = None) -> Any:
        return dict.get(self, key, self.unlisted.get(key, default))

    def copy(self) -> "_Unlisted":
        twin = _Unlisted(self)
        twin.unlisted = self.unlisted
        return twin


def routed(
    config: RunnableConfig | None, at: Address, scope: Mapping[str, Any] | None = None
) -> RunnableConfig:
    """Return a config for an address, in which a saver can look up all that its caller passed.

    Savers copy a config's items into readable metadata. So its items are the identifiers alone,
    and the keys of the `scope`, by which the saver finds its rows.
    """
    given: Any = config or {}
    configurable = _Unlisted(scope or (), thread_id=at.thread_id, checkpoint_ns=at.namespace)
    configurable.unlisted = given.get("configurable") or {}
    if at.checkpoint_id:
        configurable["checkpoint_id"] = at.checkpoint_id
    elif "checkpoint_id" in configurable.unlisted:
        configurable.unlisted = {
            k: v for k, v in configurable.unlisted.items() if k != "checkpoint_id"
        }
    metadata = _Unlisted()
    metadata.unlisted = given.get("metadata") or {}
    result: Any = {**given, "configurable": configurable, "metadata": metadata}
    return cast("RunnableConfig", result)


def with_thread(config: RunnableConfig, thread_id: object) -> RunnableConfig:
    """Return a config for another thread, in which all else can be looked up as before."""
    configurable = config["configurable"]
    unlisted = configurable.unlisted if isinstance(configurable, _Unlisted) else {}
    return {**config, "configurable": {**unlisted, **configurable, "thread_id": thread_id}}
