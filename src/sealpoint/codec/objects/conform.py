"""Turning plain data into what an annotation declares: nested objects, members and tuples."""

import collections
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PlainSerializer, WrapSerializer

from sealpoint.codec.kinds.base import Context
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.errors import RestoreError
from sealpoint.policy import hints
from sealpoint.policy.names import spell
from sealpoint.policy.safe import FRAMEWORK_OBJECTS
from sealpoint.policy.shapes import needs_listing

_SEQUENCES = (list, tuple, set, frozenset, collections.deque)


@dataclass
class Conformer:
    """Converts what can only mean one thing, and returns the rest as it is.

    The class comes from the application's annotation, never from the data.
    """

    context: Context
    builds_unlisted: bool = False

    def conform(self, value: Any, hint: Any, owner: Any) -> Any:
        hint, owner, metadata = hints.unwrap(hint, owner)
        if value is None or any(isinstance(m, PlainSerializer | WrapSerializer) for m in metadata):
            return value
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hints.is_union(origin):
            return self._option(value, arguments, owner)
        cls = origin or hint
        if kind := self._kind(cls):
            if isinstance(kind, EnumKind):
                member = value if isinstance(value, cls) else kind.member_for(value)
                return value if member is None else member
            is_dump = type(value) is dict and hasattr(kind, "from_dump")
            return kind.from_dump(value) if is_dump else value
        if not isinstance(cls, type) or not cls.__module__.startswith(("builtins", "collections")):
            return value
        if type(value) is dict and issubclass(cls, Mapping) and len(arguments) == 2:
            return {
                self.conform(key, arguments[0], owner): self.conform(item, arguments[1], owner)
                for key, item in value.items()
            }
        return self._items(value, cls, arguments, owner) if type(value) in _SEQUENCES else value

    def _kind(self, cls: Any) -> Any:
        if not isinstance(cls, type) or not (needs_listing(cls) or cls in FRAMEWORK_OBJECTS):
            return None
        may_build = self.builds_unlisted or self.context.is_allowed(cls)
        return self.context.kind_of(cls) if may_build else None

    def _items(self, value: Any, cls: type, arguments: tuple[Any, ...], owner: Any) -> Any:
        if cls is tuple and type(value) is list:
            value = tuple(value)
        if not arguments or type(value) not in (list, tuple):
            return value
        if cls is not tuple or arguments[-1] is ...:
            arguments = arguments[:1] * len(value)
        if len(arguments) != len(value):
            return value
        pairs = zip(value, arguments, strict=True)
        return type(value)([self.conform(item, hint, owner) for item, hint in pairs])

    def _option(self, value: Any, arguments: tuple[Any, ...], owner: Any) -> Any:
        options = [option for option in arguments if option is not type(None)]
        if len(options) == 1:
            return self.conform(value, options[0], owner)
        bare = [hints.unwrap(option, owner)[0] for option in options]
        classes = [typing.get_origin(hint) or hint for hint in bare]
        if type(value) is list and classes.count(list) == 1:
            return self.conform(value, options[classes.index(list)], owner)
        could_be_plain = any(
            cls is Any or not isinstance(cls, type) or issubclass(cls, Mapping) for cls in classes
        )
        kinds = [kind for kind in map(self._kind, classes) if hasattr(kind, "from_dump")]
        if type(value) is not dict or could_be_plain or not kinds:
            return value
        best, *others = sorted(kinds, key=lambda kind: kind.likeness(value), reverse=True)
        if not others or others[0].likeness(value) < best.likeness(value):
            return best.from_dump(value)
        if value.keys() >= best.fields.keys():
            return value  # Alike in their fields, so validation tells them apart by type.
        raise RestoreError(
            f"A stored object is as much a {spell(best.name)} as a {spell(others[0].name)}",
            "Pass an upgrade for the class that holds it.",
        )
