"""The allowlist: a table from stored names to classes, built from the application's side."""

import importlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

from langchain_core.load.load import ALL_SERIALIZABLE_MAPPINGS
from pydantic import RootModel

from sealpoint.errors import BlockedTypeError, ConfigError, RestoreError
from sealpoint.policy.names import (
    TypeName,
    TypeSpec,
    find_loaded,
    loaded_classes,
    name_of,
    parse_name,
    spell,
    stored_spellings,
    without_arguments,
)
from sealpoint.policy.safe import NAME_OF_SAFE, OPTIONAL_NAMES, SAFE_CLASSES, SAFE_NAMES
from sealpoint.policy.shapes import generic_parts, is_generic_model
from sealpoint.policy.suspicion import is_suspicious
from sealpoint.text import printable

Call: TypeAlias = tuple[str, str, str]
"""A method that the store asks for: module, class and method."""

_MOST_LISTED = 100


class Allowlist:
    """The safe set, plus classes, plus names that stand for classes.

    With `may_import`, the module of a listed name is imported when a record first needs it, as
    LangGraph does. `protect` resolves names at once instead, so its loads import nothing.
    """

    def __init__(
        self,
        specs: Iterable[TypeSpec] = (),
        renames: Mapping[TypeName, type] | None = None,
        *,
        may_import: bool = True,
    ) -> None:
        self._renames = dict(renames or {})
        self._may_import = may_import
        self._unresolved: set[TypeName] = set()
        self._classes: dict[TypeName, list[type]] = defaultdict(list)
        self._generics: dict[str, set[TypeName]] = defaultdict(set)
        self._generics["RootModel"].add(name_of(RootModel))
        for spec in (*specs, *self._renames.values()):
            if isinstance(spec, type):
                self._add(generic_parts(spec)[0])
            else:
                self._unresolved.add(parse_name(spec))
        # Stock stores a nested class under its last name alone.
        self._nested = {
            (module, name.rpartition(".")[2]): (module, name)
            for module, name in self._unresolved
            if "." in name
        }

    def _add(self, cls: type) -> None:
        if is_generic_model(cls):
            self._generics[cls.__name__].add(name_of(cls))
        names = stored_spellings(cls)
        for name in names | {langchain_name((*module.split("."), last)) for module, last in names}:
            known = self._classes[name]
            if cls not in known:
                known.append(cls)

    def origin(self, name: TypeName) -> TypeName:
        """Return a name without type arguments. pydantic files `Crate[Pet]` under any module."""
        bare = without_arguments(name)
        if bare == name or bare in self._classes or bare in self._renames:
            return bare
        # Until its class is imported, a listed name may be a generic's.
        pending = [own for own in self._unresolved if own[1] == bare[1] and not self._resolve(own)]
        generics = self._generics.get(bare[1]) or pending
        return next(iter(generics)) if len(generics) == 1 else bare

    def knows_module(self, module: str) -> bool:
        """Return whether the application has imported a module, or lists a class of it."""
        listed = (*self._unresolved, *self._renames)
        return module in sys.modules or any(name[0] == module for name in listed)

    def stands_for(self, name: TypeName, cls: type) -> bool:
        return self.origin(name) == name_of(cls)

    def lists(self, name: TypeName) -> bool:
        """Return whether a stored name is allowed. It imports nothing."""
        name = self.origin(name)
        if name in SAFE_NAMES or name in self._renames or name in self._unresolved:
            return True
        if (own_name := (name[0], name[1].rpartition(".")[2])) in self._unresolved:
            self._resolve(own_name)
        if name in self._nested and not self._resolve(self._nested[name]):
            return True
        return name in self._classes

    def find(self, name: TypeName) -> list[type]:
        """Return the classes that an allowed name stands for: one, unless it is ambiguous."""
        name = self.origin(name)
        if found := self._renames.get(name) or SAFE_CLASSES.get(name):
            return [found]
        if name in OPTIONAL_NAMES:
            return [_optional_class(OPTIONAL_NAMES[name])]
        if name in self._unresolved or name in self._nested:
            if self._may_import and name not in self._classes:
                with suppress(ImportError):
                    importlib.import_module(name[0])
            self._resolve(name if name in self._unresolved else self._nested[name])
        return self._classes.get(name, [])

    def _resolve(self, name: TypeName) -> bool:
        """Look for a listed name's classes among those imported. False if there is none."""
        if name not in self._classes and name[0] in sys.modules:
            for cls in classes_named(name):
                self._add(cls)
                if cls not in self._classes[name]:
                    self._classes[name].append(cls)
        return name in self._classes

    def stored_name(self, cls: type) -> TypeName | None:
        """Return the name under which a load finds this very class; None if there is none."""
        if cls in NAME_OF_SAFE:
            return NAME_OF_SAFE[cls]
        names = (name_of(cls), (cls.__module__, cls.__qualname__))
        if not self._unresolved.isdisjoint((*names, (cls.__module__, cls.__name__))):
            self._add(cls)
        for name in names:
            classes = [self._renames[name]] if name in self._renames else self._classes.get(name)
            if classes and preferred(classes, name) is cls:
                return name
        return None

    def refusal(self, names: Iterable[TypeName], calls: Iterable[Call] = ()) -> BlockedTypeError:
        """Return one error for all that is blocked, with a line to allow the plausible names."""
        types, asked = sorted(set(map(without_arguments, names))), sorted(set(calls))
        plausible = [name for name in types if not is_suspicious(name)][:_MOST_LISTED]
        planted = [spell(name) for name in types if is_suspicious(name)]
        planted += [f"{spell(call[:2])}.{printable(call[2], 60)}()" for call in asked]
        listed = [*map(spell, plausible), *planted[:_MOST_LISTED]]
        problem = f"The store names types that are not allowed: {', '.join(listed)}"
        if more := len(types) + len(asked) - len(listed):
            problem += f" and {more} more"
        fixes = []
        if planted:
            fixes.append(
                f"No encoder writes {', '.join(planted[:_MOST_LISTED])}: keep such names out of "
                "allow=, treat the store as compromised, and audit it with `sealpoint scan`."
            )
        if plausible:
            fixes.append(
                "If these are your application's classes, pass this to protect():\n"
                f"    {allow_line(plausible)}\n"
                f"If one was renamed or moved, pass {self._rename_hint(plausible)} instead."
            )
        return BlockedTypeError(problem, " ".join(fixes), types, asked)

    def _rename_hint(self, names: list[TypeName]) -> str:
        for old in names:
            for new in self._classes:
                if new[1] == old[1]:
                    return f'renames={{"{spell(old)}": "{spell(new)}"}}'
        return f'renames={{"{spell(names[0])}": TodaysClass}}'


