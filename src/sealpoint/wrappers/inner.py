"""Calling the application's saver, and making sense of the ways in which that fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from sealpoint.backends.base import Backend
from sealpoint.backends.generic.saver import GENERIC
from sealpoint.backends.known import backend_around, backend_of
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError, TamperError
from sealpoint.seal.rows import Address
from sealpoint.signatures import signature_of
from sealpoint.steps import Call, Steps, run
from sealpoint.wrappers import evidence
from sealpoint.wrappers.takeover import Takeover, holdings_of

_FAILED = "sealpoint-failed"
_failures: ContextVar[list[SealpointError]] = ContextVar("sealpoint_failures")


class _WatchedSerde:
    """Lets a saver read on past a failure, and keeps it from swallowing one.

    So one error can list every blocked type, and a bad row does not end a listing.
    """

    def __init__(self, serde: Any, inner: "Inner") -> None:
        self._serde, self._inner = serde, inner
        self.dumps_typed = serde.dumps_typed

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        self._inner.has_read_through_us = True
        try:
            return self._serde.loads_typed(data)
        except SealpointError as error:
            failures = _failures.get(None)
            if failures is None:
                raise
            failures.append(error)
            # It has what savers look for in a checkpoint, and never leaves the wrapper.
            return {"channel_versions": {}, "channel_values": {}, _FAILED: error}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._serde, name)


def errors_in(row: CheckpointTuple) -> list[SealpointError]:
    """The failures that stand in a row in place of values, each with its channel."""
    values = row.checkpoint.get("channel_values") if isinstance(row.checkpoint, dict) else None
    parts: list[tuple[Any, Any]] = [(None, row.checkpoint), (None, row.metadata)]
    parts += values.items() if isinstance(values, dict) else ()
    parts += ((channel, value) for _, channel, value in row.pending_writes or ())
    return [
        part[_FAILED].locate(channel=channel)
        for channel, part in parts
        if type(part) is dict and isinstance(part.get(_FAILED), SealpointError)
    ]


class Inner:
    """The application's saver, under a stand-in for each of its serializers."""

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        stand_in: Callable[[Backend, Any], Any],
        rewire: Callable[[Any], Any] | None = None,
    ) -> None:
        """Without `rewire`, it is under a seal, which takes the place of any wrapper inside it."""
        self.original, self._is_sealed = saver, rewire is None
        held = holdings_of(saver, through_wrappers=self._is_sealed)
        self.leaves, self.savers = held.leaves, held.stores
        self.backend = backend_around(saver, self.leaves)
        for each in (saver, *self.leaves):
            backend_of(each).check_protectable(each)
        self._takeover = Takeover(
            saver, lambda serde: _WatchedSerde(stand_in(self.backend, serde), self), rewire
        )
        self.view: Any = self._takeover.view
        self._unproven = [leaf for leaf in self.leaves if backend_of(leaf) is GENERIC]
        self.has_read_through_us, self._may_have_kept = not self._unproven, False
        methods = (type(saver).put_writes, type(saver).aput_writes)
        self._takes_path = all("task_path" in signature_of(m).parameters for m in methods)
        if all(type(leaf).aput is BaseCheckpointSaver.aput for leaf in self._unproven):
            try:  # With no event loop to wait for, a refusal need not wait for the first call.
                run(self.checked(None))
            except ConfigError:
                raise
            except NotImplementedError:
                raise evidence.unguarded(self._unproven[0], is_sealed=self._is_sealed) from None
            except Exception:
                pass

    def checked(self, config: RunnableConfig | None) -> Steps[None]:
        """Before each call: raise unless the saver will go through the stand-ins."""
        self._takeover.check()
        for leaf in list(self._unproven):
            probe = empty_checkpoint()
            probe["channel_values"] = {"v": [0]}
            probe["channel_versions"] = {"v": leaf.get_next_version(None, None)}
            where = routed(config, Address(evidence.PROBE, "", None))
            arguments = where, probe, {"source": "input", "step": -1}, probe["channel_versions"]
            if not (yield from evidence.uses_serializer(leaf, _put(arguments))):
                with suppress(Exception):
                    yield Call(leaf, "delete_thread", evidence.PROBE)
                raise evidence.unguarded(leaf, is_sealed=self._is_sealed)
            self._unproven = [other for other in self._unproven if other is not leaf]

    def check_read_through_us(self) -> None:
        """Call once the saver has returned something that only a serializer could have made."""
        if not (self.has_read_through_us or self._may_have_kept):
            raise evidence.unguarded(self.original, is_sealed=self._is_sealed)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Call:
        if method == "put" and len(self.savers) > 1:
            self._may_have_kept = True  # A caching wrapper answers with what it was handed.
        return Call(self.view, method, *args, **kwargs)

    def put_writes(self, config: RunnableConfig, writes: Any, task_id: str, path: str) -> Call:
        return self.call("put_writes", config, writes, task_id, *[path] * self._takes_path)

    def addresses(
        self, thread_id: Any, before: str | None, limit: int | None
    ) -> Steps[list[Address] | None]:
        """The newest checkpoints of one thread or of all; None if the backend cannot say."""
        query = self.backend.addresses(self.view, thread_id, before, limit)
        found = (yield query) if query else None
        return None if found is None else [Address(*row) for row in found]

    @contextmanager
    def reading(self) -> Iterator[list[SealpointError]]:
        """Gathers the failures of a read. The saver's own failure to parse a row is one."""
        failures: list[SealpointError] = []
        token = _failures.set(failures)
        try:
            yield failures
        except SealpointError as error:
            failures.append(error)
        except Exception as error:
            if not failures:
                if not self.backend.is_damage(error):
                    raise
                problem = f"A stored row is damaged: reading it raised {type(error).__name__}"
                failures.append((TamperError if self._is_sealed else CorruptDataError)(problem))
        finally:
            _failures.reset(token)


