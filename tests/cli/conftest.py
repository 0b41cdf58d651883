import pytest


@pytest.fixture
def key_file(tmp_path, keys):
    keys.save(path := tmp_path / "keys.json")
    return path
