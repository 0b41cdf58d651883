"""Calling the application's saver through a view, and gathering the failures of a read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from sealpoint.backends.base import PARSING_ERRORS, Backend
from sealpoint.backends.known import backend_around, backend_of
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError, TamperError
from sealpoint.seal.rows import Address
from sealpoint.signatures import signature_of
from sealpoint.steps import Call, Effect, Steps, run
from sealpoint.wrappers import evidence
from sealpoint.wrappers.arguments import is_checkpoint
from sealpoint.wrappers.configs import further_keys, routed
from sealpoint.wrappers.takeover import Takeover, holdings_of

if TYPE_CHECKING:
    from sealpoint.wrappers.sealed.write_guard import WriteGuard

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
        except PARSING_ERRORS as error:
            raise self._inner.damaged_row(error) from None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._serde, name)


def errors_in(row: CheckpointTuple) -> list[SealpointError]:
    """Return the failures that stand in a row in place of values, each with its channel."""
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
        guard: "WriteGuard | None" = None,
    ) -> None:
        """Without `rewire`, it is under a seal, which takes the place of any wrapper inside it."""
        self.original, self._is_sealed, self._guard = saver, rewire is None, guard
        holdings = holdings_of(saver, through_wrappers=self._is_sealed)
        self.leaves, self.savers = holdings.leaves, holdings.stores
        self.backend = backend_around(saver, self.leaves)
        for each in (saver, *self.leaves):
            backend_of(each).check_protectable(each)
        self._takeover = Takeover(
            saver,
            lambda serde: _WatchedSerde(stand_in(self.backend, serde), self),
            rewire,
            guard.overrides if guard else None,
        )
        self.view: Any = self._takeover.view
        self.leaf_views = [self._takeover.translated(leaf, 0) for leaf in self.leaves]
        if guard:
            guard.leaves = self.leaf_views
        self._unproven = [leaf for leaf in self.leaves if backend_of(leaf).is_generic]
        self.has_read_through_us, self._may_have_kept = not self._unproven, False
        methods = (type(saver).put_writes, type(saver).aput_writes)
        self._takes_path = all("task_path" in signature_of(m).parameters for m in methods)
        if all(type(leaf).aput is BaseCheckpointSaver.aput for leaf in self._unproven):
            self._check_at_once()

    def _check_at_once(self) -> None:
        """With no event loop to wait for, a refusal need not wait for the first call."""
        try:
            run(self.checked({}))
        except ConfigError:
            raise
        except NotImplementedError:
            raise evidence.unguarded(self._unproven[0], is_sealed=self._is_sealed) from None
        except Exception:
            pass

    def checked(self, config: RunnableConfig | None) -> Steps[None]:
        """Raise unless the saver will go through the stand-ins. Do so before each call."""
        self._takeover.check()
        for leaf in list(self._unproven):
            if not (yield from _uses_serializer(leaf, config)):
                with suppress(Exception):
                    yield Call(leaf, "delete_thread", evidence.PROBE)
                raise evidence.unguarded(leaf, is_sealed=self._is_sealed)
            self._unproven = [other for other in self._unproven if other is not leaf]

    def check_read_through_us(self) -> None:
        """Raise if the saver has returned a value, and yet has never used our serializer."""
        if not (self.has_read_through_us or self._may_have_kept):
            raise evidence.unguarded(self.original, is_sealed=self._is_sealed)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Call:
        return Call(self.view, method, *args, **kwargs)

    def put(self, call: Call) -> Steps[Any]:
        """Make a `put`, and return the saver's config for the checkpoint."""
        if len(self.savers) > 1:
            self._may_have_kept = True  # A caching wrapper answers with what it was handed.
        if self._guard:
            self._guard.expect(*call.args)
        return (yield call)

    def put_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, path: str, extra: Mapping[str, Any]
    ) -> Steps[None]:
        yield self.call("put_writes", config, writes, task_id, *[path] * self._takes_path, **extra)

    def addresses(
        self, thread_id: Any, before: str | None, limit: int | None
    ) -> Steps[list[Address] | None]:
        """Return the newest checkpoints of one thread or of all; None if the backend cannot."""
        query = self.backend.addresses(self.view, thread_id, before, limit)
        found = (yield query) if query else None
        return None if found is None else [Address(*row) for row in found]

    def read(self, effect: Effect) -> Steps[tuple[Any, list[SealpointError]]]:
        """Make a read. Return its result, or None, and each row or value that has failed."""
        failures: list[SealpointError] = []
        token = _failures.set(failures)
        try:
            return (yield effect), failures
        except SealpointError as error:
            return None, [*failures, error]
        except Exception as error:
            if failures:  # It has stumbled over what stands in for a failed value.
                return None, failures
            unexplained = error
        finally:
            _failures.reset(token)
        from sealpoint.wrappers.damage import check_is_damage

        yield from check_is_damage(
            unexplained, effect, self.backend, self._all_leaf_views(), is_sealed=self._is_sealed
        )
        return None, [self.damaged_row(unexplained)]

    def _all_leaf_views(self) -> list[Any]:
        """Return the views of the savers that hold rows now: a wrapper may have been given more."""
        leaves = holdings_of(self.original, through_wrappers=self._is_sealed).leaves
        return [self._takeover.translated(leaf, 0) for leaf in leaves]

    def damaged_row(self, error: Exception) -> SealpointError:
        problem = f"A stored row is damaged: reading it raised {type(error).__name__}"
        return (TamperError if self._is_sealed else CorruptDataError)(problem)


def _uses_serializer(saver: Any, config: RunnableConfig | None) -> Steps[bool]:
    """Probe a saver. For a call that has no config, make up each key that the saver asks for."""
    at, keys = Address(evidence.PROBE, "", None), further_keys(config)
    while True:
        put = partial(evidence.probe_put, config=routed(config, at, keys))
        try:
            return (yield from evidence.uses_serializer(saver, put))
        except KeyError as error:
            key = next(iter(error.args), None)
            if config is not None or type(key) is not str or key in keys:
                raise
            keys[key] = evidence.PROBE


def check_shape(checkpoint: Any, metadata: Any) -> None:
    """Raise unless these are a checkpoint and its metadata."""
    if not (is_checkpoint(checkpoint) and isinstance(metadata, dict)):
        raise CorruptDataError("A stored record is not a checkpoint")
