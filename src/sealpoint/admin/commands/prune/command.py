"""`prune`: trimming the history of threads, and dropping those that are idle."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from langgraph.store.base import BaseStore

from sealpoint.admin.application import settings_of
from sealpoint.admin.changes import Change, change_thread
from sealpoint.admin.commands.prune.plan import Plan
from sealpoint.admin.commands.prune.survey import Survey, size_of
from sealpoint.admin.opening import Location, open_for_upkeep
from sealpoint.admin.reports import Progress, Report, Unopened
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import key_of
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import KeyProvider
from sealpoint.limits import DEFAULT_LIMITS, Limits


@dataclass
class PruneReport(Report):
    """`rows` counts the rows removed, and `findings` says why a thread was left as it was."""

    checkpoints: int = 0
    freed_bytes: int = 0
    trimmed_threads: int = 0
    dropped_threads: int = 0
    paused_threads: int = 0
    """Idle, and not dropped, because they have steps to run."""
    needed_checkpoints: int = 0
    """Not among the newest, and kept, because those need them."""
    skipped_threads: int = 0


def prune(
    store: Location,
    keys: KeyProvider | None = None,
    *,
    keep: int | None = None,
    older_than: timedelta | None = None,
    drop_paused: bool = False,
    witness: BaseStore | None = None,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    dry_run: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> PruneReport:
    """Drop each thread that has been idle for `older_than`, and trim the others to their `keep`
    newest checkpoints and whatever those need.
    """
    _check_arguments(keep, older_than, drop_paused)
    keys, witness, limits = settings_of(store, keys, witness, limits)
    if witness is not None and keys is None:
        raise ConfigError("A witness cannot be checked without keys", "Add --keys.")
    report, selection = PruneReport(), Selection.of(thread, tenant, where)
    with open_for_upkeep(store, dry_run=dry_run) as database:
        if keep and not database.can_change_rows:
            raise ConfigError(
                "A saver's API can drop whole threads, but cannot trim one",
                "Use --older-than, or name the store by its file or URL if it has one. Otherwise "
                "`sealpoint copy` it to a new file, prune that, and copy it back.",
            )
        reader = RowReader(database, keys, limits)
        sighted = WitnessSnapshot(witness, reader, selection.threads)
        with database.transaction():
            chosen = selection.chosen(reader)
        pruner = _Pruner(reader, sighted, keep, older_than, drop_paused, dry_run)
        for done, thread_id in enumerate(chosen, start=1):
            part = change_thread(database, thread_id, pruner.changes, dry_run=dry_run)
            report.absorb(part)
            figures = {"skipped_threads": 1} if part.skipped_threads else pruner.figures
            for name, figure in figures.items():
                setattr(report, name, getattr(report, name) + figure)
            if progress:
                progress(done, len(chosen))
    if not report.rows:
        reader.check_keys(report)
    return report


def _check_arguments(keep: object, older_than: object, drop_paused: bool) -> None:
    if keep is None and older_than is None:
        raise ConfigError("prune was not told what to keep", "Give --keep, --older-than or both.")
    if keep is not None and (type(keep) is not int or keep < 1):
        raise ConfigError(
            "keep must be a whole number, and at least 1", "To drop threads, use --older-than."
        )
    if older_than is not None and not (
        isinstance(older_than, timedelta) and older_than >= timedelta(0)
    ):
        raise ConfigError("older_than must be a timedelta that is not negative")
    if drop_paused and older_than is None:
        raise ConfigError("--drop-paused needs --older-than", "--keep never drops a thread.")


@dataclass
class _Pruner:
    reader: RowReader
    sighted: WitnessSnapshot
    keep: int | None
    older_than: timedelta | None
    drop_paused: bool
    dry_run: bool
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    figures: Counter[str] = field(default_factory=Counter)
    """What the last thread adds to each number of the report."""

    def changes(self, thread_id: str, report: Report) -> Iterator[Change]:
        self.figures = Counter()
        survey = Survey(self.reader, thread_id, report)
        if not survey.is_erased:
            # Or a thread that was rolled back would look idle, and its record would be wiped.
            self.sighted.check(thread_id, survey.thread)
        if survey.sizes and self._is_due(survey):
            self._drop(thread_id, survey)
        elif self.keep and survey.is_erased:
            self.figures["erased"] = len(survey.sizes)
        elif self.keep:
            yield from self._trimmed(thread_id, survey, Plan(survey, self.keep, self.now))

    def _is_due(self, survey: Survey) -> bool:
        if self.older_than is None:
            return False
        if (last_active := survey.last_active()) is None:
            raise Unopened("The thread does not say when it was last used")
        if self.now - last_active < self.older_than:
            return False
        if self.drop_paused or survey.is_erased:
            return True
        # With no checkpoint of its own yet, the outer graph is still in the subgraph's step.
        lines = [survey.lines[""]] if "" in survey.lines else survey.lines.values()
        self.figures["paused_threads"] = int(any(survey.is_waiting(line[-1]) for line in lines))
        return not self.figures["paused_threads"]

    def _drop(self, thread_id: str, survey: Survey) -> None:
        self.figures.update(
            dropped_threads=1,
            rows=len(survey.sizes),
            checkpoints=len(survey.thread.checkpoints),
            freed_bytes=sum(survey.sizes.values()),
        )
        if not self.dry_run:
            self.sighted.forget(thread_id, survey.lines)
            self.reader.database.delete_thread(thread_id)

    def _trimmed(self, thread_id: str, survey: Survey, plan: Plan) -> Iterator[Change]:
        removal = plan.removal()
        self.figures.update(
            trimmed_threads=int(bool(removal.rows)),
            rows=len(removal.rows),
            checkpoints=len(removal.leaving),
            needed_checkpoints=len(plan.staying - plan.wanted),
        )
        if not self.dry_run:
            emptied = [name for name, line in survey.lines.items() if line[-1] in removal.leaving]
            self.sighted.forget(thread_id, emptied)
        for old, new in removal.changes():
            assert old
            self.figures["freed_bytes"] += (
                size_of(old) - size_of(new) if new else survey.sizes[key_of(old)]
            )
            yield Change(old, new)
