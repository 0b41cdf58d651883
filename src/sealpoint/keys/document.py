"""A key file's JSON. Version 1 holds the secrets, and version 2 holds them wrapped by a KMS."""

import base64
import json
from contextlib import suppress
from typing import Any, NamedTuple

from sealpoint.jsontext import parse_json
from sealpoint.keys.secret import Secret

_PLAIN, _WRAPPED = 1, 2
_DATA_FIELD = {_PLAIN: "secret", _WRAPPED: "wrapped"}


class Entry(NamedTuple):
    id: str
    created: str
    data: bytes
    """The secret or, in a document with a KMS, what the KMS made of it."""


class Document(NamedTuple):
    entries: list[Entry]
    writing: str
    kms: str | None


def write_document(document: Document) -> str:
    version = _WRAPPED if document.kms else _PLAIN
    keys = [
        {"id": key_id, "created": created, _DATA_FIELD[version]: base64.b64encode(data).decode()}
        for key_id, created, data in document.entries
    ]
    kms = {"kms": document.kms} if document.kms else {}
    fields = {"sealpoint_keys": version, **kms, "writing": document.writing, "keys": keys}
    return json.dumps(fields, indent=2) + "\n"


def read_document(text: object) -> Document | str:
    """Return the document, or what is wrong with it. A raised error would hold the text."""
    if not isinstance(text, str):
        return "it is not text"
    if not (stripped := text.strip("\ufeff\x1a \t\r\n\xa0")):
        return "it is empty"
    try:
        fields = parse_json(stripped)
    except json.JSONDecodeError as error:
        line = text.count("\n", 0, text.index(stripped)) + error.lineno
        return f"it is not a key file's JSON, at line {line}"
    except (ValueError, RecursionError):
        return "it is not a key file's JSON"
    match fields:
        case {"sealpoint_keys": 1, "writing": str(writing), "keys": list(keys)}:
            return _with_entries(keys, writing, None)
        case {"sealpoint_keys": 2, "writing": str(writing), "keys": list(keys), "kms": str(kms)}:
            if kms:
                return _with_entries(keys, writing, kms)
        case {"sealpoint_keys": int(version)} if version > _WRAPPED:
            return "a newer sealpoint wrote it"
    return "it does not have a key file's fields"


def _with_entries(keys: list[Any], writing: str, kms: str | None) -> Document | str:
    entries: dict[str, Entry] = {}
    for number, fields in enumerate(keys, start=1):
        entry = _read_entry(fields, _DATA_FIELD[_WRAPPED if kms else _PLAIN])
        if entry is None or entry.id in entries:
            return f"key {number} is damaged or repeated"
        entries[entry.id] = entry
    if writing not in entries:
        return "its writing key is not among its keys"
    return Document(list(entries.values()), writing, kms)


def _read_entry(fields: Any, data_field: str) -> Entry | None:
    match fields:
        case {"id": str(key_id), "created": str(created)}:
            with suppress(KeyError, TypeError, ValueError):
                data = base64.b64decode(fields[data_field], validate=True)
                if data and bytes.fromhex(key_id).hex() == key_id:
                    return Entry(key_id, created, Secret(data))
    return None
