"""Giving a saver or a cache another serializer, without copying it or changing it.

A *view* is an instance of a subclass that shares the original's `__dict__`. So it has the same
connection, locks and counters at every moment. Only the attributes that lead to a serializer read
differently: as a stand-in for it, or as a view in turn.
"""

import inspect
from collections import UserDict, deque
from collections.abc import Callable, Iterator, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from sealpoint.backends.generic.quirks import with_quirks
from sealpoint.backends.known import library_class
from sealpoint.errors import ConfigError
from sealpoint.wrappers.options import Protection

# How many helper objects may lie between a saver and what it holds.
_HELPER_DEPTH = 2
_MOST_ITEMS = 1000
_MOST_NESTED = 8
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_MOST_REMEMBERED = 10_000
# These read no values, so it does no harm that they run on the original.
_HARMLESS = frozenset(
    prefix + name
    for name in ("setup", "close", "clear", "delete_thread", "get_next_version")
    for prefix in ("", "a")
)


class Wrapper:
    """The base of sealpoint's own savers and caches, which a takeover does not look into."""

    original: Any
    """The application's own saver or cache."""
    protection: Protection


def _is_store(thing: object) -> bool:
    return not {BaseCheckpointSaver, BaseCache}.isdisjoint(type(thing).__mro__)


def _has_loads(thing: object) -> bool:
    return hasattr(type(thing), "loads_typed")


def is_serializer(thing: object) -> bool:
    """Tell a serializer from a helper that has its methods, and leaves the work to one."""
    if isinstance(thing, JsonPlusSerializer | EncryptedSerializer):
        return True
    return _has_loads(thing) and not any(map(_has_loads, _parts(thing).values()))


def _attributes(thing: object) -> dict[str, Any]:
    if not isinstance(thing, type | ModuleType):
        with suppress(AttributeError):
            found: dict[str, Any] = object.__getattribute__(thing, "__dict__")
            return found
    return {}


def _slots(cls: type) -> Iterator[str]:
    slotted = (vars(parent) for parent in cls.__mro__ if "__slots__" in vars(parent))
    members = (pair for table in slotted for pair in table.items())
    return (name for name, member in members if type(member) is MemberDescriptorType)


def _parts(thing: object) -> dict[str, Any]:
    """Return a thing's attributes, those in slots included."""
    if isinstance(thing, type | ModuleType):
        return {}
    slots = {name: getattr(thing, name, None) for name in _slots(type(thing))}
    return {**slots, **_attributes(thing)}


def _items(container: Any, most: int | None = None) -> list[Any]:
    while True:
        with suppress(RuntimeError):  # Another thread has changed its size.
            return list(
                islice(container.values() if isinstance(container, dict) else container, most)
            )


def _leads(value: Any, depth: int) -> bool:
    """Tell whether a value is a serializer, a saver or a cache, or is a way to one."""
    if type(value) in _SCALARS:
        return False
    if _is_store(value) or _has_loads(value):
        return True
    if type(value) is MethodType:
        return _leads(value.__self__, 0)
    if isinstance(value, _CONTAINERS):
        items = _items(value, _MOST_ITEMS)
        if any(_is_store(item) or _has_loads(item) for item in items):
            return True
        return depth > 0 and any(_leads(item, depth - 1) for item in items[:_MOST_NESTED])
    if depth == 0 or inspect.isroutine(value):
        return False
    return any(_leads(part, depth - 1) for part in _parts(value).values())


def _leading(thing: object, depth: int) -> dict[str, Any]:
    """Return the attributes that a view of a thing has to translate."""
    found = {name: value for name, value in _parts(thing).items() if _leads(value, depth)}
    return {"serde": getattr(thing, "serde", None), **found} if _is_store(thing) else found


def _depth_inside(thing: object, depth: int) -> int:
    return _HELPER_DEPTH if _is_store(thing) else max(0, depth - 1)


@dataclass
class Holdings:
    """All that a saver or a cache holds, at any depth, itself included."""

    stores: list[Any] = field(default_factory=list)
    leaves: list[Any] = field(default_factory=list)
    """The stores that hold no other."""
    serializers: list[tuple[Any, Any]] = field(default_factory=list)
    """Each with the store that it belongs to."""
    wrappers: list[Any] = field(default_factory=list)


