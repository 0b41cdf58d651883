"""How a type is named: by its class, as `(module, name)`, or as `"module:Name"`."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from sealpoint.errors import ConfigError
from sealpoint.text import decode_saved, printable

TypeName: TypeAlias = tuple[str, str]
TypeSpec: TypeAlias = type | tuple[str, ...] | str

# A module loaded from a file may have hyphens, or digits first, in its name.
_MODULE = re.compile(r"\w[\w-]*(\.\w[\w-]*)*")
_SPELLING = (
    'Name each type by its class, as ("module", "Name"), or as "module:Name" with a colon. '
    "There are no wildcards."
)


def name_of(cls: type) -> TypeName:
    """Return the name that a class is stored under. It leaves out any enclosing function."""
    return cls.__module__, cls.__qualname__.partition("[")[0].rpartition("<locals>.")[2]


def stored_spellings(cls: type) -> set[TypeName]:
    """Return every name that a class may be stored under.

    LangGraph stores `__name__` alone, the full name tells two local classes apart, and the JSON
    of the 1.0 releases has LangChain's own path for a message's subclass.
    """
    names = {(cls.__module__, name) for name in (name_of(cls)[1], cls.__name__, cls.__qualname__)}
    if any(base.__module__ == "langchain_core.load.serializable" for base in cls.__mro__):
        *path, last = cls.lc_id()  # type: ignore[attr-defined]
        names.add((".".join(path), last))
    return names


def spell(name: TypeName) -> str:
    return printable(f"{name[0]}:{name[1]}")


def without_arguments(name: TypeName) -> TypeName:
    """Return the name that has to be allowed: `Crate` for `Crate[Pet]`."""
    return name[0], name[1].partition("[")[0]


def is_well_formed(name: TypeName) -> bool:
    parts = without_arguments(name)[1].split(".")
    return bool(_MODULE.fullmatch(name[0])) and all(
        part.isidentifier() or part == "<locals>" for part in parts
    )


def parse_name(spec: object) -> TypeName:
    if isinstance(spec, type):
        return name_of(spec)
    parts = spec.split(":", 1) if isinstance(spec, str) else spec
    match parts:
        case [str(module), str(name)] if is_well_formed((module, name)):
            made = find_loaded((module, name)) if "[" in name else None
            # pydantic files `Crate[Pet]` under the module that first wrote it.
            origins = (base for base in getattr(made, "__mro__", ()) if "[" not in base.__name__)
            return next(map(name_of, origins), without_arguments((module, name)))
    raise ConfigError(f"{printable(repr(spec))} does not name a type", _SPELLING)


def each_spec(specs: object, argument: str) -> list[TypeSpec]:
    """Return the entries of a list argument. One bare entry would be read letter by letter."""
    if isinstance(specs, str | bytes | type) or not isinstance(specs, Iterable):
        raise ConfigError(f"{argument} takes a list of types", f"Write {argument}=[...].")
    return list(specs)


def read_allowlist(path: str | os.PathLike[str]) -> frozenset[TypeName]:
    """Read a file with one `module:Name` a line, and `#` comments."""
    try:
        text = decode_saved(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {printable(path)}: {error.strerror}") from None
    names = set()
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.rstrip("\x1a")), start=1):
        entry = line.partition("#")[0].replace("\ufeff", "").strip()
        if not entry:
            continue
        try:
            names.add(parse_name([part.strip() for part in entry.split(":", 1)]))
        except ConfigError:
            raise ConfigError(
                f"{printable(path)}, line {number}: this does not name a type",
                "Write one module:Name a line, such as myapp.models:Order.",
            ) from None
    return frozenset(names)


def find_loaded(name: TypeName) -> object:
    """Return what an already imported module holds under a name, or None.

    It runs no module hook.
    """
    found: object = sys.modules.get(name[0])
    for part in [name[1]] if "[" in name[1] else name[1].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def descendants(base: type) -> Iterator[type]:
    """Yield every loaded subclass of a class; siblings come oldest first."""
    seen: set[int] = set()
    queue = [base]
    for cls in queue:
        children: list[type] = type.__subclasses__(cls)
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)
                yield child


def loaded_classes(module: str, name: str) -> list[type]:
    """Return the classes with this `__name__`, wherever in the module they were defined."""
    return [
        cls
        for cls in descendants(object)
        if cls.__name__ == name and getattr(cls, "__module__", None) == module
    ]
