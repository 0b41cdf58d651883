"""A saver under the allowlist, whose rows stock LangGraph still reads."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from sealpoint._langgraph import DURABILITY_KEY
from sealpoint.backends.base import Backend
from sealpoint.backends.generic.marks import has_record_channel, is_sealed_value
from sealpoint.codec import tags
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import EncodeError, LimitError, SealpointError
from sealpoint.seal.cleartext import DELTA_COUNTERS, RECORD_KEY, survives_json
from sealpoint.seal.rows import Address, ValueLayout
from sealpoint.steps import Emit, Reading, Steps
from sealpoint.wrappers.allowlisting import AllowlistingSerde
from sealpoint.wrappers.arguments import names_no_thread
from sealpoint.wrappers.configs import named_in
from sealpoint.wrappers.inner import Inner, check_shape, errors_in
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.policy import cipher_of, decrypted
from sealpoint.wrappers.refusals import DELTA_IS_LOST, log_refusal, one_error, parent_is_gone
from sealpoint.wrappers.saver import AnySaver, Extra, Histories, SaverWrapper


class ProtectedSaver(SaverWrapper):
    """The saver of a graph that is protected without keys."""

    def __init__(self, saver: AnySaver, serializer: JsonPlusSerializer) -> None:
        self._attach(
            serializer, PlainOperations(saver, serializer), Protection(serializer.settings)
        )

    def _with_serializer(self, serializer: JsonPlusSerializer) -> Self:
        return type(self)(self.original, serializer)

    def rewired(self, serializer: JsonPlusSerializer) -> Self:
        return self._with_serializer(serializer)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProtectedSaver, (self.original, self._serializer)


def _stand_in(backend: Backend, own: Any, serializer: JsonPlusSerializer) -> Any:
    if backend.is_own_serializer(own):  # Only with seal_writes=False, which reads by the seal.
        return backend.sealed_serde(own, partial(decrypted, None))
    return AllowlistingSerde(serializer, cipher_of(own))


def _looks_sealed(checkpoint: Any) -> bool:
    """Tell whether a checkpoint is the outside of a sealed one, in any backend's layout."""
    has_record = isinstance(checkpoint, dict) and RECORD_KEY in checkpoint
    return has_record or has_record_channel(checkpoint)


def _check_has_no_record(values: Iterable[Any]) -> None:
    """Raise at a record in the generic layout, which without keys is a list like any other."""
    if any(map(is_sealed_value, values)):
        raise tags.unreadable(tags.SEALED)


def _rebuilds_deltas(checkpoint: Any, metadata: Any) -> bool:
    if DELTA_COUNTERS not in metadata:
        return False
    from sealpoint.seal import deltas  # It loads the cipher, which most keyless graphs never need.

    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    return bool(deltas.replayed(metadata, versions, values))