def holdings_of(store: object, *, through_wrappers: bool = False) -> Holdings:
    found, seen = Holdings(), set()

    def visit(thing: Any, owner: Any, depth: int) -> None:
        if thing is None or id(thing) in seen:
            return
        if is_serializer(thing):
            found.serializers.append((thing, owner))
        elif type(thing) is MethodType:
            visit(thing.__self__, owner, depth)
        elif isinstance(thing, _CONTAINERS):
            inside = max(0, depth - 1)
            for item in _items(thing):
                if item is not thing and _leads(item, inside):
                    visit(item, owner, inside)
        elif isinstance(thing, Wrapper):
            found.wrappers.append(thing)
            visit(thing.original if through_wrappers else None, owner, depth)
        else:
            seen.add(id(thing))
            before, is_store = len(found.stores) + len(found.wrappers), _is_store(thing)
            depth = _depth_inside(thing, depth)
            for part in _leading(thing, depth).values():
                visit(part, thing if is_store else owner, depth)
            if is_store:
                found.leaves += [thing] * (before == len(found.stores) + len(found.wrappers))
                found.stores.append(thing)

    visit(store, store, _HELPER_DEPTH)
    return found


class Takeover:
    """The `view` of a saver or a cache.

    `stand_in` gives the replacement for a serializer. `rewire` gives that for one of our own
    wrappers inside it; without it, such a wrapper is passed by. `overrides` has methods for the
    view of each saver that stores rows.
    """

    def __init__(
        self,
        store: Any,
        stand_in: Callable[[Any], Any],
        rewire: Callable[[Any], Any] | None = None,
        overrides: type | None = None,
    ) -> None:
        self._stand_in, self._rewire, self._overrides = stand_in, rewire, overrides
        self._made: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        holdings = holdings_of(store, through_wrappers=rewire is None)
        self._lasting = self._made, self._originals
        self._watched = []
        for each in holdings.stores:
            _refuse_bound_inside(each, _attributes(each))
            cls, is_leaf = (
                type(self.translated(each, 0)),
                any(each is one for one in holdings.leaves),
            )
            self._watched.append((each, _attributes(each), _methods(type(each)), cls, is_leaf))
        self.view = self.translated(store, _HELPER_DEPTH)
        self._lasting = dict(self._made), dict(self._originals)
        self.check()

    def check(self) -> None:
        """Raise if a method was wrapped past the view, and take in any saver that was added.

        Call it before each use, since an application may do either at any time.
        """
        for store, attributes, methods, cls, is_leaf in self._watched:
            if not methods.isdisjoint(attributes):
                for name in methods.intersection(attributes):
                    if not _leads(attributes[name], 0):
                        raise _bypassed(store, name)
                    self._translate_attribute(cls, store, name)
            for name, value in () if is_leaf else list(attributes.items()):
                sample = _items(value, 1) if isinstance(value, _CONTAINERS) else [value]
                if any(map(_is_store, sample)):
                    self._translate_attribute(cls, store, name)

    def _translate_attribute(self, cls: type, store: Any, name: str) -> None:
        if name not in vars(cls):
            setattr(cls, name, self._attribute(store, name, _HELPER_DEPTH))

    def translated(self, value: Any, depth: int) -> Any:
        if made := self._made.get(id(value)):
            return made[1]
        if id(value) in self._originals:  # A view's code has put it in a helper of its own.
            return value
        if type(value) is MethodType and _leads(value, 0):
            owner = self.translated(value.__self__, 0)
            is_view = isinstance(owner, type(value.__self__))
            return MethodType(value.__func__, owner) if is_view else getattr(owner, value.__name__)
        if isinstance(value, _CONTAINERS):
            return self._container(value, max(0, depth - 1))
        if not _leads(value, depth):
            return value
        if isinstance(value, Wrapper):
            result = self._rewire(value) if self._rewire else self.translated(value.original, 0)
        elif is_serializer(value):
            result = self._stand_in(value)
        else:
            result = self._view(value, _depth_inside(value, depth))
        if len(self._made) > _MOST_REMEMBERED:
            self._made, self._originals = dict(self._lasting[0]), dict(self._lasting[1])
        self._made[id(value)], self._originals[id(result)] = (value, result), value
        return result

    def original(self, value: Any) -> Any:
        """Return what a view stands for. The original shares what a view's code stores."""
        return self._originals.get(id(value), value)

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            return _Entries(self, value, depth)
        if isinstance(value, list | deque):
            return _Items(self, value, depth)
        items = (self.translated(item, depth) for item in value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), items)  # A named tuple keeps its names.
        return frozenset(items)

    def _attribute(self, thing: Any, name: str, depth: int | None) -> property:
        """Return a view's attribute. Without a `depth` it leads nowhere, and is only shared."""

        def read(_: object) -> Any:
            value = getattr(thing, name)
            return value if depth is None else self.translated(value, depth)

        return property(read, lambda _, value: setattr(thing, name, self.original(value)))

    def _view(self, thing: Any, depth: int) -> Any:
        cls: Any = _Namespace if type(thing) is SimpleNamespace else type(thing)
        members: dict[str, Any] = {name: self._attribute(thing, name, None) for name in _slots(cls)}
        members |= {name: self._attribute(thing, name, depth) for name in _leading(thing, depth)}
        if hasattr(cls, "__del__"):  # It would close the connection that the two share.
            members["__del__"] = lambda _: None
        members |= {"__slots__": (), "__module__": cls.__module__}
        is_leaf = isinstance(thing, BaseCheckpointSaver) and _holds_no_other(thing)
        try:
            bases = _bases(cls, self._overrides if is_leaf else None)
            view = object.__new__(type(cls)(cls.__name__, bases, members))
        except TypeError:
            raise ConfigError(
                f"{cls.__name__} cannot be subclassed, and so cannot be given the allowlist",
                "Hold the saver or its serializer in an ordinary class, with no proxy between.",
            ) from None
        if cls.__dictoffset__:
            object.__setattr__(view, "__dict__", _attributes(thing))
        return view