def _put(arguments: tuple[Any, ...]) -> Callable[[Any], Call]:
    return lambda view: Call(view, "put", *arguments)


class _Unlisted(dict[str, Any]):
    """A dict with further keys that can be looked up, and are not among its items."""

    __slots__ = ("unlisted",)
    unlisted: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        return self.unlisted[key]

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or key in self.unlisted

    def get(self, key: str, default: Any = None) -> Any:
        return dict.get(self, key, self.unlisted.get(key, default))


def routed(config: RunnableConfig | None, at: Address) -> RunnableConfig:
    """A config for an address, in which a saver can still look up what its caller passed.

    Savers copy a config's items into readable metadata, so those are the identifiers alone.
    """
    given: Any = config or {}
    configurable = _Unlisted(thread_id=at.thread_id, checkpoint_ns=at.namespace)
    configurable.unlisted = given.get("configurable") or {}
    if at.checkpoint_id:
        configurable["checkpoint_id"] = at.checkpoint_id
    elif "checkpoint_id" in configurable.unlisted:
        configurable.unlisted = {
            k: v for k, v in configurable.unlisted.items() if k != "checkpoint_id"
        }
    metadata = _Unlisted()
    metadata.unlisted = given.get("metadata") or {}
    result: Any = {**given, "configurable": configurable, "metadata": metadata}
    return cast("RunnableConfig", result)


def named_in(config: RunnableConfig | None) -> tuple[Any, Any]:
    """The thread and the checkpoint that a config names, if it does."""
    configurable = (config or {}).get("configurable", {})
    return configurable.get("thread_id"), configurable.get("checkpoint_id")


def check_shape(checkpoint: Any, metadata: Any) -> None:
    tables = ("channel_values", "channel_versions", "versions_seen")
    if not (
        isinstance(checkpoint, dict)
        and isinstance(metadata, dict)
        and {"v", "id", "ts"} <= checkpoint.keys()
        and all(isinstance(checkpoint.get(table), dict) for table in tables)
    ):
        raise CorruptDataError("A stored record is not a checkpoint")
