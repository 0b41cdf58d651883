"""Values to msgpack, the careful way: it plans classes, says where a fault is, and stores a value
that has no exact form as what comes closest.
"""

import datetime as dt
import enum
from collections.abc import Generator
from typing import Any, NamedTuple

import ormsgpack
from ormsgpack import Ext

from sealpoint._langgraph import TranscriptWrite
from sealpoint.codec import carriers, wire
from sealpoint.codec.kinds.base import Kind, Position, ValueKind
from sealpoint.codec.kinds.containers import StockMap, is_native_key
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.quick import EXACT, QuickWay
from sealpoint.codec.signals import pass_on
from sealpoint.codec.wire import Record
from sealpoint.errors import Attribute, EncodeError, LimitError, SealpointError
from sealpoint.policy.names import TypeName, name_of, spell
from sealpoint.policy.shapes import is_named_tuple

# For what `Walk` has made, in which every key is known to be safe.
_CHECKED = EXACT | ormsgpack.OPT_NON_STR_KEYS
# In position of a step of the path: none, and one below which the steps are the format's own.
_SAME, _INTERNAL = object(), object()

_Step = Generator[tuple[object, Any, Position], Any, Any]


class Loss(NamedTuple):
    """A value that was not stored exactly, and the error that would have refused it."""

    cls: type
    steps: tuple[object, ...]
    error: EncodeError


class _NoForm(Exception):
    """The value itself has no exact form, as opposed to something that it contains."""

    def __init__(self, error: EncodeError) -> None:
        self.error = error


