"""Stored records to values, under the allowlist.

The quick way looks up each record's reader and calls it. If anything is blocked, flattened or
fails, the load starts again as a `CarefulLoad`, which knows where it is.
"""

from typing import Any

from sealpoint.codec import inert
from sealpoint.codec.careful import CarefulLoad
from sealpoint.codec.registry import Registry
from sealpoint.codec.signals import pass_on
from sealpoint.codec.verdict import Judge, Reader
from sealpoint.errors import LimitError


class _NeedsCare(Exception):
    """An object comes back flattened, which the objects around it have to know."""


class Decoder:
    def __init__(self, registry: Registry, *, returns_data: bool) -> None:
        self._judge = Judge(registry)
        self._returns_data = returns_data
        self._limits = registry.limits
        self._readers = self._judge.readers

    def decode(self, tag: str, data: bytes) -> Any:
        try:
            return inert.unpack_tagged(tag, data, self._limits, self._build)
        except (LimitError, Warning):
            raise
        except Exception as error:
            pass_on(error)
        try:
            return CarefulLoad(self._judge, tag, data, returns_data=self._returns_data).run()
        except (RecursionError, MemoryError):
            pass
        raise LimitError(
            "A stored value is too deep or too large for this process to rebuild",
            "`sealpoint show` prints it without rebuilding it.",
        )

    def _build(self, codes: list[int], records: list[Any]) -> list[Any]:
        readers = self._readers
        built = []
        at = 0  # Counted by hand, which is quicker than `zip` for one record and for many.
        for record in records:
            try:
                read = readers[codes[at], record[0], record[1]]
            except (LookupError, TypeError):
                read = self._first_read(codes[at], record)
            built.append(read(record))
            at += 1  # noqa: SIM113
        return built

    def _first_read(self, code: int, record: Any) -> Reader:
        code, inner, is_flat = self._judge.unwrapped(code, record)
        if is_flat:
            raise _NeedsCare
        read = self._judge.reader(code, inner, is_carried=inner is not record)
        return read if inner is record else lambda _: read(inner)
