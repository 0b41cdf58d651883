"""`list` over rows that the store cannot read: in pages, so cost follows the rows needed."""

import copy
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint.errors import ConfigError, SealpointError, TamperError, TenantError, UnknownKeyError
from sealpoint.seal import cleartext, witness
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.rows import Address, UnverifiedCheckpoint
from sealpoint.seal.witness import WitnessEntry
from sealpoint.steps import Collect, Steps
from sealpoint.text import is_utf8
from sealpoint.wrappers.configs import further_keys, named_in, with_keys
from sealpoint.wrappers.inner import errors_in
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.sealed.reading import Reader, Related, VerifiedCheckpoint

_FIRST_PAGE, _GROWTH = 8, 4
# Within one thread, an index makes each page cheap. Across threads, each one is a scan.
_LARGEST_IN_A_THREAD = 256

_Page = list[tuple[Address, CheckpointTuple | None]]
"""What each row says that it is, and the row, unless it has yet to be fetched."""
Visit = Callable[[Reader, VerifiedCheckpoint, int], Steps[bool]]
"""Takes a checkpoint with its reader, and when its read began. Returns whether it counts."""
_MOST_ENTRIES = 1000


class Listing:
    def __init__(
        self,
        reader: Reader,
        asked: Mapping[str, Any],
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
        *,
        only: Collection[str] | None = None,
    ) -> None:
        self._reader, self._backend, self._asked, self._only = reader, reader.backend, asked, only
        self._config = with_keys(reader.config or {"configurable": dict(asked)}, reader.keys)
        self._extra = reader.extra.get("list", {})
        self._entries: dict[tuple[str, str], WitnessEntry | None] = {}
        self._unlisted: dict[str, WitnessEntry] = {}
        """The entries of the namespaces whose newest row has yet to come."""
        self._related: tuple[Any, Related] = None, {}
        self._is_across_threads = self._asked.get("thread_id") is None
        self._before = named_in(before)[1] or None
        self._limit = None if limit is None or limit < 0 else limit
        # Rows from before a key was made searchable lack it in cleartext. Within one thread it
        # costs little to find those too; across all threads, the store's index is the point.
        readable = {*cleartext.LANGGRAPH_METADATA}
        readable.update(reader.parts.options.searchable if self._is_across_threads else ())
        self._wanted = filter or {}
        self._by_store = {
            key: value
            for key, value in self._wanted.items()
            if self._backend.filters_metadata
            and key in readable
            and key.replace("-", "_").isidentifier()
            and key.isascii()
            and type(value) in (str, int)
            and cleartext.can_be_cleartext(value)
        }
        self._is_by_address = (
            self._backend.sorts_whole_rows
            and self._asked.get("checkpoint_ns") is None
            and not (self._by_store or self._extra)
        )

    def each(self, visit: Visit) -> Steps[None]:
        """Across threads, a bad row is logged and left out. Within one, it is raised."""
        if not self._is_across_threads:
            try:
                yield from self._check_thread()
            except TenantError:
                return  # A tenant's listing has only its own threads.
        elif searchable := self._by_store.keys() - cleartext.LANGGRAPH_METADATA:
            from sealpoint.wrappers.sealed.searchable import hidden_keys

            for key in (yield from hidden_keys(self._reader, searchable)):
                del self._by_store[key]
        remaining, before, seen = self._limit, self._before, set[Any]()
        is_all_by_store = len(self._by_store) == len(self._wanted)
        size = remaining if remaining and is_all_by_store else _FIRST_PAGE
        while remaining != 0:
            began = self._reader.cache.now()
            page = yield from self._page(before, size)
            for claimed, row in page:
                listing = yield from self._in_scope_of(row)
                if (
                    name := (*claimed.as_text, listing._reader.scope)
                ) not in seen and remaining != 0:
                    seen.add(name)
                    counts = yield from listing._visit(claimed, row, began, visit)
                    remaining = None if remaining is None else remaining - counts
            if len(page) < size:
                for namespace in list(self._unlisted) if remaining != 0 else ():
                    yield from self._check_first_row(namespace, None)
                return
            ids = list(dict.fromkeys(str(claimed.checkpoint_id) for claimed, _ in page))
            # Threads may share an id, so the page may have ended among the rows of its last.
            if self._backend.lists_by_id and len(ids) > 1:
                before, seen = ids[-2], {name for name in seen if name[2] == ids[-1]}
                if not self._is_across_threads and size >= _LARGEST_IN_A_THREAD:
                    continue
            size *= _GROWTH

    def _in_scope_of(self, row: CheckpointTuple | None) -> Steps["Listing"]:
        """Return a listing for the scope that a row claims. The gate holds the row to that."""
        reader, scope_keys = self._reader, self._reader.parts.scope_keys
        if not (self._is_across_threads and scope_keys and row and further_keys(row.config)):
            return self
        claimed = with_keys(row.config, reader.keys)
        yield from scope_keys.learn(claimed)
        scoped = Reader(reader.parts, reader.config, reader.extra, scoped_by=claimed)
        if scoped.scope == reader.scope:
            return self
        listing = copy.copy(self)
        listing._reader, listing._entries, listing._related = scoped, {}, (None, {})
        return listing

    def _check_thread(self) -> Steps[None]:
        """Hold each namespace that is listed to the witness, whether or not a row of it is left."""
        reader, thread_id = self._reader, self._asked["thread_id"]
        namespace = self._asked.get("checkpoint_ns")
        if reader.parts.witness is None:
            return
        yield from self._entry(Address(thread_id, namespace or "", None))
        if namespace is None:
            for entry in (yield from reader.parts.witness.entries(thread_id, reader.scope)):
                if (name := entry.at.as_text[:2]) not in self._entries:
                    with suppress(TamperError):  # Then it is read again, in case of a race.
                        yield from reader.check_newest(entry)
                        self._entries[name] = entry
                    yield from self._entry(entry.at)
        if not (self._wanted or self._before or self._asked.get("checkpoint_id") or self._extra):
            seen = (each for each in self._entries.values() if each and each.at.checkpoint_id)
            self._unlisted = {entry.at.namespace: entry for entry in seen}

    def _check_first_row(self, namespace: str, checkpoint_id: str | None) -> Steps[None]:
        """Hold the page itself to the witness: the store may have changed since it was checked."""
        entry = self._unlisted.pop(namespace, None)
        if entry and (checkpoint_id or "") < entry.at.checkpoint_id:
            assert self._reader.parts.witness is not None
            now, _ = yield from self._reader.parts.witness.read(entry.at, self._reader.scope)
            # An honest deletion takes the entry away, or back, before the rows.
            if now.at.checkpoint_id >= entry.at.checkpoint_id and now.deletion == entry.deletion:
                witness.check_newest(entry, checkpoint_id)

    def _entry(self, at: Address) -> Steps[WitnessEntry | None]:
        """Return a namespace's witness entry, once its newest checkpoint is checked against it."""
        if (name := at.as_text[:2]) not in self._entries:
            if len(self._entries) > _MOST_ENTRIES:
                self._entries.clear()
            self._entries[name] = yield from self._reader.checked_witness_entry(at)
        return self._entries[name]

    def _page(self, before: Any, size: int) -> Steps[_Page]:
        if self._is_by_address and (page := (yield from self._addresses(before, size))) is not None:
            return page
        inner = self._reader.inner
        query: dict[str, Any] = {"filter": self._by_store or None, "limit": size}
        if before:
            query["before"] = {
                "configurable": {**self._asked, **self._reader.keys, "checkpoint_id": before}
            }
        where = None if self._is_across_threads and not self._reader.keys else self._config
        rows, failures = yield from inner.read(
            Collect(inner.view, "list", where, **query, **self._extra)
        )
        if rows is None:
            # The saver cannot parse some row, and does not say which.
            if (
                not self._is_across_threads
                or self._extra
                or (page := (yield from self._addresses(before, size))) is None
            ):
                raise self._reader.one_error(failures)
            self._is_by_address, self._by_store = True, {}
            return page
        placed = {id(error) for row in rows for error in errors_in(row)} if failures else set()
        for error in failures:
            if id(error) not in placed:  # The saver has dropped that row.
                self._refuse(error)
        return [(Address.of(row.config), row) for row in rows]

    def _addresses(self, before: Any, size: int) -> Steps[_Page | None]:
        found = yield from self._reader.inner.addresses(self._asked.get("thread_id"), before, size)
        return None if found is None else [(at, None) for at in found]

    def _visit(
        self, claimed: Address, row: CheckpointTuple | None, began: int, visit: Visit
    ) -> Steps[bool]:
        reader, namespace = self._reader, self._asked.get("checkpoint_ns")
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
        unverified: UnverifiedCheckpoint | None
        try:
            if row is not None:
                unverified = reader.unverified(row, asked, errors_in(row))
            elif not all(type(part) is str and is_utf8(part) for part in claimed):
                raise TamperError("A row's identifiers are not text")
            else:
                unverified = yield from reader.fetch(asked)
            verified = unverified and (yield from self._verified(unverified))
            if verified and self._unlisted:
                yield from self._check_first_row(asked.namespace, asked.checkpoint_id)
            return bool(
                verified
                and self._matches(verified.opened)
                and (yield from visit(reader, verified, began))
            )
        except TenantError:
            return False  # A tenant's listing has only its own threads.
        except SealpointError as error:
            self._refuse(error.locate(asked.thread_id, asked.checkpoint_id))
            return False

    def _verified(self, unverified: UnverifiedCheckpoint) -> Steps[VerifiedCheckpoint | None]:
        reader, at = self._reader, unverified.at
        line, known = self._related
        try:
            entry = yield from self._entry(at)
            known = known if line == at[:2] else {}
            verified = yield from reader.verify(unverified, entry, self._only, known=known)
        except TamperError:
            # The page may be older than the witness's entry, or than a prune.
            return (yield from reader.read(at, self._only))
        # The next checkpoint of a history has most of its segments in the same checkpoints.
        self._related = at[:2], verified.related
        return verified

    def _matches(self, opened: OpenedCheckpoint) -> bool:
        if not self._wanted:
            return True
        metadata = self._reader.metadata(opened)
        for key, value in self._by_store.items() if opened.record else ():
            # A store may match a list or a dict with its own JSON text.
            if metadata.get(key) != value and not isinstance(metadata.get(key), list | dict):
                raise cleartext.changed_metadata()
        return self._backend.matches(metadata, self._wanted)

    def _refuse(self, error: SealpointError) -> None:
        # Keys that cannot be reached say nothing about a row.
        if not self._is_across_threads or isinstance(error, ConfigError):
            raise error from None
        if not (isinstance(error, UnknownKeyError) and error.erased):  # That is no alarm.
            log_refusal(error)
