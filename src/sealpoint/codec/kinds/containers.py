"""Tuples, sets, dicts with any keys, and the containers of the standard library."""

import array
import collections
import dataclasses
import sys
import types
from typing import Any

import ormsgpack

from sealpoint.codec.collisions import spread
from sealpoint.codec.kinds.base import Context, Form, Malformed, expect, expect_each, initialised
from sealpoint.codec.kinds.expansion import is_lazy
from sealpoint.codec.wire import KEYWORDS, METHOD, POSITIONAL, SINGLE_ARG
from sealpoint.errors import EncodeError
from sealpoint.policy.safe import NAME_OF_SAFE
from sealpoint.policy.shapes import needs_listing
from sealpoint.text import is_utf8

_STOCK_KEYS = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_REPLACE_SURROGATES
_BOOL = ["builtins", "bool"]


def is_native_key(key: object) -> bool:
    """Return whether msgpack gives a dict key back as it is."""
    if type(key) is str:
        return is_utf8(key)
    if type(key) is int:
        return -(2**63) <= key < 2**64
    return key is None or type(key) in (bool, float, bytes)


def _dump_dict(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    """Return stock's map, then the exact keys, or the pairs if stock's has fewer."""
    plain = dict(dict.items(mapping))
    if all(map(is_native_key, plain)):
        return (plain,)
    keys = spread(list(plain))
    values = list(plain.values())
    try:
        packed = ormsgpack.packb({key: n for n, key in enumerate(keys)}, option=_STOCK_KEYS)
        positions = ormsgpack.unpackb(packed, option=ormsgpack.OPT_NON_STR_KEYS)
    except (TypeError, ValueError):  # Stock cannot store these keys at all.
        return ([[key, value] for key, value in plain.items()],)
    flattened = StockMap({key: values[n] for key, n in positions.items()})
    if len(flattened) == len(keys):
        return flattened, {"keys": keys}
    return flattened, {"pairs": [[key, value] for key, value in plain.items()]}


class StockMap(dict[Any, Any]):
    """A map that is written with msgpack's own keys, tuples among them."""


def _load_dict(cls: type, stored: Any, exact: Any = None) -> Any:
    if exact is not None and "keys" in expect(exact, dict):
        stored = zip(
            spread(expect(exact["keys"], list)), expect(stored, dict).values(), strict=True
        )
    elif exact is not None or type(stored) is list:
        stored = stored if exact is None else exact["pairs"]
        spread([key for key, _ in expect_each(stored, list)])
    return initialised(dict, cls, stored)


def _dump_deque(queue: collections.deque[Any]) -> tuple[Any, ...]:
    items = list(collections.deque.__iter__(queue))
    return (items,) if queue.maxlen is None else (items, queue.maxlen)


def _load_deque(cls: type, items: list[Any], maxlen: int | None = None) -> Any:
    if maxlen is not None and expect(maxlen, int) < len(items):
        raise Malformed
    return initialised(collections.deque, cls, items, maxlen)


def _load_ordered(cls: type, items: dict[Any, Any]) -> Any:
    ordered: Any = collections.OrderedDict.__new__(cls)
    for key, value in items.items():
        collections.OrderedDict.__setitem__(ordered, key, value)
    return ordered


def _load_range(_cls: type, bounds: list[int]) -> range:
    start, stop, step = expect_each(bounds, int)
    return range(start, stop, step)


def _load_slice(_cls: type, bounds: list[Any]) -> slice:
    start, stop, step = bounds
    return slice(start, stop, step)


def _little_endian(values: Any) -> Any:
    if sys.byteorder == "big":
        values.byteswap()
    return values


def _dump_array(values: Any) -> tuple[Any, ...]:
    return ([values.typecode, _little_endian(array.array(values.typecode, values)).tobytes()],)


def _load_array(cls: Any, parts: list[Any]) -> Any:
    typecode, data = parts
    return _little_endian(array.array.__new__(cls, expect(typecode, str), expect(data, bytes)))


def _holding(attribute: str, shape: type) -> Form:
    """Return the form of a container whose content is one attribute."""

    def load(cls: type, content: Any) -> Any:
        if attribute == "maps" and any(map(is_lazy, content)):  # Even `len` iterates each map.
            raise Malformed
        obj: Any = object.__new__(cls)
        vars(obj)[attribute] = content
        return obj

    return Form(METHOD, shape, lambda obj: (shape(vars(obj)[attribute]),), load)


def _load_namespace(cls: type, attributes: dict[str, Any]) -> Any:
    if any(type(name) is not str or hasattr(cls, name) for name in attributes):
        raise Malformed
    return initialised(types.SimpleNamespace, cls, **attributes)


def default_dict_form(context: Context) -> Form:
    """Return the form of a `defaultdict`, whose factory has to be a safe or allowed class."""

    def dump(mapping: collections.defaultdict[Any, Any]) -> tuple[Any, ...]:
        factory = mapping.default_factory
        if factory is None or factory is bool:
            name = factory and _BOOL
        elif isinstance(factory, type) and (factory in NAME_OF_SAFE or needs_listing(factory)):
            name = list(context.name_for_writing(factory))
        else:
            raise EncodeError(
                "A defaultdict's factory is not a class that can be stored",
                "Use a class such as list or int as the factory, or store a plain dict.",
            )
        return dict(dict.items(mapping)), {"factory": name}

    def load(cls: type, items: dict[Any, Any], details: dict[str, Any]) -> Any:
        factory = name = details["factory"]
        if name == _BOOL:
            factory = bool
        elif name is not None:
            module, title = expect_each(name, str)
            factory = context.resolve((module, title))
            if not (factory in NAME_OF_SAFE or needs_listing(factory)):
                raise Malformed
        return initialised(collections.defaultdict, cls, factory, items)

    return Form(METHOD, dict, dump, load, flattened=True)


FORMS: dict[type, Form] = {
    list: Form(
        SINGLE_ARG,
        list,
        lambda items: (list.copy(items),),
        lambda cls, items: initialised(list, cls, items),
        flattened=True,
    ),
    tuple: Form(
        SINGLE_ARG,
        list,
        lambda items: (list(tuple.__iter__(items)),),
        tuple.__new__,
        flattened=True,
    ),
    dict: Form(SINGLE_ARG, (dict, list), _dump_dict, _load_dict, flattened=True),
    set: Form(
        SINGLE_ARG,
        list,
        lambda items: (spread(list(set.__iter__(items))),),
        lambda cls, items: initialised(set, cls, _hashable(items)),
    ),
    frozenset: Form(
        SINGLE_ARG,
        list,
        lambda items: (spread(list(frozenset.__iter__(items))),),
        lambda cls, items: frozenset.__new__(cls, _hashable(items)),
    ),
    collections.deque: Form(SINGLE_ARG, list, _dump_deque, _load_deque),
    collections.OrderedDict: Form(
        SINGLE_ARG,
        dict,
        lambda items: (dict(collections.OrderedDict.items(items)),),
        _load_ordered,
        flattened=True,
    ),
    collections.Counter: Form(
        SINGLE_ARG,
        dict,
        lambda counts: (dict(dict.items(counts)),),
        lambda cls, counts: initialised(dict, cls, counts),
        flattened=True,
    ),
    collections.ChainMap: _holding("maps", list),
    collections.UserDict: _holding("data", dict),
    collections.UserList: _holding("data", list),
    collections.UserString: _holding("data", str),
    types.SimpleNamespace: Form(KEYWORDS, dict, lambda obj: (dict(vars(obj)),), _load_namespace),
    types.MappingProxyType: Form(
        SINGLE_ARG, dict, lambda view: (dict(view),), lambda cls, items: cls(items)
    ),
    range: Form(POSITIONAL, list, lambda r: ([r.start, r.stop, r.step],), _load_range),
    slice: Form(POSITIONAL, list, lambda s: ([s.start, s.stop, s.step],), _load_slice),
    array.array: Form(POSITIONAL, list, _dump_array, _load_array),
}


def as_tuples(value: Any) -> Any:
    """Undo stock's flattening of tuples, where only a tuple can have been."""
    return tuple(map(as_tuples, value)) if type(value) in (list, tuple) else value


def _hashable(items: list[Any]) -> Any:
    """Return a set's members made hashable: each list was a tuple that stock flattened."""
    for index, item in enumerate(items):
        try:
            hash(item)
        except TypeError:
            items[index] = as_tuples(item)
            for field in dataclasses.fields(item) if dataclasses.is_dataclass(item) else ():
                object.__setattr__(item, field.name, as_tuples(getattr(item, field.name)))
    return spread(items)
