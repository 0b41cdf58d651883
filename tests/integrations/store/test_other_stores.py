"""Stores of which sealpoint knows nothing, and one that builds objects by itself."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import fakeredis
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.mongodb import MongoDBStore, create_vector_index_config
from langgraph.store.redis import RedisStore
from langgraph_checkpoint_aws import DynamoDBStore, ValkeyStore
from pymongo.collection import Collection

from sealpoint import ConfigError, SealedStore, SealpointError, TamperError, TenantKeys, protect

from tests.store.backends import Words, names
from tests.store.test_search import Forwarding
from tests.support.graphs import Canary
from tests.support.keys import tenant_of
from tests.support.stores import thread
from tests.support.worker import tally

ANN = ("users", "ann")


@contextmanager
def valkey(request):
    with ValkeyStore.from_conn_string(request.getfixturevalue("valkey_url")) as store:
        store.client.flushall()
        yield store


@contextmanager
def dynamodb(request):
    url = request.getfixturevalue("moto_url")
    store = DynamoDBStore("memories", region_name="us-east-1", endpoint_url=url)
    store.setup()
    yield store


@pytest.mark.parametrize("opening", [valkey, dynamodb])
def test_any_store_of_plain_data_can_be_sealed(request, keys, opening):
    with opening(request) as plain:
        store = SealedStore(plain, keys, searchable=["kind"])
        store.batch([PutOp(ANN, f"k{n}", {"kind": n % 3, "text": "secret"}) for n in range(9)])
        assert store.get(ANN, "k4").value == {"kind": 1, "text": "secret"}
        assert "secret" not in repr(plain.get(ANN, "k4"))
        for _ in range(2):
            assert names(store.search(ANN, filter={"kind": 1})) == ["k1", "k4", "k7"]
        with pytest.raises(ConfigError, match="cannot answer a query"):
            store.search(ANN, query="secret")
        plain.put(ANN, "k0", plain.get(ANN, "k1").value)
        with pytest.raises(TamperError):
            store.get(ANN, "k0")


class OneDocument:
    """Stands in for Redis's search index, which no installable server has."""

    def __init__(self, store, value, name=(ANN, "a")):
        (document,), _ = store._prepare_batch_PUT_queries([(0, PutOp(*name, value))])
        self.docs = [SimpleNamespace(id="store:1", json=json.dumps(document))]

    def search(self, query):
        return self


@pytest.mark.parametrize("accept_unsealed", [False, True])
def test_the_redis_store_builds_nothing_under_a_seal(keys, accept_unsealed):
    plain = RedisStore(fakeredis.FakeRedis())
    plain.store_index = OneDocument(plain, {"pet": Canary("planted")})
    Canary.built.clear()
    plain.get(ANN, "a", refresh_ttl=False)
    assert Canary.built, "stock builds whatever a row names"

    Canary.built.clear()
    store = SealedStore(plain, keys, accept_unsealed=accept_unsealed)
    with pytest.raises(SealpointError, match="item 'a'"):
        store.get(ANN, "a", refresh_ttl=False)
    assert not Canary.built

    with mock.patch.object(plain, "batch") as batch:
        store.put(ANN, "a", {"pair": (1, 2)})
    plain.store_index = OneDocument(plain, batch.call_args.args[0][0].value)
    assert store.get(ANN, "a", refresh_ttl=False).value == {"pair": (1, 2)}


def test_mongodb_gets_the_real_vector_and_never_the_text(mongodb_client, keys):
    """Only Atlas has a vector index, so this stops short of a search."""
    collection, words = mongodb_client["memories"]["vectors"], Words()
    index = create_vector_index_config(Words.DIMS, words, ["about.text"])
    with mock.patch.object(Collection, "list_search_indexes", lambda _: [index]):
        plain = MongoDBStore(collection, index_config=index)
        reranking = MongoDBStore(collection, index_config=index, rerank_config={"model": "any"})
    SealedStore(plain, keys).put(ANN, "a", {"about": {"text": "red apples"}})
    (document,) = collection.find()
    assert document["embedding"] == words.embed_query("red apples")
    assert "apples" not in repr(document)
    with pytest.raises(ConfigError, match="rerank_config"):
        SealedStore(reranking, keys)


@pytest.mark.parametrize("wrap", [lambda store: store, Forwarding], ids=["bare", "wrapped"])
def test_the_redis_store_gets_no_thread_and_no_key(keys, wrap):
    plain, saver = RedisStore(fakeredis.FakeRedis()), InMemorySaver()
    plain.store_index = mock.Mock(**{"search.return_value.docs": []})
    with pytest.raises(ConfigError, match=r"cannot be a witness.*deletes"):
        protect(tally(saver), keys=keys, witness=wrap(plain)).invoke({"turns": []}, thread("t"))
    with pytest.raises(ConfigError, match=r"cannot be a key store.*deletes"):
        TenantKeys(keys, wrap(plain), tenant_of).writing_key("a")
    assert not list(saver.list(None)) and not plain.store_index.load.called


def test_the_redis_store_still_opens_a_key_that_it_has(keys):
    key = TenantKeys(keys, earlier := InMemoryStore(), tenant_of).writing_key("a")
    name = ("sealpoint", "keys"), key.id
    plain = RedisStore(fakeredis.FakeRedis())
    docs = OneDocument(plain, earlier.get(*name).value, name).docs
    plain.store_index = SimpleNamespace(
        search=lambda query: SimpleNamespace(docs=docs if "keys" in query.query_string() else [])
    )
    assert TenantKeys(keys, plain, tenant_of).key(key.id) == key
