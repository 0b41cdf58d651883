import pytest

from tests.store import shelves


@pytest.fixture(params=shelves.ALL)
def shelf(request, tmp_path):
    """An empty database of each kind. Parametrize it indirectly to pick some."""
    with shelves.new(request.param, request, tmp_path) as made:
        yield made
