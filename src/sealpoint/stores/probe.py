"""Trying a store with items that are deleted afterwards."""

import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from langgraph.store.base import GetOp, Item, Op, PutOp, SearchOp

from sealpoint.steps import Steps
from sealpoint.stores.adapter import Adapter, Namespace, Unfit
from sealpoint.stores.reserved import PROBE

# More than the commonest sizes of a page: 100 or 128 items, and 1 MB.
_ITEMS, _ITEM_BYTES = 130, 8400
_MOST_PASSES = 4


class NoAnswer(Exception):
    """The store raised no error, but did not answer as a working one does."""


def probe(adapter: Adapter, *, nested: bool) -> Steps[None]:
    """Raise unless the store reads its last write, lists every item and deletes.

    `nested` also asks for a listing by prefix.
    """
    namespace = (*PROBE, secrets.token_hex(16))
    keys = sorted(secrets.token_hex(32) for _ in range(_ITEMS))
    deletions = [PutOp(namespace, key, None) for key in keys]
    try:
        yield from _probe_reads(adapter, namespace, keys[0])
        yield from _probe_listing(adapter, namespace, keys, nested)
    except Exception:
        with suppress(Exception):
            yield from adapter.send(deletions)
        raise
    yield from adapter.send(deletions)
    if (yield from _value(adapter, namespace, keys[0])) is not None:
        raise Unfit("an item that was deleted can still be read")


def _probe_reads(adapter: Adapter, namespace: Namespace, key: str) -> Steps[None]:
    for _ in range(2):
        value = {"text": f'+/="\\{secrets.token_hex(8)}'}
        yield from adapter.send([PutOp(namespace, key, value, index=False)])
        if (found := (yield from _value(adapter, namespace, key))) is None:
            raise NoAnswer("it does not give back an item that was just stored")
        if found != value:
            raise Unfit("a read does not give the value that was last stored")


def _probe_listing(
    adapter: Adapter, namespace: Namespace, keys: Sequence[str], nested: bool
) -> Steps[None]:
    middle, padding = keys[len(keys) // 2], secrets.token_hex(_ITEM_BYTES // 2)
    values = {key: {"text": padding, "name": key} for key in keys}
    puts: list[Op] = [PutOp(namespace, key, value, index=False) for key, value in values.items()]
    yield from adapter.send(puts)
    searches: list[tuple[Namespace, dict[str, str] | None, Sequence[str]]] = [
        (PROBE if nested else namespace, None, keys),
        (namespace, {"name": middle}, [middle]),
    ]
    for prefix, where, expected in searches:
        found = yield from careful_listing(adapter, prefix, where, prefix != namespace)
        if not _names(found) >= {(namespace, key) for key in expected}:
            if (yield from _value(adapter, namespace, keys[0])) is None:
                raise NoAnswer("it does not give back an item that was just stored")
            raise Unfit("a search does not give every item under its prefix, by its own name")
    if type(adapter).listing is Adapter.listing:
        (found,) = yield from adapter.send(
            [SearchOp(namespace, {"name": middle}, 2, refresh_ttl=False)]
        )
        if not found:
            raise Unfit("a search applies its filter after its limit")


def _value(adapter: Adapter, namespace: Namespace, key: str) -> Steps[Any]:
    (item,) = yield from adapter.send([GetOp(namespace, key, refresh_ttl=False)])
    return None if item is None else item.value


def careful_listing(
    adapter: Adapter, prefix: Namespace, where: dict[str, str] | None, nested: bool
) -> Steps[list[Item]]:
    """Return the listing of a store that may end a page before the limit."""
    found = yield from adapter.listing(prefix, where, nested)
    if type(adapter).listing is not Adapter.listing:
        return found
    search = SearchOp(prefix, where, sys.maxsize, refresh_ttl=False)
    for _ in range(_MOST_PASSES):
        rest = yield from later_pages(adapter.send, search, found)
        if not rest:
            return found
        # Pages shift while others write, so they are believed only when they come out the same.
        earlier, found = [*found, *rest], (yield from adapter.listing(prefix, where, nested))
        again = [*found, *(yield from later_pages(adapter.send, search, found))]
        if _names(again) == _names(earlier):
            return again
    raise NoAnswer("it lists in pages, and they keep changing")


def later_pages(
    send: Callable[[Sequence[Op]], Steps[list[Any]]], search: SearchOp, first: Sequence[Item]
) -> Steps[list[Item]]:
    """Return the items that follow the `first` answer to a search, until its limit is reached."""
    seen, rest, offset = _names(first), list[Item](), len(first)
    while 0 < offset < search.limit:
        try:
            (page,) = yield from send([search._replace(limit=len(first), offset=offset)])
        except NotImplementedError:  # It takes no offset.
            break
        if not (new := [item for item in page if _name(item) not in seen]):
            break
        seen |= _names(new)
        rest += new
        offset += len(page)
    return rest


def _name(item: Item) -> tuple[Namespace, str]:
    return tuple(item.namespace), item.key


def _names(items: Sequence[Item]) -> set[tuple[Namespace, str]]:
    return set(map(_name, items))
