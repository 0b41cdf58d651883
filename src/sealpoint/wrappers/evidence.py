"""Showing that a saver or cache of someone else's writes through its serializer."""

from collections.abc import Callable
from typing import Any

from sealpoint.errors import ConfigError
from sealpoint.steps import Effect, Steps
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
    """Begin a write on a view of the store. If it does not, the write has been stored."""
    tripwire = _Tripwire()
    try:
        yield write(Takeover(store, lambda _: tripwire).view)
    except Exception:
        if not tripwire.was_reached:
            raise
    return tripwire.was_reached


def unguarded(store: object, *, is_sealed: bool) -> ConfigError:
    return ConfigError(
        f"{type(store).__name__} cannot be {'sealed' if is_sealed else 'protected'}: it does not "
        "read and write through its `serde`, so no allowlist can reach it",
        "Make it use self.serde. If it is a wrapper, have it hold its savers in attributes by the "
        "time of protect().",
    )
