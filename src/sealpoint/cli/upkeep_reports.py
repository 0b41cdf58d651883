"""The reports of repair, prune and copy as text."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sealpoint.admin.commands.copy.command import CopyReport
from sealpoint.admin.commands.prune.command import PruneReport
from sealpoint.admin.commands.repair.command import RepairReport
from sealpoint.admin.commands.repair.outcome import RepairedThread
from sealpoint.admin.reports import Report
from sealpoint.cli import reports
from sealpoint.cli.terminal import plural
from sealpoint.text import printable

_FAULTS_LISTED = 10


def repair_lines(report: RepairReport, removed: Path | None) -> Iterator[str]:
    """Yield a repair's report. `removed` is None for a dry run."""
    for thread in report.repaired:
        yield f"thread '{printable(thread.thread_id)}':"
        yield from (f"  {line}" for line in _repaired_lines(thread, dry_run=removed is None))
    yield from _left_lines(report, report.skipped_threads)
    verb = "Would repair" if removed is None else "Repaired"
    yield f"{verb} {plural(len(report.repaired), 'thread')}; {report.sound_threads:,} had no fault."
    if removed and report.repaired:
        yield f"What was removed is in {printable(removed, 400)}."


def _repaired_lines(thread: RepairedThread, *, dry_run: bool) -> Iterator[str]:
    for fault in thread.faults[:_FAULTS_LISTED]:
        yield f"{fault.kind}: {reports.where(fault)}: {printable(fault.detail, 400)}"
    if len(thread.faults) > _FAULTS_LISTED:
        yield "... and more, which `sealpoint verify` lists before a repair"
    if thread.rows:
        rows, checkpoints = plural(thread.rows, "row"), plural(thread.checkpoints, "checkpoint")
        yield f"{'Would remove' if dry_run else 'Removed'} {rows}, with {checkpoints}."
    if thread.witness_reset:
        yield (
            f"The witness {'would accept' if dry_run else 'accepts'} the thread as it is. Steps "
            "that finished after this state may run again."
        )
    if thread.checkpoint_id is None:
        yield "No checkpoint is left, so the thread starts anew."
    elif thread.went_back or thread.witness_reset:
        yield f"It goes on from checkpoint {printable(thread.checkpoint_id)}."
    else:
        yield "Its newest state is unchanged, and no step will run again."
    if thread.run_again:
        yield f"Had finished, and will run again: {_steps(thread.run_again)}."
    if thread.next:
        yield f"Next to run, on invoke(None, config): {_steps(thread.next)}."
    if thread.unapplied:
        steps = ", ".join(map(printable, dict.fromkeys(thread.unapplied)))
        yield (
            f"Finished, but in no checkpoint yet: {steps}. Call invoke(None, config), and answer "
            "any interrupt, before you send new input, which would drop those results."
        )


def _steps(names: list[str]) -> str:
    spelled = {"__start__": "the input, which has to be sent again"}
    return "; ".join(
        spelled.get(name, printable(name)) + (f" ({count:,} times)" if count > 1 else "")
        for name, count in Counter(names).items()
    )


def repair_advice(report: RepairReport) -> Iterator[str]:
    yield from reports.tenant_advice(report)
    if report.counts["unopened"]:
        yield "Check that these are the current keys. If the rows were forged, pass --force."
    if report.counts["unsealed"]:
        yield (
            "If the application wrote the unsealed rows, run `sealpoint seal` or pass "
            "--accept-unsealed. If they were planted, name their thread with --thread."
        )
    if report.counts["damaged"]:
        yield "If the application raises a limit, pass --limit too. Otherwise pass --force."


def prune_lines(report: PruneReport, dry_run: bool) -> Iterator[str]:
    yield from _left_lines(report, report.skipped_threads)
    trim, drop, free = (
        ("Would trim", "drop", "free") if dry_run else ("Trimmed", "dropped", "freed")
    )
    yield (
        f"{trim} {plural(report.trimmed_threads, 'thread')}, {drop} {report.dropped_threads:,}, "
        f"and {free} {_size(report.freed_bytes)}: {plural(report.checkpoints, 'checkpoint')}, "
        f"{plural(report.rows, 'row')} in all."
    )
    if report.needed_checkpoints:
        yield f"Kept {plural(report.needed_checkpoints, 'older checkpoint')} that newer ones need."
    if report.paused_threads:
        yield (
            f"Kept {plural(report.paused_threads, 'idle thread')} with steps to run: paused, or "
            "cut short. --drop-paused drops those too."
        )


def prune_advice(report: PruneReport, dry_run: bool) -> Iterator[str]:
    if report.rows and not dry_run:
        yield "The database reuses the space. Its files shrink when you vacuum or compact them."
    yield from _unsealed_advice(report)
    yield from reports.repair_advice(report)


def _unsealed_advice(report: Report) -> Iterator[str]:
    if report.counts["unsealed"]:
        yield (
            "If the application wrote the unsealed rows, run `sealpoint seal` or pass "
            "--accept-unsealed. If they were planted, `sealpoint repair --thread` removes them."
        )


def copy_lines(report: CopyReport, dry_run: bool) -> Iterator[str]:
    yield from _left_lines(
        report, report.skipped_threads, "Did not copy {}, for the reasons above."
    )
    copied = f"{plural(report.threads, 'thread')}, with {plural(report.rows, 'row')}"
    yield f"{'Would copy' if dry_run else 'Copied'} {copied}."
    if report.already_there:
        yield f"The target already had {plural(report.already_there, 'thread')} in the same state."
    if report.newly_sealed:
        verb = "Would seal" if dry_run else "Sealed"
        yield f"{verb} {plural(report.newly_sealed, 'row')} that had no seal."
    if report.left_out:
        yield f"Left out {plural(report.left_out, 'row')} at fault, or in need of one that is."
    if report.only_in_target:
        threads = plural(len(report.only_in_target), "thread")
        yield f"The target has {threads} that the source lacks:"
        yield from (f"  thread '{printable(thread_id)}'" for thread_id in report.only_in_target)
    yield from (printable(note, 400) for note in report.notes)


def copy_advice(report: CopyReport) -> Iterator[str]:
    yield from reports.tenant_advice(report)
    yield from _unsealed_advice(report)
    if report.only_in_target:
        yield (
            "If those were deleted since an earlier copy, drop each with `sealpoint prune TARGET "
            "--thread ID --older-than 0s --drop-paused`, without --witness."
        )
    if report.counts["rollback"]:
        yield "To restore it anyway, copy without --witness, then run `sealpoint repair --witness`."
    if report.counts.keys() & {"tampered", "damaged"}:
        yield (
            "Look at those threads with `sealpoint show`. --sound-only copies the part of a sealed "
            "thread that authenticates, and --force goes on past unsealed rows that are yours."
        )


def _left_lines(
    report: Report, threads: int, sentence: str = "Left {} unchanged, for the reasons above."
) -> Iterator[str]:
    yield from reports.finding_lines(report)
    yield from reports.erased_lines(report)
    if threads:
        yield sentence.format(plural(threads, "thread"))


def _size(count: int) -> str:
    for unit, size in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return plural(count, "byte")
