"""Dates, times, durations and time zones."""

import datetime as dt
import importlib.util
import os
import re
import zoneinfo
from typing import Any

from pydantic_core import TzInfo

from sealpoint.codec.kinds.base import Form, Malformed, expect, expect_each
from sealpoint.codec.wire import ISO_METHOD, KEYWORDS, METHOD, POSITIONAL, SINGLE_ARG
from sealpoint.errors import EncodeError, RestoreError

_ZONE_KEY = re.compile(r"[A-Za-z0-9_+-]{1,40}(/[A-Za-z0-9_+-]{1,40}){0,4}")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_isoformat = dt.datetime.isoformat
_from_isoformat = dt.datetime.fromisoformat


def _dump_datetime(moment: dt.datetime) -> tuple[Any, ...]:
    zone = moment.tzinfo
    if not moment.fold and (zone is None or zone is dt.UTC or _is_bare_offset(zone)):
        return (_isoformat(moment),)
    return _isoformat(moment), [zone, moment.fold]


def _is_bare_offset(zone: Any) -> bool:
    """Return whether ISO 8601 text says all there is to say about a zone."""
    if type(zone) is not dt.timezone:
        return False
    offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
    return not name and not offset.microseconds


def _load_datetime(cls: type[dt.datetime], text: str, detail: list[Any] | None = None) -> Any:
    moment = _from_isoformat(text)
    if detail is not None:
        zone, fold = expect(detail, list)
        moment = moment.replace(tzinfo=zone, fold=fold)
    if cls is dt.datetime:
        return moment
    clock = [getattr(moment, part) for part in ("year", "month", "day", *_CLOCK)]
    return dt.datetime.__new__(cls, *clock, fold=moment.fold)


def _load_date(cls: type[dt.date], parts: list[int]) -> dt.date:
    year, month, day = expect_each(parts, int)
    return dt.date.__new__(cls, year, month, day)


def _load_time(cls: type[dt.time], parts: dict[str, Any]) -> dt.time:
    if parts.keys() != {*_CLOCK, "fold"}:
        raise Malformed
    return dt.time.__new__(cls, **parts)


def _dump_duration(span: dt.timedelta) -> tuple[Any, ...]:
    parts = ("days", "seconds", "microseconds")
    return ([vars(dt.timedelta)[part].__get__(span) for part in parts],)


def _load_duration(cls: type[dt.timedelta], parts: list[int]) -> dt.timedelta:
    days, seconds, microseconds = expect_each(parts, int)
    return dt.timedelta.__new__(cls, days, seconds, microseconds)


def _dump_zone(zone: zoneinfo.ZoneInfo) -> tuple[Any, ...]:
    if zone.key is None or not _zone_exists(zone.key):
        raise EncodeError(
            "A ZoneInfo that was read from a file cannot be found again",
            "Make it from a key, such as ZoneInfo('Europe/Paris').",
        )
    return (zone.key,)


def _load_zone(cls: type[zoneinfo.ZoneInfo], key: str) -> zoneinfo.ZoneInfo:
    return zoneinfo.ZoneInfo.__new__(cls, check_zone_key(key))


def check_zone_key(key: str) -> str:
    """Return a key that is on disk. ZoneInfo would import a package named by any other."""
    if not _ZONE_KEY.fullmatch(key):
        raise Malformed
    if not _zone_exists(key):
        raise RestoreError(
            "A stored time zone is not in this machine's database",
            "Install or update the tzdata package.",
        )
    return key


_known_zones: set[str] = set()


def _zone_exists(key: str) -> bool:
    if key not in _known_zones and _ZONE_KEY.fullmatch(key):
        package = importlib.util.find_spec("tzdata")
        packaged = (package and package.submodule_search_locations) or ()
        roots = [*zoneinfo.TZPATH, *(os.path.join(root, "zoneinfo") for root in packaged)]
        if any(os.path.isfile(os.path.join(root, key)) for root in roots):
            _known_zones.add(key)
    return key in _known_zones


def _dump_offset(zone: dt.tzinfo) -> tuple[Any, ...]:
    return ([int((zone.utcoffset(None) or dt.timedelta()).total_seconds())],)


def _load_offset(cls: Any, parts: list[int]) -> Any:
    (seconds,) = expect_each(parts, int)
    return cls(seconds)


# A zone class of a library's own holds all that it knows in its attributes.
OWN_ZONE = Form(METHOD, type(None), lambda _: (None,), lambda cls, _: dt.tzinfo.__new__(cls))

FORMS: dict[type, Form] = {
    dt.datetime: Form(METHOD, str, _dump_datetime, _load_datetime, method=ISO_METHOD),
    dt.date: Form(POSITIONAL, list, lambda day: ([day.year, day.month, day.day],), _load_date),
    dt.time: Form(
        KEYWORDS,
        dict,
        lambda time: ({part: getattr(time, part) for part in (*_CLOCK, "fold")},),
        _load_time,
        from_json=lambda args, kwargs: dict(zip(_CLOCK, args, strict=True), **kwargs),
    ),
    dt.timedelta: Form(POSITIONAL, list, _dump_duration, _load_duration),
    dt.timezone: Form(
        POSITIONAL,
        list,
        lambda zone: (list(zone.__getinitargs__()),),
        lambda cls, arguments: cls(*arguments),
    ),
    zoneinfo.ZoneInfo: Form(SINGLE_ARG, str, _dump_zone, _load_zone),
    TzInfo: Form(POSITIONAL, list, _dump_offset, _load_offset),
}
