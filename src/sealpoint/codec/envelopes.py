"""The JSON of LangGraph's 1.0 releases, whose envelopes are read as records."""

import json
from typing import Any

from sealpoint.codec.wire import JSON_ENVELOPE, Build, depth_of
from sealpoint.errors import CorruptDataError, LimitError
from sealpoint.jsontext import parse_json
from sealpoint.limits import Limits
from sealpoint.policy.allowed import langchain_name
from sealpoint.policy.names import TypeName, name_of
from sealpoint.policy.safe import MESSAGES

_MESSAGE_MODULES = ("langchain.schema.messages", "langchain.schema", "langchain_core.messages")
_MESSAGE_NAMES: dict[TypeName, TypeName] = {
    (module, cls.__name__): name_of(cls) for cls in MESSAGES for module in _MESSAGE_MODULES
}


def unpack_json(data: bytes, limits: Limits, build: Build) -> Any:
    """Decode one value. Each envelope reaches `build` as `[module, name, envelope]`."""

    def revive(value: dict[str, Any]) -> Any:
        if not _is_envelope(value):
            return value
        name = langchain_name(tuple(value["id"]))
        return build([JSON_ENVELOPE], [[*_MESSAGE_NAMES.get(name, name), value]])[0]

    # Parsed twice, so that nothing is built from a damaged record, and errors stay apart.
    try:
        plain = parse_json(data, object_hook=_checked)
    except RecursionError:
        raise LimitError(
            "A stored JSON record is nested too deeply to parse",
            "No encoder writes that; `sealpoint scan` lists such rows.",
        ) from None
    except ValueError:
        raise CorruptDataError("A stored record is not valid JSON") from None
    if depth_of(plain) > limits.max_depth:
        raise limits.exceeded("max_depth", "The nesting of a stored value")
    try:
        return json.loads(data, object_hook=revive)  # Its depth is measured by now.
    except RecursionError:
        raise limits.exceeded("max_depth", "The nesting of a stored JSON record") from None


def _is_envelope(value: dict[str, Any]) -> bool:
    return (
        type(value.get("lc")) is int
        and value["lc"] in (1, 2)
        and value.get("type") == "constructor"
        and value.get("id") is not None
        and not _is_javascripts(value["id"])
    )


def _is_javascripts(path: Any) -> bool:
    """Return whether a path has no module, as that of a `Set` or `Map` of LangGraph.js.

    It names nothing in Python, so the envelope stays a plain dict, as it does under stock.
    """
    return type(path) is list and len(path) == 1 and type(path[0]) is str


def _checked(value: dict[str, Any]) -> dict[str, Any]:
    """Refuse an envelope that is marked by another, on which a scan and a load would disagree."""
    if value.get("lc") is None or value.get("id") is None or _is_javascripts(value["id"]):
        return value
    version, kind, path = value["lc"], value.get("type"), value["id"]
    could_be_one = (version in (1, 2) or type(version) is dict) and (
        kind == "constructor" or type(kind) is dict
    )
    is_named = type(path) is list and len(path) > 1 and all(type(part) is str for part in path)
    if could_be_one and not (is_named and _is_envelope(value)):
        raise CorruptDataError("A stored JSON envelope does not name a type")
    return value
