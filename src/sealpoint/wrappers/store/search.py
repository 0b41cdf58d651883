"""Searching items that the store cannot read.

The store narrows a search by tokens, which depend on an item's key and searchable fields. A search
asks for the tokens of each such indexing that it has met before, and for every item that is indexed
in another way. So it misses nothing during a rotation, and needs no list of keys.
"""

import heapq
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from langgraph.store.base import GetOp, SearchItem, SearchOp

from sealpoint.backends.items import Lookup
from sealpoint.errors import SealpointError, UnknownKeyError
from sealpoint.seal import items
from sealpoint.seal.items import Indexing
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.store import filters
from sealpoint.wrappers.store.inner import InnerStore
from sealpoint.wrappers.store.names import possible_names
from sealpoint.wrappers.store.reading import OpenedItem, Reader
from sealpoint.wrappers.store.sealing import Namespace, at_item

GROWTH = 8
NO_LIMIT = sys.maxsize
_FIRST_SCAN, _FIRST_WITHOUT_LIMIT = 100, 1000
_MOST_INDEXINGS, _MOST_SCOPES = 3, 4096


@dataclass
class _Findings:
    """What one reading of the store gave."""

    page: list[SearchItem] = field(default_factory=list)
    refusals: list[SealpointError] = field(default_factory=list)
    indexings: set[Indexing] = field(default_factory=set)
    is_full: bool = False
    rows: int = 0
    is_cut_off: bool = False
    """Whether one of the store's answers reached the limit that it was given."""


class _Indexings:
    """The indexings that searches have met lately. They change a search's speed, not its items."""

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
        self.inner, self.reader, self.searchable = inner, reader, searchable
        self.indexings = _Indexings()

    def search(self, op: SearchOp, *, is_strict: bool = True) -> Steps[list[SearchItem]]:
        """Return a page of authentic items.

        A bad item right in the namespace raises, if `is_strict`. One below it is left out.
        """
        limit = self.page_size(op.limit, op.offset)
        if not limit:
            return []
        if op.query:
            self.inner.check_takes_queries()
        op = op._replace(namespace_prefix=tuple(op.namespace_prefix), limit=limit)
        return (yield from _Search(self, op, is_strict).run())

    def page_size(self, limit: int | None, offset: int) -> int:
        """Return the most results that a caller's `limit` allows on this store."""
        if limit is None or (limit <= 0 and self.inner.backend.is_no_limit(limit)):
            limit = NO_LIMIT
        if limit < 0 or offset < 0:
            raise ValueError("A limit or an offset cannot be negative")
        return limit


