import pytest

from tests.integrations.savers import stores
from tests.support import servers


@pytest.fixture(scope="session")
def mariadb_database(mariadb_url):
    return servers.new_mariadb_database(mariadb_url)


@pytest.fixture
def store(request):
    kind, _, variant = request.param.partition("-")
    if kind == "redis":
        made = stores.RedisStore(variant)
    else:
        cls, server = {
            "valkey": (stores.ValkeyStore, "valkey_url"),
            "dynamodb": (stores.DynamoStore, "moto_url"),
            "mariadb": (stores.MariaStore, "mariadb_database"),
        }[kind]
        made = cls(request.getfixturevalue(server), variant)
    yield made
    made.close()
