"""`list(filter=...)` on metadata that the store cannot read."""

from collections.abc import Collection, Mapping
from typing import Any

from sealpoint.savers.backends import MEMORY, POSTGRES, Backend
from sealpoint.seal.layout import LANGGRAPH_METADATA, can_be_shown


def split(
    wanted: Mapping[str, Any], backend: Backend, searchable: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The conditions that the store can apply, and those that are left."""
    by_store = {
        key: value
        for key, value in wanted.items()
        if backend is not MEMORY
        and (key in LANGGRAPH_METADATA or (key in searchable and "." not in key))
        and type(value) in (str, int)
        and can_be_shown(value)
    }
    return by_store, {key: value for key, value in wanted.items() if key not in by_store}


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any], backend: Backend) -> bool:
    """Each saver's own idea of a match."""
    if backend is POSTGRES:
        return _contains(metadata, wanted)
    if backend is MEMORY:
        return all(metadata.get(key) == value for key, value in wanted.items())
    return all(_at_path(metadata, key) == value for key, value in wanted.items())


def _contains(held: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        return isinstance(held, Mapping) and all(
            key in held and _contains(held[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list | tuple):
        return isinstance(held, list) and all(
            any(_contains(item, value) for item in held) for value in wanted
        )
    return bool(held == wanted) and isinstance(held, bool) == isinstance(wanted, bool)


def _at_path(metadata: Any, path: str) -> Any:
    if path in metadata:
        return metadata[path]
    for key in path.split("."):
        metadata = metadata.get(key) if isinstance(metadata, Mapping) else None
    return metadata
