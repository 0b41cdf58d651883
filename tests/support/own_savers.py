"""What applications write themselves: a saver, and wrappers around savers."""

import copy
import threading

import ormsgpack
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    get_checkpoint_metadata,
)

from tests.support.stores import Store, thread


class Async:
    """The async methods of a saver that has only sync ones."""

    __slots__ = ()

    async def aget_tuple(self, config):
        return self.get_tuple(config)

    async def alist(self, config, **query):
        for row in self.list(config, **query):
            yield row

    async def aput(self, config, checkpoint, metadata, new_versions):
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.put_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id):
        self.delete_thread(thread_id)


def address(config):
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns", ""), given.get("checkpoint_id")


class Packer:
    def __init__(self, serde):
        self.serde = serde

    def pack(self, value):
        return self.serde.dumps_typed(value)

    def unpack(self, packed):
        return self.serde.loads_typed(packed)


class Homemade(Async, BaseCheckpointSaver):
    """Its versions are LangGraph's default integers, and its serializer is in a helper."""

    lock = threading.RLock()

    def __init__(self, rows=None, serde=None):
        super().__init__(serde=serde)
        self.rows, self.packer = {} if rows is None else rows, Packer(self.serde)

    def _keys(self, kind, *start):
        with self.lock:
            return sorted(key for key in self.rows if key[: len(start) + 1] == (kind, *start))

    def get_tuple(self, config):
        thread_id, namespace, wanted = address(config)
        keys = self._keys("checkpoint", thread_id, namespace, *[wanted] * bool(wanted))
        return self._tuple(*keys[-1][1:]) if keys else None

    def _tuple(self, thread_id, namespace, name):
        checkpoint, metadata, parent = self.packer.unpack(
            self.rows["checkpoint", thread_id, namespace, name]
        ).values()
        writes = self._keys("write", thread_id, namespace, name)
        return CheckpointTuple(
            thread(thread_id, checkpoint_ns=namespace, checkpoint_id=name),
            checkpoint,
            metadata,
            parent and thread(thread_id, checkpoint_ns=namespace, checkpoint_id=parent),
            [(key[5], *self.packer.unpack(self.rows[key]).values()) for key in writes],
        )

    def list(self, config, *, filter=None, before=None, limit=None):
        given = (config or {}).get("configurable", {})
        asked = [given.get(name) for name in ("thread_id", "checkpoint_ns", "checkpoint_id")]
        for key in sorted(self._keys("checkpoint"), key=lambda key: key[3], reverse=True):
            is_asked = all(one in (None, part) for one, part in zip(asked, key[1:], strict=True))
            if is_asked and not (before and key[3] >= before["configurable"]["checkpoint_id"]):
                row = self._tuple(*key[1:])
                if limit != 0 and (filter or {}).items() <= row.metadata.items():
                    limit = limit and limit - 1
                    yield row

    def put(self, config, checkpoint, metadata, new_versions):
        thread_id, namespace, parent = address(config)
        metadata = get_checkpoint_metadata(config, metadata)
        packed = self.packer.pack(
            {"checkpoint": checkpoint, "metadata": metadata, "parent": parent}
        )
        with self.lock:
            self.rows["checkpoint", thread_id, namespace, checkpoint["id"]] = packed
        return thread(thread_id, checkpoint_ns=namespace, checkpoint_id=checkpoint["id"])

    def put_writes(self, config, writes, task_id, task_path=""):
        for n, (channel, value) in enumerate(writes):
            path = "" if channel in WRITES_IDX_MAP else task_path
            key = "write", *address(config), path, task_id, WRITES_IDX_MAP.get(channel, n)
            packed = self.packer.pack({"channel": channel, "value": value})
            with self.lock:
                if key[-1] < 0 or key not in self.rows:
                    self.rows[key] = packed

    def _delete(self, *start):
        for key in self._keys("checkpoint", *start) + self._keys("write", *start):
            del self.rows[key]

    def delete_thread(self, thread_id):
        self._delete(thread_id)

    def prune(self, thread_ids, *, strategy="keep_latest"):
        for thread_id in thread_ids:
            keys = self._keys("checkpoint", thread_id)
            kept = {key[2]: key for key in keys if strategy == "keep_latest"}
            for key in set(keys) - set(kept.values()):
                self._delete(*key[1:])

    def delete_for_runs(self, run_ids):
        for row in list(self.list(None)):
            if row.metadata.get("run_id") in run_ids:
                self._delete(*address(row.config))

    def copy_thread(self, source_thread_id, target_thread_id):
        for kind in "checkpoint", "write":
            for key in self._keys(kind, source_thread_id):
                self.rows[kind, target_thread_id, *key[2:]] = self.rows[key]

    async def aprune(self, thread_ids, *, strategy="keep_latest"):
        self.prune(thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids):
        self.delete_for_runs(run_ids)

    async def acopy_thread(self, source_thread_id, target_thread_id):
        self.copy_thread(source_thread_id, target_thread_id)