class PlainOperations:
    """What a saver without a seal does for each of LangGraph's calls."""

    def __init__(self, saver: AnySaver, serializer: JsonPlusSerializer) -> None:
        self.writing = serializer
        self._scope: Any = None
        self.inner = Inner(
            saver,
            lambda backend, own: _stand_in(backend, own, serializer),
            lambda wrapper: wrapper.rewired(serializer),
        )

    def prepare(self, config: RunnableConfig | None) -> Steps[None]:
        return self.inner.checked(config)

    def get_tuple(self, config: RunnableConfig, extra: Extra) -> Steps[CheckpointTuple | None]:
        row, failures = yield from self.inner.read(self.inner.call("get_tuple", config, **extra))
        self._check(row, failures)
        return cast("CheckpointTuple | None", row)

    def search(self, config: RunnableConfig | None, query: Extra, extra: Extra) -> Steps[None]:
        """Emit a listing. A bad row is raised within one thread, and left out across threads."""
        is_across_threads = named_in(config)[0] is None
        if is_across_threads and config is not None:
            yield from self._check_has_scope(config)
        rows = Reading(self.inner.view, "list", config, **query, **extra)
        passed: dict[Address, bool] = {}
        while True:
            row, failures = yield from self.inner.read(rows)
            if row is None:
                break
            try:
                self._check(row, failures)
            except SealpointError as error:
                if not is_across_threads:
                    raise
                log_refusal(error)
                passed[Address.of(row.config)] = False
            else:
                if is_across_threads:
                    passed[Address.of(row.config)] = True
                yield Emit(row)
        # The saver has stopped at a row that it cannot parse, or has counted a bad one.
        is_short = failures or (len(passed) == query.get("limit") and not all(passed.values()))
        before = named_in(query.get("before"))[1]
        goes_on = is_short and config is None and not extra
        if goes_on and (addresses := (yield from self.inner.addresses(None, before, None))):
            return (yield from self._go_on(query, addresses, passed))
        return self._check(None, failures)

    def _check_has_scope(self, config: RunnableConfig) -> Steps[None]:
        """Raise unless a config without a thread names something else that the saver lists by."""
        from sealpoint.wrappers.scope import ScopeKeys

        self._scope = self._scope or ScopeKeys(self.inner)
        yield from self._scope.learn(config)
        if not self._scope.is_named_in(config):
            raise names_no_thread()

    def _go_on(
        self, query: Extra, addresses: list[Address], passed: dict[Address, bool]
    ) -> Steps[None]:
        """Fetch the rest of a listing row by row."""
        listed = sum(passed.values())
        for at in addresses:
            if listed == query.get("limit"):
                return
            try:
                row = None if at in passed else (yield from self.get_tuple(at.config, {}))
            except SealpointError as error:
                log_refusal(error.locate(at.thread_id, at.checkpoint_id))
                continue
            if row and self.inner.backend.matches(row.metadata, query.get("filter") or {}):
                listed += 1
                yield Emit(row)

    def _check(self, row: CheckpointTuple | None, failures: list[SealpointError]) -> None:
        try:
            if failures:
                failures = [*(errors_in(row) if row else ()), *failures]
                raise one_error(failures, self.writing.registry.allowlist)
            if row is None:
                return
            if _looks_sealed(row.checkpoint):
                raise tags.unreadable(tags.SEALED)
            check_shape(row.checkpoint, row.metadata)
            _check_has_no_record(value for *_, value in row.pending_writes or ())
            if not self.inner.has_read_through_us and not all(
                map(survives_json, row.checkpoint["channel_values"].values())
            ):
                self.inner.check_read_through_us()
        except SealpointError as error:
            raise error.locate(*named_in(row.config if row else None)) from None

    def history(
        self, config: RunnableConfig, channels: Sequence[str], extra: Extra
    ) -> Steps[Histories]:
        found: Histories = yield from self._read(
            "get_delta_channel_history", config=config, channels=channels, **extra
        )
        for history in found.values():
            _check_has_no_record([history.get("seed"), *(value for *_, value in history["writes"])])
        return found

    def transcript(self, config: RunnableConfig, ref: Any, extra: Extra) -> Steps[Any]:
        return self._read("get_transcript", config=config, ref=ref, **extra)

    def _read(self, method: str, /, **arguments: Any) -> Steps[Any]:
        result, failures = yield from self.inner.read(self.inner.call(method, **arguments))
        self._check(None, failures)
        return result

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Any,
        metadata: Any,
        new_versions: Any,
        extra: Extra,
    ) -> Steps[RunnableConfig]:
        # `prune` spares a run that has stored something, and cannot see one that stores only now.
        is_unseen = config["configurable"].get(DURABILITY_KEY) == "exit"
        if (
            is_unseen
            and _rebuilds_deltas(checkpoint, metadata)
            and (yield from self._is_gone(config))
        ):
            raise parent_is_gone(SealpointError, DELTA_IS_LOST, Address.of(config))
        stored = yield from self._put(config, checkpoint, metadata, new_versions, extra)
        # It asks only after storing, since from then on a prune sees which value rows it needs.
        shares_rows = self.inner.backend.layout is ValueLayout.ROWS
        if is_unseen and shares_rows and (yield from self._is_gone(config)):
            yield from self._put(
                config, checkpoint, metadata, checkpoint["channel_versions"], extra
            )
        return stored

    def _is_gone(self, config: RunnableConfig) -> Steps[bool]:
        """Return whether the database says that it lacks the checkpoint which a config names."""
        at = Address.of(config)
        query = self.inner.backend.existing(self.inner.view, at, [at.checkpoint_id])
        found = (yield query) if at.checkpoint_id and query else None
        return found is not None and not found

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Any,
        metadata: Any,
        new_versions: Any,
        extra: Extra,
    ) -> Steps[RunnableConfig]:
        handed, new_versions = self.inner.backend.plain_for_saver(checkpoint, new_versions)
        call = self.inner.call("put", config, handed, metadata, new_versions, **extra)
        return self._write(self.inner.put(call), checkpoint["channel_values"].items())

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, path: str, extra: Extra
    ) -> Steps[None]:
        return self._write(self.inner.put_writes(config, writes, task_id, path, extra), writes)

    def _write(self, steps: Steps[Any], values: Iterable[tuple[str, Any]]) -> Steps[Any]:
        try:
            return (yield from steps)
        except (EncodeError, LimitError) as error:
            if error.locate().channel is None:  # The saver does not say which value it was.
                error.locate(channel=next((c for c, v in values if not self._encodes(v)), None))
            raise

    def _encodes(self, value: Any) -> bool:
        try:
            self.writing.dumps_quietly(value)
        except SealpointError:
            return False
        return True

    def delete_thread(self, thread_id: str, extra: Extra) -> Steps[Any]:
        return (yield self.inner.call("delete_thread", thread_id, **extra))

    def delete_for_runs(self, run_ids: Sequence[str], extra: Extra) -> Steps[Any]:
        return (yield self.inner.call("delete_for_runs", run_ids, **extra))

    def prune(self, thread_ids: Sequence[str], strategy: str, extra: Extra) -> Steps[Any]:
        return (yield self.inner.call("prune", thread_ids, strategy=strategy, **extra))

    def copy_thread(self, source: str, target: str, extra: Extra) -> Steps[Any]:
        return (yield self.inner.call("copy_thread", source, target, **extra))
