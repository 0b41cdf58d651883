import asyncio
import os
import threading

import pytest

from sealpoint import ConfigError, KeyFile, KeyProvider, Keyring, UnavailableError, UnknownKeyError
from sealpoint.blocking import off_loop
from sealpoint.keys import keyfile
from sealpoint.keys.provider import checked_provider, listed_keys

FIRST = "hcvault:///transit/keys/first"


@pytest.fixture
def reads(monkeypatch):
    """The thread of each reading of the file."""
    threads, read = [], keyfile.read_file
    monkeypatch.setattr(
        keyfile, "read_file", lambda *a: threads.append(threading.current_thread()) or read(*a)
    )
    return threads


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]


def test_follows_a_rotation(path, keys, clock):
    followed = KeyFile(path)
    old = followed.writing_key()
    assert isinstance(followed, KeyProvider)
    (rotated := keys.add().promote()).save(path)
    clock.sleep(1)
    assert followed.writing_key() == rotated.writing
    assert followed.key(old.id) is old
    assert listed_keys(followed) == rotated.keys
    rotated.retire().save(path)
    clock.sleep(1)
    with pytest.raises(UnknownKeyError):
        followed.key(old.id)


def test_a_change_that_keeps_the_size_and_times(path, keys, clock):
    (added := keys.add()).save(path)
    followed, before = KeyFile(path), path.stat()
    added.promote().save(path.with_name("next"))
    path.write_bytes(path.with_name("next").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    clock.sleep(1)
    assert followed.writing_key() == added.keys[1]


def test_a_kubernetes_secret_and_a_changed_working_folder(tmp_path, keys, clock, monkeypatch):
    def mount(name, keyring):
        (tmp_path / name).mkdir()
        keyring.save(tmp_path / name / "keys.json")
        (tmp_path / "..data_tmp").symlink_to(name)
        os.replace(tmp_path / "..data_tmp", tmp_path / "..data")

    mount("..1", keys)
    (tmp_path / "keys.json").symlink_to("..data/keys.json")
    monkeypatch.chdir(tmp_path)
    followed = KeyFile("keys.json")
    monkeypatch.chdir("..1")
    mount("..2", rotated := keys.add().promote())
    clock.sleep(1)
    assert followed.writing_key() == rotated.writing


def test_an_unknown_id_is_looked_for_at_once_and_at_a_bounded_rate(path, keys, clock, reads):
    followed = KeyFile(path)
    (added := keys.add()).save(path)
    assert followed.key(added.keys[1].id) == added.keys[1]
    for number in range(1000):
        with pytest.raises(UnknownKeyError):
            followed.key(f"{number:016x}")
    assert len(reads) <= 22
    (added := added.add()).save(path)
    clock.sleep(0.2)
    assert followed.key(added.keys[2].id) == added.keys[2]


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "a folder"])
def test_a_bad_file_leaves_the_last_good_keys(path, keys, clock, caplog, damage):
    followed, text = KeyFile(path), path.read_text()
    path.unlink()
    if damage == "a folder":
        path.mkdir()
    elif damage != "missing":
        path.write_text(text[:-9] if damage == "cut short" else "")
    for _ in range(30):
        clock.sleep(1)
        assert followed.writing_key() == keys.writing
    (logged,) = errors(caplog)
    assert str(path) in logged
    assert text.split('"secret": "')[1][:20] not in caplog.text
    with pytest.raises(ConfigError):
        KeyFile(path)
    if damage == "a folder":
        path.rmdir()
    (rotated := keys.add().promote()).save(path)
    clock.sleep(1)
    assert followed.writing_key() == rotated.writing


def test_the_kms_unwraps_each_key_once_and_is_retried(path, keys, clock, kms, caplog):
    keys.wrap(FIRST).save(path)
    followed = KeyFile(path)
    Keyring.load(path).add().promote().save(path)
    kms.calls.clear()
    kms.is_down = True
    for _ in range(15):
        clock.sleep(1)
        assert followed.writing_key() == keys.writing
    assert (len(kms.calls), len(errors(caplog))) == (2, 1)
    kms.is_down = False
    for _ in range(15):
        clock.sleep(1)
        writing = followed.writing_key()
    assert len(kms.calls) == 3
    assert writing == Keyring.load(path).writing != keys.writing


def test_the_file_is_never_read_on_an_event_loop(path, keys, clock, reads):
    followed = checked_provider(KeyFile(path))
    (added := keys.add()).save(path)
    reads.clear()

    async def use():
        await off_loop(followed.key, added.keys[1].id)
        clock.sleep(1)
        for _ in range(5):
            await off_loop(followed.writing_key)

    asyncio.run(use())
    assert len(reads) == 2
    assert threading.current_thread() not in reads


def test_an_applications_provider_is_called_off_the_loop_and_checked(keys):
    class Own:
        def writing_key(self, tenant=None):
            assert threading.current_thread() is not threading.main_thread()
            return keys.writing_key()

        def key(self, key_id):
            return None

    own = checked_provider(Own())
    assert asyncio.run(off_loop(own.writing_key)) == keys.writing
    assert listed_keys(own) is None
    with pytest.raises(ConfigError, match="Own gave a NoneType"):
        own.key(keys.writing.id)


def test_a_new_key_that_the_kms_cannot_unwrap_is_an_outage_and_no_forgery(path, keys, clock, kms):
    keys.wrap(FIRST).save(path)
    followed = KeyFile(path)
    (added := Keyring.load(path).add()).save(path)
    kms.is_down = True
    for _ in range(2):
        with pytest.raises(UnavailableError, match="KMS"):
            followed.key(added.keys[1].id)
    assert followed.key(keys.writing.id) == keys.writing
    kms.is_down = False
    clock.sleep(keyfile.RETRY_SECONDS)
    assert followed.key(added.keys[1].id) == added.keys[1]
    with pytest.raises(UnknownKeyError):
        followed.key("00" * 8)