class _Search:
    """One call of `search`."""

    def __init__(self, searcher: Searcher, op: SearchOp, is_strict: bool) -> None:
        self._inner, self._reader = searcher.inner, searcher.reader
        self._indexings, self._op, self._is_strict = searcher.indexings, op, is_strict
        self._is_semantic = bool(op.query) and self._inner.embeds
        self._scope = op.namespace_prefix if self._reader.sealing.tenant_of else ()
        self._learned: set[Indexing] = set()
        # An unsealed item has no token to be found by.
        fields = () if self._reader.accept_unsealed else searcher.searchable
        equalities = filters.equalities(op.filter or {})
        self._by_token = {name: value for name, value in equalities.items() if name in fields}

    def run(self) -> Steps[list[SearchItem]]:
        """Read more and more rows from the start, until the page is full or the rows run out."""
        op, limit, rows_before = self._op, self._first_limit(), 0
        # The store may refresh TTLs itself only where it returns just what the caller gets, and
        # where that cannot make a key store's or a witness's item expire.
        store_refreshes = op.refresh_ttl and not (
            op.filter or op.offset or self._inner.backend.refresh_may_add_ttl
        )
        found = yield from self._read(limit, store_refreshes)
        while self._may_find_more(found, rows_before):
            limit, rows_before, store_refreshes = limit * GROWTH, found.rows, False
            found = yield from self._read(limit, store_refreshes)
        for refusal in found.refusals:
            log_refusal(refusal)
        if op.refresh_ttl and not store_refreshes:
            yield from self._refresh(found.page)
        return found.page

    def _first_limit(self) -> int:
        op = self._op
        if op.limit == NO_LIMIT:
            return op.offset + _FIRST_WITHOUT_LIMIT
        is_filtered_here = len(self._by_token) < len(op.filter or {})
        return max(op.offset + op.limit, _FIRST_SCAN if is_filtered_here else 0)

    def _may_find_more(self, found: _Findings, rows_before: int) -> bool:
        if found.is_full:
            return False
        # A store counts vectors, of which an item may have many, so a short answer may grow.
        taken = self._op.offset + len(found.page)
        return found.is_cut_off or (self._is_semantic and found.rows > max(rows_before, taken))

    def _read(self, limit: int, store_refreshes: bool) -> Steps[_Findings]:
        """Read up to `limit` rows, and again if that showed an indexing which changes the order.

        Items of one time come in the order of the lookups, so all pages need the same lookups.
        """
        while True:
            known = self._indexings.get(self._scope)
            found = yield from self._read_once(known, limit, store_refreshes)
            if not self._by_token:
                return found
            self._indexings.add(self._scope, found.indexings)
            new = found.indexings.difference(known, self._learned)
            self._learned |= new
            is_paged = (found.is_full or self._op.offset) and not self._is_semantic
            if not (new and is_paged and len(self._learned) <= _MOST_INDEXINGS):
                return found

    def _read_once(
        self, known: list[Indexing], limit: int, store_refreshes: bool
    ) -> Steps[_Findings]:
        op = self._op
        lookups = (yield WithKeys(self._lookups, known)) if self._by_token else []
        narrowed = self._inner.backend.filters(lookups, self._is_semantic) if lookups else [None]
        asked = op._replace(limit=limit, offset=0, refresh_ttl=store_refreshes)
        searches = [asked._replace(filter=each) for each in narrowed]
        answers = yield from self._inner.search(searches, in_full=bool(op.filter or op.offset))
        found: _Findings = yield WithKeys(self._page_of, _merged(answers, limit))
        found.rows = sum(map(len, answers))
        found.is_cut_off = any(len(answer) >= limit for answer in answers)
        return found

    def _lookups(self, known: list[Indexing]) -> list[Lookup]:
        lookups: list[Lookup] = []
        for indexing in sorted(known):
            fields = [name for name in indexing.fields if name in self._by_token]
            if values := {name: self._by_token[name] for name in fields}:
                with suppress(UnknownKeyError):  # Retired or erased since.
                    key = self._reader.sealing.keys.key(indexing.key_id)
                    lookups.append((indexing, items.tokens(key, values)))
        return lookups

    def _page_of(self, rows: list[SearchItem]) -> _Findings:
        """Open and filter rows until the page is full."""
        op, found, to_skip = self._op, _Findings(), self._op.offset
        for row in rows:
            if (item := self._opened(row, found)) is None:
                continue
            if op.filter or not to_skip:
                with at_item(item.namespace, item.key):
                    value = item.value()
                if not filters.matches(value, op.filter or {}, self._inner.backend.dotted_filters):
                    continue
            if to_skip:
                to_skip -= 1
                continue
            times = row.created_at, row.updated_at
            found.page.append(SearchItem(item.namespace, item.key, value, *times, row.score))
            if len(found.page) == op.limit:
                found.is_full = True
                break
        return found

    def _opened(self, row: SearchItem, found: _Findings) -> OpenedItem | None:
        """Return a row's item if it is under the prefix. Note its indexing, or its refusal."""
        prefix = self._op.namespace_prefix
        names = possible_names(row, prefix, self._inner.backend)
        if not (within := [name for name in names if name[0][: len(prefix)] == prefix]):
            return None
        item = self._reader.found(row, within)
        if isinstance(item, SealpointError):
            if self._is_strict and within[0][0] == prefix:
                raise item
            found.refusals.append(item)
            return None
        if item and item.indexing:
            found.indexings.add(item.indexing)
        return item

    def _refresh(self, page: list[SearchItem]) -> Steps[None]:
        if page and self._inner.backend.refreshes_on_search(self._inner.core):
            yield from self._inner.batch([GetOp(item.namespace, item.key) for item in page])


def _merged(answers: list[list[SearchItem]], limit: int) -> list[SearchItem]:
    """Return the answers in one order, up to where the next row might not have been sent."""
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
    """Return a row's rank. Its time counts as text, since a damaged one may be of any type."""
    return (0, str(row.updated_at)) if row.score is None else (row.score, "")
