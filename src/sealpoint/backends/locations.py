"""From what an operator types to an open database. Importing this loads no driver."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Protocol, TypeAlias

from sealpoint.backends.mongodb import database_location as mongodb
from sealpoint.backends.postgres import database_location as postgres
from sealpoint.backends.sqlite import database_location as sqlite
from sealpoint.errors import ConfigError

if TYPE_CHECKING:
    from sealpoint.backends.database import Database

Location: TypeAlias = str | os.PathLike[str]


class _Form(Protocol):
    """What each backend's `database_location` module has."""

    DESCRIPTION: str
    EXTRA: str
    """The extra that installs its driver."""

    def is_own(self, location: str) -> bool: ...

    def label(self, location: str) -> str:
        """A name for reports, which holds no password."""

    def connect(self, location: str, *, writable: bool, create: bool) -> "Database":
        """With `create`, it makes the tables as the saver would, if there are none."""


_FORMS: tuple[_Form, ...] = (sqlite, postgres, mongodb)
FORMS_IN_WORDS = f"{', '.join(f.DESCRIPTION for f in _FORMS[:-1])} or {_FORMS[-1].DESCRIPTION}"


@contextmanager
def open_database(
    location: Location, *, writable: bool = False, create: bool = False
) -> Iterator["Database"]:
    form = _form_of(location)
    try:
        database = form.connect(os.fspath(location), writable=writable, create=create)
    except ImportError:
        raise ConfigError(
            f"The driver for {form.DESCRIPTION} is not installed",
            f"Install sealpoint with its [{form.EXTRA}] extra.",
        ) from None
    with closing(database):
        yield database


def label_of(location: Location) -> str:
    return _form_of(location).label(os.fspath(location))


def _form_of(location: Location) -> _Form:
    if not isinstance(location, str | os.PathLike):
        problem = f"A store cannot be opened from this {type(location).__name__}"
    elif form := next((f for f in _FORMS if f.is_own(os.fspath(location))), None):
        return form
    else:  # Not quoted: it may hold a password.
        problem = "The store is neither a file that exists nor a URL of a known kind"
    raise ConfigError(problem, f"Give {FORMS_IN_WORDS}.")
