"""Keeping an application's wrapper from storing a sealed checkpoint that it has changed.

The result would fail authentication at every later load, and might replace the row that it was
made from. So the saver inside the wrapper takes only what was sealed, or what is stored already.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_checkpoint_metadata

from sealpoint.backends.known import without_own_code
from sealpoint.errors import ConfigError
from sealpoint.steps import Steps, arun, run
from sealpoint.wrappers.configs import with_keys
from sealpoint.wrappers.damage import Attempt

# A wrapper may hold a checkpoint back for a while.
_MOST_REMEMBERED = 4096


class WriteGuard:
    def __init__(self, wrapper: object) -> None:
        self._name = type(wrapper).__name__
        self._expected: deque[int | None] = deque(maxlen=_MOST_REMEMBERED)
        self.leaves: Sequence[Any] = ()
        """The views of the savers that hold the rows."""
        self.overrides = type("Guarded", (_Overrides,), {"__slots__": (), "_sealpoint_guard": self})
        """A base class for those views."""

    def expect(self, config: RunnableConfig, checkpoint: Any, metadata: Any, *_: Any) -> None:
        """Remember the arguments of a `put` that the wrapper is about to be handed."""
        self._expected.appendleft(_fingerprint(config, checkpoint, metadata))

    def check(self, config: RunnableConfig, checkpoint: Any, metadata: Any) -> Steps[None]:
        """Raise unless a checkpoint is as it was sealed, or as one of the savers has it."""
        if (fingerprint := _fingerprint(config, checkpoint, metadata)) is not None:
            if fingerprint in self._expected:
                return
            # A wrapper may fill a fast saver from a slow one.
            where = with_keys(config, {"checkpoint_id": checkpoint.get("id")})
            for leaf in self.leaves if len(self.leaves) > 1 else ():
                row = yield Attempt(without_own_code(leaf) or leaf, "get_tuple", where)
                if isinstance(row, tuple) and _fingerprint(*row[:3]) == fingerprint:
                    return
        raise ConfigError(
            f"{self._name} changes checkpoints or their metadata, which would break their seal",
            "Nothing was stored. Put the code that changes them in a wrapper, and seal the saver "
            "inside it: Wrapper(sealpoint.SealedSaver(saver, keys)). Then call protect(graph) "
            "without keys.",
        )


class _Overrides:
    __slots__ = ()

    def put(self: Any, config: Any, checkpoint: Any, metadata: Any, *args: Any, **kw: Any) -> Any:
        run(self._sealpoint_guard.check(config, checkpoint, metadata))
        return super().put(config, checkpoint, metadata, *args, **kw)  # type: ignore[misc]

    async def aput(
        self: Any, config: Any, checkpoint: Any, metadata: Any, *args: Any, **kw: Any
    ) -> Any:
        await arun(self._sealpoint_guard.check(config, checkpoint, metadata))
        return await super().aput(config, checkpoint, metadata, *args, **kw)  # type: ignore[misc]


def _fingerprint(config: RunnableConfig, checkpoint: Any, metadata: Any) -> int | None:
    """Return a hash of what a saver would store, or None if that is no sealed checkpoint."""
    if not (isinstance(checkpoint, dict) and isinstance(metadata, dict)):
        return None
    stored = [checkpoint, get_checkpoint_metadata(config, metadata)]  # type: ignore[arg-type]
    try:
        return hash(ormsgpack.packb(stored, default=list, option=ormsgpack.OPT_SORT_KEYS))
    except TypeError:
        return None
