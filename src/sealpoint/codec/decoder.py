"""Stored records to values, under the allowlist.

The quick way looks up each record's reader and calls it. If anything is blocked or fails, the
load starts again as a `CarefulLoad`, which lists every blocked type and knows where it is.
"""

from functools import partial
from typing import Any

from sealpoint.codec import inert
from sealpoint.codec.careful import CarefulLoad, contains
from sealpoint.codec.gate import Gate
from sealpoint.codec.registry import Registry
from sealpoint.codec.signals import pass_on
from sealpoint.codec.wire import FIELD_CODES
from sealpoint.errors import LimitError
from sealpoint.policy.safe import SAFE_NAMES


class _Flattened(Exception):
    """An object comes back flattened, which a way of loading has not provided for."""


class Decoder:
    def __init__(self, registry: Registry, *, returns_data: bool) -> None:
        self._gate = Gate(registry)
        self._returns_data = returns_data
        self._limits = registry.limits
        self._readers = self._gate.readers

    def decode(self, tag: str, data: bytes) -> Any:
        """Return a stored value. Raises a `SealpointError` if it is blocked or damaged."""
        try:
            try:
                return inert.unpack_tagged(tag, data, self._limits, self._build)
            except _Flattened:
                build = partial(self._build_flattening, {})
            return inert.unpack_tagged(tag, data, self._limits, build)
        except (LimitError, Warning):
            raise
        except Exception as error:
            pass_on(error)
        try:
            return CarefulLoad(self._gate, tag, data, returns_data=self._returns_data).run()
        except (RecursionError, MemoryError):
            pass
        raise LimitError(
            "A stored value is too deep or too large for this process to rebuild",
            "`sealpoint show` prints it without rebuilding it.",
        )

    def _build(self, codes: list[int], records: list[Any]) -> list[Any]:
        """Build one level of records, each with the reader that the gate gives for it."""
        readers = self._readers
        built = []
        at = 0  # Counted by hand, which is quicker than `zip` for one record and for many.
        for record in records:
            try:
                read = readers[codes[at], record[0], record[1]]
            except (LookupError, TypeError):
                code, inner, is_flat = self._gate.unwrapped(codes[at], record)
                if is_flat:
                    raise _Flattened from None
                read = self._gate.reader(code, inner, is_carried=inner is not record)
                record = inner
            built.append(read(record))
            at += 1  # noqa: SIM113
        return built

    def _build_flattening(
        self, flat: dict[int, Any], codes: list[int], records: list[Any]
    ) -> list[Any]:
        """Build records, unless the application's object may have to validate a plain value."""
        built = []
        for code, outer in zip(codes, records, strict=True):
            code, record, is_flat = self._gate.unwrapped(code, outer)
            is_own = flat and code in FIELD_CODES and (record[0], record[1]) not in SAFE_NAMES
            if is_own and contains(record[2:], flat):
                raise _Flattened
            built.append(self._gate.reader(code, record, is_carried=record is not outer)(record))
            if is_flat:
                flat[id(built[-1])] = built[-1]
        return built
