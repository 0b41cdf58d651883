"""What a checkpoint needs, and whether it may be believed.

An authentic record proves only that the application once wrote it at this location. `verify` holds
it to everything else: the rows that it needs, its tenant, and the witness. Every entry point of the
saver calls it, as does every command that believes a sealed row, so that they give one answer.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from sealpoint.errors import TamperError, TenantError, UnknownKeyError
from sealpoint.keys.provider import KeyProvider, erased_key_belonged_to
from sealpoint.seal import segments, witness
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.rows import Address, Scope
from sealpoint.seal.witness import WitnessEntry
from sealpoint.seal.writes import CompleteWrites, Write, WriteSlot, complete_writes


class Authenticated(Protocol):
    """A checkpoint whose own records have been opened, and that has not yet passed the gate."""

    @property
    def at(self) -> Address: ...

    @property
    def header(self) -> CheckpointHeader | None:
        """None for a checkpoint that was accepted without a seal."""

    @property
    def unverified_parent(self) -> str | None:
        """The parent that its row names, outside the seal."""

    @property
    def value_rows(self) -> Collection[str]:
        """The names of the value rows that the store has for it."""

    @property
    def writes(self) -> Sequence[Write]: ...

    @property
    def tenants(self) -> Collection[str]:
        """Each tenant that one of its records belongs to."""


class Needs(NamedTuple):
    """What a checkpoint cannot be loaded without."""

    value_rows: dict[str, str]
    """The name of each row of a value or a segment, and the channel that needs it."""
    segment_owners: set[str]
    """The other checkpoints that hold its segments."""
    parent: str | None
    """Its parent, if a `DeltaChannel` is rebuilt from that. The parent has needs of its own."""
    parent_writes: Sequence[WriteSlot]
    """The writes at its parent that it requires."""


def needs_of(header: CheckpointHeader, checkpoint_id: str, replayed: Collection[str] = ()) -> Needs:
    """Return what a sealed checkpoint needs. `replayed` is from `deltas.replayed`.

    Only `parent` depends on `replayed`, which takes the checkpoint's body to work out.
    """
    value_rows = {channel: channel for channel in header.in_rows}
    owners = set()
    for channel, layout in header.compact.items():
        for name, owner in layout.segments:
            if owner is None:
                value_rows[segments.row_name(name)] = channel
            elif owner != checkpoint_id:
                owners.add(owner)
    return Needs(value_rows, owners, header.parent if replayed else None, header.required_writes)


class Expected(NamedTuple):
    """What the reader knows from outside the checkpoint."""

    writes_in_order: bool
    """The store takes a task's writes in their order, so only the last can be lost by accident."""
    tenant: str | None = None
    """The tenant that the caller names."""
    scope: Scope | None = None
    """The caller's. None for a command, which reads every scope."""
    witness_entry: WitnessEntry | None = None
    """It has to be read before the store is."""
    child_tenant: str | None = None
    """The tenant of a checkpoint that draws on this one: a later one that is rebuilt from it or,
    for a stateful subgraph's, the outer graph's newest."""
    required_writes: Collection[WriteSlot] = ()
    """The `parent_writes` of that later checkpoint."""


Lookup = Callable[[str], Authenticated | None]
"""Returns another checkpoint of the namespace by its id, or None if the store has none."""


def related_ids(checkpoint: Authenticated) -> set[str]:
    """Return the checkpoints that `verify` will look up, for a caller that has to fetch them."""
    if (header := checkpoint.header) is None:
        return set()
    ids = needs_of(header, checkpoint.at.checkpoint_id).segment_owners
    if header.parent and not checkpoint.unverified_parent:
        ids.add(header.parent)
    return ids


def verify(checkpoint: Authenticated, lookup: Lookup, expected: Expected) -> CompleteWrites:
    """Raise unless a checkpoint may be believed. Return those of its writes that count."""
    tenants = [*checkpoint.tenants]
    if (header := checkpoint.header) is not None:
        needs = needs_of(header, checkpoint.at.checkpoint_id)
        _check_scope(header, expected.scope)
        _check_parent_link(header, checkpoint.unverified_parent, lookup)
        _check_value_rows(needs, checkpoint.value_rows)
        tenants += _check_segments(header, checkpoint.at.checkpoint_id, lookup)
    if expected.child_tenant is not None:
        tenants.append(expected.child_tenant)
    check_tenant(sole_tenant(tenants), expected.tenant)
    if expected.witness_entry is not None:
        witness.check(expected.witness_entry, checkpoint.at, header, checkpoint.writes)
    return complete_writes(
        checkpoint.writes, expected.required_writes, in_order=expected.writes_in_order
    )


