"""`protect(graph, hosted=True)` on a real Aegra, which needs a Python of its own."""

import json

import pytest

from tests.integrations.hosts import running
from tests.support.servers import ROOT

PYTHON = ROOT / ".servers/aegra/bin/python"
AEGRA = ("-m", "uvicorn", "aegra_api.main:app")
PROTECTION = """
import sealpoint

keys = sealpoint.Keyring.from_env()
graph = sealpoint.protect(graph, hosted=True, keys=keys)
orders = sealpoint.protect(orders, hosted=True, keys=keys, compact=True)
"""
GRAPHS = {"orders": "./agent.py:orders", "agent": "./agent.py:graph"}


@pytest.mark.skipif(not PYTHON.exists(), reason="needs Aegra in .servers/aegra: see .ci/run")
def test_a_deep_agent_with_approval_and_memory(site):
    (site.folder / "aegra.json").write_text(json.dumps({"graphs": GRAPHS}))
    (site.folder / "agent.py").write_text(running.AGENT + PROTECTION)
    with site.serving(*AEGRA, python=PYTHON) as client:
        chat, order = running.begin_work(client, site)
    with site.serving(*AEGRA, python=PYTHON) as client:
        later = running.finish_work(client, site, chat, order)
        assert site.shows(running.SECRET, "runs")  # As the docs warn.
        check_the_ttl_job(client, site)
        running.check_tampering_is_refused(client, site, chat, later)


def check_the_ttl_job(client, site):
    ttl = {"strategy": "keep_latest", "default_ttl": 60}
    chat, order = client.thread(ttl=ttl), client.thread(ttl=ttl)
    client.say(chat, "Hello")
    client.run(order, "orders", input={"item": "tea"})
    site.sql("UPDATE thread_ttl SET expires_at = now() - interval '1 hour'")
    assert client.post("/threads/prune")["pruned"] == 2
    assert client.run(order, "orders", command={"resume": True})["is_mine"] is True
    assert client.failure(chat) == "TamperError"
