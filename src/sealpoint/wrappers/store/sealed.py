"""`SealedStore`."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
)

from sealpoint.errors import ConfigError, CorruptDataError, EncodeError, TamperError
from sealpoint.keys.provider import KeyProvider, checked_provider, tenant_finder
from sealpoint.seal.items import MOST_SEARCHABLE, ItemHeader, looks_sealed
from sealpoint.seal.rows import Encoded
from sealpoint.steps import Steps, WithKeys, arun, run
from sealpoint.stores.reserved import OwnOperations, is_reserved
from sealpoint.text import is_utf8
from sealpoint.wrappers.refusals import log_refusal
from sealpoint.wrappers.store.inner import InnerStore
from sealpoint.wrappers.store.names import NameCheck, check_not_reserved
from sealpoint.wrappers.store.namespaces import list_namespaces
from sealpoint.wrappers.store.reading import Reader
from sealpoint.wrappers.store.sealing import ItemSealing, TenantOf, at_item
from sealpoint.wrappers.store.search import Searcher
from sealpoint.wrappers.store.semantic import RevealingBatch, StandIns
from sealpoint.wrappers.store.values import check_is_mapping

# What applications and hosts use of a store beside `BaseStore`. None of it touches a value.
_FORWARDED = frozenset(
    {"sweep_ttl", "start_ttl_sweeper", "stop_ttl_sweeper", "close", "index_config"}
)

_log = logging.getLogger("sealpoint")


class SealedStore(BaseStore):
    """A long-term store whose items can be neither read, forged nor moved without the keys.

    The store itself can test the fields in `searchable` for equality. `tenant_of(namespace)` names
    the tenant whose key seals an item. `accept_unsealed` is for a migration only, and so is
    `seal_writes=False`, with which it writes plain items and reads both kinds.

    A filter is applied after an item is opened, by `InMemoryStore`'s rules. Where that store would
    raise, `$gt` and the like compare strings or dates as they are, and a missing field does not
    match. `"a.b"` names a nested field where it does without a seal. `list_namespaces` lists only
    namespaces that hold an authentic item, at one more query for each.
    """

    def __init__(
        self,
        store: BaseStore,
        keys: KeyProvider,
        *,
        accept_unsealed: bool = False,
        searchable: Iterable[str] = (),
        tenant_of: TenantOf | None = None,
        seal_writes: bool = True,
    ) -> None:
        keys = checked_provider(keys)
        _check_arguments(store, keys, tenant_of)
        _check_flags(accept_unsealed=accept_unsealed, seal_writes=seal_writes)
        self.store, self.keys, self.tenant_of = store, keys, tenant_of
        self.searchable, self.accept_unsealed = checked_fields(searchable), accept_unsealed
        self.seal_writes = seal_writes
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config
        self._sealing = ItemSealing(keys, tenant_of)
        self._inner = InnerStore(store)
        self._names = NameCheck(self._inner)
        reader = Reader(self._sealing, accept_unsealed=accept_unsealed or not seal_writes)
        self._searcher = Searcher(self._inner, reader, self.searchable)
        self._own_searcher = Searcher(self._inner, Reader(self._sealing, is_own=True), ())

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run(self._logging_refusals(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await arun(self._logging_refusals(ops))

    def setup(self) -> Awaitable[None] | None:
        """Run the store's own `setup`, and index the searchable fields. Await it if that is."""
        made = getattr(self.store, "setup", lambda: None)()
        if inspect.isawaitable(made):
            return self._finish_setup(made)
        self._add_indexes()
        return None

    async def _finish_setup(self, own: Awaitable[Any]) -> None:
        await own
        await asyncio.to_thread(self._add_indexes)

    def _add_indexes(self) -> None:
        if not self.searchable:
            return
        if why_not := self._inner.backend.add_indexes(self._inner.core, self.searchable):
            _log.warning("The searchable fields lack an index, so searches are slower. %s", why_not)

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")
        return getattr(self.store, name)

    def _logging_refusals(self, ops: Iterable[Op]) -> Steps[list[Result]]:
        try:
            return (yield from self._batch(list(ops), is_own=isinstance(ops, OwnOperations)))
        except (TamperError, CorruptDataError) as refusal:
            log_refusal(refusal)
            raise

    def _batch(self, ops: list[Op], *, is_own: bool) -> Steps[list[Result]]:
        """Make all the reads and then all the writes, as stores do. A refusal writes nothing."""
        searcher = self._own_searcher if is_own else self._searcher
        results: list[Result] = [None] * len(ops)
        gets: dict[int, GetOp] = {}
        puts: list[PutOp] = []
        for position, op in enumerate(ops):
            if isinstance(op, GetOp):
                gets[position] = self._get(op)
            elif isinstance(op, PutOp):
                puts.append(op._replace(key=str(op.key)))
                if not is_own:
                    check_not_reserved(puts[-1])
            elif isinstance(op, SearchOp):
                self._names.check_prefix(op.namespace_prefix)
                results[position] = yield from searcher.search(op)
            elif isinstance(op, ListNamespacesOp):
                results[position] = yield from list_namespaces(op, self._inner, searcher)
            else:
                raise ValueError(f"A store has no operation {type(op).__name__}")
        if gets:
            rows = yield from self._inner.batch(list(gets.values()))
            for (position, get), row in zip(gets.items(), rows, strict=True):
                if row is not None:
                    results[position] = yield WithKeys(searcher.reader.item, get, row)
        if puts and self.seal_writes:
            yield from self._inner.batch((yield from self._sealed_puts(puts)))
        elif puts:
            yield from self._inner.batch(puts if is_own else _plain_puts(puts))
        return results

    def _get(self, op: GetOp) -> GetOp:
        key = str(op.key)
        # A refresh could make a key store's or a witness's item expire.
        is_risky = self._inner.backend.refresh_may_add_ttl and is_reserved(op.namespace, key)
        return GetOp(op.namespace, key, op.refresh_ttl and not is_risky)

    def _sealed_puts(self, puts: list[PutOp]) -> Steps[RevealingBatch]:
        sealed = RevealingBatch()
        for put in puts:
            if put.value is not None:
                yield from self._names.check_put(put)
                with at_item(put.namespace, put.key):
                    body = self._sealing.values.encoded(put.value)
                    stand_ins = StandIns(put.value, self._inner.embedded_paths(put))
                    stored = yield WithKeys(self._sealed, put, put.value, body, stand_ins)
                sealed.reveal(stand_ins.texts(stored))
                index = (stand_ins.index or put.index) if self._inner.embeds else False
                put = put._replace(value=stored, index=index)
            sealed.append(put)
        return sealed

    def _sealed(
        self, put: PutOp, value: Mapping[str, Any], body: Encoded, stand_ins: StandIns
    ) -> dict[str, Any]:
        header = ItemHeader(searchable=self.searchable, tenant=self._sealing.tenant(put.namespace))
        key = self.keys.writing_key(header.tenant)
        name = put.namespace, put.key
        return self._sealing.sealed(key, *name, header, value, body, stand_ins.cleartext)


