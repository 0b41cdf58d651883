"""The rules for a class that has changed since an instance of it was stored."""

import warnings
from collections.abc import Collection
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import application_code
from sealpoint.codec.objects.described import DescribedKind, quoted
from sealpoint.codec.objects.gone import Gone, take_gone
from sealpoint.codec.objects.stamps import split_digests
from sealpoint.codec.objects.state import ObjectState, Repair
from sealpoint.errors import DroppedFieldWarning, RestoreError
from sealpoint.policy.names import spell


def apply_repairs(kind: DescribedKind, fields: dict[str, Any], repair: Repair) -> bool:
    """Deal with what earlier records left in the fields. True if the upgrade has to run."""
    found: list[Gone] = []
    if Repair.GONE_MEMBERS in repair:
        for name, value in fields.items():
            fields[name] = take_gone(value, found)
            if found and not kind.upgrade:
                gone = found[0].error
                where = f"{spell(kind.name)}, field {quoted([name])}"
                raise RestoreError(f"{where}: {gone.problem}", gone.fix)
        for member in found:
            member.is_handled = True
    if Repair.BLOCKED_DATA in repair and kind.code != wire.KEYWORDS:
        # Stock's validation would have rebuilt them.
        fields.update(kind.conformed(fields, builds_unlisted=True))
    return bool(found)


def migrate(kind: DescribedKind, stored: ObjectState) -> ObjectState:
    """Return the state that an object stored by an earlier class has in today's."""
    before = stored.fields
    fields = reconcile(kind, upgraded(kind, before), stored.absent)
    unchanged = split_digests(stored.digests)
    for name, today in kind.fields.items():
        if name in fields:
            rewritten = name not in before or fields[name] is not before[name]
            if today.digest in unchanged and not rewritten and not kind.upgrade:
                continue
            if kind.upgrade and not today.accepts(fields[name]):
                fields[name] = kind.conform(name, fields[name])
            if (rewritten or today.digest not in unchanged) and not today.accepts(fields[name]):
                raise kind.misfit(name)
        elif today.default and name not in stored.absent:
            with application_code("A default factory", kind.cls, "Make it succeed."):
                fields[name] = today.default(fields)
            stored.unset.add(name)
    ordered = {name: fields[name] for name in (*kind.fields, *fields) if name in fields}
    unset = {n for n in stored.unset if n not in before or fields.get(n) is before[n]}
    return ObjectState(ordered, kind.digests, unset, stored.absent, stored.notes)


def upgraded(kind: DescribedKind, fields: dict[str, Any]) -> dict[str, Any]:
    if not kind.upgrade:
        return dict(fields)
    with application_code("The upgrade", kind.cls, "Make it handle every earlier form."):
        today = kind.upgrade(dict(fields))
    if not isinstance(today, dict) or not all(type(name) is str for name in today):
        raise RestoreError(
            f"The upgrade for {spell(kind.name)} returned something of type {type(today).__name__}",
            "Return a dict of today's fields.",
        )
    return dict(today)


def reconcile(
    kind: DescribedKind, fields: dict[str, Any], absent: Collection[str]
) -> dict[str, Any]:
    """Apply the rules for added and removed fields."""
    removed = [name for name in fields if not kind.is_known(name)]
    added = [name for name in kind.fields if name not in fields and name not in absent]
    if removed and added:
        raise RestoreError(
            f"{spell(kind.name)} has lost {quoted(removed)} and gained {quoted(added)}, "
            "which looks like a rename",
            f"To say what became of the stored value, {kind.upgrade_hint}",
        )
    if required := [name for name in added if not kind.fields[name].default]:
        raise RestoreError(
            f"{spell(kind.name)} now requires {quoted(required)}, which was not stored",
            f"Give it a default, or {kind.upgrade_hint}",
        )
    if news := [name for name in removed if kind.context.first_warning((kind.cls, name))]:
        warnings.warn(
            f"{spell(kind.name)} no longer has {quoted(news)}; the stored value is dropped.",
            DroppedFieldWarning,
            stacklevel=2,
        )
    return {name: value for name, value in fields.items() if kind.is_known(name)}


def reconcile_dump(kind: DescribedKind, fields: dict[str, Any]) -> dict[str, Any]:
    """Reconcile stock's dump. An extra value looks like a removed field, so both are kept."""
    extra = {k: v for k, v in fields.items() if kind.allows_extra and not kind.is_known(k)}
    return reconcile(kind, {k: v for k, v in fields.items() if k not in extra}, ()) | extra
