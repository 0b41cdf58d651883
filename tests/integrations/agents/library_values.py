"""Values as real libraries hand them to an application. LangGraph alone stores each of them.

`VALUES` has a function for each, so that a library is imported only when its value is tested.
"""

import dataclasses
import datetime as dt
import json
from typing import Generic, TypeVar

from langchain_core.documents import Document
from pydantic import BaseModel

from tests.integrations.agents import providers
from tests.integrations.agents.providers import Reply, call

T = TypeVar("T")
UUID_TEXT = "12345678-1234-5678-1234-567812345678"
VALUES = {}


def value(make):
    VALUES[make.__name__] = make
    return make


class Verdict(BaseModel):
    approved: bool


class Page(BaseModel, Generic[T]):
    items: list[T]


def whole(api, reply):
    return api(reply, 1)[0]


@value
def openai_completion():
    from openai.types.chat import ChatCompletion

    return ChatCompletion.construct(**whole(providers.openai_chat, call("refund", order="17")))


@value
def openai_parsed_completion():
    from openai.types.chat import ParsedChatCompletion

    body = whole(providers.openai_chat, Reply('{"approved": true}'))
    body["choices"][0]["message"]["parsed"] = {"approved": True}
    return ParsedChatCompletion[Verdict].model_validate(body)


@value
def openai_usage_with_a_field_newer_than_the_client():
    from openai.types import CompletionUsage

    return CompletionUsage.construct(prompt_tokens=1, completion_tokens=1, total_tokens=2, cost=0.5)


@value
def anthropic_message():
    from anthropic.types import Message

    return Message.model_validate(whole(providers.anthropic, Reply("30 days")))


@value
def gemini_response():
    from google.genai.types import GenerateContentResponse

    return GenerateContentResponse.model_validate(
        whole(providers.gemini, call("refund", order="17"))
    )


@value
def cohere_response():
    from cohere import V2ChatResponse

    return V2ChatResponse.model_validate(whole(providers.cohere, Reply("30 days")))


@value
def litellm_response():
    from litellm import ModelResponse

    return ModelResponse(**whole(providers.openai_chat, call("refund", order="17")))


@value
def mcp_tool_result():
    from mcp.types import CallToolResult

    resource = {"uri": "file:///returns.md", "mimeType": "text/markdown", "text": "30 days"}
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    content = [{"type": "resource", "resource": resource, "_meta": {"page": 1}}, image]
    return CallToolResult.model_validate({"content": content})


@value
def ag_ui_message():
    from ag_ui.core import AssistantMessage

    made = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    return AssistantMessage.model_validate({"id": "1", "role": "assistant", "toolCalls": [made]})


@value
def model_made_from_a_json_schema():
    from dydantic import create_model_from_schema

    schema = {"title": "Order", "type": "object", "properties": {"item": {"type": "string"}}}
    return create_model_from_schema(schema)(item="tea")


@value
def page_of_documents():
    return Page[Document](items=[Document("30 days", metadata={"page": 1})])


@value
def store_search_result():
    from langgraph.store.memory import InMemoryStore

    (store := InMemoryStore()).put(("users",), "ada", {"likes": "tea"})
    return store.search(("users",))[0]


@value
def store_item():
    from langgraph.store.memory import InMemoryStore

    (store := InMemoryStore()).put(("users",), "ada", {"likes": "tea"})
    return store.get(("users",), "ada")


@value
def prompt_value():
    from langchain_core.prompts import ChatPromptTemplate

    return ChatPromptTemplate([("user", "Refund {order}")]).invoke({"order": "17"})


@value
def text_of_a_message():
    from langchain_core.messages import AIMessage

    return AIMessage("30 days").text


@value
def streamed_dict():
    from langchain_core.runnables.utils import AddableDict

    return AddableDict(answer="30") + AddableDict(answer=" days")


@value
def agent_action():
    from langchain_classic.agents.output_parsers.tools import ToolAgentAction
    from langchain_core.messages import AIMessage

    said = [AIMessage("", id="1")]
    return ToolAgentAction(tool="find", tool_input={}, log="", message_log=said, tool_call_id="1")


@value
def asyncpg_uuid():
    from asyncpg.pgproto.pgproto import UUID

    return UUID(UUID_TEXT)


@value
def boto3_listing():
    from botocore.utils import parse_timestamp

    return {"Key": "returns.md", "LastModified": parse_timestamp("2025-03-01T10:00:00Z")}


@value
def boto3_time_from_an_epoch():
    from botocore.utils import parse_timestamp

    return parse_timestamp(1_740_823_200)


@value
def dynamodb_item():
    from boto3.dynamodb.types import TypeDeserializer

    item = {"price": {"N": "49.90"}, "sizes": {"NS": ["1", "2"]}, "tags": {"SS": ["tea"]}}
    return TypeDeserializer().deserialize({"M": item})


@value
def mongodb_document():
    import bson

    stored = bson.encode({"at": dt.datetime(2025, 3, 1), "ms": 2**40, "code": bson.Code("1")})
    return bson.decode(stored, bson.CodecOptions(document_class=bson.SON, tz_aware=True))


@value
def time_parsed_by_pydantic():
    from pydantic import TypeAdapter

    return TypeAdapter(dt.datetime).validate_json(json.dumps("2025-03-01T10:00:00+02:00"))


@value
def sqlalchemy_row():
    import sqlalchemy

    with sqlalchemy.create_engine("sqlite://").connect() as db:
        return db.execute(sqlalchemy.text("SELECT 'tea' AS item, count(*) AS sold")).one()


@value
def sqlalchemy_table_name():
    import sqlalchemy

    return sqlalchemy.Table("orders", sqlalchemy.MetaData()).name


@value
def dataclass_made_at_run_time():
    return dataclasses.make_dataclass("Span", ["low", "high"])(1, 2)


@value
def pandas_row():
    import pandas as pd

    return next(pd.DataFrame({"item": ["tea"], "sold": [3]}).itertuples())


@value
def pandas_records_with_times():
    import pandas as pd

    times = pd.to_datetime(["2025-03-01T10:00"]).tz_localize("Europe/Paris")
    return pd.DataFrame({"at": times, "took": pd.to_timedelta(["3s"])}).to_dict("records")


@value
def rendered_markup():
    import markupsafe

    return markupsafe.escape("<tea>")


@value
def lark_token():
    import lark

    return lark.Token("WORD", "tea")


@value
def http_status():
    import httpx

    return httpx.codes.NOT_FOUND


@value
def parsed_url():
    import urllib3

    return urllib3.util.parse_url("https://shop.example/returns?days=30")


@value
def web_form():
    from werkzeug.datastructures import ImmutableMultiDict

    return ImmutableMultiDict([("item", "tea"), ("item", "milk")])


@value
def sorted_dict():
    from sortedcontainers import SortedDict

    return SortedDict(tea=1, milk=2)
