"""The query behind `Backend.ancestor_writes`, for databases that speak SQL."""

from collections.abc import Sequence

from sealpoint.seal.stored import Address


def lineage_arguments(parent: Address, since: str, channels: Sequence[str]) -> dict[str, object]:
    named = dict(zip(("thread", "ns", "parent"), parent.as_text, strict=True))
    return {**named, "since": since, **{f"c{n}": name for n, name in enumerate(channels)}}


def lineage_query(writes: str, payload: str, mark: str, channels: int) -> str:
    """`writes` and `payload` are a table and its column. `mark` spells a named argument."""
    thread, namespace, parent, since = map(mark.format, ("thread", "ns", "parent", "since"))
    wanted = ", ".join(mark.format(f"c{n}") for n in range(channels))

    def here(table: str) -> str:
        return f"{table}.thread_id = {thread} AND {table}.checkpoint_ns = {namespace}"

    # UNION drops a row that it has had already, so links that run in a circle come to an end.
    return f"""
        WITH RECURSIVE line(id) AS (
            SELECT CAST({parent} AS TEXT)
            UNION
            SELECT (SELECT c.parent_checkpoint_id FROM checkpoints c
                    WHERE {here("c")} AND c.checkpoint_id = line.id)
            FROM line WHERE line.id <> {since}
        )
        SELECT w.checkpoint_id, w.task_id, w.channel, w.type, w.{payload},
            (SELECT count(*) FROM {writes} s WHERE {here("s")}
                AND s.checkpoint_id = w.checkpoint_id AND s.task_id = w.task_id)
        FROM {writes} w
        WHERE {here("w")} AND w.checkpoint_id IN (SELECT id FROM line) AND w.channel IN ({wanted})
        UNION ALL
        SELECT c.checkpoint_id, NULL, NULL, NULL, NULL, 0 FROM checkpoints c
        WHERE {here("c")} AND c.checkpoint_id = {since} AND {since} IN (SELECT id FROM line)
    """
