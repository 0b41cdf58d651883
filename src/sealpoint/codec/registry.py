"""Finding the kind of a class, and the class of a stored name, under one allowlist.

The rarer kinds are imported when a class needs one. Each is a fixed module of this package.
"""

import dataclasses
import datetime as dt
import enum
import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from sealpoint.codec.kinds import containers, libraries, scalars, times
from sealpoint.codec.kinds.base import Form, Kind, Upgrade, ValueKind
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.objects.models import ModelKind
from sealpoint.codec.objects.records import DataclassKind, NamedTupleKind
from sealpoint.errors import EncodeError, RestoreError
from sealpoint.limits import Limits
from sealpoint.policy import shapes
from sealpoint.policy.allowed import Allowlist, preferred
from sealpoint.policy.names import TypeName, find_loaded, name_of, spell, without_arguments
from sealpoint.policy.safe import OPTIONAL_NAMES

FORMS = {**scalars.FORMS, **containers.FORMS, **times.FORMS, **libraries.FORMS}
_LIBRARY_MODULES = {"numpy": "arrays", "pandas": "frames", "dateutil": "zones", "pytz": "zones"}
# The store picks some of the events that are reported once, so their memory is bounded.
_MOST_EVENTS = 10_000


class NotFound(RestoreError):
    """A name is allowed, but there is no such class."""


