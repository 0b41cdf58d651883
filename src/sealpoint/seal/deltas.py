"""Naming the writes that a `DeltaChannel` is rebuilt from.

A checkpoint's `required_writes` are those at its parent. Its delta digest sums up all of them since
the channel's last value, so that a load which finds just those writes need not open the ancestors.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import ormsgpack

from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.headers import DeltaDigest
from sealpoint.seal.record import digest
from sealpoint.seal.writes import Write, write_order

_DIGEST_SIZE = 16


def replayed(metadata: Any, versioned: Collection[str], valued: Collection[str]) -> list[str]:
    """Return the `DeltaChannel`s that a checkpoint has no value of, and has to rebuild."""
    counters = metadata.get(DELTA_COUNTERS) if isinstance(metadata, Mapping) else None
    names = counters if isinstance(counters, Mapping) else ()
    return [name for name in names if name in versioned and name not in valued]


def begun_at(checkpoint_id: str, *, is_seeded: bool) -> DeltaDigest:
    return DeltaDigest(checkpoint_id, is_seeded, b"")


def extended(summed: DeltaDigest, checkpoint_id: str, writes: Iterable[Write]) -> DeltaDigest:
    """Return the digest with one more checkpoint's sealed writes to its channel."""
    slots = [(w.row_id, w.header.slot) for w in sorted(writes, key=write_order) if w.header]
    if not slots:
        return summed
    hashed = digest(ormsgpack.packb([summed.digest, checkpoint_id, slots]))
    return DeltaDigest(summed.since, summed.is_seeded, hashed[:_DIGEST_SIZE])
