"""A short run of the property test in `fuzz/tampering`, which `make fuzz` runs for minutes."""

import pytest

from sealpoint.seal import gate, witness

from fuzz.tampering import admitted, edits, trial
from tests.support.releases import needs
from tests.support.servers import ROOT

pytestmark = needs("delta history")


def test_a_few_edits_give_the_honest_result_or_a_refusal(store):
    assert trial.run(store, seed=1, steps=3, trials=7)["refused"]


@pytest.mark.integration
@pytest.mark.stores("sqlite", "sqlite-async", "postgres", "mongodb")
@pytest.mark.parametrize("seed", [0, 7])
def test_each_kind_of_edit_gives_the_honest_result_or_a_refusal(store, seed):
    assert trial.run(store, seed)["refused"] > len(edits.EDITS) // 3


@pytest.mark.integration
@pytest.mark.parametrize(
    ("module", "check", "difference"),
    [(witness, "check_newest", "missing"), (gate, "_check_parent_link", "unlinked")],
)
def test_it_notices_a_check_that_is_taken_out(store, module, check, difference, monkeypatch):
    monkeypatch.setattr(module, check, lambda *_: None)
    with pytest.raises(AssertionError, match=f"a new worker: Difference.kind='{difference}'"):
        trial.run(store, seed=0)


def test_the_threat_model_admits_each_exception():
    page = " ".join((ROOT / "docs" / "threat-model.md").read_text().split())
    of_commands = admitted.ONLY_VERIFY_SEES, admitted.SEAL_ACCEPTS, admitted.PASSES_FOR_ERASED
    of_commands += (admitted.TWO_TENANTS,)
    exceptions = *admitted.ADMITTED, *of_commands
    assert [each.words for each in exceptions if each.words not in page] == []
