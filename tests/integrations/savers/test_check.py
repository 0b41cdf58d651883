"""`check` and `threads` through the API of third-party savers."""

import pytest

from sealpoint import check, protect
from sealpoint.admin.commands.threads import threads

from tests.cli.test_check_threads import found, inside
from tests.support.stores import Driver


@pytest.mark.stores("valkey", "valkey-async", "mariadb", "mariadb-async", "dynamodb", "redis")
def test_a_renamed_node_is_found_in_a_subgraph(store, keys):
    def deployed(name):
        return protect(inside(name).compile(store.saver()), keys=keys)

    assert check(deployed("old"), threads=False).clean
    Driver(graph := deployed("old"), store, name := f"t{id(store)}").invoke({"log": []})
    assert found(graph, thread=name) == []
    assert ("missing-node", name) in found(deployed("new"))
    assert [each.thread_id for each in threads(graph, paused=True).threads] == [name]