def _plain_puts(puts: list[PutOp]) -> list[PutOp]:
    """Return the puts as they are, unless a value would be taken for a sealed item's outside."""
    for put in puts:
        if put.value is None:
            continue
        with at_item(put.namespace, put.key):
            check_is_mapping(put.value)
            if looks_sealed(dict(put.value)):
                raise EncodeError(
                    'A plain item cannot have a field "sealpoint" or "sealpoint_index"',
                    "Rename the field, or put the item once seal_writes is on.",
                )
    return puts


def _check_flags(**flags: object) -> None:
    # A string from the environment, such as "false", would count as true.
    for name, flag in flags.items():
        if type(flag) is not bool:
            raise ConfigError(f"{name} must be True or False")


def _check_arguments(store: object, keys: KeyProvider, tenant_of: object) -> None:
    if isinstance(store, SealedStore):
        raise ConfigError("The store is a SealedStore already", "Seal the plain store, once.")
    if not isinstance(store, BaseStore):
        raise ConfigError(
            f"store must be a LangGraph BaseStore, not a {type(store).__name__}",
            "Give an open store: the one that `with Store.from_conn_string(...)` yields.",
        )
    if not callable(tenant_of) and (tenant_of is not None or tenant_finder(keys)):
        raise ConfigError(
            "Keys for each tenant need tenant_of, a function from a namespace to its tenant",
            "Pass, for example, tenant_of=lambda namespace: namespace[0].",
        )


def checked_fields(searchable: Iterable[str]) -> list[str]:
    is_list = isinstance(searchable, Iterable) and not isinstance(searchable, str | bytes)
    fields = list(searchable) if is_list else [None]
    if not all(type(name) is str and is_utf8(name) and "." not in name for name in fields):
        raise ConfigError(
            "searchable must be a list of the names of top-level fields, without dots",
            'Write searchable=["kind"].',
        )
    if len(set(fields)) > MOST_SEARCHABLE:
        raise ConfigError(f"searchable can have at most {MOST_SEARCHABLE} fields")
    return sorted(set(map(str, fields)))
