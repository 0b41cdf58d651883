"""`prune`: trimming the history of threads, and dropping those that are idle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from langgraph.store.base import BaseStore

from sealpoint.admin.application import Application, settings_of
from sealpoint.admin.changes import Change, Changer, change_thread
from sealpoint.admin.commands.prune.plan import Plan
from sealpoint.admin.commands.prune.survey import Survey
from sealpoint.admin.opening import Location, open_for_upkeep
from sealpoint.admin.reports import Progress, Report, Unopened
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.subgraphs import ROOT
from sealpoint.admin.thread.unsealed import unsealed_setting
from sealpoint.admin.thread.watch import Watch
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import CheckpointRow, size_of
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
    accept_unsealed: bool = False,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    dry_run: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> PruneReport:
    """Drop each thread that has been idle for `older_than`, and trim the others to their `keep`
    newest checkpoints and whatever those need.

    A sealed thread that has an unsealed row is reported and left, unless `accept_unsealed` is set.
    """
    _check_arguments(keep, older_than, drop_paused)
    keys, witness, limits = settings_of(store, keys, witness, limits)
    if witness is not None and keys is None:
        raise ConfigError("A witness cannot be checked without keys", "Add --keys.")
    accepted = unsealed_setting(Application.of(store), accept_unsealed=accept_unsealed)
    selection = Selection.of(thread, tenant, where)
    with open_for_upkeep(store, dry_run=dry_run) as database:
        if keep and not database.can_change_rows:
            raise ConfigError(
                "A saver's API can drop whole threads, but cannot trim one",
                "Use --older-than, or name the store by its file or URL if it has one. Otherwise "
                "`sealpoint copy` it to a new file, prune that, and copy it back.",
            )
        reader = RowReader(database, keys, limits)
        snapshot = WitnessSnapshot(witness, reader, selection.threads)
        with database.transaction():
            chosen = selection.chosen(reader, accept_unsealed=bool(accepted))
        if older_than is not None and selection.is_everything and not dry_run:
            snapshot.drop_old_markers(older_than)
        pruner = _Pruner(reader, snapshot, selection, keep, older_than, drop_paused, accepted)
        for done, thread_id in enumerate(chosen, start=1):
            pruner.prune(thread_id, dry_run=dry_run)
            if progress:
                progress(done, len(chosen))
    if not pruner.total.rows:
        reader.check_keys(pruner.total)
    return pruner.total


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
    witness: WitnessSnapshot
    selection: Selection
    keep: int | None
    older_than: timedelta | None
    drop_paused: bool
    accept_unsealed: bool | None
    total: PruneReport = field(default_factory=PruneReport)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def prune(self, thread_id: str, *, dry_run: bool) -> None:
        part = change_thread(self.reader.database, thread_id, self._attempt, dry_run=dry_run)
        self.total.absorb(part)
        self.total.skipped_threads += part.skipped_threads
        self.total.trimmed_threads += part.rows > 0

    def _attempt(self, thread_id: str, report: Report, changer: Changer) -> None:
        watch = Watch(self.reader.database, thread_id)
        survey = Survey(
            self.reader,
            thread_id,
            report,
            accept_unsealed=self.accept_unsealed,
            is_witnessed=self.witness.knows(thread_id),
        )
        # Or a thread that was rolled back would look idle, and the witness would forget it.
        self.witness.check(thread_id, survey.thread)
        self.selection.check_tenants(survey.thread.tenants)
        is_idle = self._is_idle(survey)
        if is_idle and not self._is_spared(survey):
            self._drop(survey, watch, changer)
            return
        if self.keep and survey.is_erased:
            self.total.erased += len(survey.sizes)
        elif self.keep:
            self._trim(survey, Plan(survey, self.keep, self.now), watch, changer)
        self.total.paused_threads += is_idle

    def _is_idle(self, survey: Survey) -> bool:
        if self.older_than is None or not survey.sizes:
            return False
        if (last_active := survey.last_active()) is None:
            raise Unopened("The thread does not say when it was last used")
        return self.now - last_active >= self.older_than

    def _is_spared(self, survey: Survey) -> bool:
        """Return whether an idle thread stays because it has steps to run."""
        if self.drop_paused or survey.is_erased:
            return False
        # With no checkpoint of its own yet, the outer graph is still in the subgraph's step.
        lines = [survey.lines[ROOT]] if ROOT in survey.lines else survey.lines.values()
        return any(survey.is_waiting(line[-1]) for line in lines)

    def _drop(self, survey: Survey, watch: Watch, changer: Changer) -> None:
        if not changer.dry_run:
            self.witness.forget(watch.thread_id, survey.lines)
            changer.delete_thread(watch)
            self.witness.remember_deletion(watch.thread_id, survey.thread)
        self.total.dropped_threads += 1
        self.total.rows += len(survey.sizes)
        self.total.checkpoints += len(survey.thread.checkpoints)
        self.total.freed_bytes += sum(survey.sizes.values())

    def _trim(self, survey: Survey, plan: Plan, watch: Watch, changer: Changer) -> None:
        removal = plan.removal()
        if not changer.dry_run:
            emptied = [name for name, line in survey.lines.items() if line[-1] in removal.leaving]
            self.witness.forget(watch.thread_id, emptied)
        watch.tolerates = removal.tolerates
        changer.apply(removal.changes(survey.sizes), watch, self._count)
        self.total.needed_checkpoints += len(plan.needed)

    def _count(self, change: Change) -> None:
        if change.new:
            self.total.freed_bytes += size_of(change.old) - size_of(change.new)
        else:
            self.total.rows += 1
            self.total.checkpoints += isinstance(change.old, CheckpointRow)
            self.total.freed_bytes += change.deleted_bytes
