"""What `scan`, `verify` and the rewrites return."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sealpoint.backends.database import TABLE_NAMES, Row, Unreached
from sealpoint.backends.items import UnverifiedItem
from sealpoint.codec.survey import Status
from sealpoint.errors import (
    RollbackError,
    SealpointError,
    TamperError,
    UnknownKeyError,
    UnsealedError,
    is_erased,
)
from sealpoint.policy.names import TypeName

Progress: TypeAlias = Callable[[int, int], None]
"""Called with how much is done, and how much there is."""
FindingKind: TypeAlias = Literal[
    "pickle",
    "method-call",
    "damaged",
    "unsealed",
    "unopened",
    "tampered",
    "rollback",
    "no-tenant",
    "unreached",
    "exists",
]

# A store in which every row is at fault must not fill memory. Each one is still counted.
MOST_LISTED = 10_000


@dataclass(frozen=True, slots=True)
class Finding:
    """One row, and what is wrong with it."""

    kind: FindingKind
    detail: str
    table: str
    thread_id: str
    namespace: str
    checkpoint_id: str | None
    channel: str | None


@dataclass(frozen=True, slots=True)
class ItemFinding(Finding):
    """A row of a long-term store, which is in no thread. Its namespace is joined by dots."""

    item: str


@dataclass
class TypeUse:
    name: TypeName
    status: Status
    suspicious: bool
    """No encoder writes this name, so it is unlikely to be the application's class."""
    count: int = 0
    threads: set[str] = field(default_factory=set)


@dataclass
class Report:
    rows: int = 0
    findings: list[Finding] = field(default_factory=list)
    """The first 10,000 of each kind."""
    counts: Counter[FindingKind] = field(default_factory=Counter)
    keys: Counter[str] = field(default_factory=Counter)
    """The number of authentic records under each key id."""
    missing_keys: Counter[str] = field(default_factory=Counter)
    """The number of records that name each key id which is not in the keyring."""
    erased: int = 0
    """The number of records whose tenant's keys were erased. They are no finding."""
    items: int | None = None
    """What `rows` counts, in a long-term store. None if there was none."""
    notes: list[str] = field(default_factory=list)
    """What the database holds that was left alone."""

    @property
    def clean(self) -> bool:
        return not self.counts

    def add(
        self,
        kind: FindingKind,
        detail: str,
        row: Row,
        channel: str | None = None,
        checkpoint_id: str | None = None,
    ) -> None:
        """Add a finding about a row. Its own channel and checkpoint win over those given."""
        checkpoint_id = getattr(row, "checkpoint_id", checkpoint_id)
        channel = getattr(row, "channel", channel)
        where = str(row.thread_id), str(row.namespace), _text(checkpoint_id), _text(channel)
        self.add_finding(Finding(kind, detail, TABLE_NAMES[type(row)], *where))

    def add_finding(self, finding: Finding) -> None:
        self.counts[finding.kind] += 1
        if self.counts[finding.kind] <= MOST_LISTED:
            self.findings.append(finding)

    def add_error(self, error: SealpointError, row: Row | UnverifiedItem) -> None:
        if is_erased(error):
            self.erased += 1
            return
        if isinstance(error, UnknownKeyError):
            self.missing_keys[error.key_id] += 1
        if isinstance(row, UnverifiedItem):
            where = "store", "", ".".join(row.namespace), None, None, row.key
            self.add_finding(ItemFinding(_kind_of(error), error.problem, *where))
        else:
            self.add(_kind_of(error), error.problem, row, error.channel, error.checkpoint_id)

    def add_thread_error(
        self, error: SealpointError, thread_id: object, namespace: str = ""
    ) -> None:
        """Add a finding about a fault that is in no one row."""
        where = str(thread_id), namespace, error.checkpoint_id, error.channel
        self.add_finding(Finding(_kind_of(error), error.problem, "", *where))

    def absorb(self, part: "Report") -> None:
        """Take in another report's findings and keys, but not its count of rows."""
        self.findings += [one for one in part.findings if self.counts[one.kind] < MOST_LISTED]
        self.counts.update(part.counts)
        self.keys.update(part.keys)
        self.missing_keys.update(part.missing_keys)
        self.erased += part.erased


@dataclass
class ScanReport(Report):
    types: dict[TypeName, TypeUse] = field(default_factory=dict)
    has_node_cache: bool = False
    """The database also holds a node cache, which was not read."""

    @property
    def blocked(self) -> list[TypeUse]:
        return [use for _, use in sorted(self.types.items()) if use.status == "blocked"]

    @property
    def clean(self) -> bool:
        return not self.counts and not self.blocked


@dataclass
class VerifyReport(Report):
    """Clean only if every row is sealed, authentic and at its own location."""

    witnessed_threads: int = 0
    """The number of threads that were checked against a witness."""


@dataclass
class RewriteReport(Report):
    """`rows` counts the rows rewritten, and `findings` says why a thread was left as it was."""

    threads: int = 0
    skipped_threads: int = 0
    already_unsealed: int = 0
    old_bytes_erased: bool = True
    has_node_cache: bool = False
    left_to_do: str = ""
    rewrapped_keys: int = 0
    threads_without_tenant: int = 0

    @property
    def clean(self) -> bool:
        return not self.counts and not self.skipped_threads and self.old_bytes_erased


class Unopened(SealpointError):
    """The key for a record was not given."""


class NoTenant(SealpointError):
    """It cannot be told which tenant's key a thread needs."""


class ThreadExists(SealpointError):
    """`copy` would overwrite a thread."""


_KINDS: list[tuple[type[SealpointError], FindingKind]] = [
    (UnknownKeyError, "unopened"),
    (Unopened, "unopened"),
    (UnsealedError, "unsealed"),
    (RollbackError, "rollback"),
    (TamperError, "tampered"),
    (NoTenant, "no-tenant"),
    (Unreached, "unreached"),
    (ThreadExists, "exists"),
]


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _kind_of(error: SealpointError) -> FindingKind:
    return next((kind for cls, kind in _KINDS if isinstance(error, cls)), "damaged")
