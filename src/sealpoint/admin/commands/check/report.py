"""What `check` returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from sealpoint.admin.reports import MOST_LISTED

Kind: TypeAlias = Literal[
    # Of the set-up.
    "unprotected",
    "report-mode",
    "accept-unsealed",
    "witness-in-memory",
    "key-store-in-memory",
    "witness-shares-database",
    "plain-memory",
    # Of a thread.
    "blocked-type",
    "changed-class",
    "missing-node",
    "unsealed",
    "unwitnessed",
    "unopened",
    "tampered",
    "rollback",
    "damaged",
    "load-failed",
]

# Stored names are part of a cause, and a store may have any number of them.
_MOST_CAUSES = 500
_MOST_EXAMPLES = 5


class Problem(NamedTuple):
    kind: Kind
    what: str
    fix: str


class Layer(NamedTuple):
    name: str
    is_on: bool
    stops: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class CheckFinding:
    kind: Kind
    detail: str
    """What is wrong, and what to do."""
    thread_id: str | None = None
    """None for a finding about the set-up."""
    namespace: str = ""
    paused: bool = False


@dataclass
class Cause:
    """All the threads that have one problem."""

    problem: Problem
    threads: int = 0
    paused: int = 0
    examples: list[str] = field(default_factory=list)
    """A few of their ids, those of paused threads first."""


@dataclass
class CheckReport:
    layers: list[Layer] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    """The saver, witness, key store and KMS that answered."""
    setup: list[Problem] = field(default_factory=list)
    threads: int | None = None
    """The number that were loaded. None if they were skipped."""
    paused: int = 0
    erased: int = 0
    """The number of threads of erased tenants. They are no finding."""
    notes: list[str] = field(default_factory=list)
    """What could not be checked."""
    _causes: dict[Problem, Cause] = field(default_factory=dict, repr=False)
    _listed: dict[bool, list[tuple[Cause, str, str]]] = field(
        default_factory=lambda: {True: [], False: []}, repr=False
    )

    @property
    def clean(self) -> bool:
        return not self.setup and not self._causes

    @property
    def causes(self) -> list[Cause]:
        """The threads' findings by cause. Those that hit the most paused threads come first."""
        return sorted(self._causes.values(), key=lambda cause: (-cause.paused, -cause.threads))

    @property
    def findings(self) -> list[CheckFinding]:
        """Those of the set-up, of up to 10,000 paused threads, and then of as many others."""
        findings = [CheckFinding(problem.kind, _detail(problem)) for problem in self.setup]
        details = {cause.problem: _detail(cause.problem) for cause in self.causes}
        rank = {problem: order for order, problem in enumerate(details)}
        for paused, listed in self._listed.items():
            for cause, *where in sorted(listed, key=lambda each: rank[each[0].problem]):
                kind, detail = cause.problem.kind, details[cause.problem]
                findings.append(CheckFinding(kind, detail, where[0], where[1], paused))
        return findings

    @property
    def counts(self) -> Counter[Kind]:
        """The number of findings of each kind, listed or not."""
        counts = Counter(problem.kind for problem in self.setup)
        for problem, cause in self._causes.items():
            counts[problem.kind] += cause.threads
        return counts

    def add(self, problem: Problem, thread_id: str, namespace: str, *, paused: bool) -> None:
        if problem not in self._causes and len(self._causes) >= _MOST_CAUSES:
            fix = "Mend those above, and check again."
            problem = Problem(problem.kind, "There are too many causes to list", fix)
        cause = self._causes.setdefault(problem, Cause(problem))
        cause.examples.insert(cause.paused if paused else cause.threads, thread_id)
        del cause.examples[_MOST_EXAMPLES:]
        cause.threads += 1
        cause.paused += paused
        if len(self._listed[paused]) < MOST_LISTED:
            self._listed[paused].append((cause, thread_id, namespace))


def _detail(problem: Problem) -> str:
    return f"{problem.what}. {problem.fix}".rstrip()
