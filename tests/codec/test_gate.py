"""The allowlist's gate refuses by itself, whatever a later step of a load would do."""

import pytest

from sealpoint import BlockedTypeError, CorruptDataError, JsonPlusSerializer
from sealpoint.codec import wire
from sealpoint.codec.gate import Gate
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor

from tests.support.graphs import Canary, ext, packed, strict

STOCKS_CANARY = packed(ext(2, Canary.__module__, "Canary", {"note": "x"}))


def trusting():
    return JsonPlusSerializer.from_settings(Settings(trusts=True, may_import=False))


def test_there_is_no_reader_for_a_method_that_the_store_names():
    gate, record = Gate(strict().registry), ["datetime", "datetime", "2020-01-01T00:00:00"]
    assert gate.reader(wire.METHOD, [*record, "fromisoformat"])
    with pytest.raises(BlockedTypeError) as caught:
        gate.reader(wire.METHOD, [*record, "fromtimestamp"])
    assert caught.value.calls == {("datetime", "datetime", "fromtimestamp")}


def test_there_is_no_reader_for_a_class_that_is_not_allowed():
    record = [Canary.__module__, "Canary", {"note": "x"}]
    assert Gate(strict(Canary).registry).reader(wire.KEYWORDS, record)
    with pytest.raises(BlockedTypeError):
        Gate(strict().registry).reader(wire.KEYWORDS, record)


def test_trust_builds_no_record_of_stocks_after_one_of_its_own():
    serde = trusting()
    serde.loads_typed(serde.dumps_typed(Canary()))
    Canary.built.clear()
    with pytest.raises(CorruptDataError):
        serde.loads_typed(STOCKS_CANARY)
    assert not Canary.built


def test_a_survey_without_a_trial_load_finds_stocks_record_under_trust():
    assert Surveyor(Settings(), tries_loading=False).survey(*STOCKS_CANARY, trusted=True).fault
