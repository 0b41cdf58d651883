"""The commands that change a key file: who can read it afterwards, and wrapping it."""

import base64
import json
import os
import stat

import pytest

from sealpoint import ConfigError, Keyring
from sealpoint.keys.changes import KeyFileEdit

from tests.support.cli import sealpoint, succeeds

FIRST, SECOND = "hcvault:///transit/keys/first", "hcvault:///transit/keys/second"


def access(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o440, 0o660, 0o400])
def test_owner_group_and_mode_are_kept(path, mode):
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(mode)
    os.utime(path, (0, 0))
    before = access(path)
    for command in ["add"], ["promote"], ["wrap", "--kms", FIRST], ["unwrap"]:
        succeeds("keys", *command, path)
        assert access(path) == before
    assert path.stat().st_mtime > 0


def test_only_a_wrapped_file_stays_open_to_everyone(path):
    succeeds("keys", "wrap", path, "--kms", FIRST)
    path.chmod(0o644)
    succeeds("keys", "add", path)
    assert access(path)[2] == 0o644
    assert "only its owner" in sealpoint("keys", "unwrap", path).err
    assert access(path)[2] == 0o600


def test_a_file_is_not_replaced_by_one_with_another_owner(path, keys, monkeypatch):
    def refuse(*_):
        raise PermissionError

    def stat_as_anothers(name, real=os.stat, **options):
        found = list(real(name, **options))
        found[stat.ST_UID] += str(name) == str(path)
        return os.stat_result(found)

    with monkeypatch.context() as patch:
        patch.setattr(os, "chown", refuse)
        patch.setattr(os, "stat", stat_as_anothers)
        status, _, err = sealpoint("keys", "add", path)
    assert (status, "owner and group" in err) == (2, True)
    assert (Keyring.load(path), list(path.parent.iterdir())) == (keys, [path])


def test_a_key_added_meanwhile_is_not_lost(path):
    edit = KeyFileEdit(path)
    succeeds("keys", "add", path)
    with pytest.raises(ConfigError, match="Something else changed"):
        edit.save(edit.keyring.retire())
    assert len(Keyring.load(path).keys) == 2


def test_a_wrapped_file_holds_no_secret_through_a_rotation(path, keys, kms):
    succeeds("keys", "wrap", path, "--kms", FIRST)
    succeeds("keys", "add", path)
    kms.calls.clear()
    succeeds("keys", "promote", path)
    assert kms.calls == ["unwrap"] * 2
    loaded = Keyring.load(path)
    assert (loaded.keys[0], loaded.kms) == (keys.writing, FIRST)
    for key in loaded.keys:
        assert base64.b64encode(key._secret).decode()[:20] not in path.read_text()
    loaded.retire().save(path)
    assert [entry["id"] for entry in json.loads(path.read_text())["keys"]] == [loaded.writing.id]


def test_moving_to_another_kms_key_and_back_to_none(path, keys):
    bare = path.read_text()
    for uri in FIRST, SECOND:
        succeeds("keys", "wrap", path, "--kms", uri)
        assert (Keyring.load(path), Keyring.load(path).kms) == (keys, uri)
    with pytest.raises(ConfigError, match="refused"):
        Keyring.parse(path.read_text().replace(SECOND, FIRST))
    succeeds("keys", "unwrap", path)
    assert path.read_text() == bare


@pytest.mark.parametrize(
    "uri", ["", "first", "hcvault://u:hunter2@h/t/keys/first", "hcvault:///t/keys/none"]
)
def test_a_kms_that_cannot_be_used_changes_nothing(path, uri):
    before = path.read_text()
    for command in ("wrap", path), ("new", path.with_name("new.json")):
        status, _, err = sealpoint("keys", *command, "--kms", uri)
        assert (status, "KMS key" in err, "hunter2" in err) == (2, True, False)
    assert (path.read_text(), list(path.parent.iterdir())) == (before, [path])


def test_wrapped_keys_cannot_change_places(path, keys):
    keys.add().wrap(FIRST).save(path)
    document = json.loads(path.read_text())
    one, two = document["keys"]
    one["wrapped"], two["wrapped"] = two["wrapped"], one["wrapped"]
    with pytest.raises(ConfigError):
        Keyring.parse(json.dumps(document))
