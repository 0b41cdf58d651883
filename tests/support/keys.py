"""Stand-ins for the tests of keys: a KMS, a clock, and a key store that can be watched."""

import base64
import os
import re
import threading
import time
import traceback
from contextlib import contextmanager
from types import SimpleNamespace
from typing import ClassVar
from unittest import mock

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langgraph.store.memory import InMemoryStore

from sealpoint.keys import budget, keyfile, kms
from sealpoint.keys.kms.client import Kms
from sealpoint.keys.kms.vault import VaultTransit
from sealpoint.keys.tenants import cache, provider


def tenant_of(config):
    return config.get("configurable", {}).get("tenant")


@contextmanager
def fake_kms(**secrets):
    """Takes the place of every real service. It has Vault's URIs, ciphertexts and named keys."""

    class Fake(Kms):
        URI, FORM = re.compile(VaultTransit.URI), VaultTransit.FORM
        calls: ClassVar = []
        is_down = False

        def wrap(self, secret, key_id):
            nonce = os.urandom(12)
            sealed = self._cipher("wrap").encrypt(nonce, secret, key_id.encode())
            return b"vault:v1:" + base64.b64encode(nonce + sealed)

        def unwrap(self, wrapped, key_id):
            try:
                data = base64.b64decode(wrapped.removeprefix(b"vault:v1:"))
                return self._cipher("unwrap").decrypt(data[:12], data[12:], key_id.encode())
            except (InvalidTag, ValueError):
                raise self._failure("it refused", "") from None

        def _cipher(self, call):
            self.calls.append(call)
            if self.is_down or self._uri["name"] not in secrets:
                raise self._failure("it is unreachable", "", is_outage=self.is_down)
            return AESGCM(secrets[self._uri["name"]])

    with mock.patch.object(kms, "_SERVICES", (Fake,)):
        yield Fake


class Clock:
    """Stands still for the key providers until `sleep` moves it."""

    def __init__(self, monkeypatch):
        self.now = time.monotonic()
        for module in budget, keyfile, provider:
            monkeypatch.setattr(module, "time", self)
        sweeping = SimpleNamespace(monotonic=self.monotonic, sleep=lambda _: time.sleep(0.01))
        monkeypatch.setattr(cache, "time", sweeping)

    def monotonic(self):
        self.now += 1e-7  # A real clock never gives the same reading twice.
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class WatchedStore(InMemoryStore):
    """Records the thread of each call, and first runs `before(operations)`."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.before = lambda operations: None

    def batch(self, operations):
        self.calls.append(threading.current_thread())
        self.before(operations)
        return super().batch(operations)

    def once_before(self, matches, action):
        """Runs `action` just before the next operation that `matches`, as a rival would."""

        def before(operations):
            if any(map(matches, operations)):
                self.before = lambda operations: None
                action()

        self.before = before


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def locals_that_show(error, *secrets):
    """Return the local variables that show a secret, in the frames of an error and its causes.

    The frames of the test itself and of `with_environment` are left out.
    """
    raw = list(map(bytes, secrets))
    spellings = [
        form for s in raw for form in (base64.b64encode(s).decode(), s.hex(), repr(s)[2:-1])
    ]
    found = []
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if not frame.f_code.co_name.startswith(("test_", "with_environment")):
                found += [
                    f"{frame.f_code.co_name}: {name}"
                    for name, value in frame.f_locals.items()
                    if any(spelling in repr(value) for spelling in spellings)
                ]
        error = error.__cause__ or error.__context__
    return found
