"""How a witness's entries and deletion markers are stored, as items of a `BaseStore`."""

import os
import time
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import TypeAdapter

from sealpoint.errors import TamperError, UnknownKeyError
from sealpoint.jsontext import load_plain
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, locations
from sealpoint.seal.headers import Header
from sealpoint.seal.record import Sealer, digest, key_id_of
from sealpoint.seal.rows import Address, Encoded, Scope
from sealpoint.seal.witness import Deletion, Repair, WitnessEntry
from sealpoint.seal.writes import split_row_id

ENTRIES = ("sealpoint", "witness")
MARKERS = ("sealpoint", "deleted")
SCOPED_ENTRIES = ("sealpoint", "scoped-witness")
"""Like the markers, these are not under `ENTRIES`, where 0.2.0 would take them for damaged."""

# An entry is rewritten for each task, so a step of n tasks must not send n squared ids.
MOST_TASKS, MOST_SPECIAL_WRITES, MOST_REVISIONS = 64, 512, 64

ItemName = tuple[tuple[str, ...], str]
"""An item's namespace and key."""

_Newest = tuple[str, str, str, dict[str, int]] | tuple[str, str, str, dict[str, int], int]
_NEWEST: TypeAdapter[_Newest] = TypeAdapter(_Newest)
_Versions = tuple[list[tuple[str, int, int]], dict[str, int], Deletion | None, Repair | None]
_VERSIONS: TypeAdapter[_Versions] = TypeAdapter(_Versions)


def _label(text: object) -> str:
    # A label of a `BaseStore` may not be empty or hold a dot.
    return digest(str(text).encode("utf-8", "surrogatepass"))[:16].hex()


def namespace_of(thread_id: object, scope: Scope = ()) -> tuple[str, ...]:
    """Return the namespace that has all the entries of a thread."""
    if not scope:
        return (*ENTRIES, _label(thread_id))
    return (*SCOPED_ENTRIES, _label(cleartext.dump_plain([str(thread_id), scope])))


def entry_name(at: Address, scope: Scope = ()) -> ItemName:
    return namespace_of(at.thread_id, scope), _label(at.namespace)


def marker_name(thread_id: object, scope: Scope = ()) -> ItemName:
    return MARKERS, namespace_of(thread_id, scope)[-1]


def sealed_entry(sealer: Sealer, key: Key, entry: WitnessEntry) -> dict[str, str]:
    """Return an entry's item. It holds only identifiers that the store shows too, in cleartext."""
    named = _first(entry.finished, MOST_TASKS, lambda pair: split_row_id(pair[0])[1])
    unnamed = entry.unnamed + len(entry.finished) - len(named)
    newest = cleartext.dump_plain([*entry.at.as_text, named, *([unnamed] if unnamed else [])])
    item, body = {"sighting": newest.decode()}, b""
    if entry.special or entry.revisions or entry.deletion or entry.repair:
        body = _dump_versions(entry)
        item["versions"] = body.decode()
    location = locations.of_witness_entry(*entry.at[:2], newest)
    record = sealer.seal(key, location, Header(), Encoded("null", body and digest(body)))
    return item | {cleartext.RECORD_KEY: cleartext.as_text(record.data)}


def _dump_versions(entry: WitnessEntry) -> bytes:
    # Answers have the lowest slot, and matter most.
    special = _first(entry.special, MOST_SPECIAL_WRITES, lambda pair: -pair[0][1])
    # The highest revision has to stay, since a deletion is dated by it.
    revisions = _first(
        entry.revisions,
        MOST_REVISIONS,
        lambda pair: (pair[0] == entry.at.checkpoint_id, pair[1], pair[0]),
    )
    rows = [(*slot, revision) for slot, revision in special.items()]
    return cleartext.dump_plain([rows, revisions, entry.deletion, entry.repair])


def _first(table: dict[Any, int], most: int, importance: Any) -> dict[Any, int]:
    if len(table) <= most:
        return table
    return dict(sorted(table.items(), key=importance, reverse=True)[:most])


def opened_entry(sealer: Sealer, name: ItemName, item: Any, scope: Scope = ()) -> WitnessEntry:
    """Return the entry in an item, or raise if it is damaged or belongs elsewhere."""
    try:
        newest, versions = item["sighting"].encode("ascii"), item.get("versions", "").encode()
        record = cleartext.from_text(item[cleartext.RECORD_KEY])
        entry = _parsed(newest, versions, key_id_of(record))
        if entry_name(entry.at, scope) != (tuple(name[0]), name[1]):
            raise _damaged()
        try:
            body = sealer.open(locations.of_witness_entry(*entry.at[:2], newest), record, Header)[1]
        except UnknownKeyError:
            # It outlives a retired or erased key. Whoever could forge it could as well delete it.
            return entry
        if body.data != (versions and digest(versions)):
            raise _damaged()
    except (TamperError, ValueError, LookupError, TypeError, AttributeError):
        raise _damaged() from None
    return entry


def _parsed(newest: bytes, versions: bytes, key_id: str) -> WitnessEntry:
    thread_id, namespace, checkpoint_id, finished, *more = _NEWEST.validate_python(
        load_plain(newest)
    )
    rows, revisions, deletion, repair = _VERSIONS.validate_python(
        load_plain(versions or b"[[],{},null,null]")
    )
    special = {(row_id, slot): revision for row_id, slot, revision in rows}
    at = Address(thread_id, namespace, checkpoint_id)
    return WitnessEntry(at, finished, sum(more), special, revisions, deletion, repair, key_id)


def marker(thread_id: object, deletion: Deletion) -> dict[str, Any]:
    """Return the item that says that a thread was deleted. It names no thread and no tenant."""
    nonce = os.urandom(12)
    hidden = _marker_cipher(thread_id).encrypt(nonce, cleartext.dump_plain(deletion), None)
    return {"deleted": cleartext.as_text(nonce + hidden), "time": int(time.time())}


def opened_marker(thread_id: object, item: Any) -> Deletion:
    try:
        hidden = cleartext.from_text(item["deleted"])
        plain = _marker_cipher(thread_id).decrypt(hidden[:12], hidden[12:], None)
        return Deletion(*load_plain(plain))
    except (InvalidTag, TamperError, ValueError, LookupError, TypeError):
        raise _damaged() from None


def _marker_cipher(thread_id: object) -> AESGCM:
    """A marker has to outlive every key, so it opens to whoever knows the thread's id."""
    return AESGCM(digest(b"sealpoint/1 deletion", str(thread_id).encode("utf-8", "surrogatepass")))


def _damaged() -> TamperError:
    return TamperError(
        "The witness's record of the thread is damaged or forged",
        "Find out who can write to the witness. `sealpoint repair --witness` makes it anew.",
    )
