"""A refund desk on FastAPI and Postgres, whose checkpoints and memory are sealed.

pip install '.[postgres]' fastapi uvicorn
sealpoint keys new keys.json
export SEALPOINT_KEYS=keys.json DATABASE_URL=postgresql://localhost/refunds
uvicorn --app-dir examples refunds:app

curl localhost:8000/refunds/17 --json '{"customer": "ada", "amount": "49.90", "reason": "late"}'
curl localhost:8000/refunds/17/decision --json '{"approved": true}'
curl localhost:8000/customers/ada/refunds
sealpoint check examples/refunds.py:open_graph

It has no login. A real desk has to check who asks and who approves.
"""

import os
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, TypedDict

from fastapi import FastAPI, HTTPException
from fastapi import Path as InPath
from fastapi.responses import JSONResponse
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.postgres import AsyncPostgresStore
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel, Field

import sealpoint

NAME = r"^[a-z0-9-]{1,64}$"
Name = Annotated[str, InPath(pattern=NAME)]


class Refund(BaseModel):
    customer: str = Field(pattern=NAME)
    amount: Decimal = Field(gt=0)
    reason: str


class Decision(BaseModel):
    approved: bool


class State(TypedDict):
    order: str
    refund: Refund
    status: str


def review(state: State):
    return {"status": "approved" if interrupt("Pay this refund?")["approved"] else "declined"}


async def remember(state: State, runtime: Runtime):
    refund = state["refund"]
    item = {"amount": str(refund.amount), "reason": refund.reason, "status": state["status"]}
    await runtime.store.aput(("refunds", refund.customer), state["order"], item)


builder = StateGraph(State).add_sequence([review, remember]).add_edge(START, "review")


@asynccontextmanager
async def open_graph():
    keys = sealpoint.Keyring.from_env()
    connection = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(
        os.environ["DATABASE_URL"], kwargs=connection, open=False
    ) as pool:
        saver, store = AsyncPostgresSaver(pool), AsyncPostgresStore(pool)
        await saver.setup()
        await store.setup()
        graph = builder.compile(checkpointer=saver, store=sealpoint.SealedStore(store, keys))
        yield sealpoint.protect(graph, keys=keys)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with open_graph() as app.state.graph:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(sealpoint.TamperError)
async def refuse(request, error):
    # sealpoint has logged where. The caller learns only that nothing was done.
    return JSONResponse({"detail": "This record cannot be trusted"}, status_code=409)


def thread(order: str):
    return {"configurable": {"thread_id": order}}


@app.post("/refunds/{order}", status_code=201)
async def ask(order: Name, refund: Refund):
    if (await app.state.graph.aget_state(thread(order))).values:
        raise HTTPException(409, "This order has a refund already")
    state = {"order": order, "refund": refund, "status": "waiting"}
    await app.state.graph.ainvoke(state, thread(order))
    return state


@app.post("/refunds/{order}/decision")
async def decide(order: Name, decision: Decision):
    if not (await app.state.graph.aget_state(thread(order))).interrupts:
        raise HTTPException(404, "No refund waits for a decision")
    return await app.state.graph.ainvoke(Command(resume=decision.model_dump()), thread(order))


@app.get("/customers/{customer}/refunds")
async def refunds_of(customer: Name):
    items = await app.state.graph.store.asearch(("refunds", customer), limit=100)
    return {item.key: item.value for item in items}
