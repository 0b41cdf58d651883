"""Searching items that the store cannot read.

The store narrows a search by tokens, which depend on an item's key and searchable fields. A search
asks for the tokens of each such indexing that it has met before, and for every item that is indexed
in another way. So it misses nothing during a rotation, and needs no list of keys.
"""

import heapq
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langgraph.store.base import GetOp, SearchItem, SearchOp

from sealpoint.backends.items import Lookup
from sealpoint.errors import SealpointError, UnknownKeyError, is_erased
from sealpoint.seal import items
from sealpoint.seal.items import Indexing
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.store import filters
from sealpoint.wrappers.store.inner import InnerStore
from sealpoint.wrappers.store.reading import Reader
from sealpoint.wrappers.store.sealing import Namespace, at_item

GROWTH = 8
_FIRST_SCAN = 100
_MOST_INDEXINGS, _MOST_SCOPES = 3, 4096


@dataclass
class _Findings:
    page: list[SearchItem] = field(default_factory=list)
    refusals: list[SealpointError] = field(default_factory=list)
    indexings: set[Indexing] = field(default_factory=set)
    is_full: bool = False


class _Indexings:
    """Those that searches have met lately. They are only ids, and change no search's matches."""

    def __init__(self) -> None:
        self._by_scope: OrderedDict[Namespace, list[Indexing]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, scope: Namespace) -> list[Indexing]:
        return self._by_scope.get(scope, [])

    def add(self, scope: Namespace, met: set[Indexing]) -> None:
        with self._lock:
            known = [each for each in self._by_scope.pop(scope, []) if each not in met]
            self._by_scope[scope] = [*known, *sorted(met)][-_MOST_INDEXINGS:]
            if len(self._by_scope) > _MOST_SCOPES:
                self._by_scope.popitem(last=False)


class Searcher:
    def __init__(self, inner: InnerStore, reader: Reader, searchable: Sequence[str]) -> None:
        self._inner, self._reader, self._searchable = inner, reader, searchable
        self._indexings = _Indexings()

    def search(self, op: SearchOp, *, is_strict: bool = True) -> Steps[list[SearchItem]]:
        """A bad item right in the namespace raises, if `is_strict`. One below it is left out."""
        if op.limit < 0 or op.offset < 0:
            raise ValueError("A search's limit and offset cannot be negative")
        op = op._replace(namespace_prefix=tuple(op.namespace_prefix))
        if not op.limit:
            return []
        if op.query:
            self._inner.check_takes_queries()
        required = self._required(op)
        is_sifted = len(required) < len(op.filter or {})
        is_semantic = bool(op.query) and self._inner.embeds
        scope = op.namespace_prefix if self._reader.sealing.tenant_of else ()
        # The store may refresh TTLs itself only where it returns just what the caller gets.
        refreshes = op.refresh_ttl and not (op.filter or op.offset)
        limit, rows_before = max(op.offset + op.limit, _FIRST_SCAN if is_sifted else 0), 0
        learned: set[Indexing] = set()
        while True:
            known = self._indexings.get(scope)
            lookups = (yield WithKeys(self._lookups, known, required)) if required else []
            narrowed = self._inner.backend.filters(lookups, is_semantic) if lookups else [None]
            asked = op._replace(limit=limit, offset=0, refresh_ttl=refreshes)
            answers = yield from self._inner.batch([asked._replace(filter=f) for f in narrowed])
            found = yield WithKeys(self._sifted, op, _merged(answers, limit), is_strict)
            rows = sum(map(len, answers))
            if required:
                self._indexings.add(scope, found.indexings)
                learned |= (new := found.indexings.difference(known, learned))
                # Items of one time come in the order of the lookups, so all pages need the same.
                is_paged = (found.is_full or op.offset) and not is_semantic
                if new and is_paged and len(learned) <= _MOST_INDEXINGS:
                    continue
            # A store counts vectors, of which an item may have many, so a short answer may grow.
            may_grow = is_semantic and rows > max(rows_before, op.offset + len(found.page))
            if found.is_full or not (may_grow or any(len(each) >= limit for each in answers)):
                break
            limit, rows_before, refreshes = limit * GROWTH, rows, False
        for refusal in found.refusals:
            log_refusal(refusal)
        page: list[SearchItem] = found.page
        if page and op.refresh_ttl and not refreshes:
            yield from self._refresh(page)
        return page

    def _required(self, op: SearchOp) -> dict[str, Any]:
        if self._reader.accept_unsealed:  # An unsealed item has no entry to be selected by.
            return {}
        required = filters.equalities(op.filter or {})
        return {name: value for name, value in required.items() if name in self._searchable}

    def _lookups(self, known: list[Indexing], required: dict[str, Any]) -> list[Lookup]:
        lookups: list[Lookup] = []
        for indexing in sorted(known):
            if values := {name: required[name] for name in indexing.fields if name in required}:
                with suppress(UnknownKeyError):  # Retired or erased since.
                    key = self._reader.sealing.keys.key(indexing.key_id)
                    lookups.append((indexing, items.tokens(key, values)))
        return lookups

    def _sifted(self, op: SearchOp, rows: list[SearchItem], is_strict: bool) -> _Findings:
        found, to_skip, prefix = _Findings(), op.offset, op.namespace_prefix
        is_dotted = self._inner.backend.dotted_filters
        for row in rows:
            if row.namespace[: len(prefix)] != prefix or not (opened := self._reader.judged(row)):
                continue
            if isinstance(opened, SealpointError):
                if is_erased(opened):
                    continue
                if is_strict and row.namespace == prefix:
                    raise opened
                found.refusals.append(opened)
                continue
            if opened.indexing:
                found.indexings.add(opened.indexing)
            if op.filter or not to_skip:
                with at_item(row.namespace, row.key):
                    value = opened.value()
                if not filters.matches(value, op.filter or {}, is_dotted):
                    continue
            if to_skip:
                to_skip -= 1
                continue
            times = row.created_at, row.updated_at
            found.page.append(SearchItem(row.namespace, row.key, value, *times, row.score))
            if len(found.page) == op.limit:
                found.is_full = True
                break
        return found

    def _refresh(self, page: list[SearchItem]) -> Steps[None]:
        if self._inner.backend.refreshes_on_search(self._inner.core):
            yield from self._inner.batch([GetOp(item.namespace, item.key) for item in page])


def _merged(answers: list[list[SearchItem]], limit: int) -> list[SearchItem]:
    """One order for all answers, which ends where the next row might be one that was not sent."""
    if len(answers) == 1:
        return answers[0]
    last_sent = {id(rows[-1]) for rows in answers if len(rows) >= limit}
    merged: dict[tuple[Namespace, str], SearchItem] = {}
    for row in heapq.merge(*answers, key=_rank, reverse=True):
        merged.setdefault((row.namespace, row.key), row)
        if id(row) in last_sent:
            break
    return list(merged.values())


def _rank(row: SearchItem) -> tuple[float, str]:
    """As text, since a damaged time may be of any type."""
    return (0, str(row.updated_at)) if row.score is None else (row.score, "")
