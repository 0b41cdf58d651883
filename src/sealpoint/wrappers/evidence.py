"""Checking that a saver or cache of someone else's writes through its serializer."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint

from sealpoint.errors import ConfigError
from sealpoint.steps import Call, Effect, Steps
from sealpoint.wrappers.takeover import Takeover

PROBE = "sealpoint-probe"


class _Tripwire:
    """Stops a write at the serializer, so that nothing is stored."""

    was_reached = False

    def dumps_typed(self, _: Any) -> Any:
        self.was_reached = True
        raise InterruptedError("sealpoint is checking that the serializer is used")

    loads_typed = dumps_typed


def uses_serializer(store: object, write: Callable[[Any], Effect]) -> Steps[bool]:
    """Tell whether a write reaches the store's serializer. If not, the write has been stored."""
    tripwire = _Tripwire()
    try:
        yield write(Takeover(store, lambda _: tripwire).view)
    except Exception:
        if not tripwire.was_reached:
            raise
    return tripwire.was_reached


def probe_put(saver: Any, config: RunnableConfig) -> Call:
    """Return a `put` of a small checkpoint that holds nothing of the application's."""
    probe = empty_checkpoint()
    probe["channel_values"] = {"v": [0]}
    probe["channel_versions"] = versions = {"v": saver.get_next_version(None, None)}
    return Call(saver, "put", config, probe, {"source": "input", "step": -1}, versions)


def unguarded(store: object, *, is_sealed: bool) -> ConfigError:
    return ConfigError(
        f"{type(store).__name__} cannot be {'sealed' if is_sealed else 'protected'}: it does not "
        "read and write through its `serde`, so no allowlist can reach it",
        "Make it use self.serde. If it is a wrapper, have it hold its savers in attributes by the "
        "time of protect().",
    )
