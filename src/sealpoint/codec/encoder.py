"""Values to msgpack.

The quick way is ormsgpack with a hook that looks up each class's plan. Whatever it cannot do (a
class not yet planned, a key that is not text, deep nesting, an error) goes to `Walk`, which takes
the value apart in Python and so knows where it is.
"""

import threading
from collections.abc import Callable, Generator
from typing import Any

import ormsgpack
from ormsgpack import Ext, packb

from sealpoint._langgraph import TranscriptWrite
from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Kind
from sealpoint.codec.kinds.containers import StockMap, is_native_key
from sealpoint.codec.kinds.enums import EnumKind
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.registry import Registry
from sealpoint.errors import Attribute, EncodeError, LimitError, SealpointError
from sealpoint.policy.names import name_of, spell

# Anything that ormsgpack would flatten comes to the hook instead.
_EXACT = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# For what `Walk` has made, in which every key is known to be safe.
_CHECKED = _EXACT | ormsgpack.OPT_NON_STR_KEYS
# Each nested `packb` call takes C stack, so the quick way stops at this many.
_QUICK_LEVELS = 6
_FEW_LEVELS = 16

_Step = Generator[tuple[object, Any], Any, Any]


class Encoder:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.writers: dict[type, tuple[int, Callable[[Any], Any]]] = {}
        self._interrupts = threading.local()
        self.hook: Callable[[Any], Any] | None = None
        for _ in range(_QUICK_LEVELS):
            self.hook = self._hook(self.hook)
        # What is no larger than this and has few levels is within the limits without a check.
        self._unchecked_size = self._unchecked_quick_size = -1
        limits = registry.limits
        if min(limits.max_record_depth, limits.max_depth // wire.WRITE_DEPTH) >= _FEW_LEVELS:
            self._unchecked_size = limits.max_bytes // (4 * _FEW_LEVELS)
            self._unchecked_quick_size = limits.max_bytes

    def _hook(self, deeper: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
        """One hook for each level, so that counting levels costs nothing and shares no state."""
        writers, interrupts = self.writers, self._interrupts

        def hook(obj: Any) -> Ext:
            try:
                code, write = writers[type(obj)]
                return Ext(code, packb(write(obj), deeper, _EXACT))
            except (KeyboardInterrupt, SystemExit) as interrupt:
                interrupts.pending = interrupt  # ormsgpack is about to replace it.
                raise

        return hook

    def encode(self, value: Any) -> bytes:
        try:
            data = packb(value, self.hook, _EXACT)
            if len(data) <= self._unchecked_quick_size:
                return data
        except TypeError:
            data = b""
        if not data:
            self._raise_interrupt()
            data = (walk := Walk(self)).run(value)
            if len(data) <= self._unchecked_size and walk.deepest + _QUICK_LEVELS < _FEW_LEVELS:
                return data
        try:
            wire.unpack(data, self.registry.limits, lambda codes, _records: codes)
        except LimitError as error:
            problem = (
                f"A value could not be read back: {error.problem[0].lower()}{error.problem[1:]}"
            )
            raise LimitError(problem, error.fix) from None
        return data

    def packs_quickly(self, value: Any) -> bool:
        try:
            packb(value, self.hook, _EXACT)
        except TypeError:
            self._raise_interrupt()
            return False
        return True

    def _raise_interrupt(self) -> None:
        if interrupt := vars(self._interrupts).pop("pending", None):
            raise interrupt


class Walk:
    """Rewrites one value into something that packs. Each step is a generator that yields the
    parts it needs rewritten, so that depth uses neither Python's stack nor C's.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._registry = encoder.registry
        self._open: set[int] = set()
        self.deepest = 1

    def run(self, value: Any) -> bytes:
        stack: list[tuple[object, _Step]] = [(..., self._rewrite(value))]
        result: Any = None
        failure: SealpointError | None = None
        while stack:
            label, step = stack[-1]
            try:
                request = step.throw(failure) if failure else step.send(result)
            except StopIteration as done:
                stack.pop()
                result, failure = done.value, None
            except SealpointError as error:
                stack.pop()
                if label is not ...:
                    error.steps = (label, *error.steps)
                failure = error
            else:
                result, failure = request[1], None
                if not self._encoder.packs_quickly(result):
                    if len(stack) > 2 * self._registry.limits.max_depth:
                        raise self._registry.limits.exceeded("max_depth", "The nesting of a value")
                    stack.append((request[0], self._rewrite(result)))
                    result, self.deepest = None, max(self.deepest, len(stack))
        if failure:
            raise failure.with_traceback(None)
        return self._pack(result)

    def _pack(self, value: Any) -> bytes:
        try:
            return packb(value, self._encoder.hook, _CHECKED)
        except TypeError as error:
            if "Recursion" not in str(error):
                raise EncodeError(
                    "A value changed while it was being stored",
                    "Do not mutate state that a node has already returned.",
                ) from None
            raise LimitError(
                f"A value nests lists and dicts more than {wire.WRITE_DEPTH} deep",
                "That is msgpack's limit in LangGraph too; flatten the value.",
            ) from None

    def _rewrite(self, value: Any) -> _Step:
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
                for indexed in enumerate(value):
                    items.append((yield indexed))
                return items
            if cls is StockMap or (cls is dict and all(map(is_native_key, value))):
                pairs = {}
                for key, item in list(value.items()):
                    pairs[key] = yield key, item
                return pairs
            if cls is memoryview:
                return value.tobytes()
            return (yield from self._record(value))
        finally:
            self._open.discard(id(value))

    def _record(self, value: Any) -> _Step:
        cls = type(value)
        kind = self._kind(cls)
        if kind is None:
            return (yield ..., repr(value))
        kind = kind.for_value(value)
        try:
            if isinstance(kind, ObjectKind):
                record = yield from self._object(kind, value)
            elif isinstance(kind, EnumKind):
                record = yield from self._member(kind, value)
            elif kind.code > wire.PYDANTIC_V2:
                record = yield ..., kind.write(value)
            else:
                record = []
                for part in kind.write(value):
                    try:
                        record.append((yield ..., part))
                    except SealpointError as error:
                        if len(record) > 2:  # Not a place that the application would know.
                            error.steps = ()
                        raise
        except (SealpointError, MemoryError):
            raise
        except Exception as error:
            raise EncodeError(
                f"Reading a {spell(name_of(cls))} raised {type(error).__name__}",
                "Pass a Codec for the class.",
            ) from None
        return Ext(kind.code, self._pack(record))

    def _kind(self, cls: type) -> Kind | None:
        """The plan for a class, now known to the quick way too; None for an exception."""
        if cls is TranscriptWrite:
            raise EncodeError(
                "This checkpointer does not store transcripts", "Use an InMemorySaver for them."
            )
        kind = self._registry.kind_of(cls)
        if kind is None:
            if issubclass(cls, BaseException):
                return None
            raise EncodeError(
                f"A value of type {spell(name_of(cls))} cannot be stored",
                f"Keep it out of the state, or pass codecs=[Codec({cls.__name__}, to_data, "
                "from_data)].",
            )
        if cls not in self._encoder.writers:
            self._registry.check_writable(kind)
            self._encoder.writers[cls] = (kind.code, kind.write)
        return kind

    def _member(self, kind: EnumKind, member: Any) -> _Step:
        try:
            return (yield ..., kind.write(member))
        except EncodeError:
            if member.name not in type(member).__members__:
                raise
            return kind.write_name_only(member)

    def _object(self, kind: ObjectKind, obj: Any) -> _Step:
        awkward: list[str] = []
        while True:
            record = kind.write_fully(obj, awkward)
            name = ""
            try:
                for holder, key, name in kind.places(record):
                    holder[key] = yield Attribute(name), holder[key]
            except EncodeError:
                if name in awkward or not kind.can_do_without(obj, name):
                    raise
                awkward.append(name)
            else:
                return (yield from self._with_stock_form(record))

    def _with_stock_form(self, record: Any) -> _Step:
        if len(record) > 4 and "exact" in record[4]:
            try:
                record[2] = yield ..., record[2]
            except EncodeError:  # Stock could not have stored it either.
                record[2] = record[4].pop("exact")
        return record
