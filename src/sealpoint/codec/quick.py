"""Values to msgpack, the quick way: ormsgpack with a hook that looks up each class's plan.

Whatever that cannot do (a class not yet planned, a key that is not text, deep nesting, an error)
is left to `Walk`, which takes the value apart in Python and so knows where it is.
"""

import threading
from collections.abc import Callable
from typing import Any

import ormsgpack
from ormsgpack import Ext, packb

from sealpoint.codec.kinds.base import Kind, Position
from sealpoint.codec.registry import Registry
from sealpoint.codec.signals import pass_on, unsignalled

# Anything that ormsgpack would flatten comes to the hook instead.
EXACT = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# Each nested `packb` call takes C stack, so the quick way stops at this many.
QUICK_LEVELS = 6

_Hook = Callable[[Any], Any]
_Plans = dict[type, tuple[int, Callable[[Any], Any], _Hook | None]]


class _Raised(threading.local):
    errors: tuple[BaseException, ...] = ()


class QuickWay:
    """Packs planned classes. A hook for each position and level spares passing those along."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.kinds: dict[tuple[type, Position], Kind] = {}
        self._raised = _Raised()
        self._plans: dict[Position, list[_Plans]] = {
            position: [{} for _ in range(QUICK_LEVELS)] for position in Position
        }
        self._hooks: dict[Position, list[_Hook | None]] = {
            position: [*map(self._hook, levels), None] for position, levels in self._plans.items()
        }
        self.hook = self._hooks[Position.OPEN][0]

    def _hook(self, plans: _Plans) -> _Hook:
        raised = self._raised

        @unsignalled
        def hook(obj: Any) -> Ext:
            try:
                code, write, deeper = plans[type(obj)]
                return Ext(code, packb(write(obj), deeper, EXACT))
            except BaseException as error:
                # ormsgpack is about to replace it. A call here could run a signal handler.
                raised.errors += (error,)
                raise

        return hook

    def learn(self, kind: Kind, cls: type, position: Position) -> None:
        deeper = self._hooks[kind.position_inside(position)][1:]
        for plans, hook in zip(self._plans[position], deeper, strict=True):
            plans[cls] = kind.code, kind.write, hook
        self.kinds[cls, position] = kind

    def pack(self, value: Any, position: Position, option: int = EXACT) -> bytes | None:
        try:
            return packb(value, self._hooks[position][0], option)
        except TypeError:
            pass
        self.raise_interrupt()
        return None

    def raise_interrupt(self) -> None:
        """Raise what a failed `packb` has dropped, if that was no fault of the value's."""
        errors, self._raised.errors = self._raised.errors, ()
        for error in errors:
            pass_on(error)
