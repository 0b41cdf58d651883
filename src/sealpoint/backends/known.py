"""Which backend a saver belongs to."""

import copy
from functools import cache
from typing import Any

from sealpoint.backends.base import Backend
from sealpoint.backends.generic.saver import GENERIC, GENERIC_WITH_INTEGERS
from sealpoint.backends.memory.saver import MEMORY
from sealpoint.backends.mongodb.saver import MONGODB
from sealpoint.backends.postgres.saver import POSTGRES
from sealpoint.backends.sqlite.saver import SQLITE
from sealpoint.seal.rows import ValueLayout

_BY_SAVER = {name: each for each in (MEMORY, SQLITE, POSTGRES, MONGODB) for name in each.savers}


def backend_of(saver: object) -> Backend:
    names = (f"{cls.__module__}.{cls.__name__}" for cls in type(saver).__mro__)
    return next((_BY_SAVER[name] for name in names if name in _BY_SAVER), GENERIC)


def backend_around(saver: object, leaves: list[Any]) -> Backend:
    """The backend for a saver, which may be a wrapper around the `leaves`."""
    if (own := backend_of(saver)) is not GENERIC:
        return own
    found = set(map(backend_of, leaves))
    if len(found) == 1 and GENERIC not in found:
        return _behind_a_wrapper(found.pop())
    counts = any(type(leaf.get_next_version(None, None)) is int for leaf in leaves)
    return GENERIC_WITH_INTEGERS if counts else GENERIC


@cache
def _behind_a_wrapper(backend: Backend) -> Backend:
    """A wrapper may answer a load with what it was handed, so that has to be whole."""
    if not backend.layout.has_value_rows:
        return backend
    whole = copy.copy(backend)
    whole.layout = ValueLayout.UNKNOWN
    return whole
