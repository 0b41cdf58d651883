import json
import stat
import traceback

import pytest

from sealpoint import ConfigError, Keyring


def test_saved_privately_and_atomically(path, keys):
    path.chmod(0o644)
    keys.add().save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert len(Keyring.load(path).keys) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", " "])
def test_survives_editors_and_secret_managers(path, keys, monkeypatch, encoding, newline):
    text = path.read_text().replace("\n", newline) + newline
    path.write_bytes(text.encode(encoding))
    assert Keyring.load(path) == Keyring.parse(text) == keys
    for value in text, "\ufeff" + text, f"{path}\r\n":
        monkeypatch.setenv("SEALPOINT_KEYS", value)
        assert Keyring.from_env() == keys


def test_a_malformed_keyring_is_an_error_that_holds_no_key(path, monkeypatch):
    text = path.read_text()
    document = json.loads(text)
    (entry,) = document["keys"]
    secret = entry["secret"]
    for value in (
        *("", text[:-5], text[1:], secret, "{}", text.replace(secret, secret[::-1])),
        text.replace(secret[:4], "AAAA"),
        json.dumps(document | {"keys": []}),
        json.dumps(document | {"keys": [entry, entry]}),
        json.dumps(document | {"sealpoint_keys": 2}),
        json.dumps(document | {"sealpoint_keys": 2, "kms": "hcvault:///transit/keys/first"}),
        json.dumps(document | {"sealpoint_keys": 3}),
    ):
        monkeypatch.setenv("SEALPOINT_KEYS", value)
        for read, arguments in (
            (Keyring.from_env, ()),
            (Keyring.load, (value,)),
            (Keyring.parse, (value,)),
        ):
            with pytest.raises(ConfigError) as caught:
                read(*arguments)
            assert secret[5:-5] not in "".join(traceback.format_exception(caught.value))


def test_repr_holds_ids_only(path, keys):
    assert keys.writing.id in repr(keys)
    assert repr(keys).count("Key(") == 2
    assert json.loads(path.read_text())["keys"][0]["secret"] not in repr(keys)
    assert "\\x" not in repr(keys)


def test_rotation_steps(keys):
    added = keys.add()
    old, new = added.keys
    assert (added.writing, added.retire()) == (old, added)
    assert added.promote().writing == new
    assert added.promote().retire().keys == (new,)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(" \r\n", "it is empty"), ('\n{\n  // ours\n  "keys": []}', "JSON, at line 3")],
)
def test_a_file_that_is_not_json_says_where(text, cause):
    with pytest.raises(ConfigError, match=cause):
        Keyring.parse(text)
