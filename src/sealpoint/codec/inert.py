"""Stored data as a tree that names types and builds none."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sealpoint.codec import tags, wire
from sealpoint.codec.objects.stamps import is_stamped, names_in_stamp
from sealpoint.errors import Attribute, CorruptDataError
from sealpoint.jsontext import load_plain
from sealpoint.limits import Limits
from sealpoint.policy.names import TypeName

_NAMED_CODES = (*wire.NAMED_CODES, wire.JSON_ENVELOPE, wire.CARRIED)
# The steps below this one are the format's own, which the application would not know.
_INTERNAL = object()
_JSON_METHODS = (None, "construct", "model_construct", "fromhex", wire.ISO_METHOD)


@dataclass(eq=False, slots=True)
class Node:
    """One extension record or JSON envelope, as stored."""

    code: int
    record: Any

    @property
    def name(self) -> TypeName | None:
        return name_in(self.code, self.record)

    @property
    def payload(self) -> Any:
        """Return the data that the object would be built from."""
        if self.code not in _NAMED_CODES:
            return self.record
        payload = self.record[2]
        if self.code == wire.JSON_ENVELOPE:
            return payload.get("kwargs") or payload.get("args")
        return payload

    @property
    def has_fields(self) -> bool:
        return self.code in (*wire.FIELD_CODES, wire.JSON_ENVELOPE) and type(self.payload) is dict


def name_in(code: int, record: Any) -> TypeName | None:
    """Return the type that a record names, or None for a marker. Raises if it is neither."""
    if code in _NAMED_CODES:
        if type(record) is list and len(record) > 2 and type(record[0]) is type(record[1]) is str:
            return record[0], record[1]
        raise CorruptDataError("A stored extension record does not name a type")
    if code == wire.NUMPY_ARRAY:
        return "numpy", "ndarray"
    if code in (wire.DELTA_SNAPSHOT, wire.TRANSCRIPT_REF, wire.AS_IT_IS):
        return None
    raise CorruptDataError(f"A stored record has the unknown extension code {code}")


def sort_of(code: int, record: Any) -> tuple[Any, ...] | None:
    """Return all that the gate's answer depends on, as a key; None if it is not that simple."""
    if code > wire.PYDANTIC_V2 or type(record) is not list or len(record) < 3:
        return None
    if type(record[0]) is not str or type(record[1]) is not str:
        return None
    if "[=" in record[1]:
        return None
    if len(record) == 3 or code < wire.KEYWORDS:
        return code, record[0], record[1]
    is_simple = type(record[3]) in (str, bytes) and len(record[3]) < 1000
    if not is_simple or (record[3] == wire.OWN_METHOD and len(record) > 4):
        return None
    return code, record[0], record[1], record[3]


def other_names_in(code: int, record: Any) -> tuple[TypeName, ...]:
    """Return the other types that a record names: children, type arguments, a factory."""
    if code in wire.FIELD_CODES and is_stamped(record):
        return names_in_stamp(record[3])
    if code == wire.METHOD:
        match record:
            case [_, _, _, wire.OWN_METHOD, {"factory": [str(module), str(name)]}, *_]:
                return ((module, name),)
    return ()


def foreign_method(code: int, record: Any) -> str | None:
    """Return the method that a record asks for, if it is not one that an encoder writes."""
    if code == wire.METHOD:
        if len(record) < 4 or type(record[3]) is not str:
            raise CorruptDataError("A stored method record does not name a method")
        return None if record[3] in (wire.OWN_METHOD, wire.ISO_METHOD) else record[3]
    if code == wire.JSON_ENVELOPE:
        asked = record[2].get("method")
        for method in asked if type(asked) is list else [asked]:
            if method not in _JSON_METHODS:
                return method if type(method) is str else "?"
    return None


def parse(tag: str, data: bytes, limits: Limits) -> tuple[Any, list[Node]]:
    """Return the inert value, and its nodes in the order in which a load would build them."""
    nodes: list[Node] = []

    def build(codes: list[int], records: list[Any]) -> list[Any]:
        made = list(map(Node, codes, records))
        nodes.extend(made)
        return made

    return unpack_tagged(tag, data, limits, build), nodes


def parse_tagged(tag: str, data: bytes, limits: Limits) -> Any:
    """Return the inert value of a record under any tag.

    Raises what a load would, if it has none.
    """
    return parse(tag, data, limits)[0]


def unpack_tagged(tag: str, data: bytes, limits: Limits, build: wire.Build) -> Any:
    """Decode a record by its type tag, with `build` for each object. A pickle is refused."""
    if tag == "msgpack":
        return wire.unpack(data, limits, build)
    if tag == "null" and not data:
        return None
    if len(data) > limits.max_bytes:
        raise limits.exceeded("max_bytes", "A stored record")
    if tag == "json":
        from sealpoint.codec.envelopes import unpack_json

        return unpack_json(data, limits, build)
    if tag == tags.PLAIN_JSON:
        return load_plain(data)
    if tag in ("bytes", "bytearray"):
        return bytes(data) if tag == "bytes" else bytearray(data)
    raise tags.unreadable(tag)


def path_to(root: Any, target: Node) -> tuple[object, ...]:
    """Return the keys and indexes that lead to a node, as the application knows them."""
    stack: list[tuple[Any, Any]] = [(root, None)]
    seen: dict[int, Any] = {}
    while stack:
        value, route = stack.pop()
        if value is target:
            steps = []
            while route:
                step, route = route
                steps.append(step)
            steps = list(takewhile(lambda step: step is not _INTERNAL, reversed(steps)))
            return tuple(step for step in steps if step is not ...)
        if id(value) not in seen:
            seen[id(value)] = value
            stack += [(child, (step, route)) for step, child in _children(value)]
    return ()


def _children(value: Any) -> Iterator[tuple[object, Any]]:
    if type(value) is list:
        yield from enumerate(value)
    elif type(value) is dict:
        yield from value.items()
    elif type(value) is Node:
        if value.code not in _NAMED_CODES or type(value.record) is not list:
            yield ..., value.record
            return
        if len(value.record) < 3:
            return
        # A path is looked for from the end, so the object's own names are tried first.
        yield _INTERNAL, value.record[3:]
        notes = (
            value.record[-1] if value.code in wire.FIELD_CODES and len(value.record) > 4 else None
        )
        named = [notes.get("exact"), notes.get("attributes")] if type(notes) is dict else []
        if not value.has_fields:
            yield ..., value.payload
        for fields in [value.payload] * value.has_fields + named:
            for key, item in fields.items() if type(fields) is dict else ():
                yield Attribute(key) if type(key) is str else key, item
