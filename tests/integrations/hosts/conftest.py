import pytest

from sealpoint import Keyring

from tests.integrations.hosts.running import Site
from tests.support import servers


@pytest.fixture
def site(tmp_path, postgres_url):
    Keyring.generate().save(tmp_path / "keys.json")
    return Site(tmp_path, servers.new_postgres_database(postgres_url))
