"""Telling an application's classes from names that no encoder writes."""

import sys

from sealpoint.policy.names import TypeName, find_loaded, is_well_formed, without_arguments
from sealpoint.policy.safe import OPTIONAL_LIBRARIES, SAFE_NAMES
from sealpoint.policy.shapes import needs_listing

# Enums and named tuples that do turn up in state, and that the guess below would get wrong.
_KNOWN_VALUES = {
    "calendar": "Day Month",
    "decimal": "DecimalTuple",
    "difflib": "Match",
    "http": "HTTPMethod HTTPStatus",
    "httpx": "codes",
    "re": "RegexFlag",
    "shutil": "usage",
    "signal": "Signals",
    "socket": "AddressFamily SocketKind",
    "urllib.parse": "DefragResult ParseResult SplitResult",
    "uuid": "SafeUUID",
}
# A class that is made at run time gets the name of the module that made it.
_MAKERS = {
    *("abc", "collections", "types", "pandas.core.frame", "psycopg.rows", "dydantic._utils"),
    *("pydantic.main", "pydantic.v1.main", "langchain_core.utils.pydantic"),
}
_ROWS = {("pandas.core.frame", "Pandas"), ("psycopg.rows", "Row"), ("sqlalchemy.engine.row", "Row")}
_RUNTIME = (sys.stdlib_module_names | OPTIONAL_LIBRARIES) - {"__main__"}


def is_suspicious(name: TypeName) -> bool:
    """Return whether a name is a function's, a class's that holds no data, or malformed."""
    module, title = name = without_arguments(name)
    if name in SAFE_NAMES or name in _ROWS or title in _KNOWN_VALUES.get(module, "").split():
        return False
    loaded, is_runtime = find_loaded(name), module.partition(".")[0] in _RUNTIME
    if isinstance(loaded, type):
        holds_data = needs_listing(loaded) or issubclass(loaded, BaseException | tuple)
        return is_runtime and not holds_data
    if loaded is not None:
        return callable(loaded)
    is_made = module in _MAKERS and (module in sys.modules or title[:1].isupper())
    if title.isprintable() and "." not in title and (is_made or (not is_runtime and _lacks(*name))):
        return False
    # The module is not imported, so the spelling has to tell.
    if is_runtime and not (module.startswith("numpy") and title.endswith("Result")):
        return True
    parts = title.rpartition("<locals>.")[2].split(".")
    return not is_well_formed(name) or any(part.lstrip("_")[:1].islower() for part in parts)


def is_never_rebuilt(name: TypeName) -> bool:
    """Return whether stock stores a class under this name, but can only ever load its fields."""
    if name in _ROWS:
        return True
    return name[0] in _MAKERS and name[1].isidentifier() and _lacks(*name)


def _lacks(module: str, title: str) -> bool:
    """Return whether an imported module has nothing of this name, and makes nothing up."""
    members = getattr(sys.modules.get(module), "__dict__", None)
    if members is None or title in members:
        return False
    # From Python 3.13 on `types` makes a name on demand, and lists it.
    return title not in members["__all__"] if module == "types" else "__getattr__" not in members
