"""No key shows among the local variables of an error's frames, which error trackers send away."""

import json
import os
from unittest import mock

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langgraph.store.base import PutOp

from sealpoint import ConfigError, KeyFile, Keyring, SealedStore, TenantKeys, UnknownKeyError
from sealpoint.errors import UnavailableError
from sealpoint.keys.changes import KeyFileEdit
from sealpoint.keys.checking import keyring_of
from sealpoint.keys.keyring import Key
from sealpoint.seal import items

from tests.support.keys import WatchedStore, locals_that_show, tenant_of

URI = "hcvault://vault.test/transit/keys/first"


def with_environment(value):
    with mock.patch.dict(os.environ, SEALPOINT_KEYS=value):
        return Keyring.from_env()


LOADERS = {
    "load": Keyring.load,
    "KeyFile": KeyFile,
    "a command": KeyFileEdit,
    "parse text": lambda path: Keyring.parse(path.read_text()),
    "parse bytes": lambda path: Keyring.parse(path.read_bytes()),
    "a path in the environment": lambda path: with_environment(str(path)),
    "text in the environment": lambda path: with_environment(path.read_text()),
    "text in place of a path": lambda path: Keyring.load(path.read_text()),
    "text in place of a KeyFile's path": lambda path: KeyFile(path.read_text()),
}
DAMAGE = {
    "cut short": lambda text: text[:-3],
    "another writing key": lambda text: json.dumps(json.loads(text) | {"writing": "00"}),
    "a secret under another id": lambda text: text.replace(json.loads(text)["writing"], "00" * 8),
    "an unknown KMS": lambda text: json.dumps(json.loads(text) | {"sealpoint_keys": 2, "kms": "x"}),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("loader", LOADERS)
def test_a_key_file_that_cannot_be_loaded(path, keys, loader, damage):
    path.write_text(DAMAGE[damage](path.read_text()))
    with pytest.raises(ConfigError) as caught:
        LOADERS[loader](path)
    assert not locals_that_show(caught.value, keys.writing._secret)


def test_a_key_file_that_cannot_be_saved(path, keys, kms):
    kms.is_down = True
    for keyring, target in (keys, path), (keys, path / "below"), (keys.wrap(URI), path):
        with pytest.raises(ConfigError) as caught:
            keyring.save(target, overwrite=False)
        assert not locals_that_show(caught.value, keys.writing._secret)


def test_a_kms_that_goes_down_after_one_key(path, keys, kms):
    keys.add().wrap(URI).save(path)
    unwrap = kms.unwrap

    def unwrap_once(self, wrapped, key_id):
        secret, kms.is_down = unwrap(self, wrapped, key_id), True
        return secret

    provider = TenantKeys(KeyFile(path), WatchedStore(), tenant_of)
    keyring_of(provider).check_kms()
    for attempt in lambda: Keyring.load(path), keyring_of(provider).check_kms:
        kms.is_down = False
        with (
            mock.patch.object(kms, "unwrap", unwrap_once),
            pytest.raises(UnavailableError) as caught,
        ):
            attempt()
        assert not locals_that_show(caught.value, keys.writing._secret)


def test_a_rewrap_that_fails(keys):
    key = TenantKeys(keys, key_store := WatchedStore(), tenant_of).writing_key("a")
    tenants = TenantKeys(keys.add().promote(), key_store, tenant_of)
    key_store.once_before(lambda op: isinstance(op, PutOp), lambda: 1 / 0)
    with pytest.raises(UnavailableError) as caught:
        tenants.rewrap()
    assert not locals_that_show(caught.value, key._secret, keys.writing._secret)

    key_store.put(("sealpoint", "keys"), "junk", {"root": keys.writing.id})
    with pytest.raises(UnknownKeyError) as caught:
        tenants.rewrap()
    assert not locals_that_show(caught.value, key._secret, keys.writing._secret)


def test_a_failure_while_a_derived_key_is_in_use(keys):
    store = SealedStore(WatchedStore(), keys, searchable=["kind"])
    failing = mock.patch.object(items, "HMAC", side_effect=MemoryError)
    with failing, pytest.raises(MemoryError) as caught:
        store.put(("a",), "a", {})
    assert not locals_that_show(caught.value, keys.writing.derive(b"sealpoint/1 search", 32))


def test_the_search_finds_a_key_that_does_show(keys):
    def careless(secret):
        AESGCM(secret[:5])

    with pytest.raises(ValueError, match="key") as caught:
        careless(bytes(keys.writing._secret))
    assert locals_that_show(caught.value, keys.writing._secret) == ["careless: secret"]


def test_the_frames_of_an_error_that_the_caller_is_handling_are_left_alone(tmp_path):
    def fail(detail):
        raise LookupError

    try:
        fail("the caller's")
    except LookupError as own:
        with pytest.raises(ConfigError):
            Keyring.load(tmp_path / "absent")
        assert own.__traceback__.tb_next.tb_frame.f_locals == {"detail": "the caller's"}


def test_no_object_prints_a_key(keys):
    key = Key.generate("a")
    for secret in key._secret, key.derive(b"any", 32):
        assert repr(secret) == str(secret) == f"{secret}" == "<secret>"
