"""Without `compress=True` only the version tables are compressed, so size tells no more."""

import random
import sqlite3
from contextlib import closing

import ormsgpack
import pytest
import zstandard
from langgraph.checkpoint.base import empty_checkpoint

from sealpoint import CorruptDataError, Keyring, protect
from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.seal import compression, locations
from sealpoint.seal.cleartext import dump_plain
from sealpoint.seal.headers import CheckpointHeader
from sealpoint.seal.record import Sealer
from sealpoint.seal.rows import Encoded

from fuzz import sealed as fuzzed
from tests.support.chats import idle
from tests.support.cli import succeeds
from tests.support.stores import thread

KEYS = Keyring.generate()
LOCATION = locations.of_checkpoint("t", "", "c", {}, None)
VERSIONS = {f"branch:to:node-{n}": f"{n:032}.0.5" for n in range(20)}
TABLES = {"channel_versions": VERSIONS, "versions_seen": {"n": VERSIONS}, "updated_channels": None}
ENCODINGS = {"msgpack": ormsgpack.packb, PLAIN_JSON: dump_plain}


def sealed(tag, checkpoint, text=""):
    header = CheckpointHeader(parent=None, metadata=("json", text.encode()), inline=[], in_rows=[])
    body = Encoded(tag, ENCODINGS[tag](checkpoint))
    record = Sealer(KEYS).seal(KEYS.writing, LOCATION, header, body).data
    opened = Sealer(KEYS).open(LOCATION, record, CheckpointHeader)
    assert (opened.body, opened.header, opened.was_compressed) == (body, header, False)
    return len(record), len(body.data)


def noise(size):
    return random.Random(0).randbytes(size // 2).hex()


@pytest.mark.parametrize("tag", ENCODINGS)
@pytest.mark.parametrize("size", [0, 1000, 300_000])
def test_the_tables_shrink_and_the_text_does_not(tag, size):
    sizes = {
        sealed(tag, {"channel_values": {"text": text}, **TABLES}, text)
        for text in ("a" * size, noise(size))
    }
    ((record, body),) = sizes
    assert 2 * size < record < body + size - 1000


@pytest.mark.parametrize("tag", ENCODINGS)
@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda text: {**TABLES, "pending_sends": [text]},
        lambda text: {**TABLES, "channel_values": {"text": text}},
        lambda text: {"channel_values": {"channel_versions": {}, "text": text}},
        lambda text: {**TABLES, "channel_values": {"doc": {"channel_versions": {"text": text}}}},
    ],
)
def test_text_that_follows_the_tables_is_not_compressed_with_them(tag, checkpoint):
    assert sealed(tag, checkpoint("a" * 1000)) == sealed(tag, checkpoint(noise(1000)))


def test_the_frame_is_one_that_any_zstd_reads():
    body = Encoded("msgpack", ormsgpack.packb({"channel_values": noise(300_000), **TABLES}))
    frame = compression.version_tables(b"header" + body.data, body)
    assert zstandard.decompress(frame) == b"header" + body.data


def test_rotate_does_not_go_on_to_compress_the_text(store, keys, tmp_path):
    protect(idle(store.saver()), keys=keys).invoke({"messages": ["a" * 5000]}, thread())
    before = [row["checkpoint"] for row in store.rows("checkpoints")]
    assert any(record[1] == 1 for record in before)
    keys.add().promote().save(key_file := tmp_path / "keys.json")
    succeeds("rotate", store.location, "--keys", key_file)
    after = [row["checkpoint"] for row in store.rows("checkpoints")]
    assert after != before
    assert sorted(map(len, after)) == sorted(map(len, before))


def test_copy_compresses_the_tables_and_no_value_that_has_their_name(store, keys, tmp_path):
    keys.save(key_file := tmp_path / "keys.json")
    for name, text in ("a", "a" * 5000), ("b", noise(5000)):
        checkpoint = empty_checkpoint() | TABLES | {"id": "1", "ts": "", "updated_channels": []}
        checkpoint["channel_values"] = {"doc": {"channel_versions": text}}
        store.saver().put(thread(name, checkpoint_ns=""), checkpoint, {}, {})
    succeeds("copy", store.location, tmp_path / "copy.sqlite", "--keys", key_file)
    with closing(sqlite3.connect(tmp_path / "copy.sqlite")) as copy:
        ((size,),) = copy.execute("SELECT DISTINCT length(checkpoint) FROM checkpoints")
    assert 5000 < size < 5000 + len(ormsgpack.packb(TABLES)) / 2


@pytest.mark.parametrize("size", [0, 50])
def test_an_authentic_frame_that_is_cut_short_is_malformed(size):
    frame = zstandard.FRAME_HEADER + b"\xa0" + size.to_bytes(4, "little")
    with pytest.raises(CorruptDataError):
        fuzzed.SEALER.open(fuzzed.LOCATION, fuzzed.authentic(frame, 1), CheckpointHeader)
