"""A quick, seeded run of what `make fuzz` runs for minutes."""

import random

import pytest

from fuzz import mutations, targets
from tests.support.graphs import Canary


@pytest.mark.quick(rounds=400)
@pytest.mark.parametrize("rounds", [400, 2500])
@pytest.mark.parametrize("name", targets.TARGETS)
def test_only_our_errors_escape_and_nothing_is_imported_or_built(name, rounds):
    target, rng = targets.TARGETS[name], random.Random(name)
    seeds = targets.warmed_up(target)
    for _ in range(rounds):
        data = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            data = rng.choice([target.mutate] * 4 + [mutations.of_bytes])(data, rng)
        targets.check(target, data)


@pytest.mark.parametrize("run", [lambda _: Canary(), lambda _: __import__("colorsys"), bytes.index])
def test_the_check_can_fail(run, monkeypatch):
    monkeypatch.delitem(targets.sys.modules, "colorsys", raising=False)
    with pytest.raises((AssertionError, TypeError)):
        targets.check(targets.Target(run, None, None), b"")