class Registry:
    """The plans and the allowlist of one serializer. Each plan is made once.

    Threads may race to make one; either result serves.
    """

    def __init__(
        self,
        allowlist: Allowlist,
        *,
        builds_everything: bool,
        notes_unlisted: bool,
        trusts: bool,
        codecs: Iterable[Codec[Any]],
        upgrades: Mapping[type, Upgrade],
        limits: Limits,
    ) -> None:
        for library in _LIBRARY_MODULES.keys() & sys.modules.keys():
            _support_for(library)  # Now, so that no stored record has to.
        self.allowlist = allowlist
        self.builds_everything = builds_everything
        self.limits = limits
        self.upgrades = dict(upgrades)
        self.trusts = trusts
        self.unlisted: list[tuple[TypeName, bool]] = []
        """Written types that are not allowed nor yet warned about, and if each is in a carrier."""
        self._notes_unlisted = notes_unlisted
        self._codecs = {codec.cls: codec for codec in codecs}
        self._logged: set[int] = set()
        self._warned: set[int] = set()
        self.kinds: dict[type, Kind | None] = {kind.cls: kind for kind in libraries.MARKERS}
        self._forms: dict[type, Form] = {
            **FORMS,
            re.Pattern: scalars.pattern_form(limits),
            defaultdict: containers.default_dict_form(self),
        }

    def first_time(self, event: object) -> bool:
        """Return whether to log an event. A flood of them ends the logging."""
        return len(self._logged) <= _MOST_EVENTS and _is_new(event, self._logged)

    def first_warning(self, event: object) -> bool:
        """Return whether to warn of an event.

        A flood of them repeats warnings, and silences none.
        """
        if len(self._warned) > _MOST_EVENTS:
            self._warned.clear()
        return _is_new(event, self._warned)

    def kind_of(self, cls: type) -> Kind | None:
        """Return the plan for a class; None if it cannot be stored without a Codec."""
        if cls not in self.kinds:
            self.kinds[cls] = self._plan(cls)
        return self.kinds[cls]

    def _plan(self, cls: type) -> Kind | None:
        origin = shapes.generic_parts(cls)[0]
        name = self._name(origin)
        natural = self._natural_kind(
            cls, name if cls is origin else self._with_arguments(cls, name)
        )
        # A base's codec serves a class that has no way of its own.
        for covered in (cls, origin) if natural else cls.__mro__:
            if covered in self._codecs:
                from sealpoint.codec.kinds.coded import CodecKind

                return CodecKind(cls, self._name(covered), self._codecs[covered], natural)
        return natural

    def _name(self, cls: type) -> TypeName:
        return self.allowlist.stored_name(cls) or name_of(cls)

    def _with_arguments(self, cls: type, name: TypeName) -> TypeName:
        """Return a parametrized model's name: the whole title, which stock finds it by."""
        stocks = cls.__module__, cls.__name__
        origin = shapes.generic_parts(cls)[0]
        if find_loaded(stocks) is cls and self.allowlist.stands_for(stocks, origin):
            return stocks
        return name[0], name[1] + "".join(cls.__name__.partition("[")[1:])

    def _natural_kind(self, cls: type, name: TypeName) -> Kind | None:
        """Return the plan that a class has without a Codec."""
        if form := self._forms.get(cls):
            return ValueKind(cls, name, form)
        if (library := shapes.package_of(cls)) in _LIBRARY_MODULES:
            kind: Kind | None = _support_for(library).kind_of(cls)
            return kind
        if issubclass(cls, enum.Enum):
            from sealpoint.codec.kinds.enums import EnumKind

            return EnumKind(cls, name, self)
        if issubclass(cls, BaseException):
            # Any error that a node raises is stored, so an undeclared one has to stay text.
            is_value = dataclasses.is_dataclass(cls) and self.is_allowed(cls)
            return DataclassKind(cls, name, self) if is_value else None
        if shapes.is_typed_dict(cls):
            return None
        if shapes.is_model(cls):
            return ModelKind(cls, name, self)
        if shapes.is_model_v1(cls):
            from sealpoint.codec.objects.models_v1 import ModelV1Kind

            return ModelV1Kind(cls, name, self)
        if shapes.is_named_tuple(cls):
            return NamedTupleKind(cls, name, self)
        if shapes.value_base(cls) or issubclass(cls, dt.tzinfo):
            return self._subclass_kind(cls, name)
        if not (dataclasses.is_dataclass(cls) and shapes.is_pure_python(cls, object)):
            return None
        if shapes.is_mapped(cls):
            from sealpoint.codec.objects.mapped import MappedDataclassKind

            return MappedDataclassKind(cls, name, self)
        return DataclassKind(cls, name, self)

    def _subclass_kind(self, cls: type, name: TypeName) -> Kind | None:
        from sealpoint.codec.kinds.subclasses import SubclassKind

        if base := shapes.value_base(cls):
            is_plain = shapes.is_pure_python(cls, base) and cls is not bool
            return SubclassKind(cls, name, base, self._forms[base]) if is_plain else None
        # A zone's attributes may be anything, so an undeclared one is stored as its offset.
        is_plain = shapes.is_pure_python(cls, dt.tzinfo) and bool(self.allowlist.stored_name(cls))
        return SubclassKind(cls, name, dt.tzinfo, times.OWN_ZONE) if is_plain else None

    def admits(self, name: TypeName) -> bool:
        """Return whether a stored name may be built."""
        if self.builds_everything or self.allowlist.lists(name):
            return True
        loaded = find_loaded(without_arguments(name)) if self.trusts else False
        # A module that is not imported makes a load fail, but is no sign of a forgery.
        return loaded is None or (isinstance(loaded, type) and shapes.needs_listing(loaded))

    def is_allowed(self, cls: type) -> bool:
        origin = shapes.generic_parts(cls)[0]
        if self.builds_everything and find_loaded(name_of(origin)) is origin:
            return True
        return self.allowlist.stored_name(origin) is not None

    def name_for_writing(self, cls: type) -> TypeName:
        if name := self._unlisted_name(cls):
            self.note_unlisted([name], is_carried=False)
        return self._name(shapes.generic_parts(cls)[0])

    def unlisted_in(self, kind: Kind) -> list[TypeName]:
        """Return the classes that this kind's records name and an enforcing load does not allow."""
        is_fixed = kind in libraries.MARKERS or kind.name in OPTIONAL_NAMES
        own = [] if is_fixed or kind.is_codec else [kind.cls]
        return list(filter(None, map(self._unlisted_name, (*own, *kind.mentions()))))

    def _unlisted_name(self, cls: type) -> TypeName | None:
        """Return a class's name if it is not allowed. Raises if a load could not find it."""
        cls = shapes.generic_parts(cls)[0]
        name = name_of(cls)
        if self.allowlist.stored_name(cls) or name in OPTIONAL_NAMES:
            return None
        if find_loaded(name) is not cls or self.allowlist.lists(name):
            raise EncodeError(
                f"The class {spell(name)} could not be found again at load: it is defined in a "
                "function, or another class has its name",
                "Declare it in the graph's state, pass the class itself in allow=, or move it to "
                "the top of a module under a name of its own.",
            )
        return name if self._notes_unlisted else None

    def note_unlisted(self, names: list[TypeName], *, is_carried: bool) -> None:
        for name in names:
            if not self.trusts and self.first_warning(("unlisted", name, is_carried)):
                self.unlisted.append((name, is_carried))

    def resolve(self, name: TypeName) -> type:
        """Return the one class for a stored name. Raises unless it is allowed."""
        found = self.candidates(name)
        if isinstance(cls := preferred(found, without_arguments(name)), type):
            return cls
        raise self.ambiguous(name)

    def candidates(self, name: TypeName) -> list[Any]:
        """Return what a stored name may stand for.

        Only `builds_everything` imports what it names.
        """
        found: list[Any] = []
        if self.builds_everything and name in OPTIONAL_NAMES:
            _import(OPTIONAL_NAMES[name])
        if self.allowlist.lists(name):
            found = self.allowlist.find(name)
        elif not self.admits(name):
            raise self.allowlist.refusal([name])
        elif self.trusts and (loaded := find_loaded(without_arguments(name))) is not None:
            found = [loaded]
        if not found and self.builds_everything:
            found = _import(without_arguments(name))
        if not found:
            raise NotFound(
                f"The store names {spell(name)}, but no such class can be found",
                f'If it was renamed or moved, pass renames={{"{spell(name)}": TodaysClass}}.'
                + self.trusts * " Otherwise import its module at start-up, or allow the class.",
            )
        return found

    def ambiguous(self, name: TypeName) -> RestoreError:
        return RestoreError(
            f"The stored name {spell(name)} does not stand for exactly one class",
            f'Say which with renames={{"{spell(name)}": TheClass}}.',
        )


def _is_new(event: object, seen: set[int]) -> bool:
    """Return whether an event is new. Only its hash is kept, as a stored name may be long."""
    is_new = hash(event) not in seen
    seen.add(hash(event))
    return is_new


def _support_for(library: str) -> Any:
    return importlib.import_module(f"sealpoint.codec.kinds.{_LIBRARY_MODULES[library]}")


def _import(name: TypeName) -> list[Any]:
    """Import a stored name as stock does. Only `builds_everything` comes here."""
    try:
        found: Any = importlib.import_module(name[0])
        for part in name[1].split("."):
            found = getattr(found, part)
    except Exception:
        return []
    # Stock follows no dots, so they may lead only to a nested class of that very name.
    is_nested_class = isinstance(found, type) and name_of(found) == name
    return [found] if callable(found) and ("." not in name[1] or is_nested_class) else []
