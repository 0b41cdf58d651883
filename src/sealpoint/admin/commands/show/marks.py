"""What `show` says of each stored object: its type, its data, and what a scan would find in it."""

from typing import Any, NamedTuple

from sealpoint.codec import inert, wire
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor
from sealpoint.policy.names import TypeName
from sealpoint.policy.suspicion import is_suspicious

_MARKERS = {wire.DELTA_SNAPSHOT: "delta snapshot", wire.TRANSCRIPT_REF: "transcript reference"}
_USUAL_METHODS = (wire.OWN_METHOD, wire.ISO_METHOD, "model_validate_json")


class Mark(NamedTuple):
    name: TypeName
    is_blocked: bool
    is_suspicious: bool
    """No encoder writes this name."""

    @property
    def is_finding(self) -> bool:
        return self.is_blocked or self.is_suspicious


class StoredObject(NamedTuple):
    types: list[Mark]
    """Its own, and then the others that its record names."""
    method: str | None
    """The method that it asks to have called, if no encoder writes that."""
    value: Any
    extras: list[tuple[str, Any]]
    """What else its record has. That can change what the value means, and hide other records."""

    @property
    def is_finding(self) -> bool:
        return self.method is not None or any(mark.is_finding for mark in self.types)


class Marker:
    """Without an allowlist it blocks nothing, and still points out what no encoder writes."""

    def __init__(self, settings: Settings, *, has_allowlist: bool) -> None:
        self._surveyor, self._has_allowlist = Surveyor(settings), has_allowlist

    def describe(self, node: inert.Node) -> StoredObject | str:
        """Return what a record stands for, or the name of one of LangGraph's own markers.

        Raises `CorruptDataError` if it is neither.
        """
        if (name := node.name) is None:
            return _MARKERS[node.code]
        method = inert.foreign_method(node.code, node.record)
        types = list(map(self._mark, [name, *inert.other_names_in(node.code, node.record)]))
        extras = []
        if node.code == wire.JSON_ENVELOPE and node.has_fields and node.record[2].get("args"):
            extras = [("arguments", node.record[2]["args"])]
        elif node.code < wire.NUMPY_ARRAY:
            rest = (each for each in node.record[3:] if each and type(each) is not bytes)
            extras = [("detail", each) for each in rest if each not in _USUAL_METHODS]
        return StoredObject(types, method or None, node.payload, extras)

    def _mark(self, name: TypeName) -> Mark:
        is_unlisted = self._surveyor.status(name) == "blocked"
        return Mark(name, is_unlisted and self._has_allowlist, is_unlisted and is_suspicious(name))
