"""A thread as an indented tree of plain text."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import compress
from typing import Any

from sealpoint.admin.commands.show.command import Delta, History, Summary, Unreadable
from sealpoint.admin.commands.show.marks import Mark, Marker
from sealpoint.cli.reports import finding_lines
from sealpoint.cli.terminal import plural
from sealpoint.codec import inert
from sealpoint.errors import SealpointError
from sealpoint.policy.names import spell
from sealpoint.text import printable

_DEEPEST_INDENT = 40


class ThreadView:
    def __init__(self, marker: Marker, *, full: bool) -> None:
        self._marker = marker
        self._width = sys.maxsize if full else 200
        self.has_findings = False

    def lines(self, thread_id: str, history: History) -> Iterator[str]:
        left_out = f", without {plural(history.left_out, 'checkpoint')}" if history.left_out else ""
        yield f"History of thread '{printable(thread_id)}'{left_out}"
        for step in history.steps:
            mark = "*" if step.at == history.chosen.at else " "
            namespace = f"  in {printable(step.at.namespace)}" if step.at.namespace else ""
            summary = self._describe(step.summary)[0]
            yield f"{mark} {printable(step.at.checkpoint_id)}  {summary}{namespace}"
        yield ""
        yield from self._tree("State at *", history.chosen.values)
        for task_id, channel, value in history.chosen.writes:
            label = f"Write to {printable(channel)} by task {printable(task_id)}"
            yield from self._tree(label, value)
        self.has_findings |= not history.report.clean
        yield from finding_lines(history.report)

    def _tree(self, label: str, root: Any) -> Iterator[str]:
        stack = [(0, label, root)]
        while stack:
            depth, label, value = stack.pop()
            text, children = self._describe(value)
            yield f"{'  ' * min(depth, _DEEPEST_INDENT)}{label}: {text}".rstrip()
            stack += [(depth + 1, name, child) for name, child in reversed(children)]

    def _describe(self, value: Any) -> tuple[str, list[tuple[str, Any]]]:
        if isinstance(value, Unreadable):
            self.has_findings = True
            return f"[UNREADABLE: {printable(value.problem)}]", []
        if isinstance(value, Summary):
            return _summary_text(value), []
        if isinstance(value, Delta):
            writes = [(f"write {n}", write) for n, write in enumerate(value.writes, start=1)]
            return "DeltaChannel, rebuilt from", [*value.start.items(), *writes]
        if isinstance(value, inert.Node):
            return self._describe_node(value)
        if isinstance(value, dict) and value:
            return "", [(self._key(key), item) for key, item in value.items()]
        if isinstance(value, list) and value:
            return "", [(f"[{index}]", item) for index, item in enumerate(value)]
        return printable(repr(value), self._width), []

    def _key(self, key: object) -> str:
        return "(tuple)" if isinstance(key, tuple) else printable(key, self._width)

    def _describe_node(self, node: inert.Node) -> tuple[str, list[tuple[str, Any]]]:
        try:
            stored = self._marker.describe(node)
        except SealpointError as error:
            return self._describe(Unreadable(error.problem))[0], [("record", node.record)]
        if isinstance(stored, str):
            return stored, [("value", node.record)]
        self.has_findings |= stored.is_finding
        title, *others = map(_marked, stored.types)
        if stored.method:
            title += f" [BLOCKED: calls {printable(stored.method, 60)}]"
        title += "".join(f", with {other}" for other in others)
        is_nested = isinstance(stored.value, inert.Node)
        text, children = (
            ("", [("value", stored.value)]) if is_nested else self._describe(stored.value)
        )
        children += [(f"({label})", extra) for label, extra in stored.extras]
        return f"{title} {text}".rstrip(), children


def _marked(mark: Mark) -> str:
    notes = compress(
        ("BLOCKED", "no encoder writes this name"), (mark.is_blocked, mark.is_suspicious)
    )
    return f"{spell(mark.name)} [{': '.join(notes)}]" if mark.is_finding else spell(mark.name)


def _summary_text(summary: Summary) -> str:
    time = printable(summary.time, 40)
    with suppress(ValueError):
        time = datetime.fromisoformat(time).isoformat(" ", "seconds")
    nodes = f": {', '.join(map(printable, summary.nodes))}" if summary.nodes else ""
    return f"{time}  step {printable(summary.step, 20)}, {printable(summary.source, 20)}{nodes}"
