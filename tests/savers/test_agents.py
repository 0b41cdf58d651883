"""A real agent and a functional workflow, paused in one process and resumed in another."""

from decimal import Decimal

import pytest
from langgraph.types import Command

from sealpoint import protect

from round_trips import same
from tests.support import apps
from tests.support.apps import Audit, Customer, Rule, Verdict
from tests.support.graphs import run_python
from tests.support.stores import thread

PAUSE = """
    import sys, sealpoint
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from tests.support import apps
    location, name = sys.argv[1:]
    customer = apps.Customer((1, 2))
    given = {"messages": [("user", "refund")], "customer": customer}
    with (PostgresSaver if "://" in location else SqliteSaver).from_conn_string(location) as saver:
        graph = sealpoint.protect(getattr(apps, name)(saver))
        config = {"configurable": {"thread_id": "t"}}
        assert graph.invoke(given if name == "agent" else customer, config)["__interrupt__"]
"""


@pytest.mark.stores("sqlite", "postgres")
def test_agent_with_tools_approval_and_structured_output(store):
    run_python(PAUSE, store.location, "agent", PYTHONWARNINGS="error::UserWarning")
    agent = protect(apps.agent(store.saver()))
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread())
    state = protect(apps.agent(store.saver())).get_state(thread()).values
    assert same(state["customer"], Customer((1, 2)))
    assert state["customer"].limit is Rule.DENY
    assert same(state["audit"], Audit({"start"}))
    assert same(state["structured_response"], Verdict(rule=Rule.ALLOW, amount=Decimal("49.90")))
    artifact = {"amount": Decimal("49.90"), "steps": ("checked", "paid")}
    assert same(state["messages"][2].artifact, artifact)


@pytest.mark.stores("sqlite", "postgres")
def test_functional_workflow(store, capsys):
    assert run_python(PAUSE, store.location, "workflow") == "judging"
    workflow = protect(apps.workflow(store.saver()))
    result = workflow.invoke(Command(resume="first"), thread())
    assert same(result, (Customer((1, 2)), Verdict(rule=Rule.DENY, amount=Decimal(3))))
    assert not capsys.readouterr().out  # The task's result was loaded, not made again.
    workflow.invoke(Customer(()), thread())
    workflow.invoke(Command(resume="second"), thread())
    saved = workflow.checkpointer.get(thread())["channel_values"]["__previous__"]
    assert same(saved, Audit({"first", "second"}))


def test_an_agent_nested_in_a_graph_declares_only_its_own_types():
    # In a process of its own, since every message class that has been imported is derived.
    program = """
        import sealpoint
        from langgraph.graph import START, StateGraph
        from tests.support import apps
        builder = StateGraph(apps.Tally).add_node("agent", apps.agent(None))
        for module, name in sealpoint.allowlist(builder.add_edge(START, "agent")):
            print("" if module.startswith("langchain_core") else name)
    """
    found = set(run_python(program).split())
    assert found == {"Audit", "Customer", "Rule", "Verdict"}
