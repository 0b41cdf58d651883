"""Data goes to stdout; everything else goes to stderr."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

CLEAN, FINDINGS, ERROR = 0, 1, 2
# A URL that was taken for a path has lost one of its slashes.
_PASSWORD = re.compile(r"(:[/\\]/?)\S*(?=@)|(password=)\S+")


class _Redacting:
    """A stream that hides passwords. A usage error quotes its arguments, URLs among them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(_PASSWORD.sub(r"\1\2***", text))

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # It would be a way around `write`.
            raise AttributeError(name)
        return getattr(self._stream, name)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            # Saved data is read back as UTF-8, whatever the locale that it was written in.
            is_saved = stream is sys.stdout and not stream.isatty()
            reconfigure(encoding="utf-8" if is_saved else None, errors="backslashreplace")
    sys.stderr = _Redacting(sys.stderr)
    # The driver logs its own account of a failure that the command then reports in one line.
    logging.getLogger("psycopg").setLevel(logging.CRITICAL)


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
