"""The attributes that an instance holds besides its fields or content."""

import functools
import inspect
import types
from collections.abc import Container
from typing import Any

from sealpoint.codec.kinds.base import Malformed, expect
from sealpoint.errors import EncodeError, RestoreError, is_field_like
from sealpoint.policy.names import name_of, spell


class Attributes:
    """Reads and sets them directly, past any `__setattr__`."""

    def __init__(self, cls: type, base: type = object) -> None:
        self._cls = cls
        own = [vars(parent) for parent in cls.__mro__ if parent not in base.__mro__]
        self._slots = {
            name: member
            for members in reversed(own)
            for name, member in members.items()
            if type(member) is types.MemberDescriptorType and not _is_special(name)
        }
        self._derived = {
            name
            for parent in cls.__mro__
            for name, member in vars(parent).items()
            if isinstance(member, functools.cached_property)
        }

    def read(self, obj: Any, skip: Container[str]) -> dict[str, Any]:
        found = dict(getattr(obj, "__dict__", ())) if self._cls.__dictoffset__ else {}
        for name, slot in self._slots.items():
            try:
                found[name] = slot.__get__(obj)
            except AttributeError:
                continue
        found = {
            name: value
            for name, value in found.items()
            if name not in skip and name not in self._derived and not _is_special(name)
        }
        if not all(type(name) is str and self._can_hold(name) for name in found):
            raise EncodeError(
                f"A {spell(name_of(self._cls))} has an attribute that hides one of its methods",
                "Rename the attribute, or pass a Codec for the class.",
            )
        return found

    def assign(self, obj: Any, stored: Any) -> None:
        for name, value in checked_attributes(stored).items():
            if name in self._slots:
                self._slots[name].__set__(obj, value)
            elif self._can_hold(name):
                vars(obj)[name] = value
            else:
                raise RestoreError(
                    f"{spell(name_of(self._cls))} cannot hold the stored attribute "
                    f"'{name if is_field_like(name) else '...'}'",
                    "Keep the attribute in the class until its paused threads have finished.",
                )

    def _can_hold(self, name: str) -> bool:
        """Return whether an instance can have an attribute, which may not hide a method."""
        member = inspect.getattr_static(self._cls, name, None)
        is_method = inspect.isroutine(member) and not inspect.isdatadescriptor(member)
        return name in self._slots or (bool(self._cls.__dictoffset__) and not is_method)


def checked_attributes(stored: Any) -> Any:
    """Return stored attributes. Raises unless each has a name that an encoder could write."""
    for name in expect(stored, dict):
        if _is_special(expect(name, str)):
            raise Malformed
    return stored


def _is_special(name: object) -> bool:
    return type(name) is str and name.startswith("__") and name.endswith("__")
