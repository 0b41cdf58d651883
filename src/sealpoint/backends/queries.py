"""The queries that a saver's API lacks, for databases that speak SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sealpoint.backends.base import Backend, reads_as_its_class_does
from sealpoint.seal.rows import Address
from sealpoint.steps import Effect

Query = tuple[str, dict[str, object]]


@dataclass(frozen=True)
class Dialect:
    writes: str
    payload: str
    """The table of writes, and its column of bytes."""
    mark: str
    """How a named argument is spelt."""
    metadata_value: str
    """The value in a checkpoint's metadata that the argument `key` names."""

    def addresses(self, thread_id: object, before: str | None, limit: int | None) -> Query:
        """For `Backend.addresses`."""
        given = {"thread_id =": thread_id, "checkpoint_id <": before}
        values = {
            f"a{n}": str(value) for n, value in enumerate(given.values()) if value is not None
        }
        tests = [
            f"{test} {self.mark.format(f'a{n}')}"
            for n, test in enumerate(given)
            if f"a{n}" in values
        ]
        sql = f"""
            SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints
            WHERE {" AND ".join(tests) or "true"} ORDER BY checkpoint_id DESC"""
        return sql if limit is None else f"{sql} LIMIT {limit:d}", dict(values)

    def lacking(self, key: str, limit: int) -> Query:
        """For `Backend.lacking`."""
        sql = f"""
            SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints
            WHERE {self.metadata_value} IS NULL ORDER BY checkpoint_id LIMIT {limit:d}"""
        return sql, {"key": key}

    def existing(self, at: Address, ids: Sequence[str]) -> Query:
        """For `Backend.existing`."""
        arguments = {"thread": str(at.thread_id), "ns": at.namespace}
        arguments |= {f"c{n}": each for n, each in enumerate(ids)}
        thread, namespace, *marks = map(self.mark.format, arguments)
        sql = f"""
            SELECT checkpoint_id FROM checkpoints WHERE thread_id = {thread}
                AND checkpoint_ns = {namespace} AND checkpoint_id IN ({", ".join(marks)})"""
        return sql, {**arguments}

    def ancestor_writes(self, parent: Address, since: str, channels: Sequence[str]) -> Query:
        """For `Backend.ancestor_writes`."""
        names = {f"c{n}": name for n, name in enumerate(channels)}
        arguments = dict(zip(("thread", "ns", "parent"), parent.as_text, strict=True))
        arguments["since"] = since
        thread, namespace, start, end = map(self.mark.format, arguments)

        def here(table: str) -> str:
            return f"{table}.thread_id = {thread} AND {table}.checkpoint_ns = {namespace}"

        # UNION drops a row that it has had already, so links that run in a circle come to an end.
        sql = f"""
            WITH RECURSIVE line(id) AS (
                SELECT CAST({start} AS TEXT)
                UNION
                SELECT (SELECT c.parent_checkpoint_id FROM checkpoints c
                        WHERE {here("c")} AND c.checkpoint_id = line.id)
                FROM line WHERE line.id <> {end}
            )
            SELECT w.checkpoint_id, w.task_id, w.channel, w.type, w.{self.payload},
                (SELECT count(*) FROM {self.writes} s WHERE {here("s")}
                    AND s.checkpoint_id = w.checkpoint_id AND s.task_id = w.task_id)
            FROM {self.writes} w
            WHERE {here("w")} AND w.checkpoint_id IN (SELECT id FROM line)
                AND w.channel IN ({", ".join(map(self.mark.format, names))})
            UNION ALL
            SELECT c.checkpoint_id, NULL, NULL, NULL, NULL, 0 FROM checkpoints c
            WHERE {here("c")} AND c.checkpoint_id = {end} AND {end} IN (SELECT id FROM line)"""
        return sql, {**arguments, **names}


class QueryingBackend(Backend):
    """Makes those queries on the saver's own connection."""

    dialect: Dialect

    def running(self, saver: Any, query: Query) -> Effect | None:
        raise NotImplementedError

    def addresses(
        self, saver: Any, thread_id: Any, before: str | None, limit: int | None
    ) -> Effect | None:
        return self._query(saver, self.dialect.addresses(thread_id, before, limit))

    def existing(self, saver: Any, at: Address, ids: Sequence[str]) -> Effect | None:
        return self._query(saver, self.dialect.existing(at, ids))

    def ancestor_writes(
        self, saver: Any, parent: Address, since: str, channels: Sequence[str]
    ) -> Effect | None:
        return self._query(saver, self.dialect.ancestor_writes(parent, since, channels))

    def lacking(self, saver: Any, key: str, limit: int) -> Effect | None:
        return self._query(saver, self.dialect.lacking(key, limit))

    def _query(self, saver: Any, query: Query) -> Effect | None:
        return self.running(saver, query) if reads_as_its_class_does(saver, self) else None
