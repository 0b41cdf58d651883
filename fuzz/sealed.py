"""The sealed record's parser, and the rules that act on an authentic header."""

import os
from contextlib import suppress

import ormsgpack
import zstandard

from sealpoint import Keyring, Limits, SealpointError
from sealpoint.seal import compaction, gate, locations, record, segments, writes
from sealpoint.seal.headers import CacheHeader, CheckpointHeader, Header, WriteHeader
from sealpoint.seal.rows import Encoded

KEYS = Keyring.generate()
SEALER = record.Sealer(KEYS, Limits(max_bytes=2**20, max_decompressed_bytes=2**20))
LOCATION = locations.of_value("thread", "", "channel", 1)
ITEMS = [f"item {n} " * 8 for n in range(12)]
# With a fixed salt, the corpus of one run serves the next.
SEGMENTS = [bytes(16) + ormsgpack.packb(part)[1:] for part in (ITEMS[:9], ITEMS[9:])]
BY_NAME = {segments.name_of(segment): segment for segment in SEGMENTS}


def authentic(plain, encoding=0):
    prefix, nonce = bytes((2, encoding)) + bytes.fromhex(KEYS.writing.id), os.urandom(12)
    cipher = record._cipher(KEYS.writing, LOCATION.scope)
    return prefix + nonce + cipher.encrypt(nonce, plain, b"sealpoint/1" + prefix + LOCATION.address)


def record_seeds():
    body = Encoded("msgpack", b"\xa1a" * 200)
    header = ormsgpack.packb({"tag": "null"})
    plain = len(header).to_bytes(4) + header
    sealed = SEALER.seal(KEYS.writing, LOCATION, Header(), body, compress=True)
    return [sealed.data, plain, zstandard.compress(plain + bytes(999))]


def open_record(data):
    """As a record, and as the plain text of an authentic one, to get past the cipher."""
    for each in data, authentic(data), authentic(data, 1):
        with suppress(SealpointError):
            SEALER.open(LOCATION, each, Header)


def header_seeds():
    named = [[name, owner] for name, owner in zip(BY_NAME, ("c1", None), strict=True)]
    layout = [b"\x9c", named, [[n, 16, len(segment)] for n, segment in enumerate(SEGMENTS)]]
    checkpoint = {"parent": "c1", "metadata": ["null", b""], "held": [], "apart": ["a"]}
    checkpoint |= {"compact": {"log": layout}, "counts_on": [["task", 0]]}
    checkpoint |= {"trails": {"delta": ["c1", False, bytes(16)]}}
    write = {"slot": 0, "call": [[-4, -3], [0, 2]], "path": "", "run": bytes(8)}
    return [ormsgpack.packb({"tag": "null", **h}) for h in (checkpoint, write, {"expires": 1.0})]


def check_header(data):
    """A header is authentic here, so only a fault of a writer could bring it about."""
    sealed = authentic(len(data).to_bytes(4) + data)
    with suppress(SealpointError):
        SEALER.open(LOCATION, sealed, CacheHeader)
    with suppress(SealpointError):
        header = SEALER.open(LOCATION, sealed, WriteHeader).header
        writes.complete_writes([writes.Write("task", "channel", header, None)], [("task", 0)])
    with suppress(SealpointError):
        header = SEALER.open(LOCATION, sealed, CheckpointHeader).header
        assert all(
            name for name in gate.needs_of(header, "").value_rows if name not in header.in_rows
        )
        for layout in header.compact.values():
            value, sizes = segments.assemble(layout, lambda n, _: BY_NAME.get(n), SEALER.limits)
            assert len(value) <= SEALER.limits.max_bytes + len(layout.head)
            with suppress(ValueError):  # A load would have refused it before any child is written.
                ormsgpack.unpackb(value)
                old = compaction.CompactValue(layout, value, sizes)
                if compaction.is_compactable(Encoded("msgpack", value)):
                    extend(old, ormsgpack.packb([*ITEMS[1:], "new"]))


def extend(old, data):
    new, made = compaction.compacted(data, old, None)
    assert (
        segments.assemble(new.layout, lambda n, _: (BY_NAME | made).get(n), SEALER.limits)[0]
        == data
    )
