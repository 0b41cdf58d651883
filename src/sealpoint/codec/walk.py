"""Values to msgpack, the careful way: it plans classes, says where a fault is, and stores a value
that has no exact form as what comes closest.
"""

import datetime as dt
from collections.abc import Generator
from typing import Any, NamedTuple

import ormsgpack
from ormsgpack import Ext

from sealpoint._langgraph import TranscriptWrite
from sealpoint.codec import carriers, inexact, wire
from sealpoint.codec.flattening import CarrierKind, Place, flattens, named_tuple_in, place_inside
from sealpoint.codec.kinds.base import ValueKind
from sealpoint.codec.kinds.containers import StockMap, is_native_key
from sealpoint.codec.kinds.custom import CodecKind
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.quick import EXACT, QuickWay
from sealpoint.codec.signals import pass_on
from sealpoint.codec.wire import Record
from sealpoint.errors import Attribute, EncodeError, LimitError, SealpointError
from sealpoint.policy.names import name_of, spell
from sealpoint.policy.shapes import is_named_tuple

# For what `Walk` has made, in which every key is known to be safe.
_CHECKED = EXACT | ormsgpack.OPT_NON_STR_KEYS
# In place of a step of the path: none, and one below which the steps are the format's own.
_SAME, _INTERNAL = object(), object()

