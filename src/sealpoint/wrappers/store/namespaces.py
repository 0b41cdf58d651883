"""Listing namespaces. Their labels reach prompts too, so each needs an authentic item."""

from langgraph.store.base import InvalidNamespaceError, ListNamespacesOp, SearchOp

from sealpoint.errors import CorruptDataError
from sealpoint.steps import Steps
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.store.inner import InnerStore
from sealpoint.wrappers.store.sealing import Namespace, damaged
from sealpoint.wrappers.store.search import GROWTH, Searcher


def list_namespaces(
    op: ListNamespacesOp, inner: InnerStore, searcher: Searcher
) -> Steps[list[Namespace]]:
    wanted = limit = op.offset + op.limit
    is_vouched_for: dict[str, bool] = {}
    kept: list[Namespace] = []
    while len(kept) < wanted:
        asked = inner.backend.namespaces(op._replace(limit=limit, offset=0))
        (listed,) = yield from inner.batch([asked])
        kept = []
        for namespace in listed if asked.limit else sorted(listed, key=lambda n: [*map(str, n)]):
            if (name := repr(namespace)) not in is_vouched_for:
                is_vouched_for[name] = yield from _has_authentic_item(namespace, inner, searcher)
            if is_vouched_for[name]:
                kept.append(namespace)
            if len(kept) == wanted:
                break
        if not asked.limit or len(listed) < limit:
            break
        limit *= GROWTH
    return kept[op.offset :]


def _has_authentic_item(namespace: Namespace, inner: InnerStore, searcher: Searcher) -> Steps[bool]:
    first = SearchOp(namespace, limit=1, refresh_ttl=False)
    try:
        if not all(type(label) is str for label in namespace):
            raise damaged()
        if (yield from searcher.search(first, is_strict=False)):
            return True
    except (InvalidNamespaceError, CorruptDataError):
        log_refusal(damaged())
        return False
    return inner.backend.lists_empty_namespaces and not (yield from inner.batch([first]))[0]
