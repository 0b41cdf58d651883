"""Items in the first format keep opening, and docs/formats.md is enough to open them."""

import base64
import hashlib
import hmac
import json
from datetime import UTC, datetime
from decimal import Decimal

import ormsgpack
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sealpoint import Keyring

from tests.store.backends import names
from tests.support.servers import ROOT

FOLDER = ROOT / "tests" / "data" / "items-1"
ROWS = json.loads((FOLDER / "items.json").read_text())
VALUES = {
    "bare": {},
    "tea": {"kind": "taste", "user id": 7, "text": "Likes oolong"},
    "/notes/é.md": {
        "kind": ["a"],
        "pair": (1, b"\0"),
        "on": datetime(2030, 1, 2, tzinfo=UTC),
        "cost": Decimal("1.10"),
    },
}
COMPARED = {
    "bare": {},
    "tea": {"kind": "taste", "user id": ["0x1.c000000000000p+2"]},
    "/notes/é.md": {"kind": [], "user id": None},
}


def test_frozen_items_open_and_are_found(backend):
    for row in ROWS:
        backend.plant(tuple(row["namespace"]), row["key"], row["value"])
    store = backend.sealed(Keyring.load(FOLDER / "keys.json"), searchable=["kind", "user id"])
    assert {item.key: item.value for item in store.search(("users",))} == VALUES
    for _ in range(2):
        assert names(store.search(("users",), filter={"user id": 7.0})) == ["tea"]
        assert names(store.search(("users",), filter={"user id": None})) == ["/notes/é.md", "bare"]


def as_json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digits(secret, text, count):
    return str(int.from_bytes(hmac.digest(secret, text, "sha256")) % 10**count).zfill(count)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["key"])
def test_the_page_specifies_them(row):
    (key,) = json.loads((FOLDER / "keys.json").read_text())["keys"]

    def derived(info):
        return HKDF(SHA256(), 32, None, info).derive(base64.b64decode(key["secret"]))

    cleartext = dict(row["value"])
    record = base64.b64decode(cleartext.pop("sealpoint"))
    scope = b"\0\0\0\4item" + as_json(row["namespace"])
    cipher = AESGCM(derived(b"sealpoint/1 subkey" + hashlib.sha256(scope).digest()))
    associated = b"sealpoint/1" + record[:10] + scope + as_json([row["key"], cleartext])
    plain = cipher.decrypt(record[10:22], record[22:], associated)
    fields = ormsgpack.unpackb(plain[4 : 4 + int.from_bytes(plain[:4])]).get("searchable", [])
    assert fields == list(COMPARED[row["key"]])

    secret = derived(b"sealpoint/1 search")
    tokens = [digits(secret, as_json(pair), 20) for pair in COMPARED[row["key"]].items()]
    made = "".join(filter(str.isdigit, key["created"]))[:14]
    mark = f"{made}{len(fields):02}{digits(key['id'].encode(), as_json(fields), 16)}"
    assert cleartext["sealpoint_index"] == mark + "".join(tokens)
    assert [cleartext[f"sealpoint_by_{name.replace(' ', '-20-')}"] for name in fields] == tokens
