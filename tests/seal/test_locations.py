"""A record opens only at its own location: every part of that counts by itself."""

import pytest

from sealpoint import Keyring, TamperError
from sealpoint.seal import locations
from sealpoint.seal.headers import Header
from sealpoint.seal.record import Sealer
from sealpoint.seal.rows import Encoded

KEYS = Keyring.generate()
SEALER, BODY = Sealer(KEYS), Encoded("bytes", b"value")
PARTS = {
    locations.of_checkpoint: ["thread", "namespace", "id", "metadata", "cleartext"],
    locations.of_value: ["thread", "namespace", "channel", "version"],
    locations.of_write: ["thread", "namespace", "id", "task", "channel"],
    locations.of_cache_entry: [("namespace",), "key"],
    locations.of_witness_entry: ["thread", "namespace", b"entry"],
}


def assert_opens_only_at(own, other):
    record = SEALER.seal(KEYS.writing, own, Header(), BODY).data
    assert SEALER.open(own, record, Header).body == BODY
    with pytest.raises(TamperError, match="fails authentication"):
        SEALER.open(other, record, Header)


@pytest.mark.parametrize("location", PARTS, ids=lambda location: location.__name__)
def test_each_part_binds_a_record(location):
    parts = PARTS[location]
    for n, part in enumerate(parts):
        assert_opens_only_at(location(*parts), location(*parts[:n], part * 2, *parts[n + 1 :]))


def test_text_cannot_move_from_one_part_to_the_next():
    assert_opens_only_at(
        locations.of_write("t", "", "id", "task", "channel"),
        locations.of_write("t", "", "id", "taskc", "hannel"),
    )
