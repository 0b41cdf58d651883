"""Reading an object that stock wrote, whose record says nothing of its class at the time."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sealpoint.codec.objects import changes
from sealpoint.codec.objects.changes import Repair
from sealpoint.errors import RestoreError

if TYPE_CHECKING:
    from sealpoint.codec.objects.base import ObjectKind


def read(kind: "ObjectKind", payload: Any, repair: Repair) -> Any:
    fields = kind.named_fields(payload)
    if kind.is_framework:
        return kind.construct(fields)
    has_changed = changes.settle(kind, fields, repair) or not kind.holds_exactly(fields)
    if not kind.upgrade:
        return kind.construct(_reconcile(kind, fields) if has_changed else fields)
    # Children are built once and first, as they are in our own records.
    failures = {}
    for name, value in fields.items():
        try:
            if _holds_dicts(value) and name in kind.literal_fields:
                fields[name] = kind.conform(name, value)
        except RestoreError as error:
            failures[name] = error
    if not (has_changed or failures) and kind.looks_current(fields):
        with suppress(RestoreError):
            return kind.construct(dict(fields))
    upgraded = _reconcile(kind, changes.upgraded(kind, fields))
    for name, failure in failures.items():
        if upgraded.get(name) is fields[name]:
            raise failure
    return kind.construct(upgraded)


def _reconcile(kind: "ObjectKind", fields: dict[str, Any]) -> dict[str, Any]:
    """A dump does not tell an extra value from a removed field, so both are kept as extras."""
    extra = {k: v for k, v in fields.items() if kind.allows_extra and not kind.is_known(k)}
    return changes.reconcile(kind, {k: v for k, v in fields.items() if k not in extra}, ()) | extra


def _holds_dicts(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and any(map(_holds_dicts, value)))
