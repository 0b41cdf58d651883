"""What a witness keeps of a thread, and the rule that it holds a store to.

The witness is written after the store and read before it, so a store may be ahead, never behind.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from sealpoint.errors import RollbackError, TamperError, UnknownKeyError
from sealpoint.jsontext import load_plain
from sealpoint.keys.keyring import Key
from sealpoint.seal import cleartext, locations
from sealpoint.seal.headers import Header
from sealpoint.seal.record import Sealer, digest
from sealpoint.seal.rows import Address, Encoded
from sealpoint.seal.writes import Write, arrived_whole

ROOT = ("sealpoint", "witness")
"""The namespace in the witness that all sightings are under."""
# Further tasks are only counted, or a step of n tasks would send the witness n squared ids.
_MOST_NAMED = 64


class WitnessEntry(NamedTuple):
    """The newest checkpoint of one namespace of a thread."""

    at: Address
    finished: dict[str, int]
    """By row id, the last slot of each task whose results are stored there."""
    unnamed: int = 0
    """How many more such tasks there are."""


def _label(text: object) -> str:
    # A label of a `BaseStore` may not be empty or hold a dot.
    return digest(str(text).encode("utf-8", "surrogatepass"))[:16].hex()


def namespace_of(thread_id: object) -> tuple[str, ...]:
    return (*ROOT, _label(thread_id))


def item_of(at: Address) -> tuple[tuple[str, ...], str]:
    """The namespace and key of a sighting in the witness."""
    return namespace_of(at.thread_id), _label(at.namespace)


def finished_in(writes: Iterable[Write]) -> dict[str, int]:
    """Special writes are left out: a later call may replace them."""
    slots = sorted((w.row_id, w.header.slot) for w in writes if w.header and w.header.slot >= 0)
    return dict(slots)


def sealed(sealer: Sealer, key: Key, sighting: WitnessEntry) -> dict[str, str]:
    """A sighting holds only identifiers that the store shows too, so it stays readable."""
    named = dict(islice(sighting.finished.items(), _MOST_NAMED))
    unnamed = sighting.unnamed + len(sighting.finished) - len(named)
    text = cleartext.dump_plain([*sighting.at.as_text, named, *([unnamed] if unnamed else [])])
    place = locations.of_witness_entry(*sighting.at[:2], text)
    record = sealer.seal(key, place, Header(), Encoded("null", b""))
    return {"sighting": text.decode(), cleartext.RECORD_KEY: cleartext.as_text(record.data)}


def opened(sealer: Sealer, namespace: tuple[str, ...], key: str, value: Any) -> WitnessEntry:
    sighting, text = _parsed(value)
    if item_of(sighting.at) != (tuple(namespace), key):
        raise _damaged()
    place = locations.of_witness_entry(*sighting.at[:2], text)
    try:
        sealer.open(place, cleartext.from_text(value[cleartext.RECORD_KEY]), Header)
    except UnknownKeyError:
        # It outlives a retired key. All that a forged one can do is raise an alarm, or fail to,
        # and whoever can forge it could as well delete it.
        pass
    except TamperError:
        raise _damaged() from None
    return sighting


def _parsed(value: Any) -> tuple[WitnessEntry, bytes]:
    match value:
        case {"sighting": str(text), cleartext.RECORD_KEY: _} if text.isascii():
            match load_plain(data := text.encode()):
                case [str(thread_id), str(namespace), str(checkpoint_id), dict(named), *more] if (
                    len(more) < 2 and all(type(n) is int for n in (*named.values(), *more))
                ):
                    at = Address(thread_id, namespace, checkpoint_id)
                    return WitnessEntry(at, named, *more), data
    raise _damaged()


def _damaged() -> TamperError:
    return TamperError(
        "The witness's record of the thread is damaged or forged",
        "Find out who can write to the witness. `sealpoint repair --witness` makes it anew.",
    )


def check(sighting: WitnessEntry, newest: str | None, writes: Iterable[Write]) -> None:
    """Hold the store's newest checkpoint in the namespace, and its writes, to a sighting."""
    seen = sighting.at.checkpoint_id
    if newest is None:
        problem = "The witness has seen this thread, and the store no longer has it"
    elif newest < seen:
        problem = "The store's newest checkpoint is older than the one that the witness has seen"
    elif newest == seen and _lacks_any(sighting, list(writes)):
        problem = "The store lacks the writes of a task that the witness has seen finish"
    else:
        return
    raise RollbackError(problem).locate(sighting.at.thread_id, seen)


def _lacks_any(sighting: WitnessEntry, writes: list[Write]) -> bool:
    """A load leaves out a call that has lost any row, so such a call is not there."""
    whole = arrived_whole(writes)
    present = {(write.row_id, write.header.slot) for write in whole if write.header}
    unsealed = {write.row_id for write in writes if write.header is None}
    if any(pair not in present and pair[0] not in unsealed for pair in sighting.finished.items()):
        return True
    return len({*finished_in(whole), *unsealed}) < len(sighting.finished) + sighting.unnamed
