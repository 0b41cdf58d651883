"""Applications as their libraries' manuals build them. None knows of sealpoint.

Each talks in two halves: `begin` ends in a pause, and `finish` resumes it. A half returns the state
that it ended with, and `replies` has what the model says in each. Libraries are imported late, so
that a process has only the modules that its application would.
"""

import json
from decimal import Decimal
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.integrations.agents.providers import Reply, call
from tests.support.stores import thread

PRIVATE = "order-of-Ada-Lovelace"
LAST_WORDS = "Goodbye"
APPROVAL = {"decisions": [{"type": "approve"}]}


def chat_model(name, url):
    match name.split("-"):
        case ["openai", *api]:
            from langchain_openai import ChatOpenAI

            responses = api == ["responses"]
            return ChatOpenAI(
                model="gpt-4o", base_url=url, api_key="x", use_responses_api=responses
            )
        case ["anthropic"]:
            from langchain_anthropic import ChatAnthropic

            return ChatAnthropic(model="claude-sonnet-4-5", base_url=url, api_key="x")
        case ["gemini"]:
            from langchain_google_genai import ChatGoogleGenerativeAI

            return ChatGoogleGenerativeAI(
                model="gemini-2.5-flash", base_url=url, api_key="x", vertexai=False
            )
        case ["cohere"]:
            from langchain_cohere import ChatCohere

            return ChatCohere(model="command-a-03-2025", base_url=url, cohere_api_key="x")
        case ["litellm", route]:
            from langchain_litellm import ChatLiteLLM

            model = {"openai": "openai/gpt-4o", "anthropic": "anthropic/claude-sonnet-4-5"}[route]
            return ChatLiteLLM(model=model, api_base=url, api_key="x")


class Answer(BaseModel):
    """What to tell the customer."""

    text: str
    refunded: bool


@tool(response_format="content_and_artifact")
def look_up(order: str):
    """Find an order."""
    return f"{order} cost 49.90", {"price": Decimal("49.90")}


@tool
def refund(order: str):
    """Pay an order back."""
    return f"{order} is refunded"


class Chat:
    """A chat that streams is async, and `wait` runs its coroutines."""

    streams = False

    def send(self, graph, wait, given):
        if isinstance(given, str):
            given = {"messages": [("user", given)]}
        return wait(self.stream(graph, given)) if self.streams else graph.invoke(given, thread())

    async def stream(self, graph, given):
        stream = graph.astream(given, thread(), stream_mode=["messages", "values"])
        return [value async for mode, value in stream if mode == "values"][-1]

    def begin(self, graph, wait):
        self.send(graph, wait, f"What did {PRIVATE} cost?")
        return self.send(graph, wait, "Refund it.")

    def finish(self, graph, wait):
        self.send(graph, wait, Command(resume=APPROVAL))
        return self.send(graph, wait, "Thank you.")


class Agent(Chat):
    """`create_agent` with tools, approval and structured output."""

    def __init__(self, model, streams, strategy):
        self.model, self.streams, self.strategy = model, streams, strategy
        self.replies = {
            "begin": [
                call("look_up", order=PRIVATE),
                self.answer("It cost 49.90", refunded=False),
                call("refund", order=PRIVATE),
            ],
            "finish": [self.answer("Done", refunded=True), self.answer(LAST_WORDS, refunded=True)],
        }

    def answer(self, text, refunded):
        fields = {"text": text, "refunded": refunded}
        if self.strategy is ToolStrategy:
            return call("Answer", **fields)
        return Reply(json.dumps(fields) if self.strategy else text)

    def build(self, url, saver):
        return create_agent(
            chat_model(self.model, url),
            [look_up, refund],
            middleware=[HumanInTheLoopMiddleware({"refund": True})],
            response_format=self.strategy and self.strategy(Answer),
            checkpointer=saver,
        )


class WithMiddleware(Chat):
    """LangChain's own middleware keeps counters and lists in the state, and rewrites messages."""

    replies = {  # noqa: RUF012
        "begin": [
            call("write_todos", todos=[{"content": f"Price {PRIVATE}", "status": "pending"}]),
            Reply("It cost 49.90. Write to ada@shop.example"),
            call("refund", order=PRIVATE),
        ],
        "finish": [Reply(f"Summary: {PRIVATE}"), Reply("Done"), Reply(LAST_WORDS)],
    }

    def build(self, url, saver):
        model = chat_model("openai", url)
        middleware = [
            TodoListMiddleware(),
            PIIMiddleware("email", apply_to_output=True),
            ToolCallLimitMiddleware(thread_limit=5),
            SummarizationMiddleware(model, trigger=("messages", 7), keep=("messages", 2)),
            HumanInTheLoopMiddleware({"refund": True}),
        ]
        return create_agent(model, [refund], middleware=middleware, checkpointer=saver)


