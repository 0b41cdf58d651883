"""Dropping old keys, once no store needs them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from sealpoint.errors import ConfigError, SealpointError
from sealpoint.keys.keyring import Keyring
from sealpoint.seal.sealer import key_id_of
from sealpoint.stores.opening import Location, open_store
from sealpoint.stores.reading import sealed_record
from sealpoint.stores.rows import Progress


def records_needing_old_keys(
    keys: Keyring, stores: Iterable[Location], progress: Progress | None = None
) -> Counter[str]:
    """For each key that `keys.retire()` would drop, how many records name it, authentic or not."""
    old = {key.id for key in keys.keys} - {key.id for key in keys.retire().keys}
    needed: Counter[str] = Counter()
    for location in stores:
        in_use = _keys_in_use(location, progress)
        # A key that is dropped is gone for good, so the wrong store must not pass for an all-clear.
        if old and not any(key.id in in_use for key in keys.keys):
            raise ConfigError(
                "No record in the store is sealed with any of these keys",
                "Check that the store and the key file belong together.",
            )
        needed.update({key_id: count for key_id, count in in_use.items() if key_id in old})
    return needed


def _keys_in_use(location: Location, progress: Progress | None) -> Counter[str]:
    in_use: Counter[str] = Counter()
    with open_store(location) as store, store.transaction():
        for row in store.rows(progress=progress):
            with suppress(SealpointError):  # No key opens a record that is so damaged.
                if (record := sealed_record(row)) is not None:
                    in_use[key_id_of(record)] += 1
    return in_use