_Step = Generator[tuple[object, Any, Place], Any, Any]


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
        stack.append((_SAME, self._rewrite(value, Place.OPEN)))
        result: Any = None
        failure: SealpointError | None = None
        while stack:
            step = stack[-1][1]
            try:
                label, result, place = step.throw(failure) if failure else step.send(result)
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
                if self._quick.pack(result, place) is None:
                    if len(stack) > 2 * limits.max_depth:
                        raise limits.exceeded("max_depth", "The nesting of a value")
                    stack.append((label, self._rewrite(result, place)))
                    result, self.deepest = None, max(self.deepest, len(stack))
        if failure:
            raise failure.with_traceback(None)
        return self._pack(result, Place.OPEN)

    def _path(self) -> tuple[object, ...]:
        steps = []
        for label, _ in self._stack:
            if label is _INTERNAL:
                break
            steps += [] if label is _SAME else [label]
        return tuple(steps)

    def _pack(self, value: Any, place: Place) -> bytes:
        if (data := self._quick.pack(value, place, _CHECKED)) is not None:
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

    def _rewrite(self, value: Any, place: Place) -> _Step:
        if id(value) in self._open:
            raise EncodeError(
                f"A {spell(name_of(type(value)))} contains itself",
                "Break the cycle, for example by storing an id in place of the reference.",
            )
        self._open.add(id(value))
        try:
            cls = type(value)
            if cls is list:
                items = []
                for index, item in enumerate(value):
                    items.append((yield index, item, place))
                return items
            if cls is StockMap or (cls is dict and all(map(is_native_key, value))):
                pairs = {}
                for key, item in list(value.items()):
                    pairs[key] = yield key, item, place
                return pairs
            if cls is memoryview:
                return value.tobytes()
            try:
                return (yield from self._exactly(value, place))
            except _NoForm as refusal:
                error = refusal.error
            return (yield from self._inexactly(value, place, error))
        finally:
            self._open.discard(id(value))

    def _exactly(self, value: Any, place: Place) -> _Step:
        cls, quick = type(value), self._quick
        if cls is TranscriptWrite:
            raise EncodeError(
                "This checkpointer does not store transcripts", "Use an InMemorySaver for them."
            )
        kind = _reading(value, self._registry.kind_of, cls)
        if kind is None:
            if issubclass(cls, BaseException):
                return (yield _SAME, repr(value), place)
            fix = f"Keep it out of the state, or pass {codec_line(cls)}."
            problem = f"A value of type {spell(name_of(cls))} cannot be stored"
            raise _NoForm(EncodeError(problem, fix))
        unlisted = _reading(value, self._registry.unlisted_in, kind)
        if unlisted and flattens(kind, place):
            try:
                carrier = _reading(value, CarrierKind, kind, place, self._registry, value)
                code, record = _reading(value, carrier.carry, value)
                inside = place_inside(carrier, place)
                record = yield from self._parts(record, inside)
            except _NoForm:
                if not self._registry.trusts:
                    raise
            else:
                self._registry.note_unlisted(unlisted, is_carried=True)
                quick.learn(carrier, cls, place)
                return Ext(code, self._pack(record, inside))
        elif (cls, place) not in quick.kinds:
            self._registry.note_unlisted(unlisted, is_carried=False)
            quick.learn(kind, cls, place)
        kind, inside = kind.for_value(value), place_inside(kind, place)
        if isinstance(kind, ObjectKind):
            record = yield from self._object(kind, value, inside)
        elif isinstance(kind, EnumKind):
            record = yield from self._member(kind, value, inside)
        elif kind.code > wire.PYDANTIC_V2:
            record = yield _SAME, _reading(value, kind.write, value), inside
        else:
            record = yield from self._parts(_reading(value, kind.write, value), inside)
        return Ext(kind.code, self._pack(record, inside))

    def _parts(self, record: Record, place: Place) -> _Step:
        """What follows the payload comes first, so that giving it up wastes no other work."""
        losses, keys = len(self.losses), record[3] if len(record) > 3 else None
        self._extras_open += 1
        try:
            if type(keys) is dict and "keys" in keys:
                exact = yield _INTERNAL, keys["keys"], Place.KEY
                keys["keys"] = ormsgpack.Fragment(self._pack(exact, Place.KEY))
            extras = yield _INTERNAL, record[3:], place
        except EncodeError as error:
            if self._extras_open > 1:  # Or linked objects would each try all the others.
                raise
            del self.losses[losses:]
            raise _NoForm(error) from None
        finally:
            self._extras_open -= 1
        return [*record[:2], (yield _SAME, record[2], place), *extras]

    def _inexactly(self, value: Any, place: Place, error: EncodeError) -> _Step:
        plain, cls = inexact.plain_value(value), type(value)
        if plain is inexact.NONE or isinstance(self._registry.kinds.get(cls), CodecKind):
            raise error
        if is_named_tuple(cls):
            plain = named_tuple_in(place, plain)
        self.losses.append(
            Loss(type(value.tzinfo) if cls is dt.datetime else cls, self._path(), error)
        )
        if place is Place.OPEN or type(plain) not in (dict, list):
            return (yield _SAME, plain, place)
        # In a carrier, so that a model around it knows to validate it.
        kind = self._registry.kind_of(type(plain))
        assert isinstance(kind, ValueKind)
        record = carriers.around([*kind.name, (yield _SAME, plain, place)], None)
        return Ext(kind.code, self._pack(record, place))

    def _member(self, kind: EnumKind, member: Any, place: Place) -> _Step:
        losses = len(self.losses)
        try:
            record = yield _INTERNAL, kind.write(member), place
        except EncodeError:
            if member.name not in type(member).__members__:
                raise
            record = kind.write_name_only(member)
        if member.name in type(member).__members__:
            del self.losses[losses:]  # It comes back by its name.
        return record

    def _object(self, kind: ObjectKind, obj: Any, place: Place) -> _Step:
        """An attribute that has no exact form is tried once more, in the kind's other way."""
        awkward: dict[str, EncodeError] = {}
        own_losses: list[Loss] = []
        start = len(self.losses)
        while True:
            self.losses[start:] = own_losses
            record = _reading(obj, kind.write_fully, obj, awkward)
            for holder, key, name in _reading(obj, list, kind.places(record)):
                before, value = len(self.losses), holder[key]
                try:
                    holder[key] = yield Attribute(name), value, place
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
                return (yield from self._notes(record, place))

    def _notes(self, record: Any, place: Place) -> _Step:
        if len(record) > 4 and "exact" in record[4]:
            losses = len(self.losses)
            try:
                record[2] = yield _INTERNAL, record[2], place
            except EncodeError:  # Stock could not have stored it either.
                record[2] = record[4].pop("exact")
            del self.losses[losses:]  # Only stock reads that copy.
        if len(record) > 4 and "row" in record[4]:
            record[4]["row"] = yield _INTERNAL, record[4]["row"], place
        return record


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
