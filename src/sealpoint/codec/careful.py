"""A load that has met a blocked type or a fault: it lists what is blocked, and says where."""

from collections import deque
from collections.abc import Container
from typing import Any

from sealpoint.codec import inert, wire
from sealpoint.codec.events import emit, logger
from sealpoint.codec.gate import Gate
from sealpoint.codec.kinds.base import malformed
from sealpoint.codec.objects.base import ObjectKind, exact_payload
from sealpoint.codec.objects.gone import Gone, MemberGone
from sealpoint.codec.objects.state import Repair
from sealpoint.codec.registry import NotFound
from sealpoint.codec.signals import pass_on
from sealpoint.errors import BlockedTypeError, SealpointError
from sealpoint.policy.allowed import Call
from sealpoint.policy.names import TypeName, without_arguments


def contains(value: Any, ids: Container[int]) -> bool:
    """Return whether one of these ids is in a value's containers, outside any object."""
    pending = [value]
    while pending:
        if id(item := pending.pop()) in ids:
            return True
        if type(item) is inert.Node:
            pending += [] if item.has_fields else [item.payload]
        elif isinstance(item, dict):
            pending += (*dict.keys(item), *dict.values(item))
        elif isinstance(item, list | tuple | set | frozenset | deque):
            pending += item
    return False


class CarefulLoad:
    def __init__(self, gate: Gate, tag: str, data: bytes, *, returns_data: bool) -> None:
        self._gate, self._returns_data = gate, returns_data
        self._registry = gate.registry
        self._tag, self._data = tag, data
        self._tree, self._nodes = inert.parse(tag, data, self._registry.limits)
        self._position = iter(self._nodes)
        self._repair = Repair.NONE
        self._gone: list[Gone] = []
        self._flat: set[int] = set()
        self._paths_left = 10

    def run(self) -> Any:
        """Return the value, or raise the error with all that is blocked and where it is."""
        self._survey()
        value = inert.unpack_tagged(self._tag, self._data, self._registry.limits, self._build)
        for gone in self._gone:
            if not gone.is_handled:
                raise gone.error
        return value

    def _survey(self) -> None:
        """Report all that is blocked, before anything more is built."""
        names: set[TypeName] = set()
        calls: set[Call] = set()
        first = None
        for node in self._nodes:
            try:
                unlisted, call = self._blocked_in(node)
            except SealpointError as error:
                raise self._located(error, node) from None
            names.update(unlisted)
            calls.update([call] if call else [])
            first = first or (node if unlisted or call else None)
        if first is None:
            return
        if not self._returns_data:
            raise self._located(self._registry.allowlist.refusal(names, calls), first)
        self._repair |= Repair.BLOCKED_DATA
        for name in names:
            self._log_once(self._registry.allowlist.refusal([name]))

    def _blocked_in(self, node: inert.Node) -> tuple[list[TypeName], Call | None]:
        """Return the names in a record that are not allowed, and any method that it asks for."""
        code, record, is_flat = self._gate.unwrapped(node.code, node.record)
        if is_flat:
            self._flat.add(id(node))
        name = inert.name_in(code, record)
        if name is None:
            return [], None
        if method := inert.foreign_method(code, record):
            emit("msgpack_method_blocked", name, method)
            return [], (*name, method)
        named = (name, *inert.other_names_in(code, record))
        unlisted = [name for name in named if not self._registry.admits(name)]
        for blocked in unlisted:
            if code == wire.METHOD and record[3] == wire.ISO_METHOD:
                emit("msgpack_method_blocked", blocked, wire.ISO_METHOD)
            else:
                emit("msgpack_blocked", blocked)
        return unlisted, None

    def _flattened_fields(self, kind: ObjectKind, node: inert.Node) -> list[str]:
        """Return the fields with a flattened object that is inside no other object."""
        record = self._gate.unwrapped(node.code, node.record)[1]
        fields = kind.named_fields(exact_payload(record))
        return [name for name, value in fields.items() if contains(value, self._flat)]

    def _build(self, codes: list[int], records: list[Any]) -> list[Any]:
        return [
            self._build_one(code, record, next(self._position))
            for code, record in zip(codes, records, strict=True)
        ]

    def _build_one(self, code: int, record: Any, node: inert.Node) -> Any:
        """Build one record, mending what earlier records have left unbuilt inside it."""
        try:
            outer = record
            code, record, _ = self._gate.unwrapped(code, record)
            read = self._gate.reader(code, record, is_carried=record is not outer)
            if (self._repair or self._flat) and code in wire.FIELD_CODES:
                kind = self._gate.kind((record[0], record[1]), record)
                if isinstance(kind, ObjectKind) and kind.code == code:
                    is_own = self._flat and not kind.is_framework
                    flattened = self._flattened_fields(kind, node) if is_own else []
                    if self._repair or flattened:
                        return kind.restore(record, self._repair, flattened)
            return read(record)
        except SealpointError as error:
            if isinstance(error, MemberGone) and code == wire.SINGLE_ARG:
                self._repair |= Repair.GONE_MEMBERS
                self._gone.append(Gone(record[2], self._located(error, node)))
                return self._gone[-1]
            if self._returns_data and isinstance(error, BlockedTypeError | NotFound):
                self._repair |= Repair.BLOCKED_DATA
                self._log_once(error)
                return record[2]
            failure = error
        except (Warning, RecursionError, MemoryError):
            raise
        except Exception as error:
            pass_on(error)
            failure = malformed(node.name and without_arguments(node.name))
        # Raised out here, so that it carries no exception that quotes stored values.
        raise self._located(failure, node)

    def _located(self, error: Any, node: inert.Node) -> Any:
        # Finding a path walks the whole tree, so a flood of errors gets only the first few.
        self._paths_left -= 1
        if not error.steps and self._paths_left > 0:
            error.steps = inert.path_to(self._tree, node)
        return error

    def _log_once(self, error: SealpointError) -> None:
        if self._registry.first_time(error.problem):
            logger.warning("Returning plain data. %s", error)