def langchain_name(path: tuple[str, ...]) -> TypeName:
    """Return today's name for a path of LangChain's first releases, which envelopes keep."""
    *module, name = ALL_SERIALIZABLE_MAPPINGS.get(path, path)
    return ".".join(module), name


def allow_line(names: Iterable[TypeName]) -> str:
    return f"allow={json.dumps([spell(name) for name in names], ensure_ascii=False)}"


def preferred(classes: list[type], name: TypeName) -> type | None:
    """Return the one class that a name means: the only candidate, or the one in its module."""
    if len(classes) == 1:
        return classes[0]
    loaded = find_loaded(name)
    return next((cls for cls in classes if cls is loaded), None)


def classes_named(name: TypeName) -> list[type]:
    """Return the loaded classes that a name from the application's own list stands for."""
    loaded = find_loaded(name)
    if isinstance(loaded, type):
        return [loaded]
    newest = {
        cls.__qualname__: cls
        for cls in loaded_classes(name[0], name[1].rpartition(".")[2])
        if name[1] in (cls.__name__, cls.__qualname__, name_of(cls)[1])
    }
    return list(newest.values())


def import_classes(spec: object, argument: str, declared: Iterable[type] = ()) -> list[type]:
    """Resolve an entry now, so that a misspelt one fails here and not on a paused thread."""
    if isinstance(spec, type):
        return [spec]
    name = parse_name(spec)
    if name in SAFE_CLASSES:
        return [SAFE_CLASSES[name]]
    if found := [cls for cls in declared if name_of(cls) == name]:
        return found
    fix = "Check the spelling, or pass the class itself."
    try:
        module = importlib.import_module(name[0])
    except ImportError as error:
        raise ConfigError(f"{argument} names {spell(name)}, but: {error}", fix) from None
    exported = getattr(module, name[1], None)
    if found := [exported] if isinstance(exported, type) else classes_named(name):
        return found
    raise ConfigError(f"{argument} names {spell(name)}, which is not a class in that module", fix)


def _optional_class(name: TypeName) -> type:
    found = find_loaded(name)
    if isinstance(found, type):
        return found
    raise RestoreError(
        f"The store holds a {spell(name)}, and stored data may not cause an import",
        f"Add `import {name[0]}` to the application's start-up.",
    )
