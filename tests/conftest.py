import os

import pytest
from hypothesis import HealthCheck, settings

from sealpoint import Keyring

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


@pytest.fixture(scope="session")
def postgres_url():
    if not servers.find_postgres():
        pytest.skip(servers.GET_POSTGRES)
    with servers.postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def mongodb_client():
    if not servers.find_mongod():
        pytest.skip(servers.GET_MONGODB)
    with servers.mongodb_server() as client:
        yield client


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
def keys():
    return Keyring.generate()


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SEALPOINT_", "LANGGRAPH_")):
            monkeypatch.delenv(name)
    Canary.built.clear()


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*names): the stores that a test runs on")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("stores"):
        metafunc.parametrize("store", marker.args, indirect=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nFAIL_ON_SKIP is set, and tests were skipped.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
