"""A kind is the cached plan for one class: how to write an instance, and how to read one."""

import enum
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from sealpoint.codec import wire
from sealpoint.codec.signals import pass_on
from sealpoint.codec.wire import Record
from sealpoint.errors import CorruptDataError, RestoreError, SealpointError
from sealpoint.limits import Limits
from sealpoint.policy.names import TypeName, name_of, spell
from sealpoint.text import describe

Upgrade = Callable[[Any], Any]


class _AnyShape:
    def __contains__(self, _: object) -> bool:
        return True


ANY_SHAPE: Container[type] = _AnyShape()


class Position(enum.Enum):
    """Where a value stands in what is being written."""

    OPEN = "where stock stores an object under its class's name"
    MODEL = "inside a model, which stock dumps"
    KEY = "among a dict's keys or in a model's set, where a value has to stay hashable"
    CARRIED = "inside a carrier, where nothing may block what the carrier lets through"


class Context(Protocol):
    """What a kind may ask of the serializer that it belongs to."""

    limits: Limits
    upgrades: dict[type, Upgrade]

    def kind_of(self, cls: type) -> "Kind | None":
        """Return the plan for a class that the application itself declares."""

    def resolve(self, name: TypeName) -> type:
        """Return the class for a stored name. Raises unless it is allowed."""

    def is_allowed(self, cls: type) -> bool: ...

    def name_for_writing(self, cls: type) -> TypeName:
        """Return the name to store a class under. Raises if a load could not find it."""

    def first_warning(self, event: object) -> bool: ...


class Kind:
    """`write` returns a record's elements, and `read` takes them with inner records built."""

    code: int
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    is_codec = False
    shapes = ANY_SHAPE
    """The types that the payload of a record under `code` may have."""

    def __init__(self, cls: type, name: TypeName) -> None:
        self.cls = cls
        self.name = name

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        """Return the function that reads this class's records under a code, if there is one."""
        if code == wire.JSON_ENVELOPE:
            return self.read_envelope
        if code == wire.CARRIED:
            return self.read_carried
        return self.read if code == self.code else None

    def for_value(self, obj: Any) -> "Kind":
        """Return the kind for an instance that `write` has refused, where the class has two."""
        return self

    def position_inside(self, position: Position) -> Position:
        """Return the position of an instance's contents, given the instance's own."""
        if position is not Position.OPEN and issubclass(self.cls, set | frozenset):
            return Position.KEY
        return position

    def read_envelope(self, record: Record) -> Any:
        raise Malformed

    def label(self, obj: Any) -> str:
        """Return the names that give an instance's plain value its meaning."""
        return ""

    def read_carried(self, record: Record) -> Any:
        """Make an instance from the record of its plain value, which ends in any label."""
        raise Malformed

    def recognises(self, payload: Any) -> bool:
        """Return whether a payload could be this class's, when two classes share a stored name."""
        return True

    def mentions(self) -> Collection[type]:
        """Return the other classes that every record of this one names."""
        return ()


class Malformed(Exception):
    """A record does not have the shape that an encoder writes for its type."""


def malformed(name: TypeName | None) -> CorruptDataError:
    what = f"for {spell(name)} " if name else ""
    return CorruptDataError(f"The stored record {what}does not have the shape an encoder writes")


def expect(value: Any, *shapes: type) -> Any:
    if type(value) not in shapes:
        raise Malformed
    return value


def expect_each(values: Any, *shapes: type) -> Any:
    for value in expect(values, list):
        expect(value, *shapes)
    return values


@contextmanager
def application_code(what: str, cls: type, fix: str) -> Iterator[None]:
    """Report a failure by its type and line alone: its message may quote stored values."""
    try:
        yield
    except (SealpointError, Warning, RecursionError, MemoryError):
        raise
    except Exception as error:
        pass_on(error)
        problem = f"{what} for {spell(name_of(cls))} raised {describe(error)}"
        raise RestoreError(problem, fix) from None


@dataclass(frozen=True)
class Form:
    """How a value type is stored: a payload that stock reads, then at most one element more."""

    code: int
    shape: type | tuple[type, ...]
    dump: Callable[[Any], tuple[Any, ...]]
    load: Callable[..., Any]
    """Takes the class, which may be a subclass, and what `dump` returned. Runs no `__init__`."""
    method: str = wire.OWN_METHOD
    from_json: Callable[[list[Any], dict[str, Any]], Any] | None = None
    """Turns an old envelope's arguments into the payload, where that is not obvious."""
    flattened: bool = False
    """Stock stores a subclass as this plain type, so it must not try to build one."""

    @property
    def shapes(self) -> Container[type]:
        if self.shape is object:
            return ANY_SHAPE
        return self.shape if isinstance(self.shape, tuple) else (self.shape,)

    def checked(self, payload: Any) -> Any:
        if type(payload) not in self.shapes:
            raise Malformed
        return payload


class ValueKind(Kind):
    def __init__(self, cls: type, name: TypeName, form: Form) -> None:
        super().__init__(cls, name)
        self.form = form
        self.code, self.shapes = form.code, form.shapes
        module, title = name
        dump, load, shapes, method = form.dump, form.load, form.shapes, form.method

        def write(obj: Any) -> Record:
            return [module, title, *dump(obj)]

        def read(record: Record) -> Any:
            if type(record[2]) not in shapes:
                raise Malformed
            return load(cls, record[2]) if len(record) == 3 else load(cls, *record[2:])

        def write_with_method(obj: Any) -> Record:
            record = [module, title, *dump(obj)]
            record.insert(3, method)
            return record

        def read_with_method(record: Record) -> Any:
            if type(record[2]) not in shapes or record[3] != method:
                raise Malformed
            return load(cls, record[2]) if len(record) == 4 else load(cls, record[2], *record[4:])

        has_method = form.code == wire.METHOD
        self.write = write_with_method if has_method else write
        self.read = read_with_method if has_method else read

    def read_envelope(self, record: Record) -> Any:
        return self.form.load(self.cls, self.envelope_payload(record))

    def envelope_payload(self, record: Record) -> Any:
        args, kwargs = envelope_arguments(record)
        if self.form.from_json:
            payload = self.form.from_json(args, kwargs)
        elif self.form.code == wire.POSITIONAL and not kwargs:
            payload = args
        elif self.form.code in (wire.KEYWORDS, wire.PYDANTIC_V1) and not args:
            payload = kwargs
        elif len(args) == 1 and not kwargs:
            payload = args[0]
        else:
            raise Malformed
        return self.form.checked(payload)


def envelope_arguments(record: Record) -> tuple[list[Any], dict[str, Any]]:
    envelope = record[2]
    return expect(envelope.get("args") or [], list), expect(envelope.get("kwargs") or {}, dict)


def initialised(base: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
    """Return an instance made by its base's `__new__` and `__init__`, and none of its own."""
    obj = base.__new__(cls)
    base.__init__(obj, *args, **kwargs)
    return obj
