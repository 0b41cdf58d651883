"""Changes that keep the framing whole, so that they reach the code behind it."""

import json
from contextlib import suppress

import ormsgpack

from sealpoint.policy.safe import SAFE_NAMES

from tests.support.graphs import Canary

NAMES = [*sorted(SAFE_NAMES), (Canary.__module__, "Canary"), ("this", "s"), ("tzdata", "x")]
SCALARS = [None, True, 0, -1, 2**40, 2**63, 1e308, "", "a", "|O", "Europe/Paris", "\x1b[2J", [], {}]


class Record(list):
    """`[code, value]`."""


def of_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.randrange(3) :]


def of_msgpack(data, rng):
    with suppress(ValueError, TypeError, RecursionError):
        if data.count(b"\x91") < 200:
            return _pack(_changed(_unpack(data, 0), rng, records=True))
    return of_bytes(data, rng)


def of_json(data, rng):
    with suppress(ValueError, TypeError, RecursionError):
        return json.dumps(_changed(json.loads(data), rng, records=False)).encode()
    return of_bytes(data, rng)


def of_either(data, rng):
    return (of_json if data[:1] in (b"{", b"[") else of_msgpack)(data, rng)


def _unpack(data, depth):
    def hook(code, payload):
        return Record([code, _unpack(payload, depth + 1) if depth < 8 else None])

    return ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(value):
    options = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    return ormsgpack.packb(
        value, lambda record: ormsgpack.Ext(record[0], _pack(record[1])), options
    )


def _changed(value, rng, records):
    root = [value]
    slots = [(root, 0)]
    for holder, key in slots:
        child = holder[key]
        if isinstance(child, list | dict):
            slots += [(child, k) for k in (child if type(child) is dict else range(len(child)))]
    holder, key = rng.choice(slots)
    other_holder, other_key = rng.choice(slots)
    name, old = rng.choice(NAMES), holder[key]
    match rng.randrange(6):
        case 0 if holder is not root and type(holder) is not Record:
            del holder[key]
        case 1 if records:
            holder[key] = Record([rng.randrange(9), [*name, old, *rng.choice([[], ["sealpoint"]])]])
        case 1:
            parts = {"args": [old]} if rng.random() < 0.5 else {"kwargs": old}
            holder[key] = {"lc": 2, "type": "constructor", "id": list(name), **parts}
        case 2 if type(old) is list and len(old) > 1:
            old[:2] = name
        case 3:
            copied = other_holder[other_key]
            holder[key] = _unpack(_pack(copied), 0) if records else json.loads(json.dumps(copied))
        case 4 if type(old) is bytes:
            holder[key] = of_bytes(old, rng)
        case _:
            holder[key] = rng.choice(SCALARS)
    return root[0]
