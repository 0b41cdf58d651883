"""Applications that tests run in more than one process."""

import dataclasses
import enum
import operator
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.types import interrupt


class Rule(enum.StrEnum):
    ALLOW = "allow"
    DENY = "deny"


class Verdict(pydantic.BaseModel):
    """The outcome of a refund."""

    rule: Rule
    amount: Decimal


@dataclasses.dataclass(frozen=True)
class Customer:
    ids: tuple[int, ...]
    limit: Literal[Rule.DENY] = Rule.DENY


@dataclasses.dataclass
class Audit:
    seen: set[str]


class DeskState(AgentState):
    customer: NotRequired[Customer]


class AuditState(AgentState):
    audit: NotRequired[Audit]


class Auditing(AgentMiddleware):
    state_schema = AuditState

    def before_agent(self, state, runtime):
        return {"audit": Audit({"start"})}


class ScriptedModel(BaseChatModel):
    """Asks for the refund, and gives its verdict once the tool has answered."""

    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, **kwargs):
        call = {"name": "refund", "args": {"amount": "49.90"}, "id": "1"}
        if messages[-1].type == "tool":
            call = {"name": "Verdict", "args": {"rule": "allow", "amount": "49.90"}, "id": "2"}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


@tool(response_format="content_and_artifact")
def refund(amount: str):
    """Pay a refund."""
    return "paid", {"amount": Decimal(amount), "steps": ("checked", "paid")}


def agent(saver):
    return create_agent(
        ScriptedModel(),
        [refund],
        state_schema=DeskState,
        middleware=[Auditing(), HumanInTheLoopMiddleware({"refund": True})],
        response_format=ToolStrategy(Verdict),
        checkpointer=saver,
    )


@task
def judge(customer: Customer) -> Verdict:
    print("judging")
    return Verdict(rule=customer.limit, amount=Decimal(sum(customer.ids)))


def workflow(saver):
    @entrypoint(checkpointer=saver)
    def review(customer: Customer, *, previous: Audit | None = None):
        verdict = judge(customer).result()
        seen = {interrupt("approve?"), *(previous.seen if previous else ())}
        return entrypoint.final(value=(customer, verdict), save=Audit(seen))

    return review


class Tally(TypedDict):
    turns: Annotated[list[str], operator.add]
    padding: str
