"""Loading each thread's newest state, and finding what would keep it from going on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter

from sealpoint.admin.commands.check import failures, steps
from sealpoint.admin.commands.check.graphs import Graphs, path_of
from sealpoint.admin.commands.check.loading import Loader
from sealpoint.admin.commands.check.report import CheckReport, Problem
from sealpoint.admin.commands.check.subject import Subject
from sealpoint.admin.commands.threads import is_paused
from sealpoint.admin.thread.namespaces import is_running, newest_by_namespace, still_in_use
from sealpoint.admin.thread.reading import RowReader, claims_seal
from sealpoint.admin.thread.upcoming import UNNAMED, Upcoming
from sealpoint.backends.database import Database
from sealpoint.backends.known_connections import is_dict_in_memory
from sealpoint.errors import SealpointError, UnavailableError, is_erased
from sealpoint.seal.rows import Address, is_stateful
from sealpoint.wrappers.takeover import holdings_of

_BAD_NAME = Problem(
    "damaged",
    "A row's thread, namespace or checkpoint id is not text",
    "`sealpoint scan` lists such rows.",
)
_NOT_FOUND = Problem(
    "load-failed",
    "The database has the thread, and its saver does not find it",
    "The saver may need more of a config than a thread's id. `sealpoint verify` reads its rows.",
)
_UNKNOWN_GRAPH = "the steps of another graph than this one were not checked"
_UNKNOWN_SUBGRAPH = "the steps of a subgraph that its node's code does not show were not checked"
_WOULD_STICK = (
    "a node or a field is gone, so LangGraph would not let a later run pass a breakpoint "
    "(interrupt_before). Keep it, even unused, if those threads are to go on"
)


def each_thread(database: Database, thread_ids: list[str] | None) -> Iterator[list[Address]]:
    """Yield the newest checkpoint of each namespace, for some threads or for all."""
    streams: Iterable[Iterator[Address]] = (
        [database.newest()] if thread_ids is None else map(database.newest, thread_ids)
    )
    for stream in streams:
        for _, addresses in groupby(stream, attrgetter("thread_id")):
            yield list(addresses)


@dataclass
class _Outcome:
    problems: dict[Problem, str] = field(default_factory=dict)
    """Each with the first namespace that has it."""
    is_paused: bool | None = None
    """None if the outer graph's state did not load."""
    is_erased: bool = False
    notes: set[str] = field(default_factory=set)

    def add(self, problems: Iterable[Problem], at: Address) -> None:
        for problem in problems:
            self.problems.setdefault(problem, at.namespace)


