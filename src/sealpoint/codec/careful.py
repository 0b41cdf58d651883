"""A load that has met a blocked type or a fault: it lists what is blocked, and says where."""

from typing import Any

from sealpoint.codec import inert, wire
from sealpoint.codec.events import emit, logger
from sealpoint.codec.kinds.base import malformed
from sealpoint.codec.kinds.enums import MemberGone
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.objects.changes import Repair
from sealpoint.codec.objects.gone import Gone
from sealpoint.codec.registry import NotFound
from sealpoint.codec.verdict import Judge
from sealpoint.errors import BlockedTypeError, SealpointError
from sealpoint.policy.allowed import Call
from sealpoint.policy.names import TypeName


class CarefulLoad:
    def __init__(self, judge: Judge, tag: str, data: bytes, *, returns_data: bool) -> None:
        self._judge, self._returns_data = judge, returns_data
        self._registry = judge.registry
        self._tag, self._data = tag, data
        self._tree, self._nodes = inert.parse(tag, data, self._registry.limits)
        self._position = iter(self._nodes)
        self._repair = Repair.NONE
        self._gone: list[Gone] = []
        self._paths_left = 10

    def run(self) -> Any:
        self._survey()
        value = inert.unpack_tagged(self._tag, self._data, self._registry.limits, self._build)
        for gone in self._gone:
            if not gone.settled:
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
        name = node.name
        if name is None:
            return [], None
        if method := inert.foreign_method(node.code, node.record):
            emit("msgpack_method_blocked", name, method)
            return [], (*name, method)
        named = (name, *inert.other_names_in(node.code, node.record))
        unlisted = [name for name in named if not self._registry.admits(name)]
        for blocked in unlisted:
            if node.code == wire.METHOD and node.record[3] == wire.ISO_METHOD:
                emit("msgpack_method_blocked", blocked, wire.ISO_METHOD)
            else:
                emit("msgpack_blocked", blocked)
        return unlisted, None

    def _build(self, codes: list[int], records: list[Any]) -> list[Any]:
        return [
            self._build_one(code, record, next(self._position))
            for code, record in zip(codes, records, strict=True)
        ]

    def _build_one(self, code: int, record: Any, node: inert.Node) -> Any:
        try:
            read = self._judge.reader(code, record)
            if self._repair and node.name and code < wire.NUMPY_ARRAY:
                kind = self._judge.kind(node.name, record)
                if isinstance(kind, ObjectKind) and kind.code == code:
                    return kind.restore(record, self._repair)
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
        except Exception:
            failure = malformed(node.name)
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
