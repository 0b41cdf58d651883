"""Data goes to stdout; everything else goes to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

CLEAN, FINDINGS, ERROR = 0, 1, 2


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
