"""The application that the hosts run: a deep agent, and a second graph with a class of its own."""

import dataclasses
from typing import TypedDict

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class Scripted(BaseChatModel):
    """Asks to remember what follows "Remember ". Otherwise it repeats all that it was shown."""

    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        last = messages[-1]
        if last.type == "human" and last.text.startswith("Remember "):
            arguments = {"file_path": "/memories/notes.md", "content": last.text[9:]}
            reply = AIMessage("", tool_calls=[{"name": "write_file", "args": arguments, "id": "1"}])
        else:
            reply = AIMessage("\n".join(message.text for message in messages))
        return ChatResult(generations=[ChatGeneration(message=reply)])


memories = StoreBackend(namespace=lambda _: ("memories",))
graph = create_deep_agent(
    Scripted(),
    backend=CompositeBackend(StateBackend(), {"/memories/": memories}),
    memory=["/memories/notes.md"],
    interrupt_on={"write_file": True},
)


@dataclasses.dataclass
class Order:
    items: tuple[str, ...]


class Ordering(TypedDict):
    item: str
    order: Order
    is_mine: bool


def take(state):
    return {"order": Order((state["item"],))}


def confirm(state):
    interrupt("Ship it?")
    return {"is_mine": state["order"] == Order((state["item"],))}


orders = StateGraph(Ordering).add_sequence([take, confirm]).add_edge(START, "take").compile()
