import gc
import os
import socket

import pytest
from hypothesis import HealthCheck, settings

from sealpoint import Keyring
from sealpoint.stores import client

from tests.support import servers, stores
from tests.support.graphs import Canary

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.update(servers.OFFLINE)
# With the default thresholds, the collector takes a sixth of the suite's time.
gc.set_threshold(50_000, 20, 20)

INTEGRATIONS = servers.ROOT / "tests" / "integrations"
STORES_WITHOUT_A_SERVER = ("memory", "sqlite")
SERVER_FIXTURES = set()


def server_fixture(name, start, find=None, hint=None):
    """A fixture that starts its server when a test first needs it, and skips if it is missing."""
    SERVER_FIXTURES.add(name)

    @pytest.fixture(scope="session", name=name)
    def fixture(pytestconfig):
        if pytestconfig.option.markexpr == "not integration":
            pytest.fail(f"A test that asks for {name} as it runs needs the mark `integration`.")
        if find and not find():
            pytest.skip(hint)
        with start() as server:
            yield server

    return fixture


postgres_url = server_fixture(
    "postgres_url", servers.postgres_server, servers.find_postgres, servers.GET_POSTGRES
)
pgvector_url = server_fixture(
    "pgvector_url", servers.pgvector_server, servers.find_pgvector, servers.GET_PGVECTOR
)
mongodb_client = server_fixture(
    "mongodb_client", servers.mongodb_server, servers.find_mongod, servers.GET_MONGODB
)
valkey_url = server_fixture(
    "valkey_url", servers.valkey_server, servers.find_valkey, servers.GET_VALKEY
)
mariadb_url = server_fixture(
    "mariadb_url", servers.mariadb_server, servers.find_mariadb, servers.GET_MARIADB
)
vault = server_fixture("vault", servers.vault_server, servers.find_vault, servers.GET_VAULT)
moto_url = server_fixture("moto_url", servers.moto_server)


@pytest.fixture
def store(request, tmp_path):
    """An empty store. `@pytest.mark.stores("postgres", "sqlite-async")` picks which."""
    kind, _, variant = getattr(request, "param", "sqlite").partition("-")
    if kind == "postgres":
        url = servers.new_postgres_store(request.getfixturevalue("postgres_url"))
        made = stores.Postgres(url, variant)
    elif kind == "mongodb":
        made = stores.MongoDB(request.getfixturevalue("mongodb_client"), variant)
    elif kind == "sqlite":
        made = stores.Sqlite(tmp_path / "store.sqlite", variant)
    else:
        made = stores.Memory(variant)
    yield made
    made.close()


@pytest.fixture
def deaf_address():
    """A port that is the test's own, and refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def keys():
    return Keyring.generate()


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SEALPOINT_", "LANGGRAPH_")) and name not in servers.OFFLINE:
            monkeypatch.delenv(name)
    monkeypatch.setattr(client, "RETRY_SECONDS", 0)
    Canary.built.clear()


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*names): the stores that a test runs on")
    config.addinivalue_line("markers", "integration: needs a server or the `integrations` extra")
    config.addinivalue_line(
        "markers",
        "quick(**parameters): variants that `make test` runs. Those that match no such mark of "
        "their test are integration tests.",
    )


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("stores"):
        metafunc.parametrize("store", marker.args, indirect=True)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the mark.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(INTEGRATIONS) or needs_a_server(item) or is_exhaustive(item):
            item.add_marker("integration")


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so the collector need not look at it again.


def is_exhaustive(item):
    """Return whether the test names its quick variants, and this is not one of them."""
    quick = [marker.kwargs for marker in item.iter_markers("quick")]
    return bool(quick) and not any(
        all(item.callspec.params[name] == value for name, value in wanted.items())
        for wanted in quick
    )


def needs_a_server(item):
    if item.get_closest_marker("stores"):
        kind = item.callspec.params["store"].partition("-")[0]
        if kind not in STORES_WITHOUT_A_SERVER:
            return True
    return not SERVER_FIXTURES.isdisjoint(item.fixturenames)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nFAIL_ON_SKIP is set, and tests were skipped.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
