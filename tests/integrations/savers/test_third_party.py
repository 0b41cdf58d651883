"""The savers for Valkey, DynamoDB, MariaDB and Redis."""

import pytest

from tests.savers import test_any_saver as any_saver

SYNC = ("valkey", "dynamodb", "mariadb", "redis")
ASYNC = tuple(f"{name}-async" for name in SYNC)


# moto takes milliseconds for each of the saver's many requests, so it is spared the long ones.
LONG = ("delta_channels", "delta_forks", "listing", "time_travel")


@pytest.mark.parametrize(
    ("store", "scenario"),
    [
        (name, scenario)
        for name in (*SYNC, *ASYNC)
        for scenario in any_saver.SCENARIOS
        if name != "dynamodb" and not (name == "dynamodb-async" and scenario.__name__ in LONG)
    ],
    indirect=["store"],
)
def test_same_as_stock(store, keys, scenario):
    ways = ["compact"] if store.is_async else ["sealed"]
    if store.works_without_keys and scenario.__name__ == "parallel_sends":
        ways.append("keyless")
    any_saver.check_scenario(store, keys, scenario, "async", ways)


@pytest.mark.stores(*SYNC, "valkey-async", "mariadb-async", "redis-async")
class TestRuns(any_saver.Runs):
    pass


@pytest.mark.stores(*ASYNC)
class TestConformance(any_saver.Conforms):
    pass


@pytest.mark.stores(*SYNC)
class TestTampering(any_saver.Tampering):
    pass


@pytest.mark.stores("redis", "redis-async")
class TestPrune(any_saver.Trims):
    pass
