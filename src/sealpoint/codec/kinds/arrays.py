"""numpy's arrays, scalars and dtypes. Imported only once the application has imported numpy."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Form, Kind, Malformed, ValueKind, expect, expect_each
from sealpoint.codec.wire import Record
from sealpoint.errors import EncodeError
from sealpoint.policy.names import TypeName, name_of

_PLAIN_DTYPE = re.compile(r"[<>|=][biufcSUVMm]\d{1,9}(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?")
_WIDEST_EMPTY = 2**16
_ARRAY: TypeName = ("numpy", "ndarray")


def _describe(dtype: Any) -> Any:
    """Return a dtype as data that `numpy.dtype` also accepts, so that stock reads it too."""
    if dtype.metadata or not (dtype.kind in "OT" or _PLAIN_DTYPE.fullmatch(dtype.str)):
        raise EncodeError("A numpy dtype is user-defined or has metadata", "Convert the array.")
    if dtype.subdtype:
        return _describe(dtype.subdtype[0]), dtype.subdtype[1]
    if dtype.names is not None:
        fields: list[Any] = [dtype.fields[name] for name in dtype.names]
        return {
            "names": list(dtype.names),
            "formats": [_describe(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    if dtype.kind == "T":
        if dtype != np.dtype("T"):
            raise EncodeError("A numpy StringDType has options", "Use the default StringDType.")
        return "T"
    return dtype.str


def _dtype(description: Any) -> np.dtype[Any]:
    match description:
        case str() if description in ("|O", "T") or _PLAIN_DTYPE.fullmatch(description):
            return np.dtype(description)
        case tuple((base, tuple(shape))):
            return np.dtype((_dtype(base), tuple(expect_each(list(shape), int))))
        case {"names": names, "formats": list(formats), **rest}:
            layout: Any = {
                "names": expect_each(names, str),
                "formats": [_dtype(part) for part in formats],
                "offsets": expect_each(rest["offsets"], int),
                "titles": expect_each(rest["titles"], str, type(None)),
                "itemsize": expect(rest["itemsize"], int),
                "aligned": expect(rest["aligned"], bool),
            }
            built: np.dtype[Any] = np.dtype(layout)
            return built
    raise Malformed


def _shape(stored: Any) -> list[int]:
    if len(expect_each(stored, int)) > 64 or min(stored, default=0) < 0:
        raise Malformed
    return list(stored)


def _from_buffer(description: Any, shape: Any, order: Any, data: Any) -> Any:
    dtype = _dtype(description)
    count = math.prod(_shape(shape))
    # Raw bytes under an object dtype would be taken for pointers.
    if dtype.hasobject or dtype.subdtype or order not in ("C", "F"):
        raise Malformed
    if count * dtype.itemsize != len(expect(data, bytes)) or (count > 1 and not dtype.itemsize):
        raise Malformed
    if not data:
        if dtype.itemsize > _WIDEST_EMPTY:  # One item of it is all that a later step may make.
            raise Malformed
        return np.zeros(shape, dtype, order=order)
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy(order=order)


def _to_buffer(array: Any) -> Record:
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    itemsize = array.dtype.itemsize
    if (array.size > 1 and not itemsize) or (not array.size and itemsize > _WIDEST_EMPTY):
        raise EncodeError(
            "A numpy array holds no data for its shape or dtype", "Store the shape instead."
        )
    return [_describe(array.dtype), list(array.shape), order, array.tobytes(order=order)]


def _dump_objects(array: Any) -> tuple[Any, ...]:
    if array.dtype.names:
        columns = [np.ascontiguousarray(array[name]) for name in array.dtype.names]
        return columns, [_describe(array.dtype), list(array.shape)]
    return array.ravel().tolist(), [_describe(array.dtype), list(array.shape)]


def _load_objects(_cls: type, items: list[Any], layout: list[Any]) -> Any:
    description, shape = layout
    dtype, count = _dtype(description), math.prod(_shape(shape))
    if not dtype.hasobject or dtype.subdtype:
        raise Malformed
    if dtype.names:
        if not count and dtype.itemsize > _WIDEST_EMPTY:
            raise Malformed
        # The dtype may not claim more room than its columns fill, padding aside.
        filled = sum(column.nbytes for column in expect_each(items, np.ndarray))
        if count * dtype.itemsize > 16 * filled:
            raise Malformed
        array = np.zeros(shape, dtype)
        for name, column in zip(dtype.names, items, strict=True):
            array[name] = column.reshape(array[name].shape)
        return array
    if count != len(items):
        raise Malformed
    array = np.empty(count, dtype)
    for index, item in enumerate(expect_each(items, str) if dtype.kind == "T" else items):
        array[index] = item
    return array.reshape(shape)


class ArrayKind(Kind):
    """A buffer under LangGraph's array code. An array of objects takes `objects` instead."""

    code = wire.NUMPY_ARRAY

    def __init__(self) -> None:
        super().__init__(np.ndarray, _ARRAY)
        self._objects = ValueKind(
            np.ndarray, _ARRAY, Form(wire.METHOD, list, _dump_objects, _load_objects)
        )
        self.write = self._write
        self.read = lambda record: _from_buffer(*expect(record, list))

    def _write(self, array: Any) -> Record:
        if array.dtype.hasobject:
            raise TypeError  # Sends the encoder to `for_value`.
        return _to_buffer(array)

    def for_value(self, obj: Any) -> Kind:
        return self._objects if obj.dtype.hasobject else self

    def reader(self, code: int) -> Callable[[Any], Any] | None:
        return self.read if code == self.code else self._objects.reader(code)


