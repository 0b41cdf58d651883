"""Every release opens tests/data/keys-2, and docs/formats.md says enough to open it by hand."""

import base64
import hashlib
import json

import ormsgpack
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from langgraph.store.memory import InMemoryStore

from sealpoint import Keyring, TenantKeys, UnknownKeyError

from tests.support.graphs import DATA
from tests.support.keys import fake_kms, tenant_of

FOLDER = DATA / "keys-2"


def read(name):
    return json.loads((FOLDER / name).read_text())


def test_the_wrapped_key_file(tmp_path):
    with fake_kms(fixture=base64.b64decode(read("transit-key.json")["secret"])):
        keys = Keyring.load(FOLDER / "keys.json")
        keys.save(tmp_path / "again.json")
    assert keys == Keyring.load(FOLDER / "bare-keys.json")
    assert (tmp_path / "again.json").read_text() == (FOLDER / "keys.json").read_text()


def test_a_file_without_a_kms_is_written_as_the_first_release_wrote_it(tmp_path):
    Keyring.load(DATA / "format-1/keys.json").save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (DATA / "format-1/keys.json").read_text()


def test_the_key_store():
    frozen, key_store = read("key-store.json"), InMemoryStore()
    for namespace, name, value in frozen["items"]:
        key_store.put(tuple(namespace), name, value)
    tenants = TenantKeys(Keyring.load(FOLDER / "bare-keys.json"), key_store, tenant_of)
    with pytest.raises(UnknownKeyError, match="erased"):
        tenants.key(frozen["key_ids"].pop("gone"))
    assert {name: tenants.writing_key(name).id for name in ("acme", "zoë")} == frozen["key_ids"]


def test_the_key_store_follows_its_description():
    def hkdf(secret, info, size):
        return HKDF(SHA256(), size, None, info).derive(secret)

    roots = {key["id"]: base64.b64decode(key["secret"]) for key in read("bare-keys.json")["keys"]}
    opened = {}
    for (_, kind), key_id, value in read("key-store.json")["items"]:
        if kind == "writing":
            continue
        data = base64.b64decode(value["wrapped"])
        cipher = AESGCM(hkdf(roots[value["root"]], b"sealpoint/1 tenant keys", 32))
        address = f"sealpoint/1 {kind} {key_id} {value['tenant']}".encode()
        if plain := cipher.decrypt(data[:12], data[12:], address):
            secret, _, name = ormsgpack.unpackb(plain)
            assert key_id == "7e4a" + hkdf(secret, b"sealpoint/1 key id", 8)[2:].hex()
            assert (
                value["tenant"] == hashlib.sha256(f"sealpoint/1 tenant{name}".encode()).hexdigest()
            )
        opened[key_id] = kind
    assert sorted(opened.values()) == ["erasures", "keys", "keys"]
