"""What all classes with named fields share: the record, and restoring it into today's class.

A record is `[module, name, fields, stamp]`, then a dict of notes if the object needs any. Stock
reads the first three. A record without a stamp was written by stock.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.attributes import checked_attributes
from sealpoint.codec.kinds.base import (
    Context,
    Malformed,
    envelope_arguments,
    expect,
    expect_each,
)
from sealpoint.codec.objects.described import DescribedKind
from sealpoint.codec.objects.gone import ignore_gone
from sealpoint.codec.objects.stamps import Stamp, is_stamped
from sealpoint.codec.objects.state import ObjectState, Repair
from sealpoint.codec.wire import Record
from sealpoint.errors import RestoreError
from sealpoint.policy.names import TypeName, spell
from sealpoint.text import is_utf8

_NOTES_OF_NAMES = ("absent", "extra", "dumped", "afresh")


class ObjectKind(DescribedKind):
    dumps_fields = True
    """Whether stock's payload has to be what `named_fields` takes."""

    def __init__(self, cls: type, name: TypeName, context: Context) -> None:
        super().__init__(cls, name, context)
        self.write = self.write_fully
        self.read = self.restore

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        """Return the record of any instance.

        `awkward` attributes have values that cannot be stored.
        """
        raise NotImplementedError

    def can_do_without(self, obj: Any, name: str) -> bool:
        """Return whether `write_fully` has another way with an attribute that cannot be stored."""
        return False

    def can_spare(self, obj: Any, name: str) -> bool:
        """Return whether stock would store the object without an attribute's exact value."""
        return False

    def slots(self, record: Record) -> Iterator[tuple[Any, Any, str]]:
        """Yield the holder, key and attribute name of each value in a `write_fully` record."""
        for holder in (
            exact_payload(record),
            record[4].get("attributes", {}) if len(record) > 4 else {},
        ):
            for name in list(holder):
                if type(name) is not str or not is_utf8(name):
                    raise ValueError
                yield holder, name, name

    def assemble(self, stored: ObjectState) -> Any:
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
        return self.assemble(ObjectState(fields, unset=unset, notes=notes))

    def record(self, fields: Any, stamp: bytes, **notes: Any) -> Record:
        notes = {key: note for key, note in notes.items() if note}
        return [*self.name, fields, stamp, notes] if notes else [*self.name, fields, stamp]

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        if code != self.code and code in wire.FIELD_CODES and not self.is_framework:
            return partial(self._read_other_kind, code)
        if self.is_framework and (self.code, code) == (wire.PYDANTIC_V2, wire.PYDANTIC_V1):
            return lambda record: self.from_dump(record[2])  # Before langchain-core 0.3.
        return super().reader(code)

    def recognises(self, payload: Any) -> bool:
        return type(payload) is dict and payload.keys() == self.fields.keys()

    def read_envelope(self, record: Record) -> Any:
        return self.from_dump(envelope_fields(record))

    def carried_state(self, record: Record) -> ObjectState:
        """Return the state that the record of an instance's plain value determines."""
        raise Malformed

    def _read_other_kind(self, code: int, record: Record) -> Any:
        from sealpoint.codec.kinds.constructors import stock_code
        from sealpoint.codec.objects import changes

        if code == stock_code(self.cls) and not is_stamped(record):
            return self.from_dump(record[2])  # Stock takes any class with `dict()` for a model.
        if not self.upgrade:
            raise RestoreError(
                f"{spell(self.name)} was stored as another kind of class than it is today",
                f"If the class did change, {self.upgrade_hint}",
            )
        fields = self.named_fields(exact_payload(record))
        if is_stamped(record):
            self.expand(fields, Stamp.unpack(record[3]), ObjectKind.restore_stored)
        return self.assemble(changes.migrate(self, ObjectState(fields)))

    def named_fields(self, payload: Any) -> dict[str, Any]:
        return {expect(name, str): value for name, value in expect(payload, dict).items()}

    def expand(
        self,
        fields: dict[str, Any],
        stamp: Stamp,
        make: "Callable[[ObjectKind, ObjectState], Any]",
    ) -> None:
        """Replace each child that is stored as a bare dict by what `make` makes of it."""
        for name, (child_name, digests) in stamp.inlined.items():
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
                make(child, ObjectState(child.named_fields(item), digests))
                for item in (value if type(value) is list else [] if value is None else [value])
            ]
            fields[name] = built if type(value) is list else next(iter(built), None)

    def for_record(self, record: Record) -> "ObjectKind":
        """Return the kind that reads a record: this one, unless the record has type arguments."""
        return self

    def restore(
        self, record: Record, repair: Repair = Repair.NONE, flattened: Collection[str] = ()
    ) -> Any:
        """Read any record. Subclasses add a shortcut for those of an unchanged class."""
        if (kind := self.for_record(record)) is not self:
            return kind.restore(record, repair, flattened)
        if not is_stamped(record):
            return self.from_dump(dump_in(record), repair)
        stamp = Stamp.unpack(record[3])
        stored = self.parse(record, stamp)
        if "exact" in stored.notes and Repair.GONE_MEMBERS in repair:
            ignore_gone(record[2])  # Only stock reads that copy.
        if self.is_framework and stamp.digests != self.digests:
            return self.construct(stored.fields)
        # The children's class may be among the blocked; then the field's annotation decides.
        if stamp.inlined and Repair.BLOCKED_DATA not in repair:
            self.expand(stored.fields, stamp, partial(ObjectKind.restore_stored, repair=repair))
        if flattened:
            stored.fields |= self.revived(stored.fields, flattened)
        return self.restore_stored(stored, repair)

    def parse(self, record: Record, stamp: Stamp) -> ObjectState:
        """Return the state in a stamped record. Raises if no encoder writes such a record."""
        (notes,) = record[4:] or [{}]
        fields = self.named_fields(exact_payload(record))
        if notes:
            checked_attributes(notes.get("attributes", {}))
            for note in _NOTES_OF_NAMES:
                expect_each(notes.get(note, []), str)
        names = sorted(fields)
        unset = {names[position] for position in stamp.unset}
        return ObjectState(fields, stamp.digests, unset, notes.get("absent", ()), notes)

    def checked(self, stored: ObjectState) -> ObjectState:
        """Return a state ready to assemble. Raises if today's class wrote it with other fields."""
        is_current = stored.digests == self.digests
        if is_current and stored.fields.keys() | stored.absent != self.fields.keys():
            raise Malformed
        return stored

    def restore_stored(self, stored: ObjectState, repair: Repair = Repair.NONE) -> Any:
        stored = self.checked(stored)
        if repair or stored.digests != self.digests:
            from sealpoint.codec.objects import changes

            if changes.apply_repairs(self, stored.fields, repair) or stored.digests != self.digests:
                stored = changes.migrate(self, stored)
        return self.assemble(stored)

    def from_dump(self, payload: Any, repair: Repair = Repair.NONE) -> Any:
        """Read an object that stock wrote, whose record says nothing of its class at the time."""
        fields = self.named_fields(payload)
        if self.is_framework:
            return self.construct(fields)
        from sealpoint.codec.objects import changes

        needs_upgrade = changes.apply_repairs(self, fields, repair)
        has_changed = needs_upgrade or not self.holds_exactly(fields)
        if not self.upgrade:
            return self.construct(changes.reconcile_dump(self, fields) if has_changed else fields)
        # Children are built once and first, as they are in our own records.
        failures = {}
        for name, value in fields.items():
            try:
                if _holds_dicts(value) and name in self.literal_fields:
                    fields[name] = self.conform(name, value)
            except RestoreError as error:
                failures[name] = error
        construct = self.retrying_construct()
        if not (has_changed or failures) and self.looks_current(fields):
            with suppress(RestoreError):
                return construct(dict(fields))
        upgraded = changes.reconcile_dump(self, changes.upgraded(self, fields))
        for name, failure in failures.items():
            if upgraded.get(name) is fields[name]:
                raise failure
        return construct(upgraded)

    def retrying_construct(self) -> Callable[[dict[str, Any]], Any]:
        """Return a `construct` for several tries at one record, which builds each child once."""
        return self.construct

    def revived(self, fields: dict[str, Any], flattened: Collection[str]) -> dict[str, Any]:
        """Return what stock's validation would make of the fields that hold flattened objects."""
        return self.conformed({name: fields[name] for name in flattened}, builds_unlisted=True)

    @property
    def literal_fields(self) -> Collection[str]:
        """Return the fields whose dumped form is the value itself, with any children as dicts."""
        return self.fields

    def holds_exactly(self, fields: dict[str, Any]) -> bool:
        return fields.keys() == self.fields.keys()

    def looks_current(self, fields: dict[str, Any]) -> bool:
        """Return whether stock's record needs no upgrade, as far as can be told unbuilt."""
        return self.first_misfit(self.conformed(fields)) is None


def _holds_dicts(value: Any) -> bool:
    return type(value) is dict or (type(value) in (list, tuple) and any(map(_holds_dicts, value)))


def dump_in(record: Record) -> Any:
    """Return the payload of a record that stock wrote, which at most a method's name follows."""
    if len(record) > 3 and (len(record) > 4 or type(record[3]) is not str):
        raise Malformed
    return record[2]


def envelope_fields(record: Record) -> dict[str, Any]:
    args, kwargs = envelope_arguments(record)
    if args:
        raise Malformed
    return kwargs


def exact_payload(record: Record) -> Any:
    """Return a record's fields. They are in a note if the payload is a model's dump, for stock."""
    return expect(record[4], dict).get("exact", record[2]) if len(record) > 4 else record[2]