def _check_scope(header: CheckpointHeader, scope: Scope | None) -> None:
    # 0.2.0 sealed no scope, and its threads go on.
    if header.scope and scope is not None and tuple(header.scope) != scope:
        raise TamperError("A sealed checkpoint was moved here from another actor's thread")


def _check_parent_link(header: CheckpointHeader, link: str | None, lookup: Lookup) -> None:
    """A row names its sealed parent, or else none if that is gone, as after `prune`."""
    if link:
        is_changed = link != header.parent
    else:
        is_changed = header.parent is not None and lookup(header.parent) is not None
    if is_changed:
        raise TamperError("The parent link of a sealed checkpoint was changed")


def _check_value_rows(needs: Needs, present: Collection[str]) -> None:
    for name, channel in needs.value_rows.items():
        if name not in present:
            problem = "A channel value that a sealed checkpoint needs is missing"
            raise TamperError(problem).locate(channel=channel)


def _check_segments(header: CheckpointHeader, checkpoint_id: str, lookup: Lookup) -> list[str]:
    """Raise unless each owning checkpoint has its segment. Return the tenants of those."""
    tenants: list[str] = []
    for channel, layout in header.compact.items():
        for name, owner_id in layout.segments:
            if owner_id is None:
                continue
            owning: CheckpointHeader | None = header
            if owner_id != checkpoint_id:
                owner = lookup(owner_id)
                owning = owner.header if owner else None
                tenants += owner.tenants if owner else ()
            if owning is None or name not in owning.segments:
                raise segments.missing_segment().locate(channel=channel)
    return tenants


def named_tenant(
    tenant_of: Callable[[Any], str | None],
    thread_id: object,
    metadata: Mapping[str, Any],
    caller: str | None,
) -> set[str]:
    """Return the tenant, if any, that a checkpoint from before tenants had keys names.

    The application's function may expect a live call's config, so a `LookupError` means none.
    After any other error the owner is unknown. That stops a `caller` who is a tenant, and not the
    application itself or a command, which may read any tenant's thread.
    """
    config = {"configurable": {**metadata, "thread_id": thread_id}, "metadata": metadata}
    try:
        tenant = tenant_of(config)
    except Exception as error:
        if caller is not None and not isinstance(error, LookupError):
            raise
        return set()
    return set() if tenant is None else {tenant}


def sole_tenant(tenants: Iterable[str]) -> str | None:
    """Return the one tenant of all the records that a load draws on, or None if they have none."""
    distinct = set(tenants)
    if len(distinct) > 1:
        raise TamperError("A checkpoint draws on another tenant's records")
    return distinct.pop() if distinct else None


def check_tenant(owner: str | None, caller: str | None) -> None:
    """Raise if a thread is another tenant's. A caller that names none is the application itself."""
    if owner is not None and caller is not None and owner != caller:
        raise TenantError(
            "The thread belongs to another tenant than the config names",
            "Check the thread id and the tenant. Two tenants cannot share a thread id.",
        )


def check_without_parent(needed: Collection[str], *, was_pruned: bool) -> None:
    """Raise if a checkpoint whose parent is gone has `DeltaChannel`s to rebuild from it.

    `was_pruned` says that its link was cleared and that its metadata has no delta counters.
    LangGraph also asks for the history of other empty channels, and those lose nothing.
    """
    if needed and not was_pruned:
        raise missing_ancestor().locate(channel=min(needed))


def missing_ancestor() -> TamperError:
    return TamperError("An earlier checkpoint that a DeltaChannel needs is missing")


def false_erasure() -> TamperError:
    """The store picks a record's key id, so it could pass damage off as an erasure."""
    return TamperError(
        "A record names an erased key, in a thread whose tenant was not erased",
        f"Check that the config names the thread's own tenant. {TamperError.FIX}",
    )


def is_false_erasure(
    keys: KeyProvider, erased_id: str, entry: WitnessEntry | None, tenants: Iterable[str] = ()
) -> bool:
    """Tell whether a thread is known to be another tenant's than an erased key's.

    The witness's word counts first. `tenants` are the caller's, and those of the thread's records.
    """
    if entry is not None and entry.key_id is not None:
        if entry.key_id == erased_id:
            return False
        with suppress(UnknownKeyError):
            tenants = [*tenants, *filter(None, [keys.key(entry.key_id).tenant])]
    return not all(erased_key_belonged_to(keys, erased_id, tenant) for tenant in tenants)
