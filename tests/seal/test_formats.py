"""What each released format stored still opens, and the sealed format is as its page says."""

import base64
import json
import os
import shutil
from pathlib import Path

import ormsgpack
import pytest
from langgraph.types import Command

from sealpoint import Keyring, TamperError, protect
from sealpoint.seal import places
from sealpoint.seal.sealer import Contents, Sealer

from tests.seal import specification
from tests.support import fixtures
from tests.support.graphs import DATA, strict
from tests.support.shop import shop
from tests.support.stores import MongoDB, Postgres, thread
from tests.support.values import CLASSES, cases, exactly

# .ci/versions adds folders that other Pythons have just written.
FOLDERS = [*DATA.glob("format-*"), *map(Path, os.environ.get("MORE_FIXTURES", "").split())]
VECTORS = json.loads((DATA / "format-1" / "vectors.json").read_text())
SECRET = base64.b64decode(VECTORS["keyring"]["keys"][0]["secret"])
SEALER = Sealer(Keyring.parse(json.dumps(VECTORS["keyring"])))
PLACES = {
    "checkpoint": places.of_checkpoint,
    "value": places.of_value,
    "write": places.of_write,
    "cache": places.of_cache_entry,
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_stored_values_load(folder):
    expected = cases()
    for name, stored in fixtures.load(folder / "values.json").items():
        assert exactly(expected[name], strict(*CLASSES).loads_typed(tuple(stored))), name


@pytest.mark.stores("sqlite", "postgres", "mongodb")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_stored_threads_resume(store, folder):
    if isinstance(store, Postgres | MongoDB):
        store.restore(fixtures.load(folder / f"{type(store).__name__.lower()}.json"))
    else:
        shutil.copy(folder / "store.sqlite", store.path)
    keys = Keyring.load(folder / "keys.json")
    for name in "protected", "sealed", "compressed":
        graph = protect(shop(store.saver()), keys=None if name == "protected" else keys)
        assert graph.get_state(thread(name)).metadata["api_key"] == "sk-live-key"
        assert graph.invoke(Command(resume=True), thread(name)) == {
            "card": "card-4242",
            "approved": True,
            "items": ["item-crimson", "gift"],
            "notes": ["noted"],
            "ledger": ["ledger-entry", "2"],
        }


@pytest.mark.parametrize("vector", VECTORS["valid"], ids=lambda vector: vector["name"])
def test_valid_vectors(vector, monkeypatch):
    nonce, plain, record = (bytes.fromhex(vector[key]) for key in ("nonce", "plaintext", "record"))
    kind, parts, facts = vector["kind"], vector["place"], dict(vector["header"])
    assert specification.seal(SECRET, nonce, kind, parts, plain, record[1]) == record
    if "metadata" in facts:
        facts["metadata"] = [facts["metadata"][0], facts["metadata"][1].encode()]
    contents = Contents(facts.pop("tag"), bytes.fromhex(vector["body"]), facts)
    assert SEALER.open(PLACES[kind](*parts), record) == contents
    if not record[1]:
        monkeypatch.setattr(os, "urandom", lambda _: nonce)
        assert SEALER.seal(PLACES[kind](*parts), contents) == record


@pytest.mark.parametrize("vector", VECTORS["invalid"], ids=lambda vector: vector["name"])
def test_invalid_vectors(vector):
    with pytest.raises(TamperError):
        SEALER.open(PLACES[vector["kind"]](*vector["place"]), bytes.fromhex(vector["record"]))


def test_nonces_are_not_reused():
    place, contents = places.of_value("t", "", "c", 1), Contents("msgpack", ormsgpack.packb(1), {})
    assert len({SEALER.seal(place, contents)[10:22] for _ in range(100)}) == 100