def _dump_scalar(scalar: Any) -> tuple[Any, ...]:
    array = np.asarray(scalar)
    if array.dtype.hasobject:
        raise EncodeError("A numpy record holds objects", "Store the array that it is from.")
    plain = str.__str__(scalar) if isinstance(scalar, str) else scalar.item()
    if isinstance(scalar, bytes):
        plain = bytes(memoryview(scalar))
    readable = plain if type(plain) in (bool, int, float, str, bytes) else None
    return readable, [_describe(array.dtype), array.tobytes()]


def _load_scalar(_cls: type, readable: Any, exact: list[Any]) -> Any:
    description, data = exact
    scalar = _from_buffer(description, [], "C", data)[()]
    # An array drops the NULs that end a text scalar.
    if isinstance(scalar, str | bytes) and type(readable) in (str, bytes):
        return np.str_(readable) if type(readable) is str else np.bytes_(readable)
    return scalar


def _load_masked(_cls: type, data: Any, rest: list[Any]) -> Any:
    mask, fill, hard = rest
    if not (isinstance(fill, np.generic) or np.isscalar(fill) or getattr(fill, "ndim", 1) == 0):
        raise Malformed
    mask = np.ma.nomask if mask is None else expect(mask, np.ndarray)
    return np.ma.MaskedArray(data, mask, fill_value=fill, hard_mask=expect(hard, bool))


def _dump_masked(array: Any) -> tuple[Any, ...]:
    mask = None if array.mask is np.ma.nomask else np.asarray(array.mask)
    return np.asarray(array.data), [mask, array.fill_value, bool(array.hardmask)]


_SCALAR = Form(wire.METHOD, object, _dump_scalar, _load_scalar)
_DTYPE = Form(wire.METHOD, object, lambda dtype: (_describe(dtype),), lambda _, d: _dtype(d))
_MASKED = Form(wire.METHOD, np.ndarray, _dump_masked, _load_masked)
_MATRIX = Form(wire.METHOD, np.ndarray, lambda m: (np.asarray(m),), lambda cls, a: a.view(cls))


def kind_of(cls: type) -> Kind | None:
    if cls is np.ndarray:
        return ArrayKind()
    if issubclass(cls, np.generic) and cls is not np.record:
        return ValueKind(cls, ("numpy", "generic"), _SCALAR)
    if issubclass(cls, np.dtype):
        return ValueKind(cls, ("numpy", "dtype"), _DTYPE)
    if cls is np.matrix:
        return ValueKind(cls, ("numpy", "matrix"), _MATRIX)
    if name_of(cls)[1] == "MaskedArray":
        return ValueKind(cls, ("numpy.ma", "MaskedArray"), _MASKED)
    return None
