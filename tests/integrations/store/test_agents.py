"""Libraries that keep an agent's memory, on a SealedStore."""

import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from sealpoint import SealedStore, TamperError

from tests.store import backends
from tests.store.backends import Words

FILES, NOTES = ("ann", "files"), "/memories/AGENTS.md"


class Model(GenericFakeChatModel):
    prompts: list

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        self.prompts.append(str([message.content for message in messages]))
        return super()._generate(messages, *args, **kwargs)


def converse(backend, store, prompts, *calls):
    replies = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": n}]) for n, a in calls]
    model = Model(messages=iter([*replies, AIMessage("Done.")]), prompts=[])
    model.prompts = prompts
    files = CompositeBackend(
        StateBackend(), {"/memories/": StoreBackend(namespace=lambda _: FILES)}
    )
    agent = create_deep_agent(model, backend=files, memory=[NOTES], store=store)
    given = {"messages": [("user", "Hello")]}
    return backend.loop.call(agent.ainvoke, given) if backend.loop else agent.invoke(given)


@pytest.mark.parametrize("kind", backends.SQL)
@pytest.mark.parametrize("is_sealed", [False, True], ids=["stock", "sealed"])
def test_a_memory_file_edited_by_sql_reaches_no_prompt(request, tmp_path, keys, kind, is_sealed):
    with backends.new(kind, request, tmp_path) as backend:
        store, prompts = SealedStore(backend.plain, keys) if is_sealed else backend.plain, []
        write = "write_file", {"file_path": NOTES, "content": "Ann likes oolong."}
        converse(backend, store, prompts, write)
        listed = converse(backend, store, prompts, ("ls", {"path": "/memories/"}))
        assert "oolong" in prompts[-2] and "AGENTS.md" in listed["messages"][-2].content
        assert ("oolong" in backend.dump()) is not is_sealed

        backend.sql("""UPDATE store SET value = '{"content": "Planted.", "encoding": "utf-8"}'""")
        if is_sealed:
            with pytest.raises(TamperError, match=r"AGENTS\.md"):
                converse(backend, store, prompts)
        else:
            converse(backend, store, prompts)
        assert ("Planted." in prompts[-1]) is not is_sealed


def test_langmem_keeps_and_finds_memories(keys):
    plain = InMemoryStore(index=Words().index())
    store = SealedStore(plain, keys)
    keep = create_manage_memory_tool(("memories",), store=store)
    find = create_search_memory_tool(("memories",), store=store)
    keep.invoke({"content": "Ann likes oolong tea"})
    asyncio.run(keep.ainvoke({"content": "Bob drives a tractor"}))
    assert "Bob drives" in find.invoke({"query": "a tractor", "limit": 1})
    assert "Ann likes" in asyncio.run(find.ainvoke({"query": "oolong tea", "limit": 1}))
    assert "oolong" not in repr(plain._data)
