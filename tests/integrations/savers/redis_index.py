"""Redis's savers on `fakeredis`, which has no search module. This stands in for their index."""

import inspect
import json
import re
from types import SimpleNamespace
from unittest import mock

import fakeredis
from langgraph.checkpoint.redis import AsyncRedisSaver, RedisSaver

CONDITION = re.compile(r"@(\w+):(?:\{((?:\\.|[^}])*)\}|\[(\S+) (\S+)\])")


def merging_into_nothing():
    """Redis takes a JSON.MERGE on a key that does not exist yet, where `fakeredis` crashes."""
    socket = fakeredis.FakeRedis().connection_pool.get_connection()._sock
    module = inspect.getmodule(socket.json_merge)
    merge = module._dict_deep_merge
    return mock.patch.object(module, "_dict_deep_merge", lambda new, old: merge(new, old or {}))


class Document(SimpleNamespace):
    def __getitem__(self, name):
        return getattr(self, name)


class Index:
    def __init__(self, client, prefix):
        self.client, self.prefix = client, prefix

    def create(self, overwrite):
        pass

    def load(self, documents, keys, ttl=None):
        for key, document in zip(keys, documents, strict=True):
            self.client.json().set(key, "$", document)
            if ttl:
                self.client.expire(key, ttl)

    def search(self, query):
        conditions = CONDITION.findall(query.query_string())
        threads = [tags for field, tags, *_ in conditions if field == "thread_id"]
        pattern = f"{self.prefix}:{threads[0] if threads else ''}*"
        documents = (self.client.json().get(key) for key in self.client.keys(pattern))
        found = [d for d in documents if d and all(meets(d, *one) for one in conditions)]
        if query._sortby:
            found.sort(key=lambda document: document["checkpoint_id"], reverse=True)
        names = query._return_fields
        return SimpleNamespace(
            docs=[projected(document, names) for document in found[: query._num]]
        )


class AsyncIndex(Index):
    async def create(self, overwrite):
        pass

    async def load(self, *arguments, **options):
        super().load(*arguments, **options)

    async def search(self, query):
        return super().search(query)


def meets(document, field, tags, low, high):
    if field not in document:
        return False
    if low:
        return float(low) <= document[field] <= float(high)
    return str(document[field]) in [
        re.sub(r"\\(.)", r"\1", tag) for tag in re.split(r"(?<!\\)\|", tags)
    ]


def projected(document, names):
    """The index answers with text alone."""
    found = {name: document[key] for name in names if (key := name.lstrip("$.")) in document}
    return Document(**{k: v if type(v) is str else json.dumps(v) for k, v in found.items()})


class Saver(RedisSaver):
    def create_indexes(self):
        self.checkpoints_index = Index(self._redis, "checkpoint")
        self.checkpoint_writes_index = Index(self._redis, "checkpoint_write")


class AsyncSaver(AsyncRedisSaver):
    def __init__(self, sync_client, **options):
        self.sync_client = sync_client
        super().__init__(**options)

    def create_indexes(self):
        self.checkpoints_index = AsyncIndex(self.sync_client, "checkpoint")
        self.checkpoint_writes_index = AsyncIndex(self.sync_client, "checkpoint_write")
