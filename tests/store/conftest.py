import pytest

from tests.store import backends


@pytest.fixture(params=backends.ALL)
def backend(request, tmp_path):
    """An empty database of each kind. Parametrize it indirectly to pick some."""
    with backends.new(request.param, request, tmp_path) as made:
        yield made
