"""A thread as JSON. What JSON has no form for becomes an object with the key `$type`."""

import json
import math
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sealpoint.admin.commands.show.command import Delta, History, State, Step, Unreadable
from sealpoint.admin.commands.show.marks import Marker
from sealpoint.cli.formats import as_ascii_json
from sealpoint.codec import inert, wire
from sealpoint.errors import SealpointError

_TYPE = "$type"
_DEEPEST_INDENT = 40


class _Own(dict[str, Any]):
    """An object of this format's own, as opposed to a stored dict."""


class _Written(str):
    """Text that is JSON already."""


class ThreadJson:
    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self.has_findings = False

    def lines(self, thread_id: str, history: History) -> Iterator[str]:
        self.has_findings |= not history.report.clean
        document = _Own(
            thread_id=thread_id,
            **_state(history.chosen),
            subgraphs=list(map(_state, history.subgraphs)),
            history=list(map(_step, history.steps)),
            findings=[asdict(finding) for finding in history.report.findings],
        )
        # Only once the values are written is it known whether all of them are clean.
        yield "".join(self._parts(document)).removesuffix("\n}") + ","
        yield f'  "clean": {json.dumps(not self.has_findings)}\n}}'

    def _parts(self, root: Any) -> Iterator[str]:
        """Write JSON without recursion, since stored values nest deeper than Python's stack."""
        stack: list[tuple[int, Any]] = [(0, root)]
        while stack:
            depth, value = stack.pop()
            if isinstance(value, _Written):
                yield value
            elif not isinstance(value := self._as_json(value), dict | list) or not value:
                yield as_ascii_json(value)
            else:
                stack += reversed(list(_members(value, depth)))

    def _as_json(self, value: Any) -> Any:
        """Return the form of one value, whose members are still as they were."""
        if isinstance(value, _Own) or value is None or type(value) in (str, int, bool, list):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else _typed("float", value=repr(value))
        if isinstance(value, bytes | bytearray):
            return _typed("bytes", base64=b64encode(value).decode())
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, dict):
            # A stored dict must not pass for one of this format's objects.
            is_plain = _TYPE not in value and all(type(key) is str for key in value)
            return value if is_plain else _typed("dict", items=list(value.items()))
        if isinstance(value, Delta):
            start = {name: _without_marker(part) for name, part in value.start.items()}
            return _typed("DeltaChannel", **start, writes=value.writes)
        if (snapshot := _without_marker(value)) is not value:
            return _typed("DeltaChannel", snapshot=snapshot, writes=[])
        if isinstance(value, inert.Node):
            return self._object(value)
        self.has_findings = True
        problem = value.problem if isinstance(value, Unreadable) else "The value has no JSON form"
        return _typed("unreadable", problem=problem)

    def _object(self, node: inert.Node) -> _Own:
        try:
            stored = self._marker.describe(node)
        except SealpointError as error:
            self.has_findings = True
            return _typed("unreadable", problem=error.problem, value=node.record)
        if isinstance(stored, str):
            return _typed(stored, value=node.record)
        self.has_findings |= stored.is_finding
        remarks = {
            "blocked": [":".join(mark.name) for mark in stored.types if mark.is_blocked],
            "suspicious": [":".join(mark.name) for mark in stored.types if mark.is_suspicious],
            "calls": stored.method,
            "details": [extra for _, extra in stored.extras],
        }
        present = {key: remark for key, remark in remarks.items() if remark}
        return _typed(":".join(stored.types[0].name), value=stored.value, **present)


def _members(value: dict[str, Any] | list[Any], depth: int) -> Iterator[tuple[int, Any]]:
    """Yield a container's brackets, keys and commas as text, and its members between them."""
    indent = "\n" + "  " * min(depth, _DEEPEST_INDENT)
    if isinstance(value, dict):
        brackets, members = "{}", [(f"{as_ascii_json(k)}: ", v) for k, v in value.items()]
    else:
        brackets, members = "[]", [("", member) for member in value]
    for index, (key, member) in enumerate(members):
        yield depth, _Written(f"{',' if index else brackets[0]}{indent}  {key}")
        yield depth + 1, member
    yield depth, _Written(indent + brackets[1])


def _without_marker(value: Any) -> Any:
    is_snapshot = isinstance(value, inert.Node) and value.code == wire.DELTA_SNAPSHOT
    return value.record if is_snapshot else value


def _typed(name: str, /, **members: Any) -> _Own:
    return _Own({_TYPE: name, **members})


def _state(state: State) -> _Own:
    return _Own(
        namespace=state.at.namespace,
        checkpoint_id=state.at.checkpoint_id,
        authenticated=state.is_authenticated,
        state=state.values,
        metadata=state.metadata,
        writes=[
            _Own(task_id=task, channel=name, value=value) for task, name, value in state.writes
        ],
    )


def _step(step: Step) -> _Own:
    where = _Own(namespace=step.at.namespace, checkpoint_id=step.at.checkpoint_id)
    if isinstance(step.summary, Unreadable):
        return _Own(where, unreadable=step.summary)
    return _Own(where, **vars(step.summary))
