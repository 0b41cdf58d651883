"""sealpoint with upkeep in between does what stock LangGraph does. `make fuzz` runs more seeds."""

import pytest

from sealpoint.admin.commands.prune.plan import Plan

from tests.support import differential, servers, stores

SEEDS = 30, 3, 4, 5


@pytest.mark.parametrize("seed", SEEDS)
def test_states_and_the_nodes_that_ran_agree_with_stock(seed, tmp_path):
    differential.run(seed, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_agree_on_postgres(seed, tmp_path, postgres_url):
    differential.run(
        seed, tmp_path, lambda: stores.Postgres(servers.new_postgres_store(postgres_url))
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_they_agree_on_mongodb(seed, tmp_path, mongodb_client):
    differential.run(seed, tmp_path, lambda: stores.MongoDB(mongodb_client))


def test_it_notices_a_prune_that_forgets_what_a_subgraph_knew(tmp_path, monkeypatch):
    monkeypatch.setattr(Plan, "_subgraph_states_before", lambda *_: iter(()))
    with pytest.raises(AssertionError, match="stock:"):
        differential.run(SEEDS[0], tmp_path)
