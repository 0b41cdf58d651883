"""Tenants' keys in each real `BaseStore`."""

import asyncio
import uuid
from contextlib import ExitStack

import pytest
from langgraph.store.mongodb import MongoDBStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from sealpoint import ConfigError, TenantKeys, UnknownKeyError
from sealpoint.blocking import off_loop

from tests.support import servers
from tests.support.keys import tenant_of


def live_a_life(keys, key_store):
    def worker(root=keys):
        return TenantKeys(root, key_store, tenant_of)

    made = {
        name: worker().writing_key(name) for name in ("a", "A", "a.b%'\0", *map(str, range(12)))
    }
    gone = made.pop("a")
    assert worker().erase("a") == [gone.id]
    rotated = keys.add().promote()
    assert worker(rotated).rewrap() == 15
    last = worker(rotated.retire())
    assert {name: last.writing_key(name) for name in made} == made
    with pytest.raises(UnknownKeyError, match="erased"):
        last.key(gone.id)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mongodb"])
def test_sync_stores(kind, keys, request, tmp_path):
    with ExitStack() as stack:
        if kind == "mongodb":
            key_store = MongoDBStore(
                request.getfixturevalue("mongodb_client")[uuid.uuid4().hex].keys
            )
        else:
            opener = SqliteStore if kind == "sqlite" else PostgresStore
            key_store = stack.enter_context(
                opener.from_conn_string(location(kind, request, tmp_path))
            )
            key_store.setup()
        live_a_life(keys, key_store)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_async_stores(kind, keys, request, tmp_path):
    async def run():
        opener = AsyncSqliteStore if kind == "sqlite" else AsyncPostgresStore
        async with opener.from_conn_string(location(kind, request, tmp_path)) as key_store:
            await key_store.setup()
            tenants = TenantKeys(keys, key_store, tenant_of)
            with pytest.raises(ConfigError, match="outside its event loop"):
                tenants.writing_key("a")
            made = await asyncio.gather(*(off_loop(tenants.writing_key, "a") for _ in range(40)))
            assert len(set(made)) == 1
            await asyncio.to_thread(live_a_life, keys, key_store)

    asyncio.run(run())


def location(kind, request, tmp_path):
    if kind == "sqlite":
        return str(tmp_path / "keys.sqlite")
    return servers.new_postgres_database(request.getfixturevalue("postgres_url"))
