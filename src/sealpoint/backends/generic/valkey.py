"""`ValkeySaver` takes an evicted checkpoint for a thread that does not exist.

Earlier releases take a damaged row or a lost connection for one too. A graph would then start the
thread afresh. So whatever the saver does not find is looked for by its key.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint.backends.generic.asking import Ask, as_text, key_pattern
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps, arun, run


class UnreadableRow(ValueError):
    """A key exists, and the saver makes no checkpoint of it."""


@contextmanager
def _wrong_type_as_damage() -> Iterator[None]:
    """Tell a key that holds another type from an outage. The client has no class for its error."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "ResponseError" and "WRONGTYPE" in str(error):
            raise UnreadableRow from None
        raise


class SyncReads:
    __slots__ = ()

    def get_tuple(self: Any, config: RunnableConfig) -> CheckpointTuple | None:
        return run(_found(self, super().get_tuple, config))  # type: ignore[misc]

    def list(self: Any, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        with _wrong_type_as_damage():
            expected, listed = run(_expected(self, config, **query)), []
            for row in super().list(config, **query):  # type: ignore[misc]
                listed.append(Address.of(row.config))
                yield row
        run(_check_listed(self, self.get_tuple, expected, listed, query.get("limit")))


class AsyncReads:
    __slots__ = ()

    async def aget_tuple(self: Any, config: RunnableConfig) -> CheckpointTuple | None:
        return await arun(_found(self, super().aget_tuple, config))  # type: ignore[misc]

    async def alist(
        self: Any, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        with _wrong_type_as_damage():
            expected, listed = await arun(_expected(self, config, **query)), []
            async for row in super().alist(config, **query):  # type: ignore[misc]
                listed.append(Address.of(row.config))
                yield row
        await arun(_check_listed(self, self.aget_tuple, expected, listed, query.get("limit")))


def _key(saver: Any, at: Address) -> Any:
    if at.checkpoint_id:
        return saver._make_checkpoint_key(*at.as_text)
    return saver._make_thread_key(*at.as_text[:2])


def _found(saver: Any, get: Any, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
    for _ in range(2):  # The key may have come, or expired, between the two questions.
        with _wrong_type_as_damage():
            row: CheckpointTuple | None = yield Ask(get, config)
        if row is not None or not (yield Ask(saver.client.exists, _key(saver, Address.of(config)))):
            return row
    raise UnreadableRow


def _expected(
    saver: Any, config: Any, filter: Any = None, before: Any = None, **_: Any
) -> Steps[list[Address]]:
    """Return what a listing has to come across, in its order. Under a filter, nothing."""
    if (config or {}).get("configurable", {}).get("thread_id") is None:
        return []
    line = Address(*Address.of(config).at(None).as_text)
    ids = list(map(as_text, (yield Ask(saver.client.lrange, _key(saver, line), 0, -1))))
    last = (before or {}).get("configurable", {}).get("checkpoint_id")
    return [] if filter else list(map(line.at, ids[ids.index(last) + 1 :] if last in ids else ids))


def _check_listed(
    saver: Any, get: Any, expected: list[Address], listed: list[Address], limit: int | None
) -> Steps[None]:
    if limit and len(listed) >= limit:
        expected = expected[: expected.index(listed[-1]) if listed[-1] in expected else 0]
    missing = set(expected).difference(listed)
    if missing and (yield Ask(saver.client.exists, *(_key(saver, at) for at in missing))):
        for at in missing:
            yield Ask(get, at.config)


def addresses(saver: Any, thread_id: str | None) -> Steps[list[Address]]:
    """Find checkpoints by their keys, since its `list` needs a thread and a namespace.

    A namespace's own key gives an address without an id.
    """
    found, start = [], "" if thread_id is None else f"{thread_id}}}:"
    for kind in ("checkpoint:{", "thread:{"):
        for key in (yield Ask(saver.client.scan_iter, key_pattern(kind + start), count=1000)):
            line, checkpoint_id = as_text(key).removeprefix(kind), None
            if kind != "thread:{":
                line, _, checkpoint_id = line.rpartition(":")
            thread, _, namespace = line.rpartition("}:")
            found.append(Address(thread, namespace, checkpoint_id))
    return found
