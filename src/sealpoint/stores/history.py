"""One thread's checkpoints, and the state at one of them, as inert trees."""

from dataclasses import dataclass, field
from typing import Any

from sealpoint.codec import inert, tags
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.keyring import Keyring
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.seal import layout
from sealpoint.stores.opening import Location, open_store
from sealpoint.stores.reading import RowReader, metadata_of
from sealpoint.stores.reports import Report, Unopened
from sealpoint.stores.rows import CheckpointRow, Row, Store
from sealpoint.stores.verify import check_rows
from sealpoint.text import is_utf8, printable


@dataclass
class Unreadable:
    """Takes the place of a value that could not be inspected."""

    problem: str


@dataclass
class Step:
    namespace: str
    checkpoint_id: str
    parent: str | None
    summary: Any
    """The step number and source, or `Unreadable`."""


@dataclass
class History:
    steps: list[Step] = field(default_factory=list)
    chosen: Step | None = None
    state: Any = None
    writes: list[tuple[str, str, Any]] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    """What `verify` finds in the thread, if it is sealed."""


def read_history(
    location: Location,
    thread_id: str,
    checkpoint_id: str | None = None,
    keys: Keyring | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> History:
    """The state is that of the given checkpoint, or else of the newest in the root namespace."""
    with open_store(location) as store, store.transaction():
        return _ThreadReader(store, RowReader(keys, limits), limits).read(thread_id, checkpoint_id)


class _ThreadReader:
    def __init__(self, store: Store, reader: RowReader, limits: Limits) -> None:
        self._store, self._reader, self._limits = store, reader, limits

    def read(self, thread_id: str, checkpoint_id: str | None) -> History:
        history, chosen = History(), None
        for row in self._store.checkpoints(thread_id) if is_utf8(thread_id) else ():
            step = Step(row.namespace, row.checkpoint_id, row.parent, self._summary(row))
            history.steps.append(step)
            is_newer_root = not checkpoint_id and (chosen is None or not row.namespace)
            if row.checkpoint_id == checkpoint_id or is_newer_root:
                history.chosen, chosen = step, row
        if chosen is None:
            what = f"checkpoint {printable(checkpoint_id)} in the " if history.steps else ""
            raise ConfigError(f"The store has no {what}thread '{printable(thread_id)}'")
        history.state = self._state(chosen)
        history.writes = [
            (write.task_id, write.channel, self._value(write))
            for write in self._store.writes(thread_id)
            if (write.namespace, write.checkpoint_id) == (chosen.namespace, chosen.checkpoint_id)
        ]
        if self._reader.sealed_rows:
            if self._reader.sealer is None:
                raise Unopened("The thread is sealed", "Pass --keys, or set SEALPOINT_KEYS.")
            check_rows(self._store, self._store.rows(thread_id), self._reader, history.report)
            self._reader.check_keys(history.report)
        return history

    def _summary(self, row: CheckpointRow) -> Any:
        try:
            metadata = layout.load_plain(metadata_of(row, self._reader.open(row))[1])
        except ConfigError:
            raise
        except SealpointError as error:
            return Unreadable(error.problem)
        if not isinstance(metadata, dict):
            return Unreadable("The metadata is damaged")
        return f"step {metadata.get('step')}, {metadata.get('source')}"

    def _state(self, row: CheckpointRow) -> Any:
        checkpoint = self._value(row)
        if isinstance(checkpoint, Unreadable):
            return checkpoint
        if not isinstance(checkpoint, dict):
            return Unreadable("The row is not a checkpoint")
        state, versions = checkpoint.get("channel_values", {}), checkpoint.get("channel_versions")
        if isinstance(state, dict) and isinstance(versions, dict):
            for value in self._store.values(row.thread_id):
                if (value.namespace, value.version) == (
                    row.namespace,
                    str(versions.get(value.channel)),
                ):
                    state[value.channel] = self._value(value)
            if checkpoint.get("pending_sends"):
                state["(pending sends)"] = checkpoint["pending_sends"]
        return state

    def _value(self, row: Row) -> Any:
        try:
            tag, data, _ = self._reader.open(row).contents
            if tag == layout.PLAIN_JSON:
                return layout.load_plain(data)
            if tag in ("bytes", "bytearray") or (tag == "null" and not data):
                return None if tag == "null" else data
            if tag not in inert.UNPACKERS:
                raise tags.unreadable(tag)
            return inert.parse(tag, data, self._limits)[0]
        except SealpointError as error:
            return Unreadable(error.problem)
