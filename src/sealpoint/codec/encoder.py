"""Values to msgpack: the quick way where it serves, else a walk, and within the limits."""

import warnings

from ormsgpack import packb

from sealpoint.codec import wire
from sealpoint.codec.quick import EXACT, QUICK_LEVELS, QuickWay
from sealpoint.codec.registry import Registry
from sealpoint.codec.walk import Loss, Walk, codec_line
from sealpoint.errors import EncodeError, InexactValueWarning, LimitError
from sealpoint.policy.names import name_of, spell

_FEW_LEVELS = 16


class InexactValueError(EncodeError, InexactValueWarning):
    """The warning, where the application has made warnings errors."""


class Inexact(Exception):
    def __init__(self, data: bytes, losses: list[Loss]) -> None:
        self.data, self.losses = data, losses


class Encoder:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._quick = QuickWay(registry)
        self._hook = self._quick.hook
        self._warned: set[object] = set()
        # What is no larger than this and has few levels is within the limits without a check.
        self._unchecked_size = self._unchecked_quick_size = -1
        limits = registry.limits
        if min(limits.max_record_depth, limits.max_depth // wire.WRITE_DEPTH) >= _FEW_LEVELS:
            self._unchecked_size = limits.max_bytes // (4 * _FEW_LEVELS)
            self._unchecked_quick_size = limits.max_bytes

    def encode(self, value: object) -> bytes:
        """Return a value's bytes. Raises `Inexact` if they are not the whole of the value."""
        try:
            data = packb(value, self._hook, EXACT)
            if len(data) <= self._unchecked_quick_size:
                return data
        except TypeError:
            data = b""
        if data:
            self._check_limits(data)
            return data
        self._quick.raise_interrupt()
        data = (walk := Walk(self._quick)).run(value)
        if len(data) > self._unchecked_size or walk.deepest + QUICK_LEVELS >= _FEW_LEVELS:
            self._check_limits(data)
        if walk.losses:
            raise Inexact(data, walk.losses)
        return data

    def _check_limits(self, data: bytes) -> None:
        try:
            wire.unpack(data, self._registry.limits, lambda codes, _records: codes)
        except LimitError as error:
            problem = (
                f"A value could not be read back: {error.problem[0].lower()}{error.problem[1:]}"
            )
            raise LimitError(problem, error.fix) from None

    def warn_of(self, loss: Loss, channel: str | None) -> None:
        """Warn of a loss once for each type. A write that the warning refused does not count."""
        name = name_of(loss.cls)
        if name in self._warned:
            return
        fix = loss.error.fix
        if "Codec(" not in fix and loss.cls is not tuple:
            fix += f" Or pass {codec_line(loss.cls)}."
        error = InexactValueError(loss.error.problem, fix)
        error.steps = loss.steps
        where = f" at {error.path}" if error.locate(channel=channel).path else ""
        try:
            warnings.warn(
                f"A {spell(name)}{where} will come back as a plain value, not as it is. "
                f"{error.problem}. {fix}",
                InexactValueWarning,
                stacklevel=4,
            )
        except InexactValueWarning:
            raise error from None
        self._warned.add(name)