class Walk:
    """Rewrites one value into something that packs. Each step is a generator that yields the
    parts it needs rewritten, so that depth uses neither Python's stack nor C's.
    """

    def __init__(self, quick: QuickWay) -> None:
        self._quick = quick
        self._registry = quick.registry
        self._open: set[int] = set()
        self._stack: list[tuple[object, _Step]] = []
        self._extras_open = 0
        self.deepest = 1
        self.losses: list[Loss] = []

    def run(self, value: Any) -> bytes:
        try:
            return self._run(value)
        finally:
            while self._stack:  # Or the garbage collector would end them, at any later moment.
                self._stack.pop()[1].close()

    def _run(self, value: Any) -> bytes:
        stack, limits = self._stack, self._registry.limits
        stack.append((_SAME, self._rewrite(value, Position.OPEN)))
        result: Any = None
        failure: SealpointError | None = None
        while stack:
            step = stack[-1][1]
            try:
                label, result, position = step.throw(failure) if failure else step.send(result)
            except StopIteration as done:
                stack.pop()
                result, failure = done.value, None
            except SealpointError as error:
                if error is not failure:
                    error.steps = error.steps or self._path()
                stack.pop()
                failure = error
            else:
                failure = None
                if self._quick.pack(result, position) is None:
                    if len(stack) > 2 * limits.max_depth:
                        raise limits.exceeded("max_depth", "The nesting of a value")
                    stack.append((label, self._rewrite(result, position)))
                    result, self.deepest = None, max(self.deepest, len(stack))
        if failure:
            raise failure.with_traceback(None)
        return self._pack(result, Position.OPEN)

    def _path(self) -> tuple[object, ...]:
        steps = []
        for label, _ in self._stack:
            if label is _INTERNAL:
                break
            steps += [] if label is _SAME else [label]
        return tuple(steps)

    def _pack(self, value: Any, position: Position) -> bytes:
        if (data := self._quick.pack(value, position, _CHECKED)) is not None:
            return data
        if wire.depth_of(value) < wire.WRITE_DEPTH:
            raise EncodeError(
                "A value changed while it was being stored",
                "Do not mutate state that a node has already returned.",
            )
        raise LimitError(
            f"A value nests lists and dicts more than {wire.WRITE_DEPTH} deep",
            "That is msgpack's limit in LangGraph too; flatten the value.",
        )

    def _rewrite(self, value: Any, position: Position) -> _Step:
        if id(value) in self._open:
            raise EncodeError(
                f"A {spell(name_of(type(value)))} contains itself",
                "Break the cycle, for example by storing an id in position of the reference.",
            )
        self._open.add(id(value))
        try:
            cls = type(value)
            if cls is list:
                items = []
                for index, item in enumerate(value):
                    items.append((yield index, item, position))
                return items
            if cls is StockMap or (cls is dict and all(map(is_native_key, value))):
                pairs = {}
                for key, item in list(value.items()):
                    pairs[key] = yield key, item, position
                return pairs
            if cls is memoryview:
                return value.tobytes()
            try:
                return (yield from self._exactly(value, position))
            except _NoForm as refusal:
                error = refusal.error
            return (yield from self._inexactly(value, position, error))
        finally:
            self._open.discard(id(value))

    def _exactly(self, value: Any, position: Position) -> _Step:
        cls, quick = type(value), self._quick
        if cls is TranscriptWrite:
            raise EncodeError(
                "This checkpointer does not store transcripts", "Use an InMemorySaver for them."
            )
        kind = _reading(value, self._registry.kind_of, cls)
        if kind is None:
            fix = f"Keep it out of the state, or pass {codec_line(cls)}."
            if issubclass(cls, BaseException):
                error = EncodeError("An exception is stored as its text", fix)
                self.losses.append(Loss(cls, self._path(), error))
                return (yield _SAME, repr(value), position)
            problem = f"A value of type {spell(name_of(cls))} cannot be stored"
            raise _NoForm(EncodeError(problem, fix))
        unlisted = _reading(value, self._registry.unlisted_in, kind)
        if unlisted and _flattens(kind, position):
            try:
                return (yield from self._in_carrier(kind, value, position, unlisted))
            except _NoForm:
                if not self._registry.trusts:
                    raise
        elif (cls, position) not in quick.kinds:
            self._registry.note_unlisted(unlisted, is_carried=False)
            quick.learn(kind, cls, position)
        kind, inside = kind.for_value(value), kind.position_inside(position)
        if isinstance(kind, ObjectKind):
            record = yield from self._object(kind, value, inside)
        elif isinstance(value, enum.Enum) and kind.code == wire.SINGLE_ARG:
            record = yield from self._member(kind, value, inside)
        elif kind.code > wire.PYDANTIC_V2:
            record = yield _SAME, _reading(value, kind.write, value), inside
        else:
            record = yield from self._parts(_reading(value, kind.write, value), inside)
        return Ext(kind.code, self._pack(record, inside))

    def _in_carrier(
        self, kind: Kind, value: Any, position: Position, unlisted: list[TypeName]
    ) -> _Step:
        """Store an undeclared object so that a load can give it back whole, or as plain data."""
        from sealpoint.codec.flattening import CarrierKind

        carrier = _reading(value, CarrierKind, kind, position, self._registry, value)
        code, record = _reading(value, carrier.carry, value)
        inside = carrier.position_inside(position)
        record = yield from self._parts(record, inside)
        self._registry.note_unlisted(unlisted, is_carried=True)
        self._quick.learn(carrier, type(value), position)
        return Ext(code, self._pack(record, inside))

    def _parts(self, record: Record, position: Position) -> _Step:
        """Rewrite a record. Its end comes first, so that giving that up wastes no other work."""
        losses, keys = len(self.losses), record[3] if len(record) > 3 else None
        self._extras_open += 1
        try:
            if type(keys) is dict and "keys" in keys:
                exact = yield _INTERNAL, keys["keys"], Position.KEY
                keys["keys"] = ormsgpack.Fragment(self._pack(exact, Position.KEY))
            extras = yield _INTERNAL, record[3:], position
        except EncodeError as error:
            if self._extras_open > 1:  # Or linked objects would each try all the others.
                raise
            del self.losses[losses:]
            raise _NoForm(error) from None
        finally:
            self._extras_open -= 1
        return [*record[:2], (yield _SAME, record[2], position), *extras]

    def _inexactly(self, value: Any, position: Position, error: EncodeError) -> _Step:
        """Store what comes closest to a value, and note the loss. Raises if nothing does."""
        from sealpoint.codec import flattening, inexact

        plain, cls = inexact.plain_value(value), type(value)
        if plain is inexact.NONE or ((own := self._registry.kinds.get(cls)) and own.is_codec):
            raise error
        if is_named_tuple(cls):
            plain = flattening.named_tuple_in(position, plain)
        self.losses.append(
            Loss(type(value.tzinfo) if cls is dt.datetime else cls, self._path(), error)
        )
        if position is Position.OPEN or type(plain) not in (dict, list):
            return (yield _SAME, plain, position)
        # In a carrier, so that a model around it knows to validate it.
        kind = self._registry.kind_of(type(plain))
        assert isinstance(kind, ValueKind)
        record = carriers.around([*kind.name, (yield _SAME, plain, position)], None)
        return Ext(kind.code, self._pack(record, position))

    def _member(self, kind: Any, member: Any, position: Position) -> _Step:
        losses = len(self.losses)
        try:
            record = yield _INTERNAL, kind.write(member), position
        except EncodeError:
            if member.name not in type(member).__members__:
                raise
            record = kind.write_name_only(member)
        if member.name in type(member).__members__:
            del self.losses[losses:]  # It comes back by its name.
        return record

    def _object(self, kind: ObjectKind, obj: Any, position: Position) -> _Step:
        """Rewrite an object. An attribute with no exact form is tried in the kind's other way."""
        awkward: dict[str, EncodeError] = {}
        own_losses: list[Loss] = []
        start = len(self.losses)
        while True:
            self.losses[start:] = own_losses
            record = _reading(obj, kind.write_fully, obj, awkward)
            for holder, key, name in _reading(obj, list, kind.slots(record)):
                before, value = len(self.losses), holder[key]
                try:
                    holder[key] = yield Attribute(name), value, position
                except EncodeError as error:
                    if name in awkward:
                        raise awkward[name] from None
                    if not kind.can_do_without(obj, name):
                        if not kind.can_spare(obj, name):
                            raise
                        own_losses.append(
                            Loss(type(value), (*self._path(), Attribute(name)), error)
                        )
                    awkward[name] = error
                    break
                is_new_loss = len(self.losses) > before and name not in awkward
                if is_new_loss and kind.can_do_without(obj, name):
                    awkward[name] = self.losses[before].error
                    break
            else:
                return (yield from self._notes(record, position))

    def _notes(self, record: Any, position: Position) -> _Step:
        if len(record) > 4 and "exact" in record[4]:
            losses = len(self.losses)
            try:
                record[2] = yield _INTERNAL, record[2], position
            except EncodeError:  # Stock could not have stored it either.
                record[2] = record[4].pop("exact")
            del self.losses[losses:]  # Only stock reads that copy.
        if len(record) > 4 and "row" in record[4]:
            record[4]["row"] = yield _INTERNAL, record[4]["row"], position
        return record


def _flattens(kind: Kind, position: Position) -> bool:
    from sealpoint.codec.flattening import flattens

    return flattens(kind, position)


def codec_line(cls: type) -> str:
    return f"codecs=[Codec({cls.__name__}, to_data, from_data)]"


def _reading(value: Any, read: Any, *arguments: Any) -> Any:
    """Call something that looks at a value or its class, and so may run the application's code."""
    try:
        return read(*arguments)
    except EncodeError as error:
        raise _NoForm(error) from None
    except (SealpointError, MemoryError):
        raise
    except Exception as error:
        pass_on(error)
        problem = f"Reading a {spell(name_of(type(value)))} raised {type(error).__name__}"
    raise _NoForm(EncodeError(problem, "Pass a Codec for the class."))
