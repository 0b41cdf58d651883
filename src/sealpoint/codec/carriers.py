"""Records that carry an undeclared object as a plain value, with what would make it whole again.

A carrier is the record of a safe type, with the class in brackets after the type's name, as in
`int[=bson.int64:Int64]`. A reader that knows nothing of this gets the plain value, and stock
neither imports nor calls the class.

The forms, by the object that is carried:

- Its plain value is a dict: `["builtins", "dict[=module:Name]", dict, {"keys", "code", "rest",
  "payload"}]`. Those are the dict's keys, the code of the object's own record, what follows its
  payload, and that payload if it is not the dict.
- Its class and plain value determine it: the plain value's record, as in `["builtins",
  "int[=bson.int64:Int64]", 5]`. After a second `=` come a named tuple's fields, a flag's bits, or
  the name of a member whose value is not text: `list[=app:Point=x,y]`.
- It is a subclass of text, a number or a list, with attributes: its own record under code 3, named
  `Name[=]`. A reader that does not know carriers blocks it unless the class is allowed.
- It has no exact form, and is in a model: the record of a dict or a list, named `dict[=]` or
  `list[=]`, so that the model validates it.
"""

import re
from typing import Any, NamedTuple

from sealpoint.codec import wire
from sealpoint.codec.wire import Record
from sealpoint.errors import CorruptDataError
from sealpoint.policy.names import TypeName
from sealpoint.policy.safe import SAFE_NAMES

_TITLE = re.compile(r"([\w.<>]+)\[=(?:([^:]+):(.+))?\]", re.DOTALL)
_DICT = ("builtins", "dict")


class Carrier(NamedTuple):
    plain: tuple[int, Any]
    """The code and record of the plain value."""
    whole: tuple[int, Record] | None
    """The code and record of the object; None if no more than the plain value was stored."""


def around(plain: Record, name: TypeName | None, label: str = "") -> Record:
    """Return the carrier of an object that its class and plain value determine, or of none."""
    carried = ":".join(name or ()) + (label and f"={label}")
    return [plain[0], f"{plain[1]}[={carried}]", *plain[2:]]


def around_dict(plain: dict[Any, Any], code: int, whole: Record, *, is_payload: bool) -> Record:
    """Return a dict's carrier, which has the object's own record without a repeated payload."""
    notes = {"keys": list(plain), "code": code, "rest": whole[3:]}
    notes |= {} if is_payload else {"payload": whole[2]}
    return around([*_DICT, plain, notes], (whole[0], whole[1]))


def marked(whole: Record) -> Record:
    """Return a record marked as a carrier: stock builds none, and its payload is plain."""
    return around(whole, None)


def opened(code: int, record: Any) -> Carrier | None:
    """Return what a record carries; None if it is no carrier."""
    if code > wire.METHOD or type(record) is not list or len(record) < 3:
        return None
    if type(record[1]) is not str or "[=" not in record[1]:
        return None
    module, title, payload, *rest = record
    if type(module) is not str or not (match := _TITLE.fullmatch(title)):
        return None
    own, name = [module, match[1], payload, *rest], [match[2], match[3]]
    if (module, match[1]) not in SAFE_NAMES:
        is_marked = code == wire.METHOD and rest[:1] == [wire.OWN_METHOD] and not match[2]
        return Carrier((wire.AS_IT_IS, payload), (code, own)) if is_marked else None
    if not match[2]:
        return Carrier((code, own), None)
    if (module, match[1]) != _DICT:
        name[1], *label = name[1].split("=", 1)
        return Carrier((code, own), (wire.CARRIED, [*name, payload, *(label or rest)]))
    match rest:
        case [{"code": int(inner), "rest": list(ending)} as notes] if inner in wire.NAMED_CODES:
            whole = [*name, notes.get("payload", payload), *ending]
            return Carrier((code, own[:3]), (inner, whole))
    raise CorruptDataError("A stored object has a damaged description of its class")
