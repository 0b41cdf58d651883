"""Running the command: in this process where only its behaviour matters, or in one of its own."""

import contextlib
import io
import subprocess
import sys
from functools import cache
from typing import NamedTuple
from unittest import mock

import pytest
import typer.main

from sealpoint.cli import main

from tests.support.graphs import python_command

EVERY = pytest.mark.stores("sqlite", "postgres", "mongodb")
# Typer would build every command's parser again at each call.
_get_command = cache(typer.main.get_command)


class Result(NamedTuple):
    status: int
    out: str
    err: str


def sealpoint(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["sealpoint", *map(str, arguments)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(typer.main, "get_command", _get_command),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            return Result(end.code or 0, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    result = sealpoint(*arguments)
    assert result.status == 0, result
    return result.out


def plant(store, *records, thread_id="planted"):
    """Add a write for each tag and bytes."""
    template, column = store.rows("writes")[0], store.payload["writes"]
    planted = [
        template | {"thread_id": thread_id, "idx": n, "type": tag, column: data}
        for n, (tag, data) in enumerate(records)
    ]
    store.replace_rows("writes", store.rows("writes") + planted)


def start(*arguments, **options):
    command, defaults = python_command(*arguments)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, **(defaults | pipes | options))
