import sys
import types

import pytest


@pytest.fixture
def app(monkeypatch):
    """An empty module `app`, for commands to import from."""
    monkeypatch.setitem(sys.modules, "app", module := types.ModuleType("app"))
    return module


@pytest.fixture
def key_file(tmp_path, keys):
    keys.save(path := tmp_path / "keys.json")
    return path
