"""`check`: the set-up first, and then each thread."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from sealpoint.admin.commands.check.loading import Loader, without_logging
from sealpoint.admin.commands.check.report import CheckReport
from sealpoint.admin.commands.check.setup import check_setup
from sealpoint.admin.commands.check.subject import Subject
from sealpoint.admin.commands.check.threads import ThreadChecker, each_thread
from sealpoint.admin.commands.check.witness import WitnessChecker
from sealpoint.admin.opening import Savers
from sealpoint.admin.reports import Progress
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import RowReader
from sealpoint.backends.database import Database, NoTables
from sealpoint.backends.known_connections import makes_its_tables
from sealpoint.errors import ConfigError
from sealpoint.limits import DEFAULT_LIMITS


def check(
    graph_or_saver: object,
    *,
    threads: bool = True,
    thread: str | Sequence[str] | None = None,
    tenant: str | None = None,
    where: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Report what is amiss in an application's set-up, and each thread that would not go on.

    It runs no node and stores nothing. It raises `ConfigError` if the saver, the witness, the key
    store or the KMS does not answer.
    """
    subject, report = Subject.of(graph_or_saver), CheckReport()
    selection = Selection.of(thread, tenant, where)
    if not threads and not selection.is_everything:
        raise ConfigError("Threads were both selected and skipped", "Leave out one or the other.")
    with ExitStack() as opened, without_logging():
        check_setup(subject, report, opened)
        if subject.saver is None:
            _check_has_no_saver(subject, threads)
        elif loader := _loader(subject, report, opened):
            savers = Savers(subject.saver, opened)
            has_tables, database = _try_saver(subject, savers, loader, report)
            if threads:
                report.threads = 0
            if threads and (has_tables or not selection.is_everything):
                database = database or _through_api(savers, selection)
                _check_threads(subject, database, loader, selection, report, progress)
    return report


def _check_has_no_saver(subject: Subject, wants_threads: bool) -> None:
    if wants_threads and subject.protection is not None:
        raise ConfigError(
            "The graph gets its saver from a host, so its threads cannot be reached from it",
            'Check graph.copy({"checkpointer": saver}), or the saver from protect_saver. For the '
            "set-up alone, pass --no-threads.",
        )


def _loader(subject: Subject, report: CheckReport, opened: ExitStack) -> Loader | None:
    """Return what loads the threads, or None if no allowlist can cover an unprotected saver."""
    if subject.protection is None and not subject.graphs:
        report.notes.append("No thread was loaded, since the saver has no allowlist.")
        return None
    try:
        return Loader(subject, opened)
    except ConfigError as error:
        if subject.protection is not None:
            raise
        report.notes.append(f"No thread was loaded, since protect would refuse the saver. {error}")
        return None


def _try_saver(
    subject: Subject, savers: Savers, loader: Loader, report: CheckReport
) -> tuple[bool, Database | None]:
    """Return whether the saver has its tables, and its database if that can be opened directly."""
    leaves = subject.storing_savers
    report.tried.insert(0, f"the saver ({', '.join(type(leaf).__name__ for leaf in leaves)})")
    try:
        database = savers.own_database()
    except NoTables as error:
        if not makes_its_tables(leaves[0]):
            raise ConfigError(error.problem, "Run the saver's setup().") from None
        return False, None  # A load would make them.
    loader.try_saver()
    return True, database


def _through_api(savers: Savers, selection: Selection) -> Database:
    try:
        database = savers.through_api()
        if not selection.threads:
            database.threads()
    except ConfigError as error:
        fix = f"{error.fix} For the set-up alone, pass --no-threads."
        raise ConfigError(error.problem, fix) from None
    return database


def _check_threads(
    subject: Subject,
    database: Database,
    loader: Loader,
    selection: Selection,
    report: CheckReport,
    progress: Progress | None,
) -> None:
    seal = subject.seal
    limits = subject.protection.allowlist.limits if subject.protection else DEFAULT_LIMITS
    reader = RowReader(database, seal.keys if seal else None, limits)
    checker = ThreadChecker(subject, reader, loader, report)
    with database.transaction(), ExitStack() as opened:
        chosen = None
        if not selection.is_everything:
            accepts = seal is None or seal.reads_unsealed
            chosen = selection.chosen(reader, accept_unsealed=accepts, in_doubt=True)
        total = sum(1 for _ in each_thread(database, chosen)) if progress else 0
        for done, addresses in enumerate(each_thread(database, chosen), start=1):
            checker.check(addresses)
            if progress:
                progress(done, total)
        report.notes += checker.notes()
        if seal and seal.witness is not None:
            WitnessChecker(seal.witness, opened, reader, report).check(chosen)
