"""Where a record belongs. A record opens only in the place that it was sealed for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ormsgpack

from sealpoint.seal.layout import changed_metadata


class Place(NamedTuple):
    scope: bytes
    """Picks the subkey: one for each thread, and for each cache entry."""
    address: bytes


def _joined(*parts: object) -> bytes:
    encoded = [
        part if type(part) is bytes else str(part).encode("utf-8", "surrogatepass")
        for part in parts
    ]
    return b"".join([len(part).to_bytes(4) + part for part in encoded])


def _in_thread(kind: str, thread_id: object, *rest: object) -> Place:
    thread = str(thread_id)
    return Place(_joined("thread", thread), _joined(kind, thread, *rest))


def of_checkpoint(
    thread_id: object, namespace: str, checkpoint_id: str, metadata: Any, outline: Any
) -> Place:
    """`metadata` and `outline` are all that the row shows, so that neither can be edited."""
    try:
        shown = ormsgpack.packb([metadata, outline], option=ormsgpack.OPT_SORT_KEYS)
    except TypeError:
        raise changed_metadata() from None
    return _in_thread("checkpoint", thread_id, str(namespace), str(checkpoint_id), shown)


def of_value(thread_id: object, namespace: str, channel: str, version: object) -> Place:
    return _in_thread("value", thread_id, str(namespace), str(channel), str(version))


def of_write(
    thread_id: object, namespace: str, checkpoint_id: str, task_id: str, channel: str
) -> Place:
    return _in_thread("write", thread_id, *map(str, (namespace, checkpoint_id, task_id, channel)))


def of_cache_entry(namespace: Sequence[str], key: str) -> Place:
    address = _joined("cache", key, *namespace)
    return Place(address, address)