class Forwarding(Async, BaseCheckpointSaver):
    """The base of the wrappers here. `pick` gives the saver for a call."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def pick(self, config):
        return self.inner

    def forward(self, method, config, *arguments, **query):
        return getattr(self.pick(config), method)(config, *arguments, **query)

    def get_tuple(self, config):
        return self.forward("get_tuple", config)

    def list(self, config, **query):
        return self.forward("list", config, **query)

    def put(self, config, checkpoint, metadata, new_versions):
        return self.forward("put", config, checkpoint, metadata, new_versions)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.forward("put_writes", config, writes, task_id, task_path)

    def delete_thread(self, thread_id):
        self.pick(thread(thread_id)).delete_thread(thread_id)

    def get_next_version(self, current, channel):
        return self.pick(None).get_next_version(current, channel)


class Tracing(Forwarding):
    calls = 0

    def forward(self, method, *arguments, **query):
        self.calls += 1
        return super().forward(method, *arguments, **query)


class Retrying(Forwarding):
    def forward(self, *arguments, **query):
        try:
            return super().forward(*arguments, **query)
        except Exception:
            return super().forward(*arguments, **query)


class Caching(Forwarding):
    """Answers for the newest checkpoint with what it was handed, until that has writes."""

    def __init__(self, inner):
        super().__init__(inner)
        self.newest, self.written = {}, set()

    def get_tuple(self, config):
        row = self.newest.get(address(config))
        is_current = row and address(row.config) not in self.written
        return copy.deepcopy(row) if is_current else super().get_tuple(config)

    def put(self, config, checkpoint, metadata, new_versions):
        stored = super().put(config, checkpoint, metadata, new_versions)
        parent = address(config)[2] and thread(
            **stored["configurable"] | {"checkpoint_id": address(config)[2]}
        )
        row = CheckpointTuple(
            stored, checkpoint, get_checkpoint_metadata(config, metadata), parent, []
        )
        self.newest[*address(config)[:2], None] = copy.deepcopy(row)
        return stored

    def put_writes(self, config, writes, task_id, task_path=""):
        self.written.add(address(config))
        super().put_writes(config, writes, task_id, task_path)


class Routing(Forwarding):
    """Picks among its savers by the `region` in a call's config."""

    def __init__(self, **savers):
        super().__init__(savers)

    def pick(self, config):
        region = (config or {}).get("configurable", {}).get("region")
        return self.inner[region or next(iter(self.inner))]


class Slotted(Forwarding):
    __slots__ = ("inner",)


class Delegate:
    """No saver itself: it hands every attribute on."""

    __slots__ = ("target",)

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return getattr(self.target, name)


class Delegating(Forwarding):
    def __init__(self, inner):
        super().__init__(Delegate(inner))

    def __getattr__(self, name):
        return getattr(self.inner, name)


def unpacked(tag, data):
    """A stored value as data that a test can edit. A class in it stays an `Ext`."""
    return ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext) if tag == "msgpack" else data


def repacked(tag, value):
    return ormsgpack.packb(value) if tag == "msgpack" else value


class AnyStore(Store):
    """A store whose `snapshot` maps each key to its row, with every value decoded into data."""

    works_without_keys = True
    is_slow = False
    """Tests that repeat something for every row then take a sample."""

    def idle(self, saver):
        """A saver that a command can use from another thread, without this store's event loop."""
        return saver

    def saver(self, **options):
        return self._saver(**options)

    def restore(self, snapshot):
        now = self.snapshot()
        for key in now.keys() - snapshot.keys():
            self.remove(key)
        for key, row in snapshot.items():
            if now.get(key) != row:
                self.write(key, row)

    def planted(self, cls):
        """What names a class, in a row."""
        return ormsgpack.Ext(2, ormsgpack.packb([cls.__module__, cls.__name__, {}]))

    def raw_bytes(self):
        return repr(self.snapshot()).encode()


class HomemadeStore(AnyStore):
    def __init__(self, variant="", wrap=lambda saver: saver):
        super().__init__(variant)
        self._rows, self._wrap = {}, wrap

    def _saver(self):
        return self._wrap(Homemade(self._rows))

    def snapshot(self):
        return {key: [tag, unpacked(tag, data)] for key, (tag, data) in self._rows.items()}

    def write(self, key, row):
        self._rows[key] = row[0], repacked(*row)

    def remove(self, key):
        del self._rows[key]
