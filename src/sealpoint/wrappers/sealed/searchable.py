"""Finding out whether the store's filter on a `searchable` key would pass over older rows.

A row from before the key was made searchable has it only inside its seal.
"""

import time
from collections.abc import Collection

from sealpoint.codec.events import logger
from sealpoint.errors import ConfigError, SealpointError
from sealpoint.seal import cleartext
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps
from sealpoint.wrappers.sealed.reading import Reader

MOST_OPENED = 200
_TRUSTED_SECONDS = 60.0


def hidden_keys(reader: Reader, keys: Collection[str]) -> Steps[set[str]]:
    """Return those of some searchable keys that a row has inside its seal alone."""
    found, known = set(), reader.parts.hidden_keys
    for key in keys:
        is_hidden, until = known.get(key, (False, 0.0))
        if time.monotonic() >= until:
            is_hidden = yield from _is_hidden(reader, key)
            known[key] = is_hidden, time.monotonic() + _TRUSTED_SECONDS
        if is_hidden:
            found.add(key)
    return found


def _is_hidden(reader: Reader, key: str) -> Steps[bool]:
    """Open the oldest rows that lack a key in cleartext, and warn unless none of all has it."""
    query = reader.backend.lacking(reader.inner.view, key, MOST_OPENED + 1)
    rows, _ = (yield from reader.inner.read(query)) if query else (None, [])
    for row in rows[:MOST_OPENED] if rows else ():
        if (yield from _hides(reader, Address(*row), key)):
            _warn_once(reader, key, "so a search by it across threads opens every row")
            return True
    if rows is None or len(rows) > MOST_OPENED:
        _warn_once(reader, key, "so a search across threads misses any that there are")
    return False


def _hides(reader: Reader, at: Address, key: str) -> Steps[bool]:
    try:
        opened = yield from reader.open_record(at)
        metadata = reader.metadata(opened) if opened else {}
    except ConfigError:
        raise
    except SealpointError:  # A listing would leave it out in any case.
        return False
    return key in metadata and cleartext.can_be_cleartext(metadata[key])


def _warn_once(reader: Reader, key: str, outcome: str) -> None:
    if reader.parts.serializers.listed.registry.first_time(("searchable", key, outcome)):
        logger.warning(
            "Rows from before %r was made searchable lack it in cleartext, %s. Run "
            "`sealpoint rotate --searchable %s`.",
            key,
            outcome,
            key,
        )
