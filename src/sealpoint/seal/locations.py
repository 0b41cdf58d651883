"""Where a record belongs. A record opens only at the location that it was sealed for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import ormsgpack

from sealpoint.seal.cleartext import changed_metadata


class Location(NamedTuple):
    scope: bytes
    """Picks the subkey: one for each thread, and for each cache entry."""
    address: bytes


def _joined(*parts: object) -> bytes:
    """Put each part's length before it, so that no two locations have the same bytes."""
    joined = b""
    for part in parts:
        data = str(part).encode("utf-8", "surrogatepass")
        joined += len(data).to_bytes(4) + data
    return joined


@lru_cache(maxsize=256)
def _start_of(kind: str, thread_id: str) -> Location:
    return Location(_joined("thread", thread_id), _joined(kind, thread_id))


def _in_thread(kind: str, thread_id: object, *rest: object, tail: bytes | None = None) -> Location:
    scope, start = _start_of(kind, str(thread_id))
    address = start + _joined(*rest)
    if tail is not None:
        address += len(tail).to_bytes(4) + tail
    return Location(scope, address)


def of_checkpoint(
    thread_id: object, namespace: str, checkpoint_id: str, metadata: Any, cleartext: Any
) -> Location:
    """Bind a checkpoint to all that its row has in cleartext, so that none can be edited."""
    try:
        packed = ormsgpack.packb([metadata, cleartext], option=ormsgpack.OPT_SORT_KEYS)
    except TypeError:
        raise changed_metadata() from None
    return _in_thread("checkpoint", thread_id, namespace, checkpoint_id, tail=packed)


def of_value(thread_id: object, namespace: str, channel: str, version: object) -> Location:
    return _in_thread("value", thread_id, namespace, channel, version)


def of_write(
    thread_id: object, namespace: str, checkpoint_id: str, task_id: str, channel: str
) -> Location:
    return _in_thread("write", thread_id, namespace, checkpoint_id, task_id, channel)


OF_SERDE = Location(_joined("serde"), _joined("serde"))
"""For what an application dumps with a sealed saver's `serde`, and keeps where it likes."""


def of_cache_entry(namespace: Sequence[str], key: str) -> Location:
    address = _joined("cache", key, *namespace)
    return Location(address, address)


def of_witness_entry(thread_id: object, namespace: str, text: bytes) -> Location:
    return _in_thread("witness", thread_id, namespace, tail=text)
