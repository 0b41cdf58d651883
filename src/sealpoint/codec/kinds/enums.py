"""Enums and flags. A record holds the member's value, which stock reads, and its name."""

import enum
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import (
    Context,
    Kind,
    Malformed,
    application_code,
    envelope_arguments,
)
from sealpoint.codec.kinds.containers import as_tuples
from sealpoint.codec.objects.gone import MemberGone
from sealpoint.codec.wire import Record
from sealpoint.policy.names import TypeName, spell


class EnumKind(Kind):
    code = wire.SINGLE_ARG

    def __init__(self, cls: type[enum.Enum], name: TypeName, context: Context) -> None:
        super().__init__(cls, name)
        self._enum = cls
        self._upgrade = context.upgrades.get(cls)
        self._members = members = dict(cls.__members__)
        self._is_flag = issubclass(cls, enum.Flag)
        module, title = name

        def write(member: enum.Enum) -> Record:
            if members.get(member._name_) is member:
                return [module, title, member._value_, member._name_]
            return [module, title, member._value_]  # Made by a `_missing_` hook.

        def read(record: Record) -> Any:
            if len(record) == 4 and record[3] in members:
                return members[record[3]]
            return self._read_by_value(record)

        self.write = self._write_flag if self._is_flag else write
        self.read = self._read_flag if self._is_flag else read

    def write_name_only(self, member: enum.Enum) -> Record:
        """Return the record of a member whose value cannot be stored."""
        return [*self.name, None, member._name_]

    def _write_flag(self, flags: Any) -> Record:
        named = {flag.name: flag.value for flag in self._enum if flag.value & flags.value}
        return [*self.name, flags.value, named]

    def _read_flag(self, record: Record) -> Any:
        """Read flags by their names, so that reordering `auto()` members changes no meaning."""
        _, _, value, *rest = record
        (named,) = rest or [{}]
        if type(value) is not int or type(named) is not dict:
            raise Malformed
        today = 0
        for name, bits in named.items():
            if name not in self._members:
                return self._upgraded(record[2])
            value &= ~bits
            today |= self._members[name].value
        if rest and value > 0 and any(value & flag.value for flag in self._enum):
            return self._upgraded(record[2])  # Bits without a name have been given one.
        found = self.member_for(value | today)
        return self._upgraded(record[2]) if found is None else found

    def _read_by_value(self, record: Record) -> Any:
        _, _, value, *name = record
        if len(name) > 1:
            raise Malformed
        member = self.member_for(value)
        if member is None:
            return self._upgraded(value)
        # A member may be renamed around its text. A number may have moved to another member.
        if name and name[0] != member._name_ and not isinstance(value, str):
            return self._upgraded(value)
        return member

    def member_for(self, value: Any) -> enum.Enum | None:
        if self._is_flag and type(value) is not int:
            return None
        for candidate in (value, as_tuples(value)):
            try:
                found = self._enum(candidate)
            except (ValueError, TypeError):
                continue
            # A `_missing_` hook, or a flag's boundary, may answer with some other member.
            if isinstance(found, self._enum) and found._value_ == candidate:
                return found
        return None

    def _upgraded(self, value: Any) -> Any:
        if self._upgrade:
            with application_code("The upgrade", self.cls, "Make it handle every stored value."):
                today = self._upgrade(value)
            member = today if isinstance(today, self._enum) else self.member_for(today)
            if member is not None:
                return member
        raise MemberGone(
            f"A stored member of {spell(self.name)} is no longer in that enum",
            f"Put it back, or pass upgrades={{{self.cls.__name__}: function}} to turn its stored "
            "value into one of today's members.",
        )

    def read_envelope(self, record: Record) -> Any:
        (value,), _ = envelope_arguments(record)
        return self.read([*self.name, value])

    def label(self, member: Any) -> str:
        if self._is_flag:
            return ",".join(sorted(self._write_flag(member)[3]))
        # Text says by itself which member it is.
        return "" if isinstance(member._value_, str) else "".join(self.write(member)[3:])

    def read_carried(self, record: Record) -> Any:
        if not self._is_flag:
            return self.read(record)
        flags = self.read(record[:3])
        return flags if self.label(flags) == "".join(record[3:]) else self._upgraded(record[2])

    def recognises(self, payload: Any) -> bool:
        return self.member_for(payload) is not None
