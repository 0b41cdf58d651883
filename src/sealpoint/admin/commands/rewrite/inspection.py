"""Checks unsealed rows before they are sealed, since a seal makes whatever they hold authentic."""

from collections import defaultdict
from typing import Any

from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.reports import Progress, ScanReport
from sealpoint.admin.selection import Selection
from sealpoint.admin.thread.reading import Opened, RowReader
from sealpoint.backends.database import Row
from sealpoint.codec.settings import Settings
from sealpoint.errors import SealpointError
from sealpoint.policy.names import spell
from sealpoint.seal.record import digest

_DIGEST_SIZE = 32


class NotSealed(SealpointError):
    """`seal` has found something that it should not make authentic."""

    def __init__(self, problem: str, fix: str = "", report: ScanReport | None = None) -> None:
        super().__init__(problem, fix)
        self.report = report or ScanReport()


class _RememberingScanner(Scanner):
    def __init__(self, reader: RowReader, settings: Settings) -> None:
        super().__init__(reader, settings)
        self.digests: dict[str, bytearray] = defaultdict(bytearray)
        """By thread, those of the unsealed rows that it has inspected, end to end."""

    def inspect(self, row: Row, opened: Opened) -> Any:
        if opened.record is None:
            self.digests[row.thread_id] += _digest_of(opened)
        return super().inspect(row, opened)


class Inspector:
    """Refuses unsealed rows that are damaged or look planted. With `force` it refuses none."""

    def __init__(self, reader: RowReader, *, force: bool) -> None:
        self._reader, self._force = reader, force
        self._settings = Settings(limits=reader.limits)
        self._scanner = Scanner(reader, self._settings)
        self._digests: dict[str, bytearray] = {}
        self._passed: set[bytes] = set()

    def inspect_store(self, selection: Selection, progress: Progress | None) -> set[str]:
        """Raise unless all rows may be sealed. Return the metadata keys that are searchable."""
        scanner = _RememberingScanner(self._reader, self._settings)
        scanner.scan(selection, progress, accept_unsealed=True)
        self._reader.check_has_cipher()
        if not self._force:
            _raise_if_unfit(scanner, "Nothing was sealed: the store")
            self._digests = scanner.digests
        return scanner.cleartext_keys

    def begin_thread(self, thread_id: str) -> None:
        self._scanner.report, self._scanner.has_suspicious_name = ScanReport(), False
        digests = bytes(self._digests.get(thread_id, b""))
        starts = range(0, len(digests), _DIGEST_SIZE)
        self._passed = {digests[start : start + _DIGEST_SIZE] for start in starts}

    def check(self, row: Row, opened: Opened) -> None:
        """Raise unless a row may be sealed. One that `inspect_store` saw unchanged has passed."""
        if self._force or (self._passed and _digest_of(opened) in self._passed):
            return
        self._scanner.inspect(row, opened)
        _raise_if_unfit(self._scanner, "The thread")


def _digest_of(opened: Opened) -> bytes:
    (tag, data), (metadata_tag, metadata) = opened.body, opened.metadata
    shape = repr((opened.stored is None, tag, len(data), metadata_tag))
    return digest(shape.encode(), data, metadata if type(metadata) is bytes else b"")


def _raise_if_unfit(scanner: Scanner, subject: str) -> None:
    if not (scanner.report.counts or scanner.has_suspicious_name):
        return
    doubts = [f"{n:,} {kind} rows" for kind, n in scanner.report.counts.items()]
    if planted := [spell(use.name) for use in scanner.report.blocked if use.suspicious]:
        doubts.append(f"names that no encoder writes ({', '.join(planted[:5])})")
    raise NotSealed(
        f"{subject} holds {' and '.join(doubts)}",
        "Sealing would make them authentic. Look at them with `sealpoint show`, then delete their "
        "threads, or pass --force if they are yours.",
        scanner.report,
    )
