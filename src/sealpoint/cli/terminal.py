"""Printing, progress bars and exit statuses. Data goes to stdout, and all else to stderr."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

CLEAN, FINDINGS, ERROR = 0, 1, 2
_PASSWORD = re.compile(
    r"""(:[/\\]{1,2}[^\s:/]*:)      # A URL that was taken for a path has lost a slash,
        (?:.*(?=@)|\S*(?=\.\.\.))   # and a long one is cut short.
      | (password\s*=\s*)(?:\\?'.*'|\S+)""",
    re.IGNORECASE | re.VERBOSE,
)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            # Saved data is read back as UTF-8, whatever the locale that it was written in.
            is_saved = stream is sys.stdout and not stream.isatty()
            reconfigure(encoding="utf-8" if is_saved else None, errors="backslashreplace")


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def tell_error(message: str) -> None:
    """Print an error without any password. It may quote a URL that was given by mistake."""
    tell(_PASSWORD.sub(r"\1\2***", message))


def finish(lines: Iterable[str], advice: Iterable[str], *, is_clean: bool) -> NoReturn:
    """End a command with its report, its advice and its exit status."""
    print("\n".join(lines))
    for line in advice:
        tell(line)
    raise typer.Exit(CLEAN if is_clean else FINDINGS)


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
