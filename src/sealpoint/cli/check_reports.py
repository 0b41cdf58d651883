"""The reports of `check` and `threads`, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from textwrap import wrap
from typing import Any

from sealpoint.admin.commands.check.report import Cause, CheckReport, Problem
from sealpoint.admin.commands.threads import ThreadsReport, ThreadSummary
from sealpoint.cli import reports
from sealpoint.cli.formats import as_ascii_json
from sealpoint.cli.terminal import plural
from sealpoint.text import printable

_WIDTH = 100


def check_lines(report: CheckReport) -> Iterator[str]:
    for layer in report.layers:
        state, verb = ("on", "stops") if layer.is_on else ("off", "would stop")
        yield f"{layer.name:<14} {state:<4} {verb} {layer.stops}"
        if layer.detail:
            yield f"{'':<20}{printable(layer.detail)}"
    if report.tried:
        yield from _wrapped(f"Tried {', '.join(report.tried)}.", "")
    for problem in report.setup:
        yield from _problem_lines(problem, problem.kind)
    for cause in report.causes:
        yield from _cause_lines(cause)
    yield ""
    for note in report.notes:
        yield from _wrapped(note, "")
    if report.erased:
        yield f"Passed over {plural(report.erased, 'thread')} of erased tenants."
    checked = "the set-up"
    if report.threads is not None:
        checked += f" and {plural(report.threads, 'thread')} ({report.paused:,} paused)"
    faults = ", ".join(f"{count:,} {kind}" for kind, count in report.counts.items())
    yield f"Checked {checked}: {faults or 'clean'}."


def _cause_lines(cause: Cause) -> Iterator[str]:
    counted = f"{plural(cause.threads, 'thread')} ({cause.paused:,} paused)"
    yield from _problem_lines(cause.problem, f"{cause.problem.kind}: {counted}")
    names = ", ".join(f"'{printable(name, 60)}'" for name in cause.examples)
    more = cause.threads - len(cause.examples)
    yield f"  In {names}{f' and {more:,} more (see --format json)' if more else ''}."


def _problem_lines(problem: Problem, title: str) -> Iterator[str]:
    yield ""
    yield title
    yield from _wrapped(f"{problem.what}.", "  ")
    yield from _wrapped(problem.fix, "  ")


def _wrapped(text: str, indent: str) -> list[str]:
    return wrap(
        printable(text, 2000),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def check_json(report: CheckReport) -> str:
    causes = [
        {**cause.problem._asdict(), "threads": cause.threads, "paused": cause.paused}
        for cause in report.causes
    ]
    return as_ascii_json(
        {
            "clean": report.clean,
            "layers": {layer.name.replace(" ", "_"): layer.is_on for layer in report.layers},
            "tried": report.tried,
            "threads": report.threads,
            "paused": report.paused,
            "erased": report.erased,
            "findings": [asdict(finding) for finding in report.findings],
            "finding_counts": report.counts,
            "causes": causes,
            "notes": report.notes,
        }
    )


def threads_lines(report: ThreadsReport) -> Iterator[str]:
    header = "THREAD", "LAST ACTIVITY (UTC)", "CHECKPOINTS", "SIZE", "TENANT", "STATE"
    table = [header, *map(_columns, report.threads)]
    widths = [min(60, max(len(row[n]) for row in table)) for n in range(len(header))]
    for row in table if report.threads else ():
        aligned = zip(row, "<<>><<", widths, strict=True)
        yield "  ".join(f"{text:{side}{width}}" for text, side, width in aligned).rstrip()
    yield from reports.finding_lines(report)
    paused = sum(bool(each.paused) for each in report.threads)
    yield f"{plural(len(report.threads), 'thread')}, {paused:,} paused."


def _columns(thread: ThreadSummary) -> tuple[str, ...]:
    return (
        printable(thread.thread_id),
        f"{thread.last_activity:%Y-%m-%d %H:%M:%S}" if thread.last_activity else "?",
        f"{thread.checkpoints:,}",
        f"{thread.size / 1000:,.1f} kB",
        "-" if thread.tenant is None else printable(thread.tenant),
        _state(thread),
    )


def _state(thread: ThreadSummary) -> str:
    if thread.erased:
        return "erased"
    if not thread.paused:
        return "?" if thread.paused is None else "finished"
    return f"paused at {printable(', '.join(thread.next))}" if thread.next else "paused"


def threads_json(report: ThreadsReport) -> str:
    return as_ascii_json(
        {
            "clean": report.clean,
            "threads": list(map(_as_data, report.threads)),
            "findings": [asdict(finding) for finding in report.findings],
            "finding_counts": report.counts,
        }
    )


def _as_data(thread: ThreadSummary) -> dict[str, Any]:
    time = thread.last_activity
    return asdict(thread) | {"last_activity": time.isoformat() if time else None}


def threads_advice(report: ThreadsReport) -> Iterator[str]:
    if report.without_keys:
        yield (
            f"No keys were given for {plural(report.without_keys, 'sealed thread')}, so this is "
            "only what the store says. Pass --keys, or name the graph as app:graph."
        )
    if report.counts["unsealed"]:
        yield "Unsealed rows are expected until `seal` has run; --accept-unsealed believes them."
    yield from reports.repair_advice(report)
