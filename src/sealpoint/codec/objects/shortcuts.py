"""The hot path for models: an instance's `__dict__` goes into the record, and comes out of it.

A record for each nested model would cost more than stock's `model_dump`, so children of exactly
the declared class are inlined as bare dicts, and the stamp names their class once.
"""

import typing
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from sealpoint.codec.kinds.base import Malformed
from sealpoint.codec.objects.models_base import BaseModelKind
from sealpoint.codec.objects.stamps import Stamp
from sealpoint.codec.wire import Record
from sealpoint.errors import SealpointError
from sealpoint.policy import hints
from sealpoint.policy.shapes import is_model

# A field, its children's class, that class's field names, and a maker of their set.
_Inlined = tuple[str, type, Any, Callable[[], set[str]]]

# The store picks the stamps, so their cache is bounded.
_MOST_STAMPS, _LONGEST_STAMP = 512, 10_000
_new = object.__new__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def writer(kind: BaseModelKind) -> Callable[[Any], Record]:
    module, title = kind.name
    count, write_fully = len(kind.fields), kind.write_fully
    stamps: dict[tuple[str, ...], bytes] = {}

    def write(obj: Any) -> Record:
        fields = obj.__dict__
        if len(fields) != count or obj.__pydantic_extra__:
            return write_fully(obj)
        try:
            return [module, title, fields, stamps[tuple(obj.__pydantic_fields_set__)]]
        except KeyError:
            record = write_fully(obj)
            if len(record) == 4 and len(stamps) < _MOST_STAMPS:
                stamps[tuple(obj.__pydantic_fields_set__)] = record[3]
            return record

    children = _inlinable_children(kind)
    return _inlining_writer(kind, children, write) if children else write


def _inlining_writer(
    kind: BaseModelKind, children: dict[str, BaseModelKind], write_nested: Callable[[Any], Record]
) -> Callable[[Any], Record]:
    module, title = kind.name
    count = len(kind.fields)
    plan: list[tuple[str, Any, int]] = [
        (name, child.cls, len(child.fields)) for name, child in children.items()
    ]
    inlined = {name: (child.name, child.digests) for name, child in children.items()}
    stamps: dict[tuple[str, ...], bytes] = {}

    def write(obj: Any) -> Record:
        fields = obj.__dict__.copy()
        if len(fields) != count or obj.__pydantic_extra__:
            return write_nested(obj)
        for name, cls, size in plan:
            value = fields[name]
            if type(value) is list:
                fields[name] = bare = []
                for child in value:
                    if type(child) is not cls:
                        return write_nested(obj)
                    attributes = child.__dict__
                    if not len(attributes) == len(child.__pydantic_fields_set__) == size:
                        return write_nested(obj)
                    bare.append(attributes)
            elif type(value) is cls and (
                len(value.__dict__) == len(value.__pydantic_fields_set__) == size
            ):
                fields[name] = value.__dict__
            elif value is not None:
                return write_nested(obj)
        given = tuple(obj.__pydantic_fields_set__)
        stamp = stamps.get(given)
        if stamp is None:
            stamp = kind.stamp_for(kind.fields, given, inlined)
            if len(stamps) < _MOST_STAMPS:
                stamps[given] = stamp
        return [module, title, fields, stamp]

    return write


def _inlinable_children(kind: BaseModelKind) -> dict[str, BaseModelKind]:
    """Return the children to store as bare dicts: those that stock is sure to rebuild."""
    if not _is_simple(kind.cls):
        return {}
    children: dict[str, Any] = {}
    for name, field in kind.fields.items():
        cls = _declared_model(field.hint)
        if cls is None or not _is_simple(cls) or not kind.context.is_allowed(cls):
            continue
        # A leaf only: this ends the recursion, and keeps the stamp flat.
        if any(_declared_model(info.annotation) for info in cls.__pydantic_fields__.values()):
            continue
        child: Any = kind.context.kind_of(cls)
        if getattr(child, "is_plain", False) and not (child.allows_extra or child.arguments):
            children[name] = child
    return children


def _declared_model(hint: Any) -> Any:
    """Return the `Child` of `Child`, `list[Child]`, or either of them with `None`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hints.is_union(origin) and len(arguments) == 2 and type(None) in arguments:
        return _declared_model(arguments[arguments[0] is type(None)])
    cls = arguments[0] if origin is list and arguments else hint
    return cls if isinstance(cls, type) and is_model(cls) and cls is not BaseModel else None


def _is_simple(cls: type[BaseModel]) -> bool:
    decorators = cls.__pydantic_decorators__
    return not (
        cls.__pydantic_custom_init__
        or cls.model_config.get("strict")
        or decorators.field_validators
        or decorators.model_validators
        or decorators.field_serializers
        or decorators.model_serializers
        or any(info.validation_alias for info in cls.__pydantic_fields__.values())
    )


def reader(kind: BaseModelKind) -> Callable[[Record], Any]:
    cls, names, restore = kind.cls, kind.fields.keys(), kind.restore
    allows_extra = kind.allows_extra
    # For each stamp of the class as it is today: its set fields, and how to expand its children.
    known: dict[bytes, tuple[Callable[[], set[str]], list[_Inlined]]] = {}

    def read(record: Record) -> Any:
        if len(record) == 4 and record[3] in known and (fields := record[2]).keys() == names:
            given, inlined = known[record[3]]
            if inlined:
                _expand(fields, inlined)
            obj: Any = _new(cls)
            _set_fields(obj, fields)
            _set_given(obj, given())
            _set_extra(obj, {} if allows_extra else None)
            _set_private(obj, None)
            return obj
        obj = restore(record)
        if len(record) == 4 and type(record[3]) is bytes and len(known) < _MOST_STAMPS:
            learn(record[3])
        return obj

    def learn(data: bytes) -> None:
        stamp = Stamp.unpack(data)
        inlined = _unchanged_children(kind, stamp)
        is_current = stamp.digests == kind.digests and stamp.arguments == kind.arguments
        if is_current and inlined is not None and len(data) < _LONGEST_STAMP:
            given = {name for at, name in enumerate(sorted(names)) if at not in stamp.unset}
            known[data] = given.copy, inlined

    return read


def _unchanged_children(kind: BaseModelKind, stamp: Stamp) -> list[_Inlined] | None:
    inlined = []
    for name, (child_name, digests) in stamp.inlined.items():
        try:
            child: Any = kind.context.kind_of(kind.context.resolve(child_name))
        except SealpointError:
            return None
        if not getattr(child, "is_plain", False) or child.digests != digests or child.allows_extra:
            return None
        inlined.append((name, child.cls, child.fields.keys(), set(child.fields).copy))
    return inlined


def _expand(fields: dict[str, Any], inlined: list[_Inlined]) -> None:
    for name, cls, names, given in inlined:
        value = fields[name]
        if value is None:
            continue
        children = []
        for attributes in value if type(value) is list else (value,):
            if attributes.keys() != names:
                raise Malformed
            child: Any = _new(cls)
            _set_fields(child, attributes)
            _set_given(child, given())
            _set_extra(child, None)
            _set_private(child, None)
            children.append(child)
        fields[name] = children if type(value) is list else children[0]
