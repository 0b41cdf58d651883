"""Telling an application's classes from names that no encoder writes."""

import sys

from sealpoint.policy.names import TypeName, is_well_formed, without_arguments
from sealpoint.policy.safe import OPTIONAL_LIBRARIES, SAFE_NAMES

# The standard library's enums and named tuples that do turn up in state.
_STANDARD_VALUES = frozenset(
    {
        ("calendar", "Day"),
        ("calendar", "Month"),
        ("decimal", "DecimalTuple"),
        ("http", "HTTPMethod"),
        ("http", "HTTPStatus"),
        ("re", "RegexFlag"),
        ("signal", "Signals"),
        ("urllib.parse", "ParseResult"),
        ("urllib.parse", "SplitResult"),
        ("uuid", "SafeUUID"),
    }
)
_RUNTIME = (sys.stdlib_module_names | OPTIONAL_LIBRARIES) - {"__main__"}


def is_suspicious(name: TypeName) -> bool:
    """A guess from the name alone: a function, a private name of Python's, or no name at all."""
    name = without_arguments(name)
    if name in SAFE_NAMES or name in _STANDARD_VALUES:
        return False
    if not is_well_formed(name) or name[0].partition(".")[0] in _RUNTIME:
        return True
    parts = name[1].rpartition("<locals>.")[2].split(".")
    return any(part.lstrip("_")[:1].islower() for part in parts)
