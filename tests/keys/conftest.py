import pytest

from tests.support.keys import Clock, fake_kms


@pytest.fixture
def path(tmp_path, keys):
    keys.save(tmp_path / "keys.json")
    return tmp_path / "keys.json"


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture(autouse=True)
def kms():
    with fake_kms(first=b"1" * 32, second=b"2" * 32) as fake:
        yield fake
