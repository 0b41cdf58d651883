"""Annotations under which validation imports whatever a string names."""

import importlib
import sys
import typing
import zoneinfo
from typing import Any

import pydantic
import pydantic.v1

from sealpoint.policy import hints
from sealpoint.policy.shapes import has_fields, is_typed_dict

# A ZoneInfo imports the package of any key that is not on disk.
_TYPES = (pydantic.ImportString, pydantic.v1.PyObject, zoneinfo.ZoneInfo)


def imports_by_name(cls: type) -> bool:
    """Return whether validating a class, or one inside it, imports what a string names."""
    seen: dict[object, Any] = {}
    pending: list[tuple[Any, Any]] = [(cls, cls)]
    while pending:
        written, owner = pending.pop()
        if (key := hints.identity(written, owner)) in seen:
            continue
        seen[key] = written
        hint, owner, metadata = hints.unwrap(written, owner)
        if any(map(_imports, (hint, *metadata))):
            return True
        origin = typing.get_origin(hint)
        parts = [] if hints.is_literal(origin) else [origin, *typing.get_args(hint)]
        if isinstance(hint, typing.TypeVar):
            parts = hints.bounds_of(hint)
        elif isinstance(hint, type) and (has_fields(hint) or is_typed_dict(hint)):
            pending += [(part, scope) for _, part, scope in hints.field_hints(hint)]
            infos = getattr(hint, "__pydantic_fields__", {}).values()
            if any(_imports(item) for info in infos for item in info.metadata):
                return True
            parts = [hints.own_annotations(hint).get("__pydantic_extra__")]
            owner = hint
        parts.append(getattr(hint, "type", None) if type(hint).__name__ == "InitVar" else None)
        pending += [(part, owner) for part in parts if part is not None]
    return False


def _imports(thing: Any) -> bool:
    cls = thing if isinstance(thing, type) else type(thing)
    function = getattr(thing, "func", None)  # Of a validator in `Annotated`.
    resolve_name = getattr(sys.modules.get("pkgutil"), "resolve_name", __import__)
    importers = (importlib.import_module, __import__, resolve_name)
    return any(base in _TYPES for base in cls.__mro__) or any(function is f for f in importers)
