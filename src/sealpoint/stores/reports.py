"""What `scan`, `verify` and the rewrites return."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sealpoint.errors import SealpointError, TamperError, UnknownKeyError, UnsealedError
from sealpoint.policy.names import TypeName
from sealpoint.stores.rows import Row

Status: TypeAlias = Literal["safe", "allowed", "blocked"]
FindingKind: TypeAlias = Literal[
    "pickle", "method-call", "damaged", "unsealed", "unopened", "tampered"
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

    @property
    def clean(self) -> bool:
        return not self.counts

    def add(self, kind: FindingKind, detail: str, row: Row, channel: str | None = None) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= MOST_LISTED:
            checkpoint_id = getattr(row, "checkpoint_id", None)
            channel = getattr(row, "channel", channel)
            self.findings.append(
                Finding(
                    kind,
                    detail,
                    row.table,
                    str(row.thread_id),
                    str(row.namespace),
                    None if checkpoint_id is None else str(checkpoint_id),
                    None if channel is None else str(channel),
                )
            )

    def add_error(self, error: SealpointError, row: Row) -> None:
        if isinstance(error, UnknownKeyError):
            self.missing_keys[error.key_id] += 1
        self.add(_kind_of(error), error.problem, row, error.channel)


@dataclass
class ScanReport(Report):
    types: dict[TypeName, TypeUse] = field(default_factory=dict)

    @property
    def blocked(self) -> list[TypeUse]:
        return [use for _, use in sorted(self.types.items()) if use.status == "blocked"]

    @property
    def clean(self) -> bool:
        return not self.counts and not self.blocked


@dataclass
class VerifyReport(Report):
    """Clean only if every row is sealed, authentic and in its place."""


@dataclass
class RewriteReport(Report):
    """`rows` counts the rows rewritten, and `findings` says why a thread was left as it was."""

    threads: int = 0
    skipped_threads: int = 0
    already_unsealed: int = 0
    old_bytes_erased: bool = True
    has_node_cache: bool = False

    @property
    def clean(self) -> bool:
        return not self.counts and not self.skipped_threads and self.old_bytes_erased


class Unopened(SealpointError):
    """The key for a record was not given."""


def _kind_of(error: SealpointError) -> FindingKind:
    if isinstance(error, UnknownKeyError | Unopened):
        return "unopened"
    if isinstance(error, UnsealedError):
        return "unsealed"
    return "tampered" if isinstance(error, TamperError) else "damaged"