class ThreadChecker:
    """Adds each thread's findings to a report, and keeps nothing else of it."""

    def __init__(
        self, subject: Subject, reader: RowReader, loader: Loader, report: CheckReport
    ) -> None:
        self._subject, self._reader, self._loader, self._report = subject, reader, loader, report
        self._graphs = Graphs(subject.graphs)
        savers = holdings_of(subject.saver, through_wrappers=True).stores
        self._has_own_wrapper = len(savers) > 1
        # A saver may leave subgraphs out of a listing, and a witness may know of one that is gone.
        has_witness = subject.seal is not None and subject.seal.witness is not None
        self._looks_for_unlisted = has_witness or not all(map(is_dict_in_memory, savers))
        self._reads_unsealed = subject.seal is None or subject.seal.reads_unsealed
        self._notes = Counter[str]()

    def check(self, addresses: list[Address]) -> None:
        """Check one thread, given the newest checkpoint in each of its namespaces."""
        thread_id, outcome, report = addresses[0].thread_id, _Outcome(), self._report
        newest = newest_by_namespace(addresses)
        if len(newest) < len(addresses):
            outcome.problems[_BAD_NAME] = ""
        pending = [at for at in still_in_use(newest) if self._is_reachable(at)]
        for at in pending:
            may_wait = at.namespace not in newest or is_running(at, newest)
            resumed = self._check_namespace(at, outcome, may_wait=may_wait)
            if self._looks_for_unlisted:
                pending += [Address(thread_id, name, "") for name in resumed if name not in newest]
        report.threads = (report.threads or 0) + 1
        if outcome.is_erased and not outcome.problems:
            report.erased += 1
            return
        if self._has_plain_rows(thread_id):
            outcome.problems[failures.UNSEALED] = ""
        if outcome.is_paused is None:
            outcome.is_paused = is_paused(self._reader, thread_id)
        report.paused += outcome.is_paused
        self._notes.update(outcome.notes)
        for problem, namespace in outcome.problems.items():
            report.add(problem, str(thread_id), namespace, paused=outcome.is_paused)

    def notes(self) -> Iterator[str]:
        if not self._subject.graphs:
            yield "A saver does not know its graph's nodes. Name the graph to have steps checked."
            return
        for note, count in self._notes.items():
            yield f"In {count:,} of the threads, {note}."

    def _is_reachable(self, at: Address) -> bool:
        """Say whether today's code may load a namespace, and not just a subgraph that is gone."""
        return not is_stateful(at.namespace) or self._graphs.has_path(at.namespace)

    def _check_namespace(self, at: Address, outcome: _Outcome, *, may_wait: bool) -> list[str]:
        """Load one namespace. Returns those of the subgraphs that it would resume."""
        try:
            return self._load(at, outcome, may_wait)
        except UnavailableError:
            raise
        except Exception as error:
            if not isinstance(error, SealpointError):
                self._loader.try_saver()  # A lost connection is no finding about a thread.
            if isinstance(error, SealpointError) and is_erased(error) and not at.namespace:
                outcome.is_erased = True
            elif not outcome.is_erased:
                outcome.add([failures.problem_of(error)], at)
            return []

    def _load(self, at: Address, outcome: _Outcome, may_wait: bool) -> list[str]:
        if (row := self._loader.newest(at)) is None:
            # Otherwise it was deleted since it was listed.
            if at.checkpoint_id and self._has_own_wrapper:
                outcome.add([_NOT_FOUND], at)
            return []
        waiting = steps.steps_of(row) if may_wait else []
        is_waiting = bool(waiting) or (may_wait and steps.is_interrupted(row))
        if not at.namespace:
            outcome.is_paused = is_waiting
        elif outcome.is_paused is False:  # A run that has ended resumes no subgraph.
            waiting, is_waiting = [], False
        if (graph := self._graphs.owner(at.namespace, row.checkpoint, waiting)) is None:
            if is_waiting and not outcome.problems:
                outcome.notes.add(_UNKNOWN_SUBGRAPH if at.namespace else _UNKNOWN_GRAPH)
            return []
        lost = list(steps.lost_steps(waiting, graph, path_of(at.namespace)))
        outcome.add(lost, at)
        state = self._loader.restore(graph, row)
        if not at.namespace and state.next:  # Of an old checkpoint, only the graph can tell.
            outcome.is_paused = True
        if waiting and steps.has_lost_entrypoint(row, graph, state):
            outcome.add([steps.lost_entrypoint(self._node_at(at))], at)
        if not lost and (unseen := steps.unseen_channels(row, graph)):
            if is_waiting and (node := steps.breakpoint_of(state, graph)):
                path = path_of(at.namespace)
                outcome.add((steps.stuck_at(node, channel, path) for channel in unseen), at)
            else:
                outcome.notes.add(_WOULD_STICK)
        if not state.tasks and (not at.namespace or is_stateful(at.namespace)):
            outcome.add(failures.problems_at_next_run(graph, state.values), at)
        subgraphs = (task.state for task in state.tasks if isinstance(task.state, dict))
        namespaces = [Address.of(config).namespace for config in subgraphs]
        # A subgraph that keeps its state stores it without the task ids.
        return namespaces + sorted({"|".join(path_of(each)) for each in namespaces})

    def _node_at(self, at: Address) -> str | None:
        """Return the node that stored writes at a checkpoint, if they say which."""
        for row in self._reader.database.writes(at.thread_id):
            with suppress(SealpointError):
                if row.at != at:
                    continue
                record = self._reader.open(row, accept_unsealed=self._reads_unsealed).record
                path = record.header.path if record else str(row.task_path)
                if (name := Upcoming([], []).name_at(path)) != UNNAMED:
                    return name
        return None

    def _has_plain_rows(self, thread_id: str) -> bool:
        """Say whether a thread has plain rows that a load of its newest state lets pass.

        Unless plain rows are accepted, no worker goes on from one. So any are from before the
        keys, and the thread's first checkpoint is among them.
        """
        seal, database = self._subject.seal, self._reader.database
        if seal is None:
            return False
        first = islice(database.checkpoints(thread_id), 1)
        rows = database.rows(thread_id) if seal.reads_unsealed else first
        return not all(claims_seal(database, row) for row in rows)
