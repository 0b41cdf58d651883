"""The schemas of agents that are made only when a node runs."""

import sys
from typing import Any

import pydantic
import pytest
from langchain import agents
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.graph import START, StateGraph

from sealpoint.policy import reach
from sealpoint.policy.derive import derive

from tests.support.graphs import Anything


class Verdict(pydantic.BaseModel):
    passed: bool


class Other(pydantic.BaseModel):
    pass


MODEL: Any = GenericFakeChatModel(messages=iter([]))
STRATEGY = ToolStrategy(Verdict)
THIS = sys.modules[__name__]


def by_name(state):
    return create_agent(MODEL, response_format=Verdict).invoke(state, context=Other())


def by_module(state):
    return agents.create_agent(MODEL, response_format=THIS.Verdict).invoke(state)


def in_a_strategy(state):
    return create_agent(MODEL, response_format=ToolStrategy(Verdict, handle_errors=Other))


def in_a_strategy_made_before(state):
    return create_agent(MODEL, response_format=STRATEGY)


def in_a_closure(schema):
    return lambda state: create_agent(MODEL, response_format=schema)


@pytest.mark.parametrize(
    "node", [by_name, by_module, in_a_strategy, in_a_strategy_made_before, in_a_closure(Verdict)]
)
def test_the_response_format_is_allowed_and_no_other_class_of_the_node(node):
    builder = StateGraph(Anything).add_node("n", node).add_edge(START, "n")
    assert set(derive(builder).declared.classes) == {Verdict}


class Grading(AgentMiddleware):
    def _grader(self):
        return create_agent(MODEL, response_format=Verdict)


class GradesAfter(Grading):
    def after_agent(self, state, runtime):
        self._grader()


class GradesEachCall(Grading):
    def wrap_model_call(self, request, handler):
        self._grader()
        return handler(request)


@pytest.mark.parametrize("middleware", [GradesAfter, GradesEachCall])
def test_so_is_that_of_a_librarys_middleware(middleware, monkeypatch):
    monkeypatch.setattr(reach.Reach, "_is_own", lambda self, thing: False)
    assert Verdict in derive(create_agent(MODEL, middleware=[middleware()])).declared.classes
