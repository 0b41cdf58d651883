"""The stamp: a record's fourth element, which says what its class looked like when written.

It is msgpack inside a byte string, so that one cached lookup replaces parsing it.

It holds the array `[digests, unset, inlined, arguments]` of `Stamp`'s fields, less any empty ones
at its end. A field whose digest differs today is checked against its type. A record without a stamp
was written by stock. After the stamp may come a map of notes:

- `exact`: the fields, where the payload has to be the model's dump for stock to validate it.
- `extra` and `absent`: the names that are extra values, and the fields that the instance lacked.
- `dumped`: the fields that were stored through their own serializer.
- `row`: an ORM object's primary key, then its unflushed attributes, a collection's with the
  positions added and the objects removed.
- `attributes` and `afresh`: attributes that are not fields, and private ones that `__post_init__`
  makes again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import ormsgpack

from sealpoint.codec.wire import unpack_flat
from sealpoint.errors import CorruptDataError
from sealpoint.policy.names import TypeName

DIGEST_SIZE = 3
HINT_MODULES = ("builtins", "typing", "collections.abc")


@dataclass(frozen=True)
class Stamp:
    digests: bytes
    """One digest of name and type for each field, sorted."""
    unset: tuple[int, ...] = ()
    """The fields that were never given a value, as positions among the sorted stored names."""
    inlined: dict[str, tuple[TypeName, bytes]] = field(default_factory=dict)
    """For each field whose objects are stored as bare dicts: their class, and its digests."""
    arguments: list[Any] = field(default_factory=list)
    """A generic model's type arguments, each `[module, name, *arguments]`."""

    def pack(self) -> bytes:
        inlined = {key: [*name, digests] for key, (name, digests) in self.inlined.items()}
        parts = [self.digests, list(self.unset), inlined, self.arguments]
        while len(parts) > 1 and not parts[-1]:
            parts.pop()
        return ormsgpack.packb(parts)

    @classmethod
    def unpack(cls, data: bytes) -> "Stamp":
        parts = unpack_flat(data)
        if type(parts) is list:
            match parts + [b"", [], {}, []][len(parts) :]:
                case [bytes(digests), list(unset), dict(inlined), list(arguments)] if all(
                    type(position) is int for position in unset
                ):
                    children = {key: _child(child) for key, child in inlined.items()}
                    return cls(digests, tuple(unset), children, arguments)
        raise _damaged()


def is_stamped(record: list[Any]) -> bool:
    """Return whether a record of named fields has a stamp. One without is stock's."""
    return len(record) > 3 and type(record[3]) is bytes


def _child(stored: Any) -> tuple[TypeName, bytes]:
    match stored:
        case [str(module), str(name), bytes(digests)]:
            return (module, name), digests
    raise _damaged()


def _damaged() -> CorruptDataError:
    return CorruptDataError("A stored object has a damaged description of its class")


def split_digests(digests: bytes) -> set[bytes]:
    return {digests[at : at + DIGEST_SIZE] for at in range(0, len(digests), DIGEST_SIZE)}


def names_in_stamp(data: bytes) -> tuple[TypeName, ...]:
    return _cached_names(data) if len(data) < 1000 else _names(data)


def _names(data: bytes) -> tuple[TypeName, ...]:
    stamp = Stamp.unpack(data)
    return (*(name for name, _ in stamp.inlined.values()), *_argument_names(stamp.arguments))


_cached_names = lru_cache(maxsize=4096)(_names)


def _argument_names(arguments: list[Any]) -> Iterator[TypeName]:
    pending = list(arguments)
    while pending:
        match pending.pop():
            case [str(module), str(name), *inner]:
                pending += inner
                if module not in HINT_MODULES:
                    yield module, name
            case _:
                raise _damaged()
