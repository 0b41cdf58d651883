"""Compressing a record's plain text: all of it if asked to, and else only its version tables.

A record's size shows how well it compresses, which can give away the text in it. The tables hold
only the names and versions of channels and nodes. So they become compressed blocks of their own,
and all before them stays in raw blocks of the same zstd frame.
"""

import msgpack
import zstandard

from sealpoint.codec.tags import PLAIN_JSON
from sealpoint.errors import CorruptDataError
from sealpoint.jsontext import load_plain
from sealpoint.limits import Limits
from sealpoint.seal.rows import Encoded

# Below this, zstd's frame costs more than it saves.
_WORTH_COMPRESSING = 200
_LEVEL = 3
_TABLES = frozenset({"channel_versions", "versions_seen", "updated_channels"})
_JSON_START = b'"channel_versions":{'

# RFC 8878: a single segment, whose size follows in four bytes.
_FRAME_START = zstandard.FRAME_HEADER + b"\xa0"
_FIRST_BLOCK = len(_FRAME_START) + 4
_BLOCK_TYPE_BITS = 0b110


# They are slow to make and not safe to share, and LangGraph starts new threads for each run.
_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


def _compress(data: bytes) -> bytes:
    try:
        compressor = _idle_compressors.pop()
    except IndexError:
        compressor = zstandard.ZstdCompressor(_LEVEL)
    frame = compressor.compress(data)
    _idle_compressors.append(compressor)
    return frame


def whole(plain: bytes) -> bytes | None:
    """Return a frame with all of the plain text compressed, or None if that saves nothing."""
    if len(plain) <= _WORTH_COMPRESSING:
        return None
    frame = _compress(plain)
    return frame if len(frame) < len(plain) else None


def version_tables(plain: bytes, body: Encoded) -> bytes | None:
    """The same, with only the tables compressed that end a checkpoint's `body`."""
    tables = _tables_at_end(body)
    if len(tables) <= _WORTH_COMPRESSING:
        return None
    parts: list[bytes | memoryview] = [_FRAME_START, len(plain).to_bytes(4, "little")]
    raw = memoryview(plain)[: -len(tables)]
    for start in range(0, len(raw), zstandard.BLOCKSIZE_MAX):
        block = raw[start : start + zstandard.BLOCKSIZE_MAX]
        parts += (len(block) << 3).to_bytes(3, "little"), block
    compressed = _compress(tables)
    frame = b"".join([*parts, compressed[zstandard.frame_header_size(compressed) :]])
    return frame if len(frame) < len(plain) else None


def _tables_at_end(body: Encoded) -> bytes:
    """Return the version tables that end a body. A value's keys of the same names are not those."""
    try:
        if body.tag == PLAIN_JSON:
            return _json_tables(body.data)
        return _msgpack_tables(body.data) if body.tag == "msgpack" else b""
    except (ValueError, msgpack.UnpackException, CorruptDataError):
        return b""


def _json_tables(data: bytes) -> bytes:
    # From a key inside a value, the rest would have too many closing braces to parse.
    _, start, rest = data.rpartition(_JSON_START)
    return start + rest if start and _TABLES.issuperset(load_plain(b"{" + start + rest)) else b""


def _msgpack_tables(data: bytes) -> bytes:
    # Nothing closes a map here, so only a walk from the start tells which keys are its own.
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    count, start = reader.read_map_header(), reader.tell()
    for _ in range(count):
        name = reader.unpack()
        reader.skip()
        if type(name) is not str or name not in _TABLES:
            start = reader.tell()
    return data[start:] if reader.tell() == len(data) else b""


def is_whole(frame: bytes) -> bool:
    """Tell a frame of `whole` from one of `version_tables`, which begins with a raw block."""
    block_type = int.from_bytes(frame[_FIRST_BLOCK : _FIRST_BLOCK + 1]) & _BLOCK_TYPE_BITS
    return not frame.startswith(_FRAME_START) or block_type != 0


def expanded(frame: bytes, limits: Limits) -> bytes:
    limit = limits.max_decompressed_bytes
    if zstandard.frame_content_size(frame) > limit:
        raise limits.exceeded("max_decompressed_bytes", "A compressed record")
    try:
        decompressor = _idle_decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    plain = decompressor.decompress(frame, max_output_size=limit)
    _idle_decompressors.append(decompressor)
    return plain
