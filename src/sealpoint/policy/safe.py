"""The safe set: value types that any store may name.

To add one, list it here. Building it must do nothing but hold data. Give it a `Form` in
`codec/kinds`, with a payload that stock can read, and a `load` that checks its shape and runs no
code that the data chooses. Then add awkward values of it to tests/support/values.py, which the
round-trip tests and the fuzzers use.
"""

import array
import collections
import datetime
import decimal
import fractions
import ipaddress
import pathlib
import re
import types
import uuid
import zoneinfo

import pydantic
import pydantic.v1
import pydantic_core
from langchain_core import messages
from langchain_core.documents import Document
from langgraph import types as graph_types
from langgraph.store import base as store

from sealpoint._langgraph import TimeoutPolicy
from sealpoint.policy.names import TypeName, name_of

MESSAGES: tuple[type, ...] = (
    messages.RemoveMessage,
    *(
        getattr(messages, f"{role}Message{part}")
        for role in ("Base", "Human", "AI", "System", "Chat", "Tool", "Function")
        for part in ("", "Chunk")
    ),
)

# Their fields change with LangChain's and LangGraph's releases, not with the application.
FRAMEWORK_OBJECTS: tuple[type, ...] = (
    *MESSAGES,
    Document,
    graph_types.Command,
    graph_types.Interrupt,
    graph_types.Overwrite,
    graph_types.PregelTask,
    graph_types.StateSnapshot,
    TimeoutPolicy,
    store.GetOp,
)

PATHS = (
    pathlib.Path,
    pathlib.PosixPath,
    pathlib.WindowsPath,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
)
ADDRESSES: tuple[type, ...] = tuple(
    getattr(ipaddress, f"IPv{version}{what}")
    for version in (4, 6)
    for what in ("Address", "Interface", "Network")
)
URLS: tuple[type, ...] = (
    pydantic_core.Url,
    pydantic_core.MultiHostUrl,
    *(getattr(pydantic, name) for name in pydantic.__all__ if name.endswith(("Url", "Dsn"))),
)
TEXT_SECRETS = (pydantic.SecretStr, pydantic.v1.SecretStr)
BYTE_SECRETS = (pydantic.SecretBytes, pydantic.v1.SecretBytes)

# An application's subclass of one of these can be stored too, when it is allowed.
VALUE_TYPES: tuple[type, ...] = (
    *(str, bytes, bytearray, int, float, complex, decimal.Decimal, fractions.Fraction),
    *(list, tuple, dict, set, frozenset, range, slice, array.array),
    *(collections.deque, collections.OrderedDict, collections.Counter, collections.defaultdict),
    *(collections.ChainMap, collections.UserDict, collections.UserList, collections.UserString),
    *(types.SimpleNamespace, types.MappingProxyType),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
    *(zoneinfo.ZoneInfo, pydantic_core.TzInfo, uuid.UUID, re.Pattern),
    *(pydantic.Secret, pydantic.NameEmail, graph_types.Send, store.Item, store.SearchItem),
    *PATHS,
    *ADDRESSES,
    *URLS,
    *TEXT_SECRETS,
    *BYTE_SECRETS,
)

# These keep one name on every Python, whatever module defines them there.
_FIXED_NAMES: dict[type, TypeName] = {
    re.Pattern: ("re", "compile"),
    types.MappingProxyType: ("types", "MappingProxyType"),
    TimeoutPolicy: ("langgraph.types", "TimeoutPolicy"),
    **{cls: ("pathlib", cls.__name__) for cls in PATHS},
}
NAME_OF_SAFE: dict[type, TypeName] = {
    cls: _FIXED_NAMES.get(cls) or name_of(cls)
    for cls in (*VALUE_TYPES, *FRAMEWORK_OBJECTS, pydantic.RootModel, messages.base.TextAccessor)
}
SAFE_CLASSES: dict[TypeName, type] = {
    **{name: cls for cls, name in NAME_OF_SAFE.items()},
    # Where LangGraph 0.2 defined them.
    ("langgraph.constants", "Send"): graph_types.Send,
    ("langgraph.constants", "Interrupt"): graph_types.Interrupt,
    **{("pathlib._local", cls.__name__): cls for cls in PATHS},
}

# Safe when the application has imported their library. Each maps to its public name.
OPTIONAL_NAMES: dict[TypeName, TypeName] = {
    name: name
    for name in (
        *(("numpy", name) for name in ("ndarray", "generic", "dtype", "matrix")),
        ("numpy.ma", "MaskedArray"),
        *(("pandas", name) for name in ("DataFrame", "Series", "Index", "Categorical")),
        *(("pandas", name) for name in ("Timestamp", "Timedelta", "Period", "Interval")),
        ("pandas.api.typing", "NaTType"),
        ("pandas.api.typing", "NAType"),
        ("pandas.api.extensions", "ExtensionArray"),
        *(("dateutil.tz", name) for name in ("tzutc", "tzoffset", "tzlocal", "tzfile")),
        ("pytz.tzinfo", "BaseTzInfo"),
    )
} | {
    ("pandas._libs.tslibs.timestamps", "Timestamp"): ("pandas", "Timestamp"),
    ("pandas._libs.tslibs.timedeltas", "Timedelta"): ("pandas", "Timedelta"),
    ("pandas._libs.tslibs.nattype", "NaTType"): ("pandas.api.typing", "NaTType"),
}
OPTIONAL_LIBRARIES = frozenset({"numpy", "pandas", "dateutil", "pytz"})

SAFE_NAMES = frozenset(SAFE_CLASSES) | frozenset(OPTIONAL_NAMES)
