import subprocess

from tests.support.graphs import python_command
from tests.support.servers import ROOT


def test_the_promises_hold_behind_the_servers_own_adapter():
    """In a process of its own, since importing the server changes logging and LangGraph."""
    command, options = python_command(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not integration"),
        "tests/hosts/test_adapter.py",
        SERVERS_OWN_ADAPTER="1",
        # What `langgraph dev` sets, to say that there is neither.
        REDIS_URI="fake",
        DATABASE_URI=":memory:",
    )
    result = subprocess.run(command, capture_output=True, cwd=ROOT, timeout=600, **options)
    assert result.returncode == 0, result.stdout
