"""What each released format stored still opens, and the sealed format is as its page says."""

import base64
import json
import os
import shutil
from pathlib import Path

import ormsgpack
import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import (
    CorruptDataError,
    Keyring,
    RestoreError,
    RollbackError,
    SealpointError,
    TamperError,
    protect,
    verify,
)
from sealpoint.seal import deltas, locations, segments
from sealpoint.seal.headers import CacheHeader, CheckpointHeader, Header, WriteHeader
from sealpoint.seal.record import Sealer
from sealpoint.seal.rows import Encoded
from sealpoint.seal.writes import Write

from tests.seal import specification
from tests.support import fixtures
from tests.support.chats import Journal, idle, message
from tests.support.graphs import DATA, strict
from tests.support.releases import HAS, needs
from tests.support.shop import shop
from tests.support.stores import MongoDB, Postgres, thread
from tests.support.values import CLASSES, cases, exactly

# .ci/versions adds folders that other Pythons have just written.
FOLDERS = [*DATA.glob("format-*"), *map(Path, os.environ.get("MORE_FIXTURES", "").split())]
VECTORS = json.loads((DATA / "format-1" / "vectors.json").read_text())
SECRET = base64.b64decode(VECTORS["keyring"]["keys"][0]["secret"])
KEYS = Keyring.parse(json.dumps(VECTORS["keyring"]))
SEALER = Sealer(KEYS)
HEADERS = {"checkpoint": CheckpointHeader, "write": WriteHeader, "cache": CacheHeader}
LOCATIONS = {
    "checkpoint": locations.of_checkpoint,
    "value": locations.of_value,
    "write": locations.of_write,
    "cache": locations.of_cache_entry,
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_stored_values_load(folder):
    expected = cases()
    for name, stored in fixtures.load(folder / "values.json").items():
        if name == "framework" and not HAS["TimeoutPolicy"]:
            with pytest.raises(RestoreError, match=r"Install langgraph 1\.2"):
                strict(*CLASSES).loads_typed(tuple(stored))
        else:
            assert exactly(expected[name], strict(*CLASSES).loads_typed(tuple(stored))), name


def restored(store, folder):
    if isinstance(store, Postgres | MongoDB):
        store.restore(fixtures.load(folder / f"{type(store).__name__.lower()}.json"))
    else:
        shutil.copy(folder / "store.sqlite", store.path)
    return Keyring.load(folder / "keys.json")


@pytest.mark.stores("sqlite", "postgres", "mongodb")
@pytest.mark.parametrize(
    "folder", [each for each in FOLDERS if each.name != "format-1"], ids=lambda folder: folder.name
)
@needs("DeltaChannel")
def test_stored_long_threads_go_on(store, folder):
    keys, witness = restored(store, folder), InMemoryStore()
    for namespace, key, value in fixtures.load(folder / "witnesses.json")[
        type(store).__name__.lower()
    ]:
        witness.put(tuple(namespace), key, value)
    assert {finding.thread_id for finding in verify(store.location, keys).findings} == {"protected"}
    graph = protect(idle(store.saver()), keys=keys, compact=True, witness=witness)
    messages = list(map(message, range(7)))
    history = [state.values["messages"] for state in graph.get_state_history(thread("compact"))]
    assert history == [messages[1:], *(messages[:n] for n in range(7, 0, -1))]
    store.saver().delete_thread("compact")
    with pytest.raises(RollbackError):
        graph.get_state(thread("compact"))
    graph = protect(idle(store.saver(), Journal), keys=keys)
    assert graph.invoke({"log": [3]}, thread("vouched")) == {"log": [0, 1, 2, 3]}


@pytest.mark.stores("sqlite", "postgres", "mongodb")
@needs("DeltaChannel")
def test_a_thread_of_format_1_requires_its_writes_from_its_next_step_on(store):
    keys = restored(store, DATA / "format-1")
    graph = protect(shop(store.saver()), keys=keys, compact=True)
    graph.invoke(Command(resume=True), thread("sealed"))
    assert {finding.thread_id for finding in verify(store.location, keys).findings} == {"protected"}
    rows = store.rows("writes")
    last = [row for row in rows if (row["thread_id"], row["channel"]) == ("sealed", "ledger")][-1]
    store.replace_rows("writes", [row for row in rows if row["task_id"] != last["task_id"]])
    with pytest.raises(TamperError, match="DeltaChannel"):
        graph.get_state(thread("sealed"))


@pytest.mark.stores("sqlite", "postgres", "mongodb")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@needs("DeltaChannel")
def test_stored_threads_resume(store, folder):
    keys = restored(store, folder)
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
    kind, parts, fields = vector["kind"], vector["place"], dict(vector["header"])
    assert specification.seal(SECRET, nonce, kind, parts, plain, record[1]) == record
    if "metadata" in fields:
        fields["metadata"] = [fields["metadata"][0], fields["metadata"][1].encode()]
    opened = SEALER.open(location := LOCATIONS[kind](*parts), record, HEADERS.get(kind, Header))
    assert opened.body == (fields["tag"], bytes.fromhex(vector["body"]))
    assert ormsgpack.unpackb(ormsgpack.packb(opened.header.stored(opened.body.tag))) == fields
    if not record[1]:
        monkeypatch.setattr(os, "urandom", lambda _: nonce)
        assert SEALER.seal(KEYS.writing, location, opened.header, opened.body).data == record


@pytest.mark.parametrize("vector", VECTORS["invalid"], ids=lambda vector: vector["name"])
def test_invalid_vectors(vector):
    with pytest.raises(TamperError):
        location = LOCATIONS[vector["kind"]](*vector["place"])
        SEALER.open(location, bytes.fromhex(vector["record"]), HEADERS.get(vector["kind"], Header))


COMPACT = fixtures.load(DATA / "format-2" / "vectors.json")


def value_in(vector):
    location = locations.of_checkpoint(*COMPACT["place"])
    header = SEALER.open(location, vector["record"], CheckpointHeader).header
    found = dict(vector["hosted"]) | header.segments
    return segments.assemble(header.compact["log"], lambda n, _: found.get(n), SEALER.limits)[0]


@pytest.mark.parametrize("vector", COMPACT["valid"], ids=lambda vector: vector["name"])
def test_valid_compact_vectors(vector):
    arguments = SECRET, vector["nonce"], "checkpoint", COMPACT["place"], vector["plaintext"]
    assert specification.seal(*arguments, version=2) == vector["record"]
    assert ormsgpack.unpackb(value_in(vector)) == vector["value"]
    header = ormsgpack.unpackb(vector["plaintext"][4:], option=ormsgpack.OPT_NON_STR_KEYS)
    found = [*header.get("segments", {}).values(), *(segment for _, segment in vector["hosted"])]
    assert specification.assemble(header["compact"]["log"], found) == value_in(vector)


@pytest.mark.parametrize("vector", COMPACT["invalid"], ids=lambda vector: vector["name"])
def test_invalid_compact_vectors(vector):
    with pytest.raises(SealpointError) as caught:
        value_in(vector)
    assert type(caught.value).__name__ == vector["error"]


def test_the_delta_digest_vector():
    line, summed = COMPACT["trail"]["line"], deltas.begun_at("c1", is_seeded=False)
    for checkpoint_id, slots in line:
        headers = [(row, WriteHeader(slot=slot, slots=[], path="")) for row, slot in slots]
        summed = deltas.extended(
            summed, checkpoint_id, [Write(r, "log", h, None) for r, h in headers]
        )
    assert summed.digest == specification.delta_digest(line) == COMPACT["trail"]["digest"]


def test_nonces_are_not_reused():
    arguments = KEYS.writing, locations.of_value("t", "", "c", 1), Header(), Encoded("null", b"")
    assert len({SEALER.seal(*arguments).data[10:22] for _ in range(100)}) == 100


def test_a_header_keeps_the_keys_of_a_later_release():
    location, header = locations.of_value("t", "", "c", 1), Header.from_stored({"later": [1]})
    record = SEALER.seal(KEYS.writing, location, header, Encoded("null", b""))
    assert SEALER.open(location, record.data, Header).header.stored("null") == {
        "tag": "null",
        "later": [1],
    }


@pytest.mark.parametrize(
    "stored", [{"slot": "first", "call": [], "path": ""}, {"slot": 0, "slots": [], "path": ""}]
)
def test_a_header_with_a_wrong_or_missing_key_is_refused(stored):
    location = locations.of_value("t", "", "c", 1)
    record = SEALER.seal(KEYS.writing, location, Header(other_keys=stored), Encoded("null", b""))
    with pytest.raises(CorruptDataError, match="does not follow the format"):
        SEALER.open(location, record.data, WriteHeader)
