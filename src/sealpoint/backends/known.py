"""Which backend a saver belongs to. A backend is imported when one of its savers is first seen."""

import copy
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.backends.base import Backend
from sealpoint.backends.generic.quirks import Quirks, quirks_of
from sealpoint.seal.rows import ValueLayout

_LIBRARIES = ("langgraph.checkpoint.", "langgraph_checkpoint_")


def backend_of(saver: object) -> Backend:
    for cls in type(saver).__mro__:
        name = f"{cls.__module__}.{cls.__name__}"
        backend = _in_package(name.removeprefix(_LIBRARIES[0]).partition(".")[0])
        if backend and name in backend.savers:
            return backend
    from sealpoint.backends.generic.saver import GENERIC

    return GENERIC


def _in_package(package: str) -> Backend | None:
    """Return the backend for the savers in `langgraph.checkpoint.<package>`, if there is one."""
    match package:
        case "memory":
            from sealpoint.backends.memory.saver import MEMORY

            return MEMORY
        case "sqlite":
            from sealpoint.backends.sqlite.saver import SQLITE

            return SQLITE
        case "postgres":
            from sealpoint.backends.postgres.saver import POSTGRES

            return POSTGRES
        case "mongodb":
            from sealpoint.backends.mongodb.saver import MONGODB

            return MONGODB
    return None


def library_class(cls: type, *, inherited: bool = False) -> type | None:
    """Return the published saver class that a class is or extends, or None if it has none.

    With `inherited`, the class itself does not count: that of a view has its saver's module.
    """
    for each in cls.__mro__[inherited:]:
        is_saver = issubclass(each, BaseCheckpointSaver) and each is not BaseCheckpointSaver
        if is_saver and each.__module__.startswith(_LIBRARIES):
            return each
    return None


def without_own_code(view: Any) -> Any:
    """Return a saver's view as its library's class, or None if the application wrote all of it."""
    _, *classes = type(view).__mro__
    if (library := library_class(type(view), inherited=True)) is None:
        return None
    before = classes[: classes.index(library)]
    own = [cls for cls in before if not cls.__module__.startswith("sealpoint.")]
    return super(own[-1], view) if own else view


def backend_around(saver: object, leaves: list[Any]) -> Backend:
    """Return the backend for a saver, which may be a wrapper around the `leaves`."""
    if not (own := backend_of(saver)).is_generic:
        return own
    found = set(map(backend_of, leaves))
    if len(found) == 1 and not (only := found.pop()).is_generic:
        return _behind_a_wrapper(only)
    from sealpoint.backends.generic.saver import GENERIC_WITH_INTEGERS

    counts = any(type(leaf.get_next_version(None, None)) is int for leaf in leaves)
    return GENERIC_WITH_INTEGERS if counts else own


@cache
def _behind_a_wrapper(backend: Backend) -> Backend:
    """Return a backend that hands over whole checkpoints: a wrapper may answer a load with one."""
    if not backend.layout.has_value_rows:
        return backend
    whole = copy.copy(backend)
    whole.layout = ValueLayout.UNKNOWN
    return whole


def is_unknown(saver: object) -> bool:
    """Tell whether a saver has neither a backend of its own nor known quirks."""
    return backend_of(saver).is_generic and quirks_of(saver) == Quirks()
