"""The recipe in docs/hosts.md, on a real `langgraph dev`, which forbids blocking calls."""

import json
import re

from tests.integrations.hosts import running
from tests.support.servers import ROOT

DEV = ("-m", "langgraph_cli", "dev", "--no-browser", "--no-reload")
HOSTED = """
import sealpoint
from langgraph.store.memory import InMemoryStore

keys = sealpoint.KeyFile("keys.json")
hosted = sealpoint.protect(orders, hosted=True, keys=keys, witness=InMemoryStore())
"""


def follow_the_recipe(site):
    page = (ROOT / "docs" / "hosts.md").read_text()
    config, persistence, *_ = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    config = json.loads(config)
    # The server runs the file once for each graph, and only the last run keeps the module's name.
    config["graphs"] = {n: f"./agent.py:{n}" for n in ("hosted", "orders")} | config["graphs"]
    persistence = persistence.replace('["./agent.py:graph"]', repr(config["graphs"]))
    (site.folder / "langgraph.json").write_text(json.dumps(config))
    (site.folder / "persistence.py").write_text(persistence)
    (site.folder / "agent.py").write_text(running.AGENT + HOSTED)


def test_a_deep_agent_with_approval_and_memory(site):
    follow_the_recipe(site)
    with site.serving(*DEV) as client:
        client.run(both := client.thread(), "hosted", input={"item": running.SECRET})
        assert client.run(both, "hosted", command={"resume": True})["is_mine"] is True
        chat, order = running.begin_work(client, site)
    with site.serving(*DEV) as client:
        # The server's own table of threads is a pickle, which a class in a graph's file spoils.
        for thread, graph in ((chat, "agent"), (order, "orders")):
            metadata = {"graph_id": graph}
            client.post("/threads", thread_id=thread, metadata=metadata, if_exists="do_nothing")
        later = running.finish_work(client, site, chat, order)
        (item,) = client.post("/store/items/search", namespace_prefix=["memories"])["items"]
        assert running.SECRET in item["value"]["content"]

        history = client.post(f"/threads/{chat}/history", limit=100)
        assert history[0]["values"] == client.state(chat)["values"]
        assert history[0]["metadata"]["graph_id"] == "agent"
        copy = client.post(f"/threads/{chat}/copy")["thread_id"]
        client.post(f"/threads/{copy}/state", values={"messages": [["user", "An edit"]]})
        assert len(client.say(copy, "Again")["messages"]) == 7
        assert client.http.delete(f"/threads/{copy}").is_success
        assert site.sql("SELECT * FROM checkpoints WHERE thread_id = %s", copy) == []

        running.check_tampering_is_refused(client, site, chat, later)
