import os
import socket

import pytest


@pytest.fixture
def closed_url():
    """An address of our own that takes no connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_real_kms(monkeypatch, tmp_path, closed_url):
    """Whatever this machine is set up for, a client finds only what a test gives it."""
    for name in list(os.environ):
        if name.startswith(("VAULT_", "AWS_ENDPOINT", "AWS_PROFILE")) or "_PROXY" in name.upper():
            monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("VAULT_ADDR", closed_url)
    monkeypatch.setenv("VAULT_TOKEN", "not-a-token")
