"""Listing namespaces. Their labels reach prompts too, so each needs an authentic item."""

from langgraph.store.base import InvalidNamespaceError, ListNamespacesOp, MatchCondition, SearchOp

from sealpoint.errors import CorruptDataError
from sealpoint.steps import Steps
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.store.inner import InnerStore
from sealpoint.wrappers.store.sealing import Namespace, damaged
from sealpoint.wrappers.store.search import GROWTH, NO_LIMIT, Searcher

_FIRST_WITHOUT_LIMIT = 1000


def list_namespaces(
    op: ListNamespacesOp, inner: InnerStore, searcher: Searcher
) -> Steps[list[Namespace]]:
    size = searcher.page_size(op.limit, op.offset)
    wanted = op.offset + size
    limit = op.offset + _FIRST_WITHOUT_LIMIT if size == NO_LIMIT else wanted
    is_authentic: dict[str, bool] = {}
    kept: list[Namespace] = []
    while len(kept) < wanted:
        asked = inner.backend.namespaces(op._replace(limit=limit, offset=0))
        (listed,) = yield from inner.batch([asked])
        kept = []
        for namespace in listed if asked.limit else sorted(listed, key=lambda n: [*map(str, n)]):
            if (name := repr(namespace)) not in is_authentic:
                is_authentic[name] = yield from _has_authentic_item(namespace, inner, searcher)
            if is_authentic[name]:
                kept.append(namespace)
            if len(kept) == wanted:
                break
        if not asked.limit or len(listed) < limit:
            break
        limit *= GROWTH
    return kept[op.offset :]


def _namespaces_below(namespace: Namespace, inner: InnerStore) -> Steps[list[Namespace]]:
    op = ListNamespacesOp((MatchCondition("prefix", namespace),), limit=NO_LIMIT)
    (listed,) = yield from inner.batch([op])
    return [each for each in listed if each != namespace]


def _has_authentic_item(namespace: Namespace, inner: InnerStore, searcher: Searcher) -> Steps[bool]:
    first = SearchOp(namespace, limit=1, refresh_ttl=False)
    try:
        if not all(type(label) is str for label in namespace):
            raise damaged()
        if (yield from searcher.search(first, is_strict=False)):
            return True
        if not inner.backend.matches_prefixes:
            for below in (yield from _namespaces_below(namespace, inner)):
                if (
                    yield from searcher.search(
                        first._replace(namespace_prefix=below), is_strict=False
                    )
                ):
                    return True
    except (InvalidNamespaceError, CorruptDataError):
        log_refusal(damaged())
        return False
    return inner.backend.lists_empty_namespaces and not (yield from inner.batch([first]))[0]
