"""What all classes with named fields share: the record, and restoring it into today's class.

A record is `[module, name, fields, stamp]`, then a dict of notes if the object needs any. Stock
reads the first three. A record without a stamp was written by stock.
"""

import enum
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import (
    Context,
    Kind,
    Malformed,
    application_code,
    envelope_arguments,
    expect,
    expect_each,
)
from sealpoint.codec.objects.conform import Conformer
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.gone import Gone, settle_gone, take_gone
from sealpoint.codec.objects.setup import is_same
from sealpoint.codec.objects.stamps import Stamp, split_digests
from sealpoint.codec.wire import Record
from sealpoint.errors import DroppedFieldWarning, RestoreError, is_field_like
from sealpoint.policy.names import TypeName, spell
from sealpoint.policy.safe import FRAMEWORK_OBJECTS
from sealpoint.policy.shapes import generic_parts
from sealpoint.text import is_utf8

FIELD_CODES = (wire.KEYWORDS, wire.PYDANTIC_V1, wire.PYDANTIC_V2)


class Repair(enum.Flag):
    """What an earlier record of the same load has left for the objects around it."""

    NONE = 0
    GONE_MEMBERS = enum.auto()
    BLOCKED_DATA = enum.auto()


@dataclass
class Stored:
    """One object, as its record describes it."""

    fields: dict[str, Any]
    digests: bytes = b""
    unset: set[str] = field(default_factory=set)
    absent: Collection[str] = ()
    """Fields that the instance did not have at all."""
    notes: dict[str, Any] = field(default_factory=dict)


