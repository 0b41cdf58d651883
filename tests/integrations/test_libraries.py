"""Values of real libraries that are too heavy for `make test`."""

import uuid
from typing import Any

import pytest
import sqlalchemy
from asyncpg.pgproto.pgproto import UUID
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from sqlmodel import Field, Relationship, Session, SQLModel

from sealpoint import Codec, InexactValueWarning

from tests.support.graphs import round_trip, strict
from tests.test_applications import through_a_graph

IDENTIFIER = uuid.UUID(int=7)


class Team(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    name: str
    tickets: list["Ticket"] = Relationship(back_populates="team")


class Ticket(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    title: str
    team_id: int | None = Field(default=None, foreign_key="team.id")
    team: Team | None = Relationship(back_populates="tickets")


class Draft(SQLModel):
    title: str


@pytest.fixture
def engine():
    engine = sqlalchemy.create_engine("sqlite://")
    SQLModel.metadata.create_all(engine)
    yield engine
    engine.dispose()


def titles(engine):
    with Session(engine) as session:
        return session.scalars(sqlalchemy.select(Ticket.title)).all()


def test_a_drivers_uuid():
    with pytest.warns(InexactValueWarning, match="asyncpg"):
        loaded = through_a_graph(Any, UUID(IDENTIFIER.hex))
    assert (type(loaded), loaded) == (uuid.UUID, IDENTIFIER)


def test_a_codec_added_over_a_drivers_uuid_that_stock_wrote():
    stored = Stock().dumps_typed(UUID(IDENTIFIER.hex))
    loaded = strict(codecs=[Codec(UUID, str, UUID)]).loads_typed(stored)
    assert (type(loaded), loaded) == (UUID, IDENTIFIER)


@pytest.mark.parametrize("writer", [strict(Ticket), Stock()], ids=["ours", "stock"])
def test_a_new_row_can_be_changed_and_inserted(engine, writer):
    ticket = strict(Ticket).loads_typed(writer.dumps_typed(Ticket(title="old")))
    ticket.title = "new"
    with Session(engine) as session:
        session.add(ticket)
        session.commit()
    assert titles(engine) == ["new"]


def test_a_stored_row_is_detached_and_keeps_its_unflushed_change(engine):
    with Session(engine) as session:
        session.add(ticket := Ticket(title="old", team=Team(name="desk")))
        session.commit()
        assert round_trip(ticket, Ticket).title == "old"  # Though the commit has expired it.
        ticket.title = "new"
        loaded = round_trip(round_trip(ticket, Ticket), Ticket)
    assert sqlalchemy.inspect(loaded).detached
    with Session(engine) as session:
        session.add(loaded)
        assert loaded.team.name == "desk"
        session.commit()
    assert titles(engine) == ["new"]


def test_a_model_that_is_no_table():
    assert strict(Draft).loads_typed(Stock().dumps_typed(Draft(title="a"))) == Draft(title="a")
