"""`list` over rows that the store cannot read: in pages, so cost follows the rows needed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint.errors import ConfigError, SealpointError, UnknownKeyError
from sealpoint.seal import shown
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.stored import Address
from sealpoint.steps import Collect, Steps
from sealpoint.wrappers.inner import errors_in, named_in
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.sealed.reading import Reader

_FIRST_PAGE, _GROWTH = 8, 4
# Within one thread, an index makes each page cheap. Across threads, each one is a scan.
_LARGEST_IN_A_THREAD = 256

Visit = Callable[[OpenedCheckpoint, int], Steps[bool]]
"""Takes a checkpoint and the time at which its read began. Returns whether it counts."""


class Listing:
    def __init__(
        self,
        reader: Reader,
        config: RunnableConfig | None,
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
        *,
        only: Collection[str] | None = None,
    ) -> None:
        self._reader, self._backend, self._config, self._only = reader, reader.backend, config, only
        self._asked = (config or {}).get("configurable", {})
        self._is_across_threads = self._asked.get("thread_id") is None
        self._before = named_in(before)[1]
        self._limit = None if limit is None or limit < 0 else limit
        # Rows from before a key was made searchable do not show it. Within one thread it costs
        # little to find those too; across all threads, the store's index is the point.
        readable = {*shown.LANGGRAPH_METADATA}
        readable.update(reader.options.searchable if self._is_across_threads else ())
        self._wanted = filter or {}
        self._by_store = {
            key: value
            for key, value in self._wanted.items()
            if self._backend.filters_metadata
            and key in readable
            and key.replace("-", "_").isidentifier()
            and key.isascii()
            and type(value) in (str, int)
            and shown.can_be_shown(value)
        }

    def each(self, visit: Visit) -> Steps[None]:
        """Across threads, a bad row is logged and left out. Within one, it is raised."""
        remaining, before, seen = self._limit, self._before, set[Any]()
        is_all_by_store = len(self._by_store) == len(self._wanted)
        size = remaining if remaining and is_all_by_store else _FIRST_PAGE
        while remaining != 0:
            began = self._reader.recall.now()
            rows, failures = yield from self._page(before, size)
            for row in rows:
                if (name := _name_of(row)) not in seen and remaining != 0:
                    seen.add(name)
                    counts = yield from self._visit(row, began, bool(failures), visit)
                    remaining = None if remaining is None else remaining - counts
            if len(rows) < size:
                return
            ids = list(dict.fromkeys(named_in(row.config)[1] for row in rows))
            # Threads may share an id, so the page may have ended among the rows of its last.
            if self._backend.lists_by_id and len(ids) > 1:
                before, seen = ids[-2], {name for name in seen if name[2] == str(ids[-1])}
                if not self._is_across_threads and size >= _LARGEST_IN_A_THREAD:
                    continue
            size *= _GROWTH

    def _page(self, before: Any, size: int) -> Steps[tuple[list[Any], list[SealpointError]]]:
        inner, rows = self._reader.inner, None
        query: dict[str, Any] = {"filter": self._by_store or None, "limit": size}
        query["before"] = (
            {"configurable": {**self._asked, "checkpoint_id": before}} if before else None
        )
        with inner.reading() as failures:
            where = None if self._is_across_threads else self._config
            rows = yield Collect(inner.view, "list", where, **query)
        if rows is None:
            raise self._reader.one_error(failures)
        placed = {id(error) for row in rows for error in errors_in(row)} if failures else set()
        for error in failures:
            if id(error) not in placed:  # The saver has dropped that row.
                self._refuse(error)
        return rows, failures

    def _visit(self, row: CheckpointTuple, began: int, may_fail: bool, visit: Visit) -> Steps[bool]:
        claimed = Address.of(row.config)
        namespace = self._asked.get("checkpoint_ns")
        asked = Address(
            claimed.thread_id if self._is_across_threads else self._asked["thread_id"],
            claimed.namespace if namespace is None else namespace,
            self._asked.get("checkpoint_id") or claimed.checkpoint_id,
        )
        is_too_new = self._before and str(claimed.checkpoint_id) >= str(self._before)
        is_another = claimed.as_text != asked.as_text
        # Even a saver that matches exactly may ignore the checkpoint id, or be given no thread.
        is_loose = not self._backend.matches_exactly or self._is_across_threads
        if is_too_new or (is_another and (is_loose or claimed.as_text[:2] == asked.as_text[:2])):
            return False
        try:
            stored = self._reader.stored(row, asked, errors_in(row) if may_fail else [])
            opened = yield from self._reader.authenticate(self._config, stored, self._only)
            return self._matches(opened) and (yield from visit(opened, began))
        except SealpointError as error:
            self._refuse(error.locate(asked.thread_id, asked.checkpoint_id))
            return False

    def _matches(self, opened: OpenedCheckpoint) -> bool:
        if not self._wanted:
            return True
        metadata = self._reader.metadata(opened)
        for key, value in self._by_store.items() if opened.record else ():
            # A store may match a list or a dict with its own JSON text.
            if metadata.get(key) != value and not isinstance(metadata.get(key), list | dict):
                raise shown.changed_metadata()
        return self._backend.matches(metadata, self._wanted)

    def _refuse(self, error: SealpointError) -> None:
        # Keys that cannot be reached say nothing about a row.
        if not self._is_across_threads or isinstance(error, ConfigError):
            raise error from None
        if not (isinstance(error, UnknownKeyError) and error.erased):  # That is no alarm.
            log_refusal(error)


def _name_of(row: CheckpointTuple) -> tuple[str, str, str | None]:
    return Address.of(row.config).as_text
