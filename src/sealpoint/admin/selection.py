"""Chooses the threads that a command works on: `--thread`, `--tenant` and `--where`."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sealpoint.admin.reports import Progress
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.tenants import may_belong_to, tenant_of_thread
from sealpoint.admin.thread.witness import WitnessSnapshot
from sealpoint.backends.database import Database, Row
from sealpoint.errors import ConfigError, TamperError
from sealpoint.keys.provider import tenant_finder
from sealpoint.text import printable


@dataclass(frozen=True)
class Selection:
    """A thread is chosen if it meets every condition that is given."""

    threads: Sequence[str] = ()
    tenant: str | None = None
    where: Mapping[str, str] = field(default_factory=dict)
    """One of its checkpoints has all this metadata. Numbers and `true` are spelled as in JSON."""

    @classmethod
    def of(
        cls, thread: object, tenant: str | None, where: Mapping[str, object] | None
    ) -> "Selection":
        """Return the selection for a command's arguments. `thread` is an id or several.

        A number or a UUID is taken as its text, as savers do.
        """
        threads = thread if isinstance(thread, list | tuple | set | frozenset) else [thread]
        if thread is not None and not threads:  # It must not widen to the whole store.
            raise ConfigError("thread is an empty list", "To take every thread, leave it out.")
        wanted = {key: _spelled(value) or str(value) for key, value in (where or {}).items()}
        return cls([] if thread is None else list(map(str, threads)), tenant, wanted)

    @property
    def is_everything(self) -> bool:
        return not self.threads and self.tenant is None and not self.where

    def chosen(
        self,
        reader: RowReader,
        witness: WitnessSnapshot | None = None,
        *,
        accept_unsealed: bool = False,
        in_doubt: bool = False,
    ) -> list[str]:
        """Return the threads' ids, and refuse a selection that finds none. It needs a transaction.

        With a `witness`, they include threads that it knows and the store no longer has.
        `in_doubt`, for a command that only reports, adds the threads that are too damaged to tell.
        """
        if self.tenant is not None and not (reader.keys and tenant_finder(reader.keys)):
            raise ConfigError(
                "--tenant needs the application's TenantKeys",
                "Name a graph that has them, or beside a file or URL add --keys app:keys.",
            )
        stored, gone = self._candidates(reader.database, witness)
        chosen = [
            one
            for one in stored
            if self.includes(reader, one, accept_unsealed=accept_unsealed)
            or (in_doubt and self._may_include(reader, one, witness))
        ]
        # One that is gone has no metadata, so only its id or its tenant can choose it.
        if self.threads or not self.where:
            chosen += (one for one in gone if self.tenant is None or self._is_tenants(one, witness))
        if not chosen and not self.is_everything:
            raise ConfigError(
                "No thread in the store meets the selection",
                "Check the spelling, and that the keys open the store.",
            )
        return chosen

    def _candidates(
        self, database: Database, witness: WitnessSnapshot | None
    ) -> tuple[list[str], list[str]]:
        """Return the threads to choose from: those in the store, and those only in the witness."""
        if not self.threads:
            stored = database.threads()
            return stored, sorted(set(witness.threads).difference(stored)) if witness else []
        stored = [one for one in dict.fromkeys(self.threads) if database.count(one)]
        gone = sorted(set(self.threads).difference(stored))
        for one in gone:
            if not (witness and witness.knows(one)):
                raise ConfigError(f"The store has no thread '{printable(one)}'")
        return stored, gone

    def _is_tenants(self, thread_id: str, witness: WitnessSnapshot | None) -> bool:
        """Return whether the witness last saw a thread under the key of the selection's tenant."""
        return witness is not None and witness.tenant(thread_id) == self.tenant

    def includes(self, reader: RowReader, thread_id: str, *, accept_unsealed: bool) -> bool:
        """Return whether a thread meets `tenant` and `where`.

        An unsealed row of a sealed thread has no say, unless such rows are accepted.
        """
        if self.tenant is None and not self.where:
            return True
        accept = accept_unsealed or not reader.is_sealed(thread_id)
        if self.tenant is not None:
            tenant = tenant_of_thread(reader, thread_id, accept_unsealed=accept)
            if tenant != self.tenant:
                return False
        found = reader.metadata(thread_id, accept_unsealed=accept)
        return not self.where or any(self._matches(metadata) for _, metadata in found)

    def check_tenants(self, tenants: Collection[str]) -> None:
        """Raise if a thread that was chosen for its tenant also has another tenant's records."""
        if self.tenant is not None and set(tenants) - {self.tenant}:
            raise TamperError("The thread also has another tenant's records")

    def _matches(self, metadata: Mapping[Any, Any]) -> bool:
        return all(
            key in metadata and _spelled(metadata[key]) == text for key, text in self.where.items()
        )

    def _may_include(
        self, reader: RowReader, thread_id: str, witness: WitnessSnapshot | None
    ) -> bool:
        """Return whether a thread may meet the conditions, though its rows do not show it."""
        if self.tenant is not None and not self.where and self._is_tenants(thread_id, witness):
            return True
        if reader.keys is None or not reader.is_sealed(thread_id):
            return False
        if any(reader.metadata(thread_id)):
            return False
        if self.tenant is None:
            return True
        tenant = tenant_of_thread(reader, thread_id, accept_unsealed=False)
        if tenant is None:
            return may_belong_to(reader, thread_id, self.tenant)
        return tenant == self.tenant


EVERYTHING = Selection()


def rows_of(
    database: Database, thread_ids: list[str], progress: Progress | None, *, are_all: bool
) -> Iterator[tuple[str, Iterable[Row]]]:
    """Yield each thread with its rows. `progress` is told how many rows are done."""
    if progress is None:
        yield from database.rows_by_thread(thread_ids)
        return
    done, total = 0, database.count() if are_all else sum(map(database.count, thread_ids))

    def counted(rows: Iterable[Row]) -> Iterator[Row]:
        nonlocal done
        for row in rows:
            yield row
            done += 1
            if not done % 200:
                progress(done, total)

    for thread_id, rows in database.rows_by_thread(thread_ids):
        yield thread_id, counted(rows)


def _spelled(value: Any) -> str | None:
    if value is None or type(value) in (bool, int, float):
        return json.dumps(value)
    return value if type(value) is str else None
