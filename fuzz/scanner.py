"""The commands' target. A command goes on past a bad row, so no error at all may come out."""

import json
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from sealpoint import Keyring, Limits, SealpointError
from sealpoint.admin.commands.scan import Scanner
from sealpoint.admin.commands.show.command import History, State
from sealpoint.admin.commands.show.marks import Marker
from sealpoint.admin.reports import Report
from sealpoint.admin.thread.reading import RowReader
from sealpoint.admin.thread.verification import verify_thread
from sealpoint.backends.database import CheckpointRow, WriteRow
from sealpoint.backends.sqlite.database import SqliteDatabase
from sealpoint.cli.thread_json import ThreadJson
from sealpoint.cli.tree import ThreadView
from sealpoint.codec.settings import Settings
from sealpoint.seal.rows import Address, Encoded

SETTINGS = Settings(limits=Limits(max_decompressed_bytes=2**20))


@cache
def _parts():
    folder = tempfile.TemporaryDirectory()
    with closing(sqlite3.connect(path := Path(folder.name, "empty.sqlite"))) as connection:
        SqliteSaver(connection).setup()
    reader = RowReader(SqliteDatabase(path, writable=False), Keyring.generate(), SETTINGS.limits)
    scanner = Scanner(reader, SETTINGS, tries_loading=True)
    return reader, scanner, Marker(SETTINGS, has_allowlist=True), folder


def scan_rows(data):
    reader, scanner, marker, _ = _parts()
    for tag in "msgpack", "json", "plain", "sealpoint":
        rows = (
            CheckpointRow("t", "", "1", None, tag, data, data),
            WriteRow("t", "", "1", "task", 0, "", "channel", tag, data),
        )
        for row in rows:
            scanner.see(row)
        verify_thread(reader, "t", Report(), accept_unsealed=True, rows=rows)
    for tag in "msgpack", "json":
        try:
            value = reader.inert(Encoded(tag, data))
        except SealpointError:
            continue
        state = State(Address("t", "", "1"), False, value, {}, [])
        history = History([], 0, state, [])
        assert all(map(str.isprintable, ThreadView(marker, full=False).lines("t", history)))
        json.loads("\n".join(ThreadJson(marker).lines("t", history)))
