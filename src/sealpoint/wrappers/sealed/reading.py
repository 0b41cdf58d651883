"""Fetching a checkpoint for one caller, and taking it through the gate. Nothing here decodes it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint._langgraph import PARENT_TASK_KEY
from sealpoint.backends.base import PARSING_ERRORS
from sealpoint.backends.known import without_own_code
from sealpoint.backends.opaque import with_leaves
from sealpoint.errors import SealpointError, TamperError, UnknownKeyError
from sealpoint.seal import gate, segments, witness
from sealpoint.seal.checkpoints import OpenedCheckpoint
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Address, Encoded, Scope, UnverifiedCheckpoint, is_stateful
from sealpoint.seal.witness import WitnessEntry
from sealpoint.seal.writes import CompleteWrites
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.configs import further_keys, named_in, routed, with_keys
from sealpoint.wrappers.inner import errors_in
from sealpoint.wrappers.refusals import one_error
from sealpoint.wrappers.saver import Extra
from sealpoint.wrappers.sealed.cache import Child, Name
from sealpoint.wrappers.sealed.parts import Parts

T = TypeVar("T")
Related = dict[str, OpenedCheckpoint | None]
"""Other checkpoints of a namespace by their ids, with None for one that is gone."""


class VerifiedCheckpoint(NamedTuple):
    """A checkpoint that has passed the gate. Only such a one is decoded."""

    opened: OpenedCheckpoint
    tenant: str | None
    complete: CompleteWrites
    related: Related
    """Those that own its segments are among them."""

    def segment(self, name: bytes, owner_id: str | None) -> bytes | None:
        """Return one of its segments, from its own row or from its owning checkpoint."""
        if owner_id is None:
            row = self.opened.values[segments.row_name(name)]
            return row.body.data if type(row) is Record else None
        owner = self.opened if owner_id == self.opened.at.checkpoint_id else self.related[owner_id]
        return owner.header.segments.get(name) if owner and owner.header else None


class Reader:
    """Reads for one call of the saver, whose config says who is asking."""

    savers_keys: Mapping[str, Any] = {}
    """The further keys of the config that the saver gave for the last checkpoint stored."""

    def __init__(
        self,
        parts: Parts,
        config: RunnableConfig | None,
        extra: Mapping[str, Extra] | None = None,
        scoped_by: RunnableConfig | None = None,
    ) -> None:
        """`extra` has the caller's further arguments, under the method that they are for.

        `scoped_by` has the keys that the saver finds its rows by, where `config` has not.
        """
        self.parts, self.config, self.extra = parts, config, extra or {}
        self.inner, self.backend, self.cache = parts.inner, parts.inner.backend, parts.cache
        self.keys = parts.scope_keys.items_in(scoped_by or config) if parts.scope_keys else {}
        self.scope: Scope = tuple(sorted((name, str(value)) for name, value in self.keys.items()))
        self.tenant = parts.tenant_of(config) if parts.tenant_of and config else None
        self._outer_tenants: dict[Any, str | None] = {}

    def routed(self, at: Address) -> RunnableConfig:
        """Return the config that the saver is handed for an address."""
        return routed(self.config, at, self.keys)

    def returned(self, at: Address, savers_keys: Mapping[str, Any]) -> RunnableConfig:
        """Return the config that a caller gets for an address, with the saver's own keys."""
        if not (savers_keys or self.keys):
            return at.config
        return with_keys(at.config, {**savers_keys, **self.keys})

    def name(self, at: Address) -> Name:
        """Return a checkpoint's name in the cache."""
        thread_id, namespace, checkpoint_id = at
        return self.scope, str(thread_id), namespace, checkpoint_id and str(checkpoint_id)

    def read(
        self, at: Address, only: Collection[str] | None = None, child: Child | None = None
    ) -> Steps[VerifiedCheckpoint | None]:
        """Read the witness and then a checkpoint, and verify that. None if there is none."""
        return _twice_if_refused(lambda: self._read(at, only, child))

    def _read(
        self, at: Address, only: Collection[str] | None, child: Child | None
    ) -> Steps[VerifiedCheckpoint | None]:
        entry = yield from self._witness_entry(at)
        unverified = yield from self.fetch(at)
        verified = (yield from self.verify(unverified, entry, only, child)) if unverified else None
        if entry is None:
            return verified
        found_id = verified.opened.at.checkpoint_id if verified else None
        if at.checkpoint_id and (found_id or "") < entry.at.checkpoint_id:
            # An older checkpoint was asked for, which says nothing of whether the newest is there.
            yield from self.check_newest(entry)
        else:
            witness.check_newest(entry, found_id)
        return verified

    def checked_witness_entry(self, at: Address) -> Steps[WitnessEntry | None]:
        """Return the witness's entry for a namespace, and raise if the store is behind it."""

        def checked() -> Steps[WitnessEntry | None]:
            if entry := (yield from self._witness_entry(at)):
                yield from self.check_newest(entry)
            return entry

        return _twice_if_refused(checked)

    def _witness_entry(self, at: Address) -> Steps[WitnessEntry | None]:
        """Return the witness's entry for a namespace, if there is a witness. Read it first.

        A subgraph is only as new as its thread, so this checks the outer graph too, unless the
        caller is a run of that graph, which has done so.
        """
        if self.parts.witness is None:
            return None
        entry, outer = yield from self.parts.witness.read(at, self.scope)
        if at.namespace and PARENT_TASK_KEY not in (self.config or {}).get("configurable", {}):
            yield from self.check_newest(outer)
        return entry

    def check_newest(self, entry: WitnessEntry) -> Steps[None]:
        """Fetch the newest checkpoint in an entry's namespace, and raise if it is behind."""
        if entry.at.checkpoint_id:
            newest = yield from self.fetch(entry.at.at(None))
            # First, or the rows of a tenant that had the id before would pass for another's thread.
            witness.check_newest(entry, newest.at.checkpoint_id if newest else None)
            if newest:
                yield from self.verify(newest, entry, ())

    def fetch(self, at: Address) -> Steps[UnverifiedCheckpoint | None]:
        """Return what the store has at an address."""
        call = self.inner.call("get_tuple", self.routed(at), **self.extra.get("get_tuple", {}))
        row, failures = yield from self.inner.read(call)
        if row is not None:
            return self.unverified(row, at, failures)
        if failures:
            raise self.one_error(failures).locate(at.thread_id, at.checkpoint_id)
        return None

    def unverified(
        self, row: CheckpointTuple, asked: Address, failures: list[SealpointError]
    ) -> UnverifiedCheckpoint:
        """Return a row as the checkpoint that was asked for, whichever it says that it is."""
        claimed = Address.of(row.config)
        at = asked.at(asked.checkpoint_id or claimed.checkpoint_id)
        if failures:
            error = self.one_error([*errors_in(row), *failures])
            raise error.locate(at.thread_id, at.checkpoint_id)
        if claimed.as_text != at.as_text or type(at.checkpoint_id) is not str:
            raise TamperError(
                "The store answered with a row of another thread, namespace or checkpoint",
                "If it matches ids without regard to case, use ids that differ by more than case. "
                "Otherwise treat it as compromised.",
            )
        try:
            unverified = self.backend.stored(row, at)
        except SealpointError as error:
            raise error.locate(at.thread_id, at.checkpoint_id) from None
        except PARSING_ERRORS as error:
            raise self.inner.damaged_row(error).locate(at.thread_id, at.checkpoint_id) from None
        if not self.backend.echoes_config:
            unverified.savers_keys = further_keys(row.config), further_keys(row.parent_config)
        self.inner.check_read_through_us()
        return unverified

    def verify(
        self,
        unverified: UnverifiedCheckpoint,
        entry: WitnessEntry | None,
        only: Collection[str] | None = None,
        child: Child | None = None,
        known: Related | None = None,
    ) -> Steps[VerifiedCheckpoint]:
        """Authenticate a checkpoint, fetch those that it needs, and put it to the gate.

        `only` limits the channels whose values are opened. `known` spares fetching some again.
        """
        at, related = unverified.at, Related()
        try:
            opened = yield from self._open(unverified, only)
            for other_id in gate.related_ids(opened):
                other = known.get(other_id) if known else None
                related[other_id] = other or (yield from self.open_record(at.at(other_id)))
            if not unverified.parent and self.parts.has_own_code:
                yield from self._restore_link(opened, related)
            if opened.tenants and not (self.tenant or child) and is_stateful(at.namespace):
                child = yield from self._outer_graph(at.thread_id)
            return self.through_gate(opened, related, entry, child)
        except SealpointError as error:
            refusal = error
        if isinstance(refusal, UnknownKeyError) and refusal.erased:
            tenants = yield from self._known_tenants(unverified, child)
            keys = self.parts.options.keys
            if (yield WithKeys(gate.is_false_erasure, keys, refusal.key_id, entry, tenants)):
                refusal = gate.false_erasure()
        raise refusal.locate(at.thread_id, at.checkpoint_id)

    def _outer_graph(self, thread_id: Any) -> Steps[Child]:
        """Return what a stateful subgraph is held to where the caller names no tenant.

        LangGraph names none as it reads a subgraph's state. And this namespace has no task id, so
        the rows of a tenant that had the thread's id before would be found in it.
        """
        if thread_id not in self._outer_tenants:
            newest = yield from self.open_record(Address(thread_id, "", None))
            self._outer_tenants[thread_id] = gate.sole_tenant(newest.tenants if newest else ())
        return Child(self._outer_tenants[thread_id], ())

    def _known_tenants(
        self, unverified: UnverifiedCheckpoint, child: Child | None
    ) -> Steps[set[str]]:
        """Return whose a thread is by the caller, and by the records nearby that do open."""
        names_thread = named_in(self.config)[0] is not None
        tenants = {self.tenant if names_thread else None, child.tenant if child else None}
        for checkpoint_id in filter(None, (unverified.at.checkpoint_id, unverified.parent)):
            with suppress(TamperError):
                opened = yield from self.open_record(unverified.at.at(checkpoint_id))
                tenants.add(opened.record.key.tenant if opened and opened.record else None)
        return set(filter(None, tenants))

    def _restore_link(self, opened: OpenedCheckpoint, related: Related) -> Steps[None]:
        """Put back a link to a parent that exists, where the application's code has left it out.

        A published saver inside that code still has the link. Any other need not keep one.
        """
        from sealpoint.wrappers.damage import Attempt

        if not (parent := opened.header and opened.header.parent) or related[parent] is None:
            return
        for saver in map(without_own_code, self.inner.leaf_views):
            link = parent
            if saver is not None:
                row = yield Attempt(saver, "get_tuple", self.routed(opened.at))
                link = named_in(getattr(row, "parent_config", None))[1]
            opened.unverified.parent = opened.unverified.parent or link

    def through_gate(
        self,
        opened: OpenedCheckpoint,
        related: Related,
        entry: WitnessEntry | None,
        child: Child | None,
    ) -> VerifiedCheckpoint:
        child_tenant, required = child or (None, ())
        expected = gate.Expected(
            self.backend.writes_in_order, self.tenant, self.scope, entry, child_tenant, required
        )
        complete = gate.verify(opened, related.__getitem__, expected)
        return VerifiedCheckpoint(opened, gate.sole_tenant(opened.tenants), complete, related)

    def _open(
        self, unverified: UnverifiedCheckpoint, only: Collection[str] | None
    ) -> Steps[OpenedCheckpoint]:
        opened: OpenedCheckpoint = yield WithKeys(self.parts.opener.checkpoint, unverified, only)
        if self.parts.tenant_of and not (opened.record and opened.record.key.tenant):
            thread_id = unverified.at.thread_id
            opened.tenants |= gate.named_tenant(
                self.parts.tenant_of, thread_id, self.metadata(opened), self.tenant
            )
        return opened

    def open_record(self, at: Address) -> Steps[OpenedCheckpoint | None]:
        """Fetch and open a checkpoint's own record, whatever is wrong with its other rows."""
        if (unverified := (yield from self.fetch(at))) is None:
            return None
        return (yield from self._open(replace(unverified, writes=[], values={}), ()))

    def metadata(self, opened: OpenedCheckpoint) -> Any:
        """Decode the metadata of a checkpoint whose record is authenticated."""
        decode = self.parts.serializers.decode
        if record := opened.record:
            return decode(record._replace(body=Encoded(*record.header.metadata)))
        return with_leaves(opened.unverified.metadata, decode)

    def one_error(self, errors: list[SealpointError]) -> SealpointError:
        return one_error(errors, self.parts.serializers.listed.registry.allowlist)


def _twice_if_refused(read: Callable[[], Steps[T]]) -> Steps[T]:
    """A read takes several queries, and a prune or a deletion may come between them."""
    try:
        return (yield from read())
    except UnknownKeyError:
        raise
    except TamperError:
        pass
    return (yield from read())