class ObjectKind(Kind):
    allows_extra = False

    def __init__(self, cls: type, name: TypeName, context: Context) -> None:
        super().__init__(cls, name)
        self.context = context
        self.upgrade = context.upgrades.get(cls) or context.upgrades.get(generic_parts(cls)[0])
        self.is_framework = cls in FRAMEWORK_OBJECTS
        self.fields = {field.name: field for field in self.declared_fields()}
        self.write = self.write_fully
        self.read = self.restore

    def declared_fields(self) -> list[Field]:
        """The fields that are stored."""
        raise NotImplementedError

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        """The record of any instance. `awkward` attributes have values that cannot be stored."""
        raise NotImplementedError

    def can_do_without(self, obj: Any, name: str) -> bool:
        """Whether `write_fully` has another way with an attribute whose value cannot be stored."""
        return False

    def places(self, record: Record) -> Iterator[tuple[Any, Any, str]]:
        """Where each value sits in a record from `write_fully`: holder, key and attribute name."""
        for holder in (
            exact_payload(record),
            record[4].get("attributes", {}) if len(record) > 4 else {},
        ):
            for name in list(holder):
                if type(name) is not str or not is_utf8(name):
                    raise ValueError
                yield holder, name, name

    def assemble(self, stored: Stored) -> Any:
        """Make the instance from exactly today's fields, running none of the class's code."""
        raise NotImplementedError

    def construct(self, fields: dict[str, Any]) -> Any:
        """Make the instance from what stock stored, which is less than the whole."""
        raise NotImplementedError

    def assemble_with_defaults(self, fields: dict[str, Any], **notes: Any) -> Any:
        unset = {name for name in self.fields if name not in fields}
        for name, today in self.fields.items():
            if name in unset and today.default:
                fields[name] = today.default(fields)
        return self.assemble(Stored(fields, unset=unset, notes=notes))

    @cached_property
    def digests(self) -> bytes:
        return b"".join(sorted(field.digest for field in self.fields.values()))

    def record(self, fields: Any, stamp: bytes, **notes: Any) -> Record:
        notes = {key: note for key, note in notes.items() if note}
        return [*self.name, fields, stamp, notes] if notes else [*self.name, fields, stamp]

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        if code != self.code and code in FIELD_CODES and not self.is_framework:
            return self._read_other_kind
        return super().reader(code)

    def recognises(self, payload: Any) -> bool:
        return type(payload) is dict and payload.keys() == self.fields.keys()

    def read_envelope(self, record: Record) -> Any:
        args, kwargs = envelope_arguments(record)
        if args:
            raise Malformed
        return self.from_dump(kwargs)

    def _read_other_kind(self, record: Record) -> Any:
        if not self.upgrade:
            raise RestoreError(
                f"{spell(self.name)} was stored as another kind of class than it is today",
                f"If the class did change, {self._upgrade_hint}",
            )
        fields = self.named_fields(exact_payload(record))
        if len(record) > 3 and type(record[3]) is bytes:
            self.expand(fields, Stamp.unpack(record[3]), Repair.NONE)
        return self.assemble(self._migrate(Stored(fields)))

    def named_fields(self, payload: Any) -> dict[str, Any]:
        return {expect(name, str): value for name, value in expect(payload, dict).items()}

    def expand(self, fields: dict[str, Any], stamp: Stamp, repair: Repair) -> None:
        """Rebuild the objects that are stored as bare dicts."""
        for name, (child_name, digests) in stamp.inlined.items():
            if Repair.BLOCKED_DATA in repair:
                return  # Their class may be blocked; the field's annotation decides instead.
            child = self.context.kind_of(self.context.resolve(child_name))
            if not isinstance(child, ObjectKind) or (
                child.code != wire.PYDANTIC_V2 and not child.upgrade
            ):
                raise RestoreError(
                    f"{spell(child_name)} was stored as another kind of class than it is today",
                    "If the class did change, pass an upgrade for it in upgrades=.",
                )
            value = fields[name]
            built = [
                child.restore_stored(Stored(child.named_fields(item), digests), repair)
                for item in (value if type(value) is list else [] if value is None else [value])
            ]
            fields[name] = built if type(value) is list else next(iter(built), None)

    def restore(self, record: Record, repair: Repair = Repair.NONE) -> Any:
        """Read any record. Subclasses add a shortcut for those of an unchanged class."""
        if len(record) == 3 or type(record[3]) is not bytes:
            return self.from_dump(record[2], repair)
        stamp = Stamp.unpack(record[3])
        (notes,) = record[4:] or [{}]
        fields = self.named_fields(exact_payload(record))
        if "exact" in notes and Repair.GONE_MEMBERS in repair:
            settle_gone(record[2])  # Only stock reads that copy.
        if self.is_framework and stamp.digests != self.digests:
            return self.construct(fields)
        names = sorted(fields)
        unset = {names[position] for position in stamp.unset}
        self.expand(fields, stamp, repair)
        absent = expect_each(expect(notes, dict).get("absent", []), str)
        return self.restore_stored(Stored(fields, stamp.digests, unset, absent, notes), repair)

    def restore_stored(self, stored: Stored, repair: Repair) -> Any:
        if self._settle(stored.fields, repair) or stored.digests != self.digests:
            return self.assemble(self._migrate(stored))
        if stored.fields.keys() | stored.absent != self.fields.keys():
            raise Malformed
        return self.assemble(stored)

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        """Read what stock wrote, which says nothing of the class at the time."""
        fields = self.named_fields(payload)
        if self.is_framework:
            return self.construct(fields)
        has_changed = self._settle(fields, repair) or not self.holds_exactly(fields)
        if not self.upgrade:
            return self.construct(self._reconcile_dump(fields) if has_changed else fields)
        # Children are built once and first, as they are in our own records.
        failures = {}
        for name, value in fields.items():
            try:
                if _holds_dicts(value) and name in self.literal_fields:
                    fields[name] = self._conform(name, value)
            except RestoreError as error:
                failures[name] = error
        if not (has_changed or failures) and self.looks_current(fields):
            with suppress(RestoreError):
                return self.construct(dict(fields))
        upgraded = self._reconcile_dump(self._upgraded(fields))
        for name, failure in failures.items():
            if upgraded.get(name) is fields[name]:
                raise failure
        return self.construct(upgraded)

    def _reconcile_dump(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A dump does not tell an extra value from a removed field, so both are kept as extras."""
        extra = {k: v for k, v in fields.items() if self.allows_extra and not self.is_known(k)}
        return self._reconcile({k: v for k, v in fields.items() if k not in extra}, ()) | extra

    @property
    def literal_fields(self) -> Collection[str]:
        """The fields whose dumped form is the value itself, with any children as dicts."""
        return self.fields

    def holds_exactly(self, fields: dict[str, Any]) -> bool:
        return fields.keys() == self.fields.keys()

    def looks_current(self, fields: dict[str, Any]) -> bool:
        """Whether stock's record needs no upgrade, as far as can be told before building it."""
        return self.first_misfit(self.conformed(fields)) is None

    def first_misfit(self, fields: dict[str, Any]) -> str | None:
        """A default is not validated, so `note: str = None` has always held None."""
        for name, today in self.fields.items():
            if name in fields and not today.accepts(value := fields[name]):
                with application_code("A default factory", self.cls, "Make it succeed."):
                    if not (today.default and is_same(value, today.default(fields))):
                        return name
        return None

    def likeness(self, fields: dict[Any, Any]) -> tuple[int, int]:
        """How well a dump matches this class, to choose among the members of a union."""
        tags = [name for name, today in self.fields.items() if today.is_tag and name in fields]
        wrong_tags = sum(not self.fields[name].accepts(fields[name]) for name in tags)
        return -wrong_tags, -len(fields.keys() ^ self.fields.keys())

    def is_known(self, name: str) -> bool:
        """Whether the class has a place for a value of this name."""
        return name in self.fields

    def conformed(self, fields: dict[str, Any], *, builds_unlisted: bool = False) -> dict[str, Any]:
        return {name: self._conform(name, value, builds_unlisted) for name, value in fields.items()}

    def _conform(self, name: str, value: Any, builds_unlisted: bool = False) -> Any:
        known = self.fields.get(name)
        if known is None or (known.stores_enum_values and known.accepts(value)):
            return value
        return Conformer(self.context, builds_unlisted).conform(value, known.hint, known.owner)

    def _settle(self, fields: dict[str, Any], repair: Repair) -> bool:
        """Deal with what earlier records left in the fields. True if the upgrade has to run."""
        found: list[Gone] = []
        if Repair.GONE_MEMBERS in repair:
            for name, value in fields.items():
                fields[name] = take_gone(value, found)
                if found and not self.upgrade:
                    gone = found[0].error
                    raise RestoreError(f"{self._about(name)}: {gone.problem}", gone.fix)
            for member in found:
                member.settled = True
        if Repair.BLOCKED_DATA in repair and self.code != wire.KEYWORDS:
            # Stock's validation would have rebuilt them.
            fields.update(self.conformed(fields, builds_unlisted=True))
        return bool(found)

    def _migrate(self, stored: Stored) -> Stored:
        before = stored.fields
        fields = self._reconcile(self._upgraded(before), stored.absent)
        unchanged = split_digests(stored.digests)
        for name, today in self.fields.items():
            if name in fields:
                rewritten = name not in before or fields[name] is not before[name]
                if today.digest in unchanged and not rewritten and not self.upgrade:
                    continue
                if self.upgrade and not today.accepts(fields[name]):
                    fields[name] = self._conform(name, fields[name])
                if (rewritten or today.digest not in unchanged) and not today.accepts(fields[name]):
                    raise self.misfit(name)
            elif today.default and name not in stored.absent:
                with application_code("A default factory", self.cls, "Make it succeed."):
                    fields[name] = today.default(fields)
                stored.unset.add(name)
        ordered = {name: fields[name] for name in (*self.fields, *fields) if name in fields}
        unset = {n for n in stored.unset if n not in before or fields.get(n) is before[n]}
        return Stored(ordered, self.digests, unset, stored.absent, stored.notes)

    def _upgraded(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self.upgrade:
            return dict(fields)
        with application_code("The upgrade", self.cls, "Make it handle every earlier form."):
            today = self.upgrade(dict(fields))
        if not isinstance(today, dict) or not all(type(name) is str for name in today):
            raise RestoreError(
                f"The upgrade for {spell(self.name)} returned a {type(today).__name__}",
                "Return a dict of today's fields.",
            )
        return dict(today)

    def _reconcile(self, fields: dict[str, Any], absent: Collection[str]) -> dict[str, Any]:
        """Apply the rules for added and removed fields."""
        removed = [name for name in fields if not self.is_known(name)]
        added = [name for name in self.fields if name not in fields and name not in absent]
        if removed and added:
            raise RestoreError(
                f"{spell(self.name)} has lost {_quoted(removed)} and gained {_quoted(added)}, "
                "which looks like a rename",
                f"To say what became of the stored value, {self._upgrade_hint}",
            )
        if required := [name for name in added if not self.fields[name].default]:
            raise RestoreError(
                f"{spell(self.name)} now requires {_quoted(required)}, which was not stored",
                f"Give it a default, or {self._upgrade_hint}",
            )
        if news := [name for name in removed if self.context.first_time((self.cls, name))]:
            warnings.warn(
                f"{spell(self.name)} no longer has {_quoted(news)}; the stored value is dropped.",
                DroppedFieldWarning,
                stacklevel=2,
            )
        return {name: value for name, value in fields.items() if name not in removed}

    def misfit(self, name: str) -> RestoreError:
        return RestoreError(
            f"{self._about(name)}: the stored value does not fit the field as it is today",
            f"To convert it, {self._upgrade_hint}",
        )

    def _about(self, name: str) -> str:
        return f"{spell(self.name)}, field {_quoted([name])}"

    @property
    def _upgrade_hint(self) -> str:
        return f"pass upgrades={{{self.name[1]}: function from its stored fields to today's}}."


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name if is_field_like(name) else '...'}'" for name in names[:10])


def exact_payload(record: Record) -> Any:
    """A model with serializers has its dump as the payload, for stock, and its fields in a note."""
    return expect(record[4], dict).get("exact", record[2]) if len(record) > 4 else record[2]


def _holds_dicts(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and any(map(_holds_dicts, value)))