class DeepAgent(Chat):
    """It keeps files and messages in delta channels, and pauses inside a subagent."""

    def __init__(self, streams):
        self.streams = streams
        self.replies = {
            "begin": [
                call("write_file", file_path="/notes.md", content=f"{PRIVATE}: open"),
                Reply("It cost 49.90"),
                call("task", description=f"Refund {PRIVATE}", subagent_type="cashier"),
                call("look_up", order=PRIVATE),
                call("refund", order=PRIVATE),
            ],
            "finish": [
                Reply("Refunded"),
                call("edit_file", file_path="/notes.md", old_string="open", new_string="paid"),
                Reply("Done"),
                call("read_file", file_path="/notes.md"),
                Reply(LAST_WORDS),
            ],
        }

    def build(self, url, saver):
        from deepagents import create_deep_agent

        cashier = {
            "name": "cashier",
            "description": "Refunds orders.",
            "system_prompt": "Refund the order.",
            "tools": [look_up, refund],
            "interrupt_on": {"refund": True},
        }
        model = chat_model("anthropic", url)
        return create_deep_agent(model, subagents=[cashier], checkpointer=saver)


class Summarized(MessagesState):
    context: dict[str, Any]
    summarized_messages: list


class Summarizer(Chat):
    """langmem keeps its running summary in an untyped field."""

    replies = {  # noqa: RUF012
        "begin": [Reply("It cost 49.90"), Reply(f"Summary: {PRIVATE}"), Reply("May I refund it?")],
        "finish": [Reply("Summary: refunded"), Reply(LAST_WORDS)],
    }

    def build(self, url, saver):
        from langmem.short_term import SummarizationNode

        model = chat_model("openai", url)
        summarize = SummarizationNode(
            model=model, max_tokens=500, max_tokens_before_summary=2, token_counter=len
        )

        def respond(state):
            return {"messages": model.invoke(state["summarized_messages"])}

        def confirm(state):
            if state["messages"][-1].text.endswith("?"):
                interrupt("May I?")

        builder = StateGraph(Summarized).add_sequence([("summarize", summarize), respond, confirm])
        return builder.add_edge(START, "summarize").compile(checkpointer=saver)


class Copilot(Chat):
    """CopilotKit's server drives the graph, and puts the page's context in its input."""

    streams = True
    replies = {  # noqa: RUF012
        "begin": [
            call("look_up", order=PRIVATE),
            Reply("It cost 49.90"),
            call("refund", order=PRIVATE),
        ],
        "finish": [Reply("Done"), Reply(LAST_WORDS)],
    }

    def build(self, url, saver):
        from copilotkit import CopilotKitMiddleware

        middleware = [CopilotKitMiddleware(), HumanInTheLoopMiddleware({"refund": True})]
        model = chat_model("openai", url)
        return create_agent(model, [look_up, refund], middleware=middleware, checkpointer=saver)

    async def stream(self, graph, given):
        from ag_ui.core import RunAgentInput
        from copilotkit import LangGraphAGUIAgent

        request = {
            "threadId": "t",
            "runId": "run",
            "state": {},
            "messages": [],
            "tools": [{"name": "highlight", "description": "Mark a row.", "parameters": {}}],
            "context": [{"description": "The open page", "value": f"/orders/{PRIVATE}"}],
            "forwardedProps": {},
        }
        if isinstance(given, Command):
            request["forwardedProps"] = {"command": {"resume": given.resume}}
        else:
            [(role, text)] = given["messages"]
            request["messages"] = [{"id": text, "role": role, "content": text}]
        agent = LangGraphAGUIAgent(name="shop", graph=graph)
        events = [event async for event in agent.run(RunAgentInput.model_validate(request))]
        assert events[-1].type == "RUN_FINISHED", events[-1]
        return (await graph.aget_state(thread())).values


def agents_on(model, strategies=(ProviderStrategy, ToolStrategy)):
    return {
        f"{model}, {'stream' if streams else 'invoke'}, {getattr(way, '__name__', 'text')}": Agent(
            model, streams, way
        )
        for streams in (False, True)
        for way in strategies
    }


# Each library's applications, by name.
APPS = {
    "openai": {
        **agents_on("openai"),
        **agents_on("openai-responses"),
        "middleware": WithMiddleware(),
    },
    "anthropic": agents_on("anthropic"),
    "gemini": agents_on("gemini"),
    "cohere": agents_on("cohere", (None, ToolStrategy)),
    "litellm": agents_on("litellm-openai") | agents_on("litellm-anthropic", [None]),
    "deepagents": {"invoke": DeepAgent(streams=False), "stream": DeepAgent(streams=True)},
    "langmem": {"summaries": Summarizer()},
    "copilotkit": {"context": Copilot()},
}
