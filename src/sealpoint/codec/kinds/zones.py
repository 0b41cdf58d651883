"""The time zones of dateutil and pytz, which boto3, Django and older pandas put on datetimes."""

import datetime as dt
import sys
import zoneinfo
from pathlib import Path
from typing import Any

from sealpoint.codec.kinds.base import Form, Kind, Malformed, ValueKind, expect
from sealpoint.codec.kinds.times import check_zone_key
from sealpoint.codec.wire import METHOD, POSITIONAL
from sealpoint.errors import EncodeError
from sealpoint.policy.names import name_of


def _load_without_arguments(cls: Any, parts: list[Any]) -> Any:
    if parts:
        raise Malformed
    return cls()


def _load_named_offset(cls: Any, parts: list[Any]) -> Any:
    name, offset = parts
    return cls(expect(name, str, type(None)), expect(offset, dt.timedelta))


def _dump_file(zone: Any) -> tuple[Any, ...]:
    if key := getattr(zone, "key", None):  # From dateutil 4 on.
        return (key,)
    path = Path(zone._filename)
    for root in zoneinfo.TZPATH:
        if path.is_relative_to(root):
            return (path.relative_to(root).as_posix(),)
    raise EncodeError(
        "A dateutil time zone is not from the system's database", "Use zoneinfo.ZoneInfo."
    )


def _load_file(cls: type, key: str) -> Any:
    return expect(sys.modules["dateutil.tz"].gettz(check_zone_key(key)), cls)


def _dump_pytz(zone: Any) -> tuple[Any, ...]:
    if zone.zone is None:
        return ([zone.utcoffset(None) // dt.timedelta(minutes=1)],)
    # pytz has an instance for each offset that a zone has ever had.
    offsets = [list(key) for key, each in getattr(zone, "_tzinfos", {}).items() if each is zone]
    return ([zone.zone, *offsets],)


def _load_pytz(_cls: type, parts: list[Any]) -> Any:
    pytz = sys.modules["pytz"]
    match parts:
        case [int(minutes)]:
            return pytz.FixedOffset(minutes)
        case [str(key), *offsets] if key in pytz.all_timezones_set:
            zone = pytz.timezone(key)
            return zone._tzinfos[tuple(*offsets)] if offsets else zone
    raise Malformed


_NO_ARGUMENTS = Form(POSITIONAL, list, lambda _: ([],), _load_without_arguments)
_DATEUTIL = {
    "tzutc": _NO_ARGUMENTS,
    "tzlocal": _NO_ARGUMENTS,
    "tzoffset": Form(
        POSITIONAL,
        list,
        lambda zone: ([zone.tzname(None), zone.utcoffset(None)],),
        _load_named_offset,
    ),
    "tzfile": Form(METHOD, str, _dump_file, _load_file),
}


def kind_of(cls: type) -> Kind | None:
    module, name = name_of(cls)
    if module.startswith("dateutil.tz") and name in _DATEUTIL:
        return ValueKind(cls, ("dateutil.tz", name), _DATEUTIL[name])
    if module.startswith("pytz") and issubclass(cls, dt.tzinfo):
        form = Form(METHOD, list, _dump_pytz, _load_pytz)
        return ValueKind(cls, ("pytz.tzinfo", "BaseTzInfo"), form)
    return None