def _holds_no_other(store: object) -> bool:
    return len(holdings_of(store, through_wrappers=True).stores) == 1


def _bases(cls: type, overrides: type | None) -> tuple[type, ...]:
    """Return the bases of a view. Our overrides come after any of the application's own."""
    known, quirks = with_quirks(cls)
    layers = [(overrides, library_class(cls) or cls), (quirks.overrides, known)]
    members = {"__slots__": (), "__module__": __name__}
    ours = [type(base)(base.__name__, (mixin, base), members) for mixin, base in layers if mixin]
    return (*ours,) if any(issubclass(each, cls) for each in ours) else (cls, *ours)


class _Namespace:
    """For a view of a `SimpleNamespace`, whose subclasses cannot share a `__dict__`."""


class _Entries(UserDict[Any, Any]):
    """A dict of savers, as a view sees it."""

    def __init__(self, takeover: Takeover, data: dict[Any, Any], depth: int) -> None:
        self._takeover, self.data, self._depth = takeover, data, depth

    def __getitem__(self, key: Any) -> Any:
        return self._takeover.translated(self.data[key], self._depth)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.data[key] = self._takeover.original(value)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self.data else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self.data:
            self[key] = default
        return self[key]

    def copy(self) -> Any:
        return dict(self)


class _Items(MutableSequence[Any]):
    """A list or a deque of savers, as a view sees it."""

    def __init__(self, takeover: Takeover, data: Any, depth: int) -> None:
        self._takeover, self._data, self._depth = takeover, data, depth

    def __getitem__(self, index: Any) -> Any:
        depth = self._depth + isinstance(index, slice)
        return self._takeover.translated(self._data[index], depth)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[index] = self._takeover.original(value)

    def __delitem__(self, index: Any) -> None:
        del self._data[index]

    def __len__(self) -> int:
        return len(self._data)

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self]

    def insert(self, index: int, value: Any) -> None:
        self._data.insert(index, self._takeover.original(value))

    def rotate(self, steps: int = 1) -> None:
        self._data.rotate(steps)


def _methods(cls: type) -> frozenset[str]:
    members = (pair for parent in cls.__mro__ for pair in vars(parent).items())
    return frozenset(name for name, member in members if inspect.isfunction(member)) - _HARMLESS


def _refuse_bound_inside(store: object, attributes: dict[str, Any]) -> None:
    """Raise if an attribute wraps a saver's method, which stays bound to that saver."""
    for name, value in list(attributes.items()):
        if callable(value) and name not in _HARMLESS and type(value) is not MethodType:
            inner = value.func if isinstance(value, partial) else inspect.unwrap(value)
            if type(inner) is MethodType and _leads(inner, 0):
                raise _bypassed(store, name)


def _bypassed(store: object, name: str) -> ConfigError:
    return ConfigError(
        f"`{name}` was wrapped on this {type(store).__name__} itself, and so would run without "
        "the allowlist",
        "Override the method in a subclass, or wrap it on graph.checkpointer after protect().",
    )
