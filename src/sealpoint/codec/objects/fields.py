"""A field of a class: its digest, and whether a stored value still fits it."""

import enum
import hashlib
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sealpoint.codec.objects.constraints import constraints_in
from sealpoint.codec.objects.stamps import DIGEST_SIZE
from sealpoint.policy import hints
from sealpoint.policy.names import name_of
from sealpoint.policy.shapes import generic_parts, is_typed_dict

if TYPE_CHECKING:
    from sealpoint.codec.objects.fitting import TypeChecker


@dataclass
class Field:
    name: str
    hint: Any
    owner: type
    default: Callable[[dict[str, Any]], Any] | None
    """Makes the default from the other fields; None if the field is required."""
    stores_enum_values: bool = False

    @cached_property
    def digest(self) -> bytes:
        text = f"{self.name}:{_describe(self.hint, self.owner, 0)}"
        if self.stores_enum_values:  # No record will name the member, so the field has to.
            text += repr(sorted(_members(self.hint, self.owner, 0)))
        return hashlib.sha256(text.encode("utf-8", "replace")).digest()[:DIGEST_SIZE]

    @cached_property
    def is_tag(self) -> bool:
        return hints.is_literal(typing.get_origin(hints.unwrap(self.hint, self.owner)[0]))

    def accepts(self, value: Any) -> bool:
        """Return whether a value has this field's type.

        No validator runs, and nothing is converted.
        """
        return self._checker.fits(value, self.hint, self.owner)

    @cached_property
    def _checker(self) -> "TypeChecker":
        from sealpoint.codec.objects.fitting import TypeChecker

        return TypeChecker(self.stores_enum_values)


def _members(hint: Any, owner: Any, depth: int) -> list[str]:
    hint, owner, _ = hints.unwrap(hint, owner)
    if isinstance(hint, enum.EnumType):
        return [f"{name}={member.value}" for name, member in vars(hint)["_member_map_"].items()]
    inner = (
        typing.get_args(hint) if depth < 6 and not hints.is_literal(typing.get_origin(hint)) else ()
    )
    return [member for part in inner for member in _members(part, owner, depth + 1)]


def _describe(hint: Any, owner: Any, depth: int) -> str:
    """Return a hint as text that is the same on every Python, and wherever its classes move."""
    if depth > 6:
        return "..."
    if isinstance(hint, list | tuple):
        return ",".join(_describe(part, owner, depth + 1) for part in hint)
    hint, owner, metadata = hints.unwrap(hint, owner)
    bounds = "".join(f" {name}={bound}" for name, bound in constraints_in(metadata))
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hints.is_literal(origin):
        return repr(sorted(repr(getattr(option, "name", option)) for option in arguments))
    if hints.is_union(origin):
        return "|".join(sorted(_describe(part, owner, depth + 1) for part in arguments)) + bounds
    cls = origin or hint
    if not isinstance(cls, type):
        return "?"
    if cls is hints.Unresolved:
        arguments = ()  # Stored digests leave them out.
    if is_typed_dict(cls):
        keys = (
            f"{key}:{_describe(part, scope, depth + 2)}"
            for key, part, scope in hints.field_hints(cls)
        )
        return f"{{{','.join(sorted(keys))}}}"
    inner = _describe(arguments or generic_parts(cls)[1], owner, depth)
    return f"{name_of(cls)[1]}[{inner}]{bounds}"
