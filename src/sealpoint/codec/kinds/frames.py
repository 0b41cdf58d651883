"""pandas' frames, series, indexes and scalars. Imported only once the application has pandas."""

import datetime as dt
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Form, Kind, Malformed, ValueKind, expect, expect_each
from sealpoint.codec.wire import Record
from sealpoint.errors import EncodeError

_MASKED = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}
_TEXT_OR_NONE = (str, type(None))


def _values(holder: Any) -> Any:
    """Return the content of a series or index: a numpy array, or one of pandas' own arrays."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _checked(values: Any) -> Any:
    if not isinstance(values, np.ndarray | ExtensionArray) or values.ndim != 1:
        raise Malformed
    return values


def _dump_extension(array: Any) -> tuple[Any, ...]:
    dtype = array.dtype
    parts: list[Any]
    if isinstance(dtype, pd.StringDtype):
        texts = array.to_numpy(dtype=object, na_value=None).tolist()
        parts = ["text", texts, dtype.storage, dtype.na_value is pd.NA]
    elif type(array) in _MASKED.values():
        parts = ["masked", array.to_numpy(dtype.numpy_dtype, na_value=0), np.asarray(array.isna())]
    elif isinstance(dtype, pd.DatetimeTZDtype):
        parts = ["zoned", array.tz_convert(None).to_numpy(), dtype.tz]
    elif isinstance(dtype, pd.PeriodDtype):
        parts = ["periods", array.asi8, array.freqstr]
    elif isinstance(dtype, pd.IntervalDtype):
        parts = ["intervals", _values(array.left), _values(array.right), array.closed]
    elif isinstance(dtype, pd.SparseDtype):
        parts = ["sparse", array.to_dense(), dtype.fill_value, array.kind]
    elif isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        parts = ["times", array.to_numpy()]
    elif type(array) is pd.arrays.NumpyExtensionArray:
        parts = ["numpy", array.to_numpy()]
    else:
        raise EncodeError(
            f"pandas data of type {type(array).__name__} cannot be stored",
            "Convert it with astype(), or pass a Codec for that class.",
        )
    return (parts,)


def _load_extension(_cls: type, parts: list[Any]) -> Any:
    match parts:
        case ["text", texts, "python" | "pyarrow" as storage, bool(uses_na)]:
            dtype = pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, np.nan)
            return pd.array(expect_each(texts, *_TEXT_OR_NONE), dtype=dtype)
        case ["masked", np.ndarray() as data, np.ndarray() as mask]:
            return _MASKED[data.dtype.kind](data, mask)
        case ["zoned", np.ndarray() as utc, dt.tzinfo() as zone] if utc.dtype.kind == "M":
            return pd.DatetimeIndex(utc).tz_localize(dt.UTC).tz_convert(zone).array
        case ["periods", np.ndarray() as ordinals, str(frequency)]:
            return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(frequency))
        case ["intervals", left, right, str(closed)]:
            return pd.arrays.IntervalArray.from_arrays(_checked(left), _checked(right), closed)
        case ["sparse", np.ndarray() as dense, fill, str(kind)]:
            return pd.arrays.SparseArray(dense, fill_value=fill, kind=kind)
        case ["times", np.ndarray() as times] if times.dtype.kind in "Mm":
            return pd.array(times)
        case ["numpy", np.ndarray() as plain]:
            return pd.arrays.NumpyExtensionArray(plain)
    raise Malformed


def _plain_index(values: Any) -> Any:
    # The dtype is passed so that pandas infers no other.
    return pd.Index(_checked(values), dtype=values.dtype, tupleize_cols=False)


def _dump_categorical(array: Any) -> tuple[Any, ...]:
    return ([np.asarray(array.codes), _values(array.categories), bool(array.ordered)],)


def _load_categorical(_cls: type, parts: list[Any]) -> Any:
    codes, categories, ordered = parts
    return pd.Categorical.from_codes(
        expect(codes, np.ndarray), _plain_index(categories), expect(ordered, bool)
    )


def _dump_index(index: Any) -> tuple[Any, ...]:
    if isinstance(index, pd.RangeIndex):
        return (["range", range(index.start, index.stop, index.step), index.name],)
    if isinstance(index, pd.MultiIndex):
        codes = [np.asarray(level) for level in index.codes]
        return (["multi", [_values(level) for level in index.levels], codes, list(index.names)],)
    has_step = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None
    if has_step and not _is_named_frequency(index):
        raise EncodeError(
            "A pandas index has a custom frequency", "Set its freq to None before storing it."
        )
    return (["flat", _values(index), index.name, index.freqstr if has_step else None],)


def _is_named_frequency(index: Any) -> bool:
    try:
        return bool(pd.tseries.frequencies.to_offset(index.freqstr) == index.freq)
    except ValueError:
        return False


def _load_index(_cls: type, parts: list[Any]) -> Any:
    match parts:
        case ["range", range() as bounds, name]:
            return pd.RangeIndex.from_range(bounds, name=name)
        case ["multi", list(levels), codes, list(names)]:
            levels = [_plain_index(level) for level in levels]
            return pd.MultiIndex(levels, expect_each(codes, np.ndarray), names=names)
        case ["flat", values, name, None | str() as frequency]:
            index = _plain_index(values)
            index.name = name
            if frequency is not None:
                index.freq = frequency
            return index
    raise Malformed


def _series(values: Any, index: Any) -> Any:
    if not isinstance(index, pd.Index) or len(index) != len(_checked(values)):
        raise Malformed
    return pd.Series(values, index=index, dtype=values.dtype, copy=False)


def _load_series(_cls: type, parts: list[Any]) -> Any:
    values, index, name, settings = parts
    series = _series(values, index)
    series.name = name
    return _with_settings(series, settings)


def _settings(table: Any) -> list[Any]:
    return [dict(table.attrs), bool(table.flags.allows_duplicate_labels)]


def _with_settings(table: Any, settings: list[Any]) -> Any:
    attrs, allows_duplicates = settings
    table.attrs = expect(attrs, dict)
    table.flags.allows_duplicate_labels = expect(allows_duplicates, bool)
    return table


def _dump_frame(frame: Any) -> tuple[Any, ...]:
    data = [_values(column) for _, column in frame.items()]
    return ([data, frame.index, frame.columns, _settings(frame)],)


def _load_frame(_cls: type, parts: list[Any]) -> Any:
    data, index, columns, settings = parts
    if not (isinstance(index, pd.Index) and isinstance(columns, pd.Index)):
        raise Malformed
    # Built by position, because labels may repeat.
    rows = pd.RangeIndex(len(index))
    by_position = {n: _series(values, rows) for n, values in enumerate(expect(data, list))}
    frame = pd.DataFrame(by_position, index=rows)
    frame.index, frame.columns = index, columns
    return _with_settings(frame, settings)


def _load_timestamp(_cls: type, text: str, exact: list[Any] | None = None) -> Any:
    if exact is None:
        dt.datetime.fromisoformat(text)  # pandas alone would also take "now".
        return pd.Timestamp(text)
    instant, zone = exact
    moment = pd.Timestamp(expect(instant, np.datetime64))
    if zone is None:
        return moment
    if not isinstance(zone, dt.tzinfo):
        raise Malformed
    return moment.tz_localize(dt.UTC).tz_convert(zone)


def _load_duration(_cls: type, parts: list[int], exact: Any = None) -> Any:
    if exact is None:
        return pd.Timedelta(dt.timedelta(*expect_each(parts, int)))
    return pd.Timedelta(expect(exact, np.timedelta64))


def _load_period(_cls: type, parts: list[Any]) -> Any:
    ordinal, frequency = parts
    return pd.Period(ordinal=expect(ordinal, int), freq=expect(frequency, str))


def _load_interval(_cls: type, parts: list[Any]) -> Any:
    left, right, closed = parts
    return pd.Interval(left, right, expect(closed, str))


_own = partial(Form, wire.METHOD, list)
_INDEX = _own(_dump_index, _load_index)
_EXTENSION = _own(_dump_extension, _load_extension)
_FORMS: dict[type, Form] = {
    pd.DataFrame: _own(_dump_frame, _load_frame),
    pd.Series: _own(lambda s: ([_values(s), s.index, s.name, _settings(s)],), _load_series),
    pd.Categorical: _own(_dump_categorical, _load_categorical),
    pd.Period: _own(lambda period: ([period.ordinal, period.freqstr],), _load_period),
    pd.Interval: _own(lambda span: ([span.left, span.right, span.closed],), _load_interval),
    pd.Timestamp: Form(
        wire.METHOD,
        str,
        lambda moment: (moment.isoformat(), [moment.to_datetime64(), moment.tzinfo]),
        _load_timestamp,
        method=wire.ISO_METHOD,
    ),
}
_DURATION = Form(
    wire.METHOD,
    list,
    lambda span: ([span.days, span.seconds, span.microseconds], span.to_timedelta64()),
    _load_duration,
)
_NOT_A_TIME = Form(wire.METHOD, str, lambda _: ("NaT",), lambda *_: pd.NaT, method=wire.ISO_METHOD)
_MISSING = Form(wire.METHOD, type(None), lambda _: (None,), lambda *_: pd.NA)


class _DurationKind(ValueKind):
    def reader(self, code: int) -> Callable[[Any], Any] | None:
        return self._read_stock if code == wire.POSITIONAL else super().reader(code)

    def _read_stock(self, record: Record) -> Any:
        return _load_duration(self.cls, record[2])


def kind_of(cls: type) -> Kind | None:
    if cls in _FORMS:
        return ValueKind(cls, ("pandas", cls.__name__), _FORMS[cls])
    if cls is pd.Timedelta:
        return _DurationKind(cls, ("pandas", "Timedelta"), _DURATION)
    if cls is type(pd.NaT):
        return ValueKind(cls, ("pandas.api.typing", "NaTType"), _NOT_A_TIME)
    if cls is type(pd.NA):
        return ValueKind(cls, ("pandas.api.typing", "NAType"), _MISSING)
    if issubclass(cls, pd.Index):
        return ValueKind(cls, ("pandas", "Index"), _INDEX)
    if issubclass(cls, ExtensionArray):
        return ValueKind(cls, ("pandas.api.extensions", "ExtensionArray"), _EXTENSION)
    return None
